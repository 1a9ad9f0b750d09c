"""Tests of coordinates being zero, from the scores of independent blocks.

Under the hypothesis each block's score is as likely to have one sign as the other, however large it is. So an outlier,
or a stretch with a larger variance, counts as one vote.
"""

from functools import cache

import numpy as np
from jaxtyping import Bool, Float

from fmtsa_jax.engine.arrays import special, student_tail
from fmtsa_jax.engine.lanes import AnyArray, namespace
from fmtsa_jax.estimation.calibration.blocks import Merged, inverse

_FLIPS = 1024
_HANDICAP = 0.25
# With fewer blocks, no pattern of signs is rarer than 1 in 20.
LEAST_FOR_JOINT = 6


def joint(
    blocks: Merged, point: Float[AnyArray, "problem free"], tested: np.ndarray, held: Bool[AnyArray, "problem free"]
) -> tuple[Float[AnyArray, " problem"], Float[AnyArray, " problem"]]:
    """The score statistic for the `tested` coordinates being zero, and the share of sign flips that reach it.

    The blocks were summed at `point`, from which one step leads to the best point with those zeros.
    """
    xp, total, zeros = namespace(blocks.score), blocks.information.sum(1), np.isin(np.arange(point.shape[1]), tested)
    rest, move = inverse(total, held | zeros), -point * zeros
    move = move + xp.einsum("pij,pj->pi", rest, blocks.score.sum(1) - xp.einsum("pij,pj->pi", total, move))
    scores = blocks.score - blocks.times(move)
    efficient = np.eye(len(zeros))[:, tested] - rest @ total[..., tested]
    metric = inverse(total[:, tested] @ efficient, held[:, tested])
    whole, parts = scores.sum(1)[:, None] @ efficient, blocks.unabsorbed(scores, rest, 0.5) @ efficient
    statistic, products = xp.vecdot(whole @ metric, whole)[:, 0], parts @ metric @ parts.mT
    p = _smooth_tail(statistic, products)
    for count in blocks.possible_counts:
        flipped = xp.vecdot(_signs(count) @ products[:, :count, :count], _signs(count))
        counted = (flipped >= statistic[:, None] * (1 - 1e-9)).mean(1, float)
        p = xp.where(blocks.count == count, xp.maximum(counted, p), p)
    return statistic, xp.where(blocks.count < LEAST_FOR_JOINT, np.nan, p)


def single(
    blocks: Merged,
    values: Float[AnyArray, "problem tested"],
    gradients: Float[AnyArray, "free tested"] | Float[AnyArray, "problem free tested"],
    held: Bool[AnyArray, "problem free"],
) -> Float[AnyArray, "problem tested"]:
    """For each linear function, which has `values` where the blocks were summed, the normal deviate of its being zero.

    The flips of one number's blocks are distributed closely enough as the t of their mean, whose tail goes further.
    """
    xp, cov, count = namespace(blocks.score), inverse(blocks.information.sum(1), held), blocks.count[:, None]
    score, towards = blocks.score.sum(1)[:, None], cov @ gradients
    estimate = values + (score @ towards)[:, 0]
    weighted = (blocks.information.reshape(len(cov), -1, cov.shape[1]) @ towards).reshape(*blocks.score.shape, -1)
    shares = xp.einsum("pbik,pik->pbk", weighted, towards) / (gradients * towards).sum(1, keepdims=True)
    # Holding it at zero hands each block its share of the estimate, and takes that leverage off the block.
    free = blocks.unabsorbed(blocks.score - blocks.times((score @ cov)[:, 0]), cov, 0.5) @ towards
    parts = free * xp.sqrt(xp.clip(1 - shares, 0, 1)) + shares * estimate[:, None]
    ratio = estimate**2 / (parts**2).sum(1)
    flipped = deviate(xp.sqrt(ratio * (count - 1) / xp.maximum(count - ratio, 1e-3 * count)), count - 1)
    # A few blocks that hold most of the information have few votes, however large the effect. Its plain t, with as
    # many degrees of freedom as those blocks give, then takes over; with a handicap, as it is the less careful test.
    plain = deviate(abs(estimate) / xp.linalg.norm(free, axis=1), xp.maximum(1 / (shares**2).sum(1) - 1, 1))
    return xp.sign(estimate) * xp.maximum(flipped, plain - _HANDICAP)


def deviate(t: AnyArray, df: AnyArray) -> AnyArray:
    """The normal deviate with the tail of this positive t."""
    return -special(t).ndtri(namespace(t).maximum(student_tail(t, df), 1e-300))


def two_sided(deviates: AnyArray) -> AnyArray:
    return 2 * special(deviates).ndtr(-abs(deviates))


@cache
def _signs(count: int) -> Float[np.ndarray, "flip block"]:
    """Every pattern if there are few, and otherwise always the same ones. A pattern and its negative are alike."""
    if 2 ** (count - 1) <= _FLIPS:
        return 1.0 - 2 * (np.arange(2 ** (count - 1))[:, None] >> np.arange(count) & 1)
    # Unlike NumPy's generators, RandomState promises the same stream in every version.
    return 1.0 - 2 * np.random.RandomState(0).randint(2, size=(_FLIPS, count), dtype=np.int64)


def _smooth_tail(statistic: AnyArray, products: Float[AnyArray, "problem block block"]) -> AnyArray:
    """The chi-square with the flips' first three moments. It takes over where the counted flips run out."""
    xp, between = namespace(products), products * (1 - np.eye(products.shape[1]))
    mean, variance = xp.trace(products, axis1=1, axis2=2), 2 * (between**2).sum((1, 2))
    df = 8 / xp.maximum(8 * (between @ between * between).sum((1, 2)) / variance**1.5, 0.05) ** 2
    return special(df).gammaincc(df / 2, xp.maximum(df + (statistic - mean) * xp.sqrt(2 * df / variance), 0) / 2)
