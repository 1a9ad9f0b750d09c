"""Draws a tile of replications from any family of model, and names its true values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fmtsa_jax.data import Diary
from fmtsa_jax.errors import InputError
from fmtsa_jax.models import DSEM, RICLPM, CausalModel, MultilevelVAR, simulation
from fmtsa_jax.models.causal import given
from fmtsa_jax.models.multilevel.dsem import simulation as populations
from fmtsa_jax.models.naming import Names
from fmtsa_jax.models.panel import simulation as panels
from fmtsa_jax.models.series_model import SeriesModel
from fmtsa_jax.studies.design import Design

Generating = SeriesModel | RICLPM | DSEM | MultilevelVAR | CausalModel


class Cell(NamedTuple):
    """One condition. Its seed depends on its values, not on its place among the others."""

    design: Design
    parameters: Mapping[str, float]
    seed: int


def draw(model: Generating, cell: Cell, first: int, count: int) -> Diary:
    """A replication's data depend on its number alone. Its people follow those of the one before."""
    design, generators = (
        cell.design,
        [np.random.default_rng([cell.seed, number]) for number in range(first, first + count)],
    )
    empty = design.diary(first, generators)
    if isinstance(model, RICLPM):  # a generator for each person would cost more than the fits
        noise = np.concatenate(
            [rng.standard_normal((1 + design.length, len(model.variables), design.people)) for rng in generators], 2
        )
        diary = panels.drawn(model, cell.parameters, simulation.with_places(empty, model.variables, 1), noise)
    else:
        diary = model.simulate(
            _nested(cell.parameters) if isinstance(model, CausalModel) else cell.parameters, empty, seed=cell.seed
        )
    steady = [name for name, process in design.moderators.items() if process.get("per") == "person"]
    skipped = design.skipped(generators)
    return diary if skipped is None else diary.emptied([name for name in diary.columns if name not in steady], skipped)


def truth(model: Generating, cell: Cell, diary: Diary, targets: Sequence[str]) -> dict[str, float]:
    """The values of the `targets`, under the names that fits give them; of every parameter if there are none."""
    if isinstance(model, CausalModel):
        paths = given.paths(model, _nested(cell.parameters), 1)
        named = {
            f"{one.name}: {term}": path[row, 0]
            for one, path in zip(model.equations, paths, strict=True)
            for row, term in enumerate(one.names[:-1])
        }
        if unknown := set(targets) - set(named):
            raise InputError(f"The model has no coefficient {unknown.pop()!r}. Choose from {list(named)}.")
        return {name: named[name] for name in targets or named}
    labels: Any
    if isinstance(model, DSEM | MultilevelVAR):
        bound = populations.bind(model if isinstance(model, DSEM) else DSEM(model.variables), diary)[0]
        labels, values = bound.population_labels, populations.population_values(bound, cell.parameters)
        free = [
            row
            for row, label in enumerate(labels)
            if label.block != "between_partial"
            and (row >= len(bound.within.table) or bound.within.table.source[row] >= 0)
        ]
    else:
        single: Any = (
            model.bind(model.panel(diary).structure) if isinstance(model, RICLPM) else model.generating().bind(diary)[0]
        )
        labels, values, free = (
            single.table.labels,
            simulation.named_values(single, cell.parameters),
            single.table.leaders,
        )
    names, exact = Names(labels), {label.name.casefold(): [row] for row, label in enumerate(labels)}
    return {
        labels[row].name: float(values[row])
        for row in [row for name in targets for row in exact.get(name.casefold()) or names[name]] or free
    }


def _nested(parameters: Mapping[str, float]) -> dict[str, dict[str, float]]:
    nested: dict[str, dict[str, float]] = {}
    for name, value in parameters.items():
        equation, colon, term = name.partition(":")
        if not colon:
            raise InputError(f"A causal coefficient is named like 'mood: texts[-1]', not {name!r}.")
        nested.setdefault(equation.strip(), {})[term.strip()] = value
    return nested
