"""Runs tiles: on this machine's threads, or on a Dask cluster."""

import itertools
import uuid
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from fmtsa_jax.estimation import device, parallel
from fmtsa_jax.models.model import Model
from fmtsa_jax.studies import estimating, generating

# Enough to keep a large cluster busy, and few enough for its scheduler.
_MOST_PENDING = 2000


class WorkersLost(Exception):
    """Some tiles did not come back from the cluster."""


class Tile(NamedTuple):
    """Some replications of one condition, with all that is needed to run them anywhere.

    Attributes:
        batch: On an accelerator, this many replications are drawn and fitted at once; 0 on a CPU.
    """

    model: Model
    estimators: Sequence[estimating.Estimator]
    cell: generating.Cell
    truth: Mapping[str, float]
    level: float
    ci: str
    condition: int
    first: int
    size: int
    batch: int = 0


# Tiles of one size of design, which are fitted together.
Bundle = Sequence[Tile]
Finished = tuple[Tile, list[estimating.Found]]


def bundled(tiles: Sequence[Tile], room: Callable[[Tile], int]) -> list[Bundle]:
    """A small tile's time goes to the solver's steps, which tiles can share. `room` is for so many replications."""
    bundles: list[list[Tile]] = []
    latest: dict[Hashable, list[Tile]] = {}
    for tile in tiles:
        size = tile.condition if tile.batch else (tile.cell.design.people, tile.cell.design.length)
        shared = tile.batch or all(isinstance(one, estimating.SharesBatches) for one in tile.estimators)
        if (
            shared
            and size in latest
            and tile.size + sum(one.size for one in latest[size]) <= (tile.batch or room(tile))
        ):
            latest[size].append(tile)
        else:
            latest[size] = [tile]
            bundles.append(latest[size])
    return list(bundles)


def run_bundle(tiles: Bundle) -> list[list[estimating.Found]]:
    """For each tile, what each estimator found."""
    first, truths = tiles[0], [tile.truth for tile in tiles]
    if first.batch:
        # A bundle that is not full draws further replications, so that all share one compilation.
        with device.large_job():
            (whole,) = run_bundle([first._replace(size=first.batch, batch=0)])
        return [[one.part(tile.first - first.first, tile.size) for one in whole] for tile in tiles]
    with np.errstate(all="ignore"):
        diaries = [generating.draw(tile.model, tile.cell, tile.first, tile.size) for tile in tiles]
        found = [
            estimating.estimate(one, diaries, first.cell.design.people, truths, first.level, first.ci)
            for one in first.estimators
        ]
    return list(map(list, zip(*found, strict=True)))


def run_bundles(bundles: Sequence[Bundle], client: Any, among: int) -> Iterator[Finished]:
    """In any order. They are what is left of so many."""
    if client is None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # failures are in the table
            for index, found in parallel.map_chunks(
                lambda index: run_bundle(bundles[index[0]]), list(np.arange(len(bundles))[:, None]), among=among
            ):
                yield from zip(bundles[index[0]], found, strict=True)
        return
    from distributed import KilledWorker, as_completed

    waiting, pending, owners, lost = iter(bundles), as_completed(loop=client.loop), {}, 0

    def submit(count: int) -> None:
        for bundle in itertools.islice(waiting, count):
            # Inside a closure, as Dask would take the tile's tuples apart.
            future = client.submit(_remote(bundle), key=f"fmtsa-tile-{uuid.uuid4().hex}")
            owners[future] = bundle
            pending.add(future)

    try:
        submit(_MOST_PENDING)
        for future in pending:
            bundle = owners.pop(future)
            try:
                found = future.result()
            except KilledWorker, CancelledError:  # the other tiles may yet finish
                lost += 1
            else:
                yield from zip(bundle, found, strict=True)
            if client.status == "running":
                submit(1)
    finally:
        if client.status == "running":
            client.cancel(list(owners))
    if lost:
        raise WorkersLost


def _remote(bundle: Bundle) -> Any:
    def run() -> list[list[estimating.Found]]:
        warnings.simplefilter("ignore", UserWarning)
        return run_bundle(bundle)

    return run
