"""The same series without each person's smooth trend and daily cycle, in the answers and in the covariates."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fmtsa_jax.estimation.series import Rows, Series

_TREND_DEGREE = 2
# With up to seven beeps a day, this fits any daily cycle. Shorter series get one degree per so many answers.
_CYCLE_DEGREE, _ANSWERS_PER_DEGREE = 6, 12
# The share of its variance below which nothing is left of a covariate.
_NOTHING = 1e-3


class Clock(NamedTuple):
    """`time_of_day` is constant if the diary has no days. Covariates that `are_time` themselves are left alone."""

    elapsed: Float[np.ndarray, " row"]
    time_of_day: Float[np.ndarray, " row"]
    are_time: Bool[np.ndarray, " term"]

    def at(self, rows: Rows) -> "Clock":
        return Clock(self.elapsed[rows], self.time_of_day[rows], self.are_time)


def detrended(series: Series, clock: Clock) -> tuple[Series, Bool[np.ndarray, "term person"]]:
    """Every column keeps its mean. Also marks the covariates that were nothing but trend and cycle."""
    people, (rows, answered) = series.people, series.people.where(series.any_answered)
    curves = []
    for times, degree in [(clock.elapsed, _TREND_DEGREE), (clock.time_of_day, _CYCLE_DEGREE)]:
        low, high = (people.spread(answered.reduce(how, times[rows], 0)) for how in (np.minimum, np.maximum))
        place = np.clip(2 * (times - low) / np.maximum(high - low, 1) - 1, -1, 1)
        allowed = np.maximum(answered.counts // _ANSWERS_PER_DEGREE, 2) >= np.arange(1, degree + 1)[:, None]
        curves.append(np.polynomial.legendre.legvander(place, degree).T[1:] * people.spread(allowed))
    basis = np.concatenate(curves)
    basis = basis - people.spread(answered.moments(basis[:, rows])[0])

    columns = np.concatenate([series.answers, series.covariates])
    mean, sd = answered.moments(columns[:, rows])
    # An item that was skipped at an answered occasion stands at its mean.
    products = answered.gram(np.concatenate([basis[:, rows], np.nan_to_num(columns[:, rows] - answered.spread(mean))]))
    size = len(basis)
    weights = np.linalg.solve(products[:, :size, :size] + 1e-6 * np.eye(size), products[:, :size, size:])
    flat = columns - sum(
        people.spread(own) * curve for own, curve in zip(weights.transpose(1, 2, 0), basis, strict=True)
    )
    items = len(series.answers)
    emptied = (answered.moments(flat[items:, rows])[1] ** 2 < _NOTHING * sd[items:] ** 2) & ~clock.are_time[:, None]
    covariates = np.where(people.spread(emptied | clock.are_time[:, None]), series.covariates, flat[items:])
    return replace(series, answers=flat[:items], covariates=covariates), emptied
