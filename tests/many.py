"""Multilevel diaries with known parameters, drawn without the package."""

import numpy as np
import pandas as pd

import fmtsa_jax as fm

LAG = np.array([[0.35, -0.15], [0.2, 0.3]])


def draw(people, length, lag=LAG, lag_sd=0.1, mean_sd=1.0, log_sd_sd=0.2, missing=0.0, seed=0):
    """A long frame with the variables a, b, ..., and everyone's true lag matrix."""
    rng, size = np.random.default_rng(seed), len(lag)
    lags = rng.normal(lag, lag_sd, (people, size, size))
    values = rng.multivariate_normal(np.zeros(size), 0.3 + 0.7 * np.eye(size), (50 + length, people))
    values *= np.exp(rng.normal(0, log_sd_sd, (people, size)))
    for time in range(1, len(values)):
        values[time] += np.einsum("pij,pj->pi", lags, values[time - 1])
    values = (values[50:] + rng.normal(size=(people, size)) * mean_sd).swapaxes(0, 1).reshape(-1, size)
    values[rng.random(values.shape) < missing] = np.nan
    frame = pd.DataFrame(values, columns=list("abcdefgh")[:size])
    return frame.assign(id=np.arange(people).repeat(length), t=np.tile(np.arange(length), people)), lags


def diary(frame):
    return fm.Diary(frame, person="id", occasion="t")


def population(fit, **options):
    """The population's rows, by name."""
    table = fit.tidy(**options)
    return table[table["person"].isna()].set_axis([label.name for label in fit.model.labels])


def assert_recovers(fit, truth, errors=3.5):
    rows = population(fit).loc[list(truth)]
    gaps = (rows["estimate"] - list(truth.values())) / rows["se"]
    assert (gaps.abs() < errors).all(), gaps
