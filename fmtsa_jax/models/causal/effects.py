"""One person's effects, with draws for their intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.engine.segments import position_in_run
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.models.causal import estimands, positivity, recursion
from fmtsa_jax.models.causal.estimands import Estimand
from fmtsa_jax.models.causal.fitting import Person
from fmtsa_jax.models.causal.options import CausalOptions
from fmtsa_jax.models.causal.recursion import Conditions, Paths, Steps

_COPIES_PER_DRAW = 8
# From the rows at which the exposures begin to the outcome's responses.
Respond = Callable[[Int[np.ndarray, " start"]], Steps]


class Route(NamedTuple):
    """How to compute an effect: by the exact recursion, or by simulating `copies` futures from a `history`."""

    monte_carlo: bool = False
    history: str = "observed"
    copies: int = 1000

    @classmethod
    def of(cls, model: CausalOptions, wanted: Estimand, method: str | None, history: str, copies: int) -> "Route":
        nonlinear = bool(model.interactions) or any(map(callable, wanted.arms))
        method = method or ("monte_carlo" if nonlinear else "recursion")
        require_choice("method", method, ("recursion", "monte_carlo"))
        require_choice("history", history, ("observed", "average"))
        require_count("copies", copies, 20, 100_000)
        if method == "recursion" and nonlinear:
            raise InputError(
                "With interactions or a strategy that reacts, effects depend on the history. Use method='monte_carlo'."
            )
        return cls(method == "monte_carlo", history, copies)


@dataclass(frozen=True)
class Draws:
    """Draws of one person's coefficients, which many effects share."""

    paths: Paths

    @cached_property
    def slopes_change(self) -> Bool[np.ndarray, " step"]:
        """Whether any slope of any draw differs between a row and the next."""
        return np.any([(slope[1:] != slope[:-1]).any(1) for own in self.paths for slope in own[1:-1]], 0)


class Drawn(NamedTuple):
    """An effect at the estimates, at each draw of the coefficients (NaN if there are none), and what else is known."""

    estimate: Float[np.ndarray, " entry"]
    draws: Float[np.ndarray, "entry draw"]
    extra: dict[str, np.ndarray]

    def averaged(self) -> "Drawn":
        """Over the entries that exist. A flag holds if it does for any of them."""
        known = ~np.isnan(self.estimate) | self.extra.get("diverges", False)
        estimate, draws = (part[known].sum(0, keepdims=True) / known.sum() for part in self[:2])
        return Drawn(
            estimate,
            draws,
            {name: np.atleast_1d(flag.any()) for name, flag in self.extra.items() if flag.dtype == bool},
        )

    def columns(self, level: float) -> dict[str, np.ndarray]:
        # Constant coefficients give runs of equal entries, which need sorting only once.
        fresh = np.append(True, (self.draws[1:] != self.draws[:-1]).any(1))[: len(self.draws)]
        tails = [(1 - level) / 2, (1 + level) / 2]
        limits = (
            np.quantile(self.draws[fresh], tails, axis=1)[:, fresh.cumsum() - 1] if len(fresh) else np.zeros((2, 0))
        )
        lower, upper = np.where(np.isnan(self.estimate), np.nan, limits)
        return {"estimate": self.estimate, "lower": lower, "upper": upper, **self.extra}


