"""Intervals and tests from an estimate and its standard error."""

from numbers import Real

import numpy as np
from scipy import special

from fmtsa_jax.errors import InputError


def critical_value(level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    return float(special.ndtri((1 + level) / 2))


def limits(values: np.ndarray, errors: np.ndarray, level: float) -> dict[str, np.ndarray]:
    margin = critical_value(level) * errors
    return {"lower": values - margin, "upper": values + margin}


def p_values(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return 2 * special.ndtr(-abs(values / errors))
