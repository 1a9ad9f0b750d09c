"""Runs blackjax's No-U-Turn sampler, a chain on each core."""

from functools import partial
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from jaxtyping import Array, Float

from fmtsa_jax.estimation import device, draws, parallel
from fmtsa_jax.estimation.likelihood import Likelihood
from fmtsa_jax.estimation.mixed.posterior import Chains, Frame, log_density, unfold
from fmtsa_jax.estimation.progress import show_progress

# Transitions per compiled call: between calls the progress bar moves, and Ctrl-C is heard.
_BLOCK = 10
_ACCEPTANCE = 0.85
_MOST_DOUBLINGS = 8


class Diagnostics(NamedTuple):
    rhat: Float[np.ndarray, " quantity"]
    ess_bulk: Float[np.ndarray, " quantity"]
    ess_tail: Float[np.ndarray, " quantity"]


def sample(
    likelihood: Likelihood, frame: Frame, chains: int, warmup: int, count: int, seed: int, progress: bool
) -> Chains:
    """The coordinates are whitened already, so the warm-up only tunes the step size."""
    (static, data), seeds = likelihood.for_everyone(), draws.person_seeds(range(chains), seed)
    warm, kept = -(-warmup // _BLOCK), -(-count // _BLOCK)

    def run(chain: np.ndarray) -> Chains:
        position = np.random.default_rng(seeds[chain[0]]).normal(size=frame.size) / 2
        tuning, blocks = device.call(_first_tuning, (), position), []
        for block in range(warm + kept):
            key = draws.numbered(seeds[chain], np.array([block]))[0]
            job = data, frame, key, position, tuning, np.bool_(block < warm)
            (((position, tuning), found),) = parallel.map_calls(
                lambda job: device.call(_advance, (static,), *job), [job]
            )
            blocks += [found] * (block >= warm)
            count_done(_BLOCK)
        return Chains(*(np.concatenate(parts)[:count] for parts in zip(*blocks, strict=True)))

    with show_progress("Sampling" * progress, chains * (warm + kept) * _BLOCK, "draw") as count_done:
        found = [one for _, one in parallel.map_chunks(run, list(np.arange(chains)[:, None]))]
    return Chains(*map(np.stack, zip(*found, strict=True)))


def diagnose(values: Float[np.ndarray, "chain draw quantity"]) -> Diagnostics:
    """Rank-normalised, on split chains (Vehtari et al., 2021)."""
    return Diagnostics(*device.call(_diagnose, (), values))


def _diagnose(values: Array) -> tuple[Array, ...]:
    return tuple(getattr(blackjax.diagnostics, name)(values).reshape(-1) for name in Diagnostics._fields)


def _first_tuning(position: Array) -> Any:
    return jax.tree.map(
        lambda part: jnp.asarray(part, float), dual_averaging_adaptation(_ACCEPTANCE)[0](len(position) ** -0.25)
    )


def _advance(
    static: tuple[Any, ...], data: Any, frame: Frame, key: Array, position: Array, tuning: Any, adapt: Array
) -> Any:
    density, kernel = partial(log_density, static, data, frame), blackjax.nuts.build_kernel()
    _, update, final = dual_averaging_adaptation(_ACCEPTANCE)

    def transition(carry: Any, key: Array) -> Any:
        state, tuning = carry
        step = jnp.where(adapt, jnp.exp(tuning.log_step_size), final(tuning))
        state, info = kernel(key, state, density, step, jnp.ones_like(position), _MOST_DOUBLINGS)
        tuning = jax.tree.map(partial(jnp.where, adapt), update(tuning, info.acceptance_rate), tuning)
        draw = unfold(frame, state.position)[0]
        found = Chains(
            draw.coefficients,
            draw.entries,
            draw.people[:, frame.random],
            info.is_divergent,
            info.num_integration_steps,
            info.energy,
        )
        return (state, tuning), found

    keys = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"), _BLOCK)
    (state, tuning), found = jax.lax.scan(transition, (blackjax.nuts.init(position, density), tuning), keys)
    return (state.position, tuning), found
