"""Quasi-Newton descent for many independent problems at once.

The steps run on the host, so that a finished row leaves the batch and only the objective is ever compiled.
No row's path depends on another row.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

# Takes several points for each of the named problems; returns their values and gradients.
Objective = Callable[
    [Float[np.ndarray, "row point free"], Int[np.ndarray, " row"]],
    tuple[Float[np.ndarray, "row point"], Float[np.ndarray, "row point free"]],
]

# In standardised coordinates a longer step is a leap into the unknown, and tends to land on a degenerate solution.
_LONGEST_STEP = 1.0
_SHORTEST_STEP = 1e-9


@dataclass
class Search:
    """Where each row stands. `problem` tells the objective which problem a row belongs to; rows may share one."""

    problem: Int[np.ndarray, " row"]
    point: Float[np.ndarray, "row free"]
    value: Float[np.ndarray, " row"]
    gradient: Float[np.ndarray, "row free"]
    curvature: Float[np.ndarray, "row free free"]
    lower: Float[np.ndarray, "row free"]
    fixed: Bool[np.ndarray, "row free"]

    @classmethod
    def begin(
        cls,
        objective: Objective,
        problem: np.ndarray,
        point: np.ndarray,
        curvature: np.ndarray,
        lower: np.ndarray | float = -np.inf,
        fixed: np.ndarray | bool = False,
    ) -> Self:
        limits = (np.broadcast_to(limit, point.shape).copy() for limit in (lower, fixed))
        return cls(problem, point.copy(), *evaluate(objective, point, problem), curvature.copy(), *limits)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: np.ndarray, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    def held(self) -> Bool[np.ndarray, "row free"]:
        """Coordinates that are fixed, or pressed against their bound."""
        return self.fixed | ((self.point <= self.lower) & (self.gradient > 0))


def evaluate(objective: Objective, points: np.ndarray, problems: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One point per row. The value is infinite wherever it or the gradient is unusable."""
    value, gradient = (result[:, 0] for result in objective(points[:, None], problems))
    return np.where(np.isfinite(value) & np.isfinite(gradient).all(1), value, np.inf), gradient


def restrict(curvature: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The curvature with held coordinates cut loose from the others."""
    if not held.any():
        return curvature
    return np.where(held[:, None] | held[..., None], np.eye(held.shape[1]), curvature)


def descend(
    objective: Objective, search: Search, tolerance: np.ndarray | float, most_steps: int
) -> Bool[np.ndarray, " row"]:
    """Moves `search` downhill by BFGS, and says which rows have settled.

    A row has settled when its squared distance from the minimum, in standard errors, is under `tolerance`.
    """
    tolerance = np.broadcast_to(tolerance, search.value.shape)
    settled, length = np.zeros(len(tolerance), bool), np.ones(len(tolerance))
    rows = np.flatnonzero(np.isfinite(search.value))
    for _ in range(most_steps):
        now = search[rows]
        held = now.held()
        slope = np.where(held, 0, now.gradient)
        curvature = restrict(now.curvature, held) * (1 + 1e-13 * np.eye(held.shape[1]))
        direction = -np.linalg.solve(curvature, slope[..., None])[..., 0]
        settled[rows] = abs(np.vecdot(direction, slope)) < tolerance[rows]
        going = ~settled[rows] & (length[rows] > _SHORTEST_STEP) & np.isfinite(direction).all(1)
        if not going.any():
            break
        rows, now = rows[going], now[going]
        accepted, shrink = _try_step(objective, now, direction[going], length[rows])
        length[rows] = np.where(accepted, np.minimum(1, 4 * length[rows]), length[rows] * shrink)
        search[rows] = now
    return settled


def _try_step(
    objective: Objective, now: Search, direction: np.ndarray, length: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Takes the step where it helps. Also returns the factor by which to shorten it where it does not."""
    room = np.where(
        (direction < 0) & (now.point > now.lower), (now.lower - now.point) / direction * (1 + 1e-12), np.inf
    )
    reach = np.minimum(np.minimum(1, _LONGEST_STEP / abs(direction).max(1)), room.min(1))
    trial = np.maximum(now.point + (length * reach)[:, None] * direction, now.lower)
    value, gradient = evaluate(objective, trial, now.problem)
    step = trial - now.point
    promised, gained = -np.vecdot(now.gradient, step), now.value - value
    accepted = gained >= 1e-4 * promised - 1e-13 * (100 + abs(now.value))  # the last term is rounding error
    now.curvature[accepted] = _updated(now.curvature[accepted], step[accepted], (gradient - now.gradient)[accepted])
    now.point[accepted], now.value[accepted], now.gradient[accepted] = (
        trial[accepted],
        value[accepted],
        gradient[accepted],
    )
    return accepted, np.clip(np.nan_to_num(promised / (2 * (promised - gained))), 0.1, 0.5)


def _updated(curvature: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update with Powell's damping, which keeps the matrix positive definite."""
    expected = (curvature @ step[..., None])[..., 0]
    assumed, found = np.vecdot(step, expected), np.vecdot(step, change)
    trust = np.where(found < 0.2 * assumed, 0.8 * assumed / (assumed - found), 1)[:, None]
    change = trust * change + (1 - trust) * expected
    added = np.nan_to_num(change / np.sqrt(np.vecdot(step, change))[:, None], posinf=0, neginf=0)
    removed = np.nan_to_num(expected / np.sqrt(assumed)[:, None], posinf=0, neginf=0)
    return curvature + np.stack([added, removed], 2) @ np.stack([added, -removed], 1)
