"""Drives the solver under `jit`, as `descent` and `attempts` do on the host.

No array can shrink here. Instead, the rows that need work are moved to the front and taken a group at a time, so
that a few slow people cost one group and not the whole batch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fmtsa_jax.engine.arrays import assigned
from fmtsa_jax.estimation import attempts, solver
from fmtsa_jax.estimation.attempts import Problem
from fmtsa_jax.estimation.descent import Evaluate, take, value_at
from fmtsa_jax.estimation.solver import Certificate, State, Status

_UNJUDGED = Status.CLOSE, Status.STALLED, Status.RUNNING


class Groups(NamedTuple):
    """How many `rows` take a step together; and how many are `probed` together, at how many points each."""

    rows: int
    probed: int
    probes: int


class Solution(NamedTuple):
    """A degenerate row's `cause` is the first subject at fault, counted through all faults."""

    state: State
    certificate: Certificate
    cause: Int[Array, " row"]


def solve(problem: Problem, wanted: Bool[Array, " problem"], groups: Groups) -> Solution:
    """The first pass starts every problem once. Each later one retries as many failures as fit in the same rows."""
    count, tries = len(wanted), attempts.further_starts(problem, jnp.zeros(1, int)).shape[1]
    rows = jnp.arange(max(count, tries))

    def attempt(carry: Any) -> Any:
        best, waiting, is_first = carry
        failed = _in_front(waiting)[: len(rows) // tries]
        retried = attempts.further_starts(problem, failed).reshape(len(failed) * tries, -1)
        problems = jnp.where(is_first, jnp.minimum(rows, count - 1), failed.take(rows // tries, mode="clip"))
        starts = jnp.where(is_first, problem.starts[problems, 0], retried.take(rows, 0, mode="clip"))
        used = waiting[problems] & (rows < jnp.where(is_first, count, len(retried)))
        found = _minimise(problem, _begun(problem, problems, starts), used, groups)

        def after_first() -> Any:
            return take(found, np.arange(count)), waiting & (found.state.status[:count] != Status.MINIMUM)

        def after_retry() -> Any:
            winners, better = attempts.improvements(
                take(found.state, np.arange(len(retried))), best.state.status[failed]
            )
            kept = _put(best, failed, take(found, winners), better & waiting[failed])
            return kept, assigned(waiting, failed, False)

        return *jax.lax.cond(is_first, after_first, after_retry), False

    nothing = _begun(problem, jnp.arange(count), problem.starts[:, 0])
    return jax.lax.while_loop(lambda carry: carry[1].any(), attempt, (nothing, wanted, True))[0]


def _begun(problem: Problem, problems: Array, starts: Array) -> Solution:
    # The solver must know in advance that there are no bounds, and so they are then one number.
    lower = problem.lower[problems] if np.ndim(problem.lower) else problem.lower
    state = solver.init(problems, starts, problem.curvature[problems], lower, problem.fixed)
    return Solution(state, Certificate(jnp.zeros_like(state.curvature), jnp.zeros_like(starts)), 0 * problems)


def descend(objective: Evaluate, state: State, most_steps: int, used: Bool[Array, " row"], groups: Groups) -> State:
    """Until none of the `used` rows is running. The first evaluation is no step."""

    def running(state: State) -> Array:
        return used & (state.status == Status.RUNNING)

    def stepped(state: State) -> State:
        return solver.step(state, *value_at(objective, state.trial, state.problem))

    return _repeat(lambda state: update(stepped, state, running(state), groups.rows), state, running, 1 + most_steps)


def at_many(
    objective: Evaluate,
    points: Float[Array, "row point free"],
    problems: Any,
    used: Bool[Array, " row"],
    groups: Groups,
) -> tuple[Float[Array, "row point"], Float[Array, "row point free"]]:
    """The values and gradients of the `used` rows, and zeros for the others."""
    count = points.shape[1]
    parts = np.resize(np.arange(count), (-(-count // groups.probes), groups.probes))

    def evaluated(tree: Any) -> Any:
        own, problems, _ = tree
        found = jax.lax.map(lambda some: objective(some, problems), own[:, parts].swapaxes(0, 1))
        return (
            own,
            problems,
            tuple(one.swapaxes(0, 1).reshape(len(own), -1, *one.shape[3:])[:, :count] for one in found),
        )

    blank = jnp.zeros_like(points[..., 0]), jnp.zeros_like(points)
    return update(evaluated, (points, jnp.asarray(problems), blank), used, groups.probed)[2]


def _minimise(problem: Problem, begun: Solution, used: Bool[Array, " row"], groups: Groups) -> Solution:
    method, size = problem.method, begun.state.point.shape[1]
    expected = problem.curvature.diagonal(axis1=1, axis2=2)

    def having(now: Solution, *statuses: Status) -> Array:
        return used & jnp.isin(now.state.status, np.array(statuses))

    def checked(now: Solution) -> Solution:
        faults = problem.faults(now.state.point, now.state.problem)
        found = jnp.concatenate([jnp.zeros((0, len(now.cause)), bool), *(fault.found for fault in faults)])
        status = jnp.where(found.any(0), Status.DEGENERATE, now.state.status)
        return now._replace(state=now.state._replace(status=status), cause=(found.cumsum(0) == 0).sum(0))

    def certified(pair: tuple[Solution, Array]) -> tuple[Solution, Array]:
        now, probed = pair
        state, certificate = solver.certify(
            now.state, solver.differenced(now.state, probed), expected[now.state.problem]
        )
        return Solution(state._replace(trial=state.point), certificate, now.cause), probed

    def one_round(now: Solution) -> Solution:
        now = now._replace(state=descend(problem.objective, now.state, method.steps + size // 2, used, groups))
        now = update(checked, now, having(now, *_UNJUDGED), groups.rows)
        unjudged = having(now, *_UNJUDGED)
        probed = at_many(problem.objective, solver.probes(now.state), now.state.problem, unjudged, groups)[1]
        return update(certified, (now, probed), unjudged, groups.rows)[0]

    state, certificate, cause = _repeat(one_round, begun, lambda now: having(now, Status.RUNNING), method.rounds)
    status = jnp.where(state.status == Status.RUNNING, Status.STALLED, state.status)
    return Solution(state._replace(status=status), certificate, cause)


def _repeat[Tree](function: Callable[[Tree], Tree], tree: Tree, going: Callable[[Tree], Array], most: int) -> Tree:
    """While any row is `going`, and at `most` so often."""
    return jax.lax.while_loop(
        lambda carry: (carry[0] < most) & going(carry[1]).any(),
        lambda carry: (carry[0] + 1, function(carry[1])),
        (0, tree),
    )[1]


def update[Tree](function: Callable[[Tree], Tree], tree: Tree, wanted: Bool[Array, " row"], group: int) -> Tree:
    """Replaces the `wanted` rows by `function` of them. Copies fill up the last group."""
    order, count = _in_front(wanted), wanted.sum()

    def one_group(index: Array, tree: Tree) -> Tree:
        places = group * index + jnp.arange(group)
        rows: Any = order[jnp.minimum(places, count - 1)]
        before = take(tree, rows)
        return jax.tree.map(
            lambda array, old, new: array if new is old else _put(array, rows, new, places < count),
            tree,
            before,
            function(before),
        )

    return jax.lax.fori_loop(0, -(-count // group), one_group, tree)


def _in_front(wanted: Bool[Array, " row"]) -> Int[Array, " row"]:
    return jnp.argsort(~wanted, stable=True)


def _put[Tree](tree: Tree, rows: Int[Array, " part"], part: Tree, wanted: Bool[Array, " part"]) -> Tree:
    def put(array: Array, new: Array) -> Array:
        nowhere = len(array) + jnp.arange(len(rows))
        return array.at[jnp.where(wanted, rows, nowhere)].set(new, mode="drop", unique_indices=True)

    return jax.tree.map(put, tree, part)
