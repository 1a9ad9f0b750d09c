"""The HTML report."""

from fmtsa_jax.reporting.page import report

__all__ = ["report"]
