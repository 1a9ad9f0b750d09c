"""The public `Diary`."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.data import clocks, columns, reading
from fmtsa_jax.data.layout import lay_out
from fmtsa_jax.errors import InputError


class Diary:
    """Repeated answers of one or more people, on an even grid of occasions."""

    def __init__(
        self,
        source: Any,
        *,
        person: str | None = None,
        day: str | None = None,
        beep: str | None = None,
        night: int | None = None,
        occasion: str | None = None,
        date_order: str | None = None,
    ) -> None:
        table = reading.load(source, person)
        person, day, beep, occasion = (
            name and columns.find(name, table.columns) for name in (person, day, beep, occasion)
        )
        clock: clocks.Clock
        if (day is None) == (occasion is None):
            raise InputError("Say how time runs: day= and beep=, or occasion=.")
        if occasion:
            clock = clocks.Occasions(columns.whole_numbers(table[occasion]))
        else:
            clock = clocks.Beeps(*clocks.read_days(table[day], date_order), table[beep] if beep else None, night, None)
        notes = [clock.description]
        self._table, self._slots, self.grid = lay_out(table, person, clock, notes)
        self._day = day
        self.notes = tuple(notes)

    @property
    def columns(self) -> list[str]:
        return list(self._table.columns)

    def find(self, name: str) -> str:
        return columns.find(name, self.columns)

    def column(self, name: str) -> pd.Series:
        if name == self._day:
            return pd.Series(self.grid.day, name=name)
        return self._table[name].set_axis(self._slots).reindex(range(len(self.grid)))

    def numbers(self, name: str) -> Float[np.ndarray, "row"]:
        if name == self._day:
            return self.grid.day.astype(float)
        values = np.full(len(self.grid), np.nan)
        values[self._slots] = columns.numbers(self._table[self.find(name)])
        return values

    def with_numbers(self, new: Mapping[str, np.ndarray]) -> Self:
        other = copy.copy(self)
        other._table = self._table.assign(**{name: values[self._slots] for name, values in new.items()})
        return other

    def emptied(self, names: list[str], rows: np.ndarray) -> Self:
        other = copy.copy(self)
        other._table = self._table.assign(**{name: self._table[name].mask(rows[self._slots]) for name in names})
        return other

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame({name: self.column(name) for name in self.columns})
        return frame.assign(person=self.grid.people.repeat(self.grid.lengths), occasion=self.grid.occasion)
