"""The HTML report."""

from fmtsa_jax.reporting.document import report

__all__ = ["report"]
