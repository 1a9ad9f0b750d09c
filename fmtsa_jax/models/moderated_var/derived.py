"""The network at given moderator values."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.models.moderated_var import links
from fmtsa_jax.models.moderated_var.dynamics import VarDynamics
from fmtsa_jax.models.moderated_var.naming import cell_labels


def labels(dynamics: VarDynamics, variables: Sequence[str]) -> tuple[Label, ...]:
    implied = [Label("mean", name) for name in variables if dynamics.form == "intercept"]
    return (*implied, *cell_labels(variables, dynamics.cells, dynamics.form, "linear"))


def quantities(
    dynamics: VarDynamics, values: Float[np.ndarray, "cell point person"]
) -> Float[np.ndarray, "quantity point person"]:
    items, blocks = dynamics.items, dynamics.cells.blocks(values)
    cov = links.covariance(dynamics.link, blocks.innovation)
    definite = np.linalg.eigvalsh(_lanes_first(np.nan_to_num(cov[:, :, 0], posinf=0, neginf=0)))[:, 0] > 0
    values = values.copy()
    values[dynamics.cells.index.innovation] = np.where(definite, cov, np.nan)
    if dynamics.form == "mean":
        return values
    companion = np.tile(np.eye(dynamics.states, k=-items), (values.shape[2], 1, 1))
    companion[:, :items] = _lanes_first(blocks.lag[:, :, 0])
    stable = abs(np.linalg.eigvals(companion)).max(1) < 1
    carried = _lanes_first(blocks.lag.reshape(items, -1, items, *values.shape[1:]).sum(1) * stable)
    mean = np.linalg.solve(np.eye(items) - carried, _lanes_first(blocks.level[:, None]))[..., 0]
    return np.concatenate([np.where(stable, np.moveaxis(mean, -1, 0), np.nan), values])


def _lanes_first(matrix: np.ndarray) -> np.ndarray:
    return np.moveaxis(matrix, (0, 1), (-2, -1))
