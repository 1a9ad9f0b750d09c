"""The saturated model: unrestricted means and covariances."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.series import Ragged

# Patterns times columns cubed, summed over the EM steps: about ten seconds.
_MOST_WORK = 1e10
_MOST_STEPS = 5000
_SINGULAR = 1e-10


class Moments(NamedTuple):
    mean: Float[np.ndarray, "panel column"]
    cov: Float[np.ndarray, "panel column column"]
    loglik: Float[np.ndarray, " panel"]


def saturated(values: Float[np.ndarray, "column person"], panels: Ragged) -> Moments:
    """NaN where there are too few people for these moments, or too many patterns of gaps."""
    centre, scale = panels.moments(values)
    scores, counts = (values - panels.spread(centre)) / panels.spread(scale), panels.total(~np.isnan(values))
    mean, cov = 0 * centre.T, panels.gram(np.nan_to_num(scores)) / panels.counts[:, None, None]
    sizes = np.linalg.eigvalsh(cov)
    loglik = np.where((sizes > _SINGULAR).all(1), -panels.counts * (np.log(sizes) + 1).sum(1) / 2, np.nan)
    for panel in np.flatnonzero((counts < panels.counts).any(0) & np.isfinite(loglik)):
        mean[panel], cov[panel], loglik[panel] = _by_em(scores[:, panels.rows_of(np.array([panel]))].T)
    cov = cov * scale.T[:, None] * scale.T[..., None] + 0 * loglik[:, None, None]
    return Moments(
        centre.T + scale.T * mean, cov, loglik - (counts * (np.log(scale) + math.log(2 * math.pi) / 2)).sum(0)
    )


def _by_em(scores: Float[np.ndarray, "person column"]) -> tuple[np.ndarray, np.ndarray, float]:
    (people, size), (masks, pattern) = scores.shape, np.unique(~np.isnan(scores), axis=0, return_inverse=True)
    mean, cov, last = np.zeros(size), np.eye(size), -np.inf
    if (steps := int(min(_MOST_STEPS, _MOST_WORK / (len(masks) * size**3)))) < 20:
        return mean, cov, np.nan
    patterns, data = Ragged(np.bincount(pattern)), np.c_[np.nan_to_num(scores), np.ones(people)]
    products, both = patterns.gram(data[np.argsort(pattern)].T), masks[:, None] & masks[..., None]
    for _ in range(steps):
        if np.linalg.eigvalsh(cov)[0] < _SINGULAR:
            break
        own = np.where(both, cov, np.eye(size))
        precision, deviation = np.linalg.inv(own) * both, np.c_[np.eye(size), -mean]
        squares = deviation @ products @ deviation.T
        loglik = -(patterns.counts @ np.linalg.slogdet(own)[1] + (precision * squares).sum()) / 2
        if loglik - last < 1e-7:
            return mean, cov, loglik
        gain, last = cov @ precision, loglik
        shift = (gain @ deviation @ products[..., -1:]).sum(0)[:, 0] / people
        spread = gain @ squares @ gain.mT + patterns.counts[:, None, None] * (cov - gain @ cov)
        mean, cov = mean + shift, (spread + spread.mT).sum(0) / (2 * people) - np.outer(shift, shift)
    return mean, cov, np.nan
