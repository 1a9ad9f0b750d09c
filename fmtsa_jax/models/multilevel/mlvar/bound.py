"""mlVAR's regressions, once the codings of the moderators and predictors are known."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.labels import Label, Role, correlations
from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.models.multilevel import spreads
from fmtsa_jax.models.multilevel.mlvar.options import MOST_CORRELATED, MultilevelVAROptions
from fmtsa_jax.results.described import Described

_ORTHOGONAL_FROM = 7


@dataclass(frozen=True, eq=False)
class BoundMLVAR(Described):
    """A temporal *effect* multiplies a term (1, or a standardised moderator) by a cell (1, or a lagged variable).

    An equation's coefficients are its effects, the other variables' person means, and then each predictor's slopes
    of the effects that vary. The `units` are the means and SDs of the moderators' terms and then the predictors'.
    """

    options: MultilevelVAROptions
    moderators: tuple[Moderator, ...] = ()
    predictors: tuple[Moderator, ...] = ()
    units: Float[np.ndarray, "2 column 1"] = field(default_factory=lambda: np.zeros((2, 0, 1)))

    def __post_init__(self) -> None:
        if self.options.temporal == "correlated" and self.size > 1 + MOST_CORRELATED:
            raise InputError(
                f"{self.size} random effects of each equation would correlate; the limit is {1 + MOST_CORRELATED}. "
                "Use temporal='orthogonal', or moderate=['mean']."
            )

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.options.variables)

    @property
    def terms(self) -> list[str]:
        return [term for one in self.moderators for term in one.terms]

    @property
    def predictor_terms(self) -> list[str]:
        return [term for one in self.predictors for term in one.terms]

    @property
    def nodes(self) -> Mapping[str, int]:
        return {name: item for item, name in enumerate(self.variables)}

    @cached_property
    def effects(self) -> Int[np.ndarray, "2 effect"]:
        """The term and the cell of each."""
        moderated = np.isin(["mean", *["lag"] * len(self.variables)], self.options.moderate)
        return np.array(np.nonzero(np.vstack([np.ones_like(moderated), *[moderated] * len(self.terms)])))

    @property
    def size(self) -> int:
        return self.effects.shape[1]

    @property
    def person_means(self) -> slice:
        """Their places among the coefficients."""
        return slice(self.size, self.size + len(self.variables) - 1)

    @cached_property
    def predicted(self) -> Int[np.ndarray, "2 slope"]:
        """The predictor's term and the effect of each of the last coefficients."""
        return np.array(np.nonzero(np.tile(self.temporal_pattern.varies, (len(self.predictor_terms), 1))))

    def term_values(self, covariates: Float[np.ndarray, "term row"]) -> Float[np.ndarray, "1+term row"]:
        centre, scale = self.units[:, : len(self.terms)]
        return np.insert((covariates - centre) / scale, 0, 1, axis=0)

    def predictor_scores(self, predictors: Float[np.ndarray, "predictor person"]) -> np.ndarray:
        centre, scale = self.units[:, len(self.terms) :]
        return (predictors - centre) / scale

    def at(self, covariates: Float[np.ndarray, " term"]) -> Float[np.ndarray, "cell effect"]:
        """From the effects to the intercept and the lagged effects at these values of the moderators."""
        term, cell = self.effects
        return np.eye(1 + len(self.variables))[:, cell] * self.term_values(covariates[:, None])[term, 0]

    def effect_map(self, centred: bool = False) -> Float[np.ndarray, "effect effect"]:
        """To slopes in the moderators' own units, and base values at zero or, if `centred`, at the means."""
        centre, scale = self.units[:, : len(self.terms), 0]
        matrix = np.diag(np.append(1, 1 / scale)[self.effects[0]])
        matrix[: 1 + len(self.variables)] = self.at(centre * centred)
        return matrix

    @property
    def description(self) -> str:
        options, kind = self.options, self._temporal_structure
        units = "z-scores" if options.scale else "the data's units"
        effects = "fixed lagged effects" if kind == "fixed" else f"{kind} random effects"
        kinds = {"moderators": options.moderators, "predictors": options.predictors}
        extras = "".join(f"; {name} {', '.join(own)}" for name, own in kinds.items() if own)
        return f"Multilevel VAR(1) of {', '.join(self.variables)}, on {units}; {effects}{extras}."

    def methods(self) -> str:
        kinds = {"fixed": "were pooled", "unique": "were each person's own"}
        kind = _structure(self.options.contemporaneous, len(self.variables))
        moved = " and ".join({"mean": "intercepts", "lag": "lagged effects"}[name] for name in self.options.moderate)
        return (
            f"We fitted a multilevel vector autoregression as in mlVAR. {self.description} Each variable was "
            "regressed, by maximum likelihood, on the person-mean-centred previous values of all variables and the "
            "person means of the others, using the complete pairs of adjacent occasions. "
            + f"The moderators acted on the {moved}; their effects were random where those were. " * bool(self.terms)
            + "The person-level predictors acted on every random effect. " * bool(self.predictors)
            + "The residuals' partial "
            f"correlations {kinds.get(kind, f'came from a second set of regressions with {kind} random slopes')}."
        )

    @cached_property
    def temporal_pattern(self) -> Pattern:
        kind = self._temporal_structure
        return Pattern((self.effects[1] == 0) | (kind != "fixed"), np.full(self.size, kind == "correlated"))

    @cached_property
    def residual_pattern(self) -> Pattern | None:
        kind, size = _structure(self.options.contemporaneous, len(self.variables)), len(self.variables) - 1
        return (
            Pattern(np.ones(size, bool), np.full(size, kind == "correlated"))
            if size and kind not in ("fixed", "unique")
            else None
        )

    @cached_property
    def equations(self) -> list[tuple[list[Label], list[Label]]]:
        """Each regression's coefficients and its random effects' spreads; the temporal ones first."""
        names, terms, first, second = self.variables, [None, *self.terms], [], []
        for to in names:
            cells = [Label("intercept", to, role=Role.INTERCEPT), *(Label.of_effect(to, of) for of in names)]
            own = [cells[cell]._replace(moderator=terms[term]) for term, cell in self.effects.T]
            rest = [of for of in names if of != to]
            predicted = [own[effect].by(self.predictor_terms[term]) for term, effect in self.predicted.T]
            means = [Label("person_mean", to, of) for of in rest]
            first.append((own + means + predicted, spreads.labels(own, self.temporal_pattern)))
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
        temporal = self.equations[: len(self.variables)]
        own = [label for coefficients, _ in temporal for label in coefficients[: self.size]]
        return own + correlations("contemporaneous", self.variables)

    @property
    def _temporal_structure(self) -> str:
        return _structure(self.options.temporal, self.size - 1)


def _structure(chosen: str, slopes: int) -> str:
    return chosen if chosen != "auto" else "correlated" if slopes < _ORTHOGONAL_FROM else "orthogonal"
