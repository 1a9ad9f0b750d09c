"""The factor model as a state-space system. The state is the factors' VAR, then any autoregressive residuals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fmtsa_jax.engine import Gaussian, Occasion
from fmtsa_jax.engine.lanes import AnyArray, block_diagonal, identity, matvec, pad
from fmtsa_jax.engine.tiles import Starts
from fmtsa_jax.models.moderated_var.dynamics import VarDynamics


class Parts(NamedTuple):
    """With autoregressive residuals, `error` is the covariance of their innovations. `latent` is the VAR's grid."""

    mean: Float[AnyArray, "term item *lanes"]
    loading: Float[AnyArray, "item factor *lanes"]
    error: Float[AnyArray, "item item *lanes"]
    carry: Float[AnyArray, " residual *lanes"]
    latent: Float[AnyArray, "term cell *lanes"]


@dataclass(frozen=True)
class FactorDynamics:
    """The vector holds the `Parts`, then the mean and the covariance of a given start, or else of the fallback."""

    latent: VarDynamics
    items: int
    residual_ar: bool
    given_start: bool
    has_breaks: bool

    @cached_property
    def index(self) -> Parts:
        """The place in the vector of each entry of each part."""
        terms, items = 1 + self.latent.covariates, self.items
        sizes = [
            terms * items,
            items * self.latent.items,
            items * (items + 1) // 2,
            items * self.residual_ar,
            terms * len(self.latent.cells),
        ]
        mean, loading, triangle, carry, latent = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1]))
        error = np.zeros((items, items), int)
        error[np.tril_indices(items)] = triangle
        return Parts(
            mean.reshape(terms, -1),
            loading.reshape(items, -1),
            np.maximum(error, error.T),
            carry,
            latent.reshape(terms, -1),
        )

    @property
    def size(self) -> int:
        return int(self.index.latent[-1, -1]) + 1

    @property
    def states(self) -> int:
        return self.latent.states + self.items * self.residual_ar

    @property
    def memory(self) -> None:
        return None

    def unpack(self, vector: Float[Array, " parameter *lanes"]) -> tuple[Any, Starts]:
        parts = Parts(*(vector[index] for index in self.index))
        loading = pad(parts.loading, self.items, self.states)
        if self.residual_ar:
            loading = loading + identity(self.items, self.states, loading, self.latent.states)
        moments = vector[self.size :].reshape(1 + self.states, self.states, *vector.shape[1:])
        start = Gaussian(moments[0], moments[1:])
        starts = Starts(start if self.given_start else None, None if self.has_breaks else start, start)
        return parts._replace(loading=loading, latent=self.latent.arrange(parts.latent)), starts

    def occasion(self, parts: Parts, covariates: Float[Array, " covariate *lanes"]) -> Occasion:
        transition, innovation = self.latent.occasion(parts.latent, covariates)[:2]
        mean = parts.mean[0] + matvec(parts.mean[1:].swapaxes(0, 1), covariates)
        if not self.residual_ar:
            return Occasion(transition, innovation, None, parts.loading, mean, parts.error)
        carry = identity(self.items, self.items, transition) * jnp.expand_dims(parts.carry, 0)
        return Occasion(
            block_diagonal(transition, carry), block_diagonal(innovation, parts.error), None, parts.loading, mean
        )
