"""The filter's pass over a whole series whose start is known."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fmtsa_jax.engine.lanes import AnyArray
from fmtsa_jax.engine.step import measure, update
from fmtsa_jax.engine.system import Gaussian, Occasion, System, float_type, predict, spell_out


class Answers(NamedTuple):
    values: Float[Array, "time item *lanes"]
    answered: Bool[Array, "time item *lanes"]


class Pass(NamedTuple):
    predicted: Gaussian
    filtered: Gaussian
    expected: Gaussian
    terms: Float[Array, " time *lanes"]


def prepare(system: System, answers: AnyArray, answered: AnyArray | None) -> tuple[System, Answers]:
    dtype = float_type(system, answers)
    values = jnp.asarray(answers, dtype)
    system = spell_out(system, len(values), dtype)
    if values.ndim != system.start.cov.ndim:
        raise ValueError(f"The answers have shape {values.shape}; they need the axes (time, item).")
    mask = ~jnp.isnan(values) if answered is None else jnp.asarray(answered, bool)
    return system, Answers(jnp.where(mask, values, 0), mask)


def run(system: System, answers: Answers) -> Pass:
    """Filters a system that `prepare` has spelled out, ignoring its diffuse directions."""

    @partial(jax.checkpoint, prevent_cse=False)
    def advance(state: Gaussian, row: tuple[Occasion, Answers]) -> tuple[Gaussian, Pass]:
        occasion, (values, answered) = row
        predicted = predict(state, occasion)
        filtered, term = update(predicted, occasion, values, answered)
        return filtered, Pass(predicted, filtered, measure(predicted, occasion, len(values)), term)

    return jax.lax.scan(advance, system.start, (system.occasions, answers))[1]
