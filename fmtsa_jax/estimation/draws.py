"""Random draws that depend on the seed and on who a person is, never on their place in a batch."""

import hashlib
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from fmtsa_jax import engine
from fmtsa_jax.engine.tiles import Dynamics
from fmtsa_jax.errors import require_count
from fmtsa_jax.estimation.padded import map_rows
from fmtsa_jax.estimation.series import Ragged, Series

Seeds = UInt32[np.ndarray, "person 2"]


def person_seeds(people: Iterable[object], seed: int) -> Seeds:
    require_count("seed", seed, 0, 2**63)
    digests = (hashlib.blake2b(f"{seed}:{person}".encode(), digest_size=8).digest() for person in people)
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2)


def answers(
    dynamics: Dynamics, vectors: Float[np.ndarray, "person parameter"], series: Series, seeds: Seeds
) -> Float[np.ndarray, "item row"]:
    """New answers in the cells that are answered now."""
    return map_rows(_simulated, dynamics, vectors, series, seeds)


def uniform(people: Ragged, seeds: Seeds) -> Float[np.ndarray, "row"]:
    return np.concatenate(
        [np.random.default_rng(seed).random(count) for seed, count in zip(seeds, people.counts, strict=True)]
    )


def _simulated(system: engine.System, observed: Array, keys: Array) -> Array:
    length, items, _ = observed.shape
    return jnp.where(jnp.isnan(observed), jnp.nan, engine.simulate(keys, system, length).answers[:, :items])
