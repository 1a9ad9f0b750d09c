"""Linear mixed models by maximum likelihood, many side by side, from each person's sums of products."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.estimation.mixed.marginal import CrossProducts, Marginal, inverse, inverse_root
from fmtsa_jax.estimation.mixed.population import Design, Population, Quadratic

_CELLS = 2**21


class Regressions(NamedTuple):
    """As in lme4, the coefficients' errors take the variances as known."""

    population: Population
    noise: Float[np.ndarray, " problem"]
    loglik: Float[np.ndarray, " problem"]
    settled: Bool[np.ndarray, " problem"]


def fit_regressions(
    products: Quadratic, design: Design, pattern: Pattern, rows: np.ndarray | float, progress: bool = False
) -> Regressions:
    count, size = len(products.score), products.score[0].size * len(design.effect)
    rows = np.broadcast_to(rows, count)

    def work(part: np.ndarray) -> tuple[np.ndarray, ...]:
        own = Quadratic(*(array[part] for array in products))
        return _fit(design._replace(values=design.values[part]).evidence(own), pattern, rows[part])

    parts = parallel.split(np.full(count, size), _CELLS, -(-count // parallel.own_cores()))
    fields = list(
        map(
            np.concatenate,
            zip(*(result for _, result in parallel.map_chunks(work, parts, "Fitting" * progress)), strict=True),
        )
    )
    return Regressions(Population(*fields[:4]), *fields[4:])


class _Profile:
    """The best coefficients and residual variance, given the covariance in units of that variance."""

    def __init__(self, evidence: CrossProducts, pattern: Pattern, rows: np.ndarray, entries: np.ndarray) -> None:
        self.marginal = marginal = Marginal(evidence, pattern.matrix(entries))
        self.coefficients = (inverse(marginal.gram[:, :-1, :-1]) @ marginal.gram[:, :-1, -1:])[..., 0]
        residual = np.c_[-self.coefficients, np.ones(len(rows))]
        self.noise = np.vecdot(marginal.gram[:, -1], residual) / rows
        self.value = (rows * (np.log(2 * math.pi * self.noise) + 1) + marginal.log_determinant) / 2
        weights = residual[:, None] * residual[..., None] / self.noise[:, None, None]
        self.gradient = pattern.slopes(marginal.slope(weights)) / 2


def _fit(evidence: CrossProducts, pattern: Pattern, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    def objective(entries: np.ndarray, problems: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        part = evidence if len(problems) == len(rows) else evidence.take(problems)
        profile = _Profile(part, pattern, rows[problems], entries)
        return profile.value, profile.gradient

    # Scoring steps from a wide covariance, under which the residual variance is nearly right, give the start.
    sampling = 1 / evidence.own.diagonal(axis1=2, axis2=3).mean(1)[:, pattern.pairs[0]]
    entries = 10 * sampling * pattern.is_variance
    for _ in range(3):
        profile = _Profile(evidence, pattern, rows, entries)
        information = pattern.information(profile.marginal.precision)
        step = profile.gradient / information.diagonal(axis1=1, axis2=2)
        entries = np.maximum(entries - step, entries / 10) * pattern.is_variance
    entries, settled = pattern.search(objective, entries, information) if len(pattern) else (entries, rows > 0)

    best = _Profile(evidence, pattern, rows, entries)
    noise, (root, least) = best.noise[:, None], inverse_root(best.marginal.gram[:, :-1, :-1])
    entry_root = inverse_root(pattern.information(best.marginal.precision))[0] * noise[..., None]
    population = best.coefficients, root * np.sqrt(noise[..., None]), entries * noise, entry_root
    return *population, best.noise, -best.value, settled & (least > 1e-9)
