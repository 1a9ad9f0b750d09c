"""Optimises from the best guess, retries what failed, and puts the outcome into words."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fmtsa_jax.errors import listing
from fmtsa_jax.estimation.descent import Objective, Search
from fmtsa_jax.estimation.model import BOUNDARY, NOT_CONVERGED, NOT_IDENTIFIED, Failure
from fmtsa_jax.estimation.optimiser import Optimum, Outcome, minimise

# The lengths, in standard errors per coordinate, of the fixed random moves that follow the model's own guesses.
_JITTERS = (0.5, 1.0, 1.0, 2.0)

# Takes points and their problems; returns the rows that are degenerate.
Inspect = Callable[[np.ndarray, np.ndarray], dict[int, Failure]]


class Problem(NamedTuple):
    """Independent minimisations. `fixed` coordinates keep the value that the guesses give them."""

    objective: Objective
    inspect: Inspect
    guesses: Float[np.ndarray, "problem guess free"]
    curvature: Float[np.ndarray, "problem free free"]
    lower: Float[np.ndarray, "problem free"]
    names: list[str]
    fixed: Bool[np.ndarray, " free"] | bool = False


def solve(problem: Problem) -> tuple[Optimum, dict[int, Failure]]:
    """The best valid minimum of each problem, however much lower a degenerate point may be."""
    count, _, size = problem.guesses.shape
    best = _attempt(problem, np.arange(count), problem.guesses[:, 0])
    failed = np.flatnonzero(best.outcome != Outcome.MINIMUM)
    if len(failed):
        # Everyone gets the same moves, so a person's result cannot depend on their place in the batch.
        moves = np.random.default_rng(0).normal(size=(len(_JITTERS), size)) * np.array(_JITTERS)[:, None]
        errors = problem.curvature[failed].diagonal(axis1=1, axis2=2)[:, None] ** -0.5
        others = problem.guesses[failed, 1:]
        starts = np.concatenate([others, others[:, :1] + moves * errors * np.logical_not(problem.fixed)], 1)
        tries = starts.shape[1]
        again = _attempt(problem, failed.repeat(tries), starts.reshape(-1, size))
        ranks = np.lexsort((again.value.reshape(-1, tries), again.outcome.reshape(-1, tries)))
        winners = np.arange(len(failed)) * tries + ranks[:, 0]
        better = again.outcome[winners] < best.outcome[failed]
        for kept, new in zip(best, again, strict=True):
            kept[failed[better]] = new[winners[better]]
    return best, _explain(problem, best)


def degenerate(inspect: Inspect, points: np.ndarray, problems: np.ndarray) -> Bool[np.ndarray, " row"]:
    return np.isin(np.arange(len(points)), list(inspect(points, problems)))


def _attempt(problem: Problem, problems: np.ndarray, starts: np.ndarray) -> Optimum:
    lower, curvature = problem.lower[problems], problem.curvature[problems]
    search = Search.begin(problem.objective, problems, np.maximum(starts, lower), curvature, lower, problem.fixed)
    return minimise(problem.objective, search, partial(degenerate, problem.inspect))


def _explain(problem: Problem, best: Optimum) -> dict[int, Failure]:
    names, failures = np.array([repr(name) for name in problem.names], object), {}
    bounded = best.held & np.logical_not(problem.fixed)
    for row in np.flatnonzero((best.outcome != Outcome.MINIMUM) | bounded.any(1)).tolist():
        outcome = best.outcome[row]
        if outcome == Outcome.MINIMUM:
            failure = Failure(
                BOUNDARY,
                f"The estimate of {listing(names[bounded[row]])} is at its lower bound and has no standard error. "
                "The other estimates hold it there; consider leaving it out of the model.",
            )
        elif outcome == Outcome.ABANDONED:
            failure = problem.inspect(best.point[row, None], np.array([row]))[0]
        elif outcome == Outcome.FLAT:
            weight = abs(best.flattest[row])
            involved = np.argsort(-weight)[: (weight > 0.3 * weight.max()).sum()]
            failure = Failure(
                NOT_IDENTIFIED,
                f"The data cannot determine {listing(names[involved])}: other values fit equally well. "
                "Fix one of these parameters, or simplify the model.",
            )
        elif outcome == Outcome.UNSETTLED:
            failure = Failure(
                NOT_CONVERGED,
                "The likelihood had no stable maximum near any of several starting points. "
                "Use fewer variables or free parameters.",
            )
        else:
            failure = Failure(
                NOT_CONVERGED,
                "The likelihood could not be computed at any starting point. "
                "Check that fixed values leave every covariance matrix positive definite.",
            )
        failures[row] = failure
    return failures
