"""Immutable fits and their tables."""

from fmtsa_jax.results.comparison import compare
from fmtsa_jax.results.fit import Fit
from fmtsa_jax.results.hypotheses import adjust
from fmtsa_jax.results.panel import PanelFit
from fmtsa_jax.results.pooling import pool, pool_estimates, pool_test

__all__ = ["Fit", "PanelFit", "adjust", "compare", "pool", "pool_estimates", "pool_test"]
