"""Feeds people's segments to the compiled regression, a bounded number of answers at a time."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.engine import segments
from fmtsa_jax.engine.linearisation import regression
from fmtsa_jax.engine.tiles import Dynamics
from fmtsa_jax.estimation import device, parallel
from fmtsa_jax.estimation.series import Series

# The predictions of one call. So few stay in the processor's cache while they are summed.
_CELLS = 2**18


class Design:
    """An *answer* is an occasion that counts in the likelihood; they are numbered through all people."""

    def __init__(self, dynamics: Dynamics, series: Series, extra: Float[np.ndarray, "item row"]) -> None:
        self._dynamics = dynamics
        self._pieces = pieces = segments.cut(series.answered, series.begins, series.counted, dynamics.memory)
        self._owner = np.searchsorted(series.people.starts, pieces.first, side="right") - 1
        self._fields = np.stack([self._owner, *pieces, pieces.first == series.people.starts[self._owner]])
        useful = series.any_answered & series.counted
        self.rows, self.people = series.people.where(useful)
        before = np.append(0, useful.cumsum())
        self._starts, self._ends = before[pieces.first + pieces.replayed], before[pieces.first + pieces.length]
        self._kept = np.stack([series.answers.take(self.rows, axis=1), extra.take(self.rows, axis=1)])

        rows = np.zeros((dynamics.items + len(series.covariates), device.round_up(len(useful), device.budget().rows)))
        rows[:, : len(useful)] = np.concatenate([series.answers, series.covariates])
        slots = np.full(rows.shape[1], 2**30, np.int32)
        slots[self.rows] = np.arange(len(self.rows))
        self._resident = device.Resident(rows), device.Resident(slots)

    def __call__(
        self, points: Float[np.ndarray, "person point parameter"], people: Int[np.ndarray, "person"]
    ) -> Iterator[tuple[Int[np.ndarray, "answer"], Float[np.ndarray, "slot moment column"]]]:
        """Some answers of these people, and their rows of the regression in the leading slots. The last slot is 0."""
        (_, count, size), items = points.shape, self._dynamics.items
        lanes = device.budget().tile_cells // min(max(2, self._dynamics.states), 8)
        bundles = -(-count // lanes)
        members = -(-count // bundles)
        width, padded = max(1, lanes // members), np.minimum(np.arange(bundles * members), count - 1)
        least = max(64, _CELLS // (items * (1 + items) * count))
        capacity = device.round_up((self._ends - self._starts).max(initial=1) + 1, least, 2)
        most_people, most_segments = capacity // 32, capacity // 2

        chosen = np.flatnonzero(np.isin(self._owner, people))
        place, sizes = np.searchsorted(people, self._owner[chosen]), (self._ends - self._starts)[chosen]
        # A person counts as at least 32 answers, which bounds the people of a call.
        weights = np.where(np.diff(place, prepend=-1) > 0, np.maximum(sizes, 32), sizes)
        for part in parallel.split(weights, capacity - 32, most_segments):
            own, (present, point) = chosen[part], np.unique(place[part], return_inverse=True)
            vectors = np.zeros((most_people + 1, bundles * members, size))
            vectors[: len(present)] = points[present[:, None], padded]
            origins = self._starts[own] - (sizes[part].cumsum() - sizes[part])
            answers = origins.repeat(sizes[part]) + np.arange(sizes[part].sum())
            kept = np.zeros((2, items, capacity))
            kept[0], kept[..., : len(answers)] = np.nan, self._kept[..., answers]

            # A tile runs as long as its longest segment, so like lengths go together.
            order = np.argsort(-self._pieces.length[own], kind="stable")
            fields = np.vstack([point, self._fields[1:, own], 0 * own, origins])[:, order].repeat(bundles, 1)
            fields[5] = np.arange(fields.shape[1]) % bundles
            tiles = np.zeros((len(fields), -(-most_segments * bundles // width) * width), np.int32)
            tiles[:, : fields.shape[1]] = fields
            arrays = (
                vectors.reshape(-1, bundles, members, size),
                tiles.reshape(len(fields), -1, width),
                np.int32(-(-fields.shape[1] // width)),
                kept,
            )
            yield answers, device.call(regression, (self._dynamics,), *self._resident, *arrays)
