"""The moderated VAR as a state-space system. The state stacks the process at the last `lags` occasions."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fmtsa_jax.engine import Gaussian, Occasion
from fmtsa_jax.engine.lanes import identity, pad
from fmtsa_jax.engine.tiles import Starts
from fmtsa_jax.models.moderated_var import links
from fmtsa_jax.models.moderated_var.cells import Blocks, Cells


class Moderated(NamedTuple):
    base: Array
    slopes: tuple[Array, ...]


@dataclass(frozen=True)
class VarDynamics:
    """The vector holds the grid of terms by cells, then the mean and covariance of the opening and the fallback state.

    Attributes:
        acting: For each block, the covariates that it depends on.
    """

    cells: Cells
    covariates: int
    acting: tuple[tuple[int, ...], ...]
    form: str
    link: str
    stationary_opening: bool
    has_breaks: bool

    @property
    def items(self) -> int:
        return self.cells.items

    @property
    def states(self) -> int:
        return self.cells.items * self.cells.lags

    @property
    def memory(self) -> int | None:
        return None if self.cells.measurement_error else self.cells.lags

    def unpack(self, vector: Float[Array, " parameter *lanes"]) -> tuple[Blocks, Starts]:
        size, lanes = (1 + self.covariates) * len(self.cells), vector.shape[1:]
        opening, fallback = map(self._repeated_over_lags, vector[size:].reshape(2, 1 + self.items, self.items, *lanes))
        return self.arrange(vector[:size].reshape(-1, len(self.cells), *lanes)), Starts(
            None if self.stationary_opening else opening, None if self.has_breaks else fallback, fallback
        )

    def arrange(self, grid: Float[Array, "term cell *lanes"]) -> Blocks:
        terms = [self.cells.blocks(term) for term in grid]
        arrays = Blocks(
            *(
                Moderated(terms[0][block], tuple(terms[1 + covariate][block] for covariate in acting))
                for block, acting in enumerate(self.acting)
            )
        )
        if arrays.innovation.slopes:
            return arrays
        return arrays._replace(innovation=Moderated(links.covariance(self.link, arrays.innovation.base), ()))

    def occasion(self, arrays: Blocks, covariates: Float[Array, " covariate *lanes"]) -> Occasion:
        level, transition, innovation, error = (
            sum(
                (slope * jnp.broadcast_to(covariates[k], slope.shape) for k, slope in zip(acting, slopes, strict=True)),
                base,
            )
            for (base, slopes), acting in zip(arrays, self.acting, strict=True)
        )
        if arrays.innovation.slopes:
            innovation = links.covariance(self.link, innovation)
        states = self.states
        if self.cells.lags > 1:
            transition = pad(transition, states) + identity(states, states, transition, -self.items)
        return Occasion(
            transition,
            pad(innovation, states, states),
            state_intercept=pad(level, states) if self.form == "intercept" else None,
            item_intercept=level if self.form == "mean" else None,
            error_cov=identity(self.items, self.items, innovation) * error[None] if len(error) else None,
        )

    def _repeated_over_lags(self, moments: Float[Array, "1+item item *lanes"]) -> Gaussian:
        lags, ones = self.cells.lags, (1,) * (moments.ndim - 2)
        same_lag = np.kron(np.eye(lags), np.ones((self.items, self.items))).reshape(self.states, self.states, *ones)
        return Gaussian(jnp.tile(moments[0], (lags, *ones)), jnp.tile(moments[1:], (lags, lags, *ones)) * same_lag)
