"""Regressions in which some coefficients follow random walks, many side by side.

Only the walks are states, and they start at zero. Every level (a constant, a period's value, a walk's start) is a
column of the design with a diffuse coefficient. The filter is linear in the data, so it whitens all columns at once,
in lanes that share one covariance recursion; generalised least squares does the rest (de Jong, 1991).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fmtsa_jax.engine.lanes import diagonal, identity
from fmtsa_jax.engine.recursion import Answers, Pass, run
from fmtsa_jax.engine.smoothing import corrected, state_scores
from fmtsa_jax.engine.system import Gaussian, Occasion, System


class Whitened(NamedTuple):
    """With V the covariance of the outcome given the levels, and c a walk's regressor from some row on:

    Attributes:
        gram: columns' V^-1 columns.
        walks: The smoothed walks, if a column were the outcome.
        score: c' V^-1 columns.
        information: c' V^-1 c.
    """

    gram: Float[Array, "lane column column"]
    walks: Float[Array, "lane time walk column"]
    walk_cov: Float[Array, "lane time walk walk"]
    score: Float[Array, "lane time walk column"]
    information: Float[Array, "lane time walk"]


def loglik_and_gradient(
    drift: Float[Array, "lane walk"],
    noise: Float[Array, "lane time"],
    loadings: Float[Array, "lane walk time"],
    columns: Float[Array, "lane column time"],
    usable: Bool[Array, "lane time"],
) -> tuple[Float[Array, " lane"], tuple[Array, Array]]:
    """The diffuse log-likelihood, and its gradient in the variances. The outcome is the last column; zero ones pad."""
    padding = jax.vmap(jnp.diag)(~columns.any(2))

    def total(drift: Array, noise: Array) -> tuple[Array, Array]:
        system, answers = _system(drift, noise, loadings, columns, usable)
        gram, variances = _gram(run(system, answers), answers)
        pivots = jnp.linalg.cholesky(gram + padding).diagonal(axis1=1, axis2=2)
        per_row = jnp.where(usable.T, jnp.log(2 * math.pi * variances), 0).sum(0)
        loglik = -(per_row + pivots[:, -1] ** 2) / 2 - jnp.log(pivots[:, :-1]).sum(1)
        return loglik.sum(), loglik

    gradient, loglik = jax.grad(total, (0, 1), has_aux=True)(drift, noise)
    return loglik, gradient


def whiten(drift: Array, noise: Array, loadings: Array, columns: Array, usable: Array) -> Whitened:
    system, answers = _system(drift, noise, loadings, columns, usable)
    result, score, curvature = state_scores(system, answers)
    mean, cov = jax.vmap(corrected)(result.predicted, score, curvature)
    by_lane = (
        jnp.moveaxis(array, -1, 0) for array in (mean, cov[..., 0, :], score, jax.vmap(diagonal)(curvature)[..., 0, :])
    )
    return Whitened(_gram(result, answers)[0], *by_lane)


def _system(drift: Array, noise: Array, loadings: Array, columns: Array, usable: Array) -> tuple[System, Answers]:
    """The lanes are (column, regression)."""
    (lanes, walks, length), count = loadings.shape, columns.shape[1]
    start = Gaussian(jnp.zeros((walks, count, lanes), noise.dtype), jnp.zeros((walks, walks, 1, lanes), noise.dtype))
    unit = identity(walks, walks, start.cov)
    occasions = Occasion(
        transition=jnp.broadcast_to(unit, (length, *unit.shape)),
        innovation_cov=jnp.broadcast_to(unit * drift.T[None, :, None], (length, *start.cov.shape)),
        state_intercept=jnp.broadcast_to(start.mean, (length, *start.mean.shape)),
        loading=loadings.T[:, None, :, None],
        error_cov=noise.T[:, None, None, None],
    )
    return System(occasions, start), Answers(columns.T[:, None], usable.T[:, None, None])


def _gram(result: Pass, answers: Answers) -> tuple[Float[Array, "lane column column"], Float[Array, "time lane"]]:
    variances = result.expected.cov[:, 0, 0]
    white = (answers.values - result.expected.mean)[:, 0] * (answers.answered[:, 0] / jnp.sqrt(variances))
    return jnp.einsum("tcl,tdl->lcd", white, white), variances[:, 0]
