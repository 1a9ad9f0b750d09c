"""Exact diffuse starts, by generalised least squares (the augmented filter of de Jong, 1991).

Write the first state as its known part plus `diffuse @ level`. Every mean that the filter or smoother gives is affine
in `level`, and no covariance depends on it. Forward differentiation therefore yields the regressors of `level`
exactly, and no large stand-in variance is needed.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fmtsa_jax.engine.recursion import Answers, run
from fmtsa_jax.engine.system import Gaussian, System


def pinned(system: System, level: Float[Array, " direction"]) -> System:
    """The system with its diffuse directions set to `level`."""
    assert system.diffuse is not None and system.occasions.state_intercept is not None
    intercept = system.occasions.state_intercept.at[0].add(system.diffuse @ level)
    return System(system.occasions._replace(state_intercept=intercept), system.start)


def evidence(system: System, answers: Answers) -> tuple[Float[Array, "time direction"], Float[Array, "time d d"]]:
    """The score and the information about the level, from the rows up to each time."""
    assert system.diffuse is not None

    def whitened_errors(level: Array) -> tuple[Array, Array]:
        mean, cov = run(pinned(system, level), answers).expected
        both = answers.answered[:, :, None] & answers.answered[:, None]
        factor = jnp.linalg.cholesky(jnp.where(both, cov, jnp.eye(cov.shape[1], dtype=cov.dtype)[None]))
        error = jnp.where(answers.answered, answers.values - mean, 0)
        white = jax.scipy.linalg.solve_triangular(factor, error[..., None], lower=True)[..., 0]
        return white, white

    slopes, white = jax.jacfwd(whitened_errors, has_aux=True)(jnp.zeros_like(system.diffuse[0]))
    return -jnp.einsum("tid,ti->td", slopes, white).cumsum(0), (slopes.mT @ slopes).cumsum(0)


def posterior(score: Float[Array, " direction"], information: Float[Array, "direction direction"]) -> Gaussian:
    """The level given some evidence; NaN while the evidence leaves a direction undetermined."""
    scale = jnp.sqrt(jnp.where(information.diagonal() > 0, information.diagonal(), 1))
    smallest = jnp.linalg.eigvalsh(jax.lax.stop_gradient(information / jnp.outer(scale, scale)))[0]
    determined = smallest > 100 * jnp.finfo(information.dtype).eps
    cov = jnp.linalg.inv(jnp.where(determined, information, jnp.eye(len(score), dtype=score.dtype)))
    return Gaussian(jnp.where(determined, cov @ score, jnp.nan), jnp.where(determined, cov, jnp.nan))


def average(moments: Callable[[System], Gaussian], system: System, level: Gaussian) -> Gaussian:
    """Averages a series of moments over the level, whose distribution has a time axis too."""
    assert system.diffuse is not None

    def means(value: Array) -> tuple[Array, Gaussian]:
        given = moments(pinned(system, value))
        return given.mean, given

    slopes, at_zero = jax.jacfwd(means, has_aux=True)(jnp.zeros_like(system.diffuse[0]))
    return Gaussian(
        at_zero.mean + (slopes @ level.mean[..., None])[..., 0], at_zero.cov + slopes @ level.cov @ slopes.mT
    )
