"""Solves from the best starting values, retries what failed, and afterwards puts the statuses into words."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fmtsa_jax.errors import listing
from fmtsa_jax.estimation.descent import BFGS, Evaluate, Solver, minimise, put, take
from fmtsa_jax.estimation.labels import Label
from fmtsa_jax.estimation.solver import Certificate, State, Status
from fmtsa_jax.estimation.statuses import BOUNDARY, NOT_CONVERGED, NOT_IDENTIFIED, Failure, Fault, first_failure

# The lengths, in standard errors per coordinate, of the fixed random moves that follow the model's own starts.
_JITTERS = (0.5, 1.0, 1.0, 2.0)
_STALLED = (
    "The likelihood had no stable maximum near any of several starting points. Use fewer variables or free parameters."
)
_TOO_SLOW = "The optimiser did not reach a maximum. Try another learning rate, or leave out optimizer=."
_TOO_FAST = " Too high a learning rate also ends there, so first try without optimizer=."
_UNDEFINED = (
    "The likelihood could not be computed at any starting point. "
    "Check that fixed values leave every covariance matrix positive definite."
)


class Problem(NamedTuple):
    """Independent minimisations. `fixed` coordinates keep their starting value."""

    objective: Evaluate
    faults: Callable[[np.ndarray, np.ndarray], list[Fault]]
    starts: Float[np.ndarray, "problem start free"]
    curvature: Float[np.ndarray, "problem free free"]
    lower: Float[np.ndarray, "problem free"]
    fixed: Bool[np.ndarray, " free"] | bool = False
    method: Solver = BFGS


def solve(problem: Problem, labels: Sequence[Label]) -> tuple[State, Certificate, dict[int, Failure]]:
    """The best valid minimum of each problem, however much lower a degenerate point may be."""
    count, _, size = problem.starts.shape
    best, certificate = _attempt(problem, np.arange(count), problem.starts[:, 0])
    if len(failed := np.flatnonzero(best.status != Status.MINIMUM)):
        # Everyone gets the same moves, so a person's result cannot depend on their place in the batch.
        moves = np.random.default_rng(0).normal(size=(len(_JITTERS), size)) * np.array(_JITTERS)[:, None]
        errors = problem.curvature[failed].diagonal(axis1=1, axis2=2)[:, None] ** -0.5
        others = problem.starts[failed, 1:]
        starts = np.concatenate([others, others[:, :1] + moves * errors * np.logical_not(problem.fixed)], 1)
        tries = starts.shape[1]
        again, its_own = _attempt(problem, failed.repeat(tries), starts.reshape(-1, size))
        ranks = np.lexsort((again.value.reshape(-1, tries), again.status.reshape(-1, tries)))
        winners = np.arange(len(failed)) * tries + ranks[:, 0]
        better = again.status[winners] < best.status[failed]
        put((best, certificate), failed[better], take((again, its_own), winners[better]))
    return best, certificate, dict(_explained(problem, best, certificate, labels))


def degenerate(faults: Callable[..., list[Fault]], points: np.ndarray, rows: np.ndarray) -> Bool[np.ndarray, " row"]:
    return np.any([np.zeros(len(points), bool), *(fault.found.any(0) for fault in faults(points, rows))], 0)


def _attempt(problem: Problem, rows: np.ndarray, starts: np.ndarray) -> tuple[State, Certificate]:
    state = problem.method.init(rows, starts, problem.curvature[rows], problem.lower[rows], problem.fixed)
    return minimise(problem.objective, state, partial(degenerate, problem.faults), problem.method)


def _explained(
    problem: Problem, best: State, certificate: Certificate, labels: Sequence[Label]
) -> Iterator[tuple[int, Failure]]:
    bounded = best.held & ~best.fixed
    for row in np.flatnonzero((best.status != Status.MINIMUM) | bounded.any(1)).tolist():
        if best.status[row] == Status.MINIMUM:
            names = listing(repr(labels[free].name) for free in np.flatnonzero(bounded[row]).tolist())
            advice = "The other estimates hold it there; consider leaving it out of the model."
            message = f"The estimate of {names} is at its lower bound and has no standard error. {advice}"
            yield row, Failure(BOUNDARY, message)
        elif best.status[row] == Status.DEGENERATE:
            status, message = first_failure(problem.faults(best.point[row, None], np.array([row])))
            yield row, Failure(status, message + _TOO_FAST * (problem.method is not BFGS))
        elif best.status[row] == Status.FLAT:
            weight = abs(certificate.flattest[row])
            involved = np.argsort(-weight)[: (weight > 0.3 * weight.max()).sum()]
            names = listing(repr(labels[free].name) for free in involved)
            advice = "Fix one of these parameters, or simplify the model."
            message = f"The data cannot determine {names}: other values fit equally well. {advice}"
            yield row, Failure(NOT_IDENTIFIED, message)
        else:
            stalled = _STALLED if problem.method is BFGS else _TOO_SLOW
            yield row, Failure(NOT_CONVERGED, stalled if best.status[row] == Status.STALLED else _UNDEFINED)
