"""Immutable fits and their tables."""

from fmtsa_jax.results.fit import Fit

__all__ = ["Fit"]
