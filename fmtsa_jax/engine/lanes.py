"""Small-matrix algebra with the batch on the trailing axes, the *lanes*.

With lanes last, one vector instruction serves several series, which no library routine for tiny matrices does.
Every function also takes arrays without lanes, and NumPy arrays, so that formulas are written once for the
compiled likelihood and for the tables made from its results.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.engine.hints import stored

AnyArray = Any
Matrix = Float[AnyArray, "_row _column *#lanes"]
Vector = Float[AnyArray, " _row *#lanes"]

# From this inner size on, one matrix product per lane beats broadcasting across the lanes.
_DOT_SIZE, _NUMPY_DOT_SIZE = 21, 6
_STORED_SIZE = 3


def matmul(left: Matrix, right: Matrix) -> Matrix:
    size = min(*left.shape[:2], right.shape[1])
    if size >= _NUMPY_DOT_SIZE and namespace(left, right) is np:
        return np.matmul(left, right, axes=[(0, 1)] * 3)
    if size >= _DOT_SIZE:
        return jnp.einsum("ik...,kj...->ij...", left, right)
    if size >= _STORED_SIZE:
        return stored((stored(left)[:, :, None] * stored(right)[None]).sum(1))
    return (left[:, :, None] * right[None]).sum(1)


def matvec(matrix: Matrix, vector: Vector) -> Vector:
    return (matrix * vector[None]).sum(1)


def outer(left: Vector, right: Vector) -> Matrix:
    return left[:, None] * right[None]


def transpose(matrix: Matrix) -> Matrix:
    return matrix.swapaxes(0, 1)


def sandwich(bread: Matrix, filling: Matrix) -> Matrix:
    return matmul(matmul(bread, filling), transpose(bread))


def symmetrise(matrix: Matrix) -> Matrix:
    return (matrix + transpose(matrix)) / 2


def identity(rows: int, columns: int, like: Matrix, offset: int = 0) -> Matrix:
    """An identity matrix that broadcasts against the lanes of `like`."""
    return np.eye(rows, columns, offset, dtype=like.dtype).reshape(rows, columns, *[1] * (like.ndim - 2))


def diagonal(matrix: Matrix) -> Vector:
    return (matrix * identity(len(matrix), len(matrix), matrix)).sum(1)


def triangle_places(size: int) -> Int[np.ndarray, "size size"]:
    """Where each entry of a symmetric matrix lies in its lower triangle, row by row."""
    high, low = np.sort(np.indices((size, size)), 0)[::-1]
    return high * (high + 1) // 2 + low


def pad(array: AnyArray, *sizes: int) -> AnyArray:
    """Extends the leading axes to `sizes` with zeros."""
    widths = [(0, size - now) for size, now in zip(sizes, array.shape, strict=False)]
    if not any(after for _, after in widths):
        return array
    return namespace(array).pad(array, widths + [(0, 0)] * (array.ndim - len(sizes)))


def block_diagonal(first: Matrix, second: Matrix) -> Matrix:
    size = len(first) + len(second)
    return pad(first, size, size) + pad(second[::-1, ::-1], size, size)[::-1, ::-1]


def namespace(*arrays: AnyArray) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def psd_factor(cov: Matrix) -> Matrix:
    """A lower-triangular square root that allows zero variances, without jitter. NaN if `cov` is indefinite."""
    size = len(cov)
    noise = 8 * size * jnp.finfo(cov.dtype).eps * jnp.abs(diagonal(cov))

    def eliminate(rest: Matrix, index: jax.Array) -> tuple[Matrix, Vector]:
        pivot = rest[index, index]
        positive = pivot > noise[index]
        column = jnp.where(positive, rest[index] / jnp.sqrt(jnp.where(positive, pivot, 1)), 0)
        column = jnp.where(pivot < -noise[index], jnp.nan, column)
        return rest - outer(column, column), column

    return transpose(jax.lax.scan(eliminate, cov, jnp.arange(size), unroll=size <= 3)[1])
