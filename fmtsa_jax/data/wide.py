"""Turns a panel with a row per person into long format."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError, require_count, suggestion

WAVE = "wave"
Variables = Sequence[str] | Mapping[str, Sequence[str] | Mapping[int, str]]


def lengthen(table: pd.DataFrame, variables: Variables) -> tuple[pd.DataFrame, list[str]]:
    """The long table with a `wave` column, and the names of the columns that have no wave."""
    if isinstance(variables, Mapping):
        waves = {
            name: dict(given if isinstance(given, Mapping) else enumerate(columns.as_list(given), 1))
            for name, given in variables.items()
        }
        waves = {
            name: {wave: columns.find(one, table.columns) for wave, one in given.items()}
            for name, given in waves.items()
        }
    else:
        waves = {stem: _numbered(stem, table.columns) for stem in columns.as_list(variables)}
    used = {name for given in waves.values() for name in given.values()}
    if not used:
        raise InputError("Name at least one variable.")
    for wave in (wave for given in waves.values() for wave in given):
        require_count("wave", wave, -(10**9), 10**9)
    steady = [name for name in table.columns if name not in used]
    if taken := {*map(columns.fold, steady)} & {WAVE, *map(columns.fold, waves)}:
        raise InputError(f"The table already has a column {taken.pop()!r} without a wave number. Rename it.")
    parts = [
        table[steady].assign(
            **{WAVE: wave}, **{name: table[given[wave]] if wave in given else np.nan for name, given in waves.items()}
        )
        for wave in sorted({wave for given in waves.values() for wave in given})
    ]
    return pd.concat(parts), steady


def _numbered(stem: str, names: Sequence[str]) -> dict[int, str]:
    """Columns such as x1, x_2, x.t3, x_wave4 or t5_x."""
    number, name = r"(?:t|w|wave|time)?[ _.]?(\d+)", re.escape(columns.fold(stem))
    found: dict[int, str] = {}
    for column in names:
        if match := re.fullmatch(rf"{name}[ _.-]?{number}|{number}[ _.-]{name}", columns.fold(column)):
            wave = int(match[1] or match[2])
            if found.setdefault(wave, column) != column:
                raise InputError(
                    f"Both {found[wave]!r} and {column!r} could be wave {wave} of {stem!r}. List its columns in a dict."
                )
    if not found:
        raise InputError(f"No column is called {stem!r} plus a wave number. {suggestion(stem, names)}")
    return found
