"""The even grid of occasions on which everyone's rows lie, one person after another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

_PER_ROW = ("opens_period", "begins", "scheduled", "occasion", "day", "beep")


@dataclass(frozen=True, eq=False)
class Grid:
    """A person's grid runs from their first row to their last, within each period.

    Attributes:
        opens_period: The first row of a person, or of one of their periods.
        begins: Rows into which nothing carries over: those, and mornings when nights are breaks.
        scheduled: Rows at which an answer was possible; not the night.
        day: A night belongs to the day before it. Days since 1970 if `dated`.
        beep: -1 at night.
    """

    people: pd.Index
    lengths: Int[np.ndarray, "person"]
    opens_period: Bool[np.ndarray, "row"]
    begins: Bool[np.ndarray, "row"]
    scheduled: Bool[np.ndarray, "row"]
    occasion: Int[np.ndarray, "row"]
    day: Int[np.ndarray, "row"] | None = None
    beep: Int[np.ndarray, "row"] | None = None
    dated: bool = False

    def __len__(self) -> int:
        return len(self.begins)

    @cached_property
    def starts(self) -> Int[np.ndarray, "person"]:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def person(self) -> Int[np.ndarray, "row"]:
        return np.arange(len(self.people), dtype=np.int32).repeat(self.lengths)

    @cached_property
    def opens_day(self) -> Bool[np.ndarray, "row"]:
        assert self.day is not None
        return self.opens_period | (self.day != np.roll(self.day, 1))

    def per_person(self, values: np.ndarray) -> np.ndarray:
        """Sums along the last axis within each person."""
        return np.add.reduceat(values, self.starts, axis=-1, dtype=np.result_type(values, int))

    def keep(self, people: Bool[np.ndarray, "person"]) -> Self:
        rows = people.repeat(self.lengths)
        arrays = {name: getattr(self, name)[rows] for name in _PER_ROW if getattr(self, name) is not None}
        return replace(self, people=self.people[people], lengths=self.lengths[people], **arrays)


def within(opens: Bool[np.ndarray, "row"]) -> Int[np.ndarray, "row"]:
    """Each row's distance from the latest row that opens a group."""
    rows = np.arange(len(opens))
    return rows - np.maximum.accumulate(rows * opens)
