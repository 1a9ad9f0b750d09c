"""Log-likelihoods and gradients of one wide tile, in the loops that suit an accelerator.

A GPU spends its time on reading and writing the lanes, once for each kernel. So a *stride* of several steps is
compiled as a whole, and only the state before it is kept. The tape holds one *lap* of strides. Where a segment is
longer, the filter first runs through to its last lap, and runs the earlier ones again on the way back.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fmtsa_jax.engine.entrywise import Entries, entrywise
from fmtsa_jax.engine.lanes import triangle_places
from fmtsa_jax.engine.system import Gaussian
from fmtsa_jax.engine.tiles import Dynamics, Lanes, begin, filter_step, load_row


class Loops(NamedTuple):
    """The steps of a `stride`, the strides of a `lap`, and the most `laps`. The step may be laid out `by_entries`."""

    stride: int
    lap: int
    laps: int
    by_entries: bool

    def lane_bytes(self, dynamics: Dynamics) -> int:
        """The states that are kept, and the matrices of a step under way."""
        return 8 * ((self.lap + self.laps) * (dynamics.states + 1) ** 2 + 30 * (dynamics.states + dynamics.items) ** 2)


def loglik_and_gradient(
    dynamics: Dynamics,
    loops: Loops,
    rows: Float[Array, "channel row"],
    tile: Lanes,
    vectors: Float[Array, "parameter lane"],
) -> tuple[Float[Array, " lane"], Float[Array, "parameter lane"]]:
    """Of each lane's segment."""
    strides, covariates = -(-tile.length.max() // loops.stride), load_row(rows, tile, 0)[dynamics.items :]
    last = jnp.maximum(strides - 1, 0) // loops.lap
    step = jax.jit(partial(_step_by_entries if loops.by_entries else filter_step, dynamics))

    def start(vectors: Array) -> tuple[Any, Any]:
        arrays, state = begin(dynamics, tile, covariates, vectors)
        return (list(vectors), _entries(state)) if loops.by_entries else (arrays, state)

    def stride(index: Array, arrays: Any, state: Any) -> tuple[Any, Array]:
        total: Any = 0
        for time in (loops.stride * index + own for own in range(loops.stride)):
            state, term = step(tile, arrays, state, load_row(rows, tile, time), time)
            total = total + term
        return state, total

    def run_lap(turn: Array, carry: Any) -> Any:
        total, slopes, openings = carry
        lap, returning = last - abs(last - turn), turn >= last
        first = loops.lap * lap
        count = jnp.minimum(loops.lap, strides - first)

        def forward(index: Array, carry: Any) -> Any:
            state, total, tape = carry
            after, term = stride(first + index, arrays, state)
            return after, total + term, _kept(tape, state, index)

        def backward(done: Array, slopes: Any) -> Any:
            index, (d_arrays, d_state) = count - 1 - done, slopes
            vjp = jax.vjp(partial(stride, first + index), arrays, _recalled(tape, state, index))[1]
            d_stride, d_state = vjp((d_state, jnp.ones_like(total)))
            return jax.tree.map(jnp.add, d_arrays, d_stride), d_state

        begun = _recalled(openings, state, lap), jnp.zeros_like(total), _tape(state, loops.lap)
        after, terms, tape = jax.lax.fori_loop(0, count, forward, begun)
        slopes = jax.lax.fori_loop(0, count * returning, backward, slopes)
        return total + jnp.where(returning, terms, 0), slopes, _kept(openings, after, lap + 1)

    (arrays, state), vjp_start = jax.vjp(start, vectors)
    nothing = jax.tree.map(jnp.zeros_like, (vectors[0], (arrays, state)))
    total, slopes, _ = jax.lax.fori_loop(
        0, 2 * last + 1, run_lap, (*nothing, _kept(_tape(state, loops.laps + 1), state, 0))
    )
    (gradient,) = vjp_start(slopes)
    return jnp.where(tile.length > 0, total, 0), jnp.where(tile.length[None] > 0, gradient, 0)


def _flat(state: Any) -> Float[Array, "entry lane"]:
    return jnp.concatenate([part.reshape(-1, part.shape[-1]) for part in state])


def _tape(like: Any, length: int) -> Float[Array, "place entry lane"]:
    flat = _flat(like)
    return jax.lax.empty((length, *flat.shape), flat.dtype)


def _kept(tape: Array, state: Any, place: Array | int) -> Array:
    return jax.lax.dynamic_update_index_in_dim(tape, _flat(state), place, 0)


def _recalled(tape: Array, like: Any, place: Array) -> Any:
    flat = jax.lax.dynamic_index_in_dim(tape, place, 0, False)
    ends = np.cumsum([part[..., 0].size for part in like])
    return jax.tree.unflatten(
        jax.tree.structure(like),
        [flat[end - part[..., 0].size : end].reshape(part.shape) for part, end in zip(like, ends, strict=True)],
    )


def _step_by_entries(
    dynamics: Dynamics, tile: Lanes, vector: Entries, state: Entries, row: Array, time: Array
) -> tuple[Entries, Array]:
    """Arranging the parameters moves no numbers in this layout, so each step does it for itself."""
    size = dynamics.states

    def one_lane(vector: Array, state: Array, row: Array, clock: Array) -> Array:
        before = Gaussian(state[:size], state[size + triangle_places(size)])
        lane = tile._replace(length=clock[1], replayed=clock[2])
        after, term = filter_step(dynamics, lane, dynamics.unpack(vector)[0], before, row, clock[0])
        return jnp.stack([*_entries(after), term])

    clock = [jnp.broadcast_to(one, row[0].shape).astype(row.dtype) for one in (time, tile.length, tile.replayed)]
    *after, term = entrywise(one_lane, vector, state, list(row), clock)
    return after, term


def _entries(state: Gaussian) -> Entries:
    """The mean, and then the lower triangle of the covariance."""
    return [*state.mean, *(state.cov[to, of] for to, of in np.argwhere(np.tri(len(state.mean))).tolist())]
