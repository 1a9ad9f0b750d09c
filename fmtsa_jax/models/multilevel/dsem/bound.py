"""A DSEM's population: which of a person's parameters vary, correlate, or depend on person-level predictors."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.estimation.mixed.population import Design
from fmtsa_jax.estimation.parameters import Coordinates
from fmtsa_jax.estimation.series import Units
from fmtsa_jax.models import naming
from fmtsa_jax.models.multilevel import spreads
from fmtsa_jax.models.multilevel.dsem import wording
from fmtsa_jax.models.multilevel.dsem.within import Within

if TYPE_CHECKING:
    from fmtsa_jax.models.multilevel.dsem.model import DSEM

RANDOM = ("mean", "lag", "slope", "innovation")
MOST_CORRELATED = 40


class Scales(NamedTuple):
    """The sample's means and SDs, which standardise every column. The first four are the `Units`."""

    answer_centre: Float[np.ndarray, "item 1"]
    answer_scale: Float[np.ndarray, "item 1"]
    covariate_centre: Float[np.ndarray, "term 1"]
    covariate_scale: Float[np.ndarray, "term 1"]
    predictor_centre: Float[np.ndarray, "predictor 1"]
    predictor_scale: Float[np.ndarray, "predictor 1"]


class BoundDSEM:
    """Random effects lie on standardised parameters, so SDs and predictors' effects hold at the moderators' mean."""

    scale_name = "raw"

    def __init__(
        self, options: "DSEM", moderators: Sequence[Moderator], predictors: Sequence[Moderator], scales: Scales
    ) -> None:
        self.options, self.predictors, self.scales, self.units = options, tuple(predictors), scales, Units(*scales[:4])
        self.within = within = Within(options, moderators)
        self.nodes, table, self._names = within.nodes, within.table, naming.Names(within.table.labels, moderators)
        table.require_free()
        self.coordinates = Coordinates.of(table, within.to_internal(self.units))
        self._unit = self.coordinates.reported.matrix[0, table.leaders].diagonal()

        varies = self._chosen([*options.random, *(f"mean({name})" for name in options.covariates)])
        correlated = varies & (
            options.correlated if isinstance(options.correlated, bool) else self._chosen(options.correlated)
        )
        if correlated.sum() > MOST_CORRELATED:
            raise InputError(
                f"{correlated.sum()} random effects would correlate; the limit is {MOST_CORRELATED}. Name fewer in "
                "correlated=."
            )
        self.pattern = Pattern(varies, correlated)

        targets = options.predictors if isinstance(options.predictors, Mapping) else {}
        terms = [(term, one.name) for one in predictors for term in one.terms]
        predicted = np.array(
            [np.ones_like(varies), *(self._chosen(targets[name]) if name in targets else varies for _, name in terms)]
        )
        self._term, self.effect = np.nonzero(predicted)
        self._slopes = slice(len(varies), None)
        slopes = [
            label._replace(moderator=" x ".join(filter(None, [label.moderator, terms[term - 1][0]])))
            for term, label in zip(
                self._term[self._slopes], (within.free[effect] for effect in self.effect[self._slopes]), strict=True
            )
        ]
        means = [
            row
            for row, label in enumerate(within.free)
            if label[:2] in {("mean", name) for name in self.nodes} and not label.moderator
        ]
        self.node_means = means if len(means) == len(self.nodes) and correlated[means].all() else []
        self.linear_rows = len(table) + len(slopes)
        self.population_labels = [
            *table.labels,
            *slopes,
            *spreads.labels(within.free, self.pattern),
            *spreads.pair_labels("between_partial", list(self.nodes)[: len(self.node_means)]),
        ]
        own = self.coordinates.reported.matrix[0] * (varies | predicted[1:].any(0))
        self.personal = np.flatnonzero(abs(own).max(1) > 1e-9 * abs(self.coordinates.reported.matrix[0]).max(1))
        self.person_labels = [table.labels[row] for row in self.personal]

    @property
    def description(self) -> str:
        return wording.description(self.options)

    def methods(self) -> str:
        return wording.methods(self.options)

    def design(self, predictors: Float[np.ndarray, "predictor person"]) -> Design:
        scores = np.insert((predictors - self.scales.predictor_centre) / self.scales.predictor_scale, 0, 1, axis=0)
        return Design(self.effect, scores[self._term].T[None])

    def linear(self, coefficients: Float[np.ndarray, "... coefficient"]) -> Float[np.ndarray, "... row"]:
        """The population's means at predictors of zero, then the predictors' effects, in the user's units."""
        at_zero = self.design(0 * self.scales.predictor_centre)
        means = self.coordinates.reported((coefficients * at_zero.values[0, 0] @ at_zero.selector)[..., None, :])[
            ..., 0, :
        ]
        return np.concatenate([means, coefficients[..., self._slopes] * self.slope_units], -1)

    def spreads(self, entries: Float[np.ndarray, "... entry"]) -> Float[np.ndarray, "... entry"]:
        return self.pattern.spreads(entries * self.entry_units)

    def between_network(self, entries: Float[np.ndarray, "... entry"]) -> Float[np.ndarray, "... pair"]:
        means = np.array(self.node_means, int)
        return spreads.partial_correlations(self.pattern.matrix(entries)[..., means[:, None], means])

    @property
    def slope_units(self) -> Float[np.ndarray, " slope"]:
        return self._unit[self.effect[self._slopes]] / self.scales.predictor_scale[self._term[self._slopes] - 1, 0]

    @property
    def entry_units(self) -> Float[np.ndarray, " entry"]:
        return self._unit[self.pattern.pairs].prod(0)

    def _chosen(self, names: Sequence[str]) -> Bool[np.ndarray, " free"]:
        """A whole block leaves out the covariates' own dynamics, and the innovations' correlations."""
        table, rows = self.within.table, []
        for name in (name for name in names if name != "slope" or self.options.covariates):
            whole = name.split(":")[-1].strip().casefold() in ("lag", "innovation")
            rows += [
                row
                for row in self._names[name]
                if not whole or (table.labels[row].outcome in self.nodes and table.labels[row].block != "innovation_z")
            ]
        return np.isin(np.arange(len(table.leaders)), table.source[rows])
