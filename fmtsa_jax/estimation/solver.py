"""The solver: BFGS with bounds for many independent problems, as pure functions over arrays.

    state = init(...)
    while any row is RUNNING:
        state = step(state, *value_and_gradient(state.trial))
    state, certificate = certify(state, differenced(state, gradients at probes(state)), ...)

The functions take NumPy's arrays or JAX's, so they run on the host or under `jit`. No row's path depends on another.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.engine.lanes import AnyArray, namespace

# In standardised coordinates a longer step is a leap into the unknown, and tends to land on a degenerate solution.
_LONGEST_STEP = 1.0
_SHORTEST_STEP = 1e-9
# Squared distances from the minimum, in standard errors. One Newton step from the first leaves about 1e-6 SE.
_CLOSE, _VERY_CLOSE = 1e-6, 1e-11
# Smallest eigenvalues of the Hessian scaled to a unit diagonal. Beside a flat ridge the curvature along it is of the
# order of the gradient, so weak curvature is believed only very close to the minimum.
_WEAK, _FLAT = 1e-3, 1e-6
# In standard errors; it balances truncation and rounding at about 1e-7 of the curvature.
_DIFFERENCE_STEP = 1e-6
# From this many parameters on, a solve at each step costs more than keeping the inverse.
_LARGE = 40


class Status(IntEnum):
    """The first five end a fit, from most to least informative. `CLOSE` rows await `certify`."""

    MINIMUM = 0
    DEGENERATE = 1
    FLAT = 2
    STALLED = 3
    UNDEFINED = 4
    RUNNING = 5
    CLOSE = 6


class State(NamedTuple):
    """Where each row stands, and the `trial` point that it wants evaluated next.

    Attributes:
        problem: Tells the objective which problem a row belongs to. Rows may share one.
        tolerance: A row is `CLOSE` when its squared distance from the minimum, in standard errors, is under this.
        length: The share of a full step that is tried next.
        inverse: Of the curvature. Large problems without bounds keep it, and so need no solve at each step.
        memory: What an optax optimiser keeps.
    """

    problem: Int[AnyArray, " row"]
    point: Float[AnyArray, "row free"]
    value: Float[AnyArray, " row"]
    gradient: Float[AnyArray, "row free"]
    curvature: Float[AnyArray, "row free free"]
    lower: Float[AnyArray, "row free"]
    fixed: Bool[AnyArray, "row free"]
    tolerance: Float[AnyArray, " row"]
    length: Float[AnyArray, " row"]
    trial: Float[AnyArray, "row free"]
    status: Int[AnyArray, " row"]
    inverse: Float[AnyArray, "row free free"] | None = None
    memory: Any = None

    @property
    def held(self) -> Bool[AnyArray, "row free"]:
        """Coordinates that are fixed, or pressed against their bound."""
        return self.fixed | ((self.point <= self.lower) & (self.gradient > 0))


class Certificate(NamedTuple):
    """`root @ root.T` is the inverse Hessian of the coordinates that are not held."""

    root: Float[AnyArray, "row free free"]
    flattest: Float[AnyArray, "row free"]


def init(
    problem: AnyArray,
    start: Float[AnyArray, "row free"],
    curvature: Float[AnyArray, "row free free"],
    lower: AnyArray = -np.inf,
    fixed: AnyArray = False,
    tolerance: float = _CLOSE,
) -> State:
    xp = namespace(start)
    unbounded = fixed is False and namespace(lower) is np and not np.isfinite(lower).any()
    inverse = xp.linalg.inv(_ridged(curvature)) if unbounded and start.shape[1] >= _LARGE else None
    lower, fixed = xp.broadcast_to(lower, start.shape), xp.broadcast_to(fixed, start.shape)
    start, ones, running = xp.maximum(start, lower), xp.ones(len(start)), xp.full(len(start), int(Status.RUNNING))
    return State(
        problem,
        start,
        np.inf * ones,
        0 * start,
        curvature,
        lower,
        fixed,
        tolerance * ones,
        ones,
        start,
        running,
        inverse,
    )


def step(state: State, value: Float[AnyArray, " row"], gradient: Float[AnyArray, "row free"]) -> State:
    """Takes the trial point where it helps enough, and proposes the next."""
    promised = -namespace(value).vecdot(state.gradient, state.trial - state.point)
    rounding = 1e-13 * (100 + abs(state.value))
    return proposed(moved(state, value, gradient, state.value - value >= 1e-4 * promised - rounding))


def moved(state: State, value: AnyArray, gradient: AnyArray, wanted: Bool[AnyArray, " row"]) -> State:
    """Running rows go to their trial point if it is `wanted` and usable, and otherwise shorten their step."""
    xp, change = namespace(value), state.trial - state.point
    value = xp.where(xp.isfinite(value) & xp.isfinite(gradient).all(1), value, np.inf)
    accepted = wanted & (value < np.inf) & (state.status == Status.RUNNING)
    promised = -xp.vecdot(state.gradient, change)
    shrink = xp.clip(xp.nan_to_num(promised / (2 * (promised - state.value + value))), 0.1, 0.5)
    gradient = xp.where(accepted[:, None], gradient, state.gradient)
    curvature, inverse = _updated(state, change * accepted[:, None], gradient - state.gradient)
    return state._replace(
        point=xp.where(accepted[:, None], state.trial, state.point),
        value=xp.where(accepted, value, state.value),
        gradient=gradient,
        curvature=curvature,
        inverse=inverse,
        length=xp.where(accepted, xp.minimum(1, 4 * state.length), state.length * shrink),
    )


def proposed(state: State) -> State:
    """Running rows get a trial point along the quasi-Newton direction, or else the status at which they stop."""
    xp, held = namespace(state.point), state.held
    slope = xp.where(held, 0, state.gradient)
    if state.inverse is None:
        direction = -xp.linalg.solve(_ridged(_restricted(state.curvature, held)), slope[..., None])[..., 0]
    else:
        direction = -(state.inverse @ slope[..., None])[..., 0]
    towards_bound = (direction < 0) & (state.point > state.lower)
    room = xp.where(towards_bound, (state.lower - state.point) / direction * (1 + 1e-12), np.inf)
    reach = xp.minimum(xp.minimum(1, _LONGEST_STEP / abs(direction).max(1)), room.min(1))
    status = xp.where((state.length > _SHORTEST_STEP) & xp.isfinite(direction).all(1), Status.RUNNING, Status.STALLED)
    status = xp.where(abs(xp.vecdot(direction, slope)) < state.tolerance, Status.CLOSE, status)
    status = xp.where(state.value < np.inf, status, Status.UNDEFINED)
    return state._replace(
        trial=xp.maximum(state.point + (state.length * reach)[:, None] * direction, state.lower),
        status=xp.where(state.status == Status.RUNNING, status, state.status),
    )


def probes(state: State) -> Float[AnyArray, "row free free"]:
    """Differences of exact gradients are cheaper than second derivatives, and need nothing more compiled."""
    return state.point[:, None] + _probe_lengths(state) * np.eye(state.point.shape[1])


def differenced(state: State, probed: Float[AnyArray, "row free free"]) -> Float[AnyArray, "row free free"]:
    """The Hessian, from the gradients at `probes`."""
    return (probed - state.gradient[:, None]) / _probe_lengths(state)


def certify(
    state: State, hessian: Float[AnyArray, "row free free"], expected: Float[AnyArray, "row free"]
) -> tuple[State, Certificate]:
    """Judges each row by its Hessian, and the diagonal that was `expected` at the start.

    A minimum takes a last Newton step. Rows that are not yet close run on, with that Hessian made positive definite.
    """
    xp, held = namespace(state.point), state.held
    usable = xp.isfinite(hessian).all((1, 2))
    hessian = xp.where(usable[:, None, None], (hessian + hessian.mT) / 2, state.curvature)
    scale = xp.sqrt(xp.maximum(abs(hessian.diagonal(axis1=1, axis2=2)), expected))[..., None]
    eigenvalues, vectors = xp.linalg.eigh(_restricted(xp.nan_to_num(hessian / scale / scale.mT), held))
    smallest, sizes = xp.where(usable, eigenvalues[:, 0], 0), xp.sqrt(xp.maximum(abs(eigenvalues), _FLAT))[:, None]
    # The root is the symmetric one, as draws are made from it, and each device gives eigenvectors its own signs.
    factor, root = scale * vectors * sizes, vectors / sizes @ vectors.mT / scale * ~held[..., None]

    whitened = (root.mT @ state.gradient[..., None])[..., 0]
    distance = xp.vecdot(whitened, whitened)
    tolerance = xp.where((smallest < _WEAK) & (distance < 1e3 * _CLOSE), _VERY_CLOSE, _CLOSE)
    status = xp.where(
        distance < 10 * tolerance, xp.where(smallest > _FLAT, Status.MINIMUM, Status.FLAT), Status.RUNNING
    )
    found, newton = status == Status.MINIMUM, state.point - (root @ whitened[..., None])[..., 0]
    return state._replace(
        point=xp.where(found[:, None], xp.maximum(newton, state.lower), state.point),
        value=state.value - found * distance / 2,
        curvature=factor @ factor.mT,
        inverse=None if state.inverse is None else root @ root.mT,
        tolerance=tolerance,
        length=xp.ones_like(state.length),
        status=status,
    ), Certificate(root, vectors[..., 0])


def _probe_lengths(state: State) -> Float[AnyArray, "row free 1"]:
    return _DIFFERENCE_STEP * state.curvature.diagonal(axis1=1, axis2=2)[..., None] ** -0.5


def _restricted(curvature: AnyArray, held: AnyArray) -> AnyArray:
    """The curvature with held coordinates cut loose from the others."""
    return namespace(curvature).where(held[:, None] | held[..., None], np.eye(held.shape[1]), curvature)


def _ridged(curvature: AnyArray) -> AnyArray:
    return curvature * (1 + 1e-13 * np.eye(curvature.shape[1]))


def _updated(state: State, move: AnyArray, change: AnyArray) -> tuple[AnyArray, AnyArray | None]:
    """The BFGS update with Powell's damping, which keeps the matrix positive definite. No move, no update."""
    xp, expected = namespace(move), (state.curvature @ move[..., None])[..., 0]
    assumed, found = xp.vecdot(move, expected), xp.vecdot(move, change)
    trust = xp.where(found < 0.2 * assumed, 0.8 * assumed / (assumed - found), 1)[:, None]
    change = trust * change + (1 - trust) * expected
    added = xp.nan_to_num(change / xp.sqrt(xp.vecdot(move, change))[:, None], posinf=0, neginf=0)
    removed = xp.nan_to_num(expected / xp.sqrt(assumed)[:, None], posinf=0, neginf=0)
    curvature = state.curvature + xp.stack([added, removed], 2) @ xp.stack([added, -removed], 1)
    if state.inverse is None:
        return curvature, None
    along = xp.nan_to_num(move / xp.sqrt(xp.vecdot(move, change))[:, None], posinf=0, neginf=0)
    undone = (state.inverse @ added[..., None])[..., 0]
    half = along * (1 + xp.vecdot(added, undone))[:, None] / 2 - undone
    return curvature, state.inverse + xp.stack([along, half], 2) @ xp.stack([half, along], 1)
