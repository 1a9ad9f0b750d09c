"""Fits one set of parameters to everyone, apart from those that are each person's own.

The log-likelihood is quadratic in the personal parameters, so one Newton step per person removes them exactly.
What is left is a small problem in the shared parameters, whose cost is linear in the number of people.
"""

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.attempts import Problem, solve
from fmtsa_jax.estimation.batch import Batch, chunks
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.model import TOO_LITTLE_DATA, Failure, Model
from fmtsa_jax.estimation.optimiser import Outcome
from fmtsa_jax.estimation.parameters import Coordinates
from fmtsa_jax.estimation.series import Series


def fit_pooled(model: Model, series: Series, progress: bool = False) -> Estimates:
    estimates = Estimates.blank(model.table, series.occasions_answered())
    unanswered = (
        series.people.total(np.concatenate([series.answered, ~np.isnan(series.covariates)]) & series.counted) == 0
    )
    for person in np.flatnonzero(unanswered.any(0)).tolist():
        name = (*model.variables, *model.terms)[unanswered[:, person].argmax()]
        estimates.record({person: Failure(TOO_LITTLE_DATA, f"Left out of the pooled fit: no values of {name!r}.")})
    estimates.took_part[:] = ~unanswered.any(0)
    people = np.flatnonzero(estimates.took_part)
    if len(people):
        estimates[people] = _fit(model, series.take(people) if unanswered.any() else series, progress)
    return estimates


def _fit(model: Model, series: Series, progress: bool) -> Estimates:
    table, merged = model.table, series.merged()
    estimates = Estimates.blank(table, series.occasions_answered())
    if failures := model.screen(merged):
        estimates.status[:], estimates.message[:] = failures[0]
        return estimates
    joint = Concentrated(model, series, merged)
    own, coordinates = joint.own, joint.coordinates
    guesses, curvature = coordinates.nearest(*model.guesses(joint.merged))
    curvature = np.linalg.inv(np.linalg.inv(curvature)[:, own:, own:])
    names = [table.labels[row].name for row in table.leaders[own:]]
    with parallel.progress_bar("Fitting" if progress else None, None, "pass") as bar, np.errstate(all="ignore"):

        def objective(points: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            bar.update()
            return joint(points)

        best, failures = solve(
            Problem(objective, joint.inspect, guesses[..., own:], curvature, coordinates.lower[:, own:], names)
        )
    if failures:
        estimates.status[:], estimates.message[:] = failures[0]
    if best.outcome[0] == Outcome.MINIMUM:
        held = np.pad(best.held, [(0, 0), (own, 0)])
        for people, batch in zip(joint.chunks, joint.batches, strict=True):
            point, value, root = joint.person_results(batch, best.point[0], best.root[0])
            estimates.values[people], estimates.root[people] = batch.coordinates.report(table, point, root, held)
            estimates.loglik[people] = batch.loglik(value)
    return estimates


class Concentrated:
    """Minus the joint log-likelihood in the shared coordinates, with the `own` leading ones at their optimum."""

    def __init__(self, model: Model, series: Series, merged: Series) -> None:
        units = merged.units()
        self.model = model
        self.own = int(model.table.personal[model.table.leaders].sum())
        self.merged = merged.standardised(units)
        self.coordinates = Coordinates.of(model.table, model.to_internal(units))
        self.chunks = chunks(model, series.people.counts)
        self.batches = [Batch(model, series.take(people), (units, self.coordinates)) for people in self.chunks]

    def __call__(self, shared: Float[np.ndarray, "... shared"]) -> tuple[np.ndarray, np.ndarray]:
        def sum_over_people(index: np.ndarray) -> np.ndarray:
            batch, sums = self.batches[index[0]], []
            for one in shared.reshape(-1, shared.shape[-1]):
                value, gradient = batch(self.best_points(batch, one)[:, None], np.arange(len(batch.series)))
                sums.append(np.append(value.sum(), gradient[:, 0, self.own :].sum(0)))
            return np.reshape(sums, (*shared.shape[:-1], -1))

        total = sum(
            part for _, part in parallel.map_chunks(sum_over_people, list(np.arange(len(self.batches))[:, None]))
        )
        return total[..., 0], total[..., 1:]  # type: ignore[index]

    def best_points(self, batch: Batch, shared: Float[np.ndarray, "shared"]) -> Float[np.ndarray, "person free"]:
        points = np.tile(np.pad(shared, (self.own, 0)), (len(batch.series), 1))
        if self.own:
            gradient, change = self._own_derivatives(batch, points, step=1.0)
            points[:, : self.own] -= (self._invert(change) @ gradient[:, : self.own, None])[..., 0]
        return points

    def inspect(self, shared: np.ndarray, _: np.ndarray) -> dict[int, Failure]:
        internal = self.coordinates.internal(np.pad(shared, [(0, 0), (self.own, 0)]))
        return {
            row: failure
            for row, one in enumerate(internal)
            for failure in self.model.inspect(one[None], self.merged).values()
        }

    def person_results(self, batch: Batch, shared: np.ndarray, shared_root: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each person's point, objective value and covariance root, by the block inverse of the joint Hessian."""
        own, points = self.own, self.best_points(batch, shared)
        change = self._own_derivatives(batch, points, step=1e-6)[1]
        inverse = self._invert(change)
        root = np.zeros((*points.shape, points.shape[1]))
        root[:, :own, :own] = np.linalg.cholesky(inverse)
        root[:, :own, own:] = -inverse @ change[..., own:] @ shared_root
        root[:, own:, own:] = shared_root
        return points, batch(points[:, None], np.arange(len(points)))[0][:, 0], root

    def _own_derivatives(self, batch: Batch, points: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and its rate of change along each personal coordinate."""
        moves = step * np.eye(self.own + 1, points.shape[1], -1)
        gradient = batch(points[:, None] + moves, np.arange(len(points)))[1]
        return gradient[:, 0], (gradient[:, 1:] - gradient[:, :1]) / step

    def _invert(self, change: np.ndarray) -> np.ndarray:
        return np.linalg.inv(change[..., : self.own] + 1e-300 * np.eye(self.own))
