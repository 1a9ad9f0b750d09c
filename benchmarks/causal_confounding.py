"""Bias, coverage and power of causal effects when something else moves both the exposure and the outcome.

The outcome has an autoregression of 0.4 and noise of SD 1. A common cause is added to it, and to the log odds of a 0/1
exposure. The total effect is that of two days' exposure, averaged over the days. `--earlier` fits without
`find_calendar`, `shared_drift` and `model_averaging`.

Usage: python benchmarks/causal_confounding.py [--people 200] [--earlier] [DESIGN ...]
"""

import argparse
import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, special

import fmtsa_jax as fm

AUTO = 0.4
OPTIONS = ("find_calendar", "shared_drift", "model_averaging")


class Design(NamedTuple):
    """`reaction` is the exposure's to yesterday's outcome, and `reach` the share of the common cause in the outcome.

    A `rough` diary is skewed, and lacks 20% of its days.
    """

    common: str
    size: float = 1.0
    days: int = 300
    effect: float = 0.0
    reaction: float = 0.0
    continuous: bool = False
    rough: bool = False
    reach: float = 1.0


DESIGNS = {
    "weekend": Design("weekend"),
    "walk": Design("walk"),
    "faint walk": Design("walk", 0.3),
    "continuous": Design("walk", continuous=True),
    "wave": Design("wave"),
    "quick": Design("quick"),
    "short": Design("walk", days=100, rough=True),
    "reacting": Design("walk", effect=0.3, reaction=-0.4),
    "power": Design("none", effect=0.3),
    "power reacting": Design("none", effect=0.3, reaction=-0.4),
    "hidden": Design("hidden"),
    "outcome less": Design("walk", 1.7, reach=0.25),
    "power drifting exposure": Design("walk", effect=0.3, reach=0),
}


def common_cause(design, shape, rng):
    """Of SD about 1 over the series, but for the weekend."""
    days, shocks = np.arange(design.days)[:, None], rng.normal(size=shape)
    if design.common in ("quick", "hidden"):
        carry = 0.97 if design.common == "quick" else 0.7
        return signal.lfilter([np.sqrt(1 - carry**2)], [1, -carry], shocks, axis=0)
    walk = shocks.cumsum(0) * np.sqrt(6 / design.days)
    return {
        "none": np.zeros(shape),
        "weekend": 1.0 * (days % 7 > 4) * np.ones(shape),
        "walk": walk - walk.mean(0),
        "wave": 2**0.5 * np.sin(2 * np.pi * (days / 150 + rng.random(shape[1]))),
    }[design.common]


def study(design, people, rng):
    shape = design.days, people
    common, (a, y) = design.size * common_cause(design, shape, rng), np.zeros((2, *shape))
    noise = rng.exponential(size=shape) - 1 if design.rough else rng.normal(size=shape)
    for t in range(design.days):
        urge = common[t] + design.reaction * y[t - 1]
        a[t] = urge + rng.normal(size=people) if design.continuous else rng.random(people) < special.expit(urge)
        y[t] = design.reach * common[t] + AUTO * y[t - 1] + design.effect * a[t] + noise[t]
    frame = pd.DataFrame({"A": a.T.ravel(), "Y": y.T.ravel(), "W": common.T.ravel()})
    frame.loc[rng.random(len(frame)) < 0.2 * design.rough] = np.nan
    frame = frame.assign(id=np.arange(people).repeat(design.days), day=np.tile(np.arange(design.days), people))
    return fm.Diary(frame, person="id", occasion="day")


def condition(name, people, earlier):
    design = DESIGNS[name]
    diary, begun = study(design, people, np.random.default_rng(list(DESIGNS).index(name))), time.process_time()
    covariates = ["W"] * (design.common == "weekend")
    model = fm.CausalModel("Y", ["A"], covariates, **dict.fromkeys(OPTIONS, not earlier))
    fit = model.fit(diary, progress=False)
    results = [f"{name}, {len(fit.fitted)} fits of {(time.process_time() - begun) / people:.3f} CPU s"]
    truths = {"contemporaneous": design.effect, "total": design.effect * (1 + AUTO)}
    tables = {estimand: [] for estimand in truths}
    for one in map(fit.only, fit.fitted):
        for estimand, own in tables.items():
            own.append(one.effect("A", estimand, average=True, draws=400))
    for estimand, truth in truths.items():
        estimate, lower, upper = pd.concat(tables[estimand])[["estimate", "lower", "upper"]].to_numpy().T
        covered = np.mean((lower <= truth) & (truth <= upper))
        power = f", power {np.mean(lower > 0):.1%}" * bool(truth)
        results.append(f"{estimand}: bias {estimate.mean() - truth:.3f}, covered {covered:.1%}{power}")
    results.append(f"findings {fit.findings()['person'].nunique() / len(fit.fitted):.1%}")
    results.append(f"negative control {np.mean(fit.negative_control('A')['p'].dropna() < 0.05):.1%}")
    print("; ".join(results), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--people", type=int, default=200)
    parser.add_argument("--earlier", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fm.FitWarning)
    for name in arguments.designs:
        condition(name, arguments.people, arguments.earlier)
