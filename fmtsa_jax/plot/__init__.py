"""Figures. Each function returns its matplotlib axes; `axes.flat[0].figure.savefig(...)` saves a grid of them."""

from fmtsa_jax.plot.effects import coefficients, effect
from fmtsa_jax.plot.networks import network
from fmtsa_jax.plot.over_time import residuals, series

__all__ = ["coefficients", "effect", "network", "residuals", "series"]
