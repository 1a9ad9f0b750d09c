"""The covariance of the estimates, from how far each block of answers moves them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.calibration.blocks import inverse
from fmtsa_jax.estimation.calibration.restricted import MOST_BASE_BLOCKS, RestrictedFits


class Errors(NamedTuple):
    """In the user's units.

    Attributes:
        shift: What the estimates of (co)variances lack because means and lags were fitted to the same answers.
        root: Its product with its transpose is the jackknife's covariance.
        noise: A normal deviate that is large if the items hold measurement error that the model lacks.
    """

    shift: Float[np.ndarray, "person row"]
    root: Float[np.ndarray, "person row column"]
    df: Float[np.ndarray, " person"]
    noise: Float[np.ndarray, " person"]


def jackknife(restricted: RestrictedFits) -> Errors:
    """Leaves out one block at a time, by one scoring step."""
    refit, everyone = restricted.refit, np.arange(len(restricted.point))
    blocks, reml_score, extra, personal = restricted.sums(restricted.point, everyone, reml_score=True)
    cov = inverse(blocks.information.sum(1), refit.bounded)
    moves = np.zeros((len(cov), max(MOST_BASE_BLOCKS, restricted.base_counts.max()), cov.shape[1]))
    for problems, own in blocks.merged(restricted.base_counts):
        count = own.score.shape[1]
        moves[problems, :count] = own.unabsorbed(own.score, cov[problems], 1) @ cov[problems] * np.sqrt(1 - 1 / count)
    moves = _triangular(np.nan_to_num(moves @ restricted.axes.mT))
    reported, owner = refit.objective.coordinates.reported.matrix, refit.members.owner()
    root = (reported[..., refit.own :] @ moves)[owner]
    if personal is not None:
        root = np.concatenate([reported[..., : refit.own] @ _triangular(personal.mT), root], 2)
    shift = (reported[..., refit.own :] @ restricted.axes @ cov @ reml_score[..., None])[..., 0]
    unexplained = extra[:, -1] - np.einsum("pi,pij,pj->p", extra[:, 1:-1], cov, extra[:, 1:-1])
    noise = extra[:, 0] / np.sqrt(unexplained) if restricted.model.dynamics.memory else np.full(len(cov), np.nan)
    df = np.where(np.isfinite(cov).all((1, 2)), restricted.base_counts - 1.0, np.nan)
    return Errors(shift[owner], root, df[owner], noise[owner])


def _triangular(moves: Float[np.ndarray, "problem block free"]) -> Float[np.ndarray, "problem free column"]:
    """Another root of the same covariance. It may be saved without the data, of which the moves themselves tell."""
    return np.asarray(np.linalg.qr(moves, mode="r")).mT
