"""A diary as mlVAR prepares it, reduced to each person's sums of products."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.mixed.population import Design, Quadratic
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.models.multilevel.mlvar.bound import BoundMLVAR


class Scales(NamedTuple):
    """Over all people's answers, with the divisor n - 1."""

    mean: Float[np.ndarray, " item"]
    sd: Float[np.ndarray, " item"]

    @classmethod
    def of(cls, series: Series) -> "Scales":
        mean, sd = Ragged(series.people.counts.sum(keepdims=True)).moments(series.answers)
        size = series.answered.sum(1)
        return cls(mean[:, 0], np.where(sd[:, 0] > 0, sd[:, 0] * np.sqrt(size / np.maximum(size - 1, 1)), 1))


class Products(NamedTuple):
    """The columns are the effects' regressors, which begin with a constant and the centred lagged z-scores, and then
    the z-scores; over complete pairs of occasions. The `predictors` are standardised.
    """

    gram: Float[np.ndarray, "person column column"]
    means: Float[np.ndarray, "person item"]
    predictors: Float[np.ndarray, "person predictor"]

    @classmethod
    def of(
        cls,
        model: BoundMLVAR,
        series: Series,
        predictors: np.ndarray,
        scales: Scales,
        beep: np.ndarray | None,
        beeps: int,
    ) -> "Products":
        """A lagged column's mean is that of the answers that could have been followed, whether or not they were."""
        people, scores = series.people, (series.answers - scales.mean[:, None]) / scales.sd[:, None]
        followed = np.roll(series.any_answered & ~series.begins, -1)
        if beep is not None:
            followed |= (beep >= 0) & (beep < beeps)
        else:
            answers = series.any_answered.cumsum()
            runs = Ragged(np.diff(np.flatnonzero(series.begins), append=len(followed)))
            followed = answers < runs.spread(answers[runs.starts + runs.counts - 1])
        centres = people.moments(np.where(followed, scores, np.nan))[0]
        known = ~np.isnan(series.covariates).any(0)
        rows, pairs = people.where(series.all_answered & np.roll(series.all_answered, 1) & ~series.begins & known)
        columns = np.concatenate([np.ones((1, len(rows))), scores[:, rows - 1] - pairs.spread(centres)])
        term, cell = model.effects[:, len(columns) :]
        moderated = model.term_values(series.covariates[:, rows])[term] * columns[cell]
        gram = pairs.gram(np.concatenate([columns, moderated, scores[:, rows]]))
        return cls(gram, people.moments(scores)[0].T, model.predictor_scores(predictors).T)

    @property
    def rows(self) -> Float[np.ndarray, " person"]:
        return self.gram[:, 0, 0]

    def take(self, people: np.ndarray) -> "Products":
        return Products(*(part[people] for part in self))

    def temporal(self, model: BoundMLVAR) -> tuple[Quadratic, Design]:
        (people, items), size, (term, predicted) = self.means.shape, model.size, model.predicted
        lagged = np.broadcast_to(self.gram[:, :size, :size], (items, people, size, size))
        squares = self.gram.diagonal(axis1=1, axis2=2)[:, size:].T
        values = (
            np.ones((items, people, size)),
            self.means[:, others(items)].swapaxes(0, 1),
            np.tile(self.predictors[:, term], (items, 1, 1)),
        )
        design = Design(np.r_[np.arange(size), np.zeros(items - 1, int), predicted], np.concatenate(values, 2))
        return Quadratic(lagged, self.gram[:, size:, :size].swapaxes(0, 1), squares), design

    def residual_gram(
        self, coefficients: Float[np.ndarray, "item person effect"]
    ) -> Float[np.ndarray, "person 1+item 1+item"]:
        """Of a constant and the residuals."""
        items, people, size = coefficients.shape
        weights = np.zeros((people, 1 + items, size + items))
        weights[:, 0, 0] = 1
        weights[:, 1:, :size] = -coefficients.swapaxes(0, 1)
        weights[:, 1:, size:] = np.eye(items)
        return weights @ self.gram @ weights.mT


def contemporaneous(residual_gram: Float[np.ndarray, "person 1+item 1+item"]) -> tuple[Quadratic, Design]:
    """Each residual on the others, without an intercept."""
    gram = residual_gram[:, 1:, 1:]
    rest, own = others(gram.shape[1]), np.arange(gram.shape[1])
    parts = gram[:, rest[..., None], rest[:, None]], gram[:, own[:, None], rest], gram[:, own, own]
    products = Quadratic(*(part.swapaxes(0, 1) for part in parts))
    return products, Design(own[:-1], np.ones(products.score.shape))


def others(size: int) -> np.ndarray:
    """Row j lists every index but j."""
    return np.nonzero(1 - np.eye(size))[1].reshape(size, size - 1)
