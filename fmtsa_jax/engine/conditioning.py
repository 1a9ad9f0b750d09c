"""Conditioning a Gaussian on some of its leading coordinates: the heart of the filter.

The answered coordinates are absorbed one at a time by the sweep operator, so that a missing item is a mask and
nothing calls LAPACK. Sweeping the answered block `a` of a covariance leaves

    [ -inverse(C_aa)          inverse(C_aa) C_ar              ]
    [  C_ra inverse(C_aa)     C_rr - C_ra inverse(C_aa) C_ar  ]

which holds the precision, the gain and the conditional covariance at once.
"""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from fmtsa_jax.engine.hints import one_kernel, unrolled
from fmtsa_jax.engine.lanes import Matrix, Vector, identity, matmul, matvec, namespace, outer, pad, transpose


class Conditioned(NamedTuple):
    shift: Float[Array, " kept *#lanes"]
    cov: Float[Array, "kept kept *#lanes"]
    loglik: Float[Array, "*#lanes"]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def condition(
    kept: int,
    cov: Float[Array, "size size *#lanes"],
    error: Float[Array, " item *#lanes"],
    answered: Float[Array, " item *#lanes"],
) -> Conditioned:
    """The change in mean and the covariance of the last `kept` coordinates, and the log density of the answers.

    `error` is the prediction error for the leading coordinates; it counts where `answered` is 1, and must be finite.
    """
    return condition_with_gain(kept, cov, error, answered)[0]


@condition.defjvp
def _condition_jvp(
    kept: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Conditioned, Conditioned]:
    """With gain K, J = I - K, precision W and u = W error: d cov = J dC J' and d shift = J dC u + K d error.

    Two matrix products replace the differentiated sweeps. Reverse mode turns this rule into the smoother's recursion.
    """
    result, gain, precision, weighted = condition_with_gain(kept, *primals)
    d_cov, d_error, _ = tangents
    size, items = len(d_cov), len(d_error)
    remainder = identity(kept, size, d_cov, size - kept) - pad(gain, kept, size)
    half = matmul(remainder, d_cov)
    d_own = d_cov[:items, :items]
    d_loglik = ((weighted * matvec(d_own, weighted)).sum(0) - (precision * d_own).sum((0, 1))) / 2
    return result, Conditioned(
        matvec(half[:, :items], weighted) + matvec(gain, d_error),
        matmul(half, transpose(remainder)),
        d_loglik - (weighted * d_error).sum(0),
    )


def condition_with_gain(
    kept: int, cov: Matrix, error: Vector, answered: Vector
) -> tuple[Conditioned, Matrix, Matrix, Vector]:
    """Then the gain, the precision, and the errors weighted by it. It takes NumPy's arrays too."""
    size, items = len(cov), len(error)
    swept, log_determinant = _sweep(cov, answered)
    unknown = (1 - pad(answered, size))[size - kept :]
    precision = -swept[:items, :items] * outer(answered, answered)
    gain = (swept[size - kept :, :items] * unknown[:, None] + identity(kept, items, cov, size - kept)) * answered[None]
    weighted = matvec(precision, error)
    loglik = -((weighted * error + math.log(2 * math.pi) * answered).sum(0) + log_determinant) / 2
    remaining = swept[size - kept :, size - kept :] * outer(unknown, unknown)
    return Conditioned(matvec(gain, error), remaining, loglik), gain, precision, weighted


def _sweep(cov: Matrix, answered: Vector) -> tuple[Matrix, Array]:
    """Sweeps the answered coordinates. The log determinant is not finite if their block is not positive definite."""
    xp = namespace(cov, answered)
    positions = xp.arange(len(cov)).reshape(-1, *[1] * (cov.ndim - 2))

    # A logarithm is dear beside so small a step, and the product of a few variances cannot overflow a double.
    multiplies = len(answered) <= 4 and cov.dtype == np.float64

    # The loop carries its next pivot, because XLA does not vectorise arithmetic that is fused with a run-time index.
    # For a CPU it is not unrolled, because XLA would then recompute each sweep inside every use of the next.
    def pivot(matrix: Matrix, item: int | Array) -> tuple[Vector, Array, Array]:
        item = xp.minimum(item, len(answered) - 1)
        return matrix[item], matrix[item, item], answered[item]

    def absorb(item: int | Array, carry: Any) -> Any:
        matrix, total, (row, variance, weight) = carry
        own, variance = positions == item, xp.where(weight > 0, variance, 1)
        column = xp.where(own, -1, row)
        cleared = matrix * (1 - weight[None, None] * (own[:, None] | own[None]))
        matrix = cleared - outer(column * (weight / variance)[None], column)
        total = total * xp.where(variance > 0, variance, np.nan) if multiplies else total + xp.log(variance)
        return matrix, total, pivot(matrix, item + 1)

    first = cov, xp.full_like(cov[0, 0], multiplies), pivot(cov, 0)
    if xp is np:
        swept, total, _ = reduce(lambda carry, item: absorb(item, carry), range(len(answered)), first)
    else:
        swept, total = one_kernel(lambda: jax.lax.fori_loop(0, len(answered), absorb, first, unroll=unrolled.get())[:2])
    return swept, xp.log(total) if multiplies else total
