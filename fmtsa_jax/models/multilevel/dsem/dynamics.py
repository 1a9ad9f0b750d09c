"""One person's DSEM as a state-space system. The state is a VAR of the nodes and the covariates, around their means."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fmtsa_jax.engine import Occasion
from fmtsa_jax.engine.lanes import AnyArray, Matrix, identity, matmul, matvec, pad, sandwich
from fmtsa_jax.engine.stationarity import run_in
from fmtsa_jax.engine.tiles import Starts
from fmtsa_jax.models.moderated_var.dynamics import VarDynamics


class Parts(NamedTuple):
    """`error` holds log SDs. Without factors, it and `loading` are empty."""

    mean: Float[AnyArray, "term item *lanes"]
    loading: Float[AnyArray, "measured node *lanes"]
    error: Float[AnyArray, " measured *lanes"]
    slope: Float[AnyArray, "node covariate *lanes"]
    latent: Float[AnyArray, "term cell *lanes"]


@dataclass(frozen=True)
class DsemDynamics:
    """The items are the variables, then the covariates.

    Attributes:
        has_error: For each variable, if there are factors.
        residual: Whether the covariates act outside the dynamics, so that their effects do not carry over.
        marked_breaks: Whether a last covariate marks the breaks. One run-in then serves many days.
    """

    latent: VarDynamics
    covariates: int
    has_error: tuple[bool, ...]
    residual: bool
    marked_breaks: bool = False

    @property
    def nodes(self) -> int:
        return self.latent.items - self.covariates

    @property
    def items(self) -> int:
        return (len(self.has_error) or self.nodes) + self.covariates

    @property
    def states(self) -> int:
        return self.latent.states

    @property
    def memory(self) -> int | None:
        return None if self.has_error else self.latent.memory

    @cached_property
    def index(self) -> Parts:
        """The place in the vector of each entry of each part."""
        terms, measured = 1 + self.latent.covariates, len(self.has_error)
        shapes = (
            (terms, self.items),
            (measured, self.nodes),
            (measured,),
            (self.nodes, self.covariates),
            (terms, len(self.latent.cells)),
        )
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        return Parts(*map(np.reshape, np.split(np.arange(ends[-1]), ends[:-1]), shapes))

    @property
    def size(self) -> int:
        return int(self.index.latent[-1, -1]) + 1

    def mixing(self, slope: Float[AnyArray, "node covariate *lanes"]) -> Matrix:
        """Adds the covariates' same-occasion effects to a state."""
        placed = pad(slope[:, ::-1], self.nodes, self.latent.items)[:, ::-1]
        return identity(self.states, self.states, slope) + pad(placed, self.states, self.states)

    def unpack(self, vector: Float[Array, " parameter *lanes"]) -> tuple[Any, Starts]:
        parts = Parts(*(vector[index] for index in self.index))
        mixing: Any = self.mixing(parts.slope) if self.covariates else None
        loading = error = None
        if self.has_error:
            own = identity(self.items, self.states, parts.loading, self.nodes - len(self.has_error))
            own[: len(self.has_error)] = 0
            loading = pad(parts.loading, self.items, self.states) + own
            variances = jnp.exp(2 * parts.error) * np.reshape(self.has_error, (-1, *[1] * (vector.ndim - 1)))
            error = identity(self.items, self.items, loading) * pad(variances, self.items)[None]
        if self.residual and self.covariates:
            loading = mixing[: self.items] if loading is None else matmul(loading, mixing)
        process: Any = self.latent.arrange(parts.latent), None if self.residual else mixing
        if not any(self.latent.acting):
            process = self._step(process, vector[:0])
        start = run_in(Occasion(*process)) if self.marked_breaks else None
        return (parts.mean, loading, error, process, start), Starts(start, start, None)

    def occasion(self, arrays: Any, covariates: Float[Array, " covariate *lanes"]) -> Occasion:
        mean, loading, error, process, start = arrays
        transition, innovation = self._step(process, covariates) if any(self.latent.acting) else process
        if self.marked_breaks:
            covariates, fresh = covariates[:-1], covariates[None, -1:] > 0
            transition, innovation = jnp.where(fresh, 0, transition), jnp.where(fresh, start.cov, innovation)
        return Occasion(
            transition, innovation, None, loading, mean[0] + matvec(mean[1:].swapaxes(0, 1), covariates), error
        )

    def _step(self, process: Any, covariates: Array) -> tuple[Matrix, Matrix]:
        blocks, mixing = process
        transition, innovation = self.latent.occasion(blocks, covariates)[:2]
        return (
            (transition, innovation) if mixing is None else (matmul(mixing, transition), sandwich(mixing, innovation))
        )
