"""Limits for measures of a network, from draws of its edges.

Noise adds to the size of a weak edge. So an estimated strength is too large, and draws around the estimate, which
add the noise again, lie further still from the truth. Their quantiles are safe upper limits, but no lower ones.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation import wald
from fmtsa_jax.networks import measures
from fmtsa_jax.results.networks import summarised

Weights = Float[np.ndarray, "sender receiver 1+draw network"]
Limits = Float[np.ndarray, "2 measure node network"]

# Measures that grow with every edge's size, and those that are linear in the edges.
_SIZES = ("in_strength", "out_strength", "closeness", "density")
_SIGNED = ("in_expected_influence", "out_expected_influence")


def of_measures(
    weights: Weights,
    values: Float[np.ndarray, "measure node 1+draw network"],
    names: Sequence[str],
    level: float,
    normalise: bool,
) -> Limits:
    """`values` are the measures of the `weights`; with `normalise`, relative to their mean over the nodes."""
    kinds = np.array(names)
    plain = (kinds == "density") | (not normalise)
    sizes, signed = np.isin(kinds, _SIZES) & plain, np.isin(kinds, _SIGNED) & plain
    estimate, (lower, upper) = values[:, :, 0], _quantiles(values, level)
    errors, se = weights - weights[:, :, :1], _standard_errors(weights)

    def measured(networks: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        own = kinds[chosen].tolist()
        found = measures.compute(networks, own)
        return measures.relative(found, own) if normalise else found

    if sizes.any():
        # A detour makes closeness concave in places. There noise lowers it, and the mirrored limit is the higher one.
        upper[sizes] = np.maximum(upper, 2 * estimate - lower)[sizes]
        # Noise adds the most where edges are weakest, so its effect is taken with each edge at its least size.
        least = np.sign(weights[:, :, 0]) * np.maximum(abs(weights[:, :, 0]) - wald.critical_value(level) * se, 0)
        there = measured(least[:, :, None] + errors, sizes)
        lower[sizes] = np.maximum(estimate[sizes] - (_quantiles(there, level)[1] - there[:, :, 0]), 0)
    if (ratios := ~sizes & ~signed).any():
        # These ignore the edges' scale, and so jump where edges vanish. No draw lacks an edge, but the truth may.
        bar = wald.critical_value(1 - (1 - level) / len(weights) ** 2)
        clear = measured(weights[:, :, 0] * (abs(weights[:, :, 0]) > bar * se), ratios)
        lower[ratios], upper[ratios] = np.minimum(lower[ratios], clear), np.maximum(upper[ratios], clear)
    return np.stack([np.minimum(lower, estimate), np.maximum(upper, estimate)])


def of_predictability(values: Float[np.ndarray, "1 node 1+draw network"], predictors: int, level: float) -> Limits:
    """As Fisher's z squared, an R² is a `unit` times a noncentral chi-square, whose root is about normal with SD 1.

    The draws' variance on that scale, 4 z² unit + 2 predictors unit², gives the unit.
    """
    estimate = values[:, :, 0]
    root = np.sqrt(np.clip(estimate, 1e-12, 1 - 1e-12))
    z = np.arctanh(root)
    variance = (_standard_errors(values) * z / (root * (1 - root**2))) ** 2
    unit = variance / (2 * z**2 + np.sqrt(4 * z**4 + 2 * predictors * variance))
    least = np.maximum(z - wald.critical_value(level) * np.sqrt(unit), 0) ** 2 - max(0, predictors - 1) * unit
    upper = np.clip(_quantiles(values, level)[1], estimate, 1)
    return np.stack([np.minimum(np.tanh(np.sqrt(np.maximum(least, 0))) ** 2, estimate) + 0 * upper, upper])


def _quantiles(values: np.ndarray, level: float) -> np.ndarray:
    found = summarised(values[:, :, 0], np.moveaxis(values[:, :, 1:], 2, 0), level, constants=True)
    return np.stack([found["lower"], found["upper"]])


def _standard_errors(values: np.ndarray) -> np.ndarray:
    """Draws at which the network does not exist are left out."""
    errors = values[:, :, 1:] - values[:, :, :1]
    count = np.maximum(np.isfinite(errors).sum(2, keepdims=True), 1)
    return np.sqrt(np.nansum((errors - np.nansum(errors, 2, keepdims=True) / count) ** 2 / count, 2))
