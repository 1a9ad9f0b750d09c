"""Tables and summaries as the templates take them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from fmtsa_jax.text import Block, Heading


class Table(NamedTuple):
    """The first cell of a row is its name. `marked` rows are set in bold."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    marked: Sequence[bool] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        return cls(["", *frame.columns], list(frame.itertuples(name=None)))


def page_blocks(blocks: Iterable[Block]) -> list[tuple[str, Any]]:
    """A summary's parts, each with its kind."""
    return [
        ("table", Table.of(block))
        if isinstance(block, pd.DataFrame)
        else ("heading", block.text)
        if isinstance(block, Heading)
        else ("text", block)
        for block in blocks
    ]
