"""Model families: each is a map from named parameters to a state-space system."""

from fmtsa_jax.models.causal.fit import CausalFit
from fmtsa_jax.models.causal.model import CausalModel
from fmtsa_jax.models.custom.model import StateSpaceModel
from fmtsa_jax.models.custom.parameters import Parameter
from fmtsa_jax.models.example import example_diary
from fmtsa_jax.models.factor.model import DynamicFactor
from fmtsa_jax.models.moderated_var.model import ModeratedVAR
from fmtsa_jax.models.multilevel.dsem.fit import DSEMFit
from fmtsa_jax.models.multilevel.dsem.model import DSEM
from fmtsa_jax.models.multilevel.mlvar.fit import MultilevelVARFit
from fmtsa_jax.models.multilevel.mlvar.model import MultilevelVAR
from fmtsa_jax.models.panel.multilevel import LaggedMLM, compare_cross_lagged
from fmtsa_jax.models.panel.riclpm import RICLPM
from fmtsa_jax.models.procedures import fill_sensitivity, forecast_error, select_moderation

__all__ = [
    "DSEM",
    "RICLPM",
    "CausalFit",
    "CausalModel",
    "DSEMFit",
    "DynamicFactor",
    "LaggedMLM",
    "ModeratedVAR",
    "MultilevelVAR",
    "MultilevelVARFit",
    "Parameter",
    "StateSpaceModel",
    "compare_cross_lagged",
    "example_diary",
    "fill_sensitivity",
    "forecast_error",
    "select_moderation",
]
