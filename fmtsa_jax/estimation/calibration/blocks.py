"""Scores and information summed over blocks of consecutive answers, and how long the blocks must be."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.estimation.calibration.design import Design
from fmtsa_jax.estimation.series import Ragged

MOST_BLOCKS = 40
# Counts that merge the finest blocks evenly, or nearly.
_COUNTS = np.array([8, 10, 13, 20, 40])
_MEMORIES_PER_BLOCK = 4
_FORGOTTEN = 0.05


class Blocks(NamedTuple):
    """A *problem* is a person, whose blocks are stretches of time; or a pooled fit, whose blocks are people."""

    score: Float[np.ndarray, "problem block free"]
    information: Float[np.ndarray, "problem block free free"]

    def merged(self, counts: Int[np.ndarray, " problem"]) -> "Iterator[tuple[np.ndarray, Blocks]]":
        """The problems that want equally many blocks, with their neighbouring blocks merged into those."""
        now = self.score.shape[1]
        for count in np.unique(counts):
            problems = np.flatnonzero(counts == count)
            own = self if len(problems) == len(counts) else Blocks(*(part[problems] for part in self))
            if count < now:
                member = (np.arange(now) * count // now == np.arange(count)[:, None]).astype(float)
                sums = (member @ part.reshape(len(problems), now, -1) for part in own)
                own = Blocks(*(one.reshape(-1, count, *part.shape[2:]) for one, part in zip(sums, own, strict=True)))
            yield problems, own

    def times(self, vector: Float[np.ndarray, "problem free"]) -> Float[np.ndarray, "problem block free"]:
        """Each block's information times one vector."""
        stacked = self.information.reshape(len(vector), -1, vector.shape[1])
        return (stacked @ vector[..., None]).reshape(self.score.shape)

    def unabsorbed(self, scores: np.ndarray, inverse: np.ndarray, power: float) -> np.ndarray:
        """Restores what the estimates have absorbed of each block's own score.

        It is (1 - leverage) ** -power times the score: 1/2 is Bell and McCaffrey's CR2, and 1 the jackknife. Four
        terms of the series need no matrix decomposition per block, and stay bounded as a leverage nears 1.
        """
        total = term = scores
        for order in range(3):
            term = (power + order) / (order + 1) * np.einsum("pbij,pbj->pbi", self.information, term @ inverse)
            total = total + term
        return total


class Sums(NamedTuple):
    """`reml_score` is the score that the (co)variances lose because the means were fitted too: the correction of REML.

    `extra` is the extra regressor's products with the residuals, the design and itself. In a pooled fit,
    `personal` is a root of the covariance of each person's own coordinates.
    """

    blocks: Blocks
    reml_score: Float[np.ndarray, "problem free"]
    extra: Float[np.ndarray, "problem column"]
    personal: Float[np.ndarray, "person own block"] | None = None


def block_sums(
    design: Design,
    points: Float[np.ndarray, "person point parameter"],
    people: Int[np.ndarray, " person"],
    cov: Float[np.ndarray, "person free free"] | None = None,
) -> Sums:
    """The first point is a person's own, and the others are its neighbours. `reml_score` needs the estimates' `cov`."""
    size, layout = points.shape[1] - 1, design.people
    owner = np.searchsorted(people, layout.owner())
    block = owner * MOST_BLOCKS + layout.positions() * MOST_BLOCKS // layout.spread(layout.counts)

    def summed(answers: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        (blocks, counts), (owners, totals) = (np.unique(key[answers], return_counts=True) for key in (block, owner))
        stacked = rows[_padded(counts)].reshape(len(blocks), -1, size + 2)
        lost = np.zeros(1) if cov is None else _reml_score(rows[_padded(totals), :, 1:-1], cov[owners])
        return blocks, stacked.mT @ stacked, owners, lost

    information, reml_score = np.zeros((len(people) * MOST_BLOCKS, size, size)), np.zeros((len(people), size))
    edges = np.zeros((len(information), 2, size + 2))
    for blocks, products, owners, lost in design.map(summed, points, people):
        information[blocks] += products[:, 1:-1, 1:-1]
        edges[blocks] += products[:, [0, -1]]
        reml_score[owners] += lost
    information, edges = (sums.reshape(len(people), MOST_BLOCKS, *sums.shape[1:]) for sums in (information, edges))
    return Sums(Blocks(edges[:, :, 0, 1:-1].copy(), information), reml_score, edges[:, :, 1].sum(1))


def block_counts(memory: Float[np.ndarray, "... person"], answers: Int[np.ndarray, " person"]) -> np.ndarray:
    """Scores are dependent only for as long as the moderator, or the answers, remember. Blocks outlast that."""
    wanted = answers / memory / _MEMORIES_PER_BLOCK
    return _COUNTS[np.maximum(np.searchsorted(_COUNTS, 1.2 * wanted, side="right") - 1, 0)]


def memories(values: Float[np.ndarray, "column answer"], people: Ragged) -> Float[np.ndarray, "column person"]:
    """1 plus twice the sum of the autocorrelations over successive answers, until they have died away."""
    centred = np.nan_to_num(values - people.spread(people.moments(values)[0]))
    padded = np.append(centred, np.zeros((len(values), 1)), 1)[:, _padded(people.counts)]
    length = 2 ** (2 * padded.shape[2] - 1).bit_length()
    products = np.fft.irfft(abs(np.fft.rfft(padded, length)) ** 2)[..., : padded.shape[2]]
    correlations = products[..., 1:] / products[..., :1]
    return 1 + 2 * np.where(np.logical_and.accumulate(correlations > _FORGOTTEN, axis=2), correlations, 0).sum(2)


def inverse(information: np.ndarray, held: Bool[np.ndarray, "... free"]) -> Float[np.ndarray, "problem free free"]:
    """Of the coordinates that are not held, with zeros for the others."""
    cut, unit = held[..., None, :] | held[..., None], np.eye(held.shape[-1])
    usable = np.isfinite(information).all((1, 2))[:, None, None]
    ridged = np.where(cut | ~usable, unit, information * (1 + 1e-12 * unit) + 1e-9 * unit)
    return np.where(cut, 0, np.where(usable, np.linalg.inv(ridged), np.nan))


def _padded(counts: Int[np.ndarray, " group"]) -> Int[np.ndarray, "group place"]:
    """The indices of consecutive groups, filled up with -1."""
    places = np.arange(counts.max())
    return np.where(places < counts[:, None], (counts.cumsum() - counts)[:, None] + places, -1)


def _reml_score(design: Float[np.ndarray, "person answer moment free"], cov: np.ndarray) -> np.ndarray:
    """An occasion's whitened errors have covariance 1 minus that of their fitted means."""
    people, _, moments, size = design.shape
    items = round((np.sqrt(9 + 8 * moments) - 3) / 2)
    means, (left, right) = design[:, :, :items], np.tril_indices(items)
    leverage = (means.reshape(people, -1, size) @ cov).reshape(means.shape) @ means.mT
    lost = leverage[..., left, right] * np.where(left == right, np.sqrt(0.5), 1)
    return (lost.reshape(people, 1, -1) @ design[:, :, items:].reshape(people, -1, size))[:, 0]
