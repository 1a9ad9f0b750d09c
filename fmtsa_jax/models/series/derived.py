"""Quantities that follow from the blocks `lag` and `innovation`, and any levels, at one set of moderator values."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from fmtsa_jax import engine
from fmtsa_jax.engine.lanes import Matrix, diagonal, matmul, outer, pad
from fmtsa_jax.estimation import device
from fmtsa_jax.estimation.labels import Label, Role, correlations, covariances
from fmtsa_jax.estimation.model import Quantities
from fmtsa_jax.models.series import blocks, links
from fmtsa_jax.models.series.dynamics import Params, autoregression
from fmtsa_jax.models.series.layout import Layout


class Process:
    """The autoregression with its moderators held constant. Whatever does not exist there is NaN."""

    def __init__(self, params: Params, observed: bool = True) -> None:
        """Nodes that are not the `observed` items have mean 0."""
        self.params = params if observed else {name: params[name] for name in ("lag", "innovation")}
        self.companion, cov = autoregression(params).transition, params["innovation"]
        self.cov, self.size = np.where((links.unexplained(cov) > 0).all(0), cov, np.nan), len(cov)

    def by_lag(self, lag: Float[np.ndarray, "node state lane"]) -> Float[np.ndarray, "lag node node lane"]:
        return lag.reshape(self.size, -1, self.size, lag.shape[-1]).swapaxes(0, 1)

    def network(self) -> list[np.ndarray]:
        intercept = [self.params["intercept"]] if "intercept" in self.params else []
        error = [diagonal(self.params["error"])] if "error" in self.params else []
        return [self._mean(), *intercept, self.by_lag(self.params["lag"]), self.cov[np.tril_indices(self.size)], *error]

    def standardised(self) -> list[np.ndarray]:
        sd = np.sqrt(diagonal(settled_cov(self.companion, self.cov)))
        return [self.by_lag(self.params["lag"]) * outer(1 / sd, sd), self._correlations()]

    def implied(self) -> list[np.ndarray]:
        variance = settled_cov(self.companion, self.cov)[np.tril_indices(self.size)]
        return [self._mean(), variance, self._correlations(), self.largest_root()]

    def response(self, steps: int) -> list[np.ndarray]:
        powers = itertools.accumulate([self.companion] * steps, lambda state, step: matmul(step, state[:, : self.size]))
        return [power[: self.size, : self.size] for power in powers]

    def largest_root(self) -> np.ndarray:
        finite = np.isfinite(self.companion).all((0, 1))
        return np.where(finite, abs(np.linalg.eigvals(np.where(finite, self.companion, 0).T)).max(1), np.nan)

    def _correlations(self) -> np.ndarray:
        sd = np.sqrt(diagonal(self.cov))
        return (self.cov / outer(sd, sd))[np.tril_indices(self.size, -1)]

    def _mean(self) -> np.ndarray:
        if "intercept" not in self.params:
            return self.params.get("mean", np.zeros(self.cov.shape[1:]))
        stable = self.largest_root() < 1
        carried = np.moveaxis(np.where(stable, self.by_lag(self.params["lag"]).sum(0), 0), -1, 0)
        mean = np.linalg.solve(np.eye(self.size) - carried, self.params["intercept"].T[..., None])
        return np.where(stable, mean[..., 0].T, np.nan)


def quantities(
    kind: str, layout: Layout, nodes: Sequence[str], steps: int, covariates: Float[np.ndarray, "term person"]
) -> Quantities:
    """The `"network"`, the `"standardised"` network, the `"implied"` moments or the `"response"`."""
    observed = all(label.role is not Role.LOADING for label in layout.cells)
    means, lags = blocks.means(nodes).labels, blocks.lags(nodes, layout.index["lag"].shape[1] // len(nodes)).labels
    intercepts, errors = (
        layout.blocks[name].labels if observed and name in layout.blocks else [] for name in ("intercept", "error")
    )
    related = correlations("innovation_correlation", nodes)
    responses = [label._replace(block="response") for label in blocks.lags(nodes, steps).labels]
    kinds: dict[str, tuple[list[Label], Callable[[Process], list[np.ndarray]]]] = {
        "network": ([*means, *intercepts, *lags, *covariances("innovation", nodes), *errors], Process.network),
        "standardised": ([*lags, *related], Process.standardised),
        "implied": ([*means, *covariances("variance", nodes), *related, Label("stability", None)], Process.implied),
        "response": (responses, lambda process: process.response(steps)),
    }

    def compute(reported: np.ndarray, people: np.ndarray) -> np.ndarray:
        parts = kinds[kind][1](Process(layout.arrays(reported, covariates[:, None, people]), observed))
        return np.concatenate([part.reshape(-1, *reported.shape[1:]) for part in parts])

    return Quantities(tuple(kinds[kind][0]), compute)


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


def _stationary_cov(transition: Matrix, innovation_cov: Matrix) -> Matrix:
    return engine.stationary(engine.Occasion(transition, innovation_cov)).cov
