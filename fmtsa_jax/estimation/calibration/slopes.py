"""Tests of the moderators' effects, singly and in sets, and of any constraints."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.estimation.calibration import flips
from fmtsa_jax.estimation.calibration.anchors import Anchors
from fmtsa_jax.estimation.calibration.blocks import Blocks
from fmtsa_jax.estimation.model import STAGES, Model

_EVIDENT = 0.05


class Tests(NamedTuple):
    """`deviate` is the signed normal deviate of each slope's test, and NaN for other rows."""

    deviate: Float[np.ndarray, "person row"]
    statistic: Float[np.ndarray, "person set"]
    p: Float[np.ndarray, "person set"]


class _Set(NamedTuple):
    coordinates: Int[np.ndarray, "tested"]
    stages: set[int]
    counts: Int[np.ndarray, "problem"]
    # The test of an intercept is about variables that are 0, and may miss a large effect where they really are.
    always_fitted: bool

    @classmethod
    def of(cls, anchors: Anchors, rows: np.ndarray) -> "_Set":
        model = anchors.model
        labels = [model.slopes[row] for row in rows]
        counts = anchors.counts[[model.terms.index(str(label.moderator)) for label in labels]].min(0)
        blocks, coordinates = {label.block for label in labels}, model.table.source[rows] - anchors.opened.own
        return cls(coordinates, {STAGES[block] for block in blocks}, counts, blocks == {"intercept"})


def free_slopes(model: Model) -> Int[np.ndarray, "slope"]:
    return np.intersect1d(model.table.leaders, list(model.slopes)).astype(int)


def staged(anchors: Anchors, sets: Sequence[np.ndarray], absent: Bool[np.ndarray, "problem free"]) -> Tests:
    """Tests the effects on means, then on lags, then on innovations, starting from the fit without any.

    Where a stage's effects are evident, they are fitted before the next is tested. `absent` slopes stay at zero.
    """
    everyone, described = np.arange(len(absent)), [_Set.of(anchors, rows) for rows in sets]
    deviates, joint = np.full(absent.shape, np.nan), np.full((2, len(absent), len(sets)), np.nan)
    zeros, stale, point = absent | _of(described, absent.shape[1]), everyone, anchors.point.copy()
    held, blocks = absent | anchors.opened.bounded, None
    for stage in sorted({min(one.stages) for one in described}):
        if len(stale):
            point[stale], renewed = _anchored(anchors, zeros[stale], stale)
            if blocks is None or len(stale) == len(everyone):
                blocks = renewed
            else:
                blocks.score[stale], blocks.information[stale] = renewed
        assert blocks is not None
        before = zeros.copy()
        for number, one in enumerate(described):
            for problems, own in blocks.merged(one.counts) if min(one.stages) == stage else ():
                found = joint[:, problems, number] = flips.joint(own, point[problems], one.coordinates, held[problems])
                if len(one.stages) == 1:
                    cells = np.ix_(problems, one.coordinates)
                    deviates[cells] = _singly(own, point[problems], one.coordinates, held[problems])
                    zeros[cells] &= absent[cells] | ((found[1] >= _EVIDENT) & (not one.always_fitted))[:, None]
        stale = np.flatnonzero((zeros != before).any(1))
    owner = anchors.opened.members.owner()
    return Tests(_by_row(anchors, deviates), *joint[:, owner])


def at_once(
    anchors: Anchors, sets: Sequence[np.ndarray], absent: Bool[np.ndarray, "problem free"], rows: np.ndarray
) -> Float[np.ndarray, "person row"]:
    """The deviates of the slopes, and of these other `rows`, from the one fit in which only means are moderated."""
    everyone, described = np.arange(len(absent)), [_Set.of(anchors, own) for own in sets]
    zeros = absent | _of([one for one in described if 0 not in one.stages], absent.shape[1])
    point, blocks = _anchored(anchors, zeros, everyone)
    deviates, held = np.full(absent.shape, np.nan), absent | anchors.opened.bounded
    for one in (one for one in described if len(one.stages) == 1):
        for problems, own in blocks.merged(one.counts):
            deviates[np.ix_(problems, one.coordinates)] = _singly(own, point[problems], one.coordinates, held[problems])
    if len(rows):
        opened = anchors.opened
        gradients = opened.gradients(everyone[:, None], rows)
        offset = opened.objective.coordinates.reported.offset[:, rows]
        values = (anchors.original(point[:, None], everyone) @ gradients.mT)[:, 0] + offset
        for problems, own in blocks.merged(anchors.base_counts):
            deviates[np.ix_(problems, anchors.model.table.source[rows] - opened.own)] = flips.single(
                own, values[problems], (gradients @ anchors.axes)[problems].mT, (held | zeros)[problems]
            )
    return _by_row(anchors, deviates)


def of_constraints(anchors: Anchors) -> Float[np.ndarray, "person"]:
    """The p-value of all the constraints together."""
    model, (count, size) = anchors.model, anchors.point.shape
    rows = model.table.leaders[anchors.pivots + anchors.opened.own]
    counts = _Set.of(anchors, rows).counts if set(rows) <= set(model.slopes) else anchors.base_counts
    point, blocks = _anchored(anchors, np.broadcast_to(anchors.is_pivot, (count, size)), np.arange(count))
    held, p = anchors.opened.bounded & ~anchors.is_pivot, np.full(count, np.nan)
    for problems, own in blocks.merged(counts):
        p[problems] = flips.joint(own, point[problems], anchors.pivots, held[problems])[1]
    return p[anchors.opened.members.owner()]


def _anchored(anchors: Anchors, zeros: np.ndarray, problems: np.ndarray) -> tuple[np.ndarray, Blocks]:
    search = anchors.holding(zeros, problems)
    blocks = anchors.sums(search.point, problems).blocks
    blocks.score[~np.isfinite(search.value)] = np.nan
    return search.point, blocks


def _singly(blocks: Blocks, point: np.ndarray, coordinates: np.ndarray, held: np.ndarray) -> np.ndarray:
    return flips.single(blocks, point[:, coordinates], np.eye(point.shape[1])[:, coordinates], held)


def _of(sets: Sequence[_Set], size: int) -> Bool[np.ndarray, "free"]:
    return np.isin(np.arange(size), [coordinate for one in sets for coordinate in one.coordinates])


def _by_row(anchors: Anchors, values: Float[np.ndarray, "problem free"]) -> Float[np.ndarray, "person row"]:
    padded = np.pad(values, [(0, 0), (anchors.opened.own, 1)], constant_values=np.nan)
    return padded[anchors.opened.members.owner()][:, anchors.model.table.source]
