"""Maxima at which a covariance matrix of latent variables is singular.

Measurement error keeps the likelihood finite there, and a little beyond, so the plain search runs past the boundary.
Such problems start again and approach it from inside: the same solver minimises the objective plus a barrier, minus
the log determinant, whose weight falls tenfold at each stage. Under the log link the boundary lies at infinity, and
a ridge takes the barrier's place.

An augmented Lagrangian, which steps outside, fails on real diaries. Their maximum is often in a corner, where a root
tends to 1 as its innovation vanishes, or where lagged effects grow without limit as two factors merge.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.errors import listing
from fmtsa_jax.estimation import attempts, solver
from fmtsa_jax.estimation.attempts import Ending, Problem
from fmtsa_jax.estimation.descent import minimise, put, take, value_at
from fmtsa_jax.estimation.labels import Label, Role, having
from fmtsa_jax.estimation.mixed.marginal import inverse_root
from fmtsa_jax.estimation.model import Boundary, Estimable
from fmtsa_jax.estimation.parameters import Affine
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.estimation.solver import Certificate, State, Status
from fmtsa_jax.estimation.statuses import BOUNDARY, Failure

# The search only comes near zero. These count as zero, for standardised columns: a variance, and an eigenvalue of
# correlations.
ZERO, SINGULAR = 3e-4, 1e-2
# A stage's log-likelihood falls short of the maximum by about its weight. In a corner, rounding may end the path
# early; it counts if it came `_NEAR` enough.
_WEIGHTS, _NEAR = (1.0, 0.1, 1e-2, 1e-3, 1e-4), 0.1
# For standardised columns: a standard error, and a move in the last stage, which show that only the barrier keeps a
# parameter in place.
_LOOSE, _DRIFTING = 20.0, 0.1


def of(model: Estimable) -> Boundary | None:
    return getattr(model, "boundary", None)


def solve(
    problem: Problem, model: Estimable, standardised: Series, internal: Affine
) -> tuple[State, Certificate, dict[int, Failure]]:
    """As `attempts.solve`, for the last coordinates of those that `internal` maps. Each problem has one series.

    Coordinates that the data do not determine come back as `fixed`, at values that give the maximum.
    """
    size, boundary = problem.starts.shape[2], of(model)
    labels = model.table.free[-size:]
    best, certificate, failures = attempts.solve(problem, labels)
    if boundary is None or not (best.status == Status.DEGENERATE).any():
        return best, certificate, failures

    internal, sites = Affine(internal.matrix[..., -size:], internal.offset), _sites(standardised, boundary.covariates)
    matrix = np.concatenate([internal.matrix[:, boundary.index], internal.offset[:, boundary.index, None]], -1)
    barrier = _Barrier(matrix * (boundary.index >= 0)[..., None], sites, having(labels, Role.LOG_SD, Role.FISHER_Z))
    for starts in (problem.starts[:, 0], problem.starts[:, -1]):  # a path that stalls is costly, so there is one retry
        if not len(rows := np.flatnonzero(best.status == Status.DEGENERATE)):
            break
        found, root, weights = _follow_path(problem, barrier, rows, starts[rows])
        found = found._replace(fixed=found.fixed @ _same_cell(labels))
        bounds = dict(attempts.explained(Ending.of(found, Certificate(root, root[:, 0])), failures.__getitem__, labels))
        for place, (row, values) in enumerate(zip(rows.tolist(), internal.of(rows)(found.point), strict=True)):
            singular = boundary.words(values, sites[row, sites[row, :, 0] > 0]) if weights[place] <= _NEAR else []
            if not singular and weights[place] > _WEIGHTS[-1]:
                continue
            for name in ("point", "value", "gradient", "fixed", "status"):
                getattr(best, name)[row] = getattr(found, name)[place]
            certificate.root[row] = root[place]
            missing = [repr(labels[free].name) for free in np.flatnonzero(found.fixed[place])]
            if message := _message(singular, missing, bounds.get(place)):
                failures[row] = Failure(BOUNDARY, message)
            else:  # the plain search had overshot an interior maximum
                del failures[row]
    return best, certificate, failures


def _message(singular: list[str], missing: list[str], at_bound: Failure | None) -> str:
    sentences = [*singular, *[f"The data cannot determine {listing(missing)}."] * bool(missing)]
    sentences += [f"The {'other ' * bool(missing)}estimates hold at that boundary."] * bool(sentences)
    return " ".join(sentences + ([at_bound.message] if at_bound else []))


class _Barrier(NamedTuple):
    """Minus the covariance matrix's mean log determinant, which is NaN beyond the boundary; and the ridge.

    Attributes:
        matrix: Its terms, from the coordinates and then a constant.
        sites: The terms' weights wherever it must be positive definite; all zero in padding.
        logged: The coordinates of the log link.
    """

    matrix: Float[np.ndarray, "#problem term size size column"]
    sites: Float[np.ndarray, "problem site term"]
    logged: Bool[np.ndarray, " free"]

    def __call__(
        self, points: Float[np.ndarray, "row point free"], problems: Int[np.ndarray, " row"]
    ) -> tuple[Float[np.ndarray, "row point"], Float[np.ndarray, "row point free"]]:
        matrix, sites = self.matrix[problems % len(self.matrix)], self.sites[problems]
        terms = np.einsum("rtijf,rpf->rptij", matrix[..., :-1], points) + matrix[:, None, ..., -1]
        sizes, vectors = np.linalg.eigh(np.nan_to_num(np.einsum("rst,rptij->rpsij", sites, terms)))
        sizes, count = np.where(sites[:, None, :, :1] > 0, sizes, 1), sites[..., 0].sum(1)[:, None]
        inverses = np.einsum("rst,rpsij->rptij", sites, vectors / sizes[..., None, :] @ vectors.mT)
        slope = np.einsum("rptij,rtijf->rpf", inverses, matrix[..., :-1]) / count[..., None]
        return points**2 @ self.logged / 2 - np.log(sizes).sum((2, 3)) / count, self.logged * points - slope


@np.errstate(all="ignore")
def _follow_path(
    problem: Problem, barrier: _Barrier, rows: Int[np.ndarray, " row"], starts: Float[np.ndarray, "row free"]
) -> tuple[State, Float[np.ndarray, "row free free"], Float[np.ndarray, " row"]]:
    """The last minimum on each path, with the objective's own value; its covariance's root; and its stage's weight."""
    first = solver.init(rows, starts, problem.curvature[rows], problem.lower[rows], np.zeros(starts.shape, bool))
    best, root = take(_stage(problem, barrier, _WEIGHTS[0], first), np.arange(len(rows)))
    weights, moves = np.full(len(rows), _WEIGHTS[0]), np.zeros_like(best.point)
    going = np.flatnonzero(best.status == Status.MINIMUM)
    for weight in _WEIGHTS[1:]:
        if not len(going):
            break
        found = _stage(problem, barrier, weight, take(best, going))
        going = going[good := found[0].status == Status.MINIMUM]
        weights[going], moves[going] = weight, found[0].point[good] - best.point[going]
        put((best, root), going, take(found, good))
    undetermined = (np.linalg.norm(root, axis=2) > _LOOSE) | (abs(moves) > _DRIFTING)
    return best._replace(value=value_at(problem.objective, best.point, rows)[0], fixed=undetermined), root, weights


