"""Which effects vary between people and which correlate, and coordinates that keep their covariance admissible."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.estimation import solver
from fmtsa_jax.estimation.descent import descend
from fmtsa_jax.estimation.solver import Status

# From entries (row, entry) and their problems, to values and gradients.
OfEntries = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Pattern:
    """The free *entries* of the covariance are the variances, then the covariances among the correlated effects.

    A *point* has a coordinate for each entry: an independent effect's variance, which has a bound, or else that entry
    of the Cholesky factor, which needs none. Both can reach a singular matrix exactly.
    """

    varies: Bool[np.ndarray, " effect"]
    correlated: Bool[np.ndarray, " effect"]

    @cached_property
    def pairs(self) -> Int[np.ndarray, "2 entry"]:
        own, linked = np.flatnonzero(self.varies), np.flatnonzero(self.correlated)
        return np.concatenate([[own, own], linked[np.array(np.tril_indices(len(linked), -1))]], 1)

    def __len__(self) -> int:
        return self.pairs.shape[1]

    @cached_property
    def is_variance(self) -> Bool[np.ndarray, " entry"]:
        return self.pairs[0] == self.pairs[1]

    @cached_property
    def lower(self) -> Float[np.ndarray, " entry"]:
        return np.where(self._factored, -np.inf, 0)

    @cached_property
    def _variances(self) -> Int[np.ndarray, "2 entry"]:
        """The entries that hold the variances of each entry's two effects."""
        return (np.cumsum(self.varies) - 1)[self.pairs]

    @cached_property
    def _factored(self) -> Bool[np.ndarray, " entry"]:
        return self.correlated[self.pairs[0]] & (self.correlated.sum() > 1)

    def matrix(self, entries: Float[np.ndarray, "... entry"]) -> Float[np.ndarray, "... effect effect"]:
        half = self._placed(np.where(self.is_variance, entries / 2, entries))
        return half + half.mT

    def entries(self, matrix: Float[np.ndarray, "... effect effect"]) -> Float[np.ndarray, "... entry"]:
        return matrix[..., *self.pairs]

    def slopes(self, in_matrix: Float[np.ndarray, "... effect effect"]) -> Float[np.ndarray, "... entry"]:
        return self.entries(in_matrix) * (2 - self.is_variance)

    def information(self, precision: Float[np.ndarray, "problem person effect effect"]) -> np.ndarray:
        """Fisher's, about the entries, from `Marginal.precision`."""
        (first, second), times = self.pairs, 1 - self.is_variance / 2
        total = np.zeros((len(precision), len(self), len(self)))
        for part in np.array_split(precision, 1 + total.size * precision.shape[1] // 2**22, axis=1):
            upper, lower = part[:, :, first], part[:, :, second]
            total += (upper[..., first] * lower[..., second] + upper[..., second] * lower[..., first]).sum(1)
        return total * times[:, None] * times

    def spreads(self, entries: Float[np.ndarray, "... entry"]) -> Float[np.ndarray, "... entry"]:
        """SDs for the variances, and correlations for the covariances; NaN beside an SD of zero."""
        with np.errstate(all="ignore"):
            sds = np.sqrt(entries[..., self._variances])
            return np.where(self.is_variance, sds[..., 0, :], np.clip(entries / sds.prod(-2), -1, 1))

    def from_point(self, point: Float[np.ndarray, "... entry"]) -> tuple[np.ndarray, np.ndarray]:
        """The entries, and their derivatives in the coordinates."""
        (first, second), factor = self.pairs, self._placed(point * self._factored)
        slopes = (first[:, None] == first) * factor[..., second[:, None], second]
        slopes += (second[:, None] == first) * factor[..., first[:, None], second]
        return self.entries(factor @ factor.mT) + point * ~self._factored, slopes + np.diag(~self._factored)

    def to_point(self, entries: Float[np.ndarray, "... entry"], least: float) -> Float[np.ndarray, "... entry"]:
        """With the correlated effects' eigenvalues raised to `least`, as a search cannot leave a zero factor."""
        sizes, vectors = np.linalg.eigh(self.matrix(entries * self._factored))
        factor = np.linalg.cholesky(vectors * np.maximum(sizes, least)[..., None, :] @ vectors.mT)
        return np.where(self._factored, self.entries(factor), np.maximum(entries, 0))

    def search(self, objective: OfEntries, start: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, ...]:
        """Minimises a function of the entries over admissible matrices. Also says which problems settled."""
        variances = information.diagonal(axis1=1, axis2=2)[:, self._variances]
        unit = variances.prod(1) ** -0.25 * 10  # about ten standard errors

        def in_coordinates(points: np.ndarray, problems: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            entries, slopes = self.from_point(points[:, 0])
            value, gradient = objective(entries * unit[problems], problems)
            return value[:, None], (gradient * unit[problems])[:, None] @ slopes

        point = self.to_point(start / unit, 1e-3)
        slopes = self.from_point(point)[1] * unit[..., None]
        curvature = slopes.mT @ information @ slopes + np.diag(10.0 * self._factored)
        found = solver.init(np.arange(len(start)), point, curvature, self.lower, tolerance=1e-9)
        found = descend(in_coordinates, found, 100 + 10 * len(self))
        entries = self.from_point(found.point)[0]
        vanished = (entries[:, self._variances] < 1e-7).any(1)
        return np.where(vanished, 0, entries * unit), found.status == Status.CLOSE

    def _placed(self, entries: np.ndarray) -> np.ndarray:
        matrix = np.zeros((*entries.shape[:-1], len(self.varies), len(self.varies)))
        matrix[..., *self.pairs] = entries
        return matrix
