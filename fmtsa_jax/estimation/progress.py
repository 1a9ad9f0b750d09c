"""Shows how far long work has come: as a bar to somebody who watches, and as an occasional line in a log."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 20.0


@contextmanager
def show_progress(title: str, total: int | None, unit: str = "fit") -> Iterator[Callable[[int], object]]:
    """Yields the function that counts finished units. Without a title, nothing is shown."""
    if not title or sys.stderr.isatty() or "ipykernel" in sys.modules:
        with tqdm(total=total, desc=title, unit=unit, delay=0.5, leave=False, disable=not title) as bar:
            yield bar.update
        return
    finished, done = threading.Event(), [0]

    def log() -> None:
        lines = 0
        while not finished.wait(SECONDS_BETWEEN_LINES):
            lines += 1
            share, elapsed = f"{done[0]:,}{f' of {total:,}' if total else ''}", lines * SECONDS_BETWEEN_LINES
            print(f"{title}: {unit} {share} after {tqdm.format_interval(elapsed)}", file=sys.stderr, flush=True)

    def count(units: int) -> None:
        done[0] += units

    threading.Thread(target=log, daemon=True).start()
    try:
        yield count
    finally:
        finished.set()