@dataclass(frozen=True)
class Effects:
    """`point` holds the estimated paths as a single draw."""

    model: CausalOptions
    person: Person
    exposure: int
    point: Paths
    draws: Draws
    route: Route
    seed: Int[np.ndarray, "2"]

    def starts(self, estimand: Estimand) -> Int[np.ndarray, " start"]:
        """The rows at which the exposures can begin: with their lags behind them, and no break before the outcome."""
        return np.flatnonzero((self.person.position >= self.model.lags) & (self.remaining > estimand.delay))

    def start(self, occasion: int | None) -> int:
        """The row of an occasion. The default is the middle or, with breaks, the first usable row of that period."""
        (_, position, occasions), lags = self.person, self.model.lags
        if occasion is None:
            middle = len(occasions) // 2
            return (
                int(min(middle - position[middle] + lags, middle + self.remaining[middle] - 1))
                if self.has_breaks
                else middle
            )
        if np.ndim(occasion) or occasion not in occasions[lags:]:
            span = f"one series runs from {occasions[0]} to {occasions[-1]}"
            raise InputError(
                f"occasion={occasion!r} must be one that every person has, after their first {lags}; {span}."
            )
        return int(np.searchsorted(occasions, occasion))

    def observed(self, estimand: Estimand, steps: int | None = None) -> bool | None:
        patterns = estimand.patterns(self.model.lags)
        return positivity.observed(self.person, self.exposure, None if patterns is None else patterns[:, :steps])

    def over_time(self, estimand: Estimand, starts: np.ndarray) -> Drawn:
        found: list[estimands.Reduced] = []

        def reduce(respond: Respond) -> np.ndarray:
            # A draw's sum need not run much longer than the estimate's: those that it cuts short lie far in the tails.
            horizon = min(2 * found[0].steps, 500) if found else estimands.LONGEST_HORIZON
            own, place = self._distinct(starts, estimand.steps or horizon) if found else (starts, slice(None))
            responses = self._until_break(respond(own), own, 0)
            found.append(estimands.reduce(estimand, responses, self.remaining[own], horizon))
            return found[-1].values[place]

        result = self._evaluate(estimand, starts, reduce)
        if not estimand.cumulative:
            return result
        diverges, beyond = found[0].diverges.any(1), np.nan_to_num(found[0].beyond).mean(1) > 0.01
        flags: dict[str, Any] = {"beyond_data": beyond | diverges} | (
            {"diverges": diverges} if estimand.steps is None else {}
        )
        return Drawn(np.where(diverges, np.nan, result.estimate), result.draws, result.extra | flags)

    def response(self, estimand: Estimand, start: int) -> Drawn:
        """The effect at each step after one start."""
        starts = np.array([start])

        def listed(respond: Respond) -> np.ndarray:
            return np.concatenate(list(islice(self._until_break(respond(starts), starts, np.nan), estimand.steps)))

        return self._evaluate(estimand, starts, listed)

    @property
    def has_breaks(self) -> bool:
        return not self.person.position[1:].all()

    @property
    def remaining(self) -> Int[np.ndarray, " row"]:
        return position_in_run(np.append(self.person.position[1:] == 0, True)[::-1])[::-1] + 1

    def _until_break(self, responses: Steps, starts: np.ndarray, after: float) -> Steps:
        """Nothing carries over a break. In a series with breaks, the end is one too."""
        if not self.has_breaks:
            return responses
        remaining = self.remaining[starts, None]
        return (np.where(step < remaining, response, after) for step, response in enumerate(responses))

    def _distinct(self, starts: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray | slice]:
        """The starts whose draws must be computed, and for every start its place among those.

        Starts have the same effect if no slope changes, and no break comes, from the first to the last row they reach.
        """
        if self.route.monte_carlo:
            return starts, slice(None)
        changed = np.append(self.person.position == 0, self.has_breaks)
        changed[1:-1] |= self.draws.slopes_change
        periods = changed.cumsum()
        fresh = np.append(True, periods[starts[:-1]] != periods.take(starts[1:] + steps - 1, mode="clip"))[
            : len(starts)
        ]
        return starts[fresh], fresh.cumsum() - 1

    def _evaluate(self, estimand: Estimand, starts: np.ndarray, reduce: Callable[[Respond], np.ndarray]) -> Drawn:
        equations, exposure, direct = self.model.equations, self.exposure, estimand.direct
        if not self.route.monte_carlo:
            patterns = estimand.patterns(self.model.lags)
            assert patterns is not None

            def exact(paths: Paths) -> np.ndarray:
                contrast = patterns[0] - patterns[1]
                return reduce(lambda own: recursion.exact(equations, paths, own, exposure, contrast, direct))

            return Drawn(exact(self.point)[:, 0], exact(self.draws.paths), {})

        def simulate(paths: Paths, copies: slice) -> np.ndarray:
            given = self._conditions(starts, copies)
            result = reduce(
                lambda own: recursion.simulated(equations, paths, own, exposure, estimand.arms, direct, given)
            )
            past = np.array([given.values[variable, given.history - lag] for variable, lag in given.names.values()])
            return np.where(np.isnan(past).any(0), np.nan, result)

        # All draws share a few copies of the noise, whose own error is then taken out by way of the estimate's many.
        many = simulate(self.point, slice(None))
        drawn = np.mean([simulate(self.draws.paths, slice(copy, copy + 1)) for copy in range(_COPIES_PER_DRAW)], 0)
        estimate, error = many.mean(1), many.std(1, ddof=1) / np.sqrt(self.route.copies)
        return Drawn(estimate, drawn + (estimate - many[:, :_COPIES_PER_DRAW].mean(1))[:, None], {"mc_se": error})

    def _conditions(self, starts: np.ndarray, copies: slice) -> Conditions:
        model, (values, position, _), history = self.model, self.person, starts[:, None]
        if self.route.history == "average":
            whole = np.logical_and.reduce(~np.isnan(values))
            rows = np.flatnonzero(
                (position >= model.lags)
                & np.logical_and.reduce([np.roll(whole, lag) for lag in range(1, model.lags + 1)])
                & ~np.isnan(values[model.modelled.stop :]).any(0)
            )
            if not len(rows) and np.isfinite(self.point[0]).all():
                raise InputError("There is no fully observed history to average over.")
            history = np.random.default_rng(self.seed).choice(rows if len(rows) else [0], self.route.copies)[
                None, copies
            ]

        def shocks(step: int) -> np.ndarray:
            return np.random.default_rng([*self.seed, step + 1]).standard_normal(
                (len(model.equations), self.route.copies)
            )[:, copies]

        return Conditions(values, history, model.visible, shocks)
