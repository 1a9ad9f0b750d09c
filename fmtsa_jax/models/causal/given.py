"""Coefficients that the user supplies: for true effects, and for simulated series."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.time_varying.design import NOISE, Structure
from fmtsa_jax.models.causal.fitting import EquationFit, Person
from fmtsa_jax.models.causal.options import CausalOptions
from fmtsa_jax.models.causal.recursion import Trajectory

Coefficients = Mapping[str, Mapping[str, Any]]
Policy = Callable[[Mapping[str, np.ndarray]], Any]


def paths(model: CausalOptions, coefficients: Coefficients, length: int) -> list[Float[np.ndarray, "term+1 row"]]:
    """Unlisted coefficients are 0, and unlisted noise variances 1."""
    if not isinstance(coefficients, Mapping) or not all(isinstance(terms, Mapping) for terms in coefficients.values()):
        raise InputError("Give coefficients as {equation: {term: a number, or one per occasion}}.")
    results = {equation.name: np.zeros((len(equation.names), length)) for equation in model.equations}
    for result in results.values():
        result[NOISE] = 1
    for name, terms in coefficients.items():
        equation = model.equations[list(results).index(columns.find(name, results))]
        for term_name, value in terms.items():
            values = pd.to_numeric(pd.Series(columns.as_list(value)), errors="coerce").to_numpy(float)
            index = equation.index(term_name)
            if not np.isfinite(values).all() or 1 != len(values) < length or (index == NOISE and (values < 0).any()):
                raise InputError(f"{term_name!r} needs a valid number, or one for each of the {length:,} occasions.")
            results[equation.name][index] = values[:length]
    return list(results.values())


def as_fits(model: CausalOptions, coefficients: Coefficients, length: int) -> tuple[EquationFit, ...]:
    fits = []
    for path in paths(model, coefficients, length):
        steps = {term: (np.flatnonzero(np.diff(path[term])) + 1).tolist() for term in range(NOISE, len(path) - 1)}
        walks = frozenset(term for term, rows in steps.items() if len(rows) > length / 2 and term != NOISE)
        changes = frozenset((term, row) for term, rows in steps.items() if term not in walks for row in rows)
        fits.append(
            EquationFit("given", "", 0, structure=Structure(walks, changes), paths=np.stack([path, np.nan * path]))
        )
    return tuple(fits)


def draw(
    model: CausalOptions,
    coefficients: Coefficients,
    policies: Mapping[int, Policy],
    people: list[Person],
    seeds: np.ndarray,
) -> list[Float[np.ndarray, "variable row"]]:
    """Everyone's series, side by side. The past before the first row, and before a break, is zero."""
    size, length, exposures = len(model.variables), max(len(person.position) for person in people), len(model.exposures)
    values = np.zeros((length, size, len(people)))
    shocks, chances = np.zeros((2, length, size, len(people)))
    opens = np.zeros((length, len(people)), bool)
    for who, (person, seed) in enumerate(zip(people, seeds, strict=True)):
        rows, (normal, uniform) = len(person.position), np.random.default_rng(seed).spawn(2)
        values[:rows, :, who], opens[:rows, who] = person.values.T, person.position == 0
        shocks[:rows, :, who] = normal.standard_normal((rows, size))
        chances[:rows, :, who] = uniform.random((rows, size))
    trajectory = Trajectory(
        model.equations, [path[..., None] for path in paths(model, coefficients, length)], np.zeros(1, int), past={}
    )
    for row in range(length):
        trajectory.values = (
            {key: value * ~opens[row] for key, value in trajectory.values.items()}
            if opens[row].any()
            else trajectory.values
        )
        trajectory.observe({variable: values[row, variable] for variable in range(model.modelled.stop, size)})
        for exposure, policy in policies.items():
            values[row, exposure] = chances[row, exposure] < trajectory.choose(policy, model.visible)
        trajectory.advance(dict(enumerate(values[row, :exposures])), list(shocks[row, exposures:]))
        values[row, model.modelled] = [trajectory.values[equation.variable, row][0] for equation in model.equations]
    return [values[: len(person.position), :, who].T for who, person in enumerate(people)]
