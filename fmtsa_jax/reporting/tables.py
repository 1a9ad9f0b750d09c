"""A table as the templates take it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd


class Table(NamedTuple):
    """The first cell of a row is its name. `marked` rows are set in bold."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    marked: Sequence[bool] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        return cls(["", *frame.columns], list(frame.itertuples(name=None)))
