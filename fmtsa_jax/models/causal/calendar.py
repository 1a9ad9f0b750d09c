"""Recognises columns that follow the calendar or the clock, which no exposure or outcome can move."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.data import columns
from fmtsa_jax.data.grid import Grid, within

# In occasions: a day or a week, of up to 48 occasions a day.
_CYCLES = sorted({*range(2, 49), *range(7, 7 * 49, 7)})
_LEAST_CYCLES, _LEAST_PAIRS, _LEAST_CHANGES = 3, 10, 3
# Holidays follow no cycle, and a weekend that was coded by hand may have exceptions.
_NAMES = re.compile(r"(is[ _.]?)?(week[ _.]?(end|day)|(public[ _.]?)?holiday)s?")


def is_named(name: str, values: Float[np.ndarray, " row"]) -> bool:
    return bool(_NAMES.fullmatch(columns.fold(name))) and pd.Series(values).nunique() <= 7


def step_per_cycle(values: Float[np.ndarray, " row"], grid: Grid) -> float | None:
    """By how much, at most, the column grows from one cycle to the next: 0 for a weekday, and more for a trend.

    None unless that growth is exactly the same throughout each person's series, too often to be chance.
    """
    position, known = within(grid.opens_period), ~np.isnan(values)
    changes = np.zeros(len(values), bool)
    changes[np.flatnonzero(known)[1:]] = np.diff(values[known]) != 0
    tolerance = 1e-6 * np.nanstd(values) if known.any() else 0
    for cycle in (cycle for cycle in _CYCLES if _LEAST_CYCLES * cycle <= grid.lengths.max()):
        steps = np.where(position >= cycle, values - np.roll(values, cycle), np.nan)
        low, high = (how.reduceat(steps, grid.starts) for how in (np.fmin, np.fmax))
        paired = ~np.isnan(steps)
        pairs = np.maximum(np.add.reduceat(paired, grid.starts) - 1, 0).sum()
        if pairs >= _LEAST_PAIRS and (changes & paired).sum() >= _LEAST_CHANGES and not (high - low > tolerance).any():
            return float(step) if (step := np.nanmax(abs(high))) > tolerance else 0.0
    return None
