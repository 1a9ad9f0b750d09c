"""Limits and p-values that agree: an interval excludes zero exactly when its p-value is below 1 - level."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from fmtsa_jax.estimation import wald
from fmtsa_jax.estimation.calibration.flips import deviate, two_sided

Column = Float[np.ndarray, "person quantity"]


class Margins(NamedTuple):
    """Student's margins from several kinds of standard error, of which the widest counts."""

    se: Float[np.ndarray, "kind person quantity"]
    df: Float[np.ndarray, "kind person quantity"]

    def at(self, normal: Column | float) -> Column:
        """The margin with the confidence of this normal deviate."""
        if np.ndim(normal):
            return np.max(self.se * -special.stdtrit(self.df, special.ndtr(-normal)), 0)
        values, places = np.unique(self.df, return_inverse=True)  # there are few, and the quantile is slow
        return np.max(self.se * -special.stdtrit(values, special.ndtr(-normal))[places], 0)

    def deviate(self, margin: Column) -> Column:
        return np.min(deviate(margin / self.se, self.df), 0)


def around(
    centre: Column, margins: Margins, stretch: Column, level: float, positive: Bool[np.ndarray, " quantity"]
) -> dict[str, Column]:
    """The upper margin is longer by `stretch`. What must be `positive`, and clearly is, gets them on the log scale."""
    below = margins.at(wald.critical_value(level))
    logged, above = positive & (centre > margins.se.max(0)), below * stretch
    return {
        "lower": np.where(logged, centre * np.exp(-below / centre), centre - below),
        "upper": np.where(logged, centre * np.exp(above / centre), centre + above),
        "p": np.where(logged, 0, two_sided(margins.deviate(np.where(centre > 0, centre, -centre / stretch)))),
    }


def of_correlations(value: Column, margins: Margins, level: float) -> dict[str, Column]:
    """By Fisher's z."""
    margin = margins.at(wald.critical_value(level)) / (1 - value**2)
    return {"lower": np.tanh(np.arctanh(value) - margin), "upper": np.tanh(np.arctanh(value) + margin)}


def of_tested(value: Column, margins: Margins, tested: Column, level: float) -> dict[str, Column]:
    """For slopes, whose test at zero has the normal deviate `tested`.

    The limit on the far side of zero is Student's. That on the near side starts as Student's too, and bends so
    that it reaches zero at the level at which the test rejects.
    """
    normal, sign, own = wald.critical_value(level), np.where(value < 0, -1, 1), margins.deviate(abs(value))
    # The test does not speak for an estimate that lies near zero, or on its other side.
    test = np.minimum(abs(tested), np.where(sign * tested > 0, 2 * own, np.minimum(own, 1)))
    reach, far = normal / test, margins.at(normal)
    short = np.where(test < own, normal + (own - test) * reach**4, np.minimum(normal, own * reach**0.25))
    bent = margins.at(np.where(reach < 1, short, test))
    limits = value - sign * np.where(reach < 1, bent, abs(value) + far - bent), value + sign * far
    return {"lower": np.minimum(*limits), "upper": np.maximum(*limits), "p": two_sided(test)}
