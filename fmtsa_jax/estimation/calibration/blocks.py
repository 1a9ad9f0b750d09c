"""Scores and information summed over blocks of consecutive answers, and how long the blocks must be."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.engine.lanes import AnyArray, namespace
from fmtsa_jax.engine.linearisation import covariance_rows
from fmtsa_jax.estimation.calibration.design import Design, Regression
from fmtsa_jax.estimation.series import Ragged

MOST_BLOCKS = 40
# Counts that merge the finest blocks evenly, or nearly.
_COUNTS = np.array([8, 10, 13, 20, 40])
_MEMORIES_PER_BLOCK = 4
_FORGOTTEN = 0.05
# From so many numbers in a block, a product for each block is quicker than padding them all alike.
_LARGE_BLOCK = 2**12


class Blocks(NamedTuple):
    """A *problem* is a person, whose blocks are stretches of time; or a pooled fit, whose blocks are people.

    Each block holds some of the finest blocks there can be. `edges` gives the first of each, and last their number.
    """

    score: Float[AnyArray, "problem block free"]
    information: Float[AnyArray, "problem block free free"]
    edges: Int[np.ndarray, " _edge"]

    def map_merged(
        self, function: Callable[..., AnyArray], counts: Int[AnyArray, " problem"], *arrays: AnyArray
    ) -> Float[AnyArray, "problem ..."]:
        """Merges neighbouring blocks into each problem's count, and applies `function` to them and the `arrays`.

        The host takes problems with equal counts together. Under `jit`, empty blocks fill up the smaller counts.
        """
        if namespace(counts) is not np:
            return function(self._merged(counts, self.score.shape[1]), *arrays)
        order, (sizes, repeats) = np.argsort(counts, kind="stable"), np.unique(counts, return_counts=True)
        parts = []
        for size, problems in zip(sizes.tolist(), np.split(order, repeats.cumsum()), strict=False):
            own = slice(None) if len(sizes) == 1 else problems
            chosen = Blocks(self.score[own], self.information[own], self.edges)
            parts.append(function(chosen._merged(counts[own], size), *(array[own] for array in arrays)))
        return np.concatenate(parts)[np.argsort(order)]

    def _merged(self, counts: Int[AnyArray, " problem"], size: int) -> "Merged":
        now, parts = self.score.shape[1], self[:2]
        if size < now or namespace(counts) is not np:
            member = 1.0 * (self.edges[:-1] * counts[:, None, None] // self.edges[-1] == np.arange(size)[:, None])
            sums = (member @ part.reshape(len(counts), now, -1) for part in parts)
            parts = tuple(one.reshape(-1, size, *part.shape[2:]) for one, part in zip(sums, parts, strict=True))
        return Merged(*parts, counts)


class Merged(NamedTuple):
    """The blocks that a test counts as independent. Those after a problem's `count` are empty."""

    score: Float[AnyArray, "problem block free"]
    information: Float[AnyArray, "problem block free free"]
    count: Int[AnyArray, " problem"]  # type: ignore[assignment]

    @property
    def possible_counts(self) -> list[int]:
        return [self.score.shape[1]] if namespace(self.count) is np else _COUNTS.tolist()

    def times(self, vector: Float[AnyArray, "problem free"]) -> Float[AnyArray, "problem block free"]:
        """Each block's information times one vector."""
        stacked = self.information.reshape(len(vector), -1, vector.shape[1])
        return (stacked @ vector[..., None]).reshape(self.score.shape)

    def unabsorbed(self, scores: AnyArray, inverse: AnyArray, power: float) -> AnyArray:
        """Restores what the estimates have absorbed of each block's own score.

        It is (1 - leverage) ** -power times the score: 1/2 is Bell and McCaffrey's CR2, and 1 the jackknife. Four
        terms of the series need no matrix decomposition per block, and stay bounded as a leverage nears 1.
        """
        total = term = scores
        for order in range(3):
            term = (power + order) / (order + 1) * (self.information @ (term @ inverse)[..., None])[..., 0]
            total = total + term
        return total


