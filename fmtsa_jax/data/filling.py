"""Rules that give a moderator a value where it is unknown. Known values never change."""

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.data.grid import Grid

# A numeric moderator has one term; a categorical one has an indicator per level but the first.
Terms = Float[np.ndarray, "term row"]

_LONGEST_GAP = 64


def neighbours(known: Bool[np.ndarray, " row"], opens: Bool[np.ndarray, " row"]) -> tuple[np.ndarray, np.ndarray]:
    """For each unknown row, the nearest known rows before and after it in its period, or -1."""
    unknown, rows = np.flatnonzero(~known), np.concatenate([[-1], np.flatnonzero(known), [-1]])
    earlier = unknown - np.arange(len(unknown))
    period = np.append(opens.cumsum(dtype=np.int32), np.int32(-1))
    before, after = (np.where(period[near] == period[unknown], near, -1) for near in (rows[earlier], rows[earlier + 1]))
    return before, after


def previous(values: Terms, grid: Grid) -> Terms:
    """The last known value; before the first, the first. In a period with none, the person's mean."""
    known = ~np.isnan(values[0])
    before, after = neighbours(known, grid.opens_period)
    source = np.where(before >= 0, before, after)
    filled = values.copy()
    filled[:, ~known] = np.where(
        source >= 0, values[:, source], group_means(values, grid.person)[:, grid.person[~known]]
    )
    return filled


def by_day(values: Terms, grid: Grid) -> Terms:
    """The mean of that day's known values. A day with none gets its expected value given the neighbouring days."""
    day = grid.opens_day.cumsum() - 1
    daily = interpolate(group_means(values, day), grid.person[grid.opens_day], grid.opens_period[grid.opens_day])
    return np.where(np.isnan(values), daily[:, day], values)


def expected(values: Terms, grid: Grid) -> Terms:
    """The expected value given the nearest known values; by day for people whose value never changes within one."""
    daily = constant_within_days(values, grid)
    if daily.all():
        return by_day(values, grid)
    filled = interpolate(values, grid.person, grid.opens_period)
    return np.where(daily[grid.person], by_day(values, grid), filled) if daily.any() else filled


def units(values: Terms, grid: Grid) -> tuple[Bool[np.ndarray, " row"], Float[np.ndarray, " person"]]:
    """The rows at which the value may change (days or occasions), and its persistence from one to the next."""
    daily = constant_within_days(values, grid)
    opens = ~daily[grid.person] | (grid.opens_day if daily.any() else True)
    per_unit, person = group_means(values, opens.cumsum() - 1), grid.person[opens]
    deviation = per_unit - group_means(per_unit, person)[:, person]
    return opens, _persistence(deviation, ~np.isnan(per_unit[0]), person, grid.opens_period[opens])


def constant_within_days(values: Terms, grid: Grid) -> Bool[np.ndarray, " person"]:
    if grid.day is None:
        return np.zeros(len(grid.people), bool)
    rows = np.flatnonzero(~np.isnan(values[0]))
    changes = (np.diff(values[:, rows]) != 0).any(0) & (np.diff(grid.opens_day.cumsum()[rows]) == 0)
    return np.bincount(grid.person[rows[1:][changes]], minlength=len(grid.people)) == 0


def group_means(values: Terms, group: Int[np.ndarray, " row"]) -> Float[np.ndarray, "term group"]:
    """Means of the known values in consecutive groups numbered from 0; NaN for a group with none."""
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    # Summing differences from the least value returns a constant exactly.
    least = np.fmin.reduceat(values, starts, axis=1)
    excess = np.add.reduceat(np.nan_to_num(values - least[:, group]), starts, axis=1)
    return least + excess / np.maximum(np.add.reduceat(~np.isnan(values), starts, axis=1, dtype=int), 1)


def interpolate(values: Terms, person: Int[np.ndarray, " row"], opens: Bool[np.ndarray, " row"]) -> Terms:
    """The best linear prediction under a first-order autoregression with each person's own mean and persistence.

    With persistence r, and known values a and b steps away, the first has weight r^a (1 - r^2b) / (1 - r^(2a + 2b)).
    So an erratic moderator gets its mean, and a slow one is interpolated. The weights are never negative and
    sum to at most 1, which keeps the result among the known values.
    """
    known = ~np.isnan(values[0])
    unknown, mean = np.flatnonzero(~known), group_means(values, person)
    deviation = values - mean[:, person]
    log_persistence = np.log(_persistence(deviation, known, person, opens))[person[unknown]]
    sides = neighbours(known, opens)
    left, right = (np.where(side >= 0, np.exp(log_persistence * abs(side - unknown)), 0) for side in sides)
    score = sum(
        np.nan_to_num(deviation[:, side]) * near * (1 - far**2)
        for side, near, far in zip(sides, (left, right), (right, left), strict=True)
    )
    filled = values.copy()
    filled[:, unknown] = mean[:, person[unknown]] + score / (1 - (left * right) ** 2)
    return filled


def _persistence(
    deviation: Terms, known: np.ndarray, person: np.ndarray, opens: np.ndarray
) -> Float[np.ndarray, " person"]:
    """The r for which r^gap, summed over successive known values, matches their observed similarity."""
    people, rows = person[-1] + 1, np.flatnonzero(known)
    owner, seen = person[rows], deviation[:, rows]
    variance = np.bincount(owner, (seen**2).sum(0), people) / np.maximum(np.bincount(owner, minlength=people), 1)
    paired = np.diff(opens.cumsum(dtype=np.int32)[rows]) == 0
    owner, gap = owner[1:][paired], np.minimum(np.diff(rows)[paired], _LONGEST_GAP)
    gaps = np.bincount(owner * _LONGEST_GAP + gap - 1, minlength=people * _LONGEST_GAP).reshape(people, -1)
    gaps = gaps[:, : gap.max(initial=1)]
    squared_changes = np.bincount(owner, (np.diff(seen) ** 2).sum(0)[paired], people)
    similarity = gaps.sum(1) - squared_changes / (2 * np.where(variance > 0, variance, 1))
    low, width = np.zeros(people), 1.0
    for _ in range(32):
        width /= 2
        implied = (low + width) * np.polynomial.polynomial.polyval(low + width, gaps.T, tensor=False)
        low = np.where(implied < similarity, low + width, low)
    return np.clip(low, 1e-9, 1 - 1e-6)
