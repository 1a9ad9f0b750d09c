"""mlVAR's contemporaneous and between-person networks, as partial correlations with standard errors."""

import numpy as np
from jaxtyping import Float

from fmtsa_jax.models.multilevel.mlvar.products import others
from fmtsa_jax.results.networks import from_precision

Edges = Float[np.ndarray, "2 ... pair"]


def precision(slopes: Float[np.ndarray, "... item other"], variances: Float[np.ndarray, " item"]) -> np.ndarray:
    """From each variable's regression on the others: made symmetric, and repaired as mlVAR does if indefinite."""
    matrix = (np.eye(len(variances)) - _square(slopes)) / variances[:, None]
    matrix = (matrix + matrix.mT) / 2
    least = np.linalg.eigvalsh(matrix)[..., :1, None]
    return np.where(least < 0, matrix - least * np.eye(len(variances)) + 0.001, matrix)


def from_regressions(repaired: np.ndarray, errors: np.ndarray, variances: np.ndarray) -> Edges:
    """An edge's two regressions use the same data, so its error is the average of theirs."""
    scaled = _square(errors) * np.sqrt(variances / variances[:, None])
    return np.stack([from_precision(repaired), (scaled + scaled.mT)[..., *np.tril_indices(len(variances), -1)] / 2])


def sample_cov(gram: Float[np.ndarray, "... 1+item 1+item"]) -> Float[np.ndarray, "... item item"]:
    rows = gram[..., :1, :1]
    return (gram[..., 1:, 1:] - gram[..., 1:, :1] * gram[..., :1, 1:] / rows) / np.maximum(rows - 1, 1)


def _square(values: Float[np.ndarray, "... item other"]) -> Float[np.ndarray, "... item item"]:
    size = values.shape[-2]
    matrix = np.zeros((*values.shape[:-1], size))
    matrix[..., np.arange(size)[:, None], others(size)] = values
    return matrix
