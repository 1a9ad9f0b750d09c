"""Draws answers for a large batch on the device, and for anyone else on the host."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from fmtsa_jax.engine.lanes import namespace
from fmtsa_jax.estimation import padded
from fmtsa_jax.estimation.compiled.calling import map_pieces
from fmtsa_jax.estimation.compiled.pieces import Needs, Shape
from fmtsa_jax.estimation.draws import Seeds
from fmtsa_jax.estimation.model import StateSpace
from fmtsa_jax.estimation.series import Series, Units
from fmtsa_jax.estimation.systems import Systems, simulated_rows


def simulated(
    model: StateSpace, series: Series, values: Float[np.ndarray, "person parameter"], seeds: Seeds
) -> Float[np.ndarray, "item row"]:
    """New answers in the cells that are answered now. The old ones' units play no part."""
    answers, left = np.empty_like(series.answers), np.ones(len(series), bool)
    needs = Needs(row_cells=8 * (model.dynamics.states + model.dynamics.items) ** 2)
    for people, drawn in map_pieces(_draw, model, series, needs, "", values, seeds):
        rows, own = series.people.take(people)
        inside = np.arange(drawn.shape[2]) < own.counts[:, None]
        for item, channel in enumerate(answers):
            channel[rows] = drawn[:, item][inside]
        left[people] = False
    if len(people := np.flatnonzero(left)):
        rest = _as_given(model, series.take(people)).simulated(values[people], seeds[people])
        answers[:, series.people.take(people)[0]] = rest
    return answers


def _as_given(model: StateSpace, series: Series) -> Systems:
    xp, sizes = namespace(series.answers), (len(series.answers), len(series.covariates))
    return Systems(model, series, Units(*(xp.full((size, len(series)), unit) for size in sizes for unit in (0.0, 1.0))))


def _draw(
    model: StateSpace, shape: Shape, series: Series, values: Array, seeds: UInt32[Array, "person 2"]
) -> Float[Array, "person item time"]:
    answers, covariates, begins = (
        jnp.moveaxis(array.reshape(*array.shape[:-1], shape.people, shape.width), -1, 0) for array in series.arrays[:3]
    )
    arrays = _as_given(model, series).vectors(values).T, answers, covariates, begins.at[0].set(False), seeds
    return padded.applied(simulated_rows, model.dynamics, shape.has_breaks, *arrays).T