class Sums(NamedTuple):
    """`reml_score` is the score that the (co)variances lose because the means were fitted too: the correction of REML.

    `extra` is the extra regressor's products with the residuals, the design and itself. In a pooled fit,
    `personal` is a root of the covariance of each person's own coordinates.
    """

    blocks: Blocks
    reml_score: Float[AnyArray, "problem free"]
    extra: Float[AnyArray, "problem column"]
    personal: Float[np.ndarray, "person own block"] | None = None

    @classmethod
    def of(
        cls,
        products: Float[AnyArray, "problem block column column"],
        reml_score: AnyArray,
        edges: Int[np.ndarray, " _edge"],
        basis: AnyArray | None = None,
    ) -> "Sums":
        """From the sums of products of a regression's columns, and a `basis` that combines those of its design."""
        xp, score, information = namespace(products), products[..., -1, 1:-1], products[..., 1:-1, 1:-1]
        with_design = (extra := products[:, :, 0].sum(1))[:, 1:-1]
        if basis is not None:
            score, information = score @ basis, basis.mT[:, None] @ information @ basis[:, None]
            reml_score, with_design = ((one[:, None] @ basis)[:, 0] for one in (reml_score, with_design))
        if xp is np:
            score, information = np.ascontiguousarray(score), np.ascontiguousarray(information)
        return cls(
            Blocks(score, information, edges), reml_score, xp.concatenate([extra[:, -1:], with_design, extra[:, :1]], 1)
        )


def edges_for(counts: Int[np.ndarray, "..."], finest: int = MOST_BLOCKS) -> Int[np.ndarray, " edge"]:
    """The fewest blocks that can be merged into each of these numbers of them."""
    merged = np.arange(finest + 1) * np.unique(counts)[:, None] // finest
    return np.flatnonzero(np.diff(merged, prepend=-1).any(0))


def block_sums(
    design: Design,
    vectors: Float[np.ndarray, "person parameter"],
    directions: Float[np.ndarray, "person free parameter"],
    people: Int[np.ndarray, " person"],
    edges: Int[np.ndarray, " edge"],
    cov: Float[np.ndarray, "person free free"] | None = None,
) -> Sums:
    """At each person's vector, along their directions. `reml_score` needs the estimates' `cov`."""
    basis, layout, count = design.basis(directions), design.people, len(edges) - 1
    size = directions.shape[1] if basis is None else basis.shape[1]
    cov = cov if cov is None or basis is None else basis @ cov @ basis.mT
    owner = np.searchsorted(people, layout.owner())
    finest = layout.positions() * MOST_BLOCKS // layout.spread(layout.counts)
    block = owner * count + np.searchsorted(edges, finest, side="right") - 1

    def summed(part: Regression) -> tuple[np.ndarray, ...]:
        blocks, place = np.unique(block[part.answers], return_inverse=True)
        products = _products(part.rows, np.bincount(place))
        for slots, rows in part.apart:
            own, counts = np.unique(place[slots], return_counts=True)
            for index, product in zip(own, _products(rows, counts), strict=True):
                products[index, -len(product) :, -len(product) :] += product
        owners, totals = np.unique(owner[part.answers], return_counts=True)
        return blocks, products, owners, np.zeros(1) if cov is None else _reml_score(part, totals, cov[owners])

    total, reml_score = np.zeros((len(people) * count, size + 2, size + 2)), np.zeros((len(people), size))
    for blocks, products, owners, lost in design.map(summed, vectors, directions, people):
        # Blocks that follow each other need no copy.
        total[slice(blocks[0], blocks[-1] + 1) if np.ptp(blocks) < len(blocks) else blocks] += products
        reml_score[owners] += lost
    return Sums.of(total.reshape(len(people), count, size + 2, size + 2), reml_score, edges, basis)


