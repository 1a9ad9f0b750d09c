"""The layout of the model's numbers: a grid of terms (the base, then each moderator term) by cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.engine.lanes import AnyArray
from fmtsa_jax.estimation.parameters import Label


class Blocks(NamedTuple):
    """`level` is the mean or the intercept. `lag` holds the lag matrices side by side, outcomes in rows."""

    level: Float[AnyArray, " item *lanes"]
    lag: Float[AnyArray, "item state *lanes"]
    innovation: Float[AnyArray, "item item *lanes"]
    error: Float[AnyArray, " error *lanes"]


@dataclass(frozen=True)
class Cells:
    """Cells run through the levels, each lag matrix by rows, the lower innovation triangle and the error variances."""

    items: int
    lags: int
    measurement_error: bool

    @cached_property
    def index(self) -> Blocks:
        """The cell behind each entry of each block."""
        items = self.items
        lag = items + np.arange(self.lags * items**2).reshape(self.lags, items, items)
        lower = np.zeros((items, items), int)
        lower[np.tril_indices(items)] = items + lag.size + np.arange(items * (items + 1) // 2)
        error = lower.max() + 1 + np.arange(items * self.measurement_error)
        return Blocks(np.arange(items), lag.swapaxes(0, 1).reshape(items, -1), np.maximum(lower, lower.T), error)

    def __len__(self) -> int:
        return int(self.index.innovation.max()) + 1 + len(self.index.error)

    def blocks(self, values: Float[AnyArray, " cell *lanes"]) -> Blocks:
        return Blocks(*(values[index] for index in self.index))

    def labels(self, variables: Sequence[str], form: str, link: str) -> list[Label]:
        labels = [Label(form, name) for name in variables]
        labels += [Label("lag", to, of, lag) for lag in range(1, self.lags + 1) for to in variables for of in variables]
        for row, column in np.argwhere(np.tri(self.items)):
            block = "innovation" if link == "linear" else "innovation_log_sd" if row == column else "innovation_z"
            labels.append(Label(block, variables[row], variables[column]))
        return labels + [Label("error", name, name) for name in variables if self.measurement_error]
