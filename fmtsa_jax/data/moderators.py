"""Turns named columns into the numbers that drive a model at every occasion."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fmtsa_jax import threads
from fmtsa_jax.data import columns, filling
from fmtsa_jax.data.diary import Diary
from fmtsa_jax.data.grid import within
from fmtsa_jax.errors import InputError, suggestion

MOST_LEVELS = 20
# Imputation starts from the expected values.
FILL_RULES = {
    "auto": filling.expected,
    "expected": filling.expected,
    "previous": filling.previous,
    "day": filling.by_day,
    "multiple": filling.expected,
}
_LAGGED = re.compile(r"(.*?)\s*\[\s*-\s*(\d{1,4})\s*\]\s*")


@dataclass(frozen=True)
class Moderator:
    """How a column enters a model. A categorical one has an indicator term for each level but the first."""

    name: str
    column: str
    lag: int
    kind: Literal["continuous", "binary", "categorical"]
    levels: tuple[Any, ...] = ()

    @property
    def terms(self) -> tuple[str, ...]:
        return (
            tuple(f"{self.name}={level}" for level in self.levels[1:]) if self.kind == "categorical" else (self.name,)
        )

    def encode(self, value: Any) -> list[float]:
        if self.kind == "categorical":
            texts = [columns.fold(level) for level in self.levels]
            if value not in self.levels and columns.fold(value) not in texts:
                raise InputError(f"{self.name!r} has no level {value!r}. {suggestion(value, self.levels)}")
            index = self.levels.index(value) if value in self.levels else texts.index(columns.fold(value))
            return [float(index == level) for level in range(1, len(self.levels))]
        if not isinstance(value, Real | np.bool_) or not np.isfinite(float(value)):
            raise InputError(f"{self.name!r} is numeric, so its value must be a finite number, not {value!r}.")
        return [float(value)]


class Encoded(NamedTuple):
    """A moderator on the grid. `values` is NaN only for people who have no value at all."""

    moderator: Moderator
    values: Float[np.ndarray, "term row"]
    known: Bool[np.ndarray, " row"]
    rule: Any


def split_lag(name: str) -> tuple[str, int]:
    """`stress[-1]` is stress one occasion earlier."""
    lagged = _LAGGED.fullmatch(name)
    return (lagged[1], int(lagged[2])) if lagged else (name, 0)


def encode(
    diary: Diary,
    names: Sequence[str],
    categorical: Sequence[str],
    fill: Any,
    center: bool,
    codings: Sequence[Moderator] = (),
) -> list[Encoded]:
    """`codings` are those of an earlier diary, which this one must follow."""
    as_levels = {diary.find(split_lag(name)[0]) for name in categorical}
    encoded = []
    for name, coding in zip_longest(names, codings):
        moderator, raw = observe(diary, name, as_levels, coding)
        rule = fill.get(name, "expected") if isinstance(fill, Mapping) else fill
        (known,) = threads.stacked([raw[0]], raw.shape[1], bool, lambda own: ~np.isnan(own))
        values = _fill(moderator, raw, known, diary, rule)
        if center and moderator.kind == "continuous":
            values = values - filling.group_means(raw, diary.grid.person)[:, diary.grid.person]
        encoded.append(Encoded(moderator, values, known, rule))
    return encoded


def observe(
    diary: Diary, name: str, as_levels: set[str], coding: Moderator | None = None
) -> tuple[Moderator, Float[np.ndarray, "term row"]]:
    """The moderator's coding, and its terms where they are known."""
    base, lag = (name, 0) if name in diary.columns else split_lag(name)
    base = diary.find(base)
    column = diary.column(base)
    if coding is None and all(threads.map_parts(lambda rows: pd.isna(column.array[rows]).all(), len(column))):
        raise InputError(f"The moderator {name!r} has no values.")
    if coding is not None and coding.kind == "categorical":
        codes, found = columns.identifiers(diary.labels(base))
        moderator = coding
        values = np.array([*map(coding.encode, found.tolist()), [np.nan] * len(coding.terms)])[codes].T
    elif coding is not None:
        moderator, values = coding, diary.numbers(base)[None]
    elif base in as_levels or diary.is_nominal(base) or _holds_categories(column):
        codes, levels = _categories(diary.labels(base))
        moderator = Moderator(name, base, lag, "categorical", levels)
        values = np.where(codes >= 0, codes == np.arange(1, len(levels))[:, None], np.nan)
    else:
        values = diary.numbers(base)[None]
        low, high = threads.extent(values[0])
        continuous = any(
            threads.map_parts(lambda rows: ((values[0, rows] > low) & (values[0, rows] < high)).any(), len(column))
        )
        moderator = (
            Moderator(name, base, lag, "continuous")
            if continuous
            else Moderator(name, base, lag, "binary", (low, high))
        )
    if lag:
        values = np.where(within(diary.grid.begins) >= lag, np.roll(values, lag, axis=1), np.nan)
    return moderator, values


