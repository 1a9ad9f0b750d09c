"""Starting values and approximate information, from least squares on adjacent answers."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.engine.segments import position_in_run
from fmtsa_jax.estimation.model import StartingValues
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.models.series import links
from fmtsa_jax.models.series.layout import Layout

# In occasions of standardised data. It keeps every regression solvable and barely moves a well-determined one.
_RIDGE = 0.5


class Regression(NamedTuple):
    coefficients: Float[np.ndarray, "person regressor outcome"]
    gram: Float[np.ndarray, "person regressor regressor"]
    residuals: Float[np.ndarray, "outcome row"]


def of_autoregression(layout: Layout, series: Series) -> StartingValues:
    """Least squares; then the same without moderated dynamics; then uncorrelated noise."""
    fitted, innovation = _LeastSquares(layout, series), layout.index["innovation"]
    point, information, own = fitted.point, fitted.information, innovation.diagonal()
    unmoderated, noise = point.copy(), np.zeros_like(point)
    unmoderated[:, 1:, len(own) :] = 0
    noise[:, 0, own] = layout.link == "linear"
    points = np.stack([point, unmoderated, noise], 1)
    if "error" in layout.index:
        # Least squares books the error as innovation, which also weakens the lagged effects.
        variance = links.covariance(layout.link, np.moveaxis(points[:, :, 0, innovation], (0, 1), (2, 3))).diagonal()
        share = np.array([0.25, 0.5, 0.1])[:, None]
        errors = layout.index["error"].diagonal()
        terms, size = point.shape[1:]
        points[:, :, 0, errors] = share * variance
        points[:, :, 0, own] += -share / 2 * variance if layout.link == "linear" else np.log(1 - share / 2) / 2
        errors = (np.arange(terms)[:, None] * size + errors).ravel()
        information[:, errors, errors] = np.tile(
            series.occasions_answered()[:, None] / (4 * variance[:, 0] ** 2), terms
        )
    return StartingValues(points.reshape(len(point), 3, -1), information)


class _LeastSquares:
    """Fills in `point` and `information` block by block. Skipped items and earlier lags stand at their mean."""

    def __init__(self, layout: Layout, series: Series) -> None:
        self.link, self.series, self.index, (terms, size) = layout.link, series, layout.index, layout.present.shape
        self.items = len(series.answers)
        self.point = np.zeros((len(series), terms, size))
        self.information = np.zeros((len(series), terms * size, terms * size))

        self.rows, self.answered = series.people.where(series.any_answered)
        self.design = np.concatenate([np.ones((1, len(self.rows))), series.covariates.take(self.rows, axis=1)])
        self.position = position_in_run(series.begins)[self.rows]
        self.paired, self.pairs = self.answered.where((np.diff(self.rows, prepend=-2) == 1) & (self.position > 0))
        self.pair_design = self.design.take(self.paired, axis=1)
        # Answers after a gap say about as much on the innovations as paired ones, and less on the lagged effects.
        self.surplus = ((self.answered.counts + 1) / (self.pairs.counts + 1))[:, None, None]

        values = np.where(series.answered, series.answers, 0).take(self.rows, axis=1)
        if "intercept" in self.index:
            self._lags_and_innovations(values)
        else:
            means = _regress(self.answered, self.design, values)
            self.point[:, :, self.index["mean"]] = means.coefficients
            cov = self._lags_and_innovations(means.residuals * series.answered.take(self.rows, axis=1))
            self._mean_information(means.gram, cov)

    def _lags_and_innovations(self, values: np.ndarray) -> Float[np.ndarray, "person item item"]:
        items, rows, position = self.items, self.rows[self.paired], self.position[self.paired]
        on_grid = np.zeros_like(self.series.answers)
        on_grid[:, self.rows] = values
        lags = range(1, self.index["lag"].shape[1] // items + 1)
        lagged = [on_grid.take(rows - lag, axis=1, mode="clip") * (position >= lag) for lag in lags]
        cells = self.index["lag"].T
        if "intercept" in self.index:
            lagged, cells = [np.ones((1, len(rows))), *lagged], np.concatenate([self.index["intercept"][None], cells])
        regressors = (self.pair_design[:, None] * np.concatenate(lagged)).reshape(-1, len(rows))
        fitted = _regress(self.pairs, regressors, values.take(self.paired, axis=1))
        self.point[:, :, cells] = fitted.coefficients.reshape(*self.point.shape[:2], -1, items)
        cov = self.pairs.gram(fitted.residuals) / np.maximum(self.pairs.counts, 1)[:, None, None] + 1e-3 * np.eye(items)
        self._add_information(cells, fitted.gram * self.surplus**0.5, np.linalg.inv(cov))
        self._innovations(fitted.residuals, cov)
        return cov

    def _innovations(self, residuals: np.ndarray, cov: np.ndarray) -> None:
        """One scoring step from the unmoderated covariance, which serves either link."""
        link, cells, (left, right) = self.link, self.index["innovation"], np.tril_indices(self.items)
        products = _regress(self.pairs, self.pair_design, residuals[left] * residuals[right], with_residuals=False)
        self.point[:, 0, cells] = links.approximate_values(link, cov)
        changes = _covariance_changes(link, self.point[:, 0, cells], cells - cells.min())
        relative = np.linalg.solve(cov[:, None], changes)
        metric = np.einsum("paij,pbji->pab", relative, relative) / 2
        slopes = np.linalg.solve(changes[..., left, right].mT, products.coefficients[:, 1:].mT).mT
        # No occasion's covariance may move so far that it loses definiteness, or that the step's linearity fails.
        reach = self.series.people.reduce(np.maximum, abs(self.series.covariates), 0).T
        largest = np.vecdot(np.sqrt(2 * abs(np.vecdot(slopes @ metric, slopes))), reach)
        self.point[:, 1:, cells[left, right]] = (
            slopes / np.maximum(largest / (0.9 if link == "linear" else 3), 1)[:, None, None]
        )
        self._add_information(cells[left, right], products.gram * self.surplus, metric)

    def _mean_information(self, gram: np.ndarray, cov: np.ndarray) -> None:
        """A mean enters its own occasion directly, and the next through the lagged effects."""
        terms, level, items = len(self.design), self.index["mean"], self.items
        lag = self.point[:, 0, self.index["lag"]].reshape(len(cov), items, -1, items).sum(2)
        both = self.pairs.gram(np.concatenate([self.pair_design, self.design.take(self.paired - 1, axis=1)]))
        now, cross, before = both[:, :terms, :terms], both[:, :terms, terms:], both[:, terms:, terms:]
        precision = np.linalg.inv(cov)
        self._add_information(level, gram - now, np.linalg.inv(cov + lag @ cov @ lag.mT))
        self._add_information(level, now, precision)
        self._add_information(level, cross, -precision @ lag)
        self._add_information(level, cross.mT, -lag.mT @ precision)
        self._add_information(level, before, lag.mT @ precision @ lag)

    def _add_information(self, cells: np.ndarray, gram: np.ndarray, precision: np.ndarray) -> None:
        """Adds the Kronecker product of `gram` and `precision`, whose rows run through `cells` in every term."""
        people, terms, size = self.point.shape
        where = (np.arange(terms)[:, None] * size + cells.ravel()).ravel()
        block = gram[:, :, None, :, None] * precision[:, None, :, None, :]
        self.information[:, where[:, None], where] += block.reshape(people, len(where), len(where))


def _regress(groups: Ragged, regressors: np.ndarray, outcomes: np.ndarray, with_residuals: bool = True) -> Regression:
    size = len(regressors)
    products = groups.gram(np.concatenate([regressors, outcomes]))
    gram = products[:, :size, :size] + _RIDGE * np.eye(size)
    coefficients = np.linalg.solve(gram, products[:, :size, size:])
    if with_residuals:
        for regressor, slopes in zip(regressors, coefficients.transpose(1, 2, 0), strict=True):
            outcomes = outcomes - groups.spread(slopes) * regressor
    return Regression(coefficients, gram, outcomes)


def _covariance_changes(
    link: str, values: np.ndarray, triangle: np.ndarray
) -> Float[np.ndarray, "person cell item item"]:
    """The derivative of the covariance matrix in each innovation cell."""
    moves = 1e-6 * (triangle[..., None] == np.arange(-1, triangle.max() + 1))
    moved = links.covariance(link, np.moveaxis(values, 0, -1)[:, :, None] + moves[..., None])
    return ((moved[:, :, 1:] - moved[:, :, :1]) / 1e-6).transpose(3, 2, 0, 1)
