"""Fits every person separately."""

import numpy as np

from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.attempts import Problem, solve
from fmtsa_jax.estimation.batch import Batch, chunks
from fmtsa_jax.estimation.descent import BFGS, Solver
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.model import Estimable
from fmtsa_jax.estimation.series import Series
from fmtsa_jax.estimation.solver import Status


def fit_separately(model: Estimable, series: Series, progress: bool = False, method: Solver = BFGS) -> Estimates:
    estimates = Estimates.blank(model.table, np.zeros(len(series), int))
    for people, part in parallel.map_chunks(
        lambda people: fit_chunk(model, series.take(people), method),
        chunks(model, series.people.counts),
        "Fitting" * progress,
    ):
        estimates[people] = part
    return estimates


def fit_chunk(model: Estimable, series: Series, method: Solver = BFGS) -> Estimates:
    estimates = Estimates.blank(model.table, series.occasions_answered())
    estimates.record(refused := model.screen(series))
    if not len(people := np.setdiff1d(np.arange(len(series)), list(refused))):
        return estimates
    batch = Batch(model, series.take(people) if refused else series)
    problem = Problem(batch, batch.faults, *batch.starting_values(), batch.coordinates.lower, method=method)
    best, certificate, failures = solve(problem, model.table.free)
    estimates.record({people[row]: failure for row, failure in failures.items()})
    found = best.status == Status.MINIMUM
    values, root = batch.coordinates.report(model.table, best.point, certificate.root, best.held)
    estimates.values[people[found]], estimates.root[people[found]] = values[found], root[found]
    estimates.loglik[people[found]] = batch.loglik(best.value)[found]
    return estimates
