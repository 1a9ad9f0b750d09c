"""Tests of the moderators' effects, singly and in sets, and of any constraints."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.engine.arrays import assigned, special
from fmtsa_jax.engine.lanes import AnyArray, namespace
from fmtsa_jax.estimation.calibration import flips
from fmtsa_jax.estimation.calibration.blocks import Blocks, Merged
from fmtsa_jax.estimation.calibration.restricted import RestrictedFits
from fmtsa_jax.estimation.model import STAGES, StateSpace

_EVIDENT = 0.05


class Tests(NamedTuple):
    """`deviate` is the signed normal deviate of each slope's test, and NaN for other rows."""

    deviate: Float[AnyArray, "person row"]
    statistic: Float[AnyArray, "person set"]
    p: Float[AnyArray, "person set"]


class _Set(NamedTuple):
    coordinates: Int[np.ndarray, " tested"]
    stages: set[int]
    counts: Int[AnyArray, " problem"]
    overlap: Float[AnyArray, " problem"]
    # The test of an intercept is about variables that are 0, and may miss a large effect where they really are.
    always_fitted: bool

    @classmethod
    def of(cls, restricted: RestrictedFits, rows: np.ndarray) -> "_Set":
        model = restricted.model
        terms, blocks = np.array([term_of(model, row) for row in rows]), {model.slopes[row].block for row in rows}
        coordinates = model.table.source[rows] - restricted.refit.own
        stages = {STAGES.get(block, 1) for block in blocks}
        overlap = restricted.overlap[terms].max(0) ** (0 in stages)
        return cls(coordinates, stages, restricted.counts[terms].min(0), overlap, blocks == {"intercept"})

    def tested(self, blocks: Blocks, point: AnyArray, held: AnyArray, jointly: bool, singly: bool) -> AnyArray:
        """Each problem's joint statistic and its p-value, and then each coordinate's own deviate, as wanted."""
        xp, gradients = namespace(point), np.eye(point.shape[1])[:, self.coordinates]

        def tests(own: Merged, point: AnyArray, held: AnyArray, widening: AnyArray) -> AnyArray:
            columns = []
            if jointly:
                statistic, p = flips.joint(own, point, self.coordinates, held)
                columns.append(xp.stack([statistic, flips.two_sided(special(p).ndtri(p / 2) / widening)], 1))
            if singly:
                columns.append(flips.single(own, point[:, self.coordinates], gradients, held) / widening[:, None])
            return xp.concatenate(columns, 1)

        return blocks.map_merged(tests, self.counts, point, held, xp.sqrt(self.overlap))


def free_slopes(model: StateSpace) -> Int[np.ndarray, " slope"]:
    return np.intersect1d(model.table.leaders, list(model.slopes)).astype(int)


def term_of(model: StateSpace, row: int) -> int:
    """Which of the model's terms this slope belongs to."""
    return model.terms.index(str(model.slopes[row].moderator))


def staged(restricted: RestrictedFits, sets: Sequence[AnyArray], absent: Bool[AnyArray, "problem free"]) -> Tests:
    """Tests the effects on means, then on lags, then on innovations, starting from the fit without any.

    Where a stage's effects are evident, they are fitted before the next is tested. `absent` slopes stay at zero.
    """
    xp, described = namespace(restricted.point), [_Set.of(restricted, rows) for rows in sets]
    deviates, joint = xp.full(absent.shape, np.nan), xp.full((len(absent), len(sets), 2), np.nan)
    zeros, held = absent | _of(described, absent.shape[1]), absent | restricted.refit.bounded
    before: Any = None
    for stage in sorted({min(one.stages) for one in described}):
        if before is None or xp is not np or len(stale := np.flatnonzero((zeros != before).any(1))) == len(zeros):
            point, blocks = _restricted_scores(restricted, zeros, restricted.refit.everyone)
        elif len(stale):
            point[stale], renewed = _restricted_scores(restricted, zeros[stale], stale)
            blocks.score[stale], blocks.information[stale] = renewed[:2]
        before = zeros.copy()
        for number, one in enumerate(described):
            if min(one.stages) == stage:
                found = one.tested(blocks, point, held, jointly=True, singly=len(one.stages) == 1)
                joint = assigned(joint, np.s_[:, number], found[:, :2])
                if len(one.stages) == 1:
                    cells, doubtful = np.s_[:, one.coordinates], (found[:, 1:2] >= _EVIDENT) & (not one.always_fitted)
                    deviates = assigned(deviates, cells, found[:, 2:])
                    zeros = assigned(zeros, cells, zeros[cells] & (absent[cells] | doubtful))
    return Tests(_by_row(restricted, deviates), *restricted.refit.by_person(joint).transpose(2, 0, 1))


