"""Draws diaries from given parameter values."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.data import Diary, columns
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation import draws
from fmtsa_jax.estimation.model import Estimable, Model
from fmtsa_jax.estimation.series import Units
from fmtsa_jax.estimation.systems import Systems
from fmtsa_jax.results import tables
from fmtsa_jax.results.sample import Sample, require_diary

if TYPE_CHECKING:
    from fmtsa_jax.models.series_model import SeriesModel


def simulate(
    options: "SeriesModel", parameters: Mapping[str, float] | pd.DataFrame, design: Diary, compliance: float, seed: int
) -> Diary:
    design = with_places(design, options.variables, compliance)
    model, sample = options.bind(design)
    series, people = sample.series, len(sample.people)
    values = _values(model, sample, parameters)
    as_given = Units(
        *(np.full((len(rows), people), unit) for rows in (series.answers, series.covariates) for unit in (0.0, 1.0))
    )
    systems, seeds = Systems(model, series, as_given), draws.person_seeds(sample.people, seed)
    # A network without a stationary distribution starts from zero. A user's model needs its constants, the units.
    answers = systems.simulated(values, seeds, systems.constants * (not model.nodes))
    broken = series.people.total(~np.isfinite(answers) & series.answered).any(0) & np.isfinite(values).all(1)
    if broken.any():
        raise InputError(
            f"These values cannot generate data for person {sample.people[broken.argmax()]}: the innovation covariance "
            "is not positive definite at some moderator value, the process explodes, or a moderator has no values."
        )
    return filled(
        design, options.variables, answers, [moderator.column for moderator in sample.moderators], seeds, compliance
    )


def require_compliance(compliance: float) -> None:
    if not isinstance(compliance, Real) or not 0 < float(compliance) <= 1:
        raise InputError(f"compliance={compliance!r} must be above 0 and at most 1.")


def with_places(design: Diary, variables: Sequence[str], compliance: float) -> Diary:
    """The design with a column for each variable, empty where nothing is to be drawn."""
    require_compliance(compliance)
    present = {columns.fold(name) for name in require_diary(design).columns}
    return design.with_numbers(
        {name: np.where(design.present, 0.0, np.nan) for name in variables if columns.fold(name) not in present}
    )


def filled(
    design: Diary,
    variables: Sequence[str],
    answers: np.ndarray,
    moderators: Sequence[str],
    seeds: draws.Seeds,
    compliance: float,
) -> Diary:
    skipped = draws.Streams(seeds).draw("random", design.grid.lengths) >= compliance
    whole = design.with_numbers(dict(zip(variables, answers, strict=True)), f"Simulated {', '.join(variables)}.")
    return whole.emptied([*variables, *(moderators if compliance < 1 else ())], skipped)


def _values(
    model: Model, sample: Sample, parameters: Mapping[str, float] | pd.DataFrame
) -> Float[np.ndarray, "person row"]:
    if isinstance(parameters, pd.DataFrame):
        return tables.values_from(parameters, model.table.labels, sample.people)
    return np.tile(named_values(model, parameters), (len(sample.people), 1))


def named_values(model: Estimable, parameters: Mapping[str, float]) -> Float[np.ndarray, " row"]:
    """Unnamed variances and loadings are 1, and all else is 0."""
    table = model.table
    values = np.array(
        [
            float(
                row.block == "loading"
                or (
                    row.block in ("innovation", "error", "initial", "between")
                    and row.outcome == row.predictor
                    and row.moderator is None
                )
            )
            for row in table.labels
        ]
    )
    for name, value in parameters.items():
        rows = model.rows(name)
        if (table.source[rows] < 0).any() or not isinstance(value, Real) or not np.isfinite(float(value)):
            raise InputError(
                f"{name!r} cannot be given the value {value!r}; it must be a finite number, and not fixed by the model."
            )
        values[np.isin(table.source, table.source[rows])] = value
    return np.where(table.source < 0, table.fixed, values)
