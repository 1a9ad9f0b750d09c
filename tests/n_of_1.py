"""Causal series with known coefficients, simulated without the product."""

import numpy as np
import pandas as pd

import fmtsa_jax as fm

WALK = {"Y": {"intercept": "random_walk"}}


def frame(days=400, seed=0, effect=-0.5, drift=0.1, noise=0.7, missing=0.0):
    """The exposure reacts to yesterday. `effect` and `noise` may have a value for each day."""
    rng = np.random.default_rng(seed)
    effect, noise = np.broadcast_to(effect, days), np.broadcast_to(noise, days)
    level, (a, y, c) = 2 + rng.normal(0, drift, days).cumsum(), np.zeros((3, days))
    y[0] = 3
    for t in range(1, days):
        a[t] = rng.random() < 1 / (1 + np.exp(-0.3 - 0.6 * a[t - 1] - 0.3 * c[t - 1] + 0.2 * y[t - 1]))
        y[t] = (
            level[t] + 0.35 * y[t - 1] + effect[t] * a[t] - 0.2 * a[t - 1] - 0.25 * c[t - 1] + rng.normal(0, noise[t])
        )
        c[t] = 0.4 * c[t - 1] + 0.3 * a[t] - 0.1 * y[t] + rng.normal()
    table = pd.DataFrame({"t": np.arange(1, days + 1), "A": a, "Y": y, "C": c})
    table.loc[rng.random(days) < missing, ["Y", "C"]] = np.nan
    return table


def diary(*frames):
    return fm.Diary(pd.concat([one.assign(id=who) for who, one in enumerate(frames, 1)]), person="id", occasion="t")


def fit(*frames, **options):
    return fm.CausalModel("Y", ["A"], ["C"], **options).fit(diary(*frames))


def jump(days=400, at=201, before=-0.5, after=-2.0):
    return np.where(np.arange(1, days + 1) < at, before, after)
