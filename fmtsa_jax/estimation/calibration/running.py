"""Runs the calibration over everyone who has enough data for it, a chunk of people at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.estimation.calibration import flips, slopes
from fmtsa_jax.estimation.calibration.blocks import MOST_BLOCKS
from fmtsa_jax.estimation.calibration.detrending import Clock, detrended
from fmtsa_jax.estimation.calibration.errors import Errors, jackknife
from fmtsa_jax.estimation.calibration.restricted import MATRICES, RestrictedFits
from fmtsa_jax.estimation.calibration.slopes import Tests
from fmtsa_jax.estimation.memory import Allowance
from fmtsa_jax.estimation.parameters import Constraints
from fmtsa_jax.estimation.refitting import Copies, Fitted
from fmtsa_jax.estimation.series import Series

LEAST_OCCASIONS, LEAST_ANSWERS_PER_PARAMETER, LEAST_PEOPLE = 20, 2, 3
_sums = Allowance(3 * 10**9)


class Calibration(NamedTuple):
    """NaN for people who have too little data. The textbook errors are too small by at least `inflation`."""

    errors: Errors
    tests: Tests
    inflation: Float[np.ndarray, " person"]


class Job(NamedTuple):
    """`absent` marks the slopes that a selection left out. They are coordinates, as the selection's were."""

    fitted: Fitted
    sets: Sequence[Int[np.ndarray, " rows"]]
    absent: Bool[np.ndarray, "person free"] | None = None

    def restricted(
        self, copies: Copies, series: Series | None = None
    ) -> tuple[RestrictedFits, Bool[np.ndarray, "problem free"]]:
        model, refit = self.fitted.model, self.fitted.refit_problem(copies, series)
        if self.absent is None:
            return RestrictedFits(refit, model.table.at(slopes.free_slopes(model))), np.zeros_like(refit.bounded)
        refit.bounded[:] = refit.point <= refit.lower + 1e-9  # a selection keeps no covariance to tell them by
        return RestrictedFits(refit, model.table.at(np.zeros(0, int))), self.absent[copies.people]


def load(job: Job) -> Float[np.ndarray, " person"]:
    """Free parameters per answered item; NaN where there is no fit, or too little data for calibrated answers."""
    fitted, table, series = job.fitted, job.fitted.model.table, job.fitted.series
    answers, people = series.people.total(series.answered & series.counted).sum(0), fitted.estimates.fitted
    size = len(table.leaders) - (0 if job.absent is None else job.absent.sum(1))
    enough = fitted.estimates.n_obs >= LEAST_OCCASIONS
    if fitted.pooled:
        answers, size = answers[people].sum(), size + table.personal_count * (len(people) - 1)
        enough = np.array(len(people) >= LEAST_PEOPLE)
    usable = enough & (answers >= LEAST_ANSWERS_PER_PARAMETER * size) & np.isfinite(fitted.estimates.loglik)
    return np.where(usable, size / np.maximum(answers, 1), np.nan)


def calibrate(job: Job, wanted: Bool[np.ndarray, "*#everyone"]) -> Calibration:
    (people, rows), share = job.fitted.estimates.values.shape, load(job)
    by_row, by_set = np.full((people, rows), np.nan), np.full((people, len(job.sets)), np.nan)

    def work(copies: Copies) -> list[np.ndarray]:
        restricted, absent = job.restricted(copies)
        return [*slopes.staged(restricted, job.sets, absent), *(jackknife(restricted) if job.absent is None else ())]

    blank = [by_row, by_set, by_set, by_row, by_row[..., None], by_row[:, 0], by_row[:, 0]]
    found = _gathered(job, work, wanted, blank, "Calibrating")
    return Calibration(Errors(*found[3:]), Tests(*found[:3]), (1 - share) ** -0.5)


def without_trends(
    job: Job, wanted: Bool[np.ndarray, "*#everyone"], clock: Clock, rows: Int[np.ndarray, " other"]
) -> Float[np.ndarray, "person row"]:
    """The deviates of the slopes and of these other rows, once trends and daily cycles are gone from the data."""
    series, model = job.fitted.series, job.fitted.model

    def work(copies: Copies) -> list[np.ndarray]:
        own = series.people.rows_of(copies.people)
        flat, emptied = detrended(
            series.take(copies.people), clock._replace(elapsed=clock.elapsed[own], time_of_day=clock.time_of_day[own])
        )
        restricted, absent = job.restricted(copies, flat)
        deviates = slopes.at_once(restricted, job.sets, absent, rows)
        for row in model.slopes:
            lost = emptied[slopes.term_of(model, row)]
            deviates[lost & (lost.all() or not job.fitted.pooled), row] = 0
        return [deviates]

    return _gathered(job, work, wanted, [np.full(job.fitted.estimates.values.shape, np.nan)], "Checking trends")[0]


def of_constraints(fitted: Fitted, constraints: Constraints) -> Float[np.ndarray, " person"]:
    def work(copies: Copies) -> list[np.ndarray]:
        return [slopes.of_constraints(RestrictedFits(fitted.refit_problem(copies), constraints))]

    return _gathered(Job(fitted, ()), work, np.array(True), [np.full(len(fitted.series), np.nan)], "Testing")[0]


def confirmed(job: Job, alpha: float) -> tuple[Fitted, Bool[np.ndarray, "person free"]]:
    """A selection's refit with only those effects whose own test stands, after Bonferroni's adjustment for all."""
    assert job.absent is not None
    fitted, table = job.fitted, job.fitted.model.table
    candidates = np.isin(table.leaders, list(fitted.model.slopes))
    deviates = calibrate(job, (candidates & ~job.absent).any(1)).tests.deviate[:, table.leaders]
    absent = candidates & ~(flips.two_sided(deviates) < alpha / candidates.sum())
    estimates = fitted.estimates[np.arange(len(absent))]

    def work(copies: Copies) -> tuple[np.ndarray, np.ndarray]:
        restricted, everyone = job.restricted(copies)[0], np.arange(len(copies.people))
        search, batch = restricted.holding(absent[copies.people], everyone, close=1e-7), restricted.refit.objective
        return batch.reported(search.point), batch.loglik(search.value)  # type: ignore[union-attr]

    changed = np.intersect1d(np.flatnonzero((absent != job.absent).any(1)), estimates.fitted)
    for copies, (values, loglik) in fitted.map_copies(work, 1, "", changed):
        estimates.values[copies.people], estimates.loglik[copies.people] = values, loglik
    return replace(fitted, estimates=estimates), candidates & ~absent


def _gathered(
    job: Job, work: Callable[[Copies], list[np.ndarray]], wanted: np.ndarray, blank: list[np.ndarray], title: str
) -> list[np.ndarray]:
    """`blank` gives the results' shapes, except for the length of a last axis that only `work` knows."""
    people, found = np.flatnonzero(np.isfinite(load(job)) & wanted), [one.copy() for one in blank]
    each = 3 * 8 * MOST_BLOCKS * len(job.fitted.model.table.leaders) ** 2

    def within_memory(copies: Copies) -> list[np.ndarray]:
        with _sums.holding(each * (1 if job.fitted.pooled else len(copies.people))):
            return work(copies)

    for copies, parts in job.fitted.map_copies(within_memory, 1, title, people, matrices=MATRICES):
        for index, part in enumerate(parts):
            if part.shape[1:] != found[index].shape[1:]:
                found[index] = found[index].repeat(part.shape[-1], -1)
            found[index][copies.people] = part
    return found
