"""Drives the solver on the host, where a finished row leaves the batch and only the objective is compiled."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.estimation import solver
from fmtsa_jax.estimation.solver import Certificate, State, Status

# Takes several points for each of the named problems; returns their values and gradients.
Evaluate = Callable[
    [Float[np.ndarray, "row point free"], Int[np.ndarray, " row"]],
    tuple[Float[np.ndarray, "row point"], Float[np.ndarray, "row point free"]],
]


class Solver(NamedTuple):
    """A descent of at most `steps`, and one more for every two parameters, alternates `rounds` times with a Hessian."""

    init: Callable[..., State] = solver.init
    step: Callable[[State, np.ndarray, np.ndarray], State] = solver.step
    steps: int = 30
    rounds: int = 8


BFGS = Solver()


def take[Tree](tree: Tree, rows: np.ndarray) -> Tree:
    return jax.tree.map(lambda array: array[rows], tree)


def put[Tree](tree: Tree, rows: np.ndarray, part: Tree) -> None:
    jax.tree.map(lambda array, new: array.__setitem__(rows, new), tree, part)


def value_at(objective: Evaluate, points: np.ndarray, problems: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the gradient at one point per row."""
    value, gradient = objective(points[:, None], problems)
    return value[:, 0], gradient[:, 0]


@np.errstate(all="ignore")
def descend(objective: Evaluate, state: State, most_steps: int, step: Callable[..., State] = solver.step) -> State:
    """Until no row is running. The first evaluation is no step."""
    state, rows = jax.tree.map(np.array, state), np.flatnonzero(state.status == Status.RUNNING)
    now = state if len(rows) == len(state.status) else take(state, rows)
    for done in range(1 + most_steps):
        if not len(rows):
            break
        now = step(now, *value_at(objective, now.trial, now.problem))
        if not (going := (now.status == Status.RUNNING) & (done < most_steps)).all():
            put(state, rows[~going], take(now, ~going))
            rows, now = rows[going], take(now, going)
    return state


@np.errstate(all="ignore")
def minimise(
    objective: Evaluate, state: State, degenerate: Callable[[np.ndarray, np.ndarray], np.ndarray], method: Solver = BFGS
) -> tuple[State, Certificate]:
    """Until each row is at a strict minimum or has failed. No valid answer can come from a `degenerate` point."""
    expected, (count, size) = state.curvature.diagonal(axis1=1, axis2=2), state.point.shape
    certificate = Certificate(np.zeros((count, size, size)), np.zeros((count, size)))
    for _ in range(method.rounds):
        state = descend(objective, state, method.steps + size // 2, method.step)
        if len(rows := np.flatnonzero(np.isin(state.status, [Status.CLOSE, Status.STALLED, Status.RUNNING]))):
            lost = degenerate(state.point[rows], state.problem[rows])
            state.status[rows[lost]], rows = Status.DEGENERATE, rows[~lost]
        if not len(rows):
            break
        now = take(state, rows)
        now, found = solver.certify(now, _hessian(objective, now), expected[rows])
        put((state, certificate), rows, (now._replace(trial=now.point), found))
        if (now.status != Status.RUNNING).all():
            break
    state.status[state.status == Status.RUNNING] = Status.STALLED
    return state, certificate


def _hessian(objective: Evaluate, state: State) -> Float[np.ndarray, "row free free"]:
    """An objective may know a quicker way than a gradient for each coordinate."""
    if hasattr(objective, "hessian") and (exact := objective.hessian(state.point, state.problem)) is not None:
        return exact
    return solver.differenced(state, objective(solver.probes(state), state.problem)[1])
