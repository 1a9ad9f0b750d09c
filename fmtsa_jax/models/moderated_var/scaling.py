"""How parameters change when the variables and the moderators are standardised."""

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.model import Estimable
from fmtsa_jax.estimation.parameters import Affine
from fmtsa_jax.estimation.series import Units
from fmtsa_jax.models.moderated_var.dynamics import VarDynamics


def to_internal(dynamics: VarDynamics, positions: np.ndarray, units: Units) -> Affine:
    """From the table's rows, which lie at `positions` of the grid of terms by cells, to the standardised grid."""
    people, size = units.answer_scale.shape[1], len(dynamics.cells)
    cells, shift = _cell_map(dynamics, units.answer_centre.T, units.answer_scale.T)
    term, cell = np.divmod(positions, size)
    matrix = term_map(units)[:, :, None, term] * cells[:, None, :, cell]
    return Affine(matrix.reshape(people, -1, len(positions)), np.pad(shift, [(0, 0), (0, size * dynamics.covariates)]))


def rescaling(model: Estimable, positions: np.ndarray, answer_sd: np.ndarray, covariate_sd: np.ndarray) -> Affine:
    """For columns divided by these SDs and not centred. The table's rows lie at `positions` of the internal values."""
    matrix, offset = model.to_internal(Units(0 * answer_sd, answer_sd, 0 * covariate_sd, covariate_sd))
    return Affine(matrix[:, positions], offset[:, positions])


def term_map(units: Units) -> Float[np.ndarray, "person term term"]:
    """base + slope x = (base + slope centre) + (slope scale) z"""
    scale = np.insert(units.covariate_scale, 0, 1, axis=0).T
    terms = np.eye(scale.shape[1]) * scale[:, None]
    terms[:, 0, 1:] = units.covariate_centre.T
    return terms


def _cell_map(
    dynamics: VarDynamics, centre: Float[np.ndarray, "person item"], scale: Float[np.ndarray, "person item"]
) -> tuple[Float[np.ndarray, "person cell cell"], Float[np.ndarray, "person cell"]]:
    index, lags = dynamics.cells.index, dynamics.cells.lags
    factor, shift = np.ones((len(scale), len(dynamics.cells))), np.zeros((len(scale), len(dynamics.cells)))
    factor[:, index.level], shift[:, index.level] = 1 / scale, -centre / scale
    factor[:, index.lag] = np.tile(scale, lags)[:, None] / scale[..., None]
    factor[:, index.error] = scale[:, : len(index.error)] ** -2
    if dynamics.link == "linear":
        factor[:, index.innovation] = 1 / (scale[:, None] * scale[..., None])
    else:
        shift[:, index.innovation.diagonal()] = -np.log(scale)
    matrix = factor[:, None] * np.eye(factor.shape[1])
    if dynamics.form == "intercept":  # centring the predictors moves their effect into the intercept
        matrix[:, index.level[:, None], index.lag] = np.tile(centre, lags)[:, None] / scale[..., None]
    return matrix, shift
