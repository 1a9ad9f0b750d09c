"""Thousands of logistic lasso paths on one table, side by side. They differ only in the weights of its rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from fmtsa_jax.engine.lanes import outer, pad
from fmtsa_jax.estimation import device, parallel

_SWEEPS, _MOST_STEPS = 3, 200


def paths(
    predictors: Float[np.ndarray, "row column"],
    outcome: Real[np.ndarray, " row"],
    weights: Float[np.ndarray, "row lane"],
    held_out: Float[np.ndarray, "row lane"],
    penalties: Float[np.ndarray, "step lane"],
    tolerance: float = 1e-6,
) -> tuple[Float[np.ndarray, "step column lane"], Float[np.ndarray, "step lane"]]:
    """The coefficients at each penalty, largest first, and the deviance of the held-out rows.

    As in glmnet, the objective is the mean of minus the log-likelihood, plus the penalty times the sum of the
    coefficients' sizes in the weighted SDs of their columns.
    """
    (rows, size), lanes, width = predictors.shape, weights.shape[1], device.budget().tile_cells // 2
    padded = device.round_up(rows, 64, 2)
    table = pad(predictors, padded, -(-size // 2) * 2), pad(outcome, padded)

    def tile(first: int) -> Any:
        part = np.minimum(np.arange(first, first + width), lanes - 1)
        own = pad(weights[:, part], padded), pad(held_out[:, part], padded), penalties[:, part]
        return device.call(_paths, (), *table, *own, np.float64(tolerance))

    coefficients, deviances = (
        np.concatenate(parts, -1) for parts in zip(*parallel.map_calls(tile, range(0, lanes, width)), strict=True)
    )
    return coefficients[:, :size, :lanes], deviances[:, :lanes]


def _paths(x: Array, y: Array, weights: Array, held_out: Array, penalties: Array, tolerance: Array) -> Any:
    size, y, weights = x.shape[1], y[:, None], weights / weights.sum(0, keepdims=True)
    products = (x[:, :, None] * x[:, None]).reshape(len(x), -1).T
    variances = (x**2).T @ weights - (x.T @ weights) ** 2
    varies, own = variances > 1e-10, np.eye(size)[..., None]
    sds = jnp.sqrt(jnp.where(varies, variances, 1))

    def newton_step(penalty: Array, intercept: Array, slopes: Array) -> Any:
        """Coordinate descent on the quadratic approximation, from which the intercept is removed."""
        chance = jax.nn.sigmoid(intercept[None] + x @ slopes)
        curvature, residual = weights * jnp.maximum(chance * (1 - chance), 1e-6), weights * (y - chance)
        total, excess = curvature.sum(0), residual.sum(0)
        centre = x.T @ curvature / total[None]
        gram = (products @ curvature).reshape(size, size, -1) - outer(centre, centre * total[None])
        diagonal = jnp.where(varies, (gram * own).sum(1), jnp.inf)

        def coordinate(score: Array, column: Any) -> Any:
            chosen, row, bend, limit, old = column
            target = old + (score * chosen).sum(0) / bend
            new = target - jnp.clip(target, -limit / bend, limit / bend)
            return score - row * (new - old)[None], new

        def sweep(carry: Any, _: None) -> Any:
            return jax.lax.scan(coordinate, carry[0], (own, gram, diagonal, penalty[None] * sds, carry[1])), None

        new = jax.lax.scan(sweep, (x.T @ residual - centre * excess[None], slopes), length=_SWEEPS)[0][1]
        change = ((gram * own).sum(1) * (new - slopes) ** 2).sum(0) + excess**2 / total
        return intercept + excess / total - (centre * (new - slopes)).sum(0), new, change.max()

    def solve(start: Any, penalty: Array) -> Any:
        first: Any = *start, jnp.inf, 0
        *found, _, _ = jax.lax.while_loop(
            lambda state: (state[2] > tolerance) & (state[3] < _MOST_STEPS),
            lambda state: (*newton_step(penalty, *state[:2]), state[3] + 1),
            first,
        )
        chance = jnp.clip(jax.nn.sigmoid((2 * y - 1) * (found[0][None] + x @ found[1])), 1e-5)
        return tuple(found), (found[1], -2 * (held_out * jnp.log(chance)).sum(0))

    base = jnp.clip((weights * y).sum(0), 1e-6, 1 - 1e-6)
    return jax.lax.scan(solve, (jnp.log(base / (1 - base)), jnp.zeros_like(sds)), penalties)[1]