def per_person(
    diary: Diary, name: str, as_levels: bool, coding: Moderator | None = None
) -> tuple[Moderator, Float[np.ndarray, "term person"]]:
    coding, values = observe(diary, name, {diary.find(name)} if as_levels else set(), coding)
    low, high = (how.reduceat(values, diary.grid.starts, axis=1) for how in (np.fmin, np.fmax))
    if (varying := (low < high).any(0)).any():
        raise InputError(
            f"{name!r} changes within person {diary.grid.people[varying.argmax()]}; it must have one value per person."
        )
    return coding, low


def of_people(
    diary: Diary, names: Iterable[str], categorical: Iterable[str], codings: Sequence[Moderator] = ()
) -> tuple[list[Moderator], Float[np.ndarray, "term person"]]:
    """Several columns with one value per person. `codings` are those of an earlier diary."""
    as_levels = set(map(columns.fold, categorical))
    found = [
        per_person(diary, name, columns.fold(name) in as_levels, coding) for name, coding in zip_longest(names, codings)
    ]
    values = np.concatenate([np.zeros((0, len(diary.grid.people))), *(own for _, own in found)])
    return [coding for coding, _ in found], values


def _holds_categories(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if pd.api.types.is_datetime64_any_dtype(column):
        raise InputError(f"{column.name!r} holds dates. For change over time, use the ready-made moderator 'trend'.")
    return not columns.holds_numbers(column)


def _categories(column: pd.Series) -> tuple[np.ndarray, tuple[Any, ...]]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.cat.remove_unused_categories()
        codes, levels = used.cat.codes.to_numpy(), used.cat.categories
    else:
        codes, levels = columns.identifiers(column)
        # "Alone" and "alone" are one level.
        if not columns.is_numeric(levels):
            merged = pd.factorize(levels.map(columns.fold), sort=True)[0]
            codes, levels = np.append(merged, -1)[codes], levels[np.unique(merged, return_index=True)[1]]
    if not 2 <= len(levels) <= MOST_LEVELS:
        raise InputError(
            f"{column.name!r} is categorical with {len(levels):,} distinct value(s); it needs 2 to {MOST_LEVELS}."
        )
    return codes, tuple(level if isinstance(level, int | float) else str(level) for level in levels.tolist())


def _fill(moderator: Moderator, values: np.ndarray, known: np.ndarray, diary: Diary, rule: Any) -> np.ndarray:
    if isinstance(rule, str) and rule in FILL_RULES:
        if rule == "day" and diary.grid.day is None:
            raise InputError("fill='day' needs days. Build the diary with day= or time=.")
        return values if known.all() else FILL_RULES[rule](values, diary.grid)
    if isinstance(rule, str) and moderator.kind != "categorical":
        raise InputError(f"fill={rule!r} is neither a rule nor a number. {suggestion(rule, FILL_RULES)}")
    return np.where(np.isnan(values), np.array(moderator.encode(rule))[:, None], values)
