"""mlVAR's options, and the regressions that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import ClassVar

import numpy as np

from fmtsa_jax.errors import InputError, require_choice
from fmtsa_jax.estimation.labels import Label, Role, correlations
from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.models.model import Model
from fmtsa_jax.models.multilevel import spreads
from fmtsa_jax.models.naming import as_names, require_distinct
from fmtsa_jax.results.described import Described

STRUCTURES = ("auto", "correlated", "orthogonal", "fixed")
MOST_VARIABLES, MOST_CORRELATED = 40, 12
_ORTHOGONAL_FROM = 7


class MultilevelVAROptions(Described, Model):
    variables: Sequence[str]
    _: KW_ONLY
    temporal: str = "auto"
    contemporaneous: str = "auto"
    scale: bool = True
    is_multilevel: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.variables = as_names(self.variables)
        require_distinct(self.variables, "Name each variable once.")
        require_choice("temporal", self.temporal, STRUCTURES)
        require_choice("contemporaneous", self.contemporaneous, (*STRUCTURES, "unique"))
        most = MOST_CORRELATED if "correlated" in (self.temporal, self.contemporaneous) else MOST_VARIABLES
        if not 1 <= len(self.variables) <= most:
            raise InputError(
                f"Name from 1 to {most} variables{' for correlated random effects' * (most < MOST_VARIABLES)}."
            )

    @property
    def nodes(self) -> Mapping[str, int]:
        return {name: item for item, name in enumerate(self.variables)}

    @property
    def description(self) -> str:
        units = "z-scores" if self.scale else "the data's units"
        kind = self._structure(self.temporal)
        effects = "fixed lagged effects" if kind == "fixed" else f"{kind} random effects"
        return f"Multilevel VAR(1) of {', '.join(self.variables)}, on {units}; {effects}."

    def methods(self) -> str:
        kinds = {"fixed": "were pooled", "unique": "were each person's own"}
        kind = self._structure(self.contemporaneous)
        return (
            f"We fitted a multilevel vector autoregression as in mlVAR. {self.description} Each variable was "
            "regressed, by maximum likelihood, on the person-mean-centred previous values of all variables and the "
            "person means of the others, using the complete pairs of adjacent occasions. The residuals' partial "
            f"correlations {kinds.get(kind, f'came from a second set of regressions with {kind} random slopes')}."
        )

    @cached_property
    def temporal_pattern(self) -> Pattern:
        kind, size = self._structure(self.temporal), 1 + len(self.variables)
        return Pattern(np.arange(size) < (1 if kind == "fixed" else size), np.full(size, kind == "correlated"))

    @cached_property
    def residual_pattern(self) -> Pattern | None:
        kind, size = self._structure(self.contemporaneous), len(self.variables) - 1
        return (
            Pattern(np.ones(size, bool), np.full(size, kind == "correlated"))
            if size and kind not in ("fixed", "unique")
            else None
        )

    @cached_property
    def equations(self) -> list[tuple[list[Label], list[Label]]]:
        """Each regression's coefficients and its random effects' spreads; the temporal ones first."""
        names, first, second = self.variables, [], []
        for to in names:
            own = [Label("intercept", to, role=Role.INTERCEPT), *(Label.of_effect(to, of) for of in names)]
            rest = [of for of in names if of != to]
            first.append(
                (own + [Label("person_mean", to, of) for of in rest], spreads.labels(own, self.temporal_pattern))
            )
            if self.residual_pattern is not None:
                slopes = [Label("residual_slope", to, of) for of in rest]
                second.append((slopes, spreads.labels(slopes, self.residual_pattern)))
        return first + second

    @cached_property
    def labels(self) -> list[Label]:
        names = self.variables
        return [
            *(label for part in zip(*self.equations, strict=True) for own in part for label in own),
            *(Label.of_covariance("innovation", name, name) for name in names),
            *correlations("contemporaneous", names),
            *correlations("between_partial", names),
        ]

    @cached_property
    def person_labels(self) -> list[Label]:
        size = len(self.variables)
        own = [label for coefficients, _ in self.equations[:size] for label in coefficients[: 1 + size]]
        return own + correlations("contemporaneous", self.variables)

    def _structure(self, chosen: str) -> str:
        return chosen if chosen != "auto" else "correlated" if len(self.variables) < _ORTHOGONAL_FROM else "orthogonal"
