"""One person's parameters, once the moderators' codings are known."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.estimation.likelihood import Likelihood
from fmtsa_jax.estimation.mixed.laplace import Start
from fmtsa_jax.estimation.model import NOT_IDENTIFIED, Failure
from fmtsa_jax.estimation.parameters import Affine, Coordinates, Label
from fmtsa_jax.estimation.series import Ragged, Series, Units
from fmtsa_jax.models import naming
from fmtsa_jax.models.factor.guesses import principal_axes
from fmtsa_jax.models.moderated_var import scaling
from fmtsa_jax.models.moderated_var.cells import Cells
from fmtsa_jax.models.moderated_var.dynamics import VarDynamics
from fmtsa_jax.models.multilevel.dsem.dynamics import DsemDynamics

if TYPE_CHECKING:
    from fmtsa_jax.models.multilevel.dsem.model import DSEM

# In standardised units: how far people may plausibly lie apart, and what counts as no variance at all.
_WIDE_SDS = {"mean": 1.0, "slope": 0.5, "innovation_log_sd": 0.5}
_WIDE_SD = 0.2
_VANISHED_LOG_SD = -5


class Within:
    def __init__(self, options: "DSEM", moderators: Sequence[Moderator]) -> None:
        variables, covariates, factors = options.items, tuple(options.covariates), options.factors
        self.variables, self.terms = (*variables, *covariates), tuple(term for one in moderators for term in one.terms)
        self.nodes: Mapping[str, int] = {name: variables.index(own[0]) for name, own in factors.items()}
        self._loads = np.array([[item in own for own in factors.values()] for item in variables])
        self.latent_names = (*self.nodes, *covariates)
        cells = Cells(len(self.latent_names), options.lags, False)
        naming.require_size((len(cells) + len(variables)) * (1 + len(self.terms)))

        # Nodes and covariates each have their own dynamics, and meet only in the slopes.
        dynamic = cells.labels(self.latent_names, "mean", "log")
        own, theirs = (
            [cell for cell, label in enumerate(dynamic) if label.outcome in names and label.predictor in names]
            for names in (self.nodes, covariates)
        )
        movable = [*(Label("mean", name) for name in variables), *(dynamic[cell] for cell in own)]
        present = naming.moderated_cells(movable, moderators, options.moderate)
        in_grid = np.zeros((len(present), len(cells)), bool)
        in_grid[:, own] = present[:, len(variables) :]
        acting = tuple(tuple(np.flatnonzero(in_grid[1:, block.ravel()].any(1)).tolist()) for block in cells.index)
        latent = VarDynamics(cells, len(self.terms), acting, "mean", "log", False, False)
        has_error = tuple((item,) not in factors.values() for item in variables)
        measured = has_error if tuple(factors) != variables else ()
        self.dynamics = DsemDynamics(latent, len(covariates), measured, options.form == "residual")

        index, terms = self.dynamics.index, (None, *self.terms)
        places = np.c_[index.mean[:, : len(variables)], index.latent[:, own]]
        rows = {
            places[term, cell]: movable[cell]._replace(moderator=terms[term]) for term, cell in np.argwhere(present)
        }
        rows |= {place: Label("mean", name) for place, name in zip(index.mean[0], self.variables, strict=True)}
        rows |= {index.latent[0, cell]: dynamic[cell] for cell in theirs}
        rows |= {
            place: Label("slope", self.latent_names[to], covariates[of])
            for (to, of), place in np.ndenumerate(index.slope)
        }
        markers = {}
        if measured:
            rows |= {
                index.loading[to, of]: Label("loading", variables[to], self.latent_names[of])
                for to, of in np.argwhere(self._loads)
            }
            rows |= {index.error[item]: Label("error_log_sd", variables[item]) for item in np.flatnonzero(measured)}
            markers = {Label("loading", items[0], name).name: 1.0 for name, items in factors.items()}
        self.positions = np.array(sorted(rows))
        labels = [rows[place] for place in self.positions]
        self.table = naming.parameter_table(labels, moderators, markers | dict(options.fixed), options.equal)
        self.free = [labels[row] for row in self.table.leaders]

    def to_internal(self, units: Units) -> Affine:
        dynamics, scale = self.dynamics, units.answer_scale[:, 0]
        index, own = dynamics.index, units.answer_scale[self._owners]
        factor, offset = np.ones(dynamics.size), np.zeros(dynamics.size)
        factor[index.loading] = own[: dynamics.nodes, 0] / scale[: len(index.error), None]
        factor[index.slope] = own[dynamics.nodes :, 0] / own[: dynamics.nodes]
        matrix, cells = np.diag(factor), index.latent.ravel()
        matrix[index.mean[:, None], index.mean] = scaling.term_map(units)[0, ..., None] / scale
        offset[index.mean[0]], offset[index.error] = (
            -units.answer_centre[:, 0] / scale,
            -np.log(scale[: len(index.error)]),
        )
        latent = scaling.to_internal(
            dynamics.latent, np.arange(len(cells)), units._replace(answer_centre=0 * own, answer_scale=own)
        )
        matrix[cells[:, None], cells], offset[cells] = latent.matrix[0], latent.offset[0]
        return Affine(matrix[None, :, self.positions], offset[None])

    def constants(self, standardised: Series, units: Units, proper: bool = False) -> np.ndarray:
        return np.zeros((len(standardised), 0))

    def likelihood(self, standardised: Series) -> Likelihood:
        if any(self.dynamics.latent.acting) or standardised.begins.sum() == len(standardised):
            return Likelihood(self.dynamics, standardised)
        covariates = np.concatenate([standardised.covariates, standardised.begins[None]])
        joined = replace(standardised, covariates=covariates, begins=standardised.people.positions() == 0)
        return Likelihood(replace(self.dynamics, marked_breaks=True), joined)

    def inspect(self, internal: Float[np.ndarray, "person internal"], standardised: Series) -> dict[int, Failure]:
        index, latent = self.dynamics.index, self.dynamics.latent
        log_sds = internal[:, index.latent[0, latent.cells.index.innovation.diagonal()]]
        return {
            person: Failure(
                NOT_IDENTIFIED,
                f"The past predicts {self.latent_names[node]!r} perfectly, or its items share nothing. A column that "
                "only counts time belongs among the moderators.",
            )
            for person, node in np.argwhere(log_sds < _VANISHED_LOG_SD).tolist()
        }

    def start(self, standardised: Series, coordinates: Coordinates) -> Start:
        """Each person's own means and SDs, a weak autoregression, and loadings from the pooled correlations."""
        index, cells, people = self.dynamics.index, self.dynamics.latent.cells.index, standardised.people
        points, (means, sds) = np.zeros((len(standardised), self.dynamics.size)), people.moments(standardised.answers)
        log_sds = np.log(np.where(people.total(standardised.answered) > 2, np.maximum(sds, 0.02), 0.7)).T
        points[:, index.mean[0]], points[:, index.latent[0, cells.lag.diagonal()]] = means.T, 0.2
        points[:, index.latent[0, cells.innovation.diagonal()]] = log_sds[:, self._owners] - 0.1
        if size := len(index.error):
            everyone, merged = Ragged(people.counts.sum(keepdims=True)), standardised.merged().answers[:size]
            centre, scale = everyone.moments(merged)
            scores, scale = np.nan_to_num((merged - centre) / np.maximum(scale, 1e-9)), np.maximum(scale, 0.02)
            markers = list(self.nodes.values())
            pairs = np.maximum(everyone.gram(standardised.answered[:size].astype(float)), 1)
            weights = principal_axes(everyone.gram(scores) / pairs, self._loads, markers)[0] * scale
            points[:, index.loading], points[:, index.error] = (
                weights / weights[markers].diagonal(),
                log_sds[:, :size] - 0.4,
            )
        wide = [_WIDE_SDS.get(label.block, _WIDE_SD) if label.moderator is None else _WIDE_SD for label in self.free]
        return Start((points - coordinates.internal.offset) @ coordinates.internal.matrix[0], np.square(wide))

    @property
    def _owners(self) -> list[int]:
        """The item whose unit each node and covariate has."""
        return [*self.nodes.values(), *range(len(self._loads), len(self.variables))]
