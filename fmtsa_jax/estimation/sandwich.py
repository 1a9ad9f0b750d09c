"""Standard errors that do not rest on normal innovations."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.refitting import Copies, Fitted

LEAST_CLUSTERS = 10


def robust(fitted: Fitted, progress: bool) -> Estimates:
    """The estimates with the sandwich covariance."""
    return around(fitted.estimates, score_products(fitted, progress))


def score_products(fitted: Fitted, progress: bool) -> Float[np.ndarray, "person free free"]:
    """The sandwich's meat, from the scores of occasions or, for shared rows, of people."""
    estimates, people = fitted.estimates, fitted.estimates.fitted
    if fitted.pooled and 0 < len(people) < LEAST_CLUSTERS:
        raise InputError(f"The sandwich for a pooled fit needs at least {LEAST_CLUSTERS} people. Use ci='bootstrap'.")
    free = estimates.root.shape[2]
    meat, totals = np.zeros((len(fitted.series), free, free)), np.zeros((len(fitted.series), free))

    # Along the columns of the root the inverse Hessian is the identity, so the covariance is the scores' alone.
    def work(copies: Copies) -> tuple[np.ndarray, np.ndarray]:
        series, own = fitted.series.take(copies.people), estimates[copies.people]
        scores, units = fitted.model.scores(series, own.values, own.root)
        return units.gram(scores), units.total(scores).T

    for copies, part in replace(fitted, pooled=False).map_copies(work, 1, "Scores" * progress, effort=free // 4 + 1):
        meat[copies.people], totals[copies.people] = part
    if fitted.pooled and len(people):
        own = fitted.model.table.personal_count
        meat[:, :own, own:] = meat[:, own:, :own] = 0
        meat[:, own:, own:] = totals[:, own:].T @ totals[:, own:] * len(people) / (len(people) - 1)
    meat[~np.isfinite(meat).all((1, 2))] = 0
    return meat


def around(estimates: Estimates, meat: Float[np.ndarray, "person free free"]) -> Estimates:
    eigenvalues, vectors = np.linalg.eigh(meat)
    return replace(estimates, root=estimates.root @ (vectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]))
