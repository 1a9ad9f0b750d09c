"""What is learnt from a table of predictors, as plain numbers: imputation, scaling, selection, regression."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from fmtsa_jax.estimation.mixed.marginal import inverse_root
from fmtsa_jax.estimation.series import Ragged
from fmtsa_jax.networks.outcome import selection

INTAKE, NETWORK, BASELINE = BLOCKS = range(3)
# Each model has the intake block, and at most one other.
MODELS = {"network": NETWORK, "intake only": INTAKE, "baseline network": BASELINE}
# Of a log odds ratio per SD.
_PRIOR_VARIANCE = 1.0


class Regression(NamedTuple):
    """The intercept comes first. The errors are NaN if the predictors separate the outcomes."""

    coefficients: Float[np.ndarray, "*model 1+column"]
    errors: Float[np.ndarray, "*model 1+column"]
    loglik: Float[np.ndarray, "*model"]


class Pipeline(NamedTuple):
    """`lasso` is NaN for a column that screening removed. `intake_cov` serves to fill in new people's gaps.

    New people are predicted by the `shrunken` coefficients. A few selected predictors often separate a small sample,
    and the plain ones would then give them probabilities of 0 and 1.
    """

    block: Int[np.ndarray, " column"]
    centre: Float[np.ndarray, " column"]
    scale: Float[np.ndarray, " column"]
    intake_cov: Float[np.ndarray, "intake intake"]
    lasso: Float[np.ndarray, " column"]
    chosen: Bool[np.ndarray, " column"]
    regressions: Regression
    shrunken: Float[np.ndarray, "model 1+column"]

    def log_odds(
        self, table: Float[np.ndarray, "person column"], plain: bool = False
    ) -> Float[np.ndarray, "person model"]:
        scores, size = (table - self.centre) / self.scale, len(self.intake_cov)
        intake, known = np.nan_to_num(scores[:, :size]), np.isfinite(scores[:, :size])
        seen = np.where(known[:, None] & known[..., None], self.intake_cov, np.eye(size))
        scores[:, :size] = np.where(known, intake, np.linalg.solve(seen, intake[..., None])[..., 0] @ self.intake_cov)
        return (
            np.insert(np.nan_to_num(scores), 0, 1, axis=1)
            @ (self.regressions.coefficients if plain else self.shrunken).T
        )


def learn(
    table: Float[np.ndarray, "person column"],
    block: np.ndarray,
    outcome: np.ndarray,
    screen: int,
    bootstraps: int,
    rng: np.random.Generator,
) -> Pipeline:
    from sklearn.covariance import ledoit_wolf

    centre, scale = (part[:, 0] for part in Ragged(np.array([len(table)])).moments(table.T))
    varies, intake = scale > 1e-9 * np.maximum(abs(centre), 1e-3), block == INTAKE
    scale = np.where(varies, scale, np.inf)
    scores = (table - centre) / scale
    scores[:, intake & varies] = _imputed(scores[:, intake & varies], rng)
    scores, cov = np.nan_to_num(scores), np.eye(intake.sum())
    if len(cov):
        cov = ledoit_wolf(scores[:, intake])[0] + 1e-6 * cov
    lasso, chosen = np.full(len(block), np.nan), np.zeros(len(block), bool)
    for kind in BLOCKS:
        own = np.flatnonzero((block == kind) & varies)
        if len(own := own if kind == INTAKE else own[selection.screened(scores[:, own], outcome, screen, rng)]):
            chosen[own], lasso[own] = selection.bootstrap_ranking(scores[:, own], outcome, bootstraps, rng)
    used = [chosen & (intake | (block == kind)) for kind in MODELS.values()]
    fits = [logistic(scores, outcome, own) for own in used]
    shrunken = np.array([logistic(scores, outcome, own, _PRIOR_VARIANCE).coefficients for own in used])
    return Pipeline(
        block, centre, scale, cov, lasso, chosen, Regression(*map(np.array, zip(*fits, strict=True))), shrunken
    )


def logistic(
    table: Float[np.ndarray, "person column"],
    outcome: np.ndarray,
    used: Bool[np.ndarray, " column"],
    prior_variance: float = 1e6,
) -> Regression:
    """The default prior changes nothing, except that it keeps separated outcomes' coefficients finite."""
    from sklearn.linear_model import LogisticRegression

    design, (coefficients, errors) = np.insert(table[:, used], 0, 1, axis=1), np.zeros((2, 1 + len(used)))
    # The default penalty is a standard normal prior, and scikit-learn's releases name its argument differently.
    prior_sd = np.sqrt(prior_variance)
    solver = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-9 * prior_sd)
    found = prior_sd * solver.fit(prior_sd * design, outcome).coef_[0]
    right = special.expit((2 * outcome - 1) * (design @ found))
    root, least = inverse_root(design.T * (right * (1 - right)) @ design)
    own = np.linalg.norm(root, axis=1)
    coefficients[np.append(True, used)] = found
    errors[np.append(True, used)] = own if least > 1e-8 and own.max() < 50 else np.nan
    return Regression(coefficients, errors, np.log(right).sum())


def _imputed(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """By chained random forests, as missForest does."""
    from sklearn import impute
    from sklearn.ensemble import RandomForestRegressor

    if "IterativeImputer" not in impute.__all__:  # before scikit-learn 1.10
        from sklearn.experimental import enable_iterative_imputer  # noqa: F401

    if not np.isnan(scores).any():
        return scores
    forest = RandomForestRegressor(40, max_features="sqrt", random_state=int(rng.integers(2**31)))
    return impute.IterativeImputer(forest, max_iter=3, skip_complete=True, random_state=0).fit_transform(scores)
