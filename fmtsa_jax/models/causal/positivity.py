"""Which exposure patterns a person's series contains."""

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from fmtsa_jax.models.causal.fitting import Person


def is_binary(person: Person, exposure: int) -> bool:
    values = person.values[exposure]
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def windows(person: Person, exposure: int, length: int) -> Float[np.ndarray, "window length"]:
    """Every stretch of exposures without a missing value or a break."""
    if length > len(person.position):
        return np.empty((0, length))
    stretches = sliding_window_view(person.values[exposure], length)
    return stretches[(person.position[length - 1 :] >= length - 1) & ~np.isnan(stretches).any(1)]


def observed(person: Person, exposure: int, patterns: Float[np.ndarray, "pattern length"] | None) -> bool | None:
    """Whether all these patterns occur. None for a strategy that reacts, or an exposure that is not 0 or 1."""
    if patterns is None or not is_binary(person, exposure) or np.isnan(person.values[exposure]).all():
        return None
    seen = windows(person, exposure, patterns.shape[1])
    return all(np.equal(seen, pattern).all(1).any() for pattern in patterns)
