"""Passes over very long columns, a part at a time and on every core. NumPy lets other threads run meanwhile."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import loky
import numpy as np
from jaxtyping import Float, Int, Shaped

# So many rows stay in the processor's cache, and are worth handing to a thread.
_PART_ROWS = 2**19


def cores() -> int:
    """Those that we may use. A Dask worker already runs as many tasks side by side as it was given cores."""
    if dask := sys.modules.get("distributed"):
        with suppress(ValueError):  # not inside a task
            dask.get_worker()
            return 1
    return _usable_cores()


@cache
def _usable_cores() -> int:
    return loky.cpu_count()  # which heeds affinity and a container's quota


def map_parts[Result](work: Callable[[slice], Result], size: int, step: int = _PART_ROWS) -> list[Result]:
    """Runs `work` on consecutive slices of `size` things."""
    if size <= step:
        return [work(slice(0, size))]
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(work, (slice(first, min(size, first + step)) for first in range(0, size, step))))


def map_groups[Result](work: Callable[[slice], Result], lengths: Int[np.ndarray, " group"]) -> list[Result]:
    """Runs `work` on consecutive slices of groups, which have these numbers of rows."""
    return map_parts(work, len(lengths), max(1, _PART_ROWS * len(lengths) // max(1, int(lengths.sum()))))


def extent(values: Float[np.ndarray, " row"]) -> tuple[float, float]:
    """The lowest and the highest of the values that are not NaN."""
    parts = map_parts(
        lambda rows: [how.reduce(values[rows], initial=np.nan) for how in (np.fmin, np.fmax)], len(values)
    )
    return float(np.fmin.reduce(parts, None)), float(np.fmax.reduce(parts, None))


def stacked(
    columns: Sequence[np.ndarray], rows: int, dtype: type = float, change: Callable[..., np.ndarray] = np.asarray
) -> Shaped[np.ndarray, "column row"]:
    """The columns in one array, each after an elementwise `change`."""
    result: np.ndarray = np.empty((len(columns), rows), dtype)

    def fill(part: slice) -> None:
        for target, column in zip(result, columns, strict=True):
            target[part] = change(column[part])

    map_parts(fill, rows)
    return result