def at_once(
    restricted: RestrictedFits, sets: Sequence[AnyArray], absent: Bool[AnyArray, "problem free"], rows: AnyArray
) -> Float[AnyArray, "person row"]:
    """The deviates of the slopes, and of these other `rows`, from the one fit in which only means are moderated."""
    everyone, described = np.arange(len(absent)), [_Set.of(restricted, own) for own in sets]
    zeros = absent | _of([one for one in described if 0 not in one.stages], absent.shape[1])
    point, blocks = _restricted_scores(restricted, zeros, everyone)
    deviates, held = namespace(point).full(absent.shape, np.nan), absent | restricted.refit.bounded
    for one in (one for one in described if len(one.stages) == 1):
        found = one.tested(blocks, point, held, jointly=False, singly=True)
        deviates = assigned(deviates, np.s_[:, one.coordinates], found)
    if len(rows):
        refit = restricted.refit
        gradients = refit.gradients(everyone[:, None], rows)
        offset = refit.objective.coordinates.reported.offset[:, rows]
        values = (restricted.original(point[:, None], everyone) @ gradients.mT)[:, 0] + offset
        arrays = values, (gradients @ restricted.axes).mT, held | zeros
        found = blocks.map_merged(flips.single, restricted.base_counts, *arrays)
        deviates = assigned(deviates, np.s_[:, restricted.model.table.source[rows] - refit.own], found)
    return _by_row(restricted, deviates)


def of_constraints(restricted: RestrictedFits) -> Float[np.ndarray, " person"]:
    """The p-value of all the constraints together."""
    model, (count, size) = restricted.model, restricted.point.shape
    rows = model.table.leaders[restricted.pivots + restricted.refit.own]
    tested = _Set(restricted.pivots, set(), restricted.base_counts, np.ones(count), False)
    if set(rows) <= set(model.slopes):
        tested = _Set.of(restricted, rows)
    point, blocks = _restricted_scores(
        restricted, np.broadcast_to(restricted.is_pivot, (count, size)), np.arange(count)
    )
    held = restricted.refit.bounded & ~restricted.is_pivot
    return restricted.refit.by_person(tested.tested(blocks, point, held, jointly=True, singly=False)[:, 1])


def _restricted_scores(restricted: RestrictedFits, zeros: AnyArray, problems: AnyArray) -> tuple[AnyArray, Blocks]:
    search = restricted.holding(zeros, problems)
    blocks = restricted.sums(search.point, problems).blocks
    xp = namespace(search.value)
    return search.point, blocks._replace(score=xp.where(xp.isfinite(search.value)[:, None, None], blocks.score, np.nan))


def _of(sets: Sequence[_Set], size: int) -> Bool[np.ndarray, " free"]:
    return np.isin(np.arange(size), [coordinate for one in sets for coordinate in one.coordinates])


def _by_row(restricted: RestrictedFits, values: Float[AnyArray, "problem free"]) -> Float[AnyArray, "person row"]:
    padded = namespace(values).pad(values, [(0, 0), (restricted.refit.own, 1)], constant_values=np.nan)
    return restricted.refit.by_person(padded)[:, restricted.model.table.source]
