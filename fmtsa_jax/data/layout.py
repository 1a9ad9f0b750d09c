"""Sorts a table's rows and places them on the grid."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from fmtsa_jax.data import columns
from fmtsa_jax.data.clocks import Clock
from fmtsa_jax.data.grid import Grid, within
from fmtsa_jax.errors import InputError
from fmtsa_jax.text import count


class Layout(NamedTuple):
    table: pd.DataFrame
    slots: Int[np.ndarray, "table_row"]
    grid: Grid


def lay_out(table: pd.DataFrame, person: str | None, clock: Clock, notes: list[str]) -> Layout:
    codes, people = (np.zeros(len(table), int), pd.Index([1])) if person is None else columns.identifiers(table[person])
    placed = ~np.isnan(clock.times) & (codes >= 0)
    if not placed.any():
        raise InputError("No row has both a person and a time.")
    if not placed.all():
        notes.append(f"Left out {count((~placed).sum(), 'row')} without a person or a time.")
    rows = np.flatnonzero(placed)
    rows = rows[np.lexsort((clock.times[rows], codes[rows]))]
    opens = np.diff(codes[rows], prepend=-1) > 0
    repeated = ~opens & (np.diff(clock.times[rows], prepend=np.nan) == 0)
    if repeated.any():
        first, second = table.index[rows[repeated.argmax() - 1 :][:2]]
        raise InputError(f"Rows {first} and {second} have the same person and time.")
    ticks = clock.ticks(rows, opens, notes)
    slots = np.where(opens, 1, np.diff(ticks, prepend=0)).cumsum() - 1
    opens_period = np.zeros(slots[-1] + 1, bool)
    opens_period[slots[opens]] = True
    lengths = np.diff(slots[opens], append=len(opens_period))
    fields = {"begins": opens_period, "scheduled": np.ones_like(opens_period), "occasion": within(opens_period) + 1}
    fields |= clock.calendar(within(opens_period) + ticks[opens].repeat(lengths), rows, slots, opens_period)
    return Layout(table.take(rows), slots, Grid(people[codes[rows][opens]], lengths, opens_period, **fields))
