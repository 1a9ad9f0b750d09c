"""The posterior density of a multilevel state-space model, in coordinates in which it is nearly standard normal.

A person's coordinates are measured from the mean, and in the covariance, that their quadratic expansion gives under
the current population values. That removes the funnel between people and their SDs, for long series and short ones.
The likelihood itself is exact. SDs carry a sign, so that zero is no boundary; the prior and the likelihood ignore it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fmtsa_jax.engine import tiles
from fmtsa_jax.engine.lanes import AnyArray, pad
from fmtsa_jax.estimation.batch import Batch
from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.estimation.mixed.laplace import Solution
from fmtsa_jax.estimation.mixed.population import Design

# For standardised columns: normal coefficients, half-normal SDs, and LKJ correlations.
COEFFICIENT_SD, SD_SCALE, LKJ_SHAPE = 2.5, 1.0, 2.0


class Frame(NamedTuple):
    """All that the density needs. Spreads are the SDs, then the unscaled rows of the correlations' Cholesky factor."""

    coefficients: Float[Array, " coefficient"]
    coefficient_root: Float[Array, "coefficient coefficient"]
    spreads: Float[Array, " entry"]
    spread_units: Float[Array, " entry"]
    pairs: Int[Array, "2 entry"]
    row_powers: Float[Array, " random"]
    values: Float[Array, "person coefficient"]
    selector: Float[Array, "coefficient free"]
    random: Int[Array, " random"]
    score: Float[Array, "person random"]
    information: Float[Array, "person random free"]
    basis: Float[Array, "internal free"]
    origin: Float[Array, "person internal"]

    @classmethod
    def of(cls, solution: Solution, design: Design, pattern: Pattern, batch: Batch) -> "Frame":
        coefficients, root, entries, entry_root = (part[0] for part in solution.population)
        random, own = np.flatnonzero(pattern.varies), pattern.is_variance
        sizes, vectors = np.linalg.eigh(solution.people.information)
        people = solution.people._replace(information=vectors * np.maximum(sizes, 0)[:, None] @ vectors.mT)
        errors, pairs = np.linalg.norm(entry_root, axis=1), np.searchsorted(random, pattern.pairs)
        # One standard error more of each variance keeps the start off every boundary.
        wide = pattern.matrix(entries + errors * own)[np.ix_(random, random)]
        sds, factor = np.sqrt(wide.diagonal()), np.linalg.cholesky(wide)
        tilt = (factor / factor.diagonal()[:, None])[*pairs]
        tilt_units = np.minimum(errors / sds[pairs].prod(0) * (sds / factor.diagonal())[pairs[0]] ** 2, 0.6)
        sd_units = np.sqrt(abs(entries) + errors) - np.sqrt(abs(entries))
        spreads, units = np.where(own, [sds[pairs[0]] - sd_units / 2, sd_units], [tilt, tilt_units])
        powers = pattern.correlated[random] * (pattern.correlated.sum() + 2 * LKJ_SHAPE - 1)
        (basis,), offset = batch.coordinates.internal
        origin = np.concatenate([offset.repeat(len(batch.constants), 0), batch.constants], 1)
        population: Any = coefficients, root, spreads, units, pairs, powers, design.values[0], design.selector, random
        theirs = people.quadratic().score[0][:, random], people.information[:, random]
        return cls(*population, *theirs, pad(basis, origin.shape[1]), origin)  # type: ignore[call-arg, arg-type]

    @property
    def size(self) -> int:
        return len(self.coefficients) + len(self.spreads) + self.score.size


class Draw(NamedTuple):
    coefficients: Float[Array, " coefficient"]
    entries: Float[Array, " entry"]
    people: Float[Array, "person free"]


class Chains(NamedTuple):
    """Posterior draws. `people` holds the effects that vary."""

    coefficients: Float[AnyArray, "chain draw coefficient"]
    entries: Float[AnyArray, "chain draw entry"]
    people: Float[AnyArray, "chain draw person random"]
    diverging: Bool[AnyArray, "chain draw"]
    n_steps: Int[AnyArray, "chain draw"]
    energy: Float[AnyArray, "chain draw"]


def unfold(frame: Frame, position: Float[AnyArray, " size"]) -> tuple[Draw, Array]:
    """The parameters, and the log of their prior density times the Jacobian."""
    first, second, noise = jnp.split(position, np.cumsum([len(frame.coefficients), len(frame.spreads)]))
    coefficients = frame.coefficients + frame.coefficient_root @ first
    spreads = frame.spreads + frame.spread_units * second
    size = len(frame.random)
    sds, rows = spreads[:size], jnp.eye(size).at[*frame.pairs[:, size:]].set(spreads[size:])
    lengths = jnp.sqrt((rows**2).sum(1))
    factor = rows * (sds / lengths)[:, None]
    mean = frame.values * coefficients[None] @ frame.selector
    root = jnp.linalg.cholesky(jnp.eye(size)[None] + factor.T @ frame.information[..., frame.random] @ factor)
    score = (frame.score - (frame.information * mean[:, None]).sum(2)) @ factor
    solve = partial(jax.scipy.linalg.solve_triangular, root, lower=True)
    white = solve(solve(score[..., None]) + noise.reshape(-1, size, 1), trans=1)[..., 0]
    squares = (white**2).sum() + ((coefficients / COEFFICIENT_SD) ** 2).sum() + ((sds / SD_SCALE) ** 2).sum()
    log_prior = -squares / 2 - frame.row_powers @ jnp.log(lengths) - jnp.log(root.diagonal(axis1=1, axis2=2)).sum()
    return Draw(
        coefficients, (factor @ factor.T)[*frame.pairs], mean.at[:, frame.random].add(white @ factor.T)
    ), log_prior


def log_density(static: tuple[Any, ...], data: tuple[Any, ...], frame: Frame, position: Array) -> Array:
    """`static` and `data` come from `Likelihood.for_everyone`."""
    draw, log_prior = unfold(frame, position)
    vectors = draw.people @ frame.basis.T + frame.origin
    fixed = jax.lax.stop_gradient(vectors)
    results = tiles.loglik_and_gradient(*static, data[0], fixed, *data[1:])  # type: ignore[call-arg]
    # The second term is zero, and hands the filter's own gradient to JAX.
    return log_prior + results[:, 0].sum() + ((vectors - fixed) * results[:, 1:]).sum()
