"""Draws diaries from given parameter values."""

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.data import Diary, columns
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation import draws
from fmtsa_jax.estimation.series import Units
from fmtsa_jax.estimation.systems import Systems
from fmtsa_jax.models.moderated_var.bound import BoundVAR
from fmtsa_jax.results import tables
from fmtsa_jax.results.sample import Sample

if TYPE_CHECKING:
    from fmtsa_jax.models.moderated_var.model import ModeratedVAR


def simulate(
    options: "ModeratedVAR", parameters: Mapping[str, float] | pd.DataFrame, design: Diary, compliance: float, seed: int
) -> Diary:
    if not 0 < compliance <= 1:
        raise InputError(f"compliance={compliance!r} must be above 0 and at most 1.")
    present = {columns.fold(name) for name in design.columns}
    design = design.with_numbers(
        {name: np.where(design.present, 0.0, np.nan) for name in options.variables if columns.fold(name) not in present}
    )
    model, sample = options.bind(design)
    series, people = sample.series, len(sample.people)
    values = _values(model, sample, parameters)
    as_given = Units(
        *(np.full((len(rows), people), unit) for rows in (series.answers, series.covariates) for unit in (0.0, 1.0))
    )
    systems, seeds = Systems(model, series, as_given), draws.person_seeds(sample.people, seed)
    # A process without a stationary distribution starts from zero.
    answers = systems.simulated(values, seeds, np.zeros_like(systems.constants))
    broken = series.people.total(~np.isfinite(answers) & series.answered).any(0) & np.isfinite(values).all(1)
    if broken.any():
        raise InputError(
            f"These values cannot generate data for person {sample.people[broken.argmax()]}: the innovation covariance "
            "is not positive definite at some moderator value, the process explodes, or a moderator has no values."
        )
    skipped = draws.Streams(seeds).draw("random", series.people.counts) >= compliance
    emptied = [moderator.column for moderator in sample.moderators if compliance < 1]
    return design.with_numbers(
        dict(zip(options.variables, answers, strict=True)), f"Simulated {', '.join(options.variables)}."
    ).emptied([*options.variables, *emptied], skipped)


def _values(
    model: BoundVAR, sample: Sample, parameters: Mapping[str, float] | pd.DataFrame
) -> Float[np.ndarray, "person row"]:
    table = model.table
    if isinstance(parameters, pd.DataFrame):
        return tables.values_from(parameters, table.labels, sample.people)
    values = np.array(
        [
            float(row.block in ("innovation", "error") and row.outcome == row.predictor and row.moderator is None)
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
    return np.tile(np.where(table.source < 0, table.fixed, values), (len(sample.people), 1))
