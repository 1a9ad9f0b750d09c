"""The model's equations. Within an occasion the order is: confounders, exposures, outcome, covariates."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.data import columns
from fmtsa_jax.data.moderators import split_lag
from fmtsa_jax.errors import InputError, require_choice, suggestion
from fmtsa_jax.estimation.time_varying.design import NOISE, Regression, Structure

_COVARIATES_COME_LATER = (
    "A covariate comes last in its occasion, so only its earlier values are terms. A common cause on the same occasion "
    "belongs in confounders=."
)


class Term(NamedTuple):
    """A product of factors (variable, lag): none for the intercept, and two for an interaction."""

    name: str
    factors: tuple[tuple[int, int], ...] = ()


class Equation(NamedTuple):
    """The terms that are `adjusting` are the confounders' own; among them, `drifts` are the exposures' courses."""

    name: str
    variable: int
    terms: tuple[Term, ...]
    adjusting: tuple[int, ...] = ()
    drifts: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        """The terms, then the noise variance, whose index is `NOISE`."""
        return [*(term.name for term in self.terms), "noise"]

    def index(self, name: str) -> int:  # type: ignore[override]
        known = list(map(_key, self.names))
        if (key := _key(name)) not in known:
            advice = (
                _COVARIATES_COME_LATER
                if f"{key}[-1]" in known and key != _key(self.name)
                else suggestion(name, self.names)
            )
            raise InputError(f"The equation of {self.name!r} has no term {name!r}. {advice}")
        return NOISE if key == "noise" else known.index(key)

    def regressors(
        self, values: Float[np.ndarray, "variable row"], position: Int[np.ndarray, " row"]
    ) -> Float[np.ndarray, "term row"]:
        """`position` counts the rows since the last break, which no lag may cross. A negative lag looks ahead."""
        result = np.ones((len(self.terms), len(position)))
        for row, term in enumerate(self.terms):
            for variable, lag in term.factors:
                later = position if lag >= 0 else np.roll(position, lag)
                result[row] *= np.where(later >= abs(lag), np.roll(values[variable], lag), np.nan)
        return result


class Request(NamedTuple):
    """What the user asked of an equation. Change points are occasions; the `open_terms` are left to the search."""

    given: Structure
    open_terms: frozenset[int]

    def about_zero(self, equation: Equation) -> Bool[np.ndarray, " term"]:
        """A slope that the user lets change multiplies its regressor as written."""
        return np.array([self.given.kind(term) != "constant" for term in range(len(equation.terms))])

    def structure(self, occasions: Int[np.ndarray, " row"]) -> Structure:
        """In one person's rows. A change outside their series does not concern them."""
        rows = {(term, int(np.searchsorted(occasions, occasion))) for term, occasion in self.given.changes}
        return Structure(self.given.walks, frozenset((term, row) for term, row in rows if 0 < row < len(occasions)))

    def regression(self, equation: Equation, values: np.ndarray, position: np.ndarray) -> Regression:
        return Regression.of(
            values[equation.variable],
            equation.regressors(values, position),
            self.about_zero(equation),
            equation.adjusting,
        )


def drift_names(exposures: Sequence[str]) -> list[str]:
    """The confounders that hold the exposures' slow courses."""
    return [f"{part}({name})" for name in exposures for part in ("trend", "drift")]


def _key(name: str) -> str:
    return "".join(columns.fold(name).split())


def term(variables: Sequence[str], variable: int, lag: int) -> Term:
    base, shift = split_lag(variables[variable])
    return Term(f"{base}[-{lag + shift}]" if lag + shift else base, ((variable, lag),))


def build(
    variables: Sequence[str], exposures: int, confounders: int, lags: int, interactions: Sequence[Sequence[str]]
) -> tuple[Equation, ...]:
    """The outcome's equation, then each covariate's. `variables` are exposures, outcome, covariates and confounders."""

    def terms(among: Sequence[int], first: int, last: int) -> list[Term]:
        return [term(variables, variable, lag) for variable in among for lag in range(first, last + 1)]

    def adjusted(variable: int, own: Sequence[Term], now: Sequence[int]) -> Equation:
        # The same occasion comes first, as what repeats an earlier term is left out: yesterday's weekday, or trend.
        extra = [one for lag in range(lags + 1) for one in terms(quick if lag else now, lag, lag)]
        adjusting = {index: one.name in slow for index, one in enumerate(extra, len(own))}
        drifts = tuple(index for index, is_slow in adjusting.items() if is_slow)
        return Equation(variables[variable], variable, (*own, *extra), tuple(adjusting), drifts)

    causes, common = range(exposures), range(len(variables) - confounders, len(variables))
    covariates, slow = range(exposures + 1, common.start), drift_names(variables[:exposures])
    quick = [one for one in common if variables[one] not in slow]
    own = [Term("intercept"), *terms([exposures], 1, lags), *terms(causes, 0, lags), *terms(covariates, 1, lags)]
    for pair in interactions:
        indices = sorted(variables.index(columns.find(name, variables)) for name in columns.as_list(pair))
        if len(indices) != 2 or indices[0] not in causes or indices[1] in causes:
            raise InputError(
                f"An interaction is a pair of an exposure and a confounder, a covariate or the outcome, "
                f"unlike {pair!r}."
            )
        cause, condition = term(variables, indices[0], 0), term(variables, indices[1], int(indices[1] not in common))
        own.append(Term(f"{cause.name}:{condition.name}", cause.factors + condition.factors))
    later = (Term("intercept"), *terms(covariates, 1, lags), *terms([*causes, exposures], 0, lags - 1))
    return adjusted(exposures, own, common), *(adjusted(index, later, quick) for index in covariates)


def requests(equations: Sequence[Equation], coefficients: Any) -> tuple[Request, ...]:
    names = [equation.name for equation in equations]
    if isinstance(coefficients, Mapping):
        chosen = {columns.find(name, names): value for name, value in coefficients.items()}
    else:
        require_choice("coefficients", coefficients, ("auto", "constant"))
        chosen = dict.fromkeys(names, coefficients)
    return tuple(_request(equation, chosen.get(equation.name, "constant")) for equation in equations)


def _request(equation: Equation, kinds: Any) -> Request:
    if not isinstance(kinds, Mapping):
        require_choice(f"coefficients[{equation.name!r}]", kinds, ("auto", "constant"))
        kinds = {name: kinds for index, name in enumerate(equation.names) if index not in equation.drifts}
    structure, open_terms = Structure(), set()
    for name, kind in kinds.items():
        index = equation.index(name)
        if isinstance(kind, str):
            require_choice(
                f"coefficients[{equation.name!r}][{name!r}]",
                kind,
                ("auto", "constant", *["random_walk"] * (index != NOISE)),
            )
            open_terms |= {index} if kind == "auto" else set()
            structure = structure.walking(index) if kind == "random_walk" else structure
            continue
        points = columns.as_list(kind)
        if not all(hasattr(point, "__index__") for point in points):
            raise InputError(f"The change points of {name!r} must be whole occasions, not {kind!r}.")
        structure = Structure(structure.walks, structure.changes | {(index, int(point)) for point in points})
    return Request(structure, frozenset(open_terms))
