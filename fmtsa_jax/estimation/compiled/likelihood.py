"""The likelihood under `jit`: the series are cut on the device, and each person has the same number of lanes."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fmtsa_jax.engine import segments, wide_tile
from fmtsa_jax.engine.tiles import Dynamics, Lanes
from fmtsa_jax.estimation.series import Series


class Tiling(NamedTuple):
    """For up to so many `points`, a segment is cut about `every` so many rows; a person has at most `slots` of them."""

    points: int
    every: int
    slots: int
    loops: wide_tile.Loops


class CompiledLikelihood:
    """Few points get short segments, to fill the device. Many get long ones, which idle less behind the longest."""

    def __init__(self, dynamics: Dynamics, tilings: Sequence[Tiling], series: Series) -> None:
        self.rows, self._width = jnp.concatenate([series.answers, series.covariates]), len(series.begins) // len(series)
        self._dynamics, marks = dynamics, (series.answered, series.begins, series.counted, dynamics.memory)
        self._cuts = {one: segments.cut_evenly(*marks, one.every, (one.slots, len(series))) for one in sorted(tilings)}

    def __call__(
        self, points: Float[Array, "point parameter"], people: Int[Array, " point"]
    ) -> tuple[Float[Array, " point"], Float[Array, "point parameter"]]:
        tiling = next(one for one in self._cuts if len(points) <= one.points)
        slots, tile = tiling.slots, self.lanes(tiling, people)
        loglik, gradient = wide_tile.loglik_and_gradient(
            self._dynamics, tiling.loops, self.rows, tile, jnp.tile(points.T, slots)
        )
        # A sum over an axis always adds in the same order. On a GPU, a scatter-add does not.
        return loglik.reshape(slots, -1).sum(0), gradient.reshape(len(gradient), slots, -1).sum(1).T

    def lanes(self, tiling: Tiling, people: Int[Array, " point"]) -> Lanes:
        """Everyone's first segment, then their second, and so on."""
        first, length, replayed = (jnp.ravel(field[:, people]).astype(jnp.int32) for field in self._cuts[tiling])
        opening = (first % self._width == 0).astype(jnp.int32)
        return Lanes(jnp.tile(jnp.arange(len(people)), tiling.slots), first, length, replayed, opening)
