"""Simulated diaries for the benchmarks, drawn in NumPy so that the product never generates its own test data."""

from typing import NamedTuple

import numpy as np
import pandas as pd

BEEPS, NIGHT = 5, 3


class Truth(NamedTuple):
    """Each array holds the base value, then the slope. `level` is the mean or the intercept."""

    level: np.ndarray
    lag: np.ndarray
    cov: np.ndarray


def names(items):
    return [f"y{item + 1}" for item in range(items)]


def draw(truth, moderator, rng, form="mean", restart=None, log_sd=None):
    """Answers (person, occasion, item) for a moderator (person, occasion), from a stationary start.

    `log_sd` holds the slopes of the innovations' log SDs.
    """
    people, occasions = moderator.shape
    items = truth.level.shape[1]
    answers = np.empty((people, occasions, items))

    def shock(cov):
        return np.linalg.cholesky(cov) @ rng.standard_normal((people, items, 1))

    for time in range(occasions):
        level, lag, cov = (base + np.multiply.outer(moderator[:, time], slope) for base, slope in truth)
        if log_sd is not None:
            stretch = np.exp(np.multiply.outer(moderator[:, time], log_sd))
            cov = cov * stretch[:, None] * stretch[..., None]
        drift = level[..., None] * (form == "intercept")
        if time == 0 or (restart is not None and restart[time]):
            carried = np.einsum("pij,pkl->pikjl", lag, lag).reshape(people, items**2, items**2)
            settled = np.linalg.solve(np.eye(items**2) - carried, cov.reshape(people, -1, 1)).reshape(cov.shape)
            state = np.linalg.solve(np.eye(items) - lag, drift) + shock(settled)
        else:
            state = drift + lag @ state + shock(cov)
        answers[:, time] = state[..., 0] + level * (form == "mean")
    return answers


def headline(people, occasions=968, items=2, seed=0):
    """A VAR(1) with every parameter moderated by a 0/1 variable; 21% of beeps and 1% of single items are missing."""
    rng = np.random.default_rng(seed)
    own, other = np.eye(items), (1 - np.eye(items)) / items
    truth = Truth(
        level=np.array([np.linspace(0.4, -0.2, items), np.linspace(-0.6, 0.3, items)]),
        lag=np.array([0.35 * own - 0.2 * other, 0.05 * own + 0.1 * other]),
        cov=np.array([0.7 * own - 0.4 * other, 0.15 * own]),
    )
    moderator = (rng.random((people, occasions)) < 0.68).astype(float)
    answers = draw(truth, moderator, rng)
    answers[(np.arange(occasions) % (BEEPS + NIGHT) >= BEEPS) | (rng.random(moderator.shape) < 0.21)] = np.nan
    answers[rng.random(answers.shape) < 0.01] = np.nan
    return answers, moderator


def long_frame(answers, moderator):
    """A row per person and occasion, with the moderator in `x`."""
    people, occasions, items = answers.shape
    frame = pd.DataFrame(answers.reshape(-1, items), columns=names(items))
    return frame.assign(
        x=moderator.ravel(), id=np.arange(people).repeat(occasions), t=np.tile(np.arange(occasions), people)
    )


def beep_frame(answers, moderator, answered, day_length=BEEPS + NIGHT):
    """Only the answered beeps, as an app exports them: the moderator is unknown everywhere else."""
    frame = long_frame(answers, moderator)
    frame = frame.assign(day=frame["t"] // day_length + 1, beep=frame["t"] % day_length + 1)
    return frame[answered.ravel() & (frame["beep"] <= BEEPS)].drop(columns="t")


class Population(NamedTuple):
    """A multilevel VAR(1). The SDs are between people; innovations have a typical SD of 1 and correlate 0.3."""

    lag: np.ndarray
    lag_sd: np.ndarray
    mean_sd: float = 1.0
    log_sd_sd: float = 0.25


def population(items):
    own = np.eye(items)
    ring = np.roll(own, 1, 0) * np.resize([0.15, -0.1], items) * (items > 1)
    return Population(0.3 * own + ring, 0.15 * own + 0.2 / np.sqrt(items) * (1 - own))


def multilevel(truth, people, occasions, missing=0.0, seed=0):
    """Answers (person, occasion, item), with whole occasions missing. Explosive people are drawn again."""
    rng, items = np.random.default_rng(seed), len(truth.lag)
    lags = rng.normal(truth.lag, truth.lag_sd, (2 * people, items, items))
    lags = lags[abs(np.linalg.eigvals(lags)).max(1) < 1][:people]
    sds = np.exp(rng.normal(0, truth.log_sd_sd, (people, items)))
    shocks = rng.multivariate_normal(np.zeros(items), 0.3 + 0.7 * np.eye(items), (200 + occasions, people)) * sds
    for time in range(1, len(shocks)):
        shocks[time] += np.vecdot(lags, shocks[time - 1, :, None])
    answers = shocks[200:].swapaxes(0, 1) + rng.normal(0, truth.mean_sd, (people, 1, items))
    answers[rng.random((people, occasions)) < missing] = np.nan
    return answers


def plain_frame(answers, beeps=None):
    """With `beeps`, the occasions are numbered within days too."""
    frame = long_frame(answers, np.zeros(answers.shape[:2])).drop(columns="x")
    return frame if beeps is None else frame.assign(day=frame["t"] // beeps + 1, beep=frame["t"] % beeps + 1)
