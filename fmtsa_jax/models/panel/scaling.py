"""How far non-normal answers and gaps inflate a chi-square.

A likelihood's *trace* is that of its inverse information times its scores' products. For normal data it is the
number of parameters, and a likelihood ratio's expectation is the difference of two traces. With gaps, the fit indices
are those that complete data would have given, as in lavaan.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.estimation.series import Ragged
from fmtsa_jax.models.panel.moments import Normal, Whitened, pieces

# The information has this number to the fourth power of products.
MOST_COLUMNS_WITH_GAPS = 64


class Information(NamedTuple):
    """About the saturated model's moments: in the data, in the scores' products, and if there were no gaps."""

    observed: Float[np.ndarray, "moment moment"]
    products: Float[np.ndarray, "moment moment"]
    complete: Float[np.ndarray, "moment moment"]

    @classmethod
    def of(cls, values: Float[np.ndarray, "person column"], best: Normal, free: np.ndarray) -> "Information":
        """Of the `free` moments alone."""
        (people, size), stacked = values.shape, Normal(best.mean[None], best.cov[None])
        kronecker, cross, means, products = 0, 0, 0, 0
        for part in pieces(people, size):
            own = Whitened.of(values[part], stacked, 0 * part)
            patterns, ordered = Ragged(np.bincount(own.pattern)), own.deviations[np.argsort(own.pattern)].T
            weighted, flat = patterns.counts[:, None, None] * own.precision, own.precision.reshape(-1, size**2)
            kronecker += flat.T @ (patterns.gram(ordered) - weighted / 2).reshape(-1, size**2)
            cross, means, scores = cross + flat.T @ patterns.total(ordered).T, means + weighted.sum(0), own.scores()
            products += scores @ scores.T
        complete = expected_information(np.linalg.inv(stacked.cov), np.array([people]))
        matrices: list[np.ndarray] = [_assembled(means, cross, kronecker), np.asarray(products), complete]
        return cls(*(matrix[np.ix_(free, free)] for matrix in matrices))


class Sensitivity(NamedTuple):
    """One group's share of what a model's complete-data chi-square is expected to be."""

    saturated: float
    matrices: Float[np.ndarray, "4 free free"]

    @classmethod
    def of(cls, given: Information, inverse: np.ndarray, slopes: Float[np.ndarray, "free moment"]) -> "Sensitivity":
        """`inverse` is that of the observed information."""
        left, right = given.products @ inverse, given.complete @ inverse
        own = [slopes @ matrix @ slopes.T for matrix in given]
        return cls((left * right.T).sum(), np.array([*own, (slopes @ left) @ (given.complete @ slopes.T)]))


def expected_information(
    precision: Float[np.ndarray, "pattern column column"], people: Int[np.ndarray, " pattern"]
) -> Float[np.ndarray, "moment moment"]:
    flat, size = precision.reshape(len(people), -1), precision.shape[1]
    return _assembled((people @ flat).reshape(size, size), np.zeros(size**3), flat.T * (people / 2) @ flat)


def expected_chisq(groups: list[Sensitivity]) -> float:
    observed, *others = np.sum([group.matrices for group in groups], 0)
    products, complete, across = np.linalg.solve(observed, np.array(others))
    return sum(group.saturated for group in groups) - 2 * np.trace(across) + (products * complete.T).sum()


def complete_trace(values: Float[np.ndarray, "column person"], best: Normal, panels: Ragged) -> np.ndarray:
    """Of the saturated model without gaps, where it follows from Mardia's kurtosis."""
    traces = np.full(len(panels.counts), np.nan)
    known = np.flatnonzero(np.isfinite(best.cov).all((1, 2)))
    for panel, precision in zip(known.tolist(), np.linalg.inv(best.cov[known]), strict=True):
        own = values[:, panels.starts[panel] :][:, : panels.counts[panel]] - best.mean[panel, :, None]
        distances = (precision @ own * own).sum(0)
        traces[panel] = (len(own) + distances @ distances / len(distances)) / 2
    return traces


def approximate_trace(values: Float[np.ndarray, "column person"], best: Normal) -> float:
    """The same with gaps, from the kurtosis of what each person answered. It is exact without gaps."""
    (size, people), squares = values.shape, 0.0
    for part in pieces(people, size):
        own = values.T[part]
        distances = np.nansum(Whitened.of(own, best, 0 * part).deviations * (own - best.mean), 1)
        squares += distances @ distances
    answered = (~np.isnan(values)).sum(0)
    return (size + size * (size + 2) * squares / (answered @ (answered + 2))) / 2


def baseline_trace(values: Float[np.ndarray, "column person"], panels: Ragged) -> np.ndarray:
    """Of a mean and a variance for each column."""
    mean, sd = panels.moments(values)
    kurtosis = panels.moments(np.square(np.square(values - panels.spread(mean))))[0] / sd**4
    return ((1 + kurtosis) / 2).sum(0)


def discrepancy(best: Normal, model: Normal) -> float:
    """The chi-square, for each person, of complete data that have the `best` moments."""
    miss = best.mean - model.mean
    ratio = np.linalg.solve(model.cov, np.c_[best.cov, miss])
    return np.trace(ratio) - np.linalg.slogdet(ratio[:, :-1])[1] - len(miss) + miss @ ratio[:, -1]


def _assembled(means: np.ndarray | int, cross: np.ndarray | int, kronecker: np.ndarray | int) -> np.ndarray:
    """From sums over people of P, of P (x) z and of P (x) (zz' - P/2), for precisions P and whitened deviations z."""
    size = len(means := np.asarray(means))
    (a, b), cross, sums = np.tril_indices(size), np.reshape(cross, [size] * 3), np.reshape(kronecker, [size] * 4)
    weight, c, d = np.where(a == b, 0.5, 1), a[:, None], b[:, None]
    mixed = (cross[:, a, b] + cross[:, b, a]) * weight
    covariances = (sums[b, c, d, a] + sums[b, d, c, a] + sums[a, c, d, b] + sums[a, d, c, b]) * weight * weight[:, None]
    return np.block([[means, mixed], [mixed.T, covariances]])
