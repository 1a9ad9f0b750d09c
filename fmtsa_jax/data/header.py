"""Finds a table's header below any title rows, by the column names that the user gave."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import cells, columns
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.text import Aside, count

SAMPLE_ROWS = 100
ROW_NAMES = "row_names"


@checked
@dataclass(frozen=True)
class FileOptions:
    """`wanted` holds the columns that the table must have. The rest are `Diary`'s arguments."""

    wanted: Sequence[str] = ()
    person: str | None = None
    names: Sequence[str] | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: Sequence[int] = ()
    table: str | None = None
    keep_empty: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "skip_rows", columns.as_list(self.skip_rows))
        for row in self.skip_rows:
            require_count("skip_rows", row, 0, 10**12)
        if self.names is not None:
            object.__setattr__(self, "names", list(map(str, columns.as_list(self.names))))
        if self.decimal is not None:
            require_choice("decimal", self.decimal, (".", ","))

    def found_in(self, names: Sequence[str]) -> int:
        wanted, given = ({columns.fold(columns.unnumbered(name)) for name in own} for own in (self.wanted, names))
        return len(wanted & given)

    def require_unused(self, source: str, *used: str) -> None:
        """An option that this kind of source cannot use is a mistake."""
        for name in {"names", "separator", "encoding", "sheet", "table"} - set(used):
            if getattr(self, name) is not None:
                raise InputError(f"{name}= does not apply to {source}. Leave it out.")


class Header(NamedTuple):
    names: list[str]
    first_row: int
    titles: int
    named: bool = True

    def apply(self, table: pd.DataFrame, evenly_wide: bool, notes: list[str]) -> pd.DataFrame:
        """Names the columns. `evenly_wide` says that all rows have equally many fields."""
        if self.named and (repeats := _repeats(table, self.names)).any():
            notes.append(Aside(f"Skipped {count(int(repeats.sum()), 'repeat')} of the header."))
            table = table[~repeats]
        names, beyond = list(self.names), table.iloc[:, len(self.names) :].notna().any(axis=1)
        if beyond.any():
            if not evenly_wide or table.shape[1] > len(names) + 1 or table[0].dropna().duplicated().any():
                raise InputError(
                    f"row {beyond.idxmax()} has more fields than the {len(names)} column names. "
                    "Look for a separator inside an unquoted cell, or a missing name."
                )
            names = ["", *names]
        if self.titles:
            notes.append(Aside(f"Skipped {count(self.titles, 'title row')}."))
        names = [name or (f"column_{field + 1}" if field else ROW_NAMES) for field, name in enumerate(names)]
        return table.iloc[:, : len(names)].set_axis(names, axis=1)


def _repeats(table: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Rows in which every named column holds its own name. A column of numbers shows at once that there is none."""
    named = [
        (table.iloc[:, field], name) for field, name in enumerate(names[: table.shape[1]]) if name not in cells.EMPTY
    ]
    worded = [(column, name) for column, name in named if not name.isdigit()]
    if not worded or any(columns.is_numeric(column) for column, _ in worded):
        return np.zeros(len(table), bool)
    return np.logical_and.reduce(
        [(column.astype("str").str.strip(" \ufeff") == name).to_numpy() for column, name in worded]
    )


def find_header(rows: Sequence[Sequence[str]], options: FileOptions) -> Header:
    """The header has most of the wanted names; among such rows, it is the first about as full as the table."""
    rows = [[] if number in options.skip_rows else [cell.strip() for cell in row] for number, row in enumerate(rows, 1)]
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise InputError("it is empty.")
    first = max(range(len(rows)), key=lambda row: (options.found_in(rows[row]), filled[row] > max(filled) / 2))
    if options.names is None:
        if cells.fitting_marks(pd.Series(rows[first], dtype="str")).any(axis=1).mean() > 0.5 and not options.found_in(
            rows[first]
        ):
            raise InputError("it seems to have no header. Give the columns' names with names=.")
        # Some exports name the items in a row above, and leave their cells in the header empty.
        above = list(itertools.zip_longest(*rows[: first + 1], fillvalue=""))
        names = [
            name or next(filter(None, above[field] if field else ()), "") for field, name in enumerate(rows[first])
        ]
        return Header(names, first + 1, sum(map(bool, filled[:first])))
    if options.found_in(rows[first]):
        raise InputError(f"row {first + 1} is a header already. Leave out names=, or pass skip_rows=[{first + 1}].")
    first = next(row for row, size in enumerate(filled) if size > 1 or max(filled) == 1)
    if max(filled) > len(options.names) or max(map(len, rows)) < len(options.names):
        raise InputError(f"it has {max(filled)} columns, but names= lists {len(options.names)}.")
    return Header(list(options.names), first, sum(map(bool, filled[:first])), False)
