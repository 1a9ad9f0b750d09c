"""The public `RICLPM`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.data import Diary, columns
from fmtsa_jax.errors import InputError, require_choice
from fmtsa_jax.models.model import Truth, family
from fmtsa_jax.models.naming import as_names
from fmtsa_jax.models.panel import simulation
from fmtsa_jax.models.panel.cross_lagged import BLOCKS, BoundRICLPM
from fmtsa_jax.models.panel.data import Panel, Structure
from fmtsa_jax.models.panel.model import PanelModel
from fmtsa_jax.models.simulation import named_values, with_places


@family(variables=["a", "b"])
class RICLPM(PanelModel):
    """The random-intercept cross-lagged panel model: y_it = mean_t + b_i + w_it, w_it = lag_t w_i,t-1 + e_it.

    Args:
        equal: Which of `"lag"`, `"innovation"` and `"mean"` are the same at all waves.
        random_intercepts: Without them, this is the plain cross-lagged panel model.
        covariates: Columns with one value per person, which predict the random intercepts.
        groups: A column whose groups each have their own parameters, except the blocks in `group_equal`.
        fixed: Values by parameter name, such as `{"between(x)": 0}` or `{"x -> y [wave 2]": 0}`.
    """

    variables: Sequence[str]
    _: KW_ONLY
    equal: Sequence[str] = ("lag", "innovation")
    random_intercepts: bool = True
    covariates: Sequence[str] = ()
    groups: str | None = None
    group_equal: Sequence[str] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("variables", "equal", "covariates", "group_equal"):
            setattr(self, name, as_names(getattr(self, name)))
        for name, choices in [("equal", BLOCKS[:3]), ("group_equal", BLOCKS)]:
            for block in getattr(self, name):
                require_choice(name, block, choices)
        named = [columns.fold(name) for name in (*self.variables, *self.covariates, *as_names(self.groups))]
        if not self.variables or len(set(named)) < len(named):
            raise InputError("Name at least one variable, and no column twice.")
        if not isinstance(self.groups, str | None) or (self.group_equal and not self.groups):
            raise InputError("groups= takes the name of one column, and group_equal= needs it.")
        self.fixed = dict(self.fixed)

    def simulate(
        self, parameters: Mapping[str, float] | pd.DataFrame, design: Diary, *, compliance: float = 1.0, seed: int = 0
    ) -> Diary:
        """Draws the variables for the people, waves, covariates and groups of `design`, as `ModeratedVAR` does."""
        return simulation.simulate(self, parameters, design, compliance, seed)

    # What follows serves the layers above.

    def panel(self, diary: Diary) -> Panel:
        return Panel.of(diary, self.variables, self.covariates, self.groups)

    def bind(self, structure: Structure) -> BoundRICLPM:
        return BoundRICLPM(self, structure)

    def drawn(self, parameters: Mapping[str, float], design: Diary, generators: Sequence[Any], seed: int) -> Diary:
        """A generator for each person would cost more than the fits."""
        shape = 1 + design.grid.lengths[0], len(self.variables), len(design.people) // len(generators)
        noise = np.concatenate([generator.standard_normal(shape) for generator in generators], 2)
        return simulation.drawn(self, parameters, with_places(design, self.variables, 1), noise)

    def truth(self, parameters: Mapping[str, float], diary: Diary) -> Truth:
        model = self.bind(self.panel(diary).structure)
        return Truth(model.table.labels, named_values(model, parameters), model.table.leaders)
