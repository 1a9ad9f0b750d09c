"""What every model of single series has in common: its likelihood, draws and scores all come from its dynamics."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.draws import Seeds
from fmtsa_jax.estimation.likelihood import Likelihood
from fmtsa_jax.estimation.model import Loglik, Model
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.estimation.systems import Systems


class Filtered:
    """To be inherited by a `Model`."""

    @cached_property
    def slopes(self) -> Mapping[int, Label]:
        return {
            row: Label(label.block.split("_")[0], None, moderator=label.moderator)
            for row, label in enumerate(cast(Model, self).table.labels)
            if label.moderator is not None
        }

    def likelihood(self, standardised: Series) -> Loglik:
        return Likelihood(cast(Model, self).dynamics, standardised)

    def redrawn(self, series: Series, values: Float[np.ndarray, "person row"], seeds: Seeds) -> Series:
        """New answers from these values, at the same moderators and gaps."""
        systems = Systems(cast(Model, self), series)
        constants = systems.model.constants(systems.series, systems.units, proper=True)
        return replace(series, answers=systems.simulated(values, seeds, constants))

    def scores(
        self, series: Series, values: np.ndarray, root: np.ndarray
    ) -> tuple[Float[np.ndarray, "free row"], Ragged]:
        systems = Systems(cast(Model, self), series)
        return systems.slopes(systems.terms, values, root), series.people
