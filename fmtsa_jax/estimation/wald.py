"""Intervals and tests from an estimate and its standard error."""

from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from fmtsa_jax.errors import InputError


def critical_value(level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    return float(special.ndtri((1 + level) / 2))


def limits(values: np.ndarray, errors: np.ndarray, level: float, df: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Normal limits, or Student's where there are degrees of freedom."""
    normal = critical_value(level)
    margin = errors * (normal if df is None else special.stdtrit(df, (1 + level) / 2))
    return {"lower": values - margin, "upper": values + margin}


@np.errstate(all="ignore")
def correlation_limits(
    values: np.ndarray, errors: np.ndarray, level: float, df: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """By Fisher's z."""
    return {
        side: np.tanh(limit) for side, limit in limits(np.arctanh(values), errors / (1 - values**2), level, df).items()
    }


def numbers(estimate: np.ndarray, se: np.ndarray, level: float, df: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The columns of a table."""
    return {"estimate": estimate, "se": se, **limits(estimate, se, level, df), "p": p_values(estimate, se, df)}


def p_values(values: np.ndarray, errors: np.ndarray, df: np.ndarray | None = None) -> np.ndarray:
    tail = -abs(values / errors)
    return 2 * (special.ndtr(tail) if df is None else special.stdtr(df, tail))


def statistic(values: Float[np.ndarray, "... k"], cov: Float[np.ndarray, "... k k"]) -> Any:
    """The chi-square for all values being zero; NaN where an input is."""
    scale = np.sqrt(cov.diagonal(axis1=-2, axis2=-1))
    usable = np.isfinite(values / scale).all(-1)
    correlation = np.where(
        usable[..., None, None], cov / scale[..., None] / scale[..., None, :], np.eye(values.shape[-1])
    )
    return np.vecdot(values / scale, np.linalg.solve(correlation, (values / scale)[..., None])[..., 0])
