"""Functions of the parameters, and their standard errors."""

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.estimates import Estimates, standard_errors
from fmtsa_jax.estimation.model import Quantities

_STEP = 1e-4  # in standard errors
_CELLS = 2**20


def plug_in(quantities: Quantities, estimates: Estimates) -> Float[np.ndarray, "fitted quantity"]:
    """The function at the estimates of the people who have any."""
    fitted = estimates.fitted
    with np.errstate(all="ignore"):
        return quantities.compute(estimates.values[fitted].T[:, None], fitted)[:, 0].T


def with_errors(quantities: Quantities | None, estimates: Estimates) -> Float[np.ndarray, "2 person quantity"]:
    """Values and standard errors of `quantities`, or of the parameters themselves."""
    if quantities is None:
        return np.stack([estimates.values, standard_errors(estimates.root)])
    return np.stack(delta_method(quantities, estimates))


def delta_method(
    quantities: Quantities, estimates: Estimates
) -> tuple[Float[np.ndarray, "person quantity"], Float[np.ndarray, "person quantity"]]:
    """Values and standard errors, from central differences along the columns of each person's covariance root."""
    count, rows, free = estimates.root.shape
    values, errors = np.full((2, count, len(quantities.labels)), np.nan)
    fitted = estimates.fitted

    def differentiate(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        people = fitted[chunk]
        moves = _STEP * estimates.root[people].transpose(1, 2, 0)
        still = np.zeros((rows, 1, len(people)))
        result = quantities.compute(
            estimates.values[people].T[:, None] + np.concatenate([still, moves, -moves], 1), people
        )
        slopes = (result[:, 1 : free + 1] - result[:, free + 1 :]) / (2 * _STEP)
        return result[:, 0].T, standard_errors(slopes.transpose(2, 0, 1))

    sizes = np.full(len(fitted), (2 * free + 1) * max(rows, len(quantities.labels)))
    for chunk, result in parallel.map_chunks(differentiate, parallel.split(sizes, _CELLS, len(fitted))):
        values[fitted[chunk]], errors[fitted[chunk]] = result
    return values, errors
