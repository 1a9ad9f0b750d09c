"""Integrates normal random effects out of likelihoods that are quadratic in them. Every mixed model ends up here.

With Z a person's regressors that have random effects, W all regressors and then the outcome, and D the covariance of
the random effects, the answers have covariance V = I + Z D Z'. Only sums of products are needed, and D may be singular.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class CrossProducts(NamedTuple):
    """Z'Z, Z'W, W'W summed over people, and how many people each entry stands for."""

    own: Float[np.ndarray, "problem person effect effect"]
    cross: Float[np.ndarray, "problem person effect column"]
    total: Float[np.ndarray, "problem column column"]
    weight: Float[np.ndarray, "problem person"]

    def take(self, problems: np.ndarray) -> "CrossProducts":
        return CrossProducts(*(array[problems] for array in self))


class Marginal:
    """`gram` is W' V^-1 W, summed over people. Slopes are those of log|V| + trace(weights gram)."""

    def __init__(self, evidence: CrossProducts, cov: Float[np.ndarray, "problem effect effect"]) -> None:
        self._evidence, self._cov = evidence, cov[:, None]
        self._spread = np.eye(cov.shape[1]) + evidence.own @ self._cov
        self._kept = inverse(self._spread)
        self._score = self._kept @ evidence.cross
        self._shrunken = self._cov @ self._score
        self.gram = evidence.total - _summed(evidence.cross, self._shrunken)

    @cached_property
    def log_determinant(self) -> Float[np.ndarray, " problem"]:
        return np.vecdot(self._evidence.weight, np.linalg.slogdet(self._spread)[1])

    @cached_property
    def precision(self) -> Float[np.ndarray, "problem person effect effect"]:
        """Z' V^-1 Z: the inverse covariance of a person's own estimates around the population's."""
        return self._kept @ self._evidence.own

    def slope(self, weights: Float[np.ndarray, "problem column column"]) -> Float[np.ndarray, "problem effect effect"]:
        """In each entry of D."""
        scatter = (self._score @ weights[:, None] @ self._score.mT).sum(1)
        return (self._evidence.weight[..., None, None] * self.precision).sum(1) - scatter

    def slope_along(self, change: CrossProducts, weights: np.ndarray) -> Float[np.ndarray, " problem"]:
        """As the sums of products change at this rate."""
        gram = change.total + _summed(self._shrunken, change.own @ self._shrunken - 2 * change.cross)
        per_person = (self._cov @ self._kept * change.own).sum((2, 3))
        return (gram * weights).sum((1, 2)) + np.vecdot(self._evidence.weight, per_person)


def inverse(matrices: Float[np.ndarray, "... size size"]) -> Float[np.ndarray, "... size size"]:
    """The tiny term turns a singular matrix at a wild trial point into an overflow instead of an exception."""
    return 1 / matrices if matrices.shape[-1] == 1 else np.linalg.inv(matrices + 1e-300 * np.eye(matrices.shape[-1]))


def inverse_root(information: Float[np.ndarray, "... size size"]) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric root of the inverse, made positive definite; and the least eigenvalue at a unit diagonal."""
    scale = np.sqrt(np.maximum(abs(information.diagonal(axis1=-2, axis2=-1)), 1e-300))[..., None]
    sizes, vectors = np.linalg.eigh(np.nan_to_num(information / scale / scale.mT))
    root = vectors / np.sqrt(np.maximum(abs(sizes), 1e-10))[..., None, :] @ vectors.mT / scale
    return root, sizes.min(-1, initial=1)


def square_root(cov: Float[np.ndarray, "... size size"]) -> Float[np.ndarray, "... size size"]:
    """The symmetric one, which a singular matrix has too."""
    sizes, vectors = np.linalg.eigh(cov)
    return vectors * np.sqrt(np.maximum(sizes, 0))[..., None, :] @ vectors.mT


def _summed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left' right, summed over people."""
    return left.reshape(len(left), -1, left.shape[-1]).mT @ right.reshape(len(right), -1, right.shape[-1])
