"""Starting values: loadings from the items' correlations, then the VAR's least squares on rough factor scores."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from fmtsa_jax.estimation.model import Guesses
from fmtsa_jax.estimation.series import Series
from fmtsa_jax.models.factor.dynamics import FactorDynamics
from fmtsa_jax.models.moderated_var import guesses as var_guesses


def guesses(
    dynamics: FactorDynamics, series: Series, loads: Bool[np.ndarray, "item factor"], markers: list[int]
) -> Guesses:
    index, people, values = dynamics.index, series.people, np.nan_to_num(series.answers)
    pairs = people.gram(series.answered.astype(float))
    correlations = people.gram(values) / np.maximum(pairs, 1)
    weights = principal_axes(correlations, loads, markers)
    unique = np.clip(1 - (weights**2).sum(2), 0.1, 0.9)
    loading = weights / weights[:, markers, range(len(markers))][:, None]

    # Regression scores, from whichever of a factor's items were answered.
    precise, signal = loading / unique[..., None], weights[:, markers, range(len(markers))] ** 2
    evidence, total = (
        (people.spread(one.T) * rows).sum(1) for one, rows in [(precise * loading, series.answered), (precise, values)]
    )
    shrunk = np.sqrt(evidence * (evidence + people.spread(1 / signal.T)))
    latent = var_guesses.guesses(
        dynamics.latent, replace(series, answers=np.where(evidence > 0, total / shrunk, np.nan))
    )

    points, cells = np.zeros((len(series), latent.points.shape[1], dynamics.size)), index.latent.ravel()
    points[..., cells], points[..., index.loading] = latent.points, loading[:, None]
    points[..., index.error.diagonal()] = unique[:, None]
    counts, diagonal = pairs.diagonal(axis1=1, axis2=2), np.ones((len(series), dynamics.size))
    diagonal[:, index.loading] = counts[..., None] * signal[:, None] / unique[..., None] / 2
    diagonal[:, index.error] = pairs / (unique[:, None] * unique[..., None]) / 3 + 1
    diagonal[:, index.carry] = counts[:, : len(index.carry)] / 2
    information = diagonal[:, None] * np.eye(dynamics.size)
    information[:, cells[:, None], cells] = 0.7 * latent.information
    implied = 2 * weights @ weights.mT + unique[:, None] * np.eye(dynamics.items)
    information[:, index.mean[..., None], index.mean[:, None]] = (
        counts.mean(1)[:, None, None] * np.linalg.inv(implied)
    )[:, None]
    # The factors' levels are no parameters, and must not pull on those that are.
    levels = index.latent[:, dynamics.latent.cells.index.level].ravel()
    points[..., levels] = 0
    return Guesses(points, information)


def principal_axes(correlations: np.ndarray, loads: np.ndarray, markers: list[int]) -> np.ndarray:
    """Standardised loadings, a factor at a time, with the marker's clearly positive."""
    weights = np.zeros((len(correlations), *loads.shape))
    for factor, marker in enumerate(markers):
        items = np.flatnonzero(loads[:, factor])
        own, diagonal = correlations[:, items[:, None], items], np.eye(len(items), dtype=bool)
        found = np.full((len(own), len(items)), 0.7)
        for _ in range(4):
            sizes, vectors = np.linalg.eigh(np.where(diagonal, np.minimum(found[:, None] ** 2, 0.9), own))
            found = vectors[..., -1] * np.sqrt(abs(sizes[:, -1:]))
        weights[:, items, factor] = found / np.sqrt(loads[items].sum(1))
        weights[..., factor] *= np.where(weights[:, [marker], factor] < 0, -1, 1)
        weights[:, marker, factor] = np.maximum(weights[:, marker, factor], 0.2)
    return weights
