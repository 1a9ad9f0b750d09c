"""The ways of saying how time runs. Each gives every row a whole-number tick on an even grid."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from fmtsa_jax.data import columns, dates
from fmtsa_jax.errors import InputError, require_count


class Clock(Protocol):
    @property
    def times(self) -> Float[np.ndarray, "row"]:
        """Orders the file's rows; NaN for a row without a time."""

    @property
    def description(self) -> str: ...

    def ticks(self, rows: Int[np.ndarray, "kept"], opens: Bool[np.ndarray, "kept"], notes: list[str]) -> np.ndarray:
        """Ticks for sorted, distinct rows, of which `opens` start a person or a period."""

    def calendar(self, ticks: np.ndarray, rows: np.ndarray, slots: np.ndarray, opens: np.ndarray) -> dict[str, Any]:
        """Fields of the `Grid` whose rows have these `ticks`; the file's `rows` lie at `slots`."""


@dataclass(frozen=True)
class Occasions:
    times: Float[np.ndarray, "row"]
    description: str = "Occasions are numbered on an even grid."

    def ticks(self, rows: np.ndarray, opens: np.ndarray, notes: list[str]) -> np.ndarray:
        return self.times[rows].astype(np.int64)

    def calendar(self, ticks: np.ndarray, rows: np.ndarray, slots: np.ndarray, opens: np.ndarray) -> dict[str, Any]:
        return {"occasion": ticks}


class Beeps:
    """Days of equally many beeps, or of one occasion if there is no beep column."""

    def __init__(
        self, days: np.ndarray, dated: bool, beep: pd.Series | None, night: int | None, beeps_per_day: int | None
    ) -> None:
        if night is not None:
            require_count("night", night, 0, 1000)
        self.days, self.dated, self.night, self.has_beeps = days, dated, night, beep is not None
        beeps = np.ones(len(days)) if beep is None else columns.whole_numbers(beep)
        self.first, self.count = (1, 1) if beep is None else _beep_range(beep, beeps, beeps_per_day)
        self.length = self.count + (night or 0)
        self.times = days * self.length + beeps - self.first

    @property
    def description(self) -> str:
        if not self.has_beeps:
            return "Each day is one occasion."
        nights = "each night is a break" if self.night is None else f"each night counts as {self.night} empty occasions"
        return f"A day has {self.count} beeps; {nights}."

    def ticks(self, rows: np.ndarray, opens: np.ndarray, notes: list[str]) -> np.ndarray:
        return self.times[rows].astype(np.int64)

    def calendar(self, ticks: np.ndarray, rows: np.ndarray, slots: np.ndarray, opens: np.ndarray) -> dict[str, Any]:
        day, position = np.divmod(ticks, self.length)
        if not self.has_beeps:
            return {"day": day, "dated": self.dated}
        awake = position < self.count
        fields = {
            "day": day,
            "dated": self.dated,
            "beep": np.where(awake, position + self.first, -1),
            "scheduled": awake,
        }
        return fields | ({"begins": opens | (position == 0)} if self.night is None else {})


def read_days(column: pd.Series, date_order: str | None) -> tuple[Float[np.ndarray, "row"], bool]:
    """Day numbers, and whether they are dates, counted from 1970."""
    if columns.is_numeric(column):
        days = columns.whole_numbers(column)
        compact = dates.compact_dates(days)
        return (days, False) if compact is None else (compact, True)
    return dates.day_numbers(column.astype(str), column, date_order), True


def _beep_range(column: pd.Series, beeps: np.ndarray, stated: int | None) -> tuple[int, int]:
    used = np.sort(pd.unique(beeps[~np.isnan(beeps)]))
    if not len(used):
        raise InputError(f"Column {column.name!r} has no beep numbers.")
    if used[0] < 0:
        raise InputError(f"{columns.cell(column, int(np.nanargmin(beeps)))}. Beeps count from 0 or 1.")
    first = int(min(used[0], 1))
    count, largest = int(used[-1]) - first + 1, columns.cell(column, int(np.nanargmax(beeps)))
    if stated is not None:
        require_count("beeps_per_day", stated, 1, 100_000)
        if count > stated:
            raise InputError(f"{largest}, but beeps_per_day={stated}.")
        return first, stated
    # The largest beep number sets the length of everyone's day, so a stray one would stretch every night.
    if np.diff(used, prepend=0).max() > max(4, len(used) // 2):
        raise InputError(
            f"{largest}, yet only {len(used)} beep numbers are in use. "
            f"Correct or empty that cell or, if a day does have that many beeps, pass beeps_per_day={count}."
        )
    return first, count
