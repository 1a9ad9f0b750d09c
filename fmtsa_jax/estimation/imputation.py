"""Multiple imputation of covariates under the analysis model itself, by data augmentation.

A regression of the covariate on the answers would ignore that it also moves lagged effects and variances, and so
bias those effects towards zero. Here an unknown value is drawn in proportion to its chance given the covariate's
neighbouring values times the model's likelihood of the answers. Draws of values alternate with draws of parameters.
Every imputation of every person is its own chain, and a row in the batch.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.estimation import draws
from fmtsa_jax.estimation.refitting import Copies, Fitted
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.estimation.systems import Systems

# A chain forgets its start by about the fraction of missing information per cycle.
_CYCLES = 5
_CANDIDATES = 8


class Gaps(NamedTuple):
    """One covariate's unknown values. A *unit* has one value: it is a day or an occasion.

    Attributes:
        levels: The possible values of a discrete covariate's terms; None for a continuous one.
        persistence: The correlation of adjacent units.
        people: Whose units with answers are unknown.
    """

    terms: slice
    levels: Float[np.ndarray, "level term"] | None
    known: Bool[np.ndarray, " row"]
    opens_unit: Bool[np.ndarray, " row"]
    opens_period: Bool[np.ndarray, " row"]
    persistence: Float[np.ndarray, " person"]
    people: Int[np.ndarray, " unit"]


def affected(fitted: Fitted, gaps: Sequence[Gaps]) -> Int[np.ndarray, " affected"]:
    """The people whose estimates depend on what is imputed."""
    lacking = np.intersect1d(fitted.estimates.fitted, np.concatenate([gap.people for gap in gaps]))
    return fitted.estimates.fitted if fitted.pooled and len(lacking) else lacking


def impute(
    fitted: Fitted, gaps: Sequence[Gaps], count: int, seeds: draws.Seeds, progress: bool
) -> Float[np.ndarray, "imputation term row"]:
    """Completed covariates. Units without any answer, and people without estimates, keep their present values."""
    layout = fitted.series.people
    completed = np.repeat(fitted.series.covariates[None], count, 0)

    def work(copies: Copies) -> np.ndarray:
        series, estimates = fitted.series.take(copies.people), fitted.estimates[copies.people]
        streams = draws.Streams(draws.numbered(seeds[copies.people], copies.number))
        systems, values = Systems(fitted.model, series), estimates.values
        chains = [_Chain(gap, layout.rows_of(copies.people), copies.people, series) for gap in gaps]
        for cycle in range(_CYCLES):
            if cycle:
                refitted = fitted.refit_problem(copies, series).values()
                values = np.where(np.isnan(refitted), values, refitted)
            noise = streams.draw("normal", 1, estimates.root.shape[2])
            if copies.groups is not None:  # a group has one draw of its shared parameters: that of its least seed
                own, groups = fitted.model.table.personal_count, copies.groups
                leader = groups.spread(groups.starts + seeds[copies.people[: groups.counts[0]], 0].argmin())
                noise[:, own:] = noise[leader, own:]
            drawn = np.maximum(values + (estimates.root @ noise[..., None])[..., 0], fitted.model.table.lower)
            for chain in chains:
                series = replace(series, covariates=chain.sweep(series.covariates, systems, drawn, streams))
        return series.covariates

    for copies, part in fitted.map_copies(work, count, "Imputing" * progress, affected(fitted, gaps), effort=4):
        completed[copies.number.repeat(layout.counts[copies.people]), :, layout.rows_of(copies.people)] = part.T
    return completed


class _Chain:
    """The units of one covariate that have a value or an answer, in order."""

    def __init__(self, gaps: Gaps, rows: np.ndarray, people: np.ndarray, series: Series) -> None:
        self.terms, self.levels, self.layout = gaps.terms, gaps.levels, series.people
        self.units = Ragged(np.diff(np.flatnonzero(gaps.opens_unit[rows]), append=len(rows)))
        known = self.units.total(gaps.known[rows]) > 0
        self.unit = np.flatnonzero(known | (self.units.total(series.any_answered) > 0))
        self.unknown, self.row = ~known[self.unit], self.units.starts[self.unit]
        self.person = series.people.owner()[self.row]
        self.people = Ragged(np.bincount(self.person, minlength=len(series)))
        self.persistence = gaps.persistence[people]
        same_period = np.diff(gaps.opens_period[rows].cumsum()[self.row], prepend=-1) == 0
        self.left = same_period * self.persistence[self.person] ** np.diff(self.unit, prepend=0)
        self.right = np.roll(self.left, -1)

    def sweep(self, covariates: np.ndarray, systems: Systems, values: np.ndarray, streams: draws.Streams) -> np.ndarray:
        """Redraws every unknown unit. Units that are redrawn together lie too far apart to affect the same answers."""
        spacing = 1 + (systems.model.dynamics.memory or 3)
        prior = self._draw_prior(covariates[self.terms, self.row], streams)
        for turn in range(spacing):
            chosen = np.flatnonzero(self.unknown & (self.people.positions() % spacing == turn))
            if not len(chosen):
                continue
            counts = np.bincount(self.person[chosen], minlength=len(self.people.counts))
            candidates, log_prior = self._candidates(covariates[self.terms, self.row], chosen, prior, counts, streams)
            rows, sizes = self.units.rows_of(self.unit[chosen]), self.units.counts[self.unit[chosen]]
            trials = np.repeat(covariates[None], len(candidates), 0)
            trials[:, self.terms, rows] = candidates.repeat(sizes, 2)
            terms = systems.terms(np.repeat(values[None], len(trials), 0), trials)
            # A unit answers for the rows from its first up to the next chosen unit, or to the end of its person.
            cuts = np.union1d(self.row[chosen], self.layout.starts)
            loglik = np.add.reduceat(terms, cuts, axis=1)[:, np.searchsorted(cuts, self.row[chosen])]
            merit = (
                np.nan_to_num(loglik + log_prior, nan=-np.inf, neginf=-np.inf)
                + streams.draw("gumbel", counts, len(candidates)).T
            )
            picked = candidates[merit.argmax(0), :, np.arange(len(chosen))].T
            covariates = covariates.copy()
            covariates[self.terms, rows] = picked.repeat(sizes, 1)
        return covariates

    def _draw_prior(
        self, current: Float[np.ndarray, "term unit"], streams: draws.Streams
    ) -> Float[np.ndarray, "parameter person"]:
        """The mean and SD, or the levels' shares, with their own uncertainty."""
        independent = np.maximum(self.people.counts * (1 - self.persistence) / (1 + self.persistence), 2)
        if self.levels is None:
            mean, sd = self.people.moments(current[0])
            shift, stretch = streams.draw("normal", 1, 2).T
            return np.stack([mean + sd * shift / np.sqrt(independent), sd * np.exp(stretch / np.sqrt(2 * independent))])
        counts = 0.5 + self.people.moments(self._shares(current))[0] * independent
        weights = counts * np.exp(streams.draw("normal", 1, len(self.levels)).T / np.sqrt(counts + 0.5))
        return weights / weights.sum(0)

    def _candidates(
        self, current: np.ndarray, chosen: np.ndarray, prior: np.ndarray, counts: np.ndarray, streams: draws.Streams
    ) -> tuple[Float[np.ndarray, "candidate term chosen"], np.ndarray | float]:
        """Every level with its log prior; or the present value and draws from the prior, which then need no weight."""
        left, right, own = self.left[chosen], self.right[chosen], prior[:, self.person[chosen]]
        before, after = current[:, chosen - 1], current[:, (chosen + 1) % len(self.unit)]
        if self.levels is None:  # a first-order autoregression
            (mean, sd), both = own, 1 - (left * right) ** 2
            centre = mean + (left * (1 - right**2) * (before - mean) + right * (1 - left**2) * (after - mean)) / both
            spread = sd * np.sqrt((1 - left**2) * (1 - right**2) / both)
            fresh = centre + spread * streams.draw("normal", counts, _CANDIDATES - 1, 1).transpose(1, 2, 0)
            return np.concatenate([current[None, :, chosen], fresh]), 0.0
        # A Markov chain that keeps its level with the chance `persistence`, and otherwise draws a new one.
        following = self._shares(after)
        chance = (left * self._shares(before) + (1 - left) * own) * (
            right * following + (1 - right) * (following * own).sum(0)
        )
        return np.repeat(self.levels[..., None], len(chosen), 2), np.log(chance)

    def _shares(self, values: Float[np.ndarray, "term unit"]) -> Float[np.ndarray, "level unit"]:
        """The mixture of levels that gives these values: 0 or 1, except while a unit still has its expected value."""
        assert self.levels is not None
        others = np.linalg.solve((self.levels[1:] - self.levels[0]).T, values - self.levels[0][:, None])
        return np.clip(np.concatenate([1 - others.sum(0, keepdims=True), others]), 0, 1)
