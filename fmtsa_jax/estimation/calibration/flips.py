"""Tests of coordinates being zero, from the scores of independent blocks.

Under the hypothesis each block's score is as likely to have one sign as the other, however large it is. So an outlier,
or a stretch with a larger variance, counts as one vote.
"""

from functools import cache

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from fmtsa_jax.estimation.calibration.blocks import Blocks, inverse

_FLIPS = 1024
_HANDICAP = 0.25
# With fewer blocks, no pattern of signs is rarer than 1 in 20.
LEAST_FOR_JOINT = 6


def joint(
    blocks: Blocks, point: Float[np.ndarray, "problem free"], tested: np.ndarray, held: Bool[np.ndarray, "problem free"]
) -> Float[np.ndarray, "2 problem"]:
    """The score statistic for the `tested` coordinates being zero, and the share of sign flips that reach it.

    The blocks were summed at `point`, from which one step leads to the best point with those zeros.
    """
    total, count = blocks.information.sum(1), blocks.score.shape[1]
    zeros = np.isin(np.arange(point.shape[1]), tested)
    rest, move = inverse(total, held | zeros), -point * zeros
    move = move + np.einsum("pij,pj->pi", rest, blocks.score.sum(1) - np.einsum("pij,pj->pi", total, move))
    scores = blocks.score - blocks.times(move)
    efficient = np.eye(len(zeros))[:, tested] - rest @ total[..., tested]
    metric = inverse(total[:, tested] @ efficient, held[:, tested])
    whole, parts = scores.sum(1)[:, None] @ efficient, blocks.unabsorbed(scores, rest, 0.5) @ efficient
    statistic, products = np.vecdot(whole @ metric, whole)[:, 0], parts @ metric @ parts.mT
    flipped = np.vecdot(_signs(count) @ products, _signs(count))
    counted = (flipped >= statistic[:, None] * (1 - 1e-9)).mean(1)
    p = np.maximum(counted, _smooth_tail(statistic, products))
    return np.stack([statistic, np.where(count < LEAST_FOR_JOINT, np.nan, p)])


def single(
    blocks: Blocks,
    values: Float[np.ndarray, "problem tested"],
    gradients: Float[np.ndarray, "free tested"] | Float[np.ndarray, "problem free tested"],
    held: Bool[np.ndarray, "problem free"],
) -> Float[np.ndarray, "problem tested"]:
    """For each linear function, which has `values` where the blocks were summed, the normal deviate of its being zero.

    The flips of one number's blocks are distributed closely enough as the t of their mean, whose tail goes further.
    """
    cov, (problems, count, size) = inverse(blocks.information.sum(1), held), blocks.score.shape
    score, towards = blocks.score.sum(1)[:, None], cov @ gradients
    estimate = values + (score @ towards)[:, 0]
    weighted = (blocks.information.reshape(problems, -1, size) @ towards).reshape(problems, count, size, -1)
    shares = np.einsum("pbik,pik->pbk", weighted, towards) / (gradients * towards).sum(1, keepdims=True)
    # Holding it at zero hands each block its share of the estimate, and takes that leverage off the block.
    free = blocks.unabsorbed(blocks.score - blocks.times((score @ cov)[:, 0]), cov, 0.5) @ towards
    parts = free * np.sqrt(np.clip(1 - shares, 0, 1)) + shares * estimate[:, None]
    ratio = estimate**2 / (parts**2).sum(1)
    flipped = deviate(np.sqrt(ratio * (count - 1) / np.maximum(count - ratio, 1e-3 * count)), count - 1)
    # A few blocks that hold most of the information have few votes, however large the effect. Its plain t, with as
    # many degrees of freedom as those blocks give, then takes over; with a handicap, as it is the less careful test.
    plain = deviate(abs(estimate) / np.linalg.norm(free, axis=1), np.maximum(1 / (shares**2).sum(1) - 1, 1))
    return np.sign(estimate) * np.maximum(flipped, plain - _HANDICAP)


def deviate(t: np.ndarray, df: np.ndarray | int) -> np.ndarray:
    """The normal deviate with the tail of this positive t."""
    return -special.ndtri(np.maximum(special.stdtr(df, -t), 1e-300))


def two_sided(deviates: np.ndarray) -> np.ndarray:
    return 2 * special.ndtr(-abs(deviates))


@cache
def _signs(count: int) -> Float[np.ndarray, "flip block"]:
    """Every pattern if there are few, and otherwise always the same ones. A pattern and its negative are alike."""
    if 2 ** (count - 1) <= _FLIPS:
        return 1.0 - 2 * (np.arange(2 ** (count - 1))[:, None] >> np.arange(count) & 1)
    # Unlike NumPy's generators, RandomState promises the same stream in every version.
    return 1.0 - 2 * np.random.RandomState(0).randint(2, size=(_FLIPS, count), dtype=np.int64)


def _smooth_tail(statistic: np.ndarray, products: Float[np.ndarray, "problem block block"]) -> np.ndarray:
    """The chi-square with the flips' first three moments. It takes over where the counted flips run out."""
    mean, between = np.trace(products, axis1=1, axis2=2), products * (1 - np.eye(products.shape[1]))
    variance, third = 2 * (between**2).sum((1, 2)), 8 * (between @ between * between).sum((1, 2))
    df = 8 / np.maximum(third / variance**1.5, 0.05) ** 2
    return special.chdtrc(df, np.maximum(df + (statistic - mean) * np.sqrt(2 * df / variance), 0))
