"""Errors of a population that rest only on people being independent of each other."""

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.estimation.mixed.marginal import inverse, square_root
from fmtsa_jax.estimation.mixed.population import Design, Population, Quadratic

_CELLS = 2**19
# Keeps the step finite for a person who alone determines a coefficient.
_DAMPING = 0.99
# So few people cannot show how much a coefficient varies, so its error is at least the model's.
_FEW = 4


def clustered(
    people: Quadratic, design: Design, pattern: Pattern, population: Population
) -> tuple[Population, Float[np.ndarray, "problem coefficient"]]:
    """The population with these errors, and its coefficients' degrees of freedom.

    The coefficients' errors are a jackknife's. Leaving a person out of the quadratics at a given covariance is exact
    algebra (Woodbury's identity), and unlike the plain sandwich it allows for each person's pull on the estimates.
    """
    coefficients, root, entries, entry_root = population
    (_, count, size), cov = people.score.shape, (root @ root.mT)[:, None]
    kept = inverse(np.eye(size) + people.information @ pattern.matrix(entries)[:, None])
    precision = kept @ people.information
    own = kept @ (people.score[..., None] - people.information @ design.means(coefficients)[..., None])

    moves, shares = np.zeros((2, *design.values.shape))
    for part in np.array_split(np.arange(count), 1 + design.values.size * size // _CELLS):
        regressors = design.selector * design.values[:, part, :, None]
        response = cov @ regressors
        leverage = precision[:, part] @ (regressors.mT @ response)
        moves[:, part] = (response @ np.linalg.solve(np.eye(size) - _DAMPING * leverage, own[:, part]))[..., 0]
        shares[:, part] = np.vecdot(response @ precision[:, part], response)
    # Satterthwaite's number of people: few, if only a few carry the information about a coefficient.
    effective = shares.sum(1) ** 2 / (shares**2).sum(1)
    df = np.maximum(effective * (1 - np.bincount(design.effect)[design.effect] / count), 1)
    jackknife = square_root(moves.mT @ moves * (count - 1) / count)
    least = np.linalg.norm(root, axis=2) * (effective < _FEW)

    # A sandwich of variances rests on fourth moments, which samples mostly underrate. So it may only widen them.
    pulls = pattern.slopes(own @ own.mT - precision) @ (entry_root @ entry_root.mT) / 2
    return population._replace(
        coefficient_root=_widened(jackknife, least),
        entry_root=_widened(entry_root, np.sqrt(count * pulls.var(1, ddof=1))),
    ), df


def _widened(root: Float[np.ndarray, "problem size size"], least: Float[np.ndarray, "problem size"]) -> np.ndarray:
    """With at least these standard errors, and the same correlations."""
    return root * np.maximum(least / np.linalg.norm(root, axis=2), 1)[..., None]
