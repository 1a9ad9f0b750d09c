"""The data behind a fit: arrays for the estimation layer, and what is needed to label its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fmtsa_jax.data import Diary, columns
from fmtsa_jax.data.description import item_notes
from fmtsa_jax.data.moderators import Encoded, Moderator
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.text import count, number


class Spread(NamedTuple):
    """Each moderator term over the answered occasions."""

    low: Float[np.ndarray, "term person"]
    high: Float[np.ndarray, "term person"]
    mean: Float[np.ndarray, "term person"]
    sd: Float[np.ndarray, "term person"]


def require_diary(diary: object) -> Diary:
    if not isinstance(diary, Diary):
        raise InputError(f"Expected a Diary, not a {type(diary).__name__}. Build one with fm.Diary(data, ...).")
    return diary


@dataclass(frozen=True, eq=False)
class Sample:
    people: pd.Index
    moderators: tuple[Moderator, ...]
    notes: tuple[str, ...]
    series: Series
    diary: Diary

    @classmethod
    def of(cls, diary: Diary, variables: Sequence[str], encoded: Sequence[Encoded]) -> Self:
        grid = diary.grid
        answers = np.stack([diary.numbers(name) for name in variables])
        covariates = np.concatenate([answers[:0], *(moderator.values for moderator in encoded)])
        series = Series(answers, covariates, grid.begins, np.ones(len(grid), bool), Ragged(grid.lengths))
        answered = series.any_answered
        filled = [_fill_note(moderator, answered) for moderator in encoded if not moderator.known.all()]
        doubts = [
            note for name, values in zip(variables, answers, strict=True) for note in item_notes(name, values, grid)
        ]
        return cls(
            grid.people,
            tuple(moderator.moderator for moderator in encoded),
            (*diary.notes, *filled, *doubts),
            series,
            diary,
        )

    @property
    def has_breaks(self) -> bool:
        return bool(self.series.begins.sum() > len(self.people))

    def counting(self, counted: Bool[np.ndarray, "row"]) -> Self:
        return replace(self, series=replace(self.series, counted=counted))

    @cached_property
    def spread(self) -> Spread:
        rows, occasions = self.series.people.where(self.series.any_answered)
        values = self.series.covariates.take(rows, axis=1)
        low, high = (occasions.reduce(how, values, np.nan) for how in (np.minimum, np.maximum))
        return Spread(low, high, *occasions.moments(values))

    def term_slices(self) -> dict[Moderator, slice]:
        ends = np.cumsum([len(moderator.terms) for moderator in self.moderators], dtype=int)
        return {
            moderator: slice(end - len(moderator.terms), end)
            for moderator, end in zip(self.moderators, ends, strict=True)
        }

    def covariates_at(self, values: Mapping[str, Any], spread: Spread) -> Float[np.ndarray, "term person"]:
        """Moderators that `values` leaves out stand at their mean."""
        if not isinstance(values, Mapping):
            raise InputError("Give the moderators' values as a dict, such as {'alone': 1}.")
        covariates, slices = spread.mean.copy(), self.term_slices()
        by_name = {moderator.name: moderator for moderator in self.moderators}
        for name, value in values.items():
            if columns.fold(name) not in map(columns.fold, by_name):
                raise InputError(f"{name!r} is not a moderator of this fit; it has {list(by_name)}.")
            moderator = by_name[columns.find(name, by_name)]
            covariates[slices[moderator]] = np.array(moderator.encode(value))[:, None]
        return covariates

    def typical_covariates(self, moderator: Moderator, spread: Spread) -> dict[str, Float[np.ndarray, "term person"]]:
        """One moderator's levels, or its mean and one SD either side within its range; the others at their mean."""
        if moderator.kind != "continuous":
            return {
                f"{moderator.name} = {level:g}"
                if moderator.kind == "binary"
                else f"{moderator.name} = {level}": self.covariates_at({moderator.name: level}, spread)
                for level in moderator.levels
            }
        term, scenarios = self.term_slices()[moderator].start, {}
        for name, sds in [("-1 SD", -1), ("mean", 0), ("+1 SD", 1)]:
            covariates = spread.mean.copy()
            values = covariates[term] = np.clip(spread.mean + sds * spread.sd, spread.low, spread.high)[term]
            if np.ptp(values) == 0:  # one value serves everyone
                ends = {spread.low[term, 0]: "min", spread.high[term, 0]: "max"}
                name = f"= {number(values[0])} ({ends.get(values[0], name)})"
            scenarios[f"{moderator.name} {name}"] = covariates
        return scenarios


def pooled_spread(spread: Spread, weights: Float[np.ndarray, "person"]) -> Spread:
    """The spread over everyone with a positive weight, repeated for each person."""
    used = weights > 0
    if not used.any():
        return spread
    low, high, means, sds = (field[:, used] for field in spread)
    mean = np.average(means, 1, weights[used], keepdims=True)
    sd = np.sqrt(np.average(sds**2 + (means - mean) ** 2, 1, weights[used], keepdims=True))
    fields = low.min(1, keepdims=True), high.max(1, keepdims=True), mean, sd
    return Spread(*(field.repeat(len(weights), 1) for field in fields))


def _fill_note(moderator: Encoded, answered: Bool[np.ndarray, "row"]) -> str:
    rules = {"expected": "its expected value", "previous": "its previous value", "day": "that day's value"}
    unknown = ~moderator.known
    return (
        f"{moderator.moderator.name} was unknown at {count(int((unknown & answered).sum()), 'answered occasion')} "
        f"and {count(int((unknown & ~answered).sum()), 'empty one')}; "
        f"filled with {rules.get(moderator.rule, f'the value {moderator.rule!r}')}."
    )
