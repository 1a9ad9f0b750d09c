"""Limits and p-values that agree: an interval excludes zero exactly when its p-value is below 1 - level."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from fmtsa_jax.estimation import wald
from fmtsa_jax.estimation.calibration.flips import deviate, two_sided

Column = Float[np.ndarray, "person quantity"]


@np.errstate(all="ignore")
def around(
    centre: Column, below: Column, above: Column, df: Column, level: float, positive: Bool[np.ndarray, "quantity"]
) -> dict[str, Column]:
    """Student's limits with an error for each side; on the log scale for what must be `positive`, if it clearly is."""
    critical = _critical(df, level)
    logged = positive & (centre > below)
    lower = np.where(logged, centre * np.exp(-critical * below / centre), centre - critical * below)
    upper = np.where(logged, centre * np.exp(critical * above / centre), centre + critical * above)
    p = wald.p_values(centre, np.where(centre > 0, below, above), df)
    return {"lower": lower, "upper": upper, "p": np.where(logged & np.isfinite(p), 0, p)}


@np.errstate(all="ignore")
def of_tested(value: Column, se: Column, df: Column, tested: Column, level: float) -> dict[str, Column]:
    """For slopes, whose test at zero has the normal deviate `tested`.

    The limit on the far side of zero is Student's. That on the near side starts as Student's too, and bends so
    that it reaches zero at the level at which the test rejects. Distances are in standard errors.
    """
    critical, normal, sign = _critical(df, level), wald.critical_value(level), np.where(value < 0, -1, 1)
    to_zero = abs(value) / se
    own = deviate(to_zero, df)
    # The test does not speak for an estimate that lies near zero, or on its other side.
    test = np.minimum(abs(tested), np.where(sign * tested > 0, 2 * own, np.minimum(own, 1)))
    reach = normal / test
    short = np.where(test < own, normal + (own - test) * reach**2, np.minimum(normal, own * reach**0.25))
    near = np.where(reach < 1, _student(short, df), to_zero + critical - _student(test, df))
    limits = value - sign * near * se, value + sign * critical * se
    return {"lower": np.minimum(*limits), "upper": np.maximum(*limits), "p": two_sided(test)}


def _critical(df: np.ndarray, level: float) -> np.ndarray:
    values, places = np.unique(df, return_inverse=True)  # there are few, and the quantile is slow
    return _student(wald.critical_value(level), values)[places]


def _student(normal: np.ndarray | float, df: np.ndarray) -> np.ndarray:
    return -special.stdtrit(df, special.ndtr(-normal))
