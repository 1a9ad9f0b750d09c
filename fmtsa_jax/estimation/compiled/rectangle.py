"""Groups of rows for compiled code, in which no shape may depend on the data."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from fmtsa_jax.estimation.series import Ragged, Rows

# Each of NumPy's ways to reduce: JAX's, and the value that a row may have without changing the result.
_REDUCTIONS: dict[np.ufunc, tuple[Any, float]] = {
    np.add: (jnp.sum, 0),
    np.minimum: (jnp.min, np.inf),
    np.maximum: (jnp.max, -np.inf),
    np.fmin: (jnp.nanmin, np.nan),
    np.fmax: (jnp.nanmax, np.nan),
}


@dataclass(frozen=True)
class Rectangle(Ragged):
    """Every group has the same number of rows, of which only the `kept` ones count. Choosing rows only masks them.

    It offers the reductions of a `Ragged`, but not what tells where a group's rows lie.
    """

    kept: Bool[Array, "group width"]

    @classmethod
    def of(cls, kept: Bool[Array, "group width"]) -> "Rectangle":
        return cls(kept.sum(1), kept)

    def spread(self, values: Shaped[Array, "... group"]) -> Shaped[Array, "... row"]:
        return jnp.repeat(values, self.kept.shape[1], axis=-1)

    def take(self, groups: Int[Array, " chosen"]) -> "tuple[Rows, Rectangle]":
        width = self.kept.shape[1]
        return (width * groups[:, None] + jnp.arange(width)).ravel(), Rectangle.of(self.kept[groups])

    def where(self, mask: Bool[Array, " row"]) -> "tuple[Rows, Rectangle]":
        return slice(None), Rectangle.of(self.kept & self._folded(mask))

    def reduce(self, how: np.ufunc, values: Shaped[Array, "... row"], empty: float) -> Shaped[Array, "... group"]:
        reduction, neutral = _REDUCTIONS[how]
        return jnp.where(self.counts > 0, reduction(jnp.where(self.kept, self._folded(values), neutral), -1), empty)

    def in_front(self, values: Float[Array, "channel row"]) -> Float[Array, "channel group place"]:
        width = self.kept.shape[1]
        places = jnp.where(self.kept, self.kept.cumsum(1) - 1, width + jnp.arange(width))
        blank = jnp.zeros_like(self._folded(values)).at[:, jnp.arange(len(places))[:, None], places]
        return blank.set(self._folded(values), mode="drop", unique_indices=True)

    def gram(self, values: Float[Array, "channel row"]) -> Float[Array, "group channel channel"]:
        own = jnp.where(self.kept, self._folded(values), 0)
        return jnp.einsum("igt,jgt->gij", own, own)

    def _folded(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], *self.kept.shape)
