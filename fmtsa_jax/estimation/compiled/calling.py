"""Sends a large batch through the device in pieces, each one compiled call from raw rows to results."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from fmtsa_jax.engine.hints import hinted, unrolling
from fmtsa_jax.errors import warn
from fmtsa_jax.estimation import device, parallel
from fmtsa_jax.estimation.compiled import pieces
from fmtsa_jax.estimation.compiled.pieces import Needs, Shape
from fmtsa_jax.estimation.compiled.rectangle import Rectangle
from fmtsa_jax.estimation.descent import take
from fmtsa_jax.estimation.model import Compilable, Estimable
from fmtsa_jax.estimation.series import Series

# Takes the model, the piece's shape, its series on a `Rectangle`, arrays with an entry for each person, and any
# that are shared. All that it returns has an entry for each person. Equal functions share their compiled code.
PieceFunction = Callable[..., Any]

# Of the answers, the covariates, `begins` and `counted`, in the rows after a person's last.
_PADDING = np.nan, 0.0, False, False
# On a CPU, JAX's batched LAPACK calls block one of XLA's threads while they wait for the others. Pieces that ran side
# by side would in time block them all.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class _Static:
    """Each fit binds its model anew, and must still find the code that was compiled for an equal one."""

    signature: Hashable
    model: Compilable = field(compare=False)


def can_compile(model: Estimable) -> bool:
    return device.has_accelerator() and getattr(model, "signature", None) is not None


def map_pieces(
    function: PieceFunction, model: Estimable, series: Series, needs: Needs, title: str, *arrays: Any, shared: Any = ()
) -> Iterator[tuple[Int[np.ndarray, " person"], Any]]:
    """The results for those who repay the device, if any. Everyone else is left to the caller."""
    if not can_compile(model):
        return
    static = _Static(cast(Compilable, model).signature, cast(Compilable, model))

    def work(people: np.ndarray, shape: Shape, chunk: np.ndarray) -> Any:
        # The last piece overlaps the one before it, so that all have the same shape.
        filled = chunk if len(chunk) == shape.people else people[-shape.people :]
        answers, covariates, *marks = _padded(own := series.take(filled), shape.width)
        # Channel by channel, a view of a longer series is contiguous, and travels without a copy.
        rows = list(answers), list(covariates), *marks, own.people.counts
        with device.accelerated(), _one_at_a_time if device.in_use()[0].platform == "cpu" else nullcontext():
            found = device.call(_on_a_rectangle, (function, static, shape), *rows, *take(arrays, filled), *shared)
        return jax.tree.map(lambda array: array[-len(chunk) :], found)

    with device.accelerated():
        plan = list(pieces.plan(static.model, series, needs))
    try:
        for people, shape in plan:
            parts = np.split(people, range(shape.people, len(people), shape.people))
            yield from parallel.map_chunks(partial(work, people, shape), parts, title)
    except jax.errors.JaxRuntimeError as error:  # mostly, others have taken the card's memory
        if device.setting() == "always":
            raise
        warn(f"The GPU could not take this batch, so the CPU does. It said: {str(error).splitlines()[0]}")


def _padded(series: Series, width: int) -> Sequence[np.ndarray]:
    if len(series.begins) == len(series) * width:
        return series.arrays
    inside = (np.arange(width) < series.people.counts[:, None]).ravel()
    padded = [np.full((*own.shape[:-1], len(inside)), fill) for own, fill in zip(series.arrays, _PADDING, strict=True)]
    for array, own in zip(padded, series.arrays, strict=True):
        for channel, values in zip(np.atleast_2d(array), np.atleast_2d(own), strict=True):
            channel[inside] = values
    return padded


def _on_a_rectangle(
    function: PieceFunction,
    static: _Static,
    shape: Shape,
    answers: list[Array],
    covariates: list[Array],
    begins: Bool[Array, " row"],
    counted: Bool[Array, " row"],
    lengths: Int[Array, " person"],
    *arrays: Any,
) -> Any:
    people = Rectangle.of(jnp.arange(shape.width) < lengths[:, None])
    series = Series(jnp.stack(answers), jnp.array(covariates, float).reshape(-1, len(begins)), begins, counted, people)
    with hinted(False), unrolling():  # so that a CPU runs the very program that a GPU gets
        return function(static.model, shape, series, *arrays)
