"""Centrality as qgraph defines it, for many networks side by side. Weights run from row to column."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float

from fmtsa_jax.engine.lanes import identity, pad
from fmtsa_jax.estimation import device, parallel

DEFAULT = (
    "in_strength",
    "out_strength",
    "in_expected_influence",
    "out_expected_influence",
    "closeness",
    "betweenness",
    "density",
)
MEASURES = (*DEFAULT, "expected_force")
# It comes from a fit, and not from the weights alone.
PREDICTABILITY = "predictability"
# Path lengths that differ by less than this share are tied.
_TIE = 1e-10


def compute(
    weights: Float[np.ndarray, "node node *lanes"], names: Sequence[str]
) -> Float[np.ndarray, "measure node *lanes"]:
    """Everything is NaN for a network that has a missing edge."""
    size, flat = len(weights), weights.reshape(len(weights), len(weights), -1)
    flat = np.where(np.eye(size, dtype=bool)[..., None], 0, flat)
    width, lanes = device.round_up(64 * device.budget().tile_cells // size**2, 8, 2), flat.shape[2]

    def tile(first: int) -> np.ndarray:
        return device.call(_compute, (tuple(names),), pad(flat[..., first : first + width], size, size, width))

    found = np.concatenate(parallel.map_calls(tile, range(0, max(lanes, 1), width)), 2)[..., :lanes]
    return np.where(np.isfinite(flat).all((0, 1)), found, np.nan).reshape(len(names), *weights.shape[1:])


@np.errstate(all="ignore")
def relative(values: Float[np.ndarray, "measure node *lanes"], names: Sequence[str]) -> np.ndarray:
    """Over the mean size among the network's nodes. Density is the whole network's, and predictability a share."""
    typical = abs(values).mean(1, keepdims=True)
    typical[np.isin(names, ["density", PREDICTABILITY])] = 1
    return values / np.where(typical == 0, 1, typical)


def _compute(names: tuple[str, ...], weights: Float[Array, "node node lane"]) -> Array:
    sizes, count = abs(weights), len(weights)
    distance, paths = _shortest_paths(sizes)
    total = distance.sum(1)
    measures = {
        "in_strength": sizes.sum(0),
        "out_strength": sizes.sum(1),
        "in_expected_influence": weights.sum(0),
        "out_expected_influence": weights.sum(1),
        "closeness": jnp.where(total > 0, 1 / total, 0),
        "betweenness": _betweenness(distance, paths),
        "density": jnp.broadcast_to(sizes.sum((0, 1)) / max(1, count * (count - 1)), total.shape),
    }
    return jnp.stack([_expected_force(sizes) if name == "expected_force" else measures[name] for name in names])


def _shortest_paths(sizes: Array) -> tuple[Array, Array]:
    """Floyd and Warshall's algorithm, which also counts the shortest paths. A node has none to itself."""

    # Each round turns the matrices by one node, as XLA does not vectorise arithmetic with a run-time index.
    def through_first(carry: Any, _: None) -> Any:
        distance, paths = carry
        detour = distance[:, :1] + distance[:1]
        kept, added = distance <= detour * (1 + _TIE), detour <= distance * (1 + _TIE)
        found = jnp.minimum(distance, detour), paths * kept + paths[:, :1] * paths[:1] * added
        return tuple(jnp.roll(array, (-1, -1), (0, 1)) for array in found), None

    start = jnp.where(identity(len(sizes), len(sizes), sizes) > 0, 0, 1 / sizes), (sizes > 0).astype(sizes.dtype)
    return jax.lax.scan(through_first, start, length=len(sizes))[0]


def _betweenness(distance: Array, paths: Array) -> Array:
    reach, share = distance * (1 + _TIE), 1 / jnp.maximum(paths, 1)

    def through(node: Any) -> Array:
        to, paths_to, onward, paths_on = node
        return (jnp.where(to[:, None] + onward[None] <= reach, share, 0) * paths_to[:, None] * paths_on[None]).sum(
            (0, 1)
        )

    return jax.lax.map(through, (distance.swapaxes(0, 1), paths.swapaxes(0, 1), distance, paths))


def _expected_force(sizes: Array) -> Array:
    """The entropy over the ways in which two transmissions can spread from a node (Lawyer, 2015)."""
    unit, strength, both = identity(len(sizes), len(sizes), sizes), sizes.sum(1), sizes + sizes.swapaxes(0, 1)
    unweighted = ((sizes == 0) | (sizes == 1)).all((0, 1), keepdims=True)

    def from_node(node: Any) -> Array:
        """The axes are the second node, then the third."""
        own, sent, shared = node
        ways = jnp.stack([jnp.broadcast_to(sent[None], sizes.shape), sizes]) * ((1 - unit) * (1 - own[None]))[None]
        available = ways.sum((0, 2), keepdims=True)
        chances = sent[None, :, None] * ways / jnp.where(unweighted[None] | (available == 0), 1, available)
        leaving = sent.sum(0)[None, None] + (strength - shared)[:, None] + (strength - shared)[None] - both
        mass = chances * jnp.where(leaving > 1e-12 * strength.sum(0)[None, None], leaving, 0)[None]
        total = mass.sum((0, 1, 2))
        return jnp.where(total > 0, jnp.log(total) - xlogy(mass, mass).sum((0, 1, 2)) / total, 0)

    return jax.lax.map(from_node, (unit, sizes, both))