def block_counts(memory: Float[AnyArray, "... person"], answers: Int[AnyArray, " person"]) -> AnyArray:
    """Scores are dependent only for as long as the moderator, or the answers, remember. Blocks outlast that."""
    xp, wanted = namespace(memory), answers / memory / _MEMORIES_PER_BLOCK
    return xp.where(1.2 * wanted[..., None] < _COUNTS, _COUNTS[0], _COUNTS).max(-1)


def memories(values: Float[AnyArray, "column answer"], people: Ragged) -> Float[AnyArray, "column person"]:
    """1 plus twice the sum of the autocorrelations over successive answers, until they have died away."""
    xp = namespace(values)
    if not len(values):
        return xp.ones((0, len(people.counts)))
    padded = people.in_front(xp.nan_to_num(values - people.spread(people.moments(values)[0])))
    length = 2 ** (2 * padded.shape[2] - 1).bit_length()
    products = xp.fft.irfft(abs(xp.fft.rfft(padded, length)) ** 2)[..., : padded.shape[2]]
    correlations = products[..., 1:] / products[..., :1]
    forgotten = xp.where(correlations > _FORGOTTEN, length, np.arange(correlations.shape[2])).min(2, initial=length)
    return 1 + 2 * xp.where(np.arange(correlations.shape[2]) < forgotten[..., None], correlations, 0).sum(2)


def inverse(information: AnyArray, held: Bool[AnyArray, "... free"]) -> Float[AnyArray, "problem free free"]:
    """Of the coordinates that are not held, with zeros for the others."""
    xp, cut, unit = namespace(information), held[..., None, :] | held[..., None], np.eye(held.shape[-1])
    usable = xp.isfinite(information).all((1, 2))[:, None, None]
    ridged = xp.where(cut | ~usable, unit, information * (1 + 1e-12 * unit) + 1e-9 * unit)
    return xp.where(cut, 0, xp.where(usable, xp.linalg.inv(ridged), np.nan))


def lost_moments(
    means: Float[AnyArray, "person slot item free"], cov: Float[AnyArray, "person free free"]
) -> Float[AnyArray, "person slot moment"]:
    """An occasion's whitened errors have covariance 1 minus that of their fitted means."""
    left, right, weights = covariance_rows(means.shape[2])
    leverage = (means.reshape(len(cov), -1, cov.shape[1]) @ cov).reshape(means.shape) @ means.mT
    return leverage[..., left, right] * weights


def _products(
    rows: Float[np.ndarray, "slot moment column"], counts: Int[np.ndarray, " block"]
) -> Float[np.ndarray, "block column column"]:
    size = rows.shape[2]
    if counts.mean() * rows[0].size < _LARGE_BLOCK:
        stacked = rows[Ragged(counts).padded_rows()].reshape(len(counts), -1, size)
        return stacked.mT @ stacked
    products = np.empty((len(counts), size, size))
    for product, own in zip(products, np.split(rows, counts.cumsum()), strict=False):
        np.matmul(own.reshape(-1, size).T, own.reshape(-1, size), out=product)
    return products


def _reml_score(part: Regression, counts: Int[np.ndarray, " person"], cov: np.ndarray) -> np.ndarray:
    moments, size, slots = part.rows.shape[1], cov.shape[1], Ragged(counts).padded_rows()
    items = moments if part.apart else round((np.sqrt(9 + 8 * moments) - 3) / 2)
    lost, found = lost_moments(part.rows[slots, :items, 1:-1], cov)[slots >= 0], np.zeros((counts.sum(), size + 2))
    for own, rows in part.apart or [(np.arange(len(lost)), part.rows[:, items:])]:
        found[own, -rows.shape[2] :] = (lost[own, None] @ rows[: len(own)])[:, 0]
    return Ragged(counts).total(found[:, 1:-1].T).T
