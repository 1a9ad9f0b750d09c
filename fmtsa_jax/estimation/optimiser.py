"""Finds minima and certifies them by their curvature."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.estimation.descent import Objective, Search, descend, restrict

# Squared distances from the minimum, in standard errors. One Newton step from the first leaves about 1e-6 SE.
_CLOSE, _VERY_CLOSE = 1e-6, 1e-11
# Smallest eigenvalues of the Hessian scaled to a unit diagonal. Beside a flat ridge the curvature along it is of the
# order of the gradient, so weak curvature is believed only very close to the minimum.
_WEAK, _FLAT = 1e-3, 1e-6
# In standard errors; it balances truncation and rounding at about 1e-7 of the curvature.
_DIFFERENCE_STEP = 1e-6
_ROUNDS = 8


class Outcome(IntEnum):
    """From most to least informative."""

    MINIMUM = 0
    ABANDONED = 1
    FLAT = 2
    UNSETTLED = 3
    UNDEFINED = 4


class Optimum(NamedTuple):
    """`root @ root.T` is the inverse Hessian of the coordinates that are not `held`."""

    point: Float[np.ndarray, "row free"]
    value: Float[np.ndarray, " row"]
    root: Float[np.ndarray, "row free free"]
    held: Bool[np.ndarray, "row free"]
    flattest: Float[np.ndarray, "row free"]
    outcome: Int[np.ndarray, " row"]


def minimise(objective: Objective, search: Search, abandon: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Optimum:
    """Alternates descent with exact curvature until each row is at a strict minimum or has failed.

    `abandon(points, problems)` marks rows that have reached a place from which no valid answer can come.
    """
    count, size = search.point.shape
    expected = search.curvature.diagonal(axis1=1, axis2=2).copy()
    outcome = np.where(np.isfinite(search.value), Outcome.UNSETTLED, Outcome.UNDEFINED)
    root, flattest = np.zeros((count, size, size)), np.zeros((count, size))
    tolerance = np.full(count, _CLOSE)
    for _ in range(_ROUNDS):
        rows = np.flatnonzero(outcome == Outcome.UNSETTLED)
        if not len(rows):
            break
        now = search[rows]
        descend(objective, now, tolerance[rows], most_steps=30 + size // 2)
        search[rows] = now
        lost = abandon(now.point, now.problem)
        outcome[rows[lost]] = Outcome.ABANDONED
        rows, now = rows[~lost], now[~lost]
        if not len(rows):
            break
        smallest, root[rows], flattest[rows] = _renew_curvature(objective, now, expected[rows])
        whitened = (root[rows].mT @ now.gradient[..., None])[..., 0]
        distance = np.vecdot(whitened, whitened)
        tolerance[rows] = np.where((smallest < _WEAK) & (distance < 1e3 * _CLOSE), _VERY_CLOSE, _CLOSE)
        close = distance < 10 * tolerance[rows]
        found = close & (smallest > _FLAT)
        outcome[rows[close]] = np.where(found[close], Outcome.MINIMUM, Outcome.FLAT)
        newton = np.maximum(now.point - (root[rows] @ whitened[..., None])[..., 0], now.lower)
        now.point[found], now.value[found] = newton[found], (now.value - distance / 2)[found]
        search[rows] = now
    return Optimum(search.point, search.value, root, search.held(), flattest, outcome)


def _renew_curvature(
    objective: Objective, now: Search, expected: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives `now` its Hessian, made positive definite.

    Returns the smallest scaled eigenvalue, a root of the inverse, and the flattest direction.
    Differences of exact gradients are cheaper than second derivatives, and need nothing more compiled.
    """
    held, identity = now.held(), np.eye(now.point.shape[1])
    step = _DIFFERENCE_STEP / np.sqrt(now.curvature.diagonal(axis1=1, axis2=2))[..., None]
    hessian = (objective(now.point[:, None] + step * identity, now.problem)[1] - now.gradient[:, None]) / step
    usable = np.isfinite(hessian).all((1, 2))
    hessian = np.where(usable[:, None, None], (hessian + hessian.mT) / 2, now.curvature)
    scale = np.sqrt(np.maximum(abs(hessian.diagonal(axis1=1, axis2=2)), expected))[..., None]
    eigenvalues, vectors = np.linalg.eigh(restrict(np.nan_to_num(hessian / scale / scale.mT), held))
    sizes = np.sqrt(np.maximum(abs(eigenvalues), _FLAT))[:, None]
    factor = scale * vectors * sizes
    now.curvature = factor @ factor.mT
    return np.where(usable, eigenvalues[:, 0], 0), vectors / scale / sizes * ~held[..., None], vectors[..., 0]
