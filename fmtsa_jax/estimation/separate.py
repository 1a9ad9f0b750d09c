"""Fits every person separately."""

import numpy as np

from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.attempts import Problem, solve
from fmtsa_jax.estimation.batch import Batch, chunks
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.model import Estimable
from fmtsa_jax.estimation.optimiser import Outcome
from fmtsa_jax.estimation.series import Series


def fit_separately(model: Estimable, series: Series, progress: bool = False) -> Estimates:
    estimates = Estimates.blank(model.table, np.zeros(len(series), int))
    parts = chunks(model, series.people.counts)
    for people, part in parallel.map_chunks(
        lambda people: fit_chunk(model, series.take(people)), parts, "Fitting" if progress else None
    ):
        estimates[people] = part
    return estimates


def fit_chunk(model: Estimable, series: Series) -> Estimates:
    table = model.table
    estimates = Estimates.blank(table, series.occasions_answered())
    refused = model.screen(series)
    estimates.record(refused)
    people = np.setdiff1d(np.arange(len(series)), list(refused))
    if not len(people):
        return estimates
    batch = Batch(model, series.take(people) if refused else series)
    coordinates = batch.coordinates
    guesses, curvature = coordinates.nearest(*model.guesses(batch.series))
    names = [table.labels[row].name for row in table.leaders]
    best, failures = solve(Problem(batch, batch.inspect, guesses, curvature, coordinates.lower, names))
    estimates.record({people[row]: failure for row, failure in failures.items()})
    found = best.outcome == Outcome.MINIMUM
    values, root = coordinates.report(table, best.point, best.root, best.held)
    estimates.values[people[found]], estimates.root[people[found]] = values[found], root[found]
    estimates.loglik[people[found]] = batch.loglik(best.value)[found]
    return estimates
