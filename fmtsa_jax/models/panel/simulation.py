"""Draws panels from given parameter values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from fmtsa_jax import engine
from fmtsa_jax.data import Diary
from fmtsa_jax.engine import panel
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation import device, draws
from fmtsa_jax.models import simulation
from fmtsa_jax.models.panel.layout import PanelLabel
from fmtsa_jax.results import tables

if TYPE_CHECKING:
    from fmtsa_jax.models.panel.riclpm import RICLPM


def simulate(
    options: "RICLPM", parameters: Mapping[str, float] | pd.DataFrame, design: Diary, compliance: float, seed: int
) -> Diary:
    design = simulation.with_places(design, options.variables, compliance)
    data, grid = options.panel(design), design.grid
    model, seeds = options.bind(data.structure), draws.person_seeds(grid.people, seed)
    if isinstance(parameters, pd.DataFrame):
        named = tables.named_estimates(parameters, PanelLabel)
        if parameters["estimate"].isna().any():
            raise InputError("The table of parameters has missing estimates.")
        parameters = {name: value for name, value in named.items() if (model.table.source[model.rows(name)] >= 0).all()}
    groups = model.waves(simulation.named_values(model, parameters))
    waves = (np.stack(parts, -1)[..., data.group] for parts in zip(*groups, strict=True))
    covariates = np.broadcast_to(data.covariates, (len(data.covariates), *data.answers.shape[1:]))
    drawn = device.call(
        _draw, (), seeds[data.kept], np.insert(covariates, 0, 1, axis=0).transpose(2, 0, 1), *waves
    ).transpose(1, 2, 0)
    if not np.isfinite(drawn).all():
        raise InputError("These values cannot generate data: a covariance matrix is not positive semidefinite.")
    whole = np.full((len(drawn), len(grid.people), drawn.shape[2] + 1), np.nan)
    whole[:, data.kept, :-1] = np.where(np.isnan(data.answers), np.nan, drawn)
    answers = whole[:, grid.person, np.clip(grid.occasion - data.structure.waves[0], -1, drawn.shape[2])]
    return simulation.filled(design, options.variables, answers, (), seeds, compliance)


def _draw(seeds: Array, design: Array, *waves: Any) -> Array:
    keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
    return engine.simulate(keys, panel.system(panel.Waves(*waves), design), len(design)).answers
