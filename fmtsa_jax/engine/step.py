"""One step of the filter. Whole series, segments and tiles all run this code."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fmtsa_jax.engine.conditioning import condition
from fmtsa_jax.engine.lanes import Matrix, Vector, matmul, matvec, symmetrise, transpose
from fmtsa_jax.engine.system import Gaussian, Occasion


def update(
    predicted: Gaussian,
    occasion: Occasion,
    answers: Float[Array, " item *#lanes"],
    answered: Bool[Array, " item *#lanes"],
) -> tuple[Gaussian, Float[Array, "*#lanes"]]:
    """The state given this occasion's answers, and their log density given the past."""
    items = len(answers)
    if occasion.loading is None and occasion.error_cov is None:
        joint = predicted.cov  # the items are states themselves
    else:
        # Nothing else would stop rounding asymmetries from growing under an explosive transition.
        cov = symmetrise(predicted.cov)
        item_cov, cross_cov = _item_covariances(cov, occasion, items)
        joint = jnp.concatenate(
            [jnp.concatenate([item_cov, cross_cov], 1), jnp.concatenate([transpose(cross_cov), cov], 1)]
        )
    # Zero the skipped answers first: masking afterwards would let NaN reach the gradient.
    error = jnp.where(answered, answers, 0) - item_mean(predicted.mean, occasion, items)
    shift, cov, loglik = condition(len(predicted.mean), joint, error, answered.astype(error.dtype))
    return Gaussian(predicted.mean + shift, cov), loglik


def measure(state: Gaussian, occasion: Occasion, items: int) -> Gaussian:
    """The distribution of the items, given that of the state."""
    return Gaussian(item_mean(state.mean, occasion, items), _item_covariances(state.cov, occasion, items)[0])


def item_mean(state: Vector, occasion: Occasion, items: int) -> Vector:
    mean = state[:items] if occasion.loading is None else matvec(occasion.loading, state)
    return mean if occasion.item_intercept is None else mean + occasion.item_intercept


def _item_covariances(cov: Matrix, occasion: Occasion, items: int) -> tuple[Matrix, Matrix]:
    """The covariance of the items, and of the items with the state."""
    if occasion.loading is None:
        own, cross = cov[:items, :items], cov[:items]
    else:
        cross = matmul(occasion.loading, cov)
        own = matmul(cross, transpose(occasion.loading))
    return own if occasion.error_cov is None else own + occasion.error_cov, cross
