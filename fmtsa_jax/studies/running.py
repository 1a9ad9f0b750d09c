"""Runs tiles: on this machine's threads, or on a Dask cluster."""

import itertools
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from fmtsa_jax.estimation import parallel
from fmtsa_jax.models.model import Model
from fmtsa_jax.studies import estimating, generating

# Enough to keep a large cluster busy, and few enough for its scheduler.
_MOST_PENDING = 2000


class WorkersLost(Exception):
    """Some tiles did not come back from the cluster."""


class Tile(NamedTuple):
    """Some replications of one condition, with all that is needed to run them anywhere."""

    model: Model
    estimators: Sequence[estimating.Estimator]
    cell: generating.Cell
    truth: Mapping[str, float]
    level: float
    ci: str
    condition: int
    first: int
    size: int


def run_tile(tile: Tile) -> list[estimating.Found]:
    with np.errstate(all="ignore"):
        diary = generating.draw(tile.model, tile.cell, tile.first, tile.size)
        return [
            estimating.estimate(one, diary, tile.cell.design.people, tile.truth, tile.level, tile.ci)
            for one in tile.estimators
        ]


def run_tiles(tiles: Sequence[Tile], client: Any) -> Iterator[tuple[Tile, list[estimating.Found]]]:
    """In any order."""
    if client is None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # failures are in the table
            for index, found in parallel.map_chunks(
                lambda index: run_tile(tiles[index[0]]), list(np.arange(len(tiles))[:, None])
            ):
                yield tiles[index[0]], found
        return
    from distributed import KilledWorker, as_completed

    waiting, pending, owners, lost = iter(tiles), as_completed(loop=client.loop), {}, 0

    def submit(count: int) -> None:
        for tile in itertools.islice(waiting, count):
            # Inside a closure, as Dask would take the tile's tuples apart.
            future = client.submit(_remote(tile), key=f"fmtsa-tile-{uuid.uuid4().hex}")
            owners[future] = tile
            pending.add(future)

    try:
        submit(_MOST_PENDING)
        for future in pending:
            tile = owners.pop(future)
            try:
                found = future.result()
            except (KilledWorker, CancelledError):  # the other tiles may yet finish
                lost += 1
            else:
                yield tile, found
            if client.status == "running":
                submit(1)
    finally:
        if client.status == "running":
            client.cancel(list(owners))
    if lost:
        raise WorkersLost


def _remote(tile: Tile) -> Any:
    def run() -> list[estimating.Found]:
        warnings.simplefilter("ignore", UserWarning)
        return run_tile(tile)

    return run
