"""Parameters described once, as data, and the coordinates in which they are optimised."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.engine.lanes import AnyArray
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.labels import Label


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """One row per reported parameter.

    Attributes:
        source: The free parameter that a row equals, or -1 if it is fixed. Equal rows share a source.
        fixed: The value of a fixed row; 0 elsewhere.
        lower: The least value a row may take.
        personal: Rows that stay each person's own in a pooled fit. They come first, and the log-likelihood is
            quadratic in them.
    """

    labels: tuple[Label, ...]
    source: Int[np.ndarray, " row"]
    fixed: Float[np.ndarray, " row"]
    lower: Float[np.ndarray, " row"]
    personal: Bool[np.ndarray, " row"]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def leaders(self) -> Int[np.ndarray, " free"]:
        """The first row of each free parameter."""
        sources, first = np.unique(self.source, return_index=True)
        return first[sources >= 0]

    @cached_property
    def free(self) -> list[Label]:
        return [self.labels[row] for row in self.leaders]

    @cached_property
    def is_slope(self) -> Bool[np.ndarray, " row"]:
        return np.array([label.moderator is not None for label in self.labels])

    @property
    def order(self) -> int:
        """The longest lag."""
        return max(label.lag or 0 for label in self.labels)

    @property
    def personal_count(self) -> int:
        return int(self.personal[self.leaders].sum())

    @cached_property
    def selector(self) -> Float[np.ndarray, "row free"]:
        return (self.source[:, None] == np.arange(len(self.leaders))).astype(float)

    def require_free(self, beyond: int = 0) -> None:
        if len(self.leaders) <= beyond:
            raise InputError("The model has no free parameter to estimate.")

    def lies_within(self, other: "ParameterTable", key: Callable[[Label], Hashable]) -> bool:
        """Whether `other` can take every set of values that this table can. Rows match by `key`; absent ones are 0."""
        rows = {name: row for row, name in enumerate(dict.fromkeys(map(key, (*self.labels, *other.labels))))}

        def span(table: ParameterTable) -> np.ndarray:
            placed = np.zeros((len(rows), len(table.leaders) + 1))
            placed[[rows[key(label)] for label in table.labels]] = np.c_[table.selector, table.fixed]
            return placed

        own, wider = span(self), span(other)
        own[:, -1] -= wider[:, -1]
        return np.allclose(wider[:, :-1] @ np.linalg.lstsq(wider[:, :-1], own)[0], own, atol=1e-12)

    def constraints(self, narrow: "ParameterTable", key: Callable[[Label], Hashable]) -> "Constraints":
        """What makes this table into one that `lies_within` it."""
        rows = {key(label): row for row, label in enumerate(narrow.labels)}
        matches = np.array([rows.get(key(self.labels[row]), -1) for row in self.leaders])
        source, fixed = np.append(narrow.source, -1)[matches], np.append(narrow.fixed, 0)[matches]
        last = len(source) - 1 - (source[:, None] == source[::-1]).argmax(1)
        pivots = np.flatnonzero((source < 0) | (last > np.arange(len(source))))
        unit = np.eye(len(self))[self.leaders]
        return Constraints(pivots, (unit - unit[last] * (source >= 0)[:, None])[pivots], fixed[pivots])

    def at(self, rows: Int[np.ndarray, " constraint"], values: np.ndarray | float = 0.0) -> "Constraints":
        """These leading rows have these values."""
        return Constraints(self.source[rows], np.eye(len(self))[rows], np.broadcast_to(values, len(rows)))


class Constraints(NamedTuple):
    """`matrix @ values = target`. Each has its own *pivot*: the first free parameter that it involves."""

    pivots: Int[np.ndarray, " constraint"]
    matrix: Float[np.ndarray, "constraint row"]
    target: Float[np.ndarray, " constraint"]


class Affine(NamedTuple):
    """A map for each person, or a single one that serves everyone."""

    matrix: Float[np.ndarray, "person to from"]
    offset: Float[np.ndarray, "person to"]

    def of(self, people: np.ndarray) -> "Affine":
        return self if len(self.matrix) == 1 else Affine(self.matrix[people], self.offset[people])

    def __call__(self, points: Float[AnyArray, "... person from"]) -> Float[AnyArray, "... person to"]:
        return (self.matrix @ points[..., None])[..., 0] + self.offset


class Coordinates(NamedTuple):
    """Orthonormal coordinates for the free parameters of the model on standardised data.

    Constraints are stated in the user's units, where they mean what they say. They cut an affine subspace out of
    the standardised model, and the optimiser moves in an orthonormal basis of it, so neither the units nor the
    origins of the columns affect its path. The basis is Gram-Schmidt's, so coordinate j belongs to free parameter j.
    """

    internal: Affine
    reported: Affine
    from_reported: Affine
    lower: Float[np.ndarray, "person free"]

    @classmethod
    def of(cls, table: ParameterTable, to_internal: Affine) -> "Coordinates":
        basis, triangle = np.linalg.qr(to_internal.matrix @ table.selector)
        sign = np.sign(triangle.diagonal(axis1=1, axis2=2))
        basis, triangle = basis * sign[:, None], triangle * sign[..., None]
        origin = to_internal.matrix @ table.fixed + to_internal.offset
        along = (basis.mT @ origin[..., None])[..., 0]
        back = table.selector @ np.linalg.inv(triangle)
        return cls(
            Affine(basis, origin - (basis @ along[..., None])[..., 0]),
            Affine(back, table.fixed - (back @ along[..., None])[..., 0]),
            Affine(triangle @ np.eye(len(table))[table.leaders], along),
            triangle.diagonal(axis1=1, axis2=2) * table.lower[table.leaders] + along,
        )

    def nearest(
        self,
        internal: Float[np.ndarray, "person start internal"],
        information: Float[np.ndarray, "person internal *internal"],
    ) -> tuple[Float[np.ndarray, "person start free"], Float[np.ndarray, "person free free"]]:
        """The points closest to unconstrained starts in the metric of `information`, and that metric here."""
        across = self.internal.matrix.mT
        weighted = across @ information if information.ndim == 3 else across * information[:, None]
        metric = weighted @ self.internal.matrix
        points = np.linalg.solve(metric, weighted @ (internal - self.internal.offset[:, None]).mT).mT
        return np.maximum(points, self.lower[:, None]), metric

    def report(
        self, table: ParameterTable, point: np.ndarray, root: np.ndarray, held: np.ndarray
    ) -> tuple[Float[np.ndarray, "person row"], Float[np.ndarray, "person row free"]]:
        """Values and the root of their covariance in the user's units, with held rows exactly at their bound."""
        bounded = held @ table.selector.T > 0
        return np.where(bounded, table.lower, self.reported(point)), self.reported.matrix @ root * ~bounded[..., None]
