"""Quantities that follow from the model's matrices at one set of moderator values."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from fmtsa_jax import engine
from fmtsa_jax.engine.lanes import Matrix, diagonal, identity, matmul, outer, pad
from fmtsa_jax.estimation import device
from fmtsa_jax.estimation.model import Quantities
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.models.moderated_var import links
from fmtsa_jax.models.moderated_var.dynamics import VarDynamics


class Process:
    """The VAR with its moderators held constant. Whatever does not exist there is NaN."""

    def __init__(self, dynamics: VarDynamics, values: Float[np.ndarray, "cell lane"]) -> None:
        self.dynamics, self.items, self.values = dynamics, dynamics.items, values
        self.level, self.lag, innovation, self.error = dynamics.cells.blocks(values)
        cov = links.covariance(dynamics.link, innovation)
        self.cov = np.where((links.unexplained(cov) > 0).all(0), cov, np.nan)
        self.companion = pad(self.lag, dynamics.states) + identity(
            dynamics.states, dynamics.states, self.lag, -self.items
        )

    def network(self) -> np.ndarray:
        values = self.values.copy()
        values[self.dynamics.cells.index.innovation] = self.cov
        return values if self.dynamics.form == "mean" else np.concatenate([self._mean(), values])

    def standardised(self) -> np.ndarray:
        sd = np.sqrt(diagonal(self._variance()))
        lag = self.lag * outer(1 / sd, np.tile(sd, (self.dynamics.cells.lags, 1)))
        by_lag = lag.reshape(self.items, -1, self.items, lag.shape[-1]).swapaxes(0, 1).reshape(-1, lag.shape[-1])
        return np.concatenate([by_lag, self._correlations()])

    def implied(self) -> np.ndarray:
        variance = self._variance()[np.tril_indices(self.items)]
        return np.concatenate([self._mean(), variance, self._correlations(), self.largest_root()[None]])

    def response(self, steps: int) -> np.ndarray:
        state, responses = self.companion[:, : self.items], []
        for _ in range(steps):
            responses.append(state[: self.items].reshape(self.items**2, -1))
            state = matmul(self.companion, state)
        return np.concatenate(responses)

    def _correlations(self) -> np.ndarray:
        sd = np.sqrt(diagonal(self.cov))
        return (self.cov / outer(sd, sd))[np.tril_indices(self.items, -1)]

    def largest_root(self) -> np.ndarray:
        finite = np.isfinite(self.companion).all((0, 1))
        return np.where(finite, abs(np.linalg.eigvals(np.where(finite, self.companion, 0).T)).max(1), np.nan)

    def _mean(self) -> np.ndarray:
        if self.dynamics.form == "mean":
            return self.level
        stable = self.largest_root() < 1
        carried = np.where(stable, self.lag.reshape(self.items, -1, self.items, len(stable)).sum(1), 0)
        mean = np.linalg.solve(np.eye(self.items) - np.moveaxis(carried, -1, 0), self.level.T[..., None])
        return np.where(stable, mean[..., 0].T, np.nan)

    def _variance(self) -> Matrix:
        """Of the process, without measurement error."""
        return settled_cov(self.companion, self.cov)


def settled_cov(companion: Float[np.ndarray, "state state lane"], cov: Float[np.ndarray, "item item lane"]) -> Matrix:
    """The items' stationary covariance; NaN if they have none."""
    states, items, lanes = len(companion), len(cov), cov.shape[-1]
    size = device.round_up(1 + 2**14 // states**2, 16)
    arrays = [pad(np.nan_to_num(array), states, states, -(-lanes // size) * size) for array in (companion, cov)]
    parts = [
        device.call(_stationary_cov, (), *(array[..., first : first + size] for array in arrays))
        for first in range(0, lanes, size)
    ]
    return np.concatenate(parts, 2)[:items, :items, :lanes] + 0 * cov


def quantities(
    kind: str,
    dynamics: VarDynamics,
    nodes: Sequence[str],
    steps: int,
    covariates: Float[np.ndarray, "term person"],
    grid: Callable[[np.ndarray], np.ndarray],
) -> Quantities:
    """`grid` arranges a model's reported values by term and cell."""
    labels, method = _of_kind(kind, dynamics, nodes, steps)

    def compute(reported: np.ndarray, people: np.ndarray) -> np.ndarray:
        values = grid(reported)
        cells = values[0] + (values[1:] * covariates[:, None, None, people]).sum(0)
        return method(Process(dynamics, cells.reshape(len(cells), -1))).reshape(-1, *reported.shape[1:])

    return Quantities(tuple(labels), compute)


def _of_kind(
    kind: str, dynamics: VarDynamics, variables: Sequence[str], steps: int
) -> tuple[list[Label], Callable[[Process], np.ndarray]]:
    cells, means = (
        dynamics.cells.labels(variables, dynamics.form, "linear"),
        [Label("mean", name) for name in variables],
    )
    lags, pairs = ([label for label in cells if label.block == block] for block in ("lag", "innovation"))
    correlations = [
        label._replace(block="innovation_correlation") for label in pairs if label.outcome != label.predictor
    ]
    variances = [label._replace(block="variance") for label in pairs]
    responses = [Label("response", to, of, step + 1) for step in range(steps) for to in variables for of in variables]
    kinds: dict[str, tuple[list[Label], Callable[[Process], np.ndarray]]] = {
        "network": (means * (dynamics.form == "intercept") + cells, Process.network),
        "standardised": (lags + correlations, Process.standardised),
        "implied": ([*means, *variances, *correlations, Label("stability", None)], Process.implied),
        "response": (responses, lambda process: process.response(steps)),
    }
    return kinds[kind]


def _stationary_cov(transition: Matrix, innovation_cov: Matrix) -> Matrix:
    return engine.stationary(engine.Occasion(transition, innovation_cov)).cov
