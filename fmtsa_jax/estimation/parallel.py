"""Spreads work over the cores. XLA runs a filter loop on one core and releases the GIL, so threads do the rest."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from fmtsa_jax import threads
from fmtsa_jax.estimation import device
from fmtsa_jax.estimation.progress import show_progress

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


def cores() -> int:
    """How many threads to run: one for each core, and at least one for each device unless there is but one core."""
    return max(count := threads.cores(), len(device.devices()) * (count > 1))


@dataclass
class _Chunks:
    """Those that run side by side with this thread's, within the chunks of any `outer` job."""

    total: int
    unfinished: set[int]
    outer: "_Chunks | None"
    stopped: bool = False


_running: ContextVar[_Chunks | None] = ContextVar("running", default=None)


def own_cores(now: bool = False) -> int:
    """This thread's share of the cores: beside all other chunks or, `now`, beside the unfinished ones.

    Splitting work further than that only costs time in which Python lets no other thread run.
    """
    others, chunks = 1, _running.get()
    while chunks:
        others, chunks = others * max(1, len(chunks.unfinished) if now else chunks.total), chunks.outer
    return -(-cores() // others)


def map_chunks[Result](
    work: Callable[[np.ndarray], Result], chunks: Sequence[np.ndarray], progress: str = "", among: int = 0
) -> Iterator[tuple[np.ndarray, Result]]:
    """Runs `work` on each chunk of people, under a progress bar if `progress` names one.

    If the chunks are what is left of a job, `among` says how many it had. They then split their work as before.
    """
    running, context = _Chunks(among or len(chunks), set(range(len(chunks))), _running.get()), copy_context()

    def run(index: int) -> Result:
        _running.set(running)
        # A fit that overflows or divides by zero is reported through its status.
        with np.errstate(all="ignore"):
            result = work(chunks[index])
        running.unfinished.remove(index)
        return result

    with (
        show_progress(progress, sum(map(len, chunks))) as count,
        one_blas_thread(),
        ThreadPoolExecutor(own_cores(now=True)) as pool,
    ):
        try:
            results = pool.map(lambda index: context.copy().run(run, index), range(len(chunks)))
            for chunk, result in zip(chunks, results, strict=True):
                count(len(chunk))
                yield chunk, result
        finally:
            running.stopped = True  # so that Ctrl-C need not wait for running chunks
            pool.shutdown(cancel_futures=True)


def map_calls[Job, Result](call: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Runs one chunk's compiled calls side by side, which keeps all cores busy when chunks are few."""
    if (chunks := _running.get()) and chunks.stopped:
        raise CancelledError
    if len(jobs) < 2 or own_cores(now=True) < 2:
        return list(map(call, jobs))
    context = copy_context()
    return list(_call_pool().map(lambda job: context.copy().run(call, job), jobs))


def split(sizes: np.ndarray, most_size: int, most_count: int) -> list[np.ndarray]:
    """Consecutive chunks of indices, each within both limits unless it is a single index."""
    ends, chunks, first = sizes.cumsum(), [], 0
    while first < len(sizes):
        fitting = int(np.searchsorted(ends, ends[first] - sizes[first] + most_size, side="right"))
        last = max(first + 1, min(fitting, first + most_count))
        chunks.append(np.arange(first, last))
        first = last
    return chunks


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our threads use every core already, and BLAS's own would only spin beside them. The last to leave restores it."""
    with _blas_lock:
        _blas_limits.append(_blas_limits[0] if _blas_limits else _blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            if (limit := _blas_limits.pop()) and not _blas_limits:
                limit.restore_original_limits()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _call_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())
