"""A diary as mlVAR prepares it, reduced to each person's sums of products."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.mixed.population import Design, Quadratic
from fmtsa_jax.estimation.series import Ragged, Series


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
    """The columns are a constant, the centred lagged z-scores, and the z-scores; over complete pairs of occasions."""

    gram: Float[np.ndarray, "person column column"]
    means: Float[np.ndarray, "person item"]

    @classmethod
    def of(cls, series: Series, scales: Scales, beep: np.ndarray | None, beeps: int) -> "Products":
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
        rows, pairs = people.where(series.all_answered & np.roll(series.all_answered, 1) & ~series.begins)
        columns = np.concatenate(
            [np.ones((1, len(rows))), scores[:, rows - 1] - pairs.spread(centres), scores[:, rows]]
        )
        return cls(pairs.gram(columns), people.moments(scores)[0].T)

    @property
    def rows(self) -> Float[np.ndarray, " person"]:
        return self.gram[:, 0, 0]

    def take(self, people: np.ndarray) -> "Products":
        return Products(self.gram[people], self.means[people])

    def temporal(self) -> tuple[Quadratic, Design]:
        """The coefficients are the intercept, the lagged effects, and the other variables' person means."""
        people, size = self.means.shape
        lagged = np.broadcast_to(self.gram[:, : 1 + size, : 1 + size], (size, people, 1 + size, 1 + size))
        squares = self.gram.diagonal(axis1=1, axis2=2)[:, 1 + size :].T
        values = np.concatenate([np.ones((size, people, 1 + size)), self.means[:, others(size)].swapaxes(0, 1)], 2)
        effect = np.append(np.arange(1 + size), np.zeros(size - 1, int))
        return Quadratic(lagged, self.gram[:, 1 + size :, : 1 + size].swapaxes(0, 1), squares), Design(effect, values)

    def residual_gram(
        self, coefficients: Float[np.ndarray, "item person 1+item"]
    ) -> Float[np.ndarray, "person 1+item 1+item"]:
        """Of a constant and the residuals."""
        people, size = self.means.shape
        weights = np.zeros((people, 1 + size, 1 + 2 * size))
        weights[:, 0, 0] = 1
        weights[:, 1:, : 1 + size] = -coefficients.swapaxes(0, 1)
        weights[:, 1:, 1 + size :] = np.eye(size)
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
