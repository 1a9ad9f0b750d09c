"""The bootstrap: refits of samples that the model draws."""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation import draws, parallel
from fmtsa_jax.estimation.model import Quantities
from fmtsa_jax.estimation.refitting import Copies, Fitted

# With fewer usable draws, those that are left say little about the tails.
LEAST_SHARE = 0.9
_CELLS = 2**24


class Bootstrapped(NamedTuple):
    se: Float[np.ndarray, "person quantity"]
    lower: Float[np.ndarray, "person quantity"]
    upper: Float[np.ndarray, "person quantity"]
    failed: int
    attempted: int


def bootstrap(
    fitted: Fitted, quantities: Quantities, level: float, count: int, seeds: draws.Seeds, progress: bool
) -> Bootstrapped:
    """The SD and the percentile limits of each quantity over `count` refits."""
    people, size = fitted.estimates.fitted, len(quantities.labels)
    summaries, failed = np.full((3, len(fitted.series), size), np.nan), 0

    def work(copies: Copies) -> tuple[np.ndarray, int]:
        own_seeds = draws.numbered(seeds[copies.people], copies.number)
        series = fitted.model.redrawn(
            fitted.series.take(copies.people), fitted.estimates.values[copies.people], own_seeds
        )
        values = fitted.refit_problem(copies, series).values()
        return quantities.compute(values.T[:, None], copies.people)[:, 0].T, int(np.isnan(values[:, 0]).sum())

    parts = parallel.split(np.full(len(people), count * size * (not fitted.pooled)), _CELLS, len(people))
    for some in (people[part] for part in parts):
        results = np.empty((count, len(some), size))
        for copies, (part, failures) in fitted.map_copies(work, count, "Bootstrap" * progress, some):
            results[copies.number, np.searchsorted(some, copies.people)] = part
            failed += failures
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a quantity may have no usable draw
            found = [np.nanstd(results, 0, ddof=1), *np.nanquantile(results, [(1 - level) / 2, (1 + level) / 2], 0)]
        usable = (np.isfinite(results).mean(0) >= LEAST_SHARE) & (np.fmax.reduce(results) > np.fmin.reduce(results))
        summaries[:, some] = np.where(usable, found, np.nan)
    copies_per_refit = max(1, len(people) * fitted.pooled)
    error, lower, upper = summaries
    return Bootstrapped(error, lower, upper, failed // copies_per_refit, count * len(people) // copies_per_refit)
