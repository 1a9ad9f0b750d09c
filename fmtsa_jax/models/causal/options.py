"""A causal model's options, and the equations that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any, Self

from fmtsa_jax.data import columns
from fmtsa_jax.data.moderators import split_lag
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.estimation.labels import Label, Role
from fmtsa_jax.models.causal.equations import Equation, Request, Term, build, drift_names, requests, term
from fmtsa_jax.models.model import Model, added_option, changed_default
from fmtsa_jax.models.naming import as_lists
from fmtsa_jax.results.described import Described
from fmtsa_jax.text import count

MOST_TERMS = 60


def _plain(kinds: Any) -> Any:
    """A copy in plain Python, which can be saved, and which the caller's later changes do not reach."""
    if isinstance(kinds, Mapping):
        return {str(name): _plain(kind) for name, kind in kinds.items()}
    return kinds if isinstance(kinds, str) else [int(point) for point in columns.as_list(kinds)]


class CausalOptions(Described, Model):
    outcome: str
    exposures: Sequence[str]
    covariates: Sequence[str] = ()
    _: KW_ONLY
    confounders: Sequence[str] = added_option(())
    lags: int = 1
    coefficients: Any = "auto"
    interactions: Sequence[Sequence[str]] = ()
    missing: str = "drop"
    find_calendar: bool = changed_default(True, earlier=False)
    shared_drift: bool = changed_default(True, earlier=False)
    model_averaging: bool = changed_default(True, earlier=False)

    def __post_init__(self) -> None:
        for name in ("exposures", "covariates", "confounders"):
            setattr(self, name, tuple(map(str, columns.as_list(getattr(self, name)))))
        self.interactions = as_lists(self.interactions)
        if not isinstance(self.outcome, str) or not self.exposures:
            raise InputError("Name one outcome and at least one exposure.")
        folded = set(map(columns.fold, self.confounders))
        if both := [name for name in self.covariates if columns.fold(name) in folded]:
            raise InputError(
                f"{both[0]!r} cannot be both. Put it in confounders= if it comes before the exposure and nothing in "
                "the model moves it, like the weather; in covariates= if the exposure or the outcome may move it."
            )
        bases = [columns.fold(split_lag(name)[0]) for name in self.variables]
        if clashing := [name for name in bases if bases.count(name) > 1 or name in ("intercept", "noise")]:
            raise InputError(
                f"{clashing[0]!r} has two meanings in this model. Name each column once, and none 'intercept' or "
                "'noise'."
            )
        require_count("lags", self.lags, 1, 30)
        require_choice("missing", self.missing, ("drop", "impute"))
        if (size := len(self.equations[0].terms) - len(self.drifts)) > MOST_TERMS:
            raise InputError(
                f"The outcome's equation has {size} terms; the limit is {MOST_TERMS}. Use fewer lags or variables."
            )
        if isinstance(self.coefficients, Mapping):
            for name in (name for name in self.coefficients if columns.fold(name) in folded):
                raise InputError(f"{name!r} is a confounder. Unlike a covariate, it has no equation of its own.")
        assert self.requests, "so that a mistake in them shows now"
        self.coefficients = _plain(self.coefficients)

    @property
    def variables(self) -> tuple[str, ...]:
        return *self.exposures, self.outcome, *self.covariates, *self.confounders

    @property
    def modelled(self) -> slice:
        """The variables that have an equation. The confounders follow them."""
        return slice(len(self.exposures), len(self.variables) - len(self.confounders))

    @property
    def drifts(self) -> list[str]:
        """The confounders that a fit has added, and that no diary holds. They come last."""
        return [name for name in self.confounders if name in drift_names(self.exposures)]

    @cached_property
    def visible(self) -> dict[str, tuple[int, int]]:
        """What is known when an exposure is chosen, as (variable, lag): the past, and this occasion's confounders."""
        looks = (
            term(self.variables, variable, lag)
            for variable, name in enumerate(self.variables)
            for lag in range(variable < self.modelled.stop, 1 if name in self.drifts else self.lags + 1)
        )
        return {look.name: look.factors[0] for look in looks}

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        return build(self.variables, len(self.exposures), len(self.confounders), self.lags, self.interactions)

    @cached_property
    def exposure_equations(self) -> tuple[Equation, ...]:
        """Each exposure on all that is known when it is chosen. No effect is computed from these."""
        terms = (Term("intercept"), *(Term(name, (factor,)) for name, factor in self.visible.items()))
        optional = tuple(range(1, len(terms)))
        return tuple(Equation(name, index, terms, optional) for index, name in enumerate(self.exposures))

    @cached_property
    def requests(self) -> tuple[Request, ...]:
        return requests(self.equations, self.coefficients)

    @cached_property
    def labels(self) -> list[Label]:
        """Each term of each equation. Without interactions, the exposures' terms in the first are effects."""
        causes = set() if self.interactions else set(range(len(self.exposures)))

        def label(equation: Equation, term: Term) -> Label:
            is_effect = equation.name == self.outcome and any(variable in causes for variable, _ in term.factors)
            return Label("coefficient", equation.name, term.name, 0, role=Role.EFFECT if is_effect else Role.OTHER)

        return [label(equation, term) for equation in self.equations for term in equation.terms]

    @property
    def description(self) -> str:
        common = dict.fromkeys(name.partition("=")[0] for name in self.confounders if name not in self.drifts)
        kinds = {"the same occasion's": common, "earlier": self.covariates}
        parts = [f"{when} {', '.join(names)}" for when, names in kinds.items() if names]
        parts += ["slow drift"] * bool(self.drifts)
        adjusted = f", adjusted for {' and for '.join(parts)}" * bool(parts)
        return f"Effects of {', '.join(self.exposures)} on {self.outcome}{adjusted}, with {count(self.lags, 'lag')}."

    def exposure(self, name: str) -> int:
        for names in (self.exposures, [split_lag(one)[0] for one in self.exposures]):
            if columns.fold(name) in (folded := list(map(columns.fold, names))):
                return folded.index(columns.fold(name))
        raise InputError(f"{name!r} is not among exposures={list(self.exposures)}.")

    def without_drifts(self) -> Self:
        kept = [name for name in self.confounders if name not in self.drifts]
        return self.changed(confounders=kept) if self.drifts else self

    def changed(self, **options: Any) -> Self:
        """Without the kinds of equations and terms that the new model lacks."""
        other = replace(self, **options, coefficients="constant")
        if not isinstance(self.coefficients, Mapping):
            return replace(other, coefficients=self.coefficients)
        kept = {}
        for name, kinds in self.coefficients.items():
            old, new = (
                next((one for one in model.equations if columns.fold(one.name) == columns.fold(name)), None)
                for model in (self, other)
            )
            if old is None or new is None:
                continue
            kept[name] = (
                kinds
                if isinstance(kinds, str)
                else {term: kind for term, kind in kinds.items() if old.names[old.index(term)] in new.names}
            )
        return replace(other, coefficients=kept)
