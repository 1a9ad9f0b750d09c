"""Draws a tile of replications from any family of model, and names its true values."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fmtsa_jax.data import Diary
from fmtsa_jax.models.model import Model
from fmtsa_jax.models.naming import Names
from fmtsa_jax.studies.design import Design


class Cell(NamedTuple):
    """One condition. Its seed depends on its values, not on its place among the others."""

    design: Design
    parameters: Mapping[str, float]
    seed: int


class _Generators(Sequence[np.random.Generator]):
    """One for each replication. Making it takes longer than a GPU's fit, so that waits until a design needs it."""

    def __init__(self, seed: int, numbers: range) -> None:
        self._seed, self._numbers = seed, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        return self._made[index]

    @cached_property
    def _made(self) -> list[np.random.Generator]:
        return [np.random.default_rng([self._seed, number]) for number in self._numbers]


def draw(model: Model, cell: Cell, first: int, count: int) -> Diary:
    """A replication's data depend on its number alone. Its people follow those of the one before."""
    design, generators = cell.design, _Generators(cell.seed, range(first, first + count))
    diary = model.drawn(cell.parameters, design.diary(first, generators), generators, cell.seed)
    steady = [name for name, process in design.moderators.items() if process.get("per") == "person"]
    skipped = design.skipped(generators)
    return diary if skipped is None else diary.emptied([name for name in diary.columns if name not in steady], skipped)


def truth(model: Model, cell: Cell, diary: Diary, targets: Sequence[str]) -> dict[str, float]:
    """The values of the `targets`, under the names that fits give them; of every parameter if there are none."""
    labels, values, free = model.truth(cell.parameters, diary)
    names, exact = Names(labels), {label.name.casefold(): [row] for row, label in enumerate(labels)}
    return {
        labels[row].name: float(values[row])
        for row in [row for name in targets for row in exact.get(name.casefold()) or names[name]] or free
    }
