"""The moderated VAR once its moderators' codings are known: what the estimation layer works with."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float

from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.engine.segments import ends_complete_stretch, position_in_run
from fmtsa_jax.estimation.filtered import Filtered
from fmtsa_jax.estimation.model import Failure, Guesses, Model, Quantities
from fmtsa_jax.estimation.parameters import Affine, Label
from fmtsa_jax.estimation.series import Series, Units
from fmtsa_jax.models import naming
from fmtsa_jax.models.moderated_var import checks, derived, guesses, links, scaling, wording
from fmtsa_jax.models.moderated_var.cells import Cells
from fmtsa_jax.models.moderated_var.dynamics import VarDynamics

if TYPE_CHECKING:
    from fmtsa_jax.models.moderated_var.model import ModeratedVAR

# In squared SDs. Without measurement error, the rows that a diffuse start conditions on erase it exactly.
_VAGUE_VARIANCE = 1e6


class BoundVAR(Filtered):
    def __init__(self, options: "ModeratedVAR", moderators: Sequence[Moderator], has_breaks: bool) -> None:
        self.options, self.variables = options, tuple(options.variables)
        self._moderators = moderators
        self.terms = tuple(term for moderator in moderators for term in moderator.terms)
        self.nodes = {name: item for item, name in enumerate(self.variables)}
        link = links.chosen(options.innovation_link, moderators)
        cells = Cells(len(self.variables), options.lags, options.measurement_error)
        naming.require_size(len(cells) * (1 + len(self.terms)))
        labels = cells.labels(self.variables, options.form, link)
        self._present = naming.moderated_cells(labels, moderators, options.moderate)
        self._positions = np.flatnonzero(self._present)
        terms = (None, *self.terms)
        rows = [labels[cell]._replace(moderator=terms[term]) for term, cell in np.argwhere(self._present)]
        self.table = naming.parameter_table(
            rows, moderators, options.fixed, options.equal, [label.name for label in labels if label.block == "error"]
        )

        acting = [self._present[1:, block.ravel()].any(1) for block in cells.index]
        if options.form == "intercept":  # on centred data, a moderated lag moves the intercept too
            acting[0] = acting[0] | acting[1]
        by_block = tuple(tuple(np.flatnonzero(block).tolist()) for block in acting)
        stationary = options.initial == "stationary"
        self.dynamics = VarDynamics(cells, len(self.terms), by_block, options.form, link, stationary, has_breaks)

    @property
    def description(self) -> str:
        return wording.description(self.options, self.dynamics.link)

    def rows(self, name: str) -> list[int]:
        return naming.Names(self.table.labels, self._moderators)[name]

    def methods(self) -> str:
        blocks = self.dynamics.cells.index._asdict()
        moderated = [name for name, cells in blocks.items() if self._present[1:, cells.ravel()].any()]
        restarts = self.dynamics.has_breaks and not self.conditions_on_breaks
        return wording.methods(self.options, self.dynamics.link, moderated, restarts)

    def plain(self) -> dict[str, Any]:
        return {"name": type(self.options).__name__, "options": asdict(self.options)}

    def counted(self, series: Series) -> Bool[np.ndarray, " row"]:
        """The likelihood is conditional on the other rows.

        Those are the rows of a diffuse start, up to the first that fix the state; and the first answers after a break
        if `conditions_on_breaks`.
        """
        counted, position = series.counted, position_in_run(series.begins)
        if self.options.initial == "diffuse":
            fixes = ends_complete_stretch(series.answered, position, self.options.lags)
            earlier = fixes.cumsum() - fixes
            counted = earlier > series.people.spread(earlier[series.people.starts])
        if self.conditions_on_breaks:
            earlier = series.any_answered.cumsum() - series.any_answered
            since_break = earlier - earlier[np.arange(len(position)) - position]
            counted = counted & ((since_break >= self.options.lags) | (position == series.people.positions()))
        return counted

    @property
    def conditions_on_breaks(self) -> bool:
        """A moderated intercept builds up over earlier occasions. A guess at those before a break biases slopes."""
        return self.options.form == "intercept" and self.dynamics.has_breaks and bool(self.dynamics.acting[0])

    def screen(self, series: Series) -> dict[int, Failure]:
        """Each term needs a pair for every free coefficient of an equation and every free innovation variance."""
        index, free = self.dynamics.cells.index, np.zeros(self._present.shape, bool)
        free.flat[self._positions[self.table.leaders]] = True
        coefficients = (free[:, index.level] + free[:, index.lag].sum(2)).max(1)
        needs = coefficients + free[:, index.innovation.diagonal()].sum(1)
        return checks.screen(self.options.lags, series, self.variables, self.terms, needs)

    def to_internal(self, units: Units) -> Affine:
        return scaling.to_internal(self.dynamics, self._positions, units)

    def constants(
        self, standardised: Series, units: Units, proper: bool = False
    ) -> Float[np.ndarray, "person constant"]:
        """The opening state, then the data's moments, which stand in where no stationary distribution exists."""
        items, in_levels, initial = self.dynamics.items, self.options.form == "intercept", self.options.initial
        rows, complete = standardised.people.where(standardised.all_answered)
        answers, counts = standardised.answers.take(rows, axis=1), complete.counts[:, None, None]
        cov = complete.gram(answers - complete.spread(complete.total(answers)) / complete.spread(complete.counts))
        moments = np.zeros((len(standardised), 2, 1 + items, items))
        moments[:, :, 1:] = np.where(counts > items, cov / np.maximum(counts - 1, 1), np.eye(items))[:, None]
        if in_levels:
            moments[:, :, 0] = standardised.people.moments(standardised.answers)[0].T[:, None]
        if initial == "diffuse" and not proper:
            moments[:, 0, 1:] = _VAGUE_VARIANCE * np.eye(items)
        elif not isinstance(initial, str):
            scale = units.answer_scale.T
            moments[:, 0, 0] = (np.array(initial[0]) - in_levels * units.answer_centre.T) / scale
            moments[:, 0, 1:] = np.array(initial[1]) / scale[:, None] / scale[..., None]
        return moments.reshape(len(moments), -1)

    def guesses(self, standardised: Series) -> Guesses:
        return guesses.guesses(self.dynamics, standardised)

    def inspect(self, internal: Float[np.ndarray, "person internal"], standardised: Series) -> dict[int, Failure]:
        return checks.inspect(self.dynamics, internal, standardised, self.variables)

    def rescaling(self, answer_sd: np.ndarray, covariate_sd: np.ndarray) -> Affine:
        return scaling.rescaling(self, self._positions, answer_sd, covariate_sd)

    def quantities(self, kind: str, covariates: Float[np.ndarray, "term person"], steps: int = 0) -> Quantities:
        def grid(reported: np.ndarray) -> np.ndarray:
            values = np.zeros((*self._present.shape, *reported.shape[1:]))
            values[self._present] = reported
            return values

        return derived.quantities(kind, self.dynamics, self.variables, steps, covariates, grid)

    def meaning(self, label: Label) -> Hashable:
        return naming.meaning(label)

    def obstacle_to_nesting(self, wider: Model) -> str | None:
        if not isinstance(wider, BoundVAR):
            return "the models are of different families"
        if self.options.form != wider.options.form:
            return "the forms differ"
        if self.options.initial != wider.options.initial:
            return "the starts differ"
        table = self.table
        rows = np.array([label.block.startswith("innovation") for label in table.labels])
        # Covariances that are neither moderated nor constrained are the same model under either link.
        unrestricted = (
            rows.sum()
            == len(np.unique(self.dynamics.cells.index.innovation))
            == np.isin(table.leaders, np.flatnonzero(rows)).sum()
        )
        if self.dynamics.link != wider.dynamics.link and (self.dynamics.acting[2] or not unrestricted):
            return "the innovation links differ"
        return None if table.lies_within(wider.table, self.meaning) else "neither model contains the other"
