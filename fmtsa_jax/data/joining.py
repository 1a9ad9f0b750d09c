"""Adds a table with one row per person to a diary."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fmtsa_jax.data import columns, reading
from fmtsa_jax.data.building import Rules, build
from fmtsa_jax.data.grid import Grid
from fmtsa_jax.data.gridded import Gridded, Roles
from fmtsa_jax.data.header import ROW_NAMES, FileOptions
from fmtsa_jax.errors import InputError, listing
from fmtsa_jax.text import count

_ONE_OCCASION = "person_row"


def read_people(source: Any, person: str, missing: Any, file: dict[str, Any], notes: list[str]) -> Gridded:
    table, found = reading.load(source, FileOptions([person], person, **file), notes)
    codes, people = columns.identifiers(table[columns.find(found, table.columns)])
    if (rows := np.bincount(codes[codes >= 0], minlength=1)).max() > 1:
        raise InputError(f"Person {people[rows.argmax()]} has {rows.max()} rows in a table that needs one per person.")
    return build(
        table.assign(**{_ONE_OCCASION: 1}), Roles(found, occasion=_ONE_OCCASION), Rules(missing=missing), notes
    )


def spread(table: Gridded, grid: Grid, present: np.ndarray, taken: Sequence[str]) -> tuple[dict[str, Any], str]:
    """The table's columns on the diary's grid, and a note."""
    rows = table.grid.people.astype(str).get_indexer(grid.people.astype(str))
    if (rows < 0).all():
        raise InputError(
            f"No id matches: the diary has {listing(grid.people, 3)}, and the table {listing(table.grid.people, 3)}."
        )
    names = [name for name in table.names if name not in (*table.roles.named, ROW_NAMES)]
    clashing = [name for name in names if columns.fold(name) in map(columns.fold, taken)]
    origin = np.where(present, rows[grid.person], -1)
    new = {name: table.column(name).array.take(origin, allow_fill=True) for name in names if name not in clashing}
    note = f"Joined {count(len(new), 'person-level column')}."
    note += f" The table has no row for {listing(grid.people[rows < 0])}." * bool((rows < 0).any())
    return new, note + f" The diary keeps its own {listing(map(repr, clashing))}." * bool(clashing)
