"""Runs compiled functions on JAX's devices, with the sizes and compiler settings that suit them.

Work stays on the CPU unless it is `accelerated`: every call to a GPU is a round trip, which only large jobs repay.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from fmtsa_jax.engine import hints
from fmtsa_jax.errors import require_choice
from fmtsa_jax.estimation.memory import Allowance, require_room


class Budget(NamedTuple):
    """Limits that keep memory independent of the number of people.

    Attributes:
        rows: Grid rows of the people who are fitted together.
        lanes: Segments per compiled call.
        tile_cells: Lanes per tile times a step's size (up to 16); on a CPU, what stays in the cache.
        tape_bytes: The states that a tile keeps for its backward pass.
        piece_bytes: The working memory of a batch that is fitted in one compiled call.
        by_entries: Whether such a call spells out a small model's step entry by entry.
    """

    rows: int
    lanes: int
    tile_cells: int
    tape_bytes: int
    piece_bytes: int
    by_entries: bool


_CPU = Budget(rows=2**17, lanes=2**13, tile_cells=2**8, tape_bytes=2**25, piece_bytes=2**28, by_entries=False)
_ACCELERATOR = Budget(rows=2**22, lanes=2**18, tile_cells=2**16, tape_bytes=2**29, piece_bytes=2**34, by_entries=True)

_compiling, _choosing = threading.Lock(), threading.Lock()
_working = Allowance(10**9)
_accelerated, _in_large_job = ContextVar("accelerated", default=False), ContextVar("in_large_job", default=False)
_busy: Counter[Any] = Counter()


@cache
def devices() -> list[Any]:
    return jax.local_devices()


def setting() -> str:
    """`"always"` takes the accelerator's path for all work, on the CPU if JAX has nothing else."""
    chosen = os.environ.get("FMTSA_ACCELERATE") or "auto"
    require_choice("FMTSA_ACCELERATE", chosen, ("auto", "always", "never"))
    return chosen


def has_accelerator() -> bool:
    return setting() == "always" or (setting() == "auto" and devices()[0].platform != "cpu")


def accelerated(wanted: bool = True) -> AbstractContextManager[None]:
    """Calls in this context go to an accelerator, if there is one."""
    return hints.setting(_accelerated, wanted and has_accelerator())


def large_job() -> AbstractContextManager[None]:
    """The batches in this context are parts of one job, which as a whole repays an accelerator."""
    return hints.setting(_in_large_job, True)


def takes_all() -> bool:
    return _in_large_job.get() or setting() == "always"


def in_use() -> list[Any]:
    return devices() if _accelerated.get() or setting() == "always" else _cpus()


@cache
def _cpus() -> list[Any]:
    with suppress(RuntimeError):  # JAX_PLATFORMS leaves them out
        return jax.local_devices(backend="cpu")
    return devices()


def budget() -> Budget:
    return _CPU if in_use()[0].platform == "cpu" else _ACCELERATOR


def piece_bytes() -> int:
    """Two pieces can be under way on a card, one travelling and one being fitted, and leave half of it to others."""
    return min(budget().piece_bytes, *(_card_bytes(one) // 4 for one in in_use()))


def _card_bytes(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", 2**34)


@cache
def _allowance(device: Any) -> Allowance:
    return _working if device.platform == "cpu" else Allowance(_card_bytes(device) // 2)


def round_up(size: int, least: int, factor: int = 4) -> int:
    """The next of least, least * factor, ...: few distinct shapes mean few compilations."""
    while least < size:
        least *= factor
    return least


class Resident:
    """An array that many calls need. It travels to each device once."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self._copies: dict[Any, jax.Array] = {}

    def on(self, device: Any) -> jax.Array:
        if device not in self._copies:
            self._copies[device] = jax.device_put(self.array, device)
        return self._copies[device]


def call(function: Callable[..., Any], static: tuple[Any, ...], *arrays: Any) -> Any:
    """Runs `function(*static, *arrays)`, compiled, in double precision whatever JAX's global flag says.

    It goes to the device that has the fewest calls under way, so threads spread over all devices.
    """
    leaves, tree = jax.tree.flatten(arrays)
    with _choosing:
        device = min(in_use(), key=_busy.__getitem__)
        _busy[device] += 1
    try:
        with jax.enable_x64(True):
            with _compiling:  # or every thread would compile its own copy
                compiled, need = _compile(
                    function, static, tree, tuple((array.shape, array.dtype) for array in leaves), device
                )
            placed = [array.on(device) if isinstance(array, Resident) else array for array in leaves]
            with _allowance(device).holding(need):
                return jax.tree.map(np.asarray, compiled(*jax.tree.unflatten(tree, placed)))
    finally:
        with _choosing:
            _busy[device] -= 1


@lru_cache(maxsize=256)
def _compile(
    function: Callable[..., Any], static: tuple[Any, ...], tree: Any, shapes: tuple[Any, ...], device: Any
) -> Any:
    place, on_cpu = jax.sharding.make_single_device_sharding(device), device.platform == "cpu"
    arguments = tree.unflatten([jax.ShapeDtypeStruct(*shape, sharding=place) for shape in shapes])

    def build(tuned: bool) -> Any:
        with hints.hinted(tuned):
            return jax.jit(partial(function, *static)).lower(*arguments).compile(hints.OPTIONS if tuned else None)

    try:
        compiled = build(on_cpu)
    except jax.errors.JaxRuntimeError:  # XLA's tuning options are not a stable interface
        compiled = build(False)
    memory = compiled.memory_analysis()
    need = getattr(memory, "temp_size_in_bytes", 0)
    if on_cpu:
        require_room(need)
    else:  # these take room of their own there
        need += getattr(memory, "argument_size_in_bytes", 0) + getattr(memory, "output_size_in_bytes", 0)
    return compiled, need
