"""The dynamic factor model once its moderators' codings are known."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.estimation.filtered import Filtered
from fmtsa_jax.estimation.model import BOUNDARY, Failure, Guesses, Model, Quantities
from fmtsa_jax.estimation.parameters import Affine, Label
from fmtsa_jax.estimation.series import Series, Units
from fmtsa_jax.models import naming
from fmtsa_jax.models.factor import guesses
from fmtsa_jax.models.factor.dynamics import FactorDynamics
from fmtsa_jax.models.moderated_var import checks, derived, links, scaling, wording
from fmtsa_jax.models.moderated_var.cells import Cells
from fmtsa_jax.models.moderated_var.dynamics import VarDynamics

if TYPE_CHECKING:
    from fmtsa_jax.models.factor.model import DynamicFactor

# In standardised units. A larger loading means that the first item hardly measures its factor.
_LARGEST_LOADING = 30


class BoundFactor(Filtered):
    def __init__(self, options: "DynamicFactor", moderators: Sequence[Moderator], has_breaks: bool) -> None:
        self.options, self.variables, self._moderators = options, tuple(options.variables), moderators
        self.terms = tuple(term for moderator in moderators for term in moderator.terms)
        self.nodes = {name: self.variables.index(own[0]) for name, own in options.factors.items()}
        self._loads = np.array([[item in own for own in options.factors.values()] for item in self.variables])
        link, cells = (
            links.chosen(options.innovation_link, moderators),
            Cells(len(self.nodes), max(1, options.lags), False),
        )
        naming.require_size((len(cells) + len(self.variables)) * (1 + len(self.terms)) + self._loads.size)

        # The items' means and the factors' dynamics can be moderated. The factors' own levels do not exist.
        dynamic = cells.labels(tuple(self.nodes), "mean", link)
        kept = [
            cell
            for cell, label in enumerate(dynamic)
            if label.block != "mean" and (options.lags or label.block != "lag")
        ]
        open_labels = [*(Label("mean", name) for name in self.variables), *(dynamic[cell] for cell in kept)]
        moderate = options.moderate
        if not options.lags and not isinstance(moderate, Mapping):
            moderate = [name for name in moderate if name != "lag"]
        present = naming.moderated_cells(open_labels, moderators, moderate)
        in_grid = np.zeros((len(present), len(cells)), bool)
        in_grid[:, kept] = present[:, len(self.variables) :]
        acting = tuple(tuple(np.flatnonzero(in_grid[1:, block.ravel()].any(1)).tolist()) for block in cells.index)
        latent = VarDynamics(cells, len(self.terms), acting, "mean", link, False, False)
        self.dynamics = FactorDynamics(
            latent, len(self.variables), options.residual_ar, options.initial != "stationary", has_breaks
        )

        places, terms = np.c_[self.dynamics.index.mean, self.dynamics.index.latent[:, kept]], (None, *self.terms)
        rows = {
            places[term, cell]: open_labels[cell]._replace(moderator=terms[term]) for term, cell in np.argwhere(present)
        }
        rows |= self._measurement()
        self._positions = np.array(sorted(rows))
        labels = [rows[place] for place in self._positions]
        errors = [
            label.name
            for label in labels
            if label.outcome == label.predictor and label.outcome not in self.nodes and label.block != "lag"
        ]
        self.table = naming.parameter_table(
            labels, moderators, self._identifying(labels) | dict(options.fixed), options.equal, errors
        )

    def _measurement(self) -> dict[int, Label]:
        index, items, options, factors = self.dynamics.index, self.variables, self.options, list(self.nodes)
        rows = {
            index.loading[item, factor]: Label("loading", items[item], factors[factor])
            for item, factor in np.argwhere(self._loads)
        }
        block, names = ("innovation", options.residuals) if options.residual_ar else ("error", items)
        for pair in [*zip(items, items, strict=True), *options.correlated]:
            first, second = sorted(map(items.index, pair))
            rows[index.error[second, first]] = Label(block, names[second], names[first])
        return rows | {
            place: Label("lag", name, name, 1) for place, name in zip(index.carry, options.residuals, strict=True)
        }

    def _identifying(self, labels: Sequence[Label]) -> dict[str, float]:
        """A first loading is 1, unless the user fixes a loading or the factor's innovation variance instead."""
        names = naming.Names(labels, self._moderators)
        chosen = [(labels[row], value) for name, value in self.options.fixed.items() for row in names[name]]
        scaled = {
            label.predictor
            for label, value in chosen
            if (label.block == "loading" and value != 0)
            or (label.block.startswith("innovation") and label.outcome == label.predictor and label.moderator is None)
        }
        return {
            Label("loading", self.variables[item], factor).name: 1
            for factor, item in self.nodes.items()
            if factor not in scaled
        }

    @property
    def description(self) -> str:
        options = self.options
        factors = " and ".join(f"{name} ({', '.join(items)})" for name, items in options.factors.items())
        kind = f"Dynamic factor model, VAR({options.lags})," if options.lags else "P-technique factor model"
        moderation = f", moderated by {', '.join(options.moderators)}" * bool(options.moderators)
        return f"{kind} of {factors}{moderation}{'; autoregressive residuals' * options.residual_ar}."

    def methods(self) -> str:
        sentences = [
            self.description,
            *(f"The errors of {' and '.join(pair)} covaried." for pair in self.options.correlated),
        ]
        sentences += ["Each factor had the scale of its first item." * (not self.options.fixed)]
        return " ".join(filter(None, sentences + wording.constraints(self.options, self.dynamics.has_breaks)))

    def rows(self, name: str) -> list[int]:
        return naming.Names(self.table.labels, self._moderators)[name]

    def plain(self) -> dict[str, Any]:
        return {"name": "DynamicFactor", "options": asdict(self.options)}

    def screen(self, series: Series) -> dict[int, Failure]:
        needs = np.full(1 + len(self.terms), 2 + self.dynamics.latent.states)
        return checks.screen(
            self.options.lags or int(self.options.residual_ar), series, self.variables, self.terms, needs
        )

    def to_internal(self, units: Units) -> Affine:
        index, scale, size = self.dynamics.index, units.answer_scale.T, self.dynamics.size
        own = units.answer_scale[list(self.nodes.values())]
        factor, offset = np.ones((len(scale), size)), np.zeros((len(scale), size))
        factor[:, index.loading] = own.T[:, None] / scale[..., None]
        factor[:, index.error] = 1 / (scale[:, None] * scale[..., None])
        matrix = factor[:, None] * np.eye(size)
        matrix[:, index.mean[:, None], index.mean] = scaling.term_map(units)[..., None] / scale[:, None, None]
        offset[:, index.mean[0]] = -units.answer_centre.T / scale
        cells, latent_units = index.latent.ravel(), units._replace(answer_centre=0 * own, answer_scale=own)
        matrix[:, cells[:, None], cells], offset[:, cells] = scaling.to_internal(
            self.dynamics.latent, np.arange(len(cells)), latent_units
        )
        return Affine(matrix[..., self._positions], offset)

    def constants(
        self, standardised: Series, units: Units, proper: bool = False
    ) -> Float[np.ndarray, "person constant"]:
        states, initial = self.dynamics.states, self.options.initial
        moments = np.tile(np.eye(1 + states, states, -1), (len(standardised), 1, 1))
        if initial != "stationary":
            owners = [*list(self.nodes.values()) * self.dynamics.latent.cells.lags, *range(len(self.options.residuals))]
            scale = units.answer_scale[owners].T
            moments[:, 0], moments[:, 1:] = initial[0] / scale, initial[1] / scale[:, None] / scale[..., None]
        return moments.reshape(len(moments), -1)

    def guesses(self, standardised: Series) -> Guesses:
        return guesses.guesses(self.dynamics, standardised, self._loads, list(self.nodes.values()))

    def inspect(self, internal: Float[np.ndarray, "person internal"], standardised: Series) -> dict[int, Failure]:
        index, factors = self.dynamics.index, list(self.nodes)
        advice = (
            "Its items share too little, or it moves as one with another factor. Merge factors, or use pooled=True."
        )
        failures = checks.inspect(
            self.dynamics.latent, internal[:, index.latent.ravel()], standardised, factors, advice
        )
        for person, factor in np.argwhere(abs(internal[:, index.loading]).max(1) > _LARGEST_LOADING).tolist():
            failures[person] = Failure(
                BOUNDARY, f"The first item of {factors[factor]!r} hardly measures it. Put its best item first."
            )
        if self.options.correlated:
            for person in np.flatnonzero(
                np.linalg.eigvalsh(np.nan_to_num(internal[:, index.error]))[:, 0] < -1e-4
            ).tolist():
                failures[person] = Failure(
                    BOUNDARY, "The errors' correlation would exceed 1. Let fewer errors be correlated."
                )
        return failures

    def rescaling(self, answer_sd: np.ndarray, covariate_sd: np.ndarray) -> Affine:
        return scaling.rescaling(self, self._positions, answer_sd, covariate_sd)

    def quantities(self, kind: str, covariates: Float[np.ndarray, "term person"], steps: int = 0) -> Quantities:
        """Of the factors."""

        def grid(reported: np.ndarray) -> np.ndarray:
            vector = np.zeros((self.dynamics.size, *reported.shape[1:]))
            vector[self._positions] = reported
            return vector[self.dynamics.index.latent]

        return derived.quantities(kind, self.dynamics.latent, tuple(self.nodes), steps, covariates, grid)

    def obstacle_to_nesting(self, wider: Model) -> str | None:
        if not isinstance(wider, BoundFactor):
            return "the models are of different families"
        if self.options.initial != wider.options.initial:
            return "the starts differ"
        if self.dynamics.latent.link != wider.dynamics.latent.link:
            return "the innovation links differ"
        if len(self.nodes) != len(wider.nodes):
            return "the chi-square distribution does not hold between numbers of factors"
        return None if self.table.lies_within(wider.table, self.meaning) else "neither model contains the other"

    def meaning(self, label: Label) -> Hashable:
        """An error is a residual that does not carry over."""
        residuals = {f"{name}_residual".casefold(): name for name in self.variables}
        if label.block == "innovation" and str(label.outcome).casefold() in residuals:
            label = Label("error", residuals[str(label.outcome).casefold()], residuals[str(label.predictor).casefold()])
        return naming.meaning(label)
