"""The covariance of the estimates, from how far each block of answers moves them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.engine.lanes import AnyArray, namespace
from fmtsa_jax.estimation.calibration.blocks import Merged, inverse
from fmtsa_jax.estimation.calibration.restricted import MOST_BASE_BLOCKS, RestrictedFits


class Errors(NamedTuple):
    """In the user's units.

    Attributes:
        shift: What the estimates of (co)variances lack because means and lags were fitted to the same answers.
        root: Its product with its transpose is the jackknife's covariance.
        noise: A normal deviate that is large if the items hold measurement error that the model lacks.
    """

    shift: Float[AnyArray, "person row"]
    root: Float[AnyArray, "person row column"]
    df: Float[AnyArray, " person"]
    noise: Float[AnyArray, " person"]


def jackknife(restricted: RestrictedFits) -> Errors:
    """Leaves out one block at a time, by one scoring step."""
    refit, xp, counts = restricted.refit, namespace(restricted.point), restricted.base_counts
    blocks, reml_score, extra, personal = restricted.sums(restricted.point, refit.everyone, reml_score=True)
    cov = inverse(blocks.information.sum(1), refit.bounded)
    most = max(MOST_BASE_BLOCKS, counts.max()) if xp is np else MOST_BASE_BLOCKS

    def left_out(own: Merged, cov: AnyArray) -> Float[AnyArray, "problem block free"]:
        moves = (own.unabsorbed(own.score, cov, 1) @ cov * xp.sqrt(1 - 1 / own.count)[:, None, None])[:, :most]
        return xp.pad(moves, [(0, 0), (0, most - moves.shape[1]), (0, 0)])

    moves = _triangular(xp.nan_to_num(blocks.map_merged(left_out, counts, cov) @ restricted.axes.mT))
    reported = refit.objective.coordinates.reported.matrix
    root = refit.by_person(reported[..., refit.own :] @ moves)
    if personal is not None:
        root = np.concatenate([reported[..., : refit.own] @ _triangular(personal.mT), root], 2)
    shift = (reported[..., refit.own :] @ restricted.axes @ cov @ reml_score[..., None])[..., 0]
    unexplained = extra[:, -1] - xp.einsum("pi,pij,pj->p", extra[:, 1:-1], cov, extra[:, 1:-1])
    noise = extra[:, 0] / xp.sqrt(unexplained) if restricted.model.dynamics.memory else xp.full(len(cov), np.nan)
    df = xp.where(xp.isfinite(cov).all((1, 2)), counts - 1.0, np.nan)
    return Errors(refit.by_person(shift), root, refit.by_person(df), refit.by_person(noise))


def _triangular(moves: Float[AnyArray, "problem block free"]) -> Float[AnyArray, "problem free column"]:
    """Another root of the same covariance. It may be saved without the data, of which the moves themselves tell."""
    return namespace(moves).linalg.qr(moves, mode="r").mT
