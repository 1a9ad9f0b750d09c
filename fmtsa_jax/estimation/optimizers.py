"""Any optax optimiser as a solver. It chooses the steps; when to stop, and the verdict, stay the solver's own."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation import device, solver
from fmtsa_jax.estimation.descent import BFGS, Solver, take
from fmtsa_jax.estimation.solver import State

_STEPS, _ROUNDS = 3000, 2


def as_solver(optimizer: Any) -> Solver:
    """The optimiser sees standardised parameters, and a loss whose typical curvature is 1."""
    if optimizer is None:
        return BFGS
    import optax  # not at the top, as few fits need it

    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"optimizer= takes an optax optimiser, such as optax.adam(0.02), not {optimizer!r}.")
    optimizer = _with_extra_arguments(optimizer)

    def compiled(function: Callable[..., State], state: State, *arrays: np.ndarray) -> State:
        rows = np.arange(len(state.point))
        padded = take((state, *arrays), np.resize(rows, device.round_up(len(rows), 8)))
        return take(device.call(function, (optimizer,), *padded), rows)

    return Solver(lambda *given: compiled(_init, solver.init(*given)), partial(compiled, _step), _STEPS, _ROUNDS)


@lru_cache(maxsize=16)
def _with_extra_arguments(optimizer: Any) -> Any:
    """One wrapper for each optimiser, so that its compiled step is found again."""
    import optax

    return optax.with_extra_args_support(optimizer)


def _init(optimizer: Any, state: State) -> State:
    unit = state.curvature.diagonal(axis1=1, axis2=2).mean(1)
    return state._replace(memory=(unit, _without_keys(jax.vmap(optimizer.init)(state.point))))


def _step(optimizer: Any, state: State, value: Array, gradient: Array) -> State:
    state = solver.proposed(solver.moved(state, value, gradient, jnp.ones(len(value), bool)))

    def update(point: Array, value: Array, gradient: Array, curvature: Array, unit: Array, memory: Any) -> Any:
        def approximation(other: Array) -> Array:
            """What a line search sees: it cannot call the likelihood, which is compiled apart."""
            return (value + (other - point) @ (gradient + curvature @ (other - point) / 2)) / unit

        memory = jax.tree.map(_restore_key, optimizer.init(point), memory)
        slope = gradient / unit
        return optimizer.update(slope, memory, point, value=value / unit, grad=slope, value_fn=approximation)

    slopes = jnp.where(state.held, 0, state.gradient)
    moves, memory = jax.vmap(update)(state.point, state.value, slopes, state.curvature, *state.memory)
    trial = jnp.maximum(state.point + state.length[:, None] * moves * ~state.fixed, state.lower)
    return state._replace(trial=trial, memory=(state.memory[0], _without_keys(memory)))


def _without_keys(memory: Any) -> Any:
    """NumPy cannot hold JAX's random keys."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, memory)


def _restore_key(like: Array, leaf: Array) -> Array:
    return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if _is_key(like) else leaf


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key)
