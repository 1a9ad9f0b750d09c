"""A fitted population, and what it says about each person."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from fmtsa_jax.estimation import draws
from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.estimation.mixed.marginal import CrossProducts, inverse, square_root


class Quadratic(NamedTuple):
    """Each person's -2 log L at parameters x: squares - 2 score'x + x' information x. A problem is one equation."""

    information: Float[np.ndarray, "problem person effect effect"]
    score: Float[np.ndarray, "problem person effect"]
    squares: Float[np.ndarray, "problem person"]

    def over(self, noise: Float[np.ndarray, " problem"]) -> "Quadratic":
        """From sums of products to a likelihood, given the residual variance."""
        return Quadratic(*((array.T / noise).T for array in self))


class Design(NamedTuple):
    """A population coefficient adds its value, times something known of each person, to one effect.

    The leading coefficients are the effects' own intercepts.
    """

    effect: Int[np.ndarray, " coefficient"]
    values: Float[np.ndarray, "problem person coefficient"]

    @property
    def selector(self) -> Float[np.ndarray, "coefficient effect"]:
        return np.eye(self.effect.max() + 1)[self.effect]

    def means(self, coefficients: Float[np.ndarray, "problem coefficient"]) -> np.ndarray:
        return self.values * coefficients[:, None] @ self.selector

    def evidence(self, people: Quadratic) -> CrossProducts:
        cross = np.concatenate(
            [people.information[..., self.effect] * self.values[:, :, None], people.score[..., None]], 3
        )
        upper = np.einsum("pnk,pnkc->pkc", self.values, cross[:, :, self.effect])
        total = np.concatenate([upper, np.c_[upper[..., -1], people.squares.sum(1)][:, None]], 1)
        return CrossProducts(people.information, cross, total, np.ones(people.squares.shape))


class Population(NamedTuple):
    """Estimates with the roots of their covariances. The `entries` are those of a `Pattern`."""

    coefficients: Float[np.ndarray, "problem coefficient"]
    coefficient_root: Float[np.ndarray, "problem coefficient coefficient"]
    entries: Float[np.ndarray, "problem entry"]
    entry_root: Float[np.ndarray, "problem entry entry"]

    def errors(self, count: int, seed: int) -> Float[np.ndarray, "problem coefficient draw"]:
        """Standard normal draws, which everyone's draws share."""
        noise = draws.Streams(draws.person_seeds([None], seed)).draw("normal", count, *self.coefficients.shape)
        return np.moveaxis(noise, 0, -1)


class Shrunken(NamedTuple):
    """Each person's effects given their answers. `response` passes the population's errors on to them."""

    values: Float[np.ndarray, "problem person effect"]
    root: Float[np.ndarray, "problem person effect effect"]
    response: Float[np.ndarray, "problem person effect coefficient"]

    @property
    def errors(self) -> Float[np.ndarray, "problem person effect"]:
        return np.sqrt(np.vecdot(self.root, self.root) + np.vecdot(self.response, self.response))

    def draw(
        self,
        people: np.ndarray,
        seeds: draws.Seeds,
        shared: Float[np.ndarray, "problem coefficient draw"],
        mixing: Float[np.ndarray, "problem problem"] | None = None,
    ) -> Float[np.ndarray, "problem person effect draw"]:
        """`mixing` is a root of the correlations between the problems' errors."""
        (problems, _, size), count = self.values.shape, shared.shape[-1]
        own = draws.Streams(seeds).draw("normal", count, problems, size).reshape(len(people), count, problems, size)
        own = own if mixing is None else mixing @ own
        moves = self.root[:, people] @ own.transpose(2, 0, 3, 1) + self.response[:, people] @ shared[:, None]
        return self.values[:, people, :, None] + moves


def shrink(people: Quadratic, design: Design, population: Population, pattern: Pattern) -> Shrunken:
    """The errors include those of the population's coefficients and covariance (Kass and Steffey, 1989)."""
    cov, mean = pattern.matrix(population.entries)[:, None], design.means(population.coefficients)
    carried = inverse(np.eye(mean.shape[2]) + cov @ people.information)
    shrunken = np.vecdot(carried.mT, (people.score - np.vecdot(people.information, mean[:, :, None]))[:, :, None])
    first, second = pattern.pairs
    slopes = carried[..., first] * shrunken[:, :, None, second]
    slopes += carried[..., second] * (shrunken[:, :, None, first] * ~pattern.is_variance)
    moves = slopes @ population.entry_root[:, None]
    # A variance that is estimated near zero is probably larger: its expected value, given that it is not negative.
    errors = np.linalg.norm(population.entry_root, axis=2)
    ratio = abs(population.entries) / np.maximum(errors, 1e-300)
    wide = (
        cov
        + pattern.matrix(
            errors * np.sqrt(2 / np.pi) / special.erfcx(-np.minimum(ratio, 20) / np.sqrt(2)) * pattern.is_variance
        )[:, None]
    )
    own = np.linalg.solve(np.eye(mean.shape[2]) + wide @ people.information, wide)
    return Shrunken(
        mean + shrunken @ cov[:, 0],
        square_root(own + moves @ moves.mT),
        carried[..., design.effect] * design.values[:, :, None] @ population.coefficient_root[:, None],
    )
