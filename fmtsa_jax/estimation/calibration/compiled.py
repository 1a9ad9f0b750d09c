"""The calibration of separate fits under `jit`: the host's own tests, with the device's driver and its block sums."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fmtsa_jax.engine.linearisation import STEP, regression
from fmtsa_jax.estimation.batch import Batch
from fmtsa_jax.estimation.calibration.blocks import MOST_BLOCKS, Sums, lost_moments
from fmtsa_jax.estimation.calibration.restricted import extra_regressor
from fmtsa_jax.estimation.compiled import driver
from fmtsa_jax.estimation.compiled.likelihood import CompiledLikelihood
from fmtsa_jax.estimation.compiled.pieces import Needs, Shape
from fmtsa_jax.estimation.model import Compilable, Estimable
from fmtsa_jax.estimation.refitting import Refit
from fmtsa_jax.estimation.series import Series


def needs(model: Estimable) -> Needs:
    """Several copies of each block's information. The code takes so long to compile that only larger jobs repay it."""
    return Needs(row_cells=64, matrices=5 * MOST_BLOCKS, gradients=1 + len(model.table.leaders) // 4)


@dataclass(frozen=True)
class OnDevice:
    """Makes a `task` into a function for pieces. It takes a refit, the slopes that are absent, and a `driving`."""

    task: Callable[..., list[Any]]

    def __call__(
        self,
        model: Compilable,
        shape: Shape,
        series: Series,
        found: tuple[Array, Array, Array],
        absent: Bool[Array, "person free"] | None,
        wanted: Bool[Array, " person"],
    ) -> list[Any]:
        values, root, n_obs = found
        likelihood = partial(CompiledLikelihood, model.reproducible_dynamics, shape.tilings)
        batch = Batch(model, series, likelihood=likelihood)
        return self.task(Refit(batch, values, root, n_obs), absent, _Driving(batch, shape, wanted))


class _Driving:
    """Only the `wanted` people are searched for. Sums are over the finest blocks, for a group of people at a time."""

    def __init__(self, batch: Batch, shape: Shape, wanted: Bool[Array, " person"]) -> None:
        series, self._likelihood = batch.series, cast(CompiledLikelihood, batch.likelihood)
        self._dynamics, self._shape, self._wanted = cast(Compilable, batch.model).dynamics, shape, wanted
        counted = series.any_answered & series.counted
        self.rows, self.people = series.people.where(counted)

        # Each person has equally many slots in each block, which their answers fill from the front.
        self._places = -(-shape.width // MOST_BLOCKS)
        self._capacity, counts = MOST_BLOCKS * self._places, self.people.counts[:, None]
        position = counted.reshape(shape.people, -1).cumsum(1) - 1
        block = position * MOST_BLOCKS // jnp.maximum(counts, 1)
        slots = block * self._places + position + (-block * counts // MOST_BLOCKS)
        slots = (slots + self._capacity * jnp.arange(shape.people)[:, None]).ravel()
        self._slots = jnp.where(counted, slots, shape.people * self._capacity + jnp.arange(len(slots)))
        rows = jnp.stack([series.answers, extra_regressor(self._dynamics, series)])
        blank = jnp.zeros((*rows.shape[:2], shape.people * self._capacity)).at[0].set(np.nan)
        self._kept = blank.at[..., self._slots].set(rows, mode="drop", unique_indices=True)

    def descend(self, objective: Any, state: Any, most_steps: int) -> Any:
        return driver.descend(objective, state, most_steps, self._wanted, self._shape.groups)

    def sums(self, vectors: Array, directions: Array, people: Any, edges: Any, cov: Array | None = None) -> Sums:
        count, items = 1 + directions.shape[1], self._dynamics.items
        each = 8 * 6 * self._capacity * items * (1 + items) * count
        group = min(len(vectors), max(1, self._shape.room // each))
        points = vectors[:, None] + STEP * jnp.pad(directions, [(0, 0), (1, 0), (0, 0)])
        blank = jnp.zeros((len(vectors), MOST_BLOCKS, count + 1, count + 1)), jnp.zeros(directions.shape[:2])

        def summed(parts: Any) -> Any:
            own, given, _ = parts
            return own, given, self._sums_of(own, *given)

        tree = jnp.arange(len(vectors)), (points, cov), blank
        return Sums.of(*driver.update(summed, tree, self._wanted, group)[2], np.arange(MOST_BLOCKS + 1))

    def _sums_of(
        self, people: Int[Array, " person"], points: Float[Array, "person point parameter"], cov: Array | None
    ) -> tuple[Float[Array, "person block column column"], Float[Array, "person free"]]:
        group, count, _ = points.shape
        tile = self._likelihood.lanes(self._shape.tilings[0], people)
        origins = (people - jnp.arange(group))[tile.point] * self._capacity
        segments = jnp.stack([*tile, 0 * origins, origins])[:, None]
        kept = self._kept.reshape(*self._kept.shape[:2], -1, self._capacity)[:, :, people]
        arrays = (
            self._likelihood.rows,
            self._slots,
            points[:, None],
            segments,
            jnp.array(1),
            kept.reshape(*kept.shape[:2], -1),
        )
        rows = regression(self._dynamics, count, *arrays)
        by_block = rows.reshape(group, MOST_BLOCKS, -1, count + 1)
        reml_score = jnp.zeros((group, count - 1))
        if cov is not None:
            means, covs = jnp.split(rows.reshape(group, -1, *rows.shape[1:])[..., 1:-1], [self._dynamics.items], 2)
            reml_score = (lost_moments(means, cov)[..., None] * covs).sum((1, 2))
        return by_block.mT @ by_block, reml_score
