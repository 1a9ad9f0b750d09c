"""Random draws that depend on the seed and on who a person is, never on their place in a batch."""

import hashlib
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int, UInt32

from fmtsa_jax.errors import require_count

Seeds = UInt32[np.ndarray, "person 2"]


def person_seeds(people: Iterable[object], seed: int) -> Seeds:
    require_count("seed", seed, 0, 2**63)
    digests = (hashlib.blake2b(f"{seed}:{person}".encode(), digest_size=8).digest() for person in people)
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2)


def numbered(seeds: Seeds, number: Int[np.ndarray, " person"]) -> Seeds:
    """The seeds of these repetitions. The generators scramble their seeds, so neighbouring ones are unrelated."""
    return seeds + np.stack([0 * number, number + 1], 1).astype(np.uint32)


class Streams:
    """A generator for each person. A draw gives `counts` rows from each, one person after another."""

    def __init__(self, seeds: Seeds) -> None:
        self._generators = [np.random.default_rng(seed) for seed in seeds]

    def draw(self, kind: str, counts: Int[np.ndarray, " person"] | int, *shape: int) -> Float[np.ndarray, "row ..."]:
        """`kind` names a method of NumPy's generators."""
        sizes = np.broadcast_to(counts, len(self._generators))
        return np.concatenate(
            [
                getattr(generator, kind)(size=(size, *shape))
                for generator, size in zip(self._generators, sizes, strict=True)
            ]
        )
