"""Cuts series into short pieces that can be filtered side by side.

A restart begins a new piece. So does, in a model without measurement error, any stretch of `memory` complete rows:
they fix the state exactly, so a piece that replays them without counting them continues where the last one ended.
The pieces' log-likelihoods sum to that of the series.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

SEGMENT_ROWS = 32


class Segments(NamedTuple):
    """Pieces in row order. `replayed` leading rows of a piece set the state without counting."""

    first: Int[np.ndarray, " segment"]
    length: Int[np.ndarray, " segment"]
    replayed: Int[np.ndarray, " segment"]


def position_in_run(begins: Bool[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    """How many rows lie between each row and the latest one that begins a run."""
    rows = np.arange(len(begins))
    return rows - np.maximum.accumulate(rows * begins)


def ends_complete_stretch(
    answered: Bool[np.ndarray, "item row"], position: Int[np.ndarray, " row"], stretch: int
) -> Bool[np.ndarray, " row"]:
    complete = np.logical_and.reduce(answered)
    ends = complete & (position >= stretch - 1)
    for back in range(1, stretch):
        ends[back:] &= complete[:-back]
    return ends


def cut(
    answered: Bool[np.ndarray, "item row"],
    begins: Bool[np.ndarray, " row"],
    counted: Bool[np.ndarray, " row"],
    memory: int | None,
) -> Segments:
    """Cuts runs, which start where `begins`. Rows that are not `counted` may only lead a run."""
    first = np.flatnonzero(begins)
    replayed = np.zeros_like(first)
    if memory is not None:
        position = position_in_run(begins)
        ends = np.flatnonzero(ends_complete_stretch(answered, position, memory) & (position >= SEGMENT_ROWS))
        block = ends - position[ends] % SEGMENT_ROWS
        ends = ends[np.diff(block, prepend=-1) > 0]
        following = ends[~np.append(begins, True)[ends + 1]] + 1
        first = np.sort(np.concatenate([first, following]))
        replayed = np.where(begins[first], 0, memory)
    # Rows after a piece's last answer add nothing to its likelihood.
    useful = np.flatnonzero(answered.any(0) & counted)
    last = np.append(-1, useful)[np.searchsorted(useful, np.append(first[1:], len(begins)))]
    first_counted = np.append(useful, 0)[np.searchsorted(useful, first)]
    keep = last >= first
    first = first - replayed
    return Segments(first[keep], (last + 1 - first)[keep], (first_counted - first)[keep])
