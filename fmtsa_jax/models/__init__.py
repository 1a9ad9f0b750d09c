"""Model families: each is a map from named parameters to a state-space system."""

from fmtsa_jax.models.causal.fit import CausalFit
from fmtsa_jax.models.causal.model import CausalModel
from fmtsa_jax.models.example import example_diary
from fmtsa_jax.models.moderated_var.model import ModeratedVAR
from fmtsa_jax.models.procedures import fill_sensitivity, forecast_error, select_moderation

__all__ = [
    "CausalFit",
    "CausalModel",
    "ModeratedVAR",
    "example_diary",
    "fill_sensitivity",
    "forecast_error",
    "select_moderation",
]
