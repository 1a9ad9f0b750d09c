"""Simulation studies and power analysis."""

from fmtsa_jax.studies.design import Design
from fmtsa_jax.studies.planning import Power, power
from fmtsa_jax.studies.results import StudyResults
from fmtsa_jax.studies.study import Study

__all__ = ["Design", "Power", "Study", "StudyResults", "power"]