def _stage(problem: Problem, barrier: _Barrier, weight: float, last: State) -> tuple[State, np.ndarray]:
    """The curvature grows without limit across the boundary, so each stage has axes that whiten the `last` one's."""
    axes = _whitening(last.curvature, np.isfinite(last.lower).any(0))

    def objective(moves: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = last.point[rows, None] + moves @ axes[rows].mT
        (value, gradient), (penalty, slope) = (one(points, last.problem[rows]) for one in (problem.objective, barrier))
        return value + weight * penalty, (gradient + weight * slope) @ axes[rows]

    room = np.minimum(last.lower - last.point, 0) / axes.diagonal(axis1=1, axis2=2)
    state = solver.init(np.arange(len(axes)), 0 * last.point, axes.mT @ last.curvature @ axes, room, last.fixed)
    state, certificate = minimise(objective, state, lambda points, _: np.zeros(len(points), bool))
    back, point = np.linalg.inv(axes), last.point + (axes @ state.point[..., None])[..., 0]
    return last._replace(
        point=np.where(state.point <= room, last.lower, point),
        value=state.value,
        gradient=1.0 * state.held,  # all that is read of it is who presses against a bound
        curvature=back.mT @ state.curvature @ back,
        status=np.where(state.status == Status.FLAT, Status.MINIMUM, state.status),  # the errors then show along what
    ), axes @ certificate.root


def _whitening(curvature: Float[np.ndarray, "row free free"], bounded: Bool[np.ndarray, " free"]) -> np.ndarray:
    """A `bounded` coordinate moves along its own axis only, so that its bound stays one."""
    order = np.argsort(bounded, kind="stable")
    # Cholesky's factor, by a way that rounding cannot make fail.
    upper = np.linalg.qr(np.linalg.inv(inverse_root(curvature[:, order[:, None], order])[0]), mode="r")
    upper *= np.sign(upper.diagonal(axis1=1, axis2=2))[..., None]
    upper *= ~bounded[order, None] | np.eye(len(order), dtype=bool)
    return np.linalg.inv(upper)[:, order.argsort()[:, None], order.argsort()]


def _same_cell(labels: Sequence[Label]) -> Bool[np.ndarray, "free free"]:
    """A base value and its moderators' effects go together."""
    cells = [label._replace(moderator=None) for label in labels]
    return np.array([[one == other for other in cells] for one in cells])


def _sites(series: Series, covariates: Sequence[int]) -> Float[np.ndarray, "person site term"]:
    """A 1 and these covariates, at each value that they take together. A single one's extremes are enough."""
    values = np.vstack([series.people.owner(), np.ones(len(series.begins)), series.covariates[list(covariates)]])
    distinct = np.unique(values, axis=1)
    if len(covariates) == 1:
        changes = np.diff(distinct[0], prepend=-1, append=-1) != 0
        distinct = distinct[:, changes[:-1] | changes[1:]]
    return np.moveaxis(Ragged(np.bincount(distinct[0].astype(int))).in_front(distinct[1:]), 0, -1)
