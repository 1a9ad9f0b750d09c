"""Separate fits on the device: the compiled function, and the words that the host adds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.engine.lanes import AnyArray
from fmtsa_jax.estimation import attempts
from fmtsa_jax.estimation.attempts import Ending, Problem
from fmtsa_jax.estimation.batch import Batch
from fmtsa_jax.estimation.compiled import driver
from fmtsa_jax.estimation.compiled.calling import map_pieces
from fmtsa_jax.estimation.compiled.likelihood import CompiledLikelihood
from fmtsa_jax.estimation.compiled.pieces import Needs, Shape
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.model import Compilable, StateSpace
from fmtsa_jax.estimation.series import Series
from fmtsa_jax.estimation.solver import Status
from fmtsa_jax.estimation.statuses import Failure


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Causes:
    """The words for each `cause`. They belong to the compiled function, and never travel."""

    failures: tuple[Failure, ...]


class _Results(NamedTuple):
    values: Float[AnyArray, "person row"]
    root: Float[AnyArray, "person row free"]
    loglik: Float[AnyArray, " person"]
    n_obs: Int[AnyArray, " person"]
    refused: Bool[AnyArray, " person"]
    ending: Ending
    cause: Int[AnyArray, " person"]
    causes: _Causes


def fit_pieces(
    model: StateSpace, series: Series, title: str
) -> Iterator[tuple[Int[np.ndarray, " person"], Estimates, Bool[np.ndarray, " person"]]]:
    """Some people, their estimates, and whose series were refused. Those have no status yet."""
    for people, found in map_pieces(_fit, model, series, Needs(), title):
        yield people, _in_words(model, found), found.refused


def _in_words(model: StateSpace, found: _Results) -> Estimates:
    estimates = Estimates.of(found.values, found.root, found.loglik, found.n_obs)
    tried = np.flatnonzero(~found.refused)
    failures = attempts.explained(
        Ending(*(array[tried] for array in found.ending)),
        lambda row: found.causes.failures[found.cause[tried[row]]],
        model.table.free,
    )
    estimates.record({tried[row]: failure for row, failure in failures})
    return estimates


def _fit(model: Compilable, shape: Shape, series: Series) -> _Results:
    table = model.table
    refused = jnp.concatenate([refusal.found for refusal in model.refusals(series)]).any(0)

    batch = Batch(model, series, likelihood=partial(CompiledLikelihood, model.reproducible_dynamics, shape.tilings))
    lower = batch.coordinates.lower if np.isfinite(table.lower[table.leaders]).any() else np.float64(-np.inf)
    problem = Problem(batch, batch.faults, *batch.starting_values(), lower)
    best, certificate, cause = driver.solve(problem, ~refused, shape.groups)

    found = best.status == Status.MINIMUM
    values, root = batch.coordinates.report(table, best.point, certificate.root, best.held)
    faults = batch.faults(best.point[:1], jnp.zeros(1, int))
    return _Results(
        jnp.where(found[:, None], values, np.nan),
        jnp.where(found[:, None, None], root, np.nan),
        jnp.where(found, batch.loglik(best.value), np.nan),
        series.occasions_answered(),
        refused,
        Ending.of(best, certificate),
        cause,
        _Causes(tuple(Failure(fault.status, message) for fault in faults for message in fault.messages)),
    )
