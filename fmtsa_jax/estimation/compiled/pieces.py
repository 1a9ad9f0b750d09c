"""Chooses who is fitted on the device, and splits them into pieces of one shape and of bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from fmtsa_jax.engine import segments, wide_tile
from fmtsa_jax.estimation import device
from fmtsa_jax.estimation.compiled.driver import Groups
from fmtsa_jax.estimation.compiled.likelihood import Tiling
from fmtsa_jax.estimation.model import Compilable, StateSpace
from fmtsa_jax.estimation.series import Series

# About 6,000 people at 2 variables and 1,000 occasions, or 100 at 6 variables. A few people cannot fill a card,
# however large their model.
_LARGE_WORK, _MANY_PEOPLE = 4e8, 32
# Everyone in a piece is padded to its longest series, which is at most this many times their own.
_MOST_PADDING = 4
# Up to this many rows in the covariance that a step conditions on, the step is spelled out entry by entry.
_SMALL_STEP = 4
# Rows between cuts. A segment runs on to the next complete row, mostly within so many more.
_SPACINGS, _OVERRUN = (8, 16, 32, 64, 128), 32


class Needs(NamedTuple):
    """The numbers that a person needs beyond a fit's: for each of their rows, and for each pair of parameters.

    The likelihood is evaluated at so many `points` at once; by default, at one for each parameter. The whole job
    takes as long as so many `gradients`.
    """

    row_cells: int = 0
    matrices: int = 0
    points: int = 0
    gradients: int = 0


class Shape(NamedTuple):
    """A piece has this many `people`, of `width` rows each, and `room` for bytes that come and go.

    Every shape is a compilation.
    """

    people: int
    width: int
    has_breaks: bool
    room: int
    tilings: tuple[Tiling, Tiling]
    groups: Groups


def is_large(model: StateSpace, lengths: Int[np.ndarray, " person"], gradients: int = 0) -> bool:
    """Whether these people repay an accelerator. By default they need `gradients` for a Hessian: one a parameter."""
    work = float(lengths.sum()) * (gradients or len(model.table.leaders)) * model.dynamics.states**2
    return device.takes_all() or (len(lengths) >= _MANY_PEOPLE and work >= _LARGE_WORK)


def plan(model: Compilable, series: Series, needs: Needs) -> Iterator[tuple[Int[np.ndarray, " member"], Shape]]:
    """Sets of people of like length, where they are worth a compilation and fit on the device."""
    lengths = series.people.counts
    runs = series.people.total(series.begins) if np.count_nonzero(series.begins) > len(series) else np.sign(lengths)
    longest = int(lengths.max(initial=0))
    while longest:
        members = np.flatnonzero((lengths <= longest) & (lengths > longest // _MOST_PADDING))
        if is_large(model, lengths[members], needs.gradients) and (
            shape := _shape(model, len(members), longest, int(runs[members].max()), needs)
        ):
            yield members, shape
        longest = int(lengths.max(initial=0, where=lengths <= longest // _MOST_PADDING))


def _shape(model: Compilable, people: int, width: int, runs: int, needs: Needs) -> Shape | None:
    """Half of the room is for the people's own arrays, and half for the lanes of one evaluation."""
    dynamics, budget, room = model.dynamics, device.budget(), device.piece_bytes() // 2
    size, terms = len(model.table), 1 + len(model.terms)
    row_cells = 4 * (dynamics.items + terms) + 2 * terms * dynamics.states + 2 * dynamics.items**2
    most_people = room // (8 * (width * (row_cells + needs.row_cells) + (24 + needs.matrices) * size**2))
    joint = dynamics.states + dynamics.items * (dynamics.memory is None)
    by_entries = budget.by_entries and joint <= _SMALL_STEP

    def slots(every: int) -> int:
        return segments.most_segments(width, runs, dynamics.memory, every)

    def loops(every: int) -> wide_tile.Loops:
        stride = 2 if by_entries and joint <= 2 else 1  # XLA keeps no more in one kernel
        lap = -(-min(width, every + _OVERRUN) // stride)
        return wide_tile.Loops(stride, lap, -(-width // (lap * stride)), by_entries)

    def tiling(points: int) -> Tiling:
        every = next((one for one in _SPACINGS if points * slots(one) <= lanes), _SPACINGS[-1])
        return Tiling(points, every, slots(every), loops(every))

    lanes = min(budget.lanes, room // (loops(_SPACINGS[-1]).lane_bytes(dynamics) + 48 * size))
    if not most_people or not (most_points := lanes // slots(_SPACINGS[-1])):
        return None
    people, points = _evenly(people, most_people), needs.points or len(model.table.leaders)
    # The slowest few people cost a whole group at each step, so a step's segments are short.
    group, probes = _evenly(people, max(1, lanes // slots(segments.SEGMENT_ROWS))), _evenly(points, most_points)
    probed = _evenly(people, most_points // probes)
    return Shape(people, width, runs > 1, room, (tiling(group), tiling(probed * probes)), Groups(group, probed, probes))


def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal parts of at most this size."""
    return -(-count // -(-count // most))
