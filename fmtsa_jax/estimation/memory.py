"""Keeps the memory of work that runs side by side bounded, however many cores there are."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fmtsa_jax.errors import InputError

MOST_BYTES = 4 * 10**9


class Allowance:
    """Jobs wait while their needs together would pass `size`. A larger job runs alone."""

    def __init__(self, size: int) -> None:
        self._size, self._taken, self._changed = size, 0, threading.Condition()

    @contextmanager
    def holding(self, need: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or self._taken + need <= self._size)
            self._taken += need
        try:
            yield
        finally:
            with self._changed:
                self._taken -= need
                self._changed.notify_all()


def require_room(need: int) -> None:
    if need > MOST_BYTES:
        raise InputError(
            f"One series of this model needs {need / 1e9:.1f} GB; the limit is {MOST_BYTES / 1e9:.0f} GB. Use "
            "fewer lags or variables, or cut the series with period= or with nights as breaks."
        )
