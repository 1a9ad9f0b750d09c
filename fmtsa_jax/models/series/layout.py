"""Where a family's blocks lie in the parameter vector: a grid of terms (the base, then each moderator's) by cells."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.engine.lanes import AnyArray, namespace, pad
from fmtsa_jax.estimation.labels import Role, having
from fmtsa_jax.estimation.parameters import Affine
from fmtsa_jax.estimation.series import Units
from fmtsa_jax.models import naming
from fmtsa_jax.models.naming import BLOCKS, Selection
from fmtsa_jax.models.series import links
from fmtsa_jax.models.series.blocks import Block


class Packed(NamedTuple):
    """A block without its names, so that models which differ only in those share their compiled code."""

    name: str
    shape: tuple[int, ...]
    cells: tuple[int, ...]
    link: str
    acting: tuple[int, ...]

    def gathered(self, values: Float[AnyArray, " cell *lanes"]) -> AnyArray:
        return pad(values, len(values) + (-1 in self.cells))[np.array(self.cells, int).reshape(self.shape)]

    def linked(self, values: AnyArray) -> AnyArray:
        if self.link != "log_sd":
            return links.covariance(self.link, values)
        present = np.reshape(self.cells, self.shape + (1,) * (values.ndim - 2)) >= 0
        return namespace(values).exp(2 * values) * present.astype(values.dtype)


class Layout:
    """The grid is whole. `present` marks the entries that are rows of the table, and `positions` orders them.

    Args:
        units: For each name in a label, the observed column whose unit it has.
        means_apart: Whether the means' slopes are listed right after the means.
    """

    def __init__(
        self,
        blocks: Mapping[str, Block],
        units: Mapping[str, int],
        moderators: Sequence[Moderator],
        moderate: Selection = BLOCKS,
        means_apart: bool = False,
    ) -> None:
        self.blocks, self.units, self.moderators = blocks, units, moderators
        self.terms = tuple(term for moderator in moderators for term in moderator.terms)
        self.cells = [label for block in blocks.values() for label in block.labels]
        self.block_of = np.repeat(list(blocks), sizes := [len(block.labels) for block in blocks.values()])
        naming.require_size(len(self.cells) + len(self.terms) * len(movable := self._movable()))
        firsts = dict(zip(blocks, np.cumsum([0, *sizes]), strict=False))
        self.index = {name: np.where(one.places < 0, -1, one.places + firsts[name]) for name, one in blocks.items()}

        self.present = np.zeros((1 + len(self.terms), len(self.cells)), bool)
        self.present[:, movable] = naming.moderated_cells([self.cells[cell] for cell in movable], moderators, moderate)
        self.present[0] = True
        term, cell = np.nonzero(self.present)
        order = np.argsort(means_apart & (self.block_of[cell] != "mean"), kind="stable")
        self.term, self.cell, self.positions = term[order], cell[order], np.flatnonzero(self.present)[order]
        names = (None, *self.terms)
        self.labels = [
            self.cells[cell]._replace(moderator=names[term]) for term, cell in zip(self.term, self.cell, strict=True)
        ]

    @cached_property
    def acting(self) -> dict[str, tuple[int, ...]]:
        """The terms on which each block depends. On centred data, a moderated lag moves an intercept too."""
        moved = {name: self.block_of == name for name in self.blocks}
        if "intercept" in moved:
            moved["intercept"] |= having(self.cells, Role.EFFECT)
        return {name: tuple(np.flatnonzero(self.present[1:, own].any(1)).tolist()) for name, own in moved.items()}

    @cached_property
    def packed(self) -> tuple[Packed, ...]:
        return tuple(
            Packed(name, index.shape, tuple(index.ravel().tolist()), self.blocks[name].link, self.acting[name])
            for name, index in self.index.items()
        )

    @property
    def link(self) -> str:
        return self.blocks["innovation"].link if "innovation" in self.blocks else "linear"

    def arrays(
        self, reported: Float[np.ndarray, " row *lanes"], covariates: Float[np.ndarray, " term ..."]
    ) -> dict[str, np.ndarray]:
        """Each block at these values of the moderators, which broadcast against the lanes; with one axis of lanes."""
        grid = np.zeros((*self.present.shape, *reported.shape[1:]))
        grid[self.term, self.cell] = reported
        cells = (grid[0] + (grid[1:] * covariates[:, None]).sum(0)).reshape(len(self.cells), -1)
        return {block.name: block.linked(block.gathered(cells)) for block in self.packed}

    def to_internal(self, units: Units) -> Affine:
        """From the table's rows to the grid of the same model for standardised columns."""
        cells, shift = self._cell_map(units.answer_centre.T, units.answer_scale.T)
        # base + slope x = (base + slope centre) + (slope scale) z
        scale = np.insert(units.covariate_scale, 0, 1, axis=0).T
        terms = np.eye(scale.shape[1]) * scale[:, None]
        terms[:, 0, 1:] = units.covariate_centre.T
        matrix = terms[:, :, None, self.term] * cells[:, None, :, self.cell]
        offset = np.pad(shift, [(0, 0), (0, self.present[1:].size)])
        return Affine(matrix.reshape(len(matrix), -1, len(self.labels)), offset)

    def _cell_map(self, centre: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        to = [self.units[str(label.outcome)] for label in self.cells]
        of = [self.units[str(label.predictor or label.outcome)] for label in self.cells]
        level, slope = having(self.cells, Role.MEAN, Role.INTERCEPT), having(self.cells, Role.EFFECT, Role.LOADING)
        product, log_sd = having(self.cells, Role.VARIANCE, Role.COVARIANCE), having(self.cells, Role.LOG_SD)
        factor = np.select([level, slope, product], [1, scale[:, of], 1 / scale[:, of]], scale[:, to]) / scale[:, to]
        matrix = factor[:, None] * np.eye(len(self.cells))
        for cell in np.flatnonzero(having(self.cells, Role.INTERCEPT)):  # centring moves the effects into it
            own = having(self.cells, Role.EFFECT) & np.equal(to, to[cell])
            matrix[:, cell] += own * centre[:, of] / scale[:, to]
        return matrix, np.select([level, log_sd], [-centre[:, to] / scale[:, to], -np.log(scale[:, to])])

    def _movable(self) -> list[int]:
        owners = (self.blocks[name].moderated for name in self.block_of)
        return [cell for cell, (label, own) in enumerate(zip(self.cells, owners, strict=True)) if label.outcome in own]
