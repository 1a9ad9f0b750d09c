"""How well predictions discriminate, and whether their sizes can be believed."""

import numpy as np
from jaxtyping import Float, Real
from scipy import special

from fmtsa_jax.estimation import wald
from fmtsa_jax.networks.outcome.pipeline import logistic

# Folds share their training people, so a cross-validated AUC varies about twice as much as DeLong's formula says.
_SHARED_TRAINING = 2.0


def placements(log_odds: Real[np.ndarray, "repeat person"], outcome: np.ndarray) -> Float[np.ndarray, " person"]:
    """The share of the other class that each person is rightly ordered against."""
    from scipy import stats  # not at the top, as it is slow to import

    ranks, shares = stats.rankdata(log_odds, axis=1), np.zeros(len(outcome))
    for kind in (0, 1):
        own = outcome == kind
        below = (ranks[:, own] - stats.rankdata(log_odds[:, own], axis=1)).mean(0) / (~own).sum()
        shares[own] = below if kind else 1 - below
    return shares


def auc(log_odds: Real[np.ndarray, "repeat person"], outcome: np.ndarray) -> float:
    return float(placements(log_odds, outcome)[outcome == 1].mean())


def auc_limits(log_odds: Real[np.ndarray, "repeat person"], outcome: np.ndarray, level: float) -> dict[str, float]:
    """On the logit scale. Half a wrongly ordered person in each class keeps a perfect AUC's interval from closing."""
    shares = placements(log_odds, outcome)
    parts = [np.append(shares[outcome == kind], 0.5) for kind in (0, 1)]
    centre = np.mean([part.mean() for part in parts])
    error = np.sqrt(_SHARED_TRAINING * sum(part.var(ddof=1) / len(part) for part in parts))
    lower, upper = special.expit(
        list(wald.limits(special.logit(centre), error / centre / (1 - centre), level).values())
    )
    area = auc(log_odds, outcome)
    return {"lower": min(lower, area), "upper": max(upper, area)}


def effect_sizes(area: float, base_rate: float) -> dict[str, float]:
    """Cohen's d and the point-biserial r (Rice and Harris, 2005)."""
    d = np.sqrt(2) * special.ndtri(area)
    return {"d": d, "r": np.sin(np.arctan(d * np.sqrt(base_rate * (1 - base_rate))))}


def calibration(log_odds: Real[np.ndarray, "repeat person"], outcome: np.ndarray) -> dict[str, float]:
    """A slope below 1 means that the predictions are too extreme."""
    chances, flat = special.expit(log_odds), np.clip(log_odds, -7, 7).reshape(-1, 1)
    line = logistic(flat, np.tile(outcome, len(log_odds)), np.array([flat.std() > 0.2]))
    slope = line.coefficients[1] if line.errors[1] > 0 else np.nan
    return {
        "brier": ((chances - outcome) ** 2).mean(),
        "mean_error": (chances - outcome).mean(),
        "calibration_slope": slope,
    }
