"""Chooses predictors: random-forest screening, then the bootstrap-ranking lasso."""

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.networks.outcome import lasso

_TREES, _FOLDS, _RANKINGS = 500, 10, 5
# As shares of the least penalty that keeps every coefficient at zero.
_PENALTIES = np.geomspace(1, 0.01, 25)


def screened(
    predictors: np.ndarray, outcome: np.ndarray, count: int, rng: np.random.Generator
) -> Int[np.ndarray, " kept"]:
    """The columns with the greatest mean decrease in node impurity."""
    from sklearn.ensemble import RandomForestClassifier

    if predictors.shape[1] <= count:
        return np.arange(predictors.shape[1])
    forest = RandomForestClassifier(_TREES, random_state=int(rng.integers(2**31))).fit(predictors, outcome)
    return np.sort(np.argsort(-forest.feature_importances_, kind="stable")[:count])


def bootstrap_ranking(
    predictors: Float[np.ndarray, "row column"], outcome: np.ndarray, bootstraps: int, rng: np.random.Generator
) -> tuple[Bool[np.ndarray, " column"], Float[np.ndarray, " column"]]:
    """The columns that each of several rankings keeps, and all columns' mean bootstrap coefficients."""
    means = np.array([_coefficients(predictors, outcome, bootstraps, rng).mean(1) for _ in range(_RANKINGS)])
    return np.all([beyond_the_bend(abs(one)) for one in means], 0), means.mean(0)


def beyond_the_bend(scores: Float[np.ndarray, " column"]) -> Bool[np.ndarray, " column"]:
    """Fits a line with one bend to the sorted scores, and keeps those from the bend upward."""
    from scipy.optimize import minimize_scalar

    ranks, ordered = np.arange(1, len(scores) + 1), np.sort(scores)
    if len(scores) < 3:
        return scores > 0

    def misfit(bend: float) -> float:
        design = np.c_[ranks**0, ranks, np.maximum(ranks - bend, 0)]
        return float(((design @ np.linalg.lstsq(design, ordered)[0] - ordered) ** 2).sum())

    return (scores >= ordered[round(minimize_scalar(misfit, bounds=(1, len(scores))).x) - 1]) & (scores > 0)


def _coefficients(
    predictors: np.ndarray, outcome: np.ndarray, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "column sample"]:
    """Each bootstrap sample's lasso, at the penalty with the least cross-validated deviance."""
    rows, folds = len(outcome), np.zeros((len(outcome), count, _FOLDS))
    waiting = np.arange(count)
    while len(waiting):
        folds[:, waiting] = 0
        np.add.at(folds, (rng.integers(rows, size=(rows, len(waiting))), waiting, np.arange(rows)[:, None] % _FOLDS), 1)
        drawn, classes = folds.sum(2) > 0, np.stack([outcome, 1 - outcome])
        waiting = np.flatnonzero((classes @ drawn == 0).any(0) | (classes @ ~drawn == 0).any(0))
    whole = folds.sum(2)
    mean, rate = predictors.T @ whole / rows, outcome @ whole / rows
    sds = np.sqrt(np.maximum((predictors**2).T @ whole / rows - mean**2, 1e-10))
    penalties = _PENALTIES[:, None] * (abs(predictors.T @ (whole * outcome[:, None]) / rows - mean * rate) / sds).max(0)
    held_out = np.insert(folds, 0, 0, axis=2).reshape(rows, -1)
    weights = whole.repeat(1 + _FOLDS, 1) - held_out
    coefficients, deviances = lasso.paths(predictors, outcome, weights, held_out, penalties.repeat(1 + _FOLDS, 1), 1e-4)
    best = np.nan_to_num(deviances, nan=np.inf).reshape(-1, count, 1 + _FOLDS).sum(2).argmin(0)
    return np.nan_to_num(coefficients[best, :, np.arange(count) * (1 + _FOLDS)].T)
