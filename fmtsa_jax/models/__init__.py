"""Model families: each is a map from named parameters to a state-space system."""

from fmtsa_jax.models.example import example_diary
from fmtsa_jax.models.moderated_var.model import ModeratedVAR

__all__ = ["ModeratedVAR", "example_diary"]
