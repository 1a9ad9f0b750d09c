"""Turns a source into a table whose index holds the row numbers that messages quote."""

from pathlib import Path
from typing import Any

import pandas as pd

from fmtsa_jax.errors import InputError


def load(source: Any, person: str | None) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source.copy(deep=False)
    try:
        table = pd.read_csv(Path(source), dtype={person: str})
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {source}: {error}") from error
    return table.set_axis(table.index + 2)
