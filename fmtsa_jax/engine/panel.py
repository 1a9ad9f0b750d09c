"""Short series of many people. Those who answered the same cells share one covariance recursion.

A lane is a pattern of answers. Its people are *columns*, an axis on which only means have more than one entry.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fmtsa_jax.engine import recursion
from fmtsa_jax.engine.lanes import AnyArray, block_diagonal, identity, matvec, pad
from fmtsa_jax.engine.system import Gaussian, Occasion, System


class Waves(NamedTuple):
    """items_t = mean_t + effect covariates_t + b + w_t, w_t = lag_t w_{t-1} + e_t. The first wave's lag is zero."""

    mean: Float[AnyArray, "wave item *lanes"]
    effect: Float[AnyArray, "item covariate *lanes"]
    lag: Float[AnyArray, "wave item item *lanes"]
    innovation: Float[AnyArray, "wave item item *lanes"]
    between: Float[AnyArray, "item item *lanes"]


def system(waves: Waves, design: Float[Array, "wave 1+covariate *lanes"]) -> System:
    """The state is (b + w, b), so that the items are states. `design` leads with the constant."""
    items = len(waves.between)
    unit = identity(items, items, waves.between)

    def occasion(mean: Array, lag: Array, innovation: Array, row: Array) -> Occasion:
        transition = block_diagonal(lag, unit + 0 * lag) + pad(jnp.concatenate([0 * lag, unit - lag], 1), 2 * items)
        level = mean * row[:1] + matvec(waves.effect, row[1:])
        return Occasion(transition, pad(innovation, 2 * items, 2 * items), item_intercept=level)

    start = Gaussian(jnp.zeros((2 * items, *design.shape[2:])), block_diagonal(0 * waves.between, waves.between))
    return System(jax.vmap(occasion)(waves.mean, waves.lag, waves.innovation, design), start)


def loglik(
    arrange: Callable[[Array], Waves],
    vectors: Float[Array, "lane parameter"],
    columns: Float[Array, "lane wave channel column"],
    answered: Bool[Array, "lane wave item"],
    weights: Float[Array, "lane column"],
) -> Float[Array, " lane"]:
    """The weighted sum over each lane's columns. The channels are the items (0 if skipped), then the design."""
    data, mask = jnp.moveaxis(columns, 0, -1), jnp.moveaxis(answered, 0, -1)[:, :, None]
    answers, design = jnp.split(data, [mask.shape[1]], 1)
    terms = recursion.run(system(arrange(vectors.T[:, None]), design), recursion.Answers(answers, mask)).terms
    return (terms.sum(0) * weights.T).sum(0)


def loglik_and_gradient(
    arrange: Callable[[Array], Waves], vectors: Array, *data: Array
) -> Float[Array, "lane 1+parameter"]:
    total, vjp = jax.vjp(lambda own: loglik(arrange, own, *data), vectors)
    return jnp.concatenate([total[:, None], *vjp(jnp.ones_like(total))], 1)
