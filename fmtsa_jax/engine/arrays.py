"""The few operations that NumPy and JAX spell differently, for code that runs on the host and under `jit`."""

from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import Int

from fmtsa_jax.engine.lanes import AnyArray, namespace


def assigned(array: AnyArray, index: Any, values: Any) -> AnyArray:
    """The array after `array[index] = values`. NumPy's is changed in place. No cell may be named twice."""
    if namespace(array, values) is np:
        array[index] = values
        return array
    return jax.numpy.asarray(array).at[index].set(values, unique_indices=True)


def special(*arrays: AnyArray) -> Any:
    """The special functions for these arrays."""
    return scipy.special if namespace(*arrays) is np else jax.scipy.special


def student_tail(t: AnyArray, df: AnyArray) -> AnyArray:
    """Beyond a positive `t`."""
    if namespace(t, df) is np:
        return scipy.special.stdtr(df, -t)
    return jax.scipy.special.betainc(df / 2, 0.5, df / (df + t**2)) / 2


def running_max(values: Int[AnyArray, " row"]) -> Int[AnyArray, " row"]:
    return np.maximum.accumulate(values) if namespace(values) is np else jax.lax.cummax(values)
