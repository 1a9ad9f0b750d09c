"""The tables that a causal fit can be asked for."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.estimation import parallel, wald
from fmtsa_jax.estimation.draws import person_seeds
from fmtsa_jax.estimation.time_varying import posterior
from fmtsa_jax.models.causal import negative_control, positivity, sensitivity, strategies, tables
from fmtsa_jax.models.causal.effects import Draws, Effects, Route
from fmtsa_jax.models.causal.estimands import Estimand, strategy
from fmtsa_jax.models.causal.fitting import EquationFit, Person, PersonFit
from fmtsa_jax.models.causal.options import CausalOptions
from fmtsa_jax.results.fit import Fit
from fmtsa_jax.results.sample import Sample

MOST_DRAW_BYTES = 4 * 10**9
_KEPT_BYTES = 3 * 10**8


@checked
@dataclass(frozen=True, eq=False, repr=False)
class CausalQueries(Fit):
    model: Annotated[Any, CausalOptions]
    sample: Sample
    series: tuple[Person, ...]
    fits: tuple[tuple[EquationFit, ...], ...]
    completed: tuple[Float[np.ndarray, "imputation variable row"], ...] = ()
    _drawn: OrderedDict[tuple[Any, int, int], Draws] = field(default_factory=OrderedDict, init=False)
    _checks: dict[tuple[Any, int], Any] = field(default_factory=dict, init=False)
    _lock: Lock = field(default_factory=Lock, init=False)

    def coefficients(self, level: float = 0.95, *, draws: int = 0, seed: int = 0) -> pd.DataFrame:
        """Every coefficient at every occasion. Without `draws`, variances and the places of changes count as known."""
        return self._table(
            lambda who: tables.coefficients(self.own(who), level, self.draws(who, draws, seed).paths if draws else None)
        )

    def tidy(self, level: float = 0.95, **intervals: Any) -> pd.DataFrame:  # type: ignore[override]
        """A row per constant, per period from `first` to `last`, and per variance of the noise or a walk's steps."""
        if intervals.pop("standardised", False):
            self.refuse("standardised estimates")
        self.method(level=level, **intervals)
        blank = ["equation", "term", "kind", "parameter", "first", "last", "estimate", "se", "lower", "upper", "p"]
        return self._table(lambda who: tables.parameters(self.own(who), level), blank)

    def glance(self) -> pd.DataFrame:
        """A row per person and equation."""
        return self._table(lambda who: tables.outcomes(self.own(who)))

    def change_points(self, level: float = 0.95) -> pd.DataFrame:
        """The first occasion of each new period, with an interval if it was searched for."""
        wald.critical_value(level)
        return self._table(
            lambda who: tables.change_points(self.own(who), level), ["equation", "term", "occasion", "lower", "upper"]
        )

    def effect(
        self,
        exposure: str,
        estimand: str = "contemporaneous",
        q: int | None = None,
        *,
        pattern: Any = None,
        baseline: Any = None,
        average: bool = False,
        method: str | None = None,
        history: str = "observed",
        copies: int = 1000,
        level: float = 0.95,
        draws: int = 1000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """An effect on the outcome at every occasion; a cumulative one is listed under the exposure's occasion.

        Args:
            estimand: `"contemporaneous"`, `"direct"`, `"lag"`, `"total"`, `"general"`, `"cumulative_direct"` or
                `"cumulative_overall"`.
            q: Occasions from the first exposure to the outcome; by default 1.
            pattern: For `"general"`: exposures from t - q to t, or a function from the past to the exposure.
            baseline: What `pattern` is compared with; by default no exposure.
            average: One row per person: the mean over the occasions.
            method: `"recursion"`, or `"monte_carlo"`, which interactions and functions need and get by default.
            history: For Monte Carlo: given each occasion's `"observed"` past, or the `"average"` over all.
        """
        wanted = Estimand.named(estimand, self.model.lags, q, pattern, baseline)
        route = Route.of(self.model, wanted, method, history, copies)
        self._require_room(wanted.delay + 1, "q")

        def rows(effects: Effects) -> Iterator[tables.Columns]:
            starts = effects.starts(wanted)
            result, occasions = effects.over_time(wanted, starts), effects.person.occasions[starts + wanted.delay]
            place, result = ({}, result.averaged()) if average else ({"occasion": occasions}, result)
            yield place | result.columns(level) | {"observed": effects.observed(wanted)}

        return self._effects_table(rows, exposure, route, level, draws, seed)

    def response(
        self,
        exposure: str,
        pattern: Any = "impulse",
        *,
        occasion: int | None = None,
        steps: int = 10,
        level: float = 0.95,
        draws: int = 1000,
        seed: int = 0,
        method: str | None = None,
        history: str = "observed",
        copies: int = 1000,
    ) -> pd.DataFrame:
        """The effect 0 to `steps` occasions after one start: of an `"impulse"`, a lasting `"step"`, or any pattern.

        Past a break there is no effect to give. The last three arguments are those of `effect`.
        """
        require_count("steps", steps, 0, 1000)
        if isinstance(pattern, str):
            require_choice("pattern", pattern, ("impulse", "step"))
            pattern = [1] * (steps + 1 if pattern == "step" else 1)
        arm = strategy(pattern)
        length = steps + 1 if callable(arm) else max(steps + 1, len(arm))
        wanted = Estimand((arm, ()), length)

        def rows(effects: Effects) -> Iterator[tables.Columns]:
            start, after = effects.start(occasion), np.arange(length)
            place = {"q": after, "occasion": effects.person.occasions[start] + after}
            seen = np.array([effects.observed(wanted, step + 1) for step in range(length)], object)
            flags = {"observed": seen, "beyond_data": after >= effects.remaining[start]}
            yield place | effects.response(wanted, start).columns(level) | flags

        return self._effects_table(
            rows, exposure, Route.of(self.model, wanted, method, history, copies), level, draws, seed
        )

    def settling(
        self, exposure: str, *, occasion: int | None = None, level: float = 0.95, draws: int = 1000, seed: int = 0
    ) -> pd.DataFrame:
        """After how many further occasions a lasting exposure reaches 80% and 95% of its largest effect."""

        def rows(effects: Effects) -> Iterator[tables.Columns]:
            start = effects.start(occasion)
            yield {
                "occasion": effects.person.occasions[start],
                "share": np.array(strategies.SHARES),
            } | strategies.settling(effects, start).columns(level)

        return self._effects_table(rows, exposure, self._linear_route(), level, draws, seed)

    def best_strategy(
        self,
        exposure: str,
        length: int = 7,
        at_most: int = 3,
        *,
        goal: str,
        by: str = "final",
        occasion: int | None = None,
        level: float = 0.95,
        draws: int = 1000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Ranks the observed patterns of `length` occasions that have `at_most` so many exposures.

        Args:
            goal: Whether a `"lower"` or a `"higher"` outcome is better.
            by: The effect on the `"final"` occasion; the `"mean"` effect; or the `"fastest"` to reach 80% of the best
                effect that any of the patterns reaches, with ties settled by the mean effect.
        """
        require_count("length", length, 1, 30)
        require_count("at_most", at_most, 1, length)
        require_choice("goal", goal, ("lower", "higher"))
        require_choice("by", by, ("final", "mean", "fastest"))
        self._require_binary(exposure)
        self._require_room(length, "length")

        def rows(effects: Effects) -> Iterator[tables.Columns]:
            patterns, result = strategies.ranking(
                effects, effects.start(occasion), length, at_most, 1 if goal == "higher" else -1, by
            )
            if patterns and np.isfinite(result.estimate).all():
                yield {"rank": np.arange(1, len(patterns) + 1), "pattern": np.array(patterns, object)} | result.columns(
                    level
                )

        return self._effects_table(rows, exposure, self._linear_route(), level, draws, seed)

    def positivity(self, exposure: str, longest: int = 10) -> pd.DataFrame:
        """For each length: how many of the possible patterns of a 0/1 exposure occur in the series."""
        require_count("longest", longest, 1, 30)
        index, lengths = self._require_binary(exposure), np.arange(1, longest + 1)

        def rows(who: int) -> Iterator[tables.Columns]:
            seen = np.array(
                [
                    len(np.unique(positivity.windows(self.series[who], index, length), axis=0))
                    for length in lengths.tolist()
                ]
            )
            yield {"length": lengths, "observed": seen, "possible": 2**lengths, "share": seen / 2**lengths}

        return self._table(rows)

    def lag_sensitivity(
        self, exposure: str, estimand: str = "total", q: int | None = None, *, lags: Any = (1, 2, 3), **options: Any
    ) -> pd.DataFrame:
        """An effect, averaged over the occasions, when the model is refitted with each number of lags."""
        lags = columns.as_list(lags)
        parts = [
            self.model.changed(lags=count)
            .fit_people(self.sample, self.series)
            .effect(exposure, estimand, q, average=True, **options)
            for count in lags
        ]
        for count, part in zip(lags, parts, strict=True):
            part.insert(1, "lags", count)
        return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)

    def sensitivity(self, exposure: str, strength: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """How strong an unmeasured confounder must be to explain the contemporaneous effect.

        Strength is the share of the unexplained variance that it accounts for, of both exposure and outcome. At
        `to_zero` the estimate would be zero, and at `to_interval` its interval would reach zero. `benchmark` is the
        strongest measured confounder. An effect that changes over time is refitted as a constant.

        Args:
            strength: Shares from 0 to below 1. The table then has the effect that each would leave.
        """
        wald.critical_value(level)
        if self.model.interactions:
            raise InputError("With interactions an exposure has no single effect to explain. Fit without them.")
        shares = pd.to_numeric(pd.Series(columns.as_list(0 if strength is None else strength)), errors="coerce")
        if not len(shares) or not shares.between(0, 1, "left").all():
            raise InputError(f"strength is a share of variance from 0 to below 1, such as 0.05, unlike {strength!r}.")
        effects = self._checked(sensitivity.effects, exposure)
        if strength is None:
            return self._table(lambda who: [effects[who].robustness(level)])
        return self._table(lambda who: [effects[who].adjusted(shares.to_numpy(float), level)])

    def negative_control(self, exposure: str, level: float = 0.95) -> pd.DataFrame:
        """The seeming effect on the outcome of the next occasion's exposure, which cannot be causal.

        It shows a lasting common cause that the model lacks, but also an exposure that reacts to the outcome.
        """
        self.sample.require_data()
        found = self._checked(negative_control.estimates, exposure)
        return self._table(lambda who: [wald.numbers(found[who, :1], found[who, 1:], level)])

    # What follows serves the tables, the figures and the report.

    def only(self, who: int) -> Self:
        """The same fit for one person. It cannot be refitted or saved, as its sample's rows are still everyone's."""
        own = slice(who, who + 1)
        sample = replace(self.sample, people=self.sample.people[own])
        one = replace(self, sample=sample, series=self.series[own], fits=self.fits[own], completed=self.completed[own])
        vars(one).update(_drawn=self._drawn, _lock=self._lock)  # so that nobody is drawn twice
        one._checks.update({key: found[own] for key, found in self._checks.items()})
        return one

    def own(self, who: int) -> PersonFit:
        completed = self.completed[who] if self.completed else None
        return PersonFit(self.model, self.series[who], self.fits[who], completed, self.sample.has_data)

    def draws(self, who: int, count: int, seed: int) -> Draws:
        """A single draw of NaN stands in where none can be made."""
        require_count("draws", count, 0, 100_000)
        require_count("seed", seed, 0, 2**63)
        if 8 * count * sum(path[0].size for path in self.own(who).paths()) > MOST_DRAW_BYTES:
            raise InputError(
                f"{count:,} draws of this series would take over {MOST_DRAW_BYTES / 1e9:.0f} GB. Use fewer draws=."
            )
        if (drawn := self._drawn.get(key := (self.sample.people[who], count, seed))) is None:
            drawn = Draws([self._draw(who, which, count, seed) for which in range(len(self.model.equations))])
            with self._lock:
                self._drawn[key] = drawn
                while sum(path.nbytes for kept in self._drawn.values() for path in kept.paths) > _KEPT_BYTES:
                    self._drawn.popitem(last=False)
        return drawn

    def _draw(self, who: int, which: int, count: int, seed: int) -> np.ndarray:
        if not count or not self.sample.has_data or self.fits[who][which].points is None:
            return np.full((*self.own(who).paths()[which].shape[1:], 1), np.nan)
        generator, solutions = np.random.default_rng([*self._seed(who, seed), 0, which]), self.own(who).solutions(which)
        open_terms, weights = (
            self.model.requests[which].open_terms,
            [one.weight for one in self.fits[who][which].rivals],
        )
        of_rivals = [int(count * weight) for weight in weights]
        sizes = of_rivals + [-(-(count - sum(of_rivals)) // len(solutions))] * len(solutions)
        pairs = zip([*self.own(who).rival_solutions(which), *solutions], sizes, strict=True)
        parts = [posterior.draw(solution, open_terms, size, generator) for solution, size in pairs if size]
        drawn = parts[0] if len(parts) == 1 else np.concatenate(parts, 2)[..., :count]
        # Draws of the equations are paired by their place, which must not tie one's rivals to another's.
        return drawn.take(generator.permutation(count), 2) if weights else drawn

    def _checked(self, check: Callable[..., Any], exposure: str) -> Any:
        """Everyone's results of a check, which may refit them. The summary, the tables and the report share them."""
        if (key := (check, self.model.exposure(exposure))) not in self._checks:
            self._checks[key] = check(self.model, key[1], list(map(self.own, range(len(self.fits)))))
        return self._checks[key]

    def _seed(self, who: int, seed: int) -> np.ndarray:
        return person_seeds([self.sample.people[who]], seed)[0]

    def _table(
        self, rows: Callable[[int], Iterable[tables.Columns]], blank: Sequence[str] = (), progress: str = ""
    ) -> pd.DataFrame:
        everyone = list(np.arange(len(self.series))[:, None])
        return tables.stacked(
            self.sample.people,
            [part for _, part in parallel.map_chunks(lambda who: list(rows(int(who[0]))), everyone, progress)],
            blank,
        )

    def _effects_table(
        self,
        rows: Callable[[Effects], Iterable[tables.Columns]],
        exposure: str,
        route: Route,
        level: float,
        draws: int,
        seed: int,
    ) -> pd.DataFrame:
        wald.critical_value(level)
        index = self.model.exposure(exposure)
        if route.monte_carlo:
            self.sample.require_data()

        def own_rows(who: int) -> Iterable[tables.Columns]:
            point = [path[0][..., None] for path in self.own(who).paths()]
            return rows(
                Effects(
                    self.model,
                    self.series[who],
                    index,
                    point,
                    self.draws(who, draws, seed),
                    route,
                    self._seed(who, seed),
                )
            )

        table = self._table(own_rows, ["estimate", "lower", "upper"], "Effects")
        return table.astype({"observed": "boolean"}) if "observed" in table else table

    def _require_room(self, occasions: int, argument: str) -> None:
        runs = [
            person.position.max() + 1 - self.model.lags
            for person, own in zip(self.series, self.fits, strict=True)
            if own[0].paths is not None
        ]
        if runs and occasions > max(runs):
            raise InputError(
                f"This spans {occasions} occasions, but after its lags no series has over {max(runs)} without a "
                f"break. Use a smaller {argument}=."
            )

    def _linear_route(self) -> Route:
        if self.model.interactions:
            raise InputError(
                "With interactions, effects depend on the history. Compare patterns with response() instead."
            )
        return Route()

    def has_binary(self, exposure: str) -> bool:
        return self.sample.has_data and all(
            positivity.is_binary(one, self.model.exposure(exposure)) for one in self.series
        )

    def _require_binary(self, exposure: str) -> int:
        index = self.model.exposure(exposure)
        self.sample.require_data()
        if not self.has_binary(exposure):
            raise InputError(
                f"Patterns need an exposure of 0 and 1, and {exposure!r} has other values. Derive one that is "
                "1 when exposed, with assign()."
            )
        return index
