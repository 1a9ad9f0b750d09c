"""What is done to a table's rows before they are placed on the grid: keeping some, recoding, and gathering items."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.data import cells, columns, expressions
from fmtsa_jax.data.gridded import Roles
from fmtsa_jax.data.header import ROW_NAMES
from fmtsa_jax.errors import InputError, listing, suggestion
from fmtsa_jax.text import count

MOST_ITEMS = 2000


class _Rows:
    """A table as formulas see it."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    def column(self, name: str) -> pd.Series:
        return self.table[columns.find(name, self.table.columns)]

    labels = column

    def numbers(self, name: str, allowed: tuple[float, ...] = ()) -> np.ndarray:
        return columns.numbers(self.column(name))


def kept(table: pd.DataFrame, where: str, decimal: cells.Decimal, roles: Roles, notes: list[str]) -> pd.DataFrame:
    chosen = np.broadcast_to(np.nan_to_num(expressions.evaluate(where, _Rows(table))) != 0, len(table))
    if not chosen.any():
        raise InputError(f"No row has {where.strip()}.")
    notes.append(f"Kept the {chosen.sum():,} of {count(len(table), 'row')} where {where.strip()}.")
    return cells.cleaned(table[chosen], decimal, roles.person)


def recoded(
    table: pd.DataFrame, labels: Mapping[Any, Any], decimal: cells.Decimal, roles: Roles, notes: list[str]
) -> pd.DataFrame:
    """`labels` has each column's numbers by label, or its labels in order; or numbers by label for all columns."""
    shared = {label: value for label, value in labels.items() if not pd.api.types.is_list_like(value)}
    texts = [name for name, column in table.items() if not columns.is_numeric(column) and name != roles.person]
    by_column = dict.fromkeys(texts if shared else (), shared)
    for name, own in labels.items():
        if name not in shared:
            numbered = own if isinstance(own, Mapping) else {label: place for place, label in enumerate(own, 1)}
            by_column[columns.find(name, table.columns)] = {**shared, **numbered}
    table, changed = table.copy(deep=False), []
    for name, own in by_column.items():
        if wrong := [label for label, value in own.items() if not isinstance(value, Real | None)]:
            raise InputError(f"In labels=, {wrong[0]!r} needs a number, not {own[wrong[0]]!r}.")
        codes, distinct = pd.factorize(table[name])
        numbers = {_spelled(label): value for label, value in own.items()}
        if any(_spelled(cell) in numbers for cell in distinct):
            new = [numbers.get(_spelled(cell), cell) for cell in distinct]
            new = [
                repr(float(cell)).removesuffix(".0").replace(".", decimal.mark or ".")
                if isinstance(cell, Real)
                else cell
                for cell in new
            ]
            spelled = pd.Series(pd.array(new, "str").take(codes, allow_fill=True), table.index, name=name)
            table[name] = cells.clean(spelled, decimal._replace(mark=decimal.mark or "."))
            changed.append(name)
        elif own is not shared:
            raise InputError(
                f"Column {name!r} has none of those labels. {suggestion(next(iter(own), ''), distinct[:1000])}"
            )
    if not changed:
        raise InputError("No cell has any of the labels in labels=.")
    notes.append(f"Turned the labels of {listing(changed)} into numbers.")
    return table


def gathered(
    table: pd.DataFrame, item: str, answer: str, decimal: cells.Decimal, roles: Roles, notes: list[str]
) -> pd.DataFrame:
    """A row per occasion, from a row per item. Other columns keep the occasion's first value.

    An item that was answered twice makes a second row, to which the rule for duplicates then applies.
    """
    item, answer = (columns.find(name, table.columns) for name in (item, answer))
    if len({item, answer, *roles.named}) < 2 + len(roles.named):
        raise InputError("item= and answer= must be two columns that have no other role.")
    which, found = columns.identifiers(table[item])
    names, rest = [str(name).strip() for name in found], table.drop(columns=[item, answer, ROW_NAMES], errors="ignore")
    if not 0 < len(names) <= MOST_ITEMS:
        raise InputError(f"Column {item!r} names {len(names):,} items; it needs 1 to {MOST_ITEMS:,}.")
    if taken := set(map(columns.fold, names)) & set(map(columns.fold, rest.columns)):
        raise InputError(f"{min(taken)!r} is both an item in {item!r} and a column of the table. Rename one of them.")
    keys = [pd.factorize(table[name])[0] for name in roles.named]
    again = pd.Series(which).groupby([*keys, which]).cumcount()
    group = again.groupby([*keys, again], sort=False).ngroup().to_numpy()
    if len(names) > 1 and roles.time is not None and group.max() + 1 > 0.9 * len(table):
        raise InputError(
            f"Nearly every item has its own time in {roles.time!r}, so the items of one beep cannot be gathered. "
            "Name the time at which the beep was sent, or use day= and beep=."
        )
    wide = rest.groupby(group).first().set_axis(table.index[np.unique(group, return_index=True)[1]])
    origin = np.full((len(names) + 1, len(wide)), -1)
    origin[which, group] = np.arange(len(table))
    answers = {name: table[answer].array.take(rows, allow_fill=True) for name, rows in zip(names, origin, strict=False)}
    notes.append(f"Gathered {count(len(names), 'item')} from {count(len(table), 'row')} into one row per occasion.")
    return pd.concat([wide, cells.cleaned(pd.DataFrame(answers, wide.index), decimal, None)], axis=1)


def numbered(table: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, np.ndarray]:
    """Each row's place among its person's. A wholly empty row between two rows of one person is that person's."""
    keys, empty = table[roles.named], table.isna().all(axis=1).to_numpy()
    if not roles.named:
        return table, np.arange(1, len(table) + 1)
    if empty.any():
        before = keys.ffill()
        inside = (before == keys.bfill()).fillna(False).all(axis=1).to_numpy()
        table = table.assign(**{name: keys[name].mask(empty & inside, before[name]) for name in keys})[~empty | inside]
    owners = [columns.identifiers(table[name].ffill())[0] for name in roles.named]
    return table, pd.Series(0, range(len(table))).groupby(owners).cumcount().to_numpy() + 1


def _spelled(label: Any) -> str:
    return f"{float(label):.15g}" if isinstance(label, Real) and not isinstance(label, bool) else columns.fold(label)
