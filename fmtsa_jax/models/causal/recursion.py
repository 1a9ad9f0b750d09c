"""The one recursion behind every effect and every simulation: the equations, run forward from many starts at once.

Run on *differences* between two exposure histories, with no intercepts, past or noise, it gives the effects exactly.
Run twice on values, with the same noise, it is the Monte Carlo g-formula.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.errors import InputError
from fmtsa_jax.models.causal.equations import Equation

# For each equation, its terms and then its noise variance.
Paths = Sequence[Float[np.ndarray, "term+1 row draw"]]
# The exposure at each step, after which it is 0; or a function from the past to the exposure.
Strategy = Sequence[Any] | Callable[[Mapping[str, Any]], Any]
Steps = Iterator[Float[np.ndarray, "start draw"]]


class Trajectory:
    """One course of events. `values` is keyed by (variable, step); what it lacks is zero."""

    def __init__(
        self,
        equations: Sequence[Equation],
        paths: Paths,
        starts: Int[np.ndarray, " start"],
        past: dict[tuple[int, int], Any] | None = None,
    ) -> None:
        self.equations, self.paths, self.starts = equations, paths, starts
        self.values, self.in_levels, self.step = dict(past or {}), past is not None, 0
        self.lags = max(lag for equation in equations for term in equation.terms for _, lag in term.factors)

    def observe(self, confounders: Mapping[int, Any]) -> None:
        """They precede this step's exposures."""
        self.values |= {(variable, self.step): value for variable, value in confounders.items()}

    def advance(
        self, exposures: Mapping[int, Any], shocks: Sequence[Any] | None = None, held: "Trajectory | None" = None
    ) -> np.ndarray:
        """Returns the outcome. With `held`, the future sees that trajectory's outcome and covariates, not these."""
        step, results = self.step, []
        self.values = {key: value for key, value in self.values.items() if key[1] >= step - self.lags}
        self.values |= {(variable, step): value for variable, value in exposures.items() if np.any(value)}
        # Past the end of the series, coefficients keep their last value.
        rows: Any = np.minimum(self.starts + step, self.paths[0].shape[1] - 1)
        count = len(rows)
        if count and (np.diff(rows) == 1).all():
            rows = slice(rows[0], rows[-1] + 1)  # which copies nothing
        for index, (equation, paths) in enumerate(zip(self.equations, self.paths, strict=True)):
            total = None if shocks is None else np.sqrt(paths[-1, rows]) * shocks[index]
            for term, path in zip(equation.terms, paths, strict=False):
                keys = [(variable, step - lag) for variable, lag in term.factors]
                if all(key in self.values for key in keys) and (keys or self.in_levels):
                    product = path[rows]
                    for key in keys:
                        product = product * self.values[key]
                    total = product if total is None else total + product
            total = np.zeros((count, paths.shape[2])) if total is None else total
            results.append(total)
            if held is None or (equation.variable, step) in held.values:
                self.values[equation.variable, step] = total if held is None else held.values[equation.variable, step]
        self.step += 1
        return results[0]

    def choose(self, strategy: Strategy, names: Mapping[str, tuple[int, int]]) -> Any:
        if not callable(strategy):
            return strategy[self.step] if self.step < len(strategy) else 0
        past = {
            name: self.values.get((variable, self.step - lag), np.float64(0)) for name, (variable, lag) in names.items()
        }
        try:
            return np.asarray(strategy(past | {"step": self.step}), float)
        except KeyError as error:
            raise InputError(f"A strategy can look at {[*past, 'step']}, but not at {error}.") from error
        except ValueError as error:
            raise InputError(f"A strategy gets arrays, so use np.where instead of if ({error})") from error


def exact(
    equations: Sequence[Equation],
    paths: Paths,
    starts: np.ndarray,
    exposure: int,
    contrast: Sequence[Any],
    direct: bool,
) -> Steps:
    """The change in the outcome at each step. A `direct` effect passes through no other outcome or covariate."""
    trajectory = Trajectory(equations, paths, starts)
    unchanged = Trajectory(equations, paths, starts) if direct else None
    return (trajectory.advance({exposure: trajectory.choose(contrast, {})}, held=unchanged) for _ in itertools.count())


class Conditions(NamedTuple):
    """What the Monte Carlo route takes as given.

    Attributes:
        history: The rows whose past, and whose confounders and other exposures, each start and copy gets.
        names: What a strategy may look at, as (variable, lag).
        shocks: Standard normal noise for a step, by equation and copy.
    """

    values: Float[np.ndarray, "variable row"]
    history: Int[np.ndarray, "#start #copy"]
    names: Mapping[str, tuple[int, int]]
    shocks: Callable[[int], Float[np.ndarray, "equation copy"]]


def simulated(
    equations: Sequence[Equation],
    paths: Paths,
    starts: np.ndarray,
    exposure: int,
    arms: tuple[Strategy, Strategy],
    direct: bool,
    given: Conditions,
) -> Steps:
    """The outcome under the first strategy minus that under the second, for every copy."""
    past = {(variable, -lag): given.values[variable, given.history - lag] for variable, lag in given.names.values()}
    treated, control = (Trajectory(equations, paths, starts, past) for _ in arms)
    filled = np.where(np.isnan(given.values), np.nanmean(given.values, 1, keepdims=True), given.values)
    for step in itertools.count():
        now, shocks = list(enumerate(filled.take(given.history + step, 1, mode="clip"))), list(given.shocks(step))
        others = dict(now[: equations[0].variable])
        for trajectory in (treated, control):
            trajectory.observe(dict(now[equations[-1].variable + 1 :]))
        baseline = control.advance(others | {exposure: control.choose(arms[1], given.names)}, shocks)
        yield (
            treated.advance(
                others | {exposure: treated.choose(arms[0], given.names)}, shocks, control if direct else None
            )
            - baseline
        )
