"""The model's equations. Within an occasion the order is: exposures, outcome, covariates."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.data import columns
from fmtsa_jax.data.moderators import split_lag
from fmtsa_jax.errors import InputError, require_choice, suggestion
from fmtsa_jax.estimation.time_varying.design import NOISE, Regression, Structure


class Term(NamedTuple):
    """A product of factors (variable, lag): none for the intercept, and two for an interaction."""

    name: str
    factors: tuple[tuple[int, int], ...] = ()


class Equation(NamedTuple):
    name: str
    variable: int
    terms: tuple[Term, ...]

    @property
    def names(self) -> list[str]:
        """The terms, then the noise variance, whose index is `NOISE`."""
        return [*(term.name for term in self.terms), "noise"]

    def index(self, name: str) -> int:  # type: ignore[override]
        known = ["".join(columns.fold(own).split()) for own in self.names]
        if (key := "".join(columns.fold(name).split())) not in known:
            raise InputError(f"The equation of {self.name!r} has no term {name!r}. {suggestion(name, self.names)}")
        return NOISE if key == "noise" else known.index(key)

    def regressors(
        self, values: Float[np.ndarray, "variable row"], position: Int[np.ndarray, " row"]
    ) -> Float[np.ndarray, "term row"]:
        """`position` counts the rows since the last break, which no lag may cross."""
        result = np.ones((len(self.terms), len(position)))
        for row, term in enumerate(self.terms):
            for variable, lag in term.factors:
                result[row] *= np.where(position >= lag, np.roll(values[variable], lag), np.nan)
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
            values[equation.variable], equation.regressors(values, position), self.about_zero(equation)
        )


def term(variables: Sequence[str], variable: int, lag: int) -> Term:
    base, shift = split_lag(variables[variable])
    return Term(f"{base}[-{lag + shift}]" if lag + shift else base, ((variable, lag),))


def build(
    variables: Sequence[str], exposures: int, lags: int, interactions: Sequence[Sequence[str]]
) -> tuple[Equation, ...]:
    """The outcome's equation, then each covariate's. `variables` are exposures, outcome and covariates."""

    def terms(among: Sequence[int], first: int, last: int) -> list[Term]:
        return [term(variables, variable, lag) for variable in among for lag in range(first, last + 1)]

    causes, covariates = range(exposures), range(exposures + 1, len(variables))
    own = [Term("intercept"), *terms([exposures], 1, lags), *terms(causes, 0, lags), *terms(covariates, 1, lags)]
    for pair in interactions:
        indices = sorted(variables.index(columns.find(name, variables)) for name in columns.as_list(pair))
        if len(indices) != 2 or indices[0] not in causes or indices[1] in causes:
            raise InputError(
                f"An interaction is a pair of an exposure and a covariate or the outcome, unlike {pair!r}."
            )
        cause, condition = term(variables, indices[0], 0), term(variables, indices[1], 1)
        own.append(Term(f"{cause.name}:{condition.name}", cause.factors + condition.factors))
    later = (Term("intercept"), *terms(covariates, 1, lags), *terms([*causes, exposures], 0, lags - 1))
    return Equation(variables[exposures], exposures, tuple(own)), *(
        Equation(variables[index], index, later) for index in covariates
    )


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
        kinds = dict.fromkeys(equation.names, kinds)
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
