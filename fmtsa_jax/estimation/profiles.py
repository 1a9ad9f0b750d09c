"""Profile-likelihood limits. Every limit of every person is a row in one batch."""

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation import wald
from fmtsa_jax.estimation.batch import most_rows
from fmtsa_jax.estimation.descent import value_at
from fmtsa_jax.estimation.estimates import standard_errors
from fmtsa_jax.estimation.refitting import Copies, Fitted, Refit

_FARTHEST = 100  # standard errors
_MOST_TRIALS = 25
_CLOSE = 1e-3  # on the scale of z; the last secant step leaves far less


def profile_limits(fitted: Fitted, level: float, progress: bool) -> Float[np.ndarray, "2 person row"]:
    """NaN where the likelihood never falls far enough, or turns degenerate first.

    The personal rows of a pooled fit, in which the log-likelihood is quadratic, get Wald limits.
    """
    table, estimates, target = fitted.model.table, fitted.estimates, wald.critical_value(level)
    limits = np.array(list(wald.limits(estimates.values, standard_errors(estimates.root), level).values()))
    rows = table.leaders[table.personal_count * fitted.pooled :]

    def work(copies: Copies) -> np.ndarray:
        refit = fitted.refit_problem(copies)
        best = value_at(refit.objective, refit.point, np.arange(len(refit)))[0]
        side, problem, row = np.indices((2, len(refit), len(rows))).reshape(3, -1)
        start = estimates.values[copies.people[refit.members.starts[problem]], rows[row]]
        sign, room = 2 * side - 1, np.where(side == 0, start - table.lower[rows[row]], np.inf)
        parts = np.array_split(np.arange(len(side)), -(-len(side) // most_rows(len(rows))))
        distances = [
            _distance(
                refit,
                problem[part],
                sign[part, None] * refit.gradients(problem[part], rows[row[part]]),
                room[part],
                best,
                target,
            )
            for part in parts
        ]
        found = (start + sign * np.concatenate(distances)).reshape(2, len(refit), -1)
        return found[:, refit.members.owner()]

    tied = np.flatnonzero(np.isin(table.source, table.source[rows]))
    for copies, found in fitted.map_copies(work, 1, "Profiling" * progress, effort=16):
        limits[:, copies.people[:, None], tied] = found[..., table.source[tied] - table.source[rows[0]]]
    return limits


def _distance(
    refit: Refit,
    problems: np.ndarray,
    normal: Float[np.ndarray, "row free"],
    room: np.ndarray,
    best: np.ndarray,
    target: float,
) -> Float[np.ndarray, " row"]:
    """How far `normal @ point` can rise before the signed root of the deviance reaches `target`.

    That root is nearly linear in the distance, so secant steps serve, with bisection when they leave the bracket.
    """
    count = len(problems)
    along = (refit.cov[problems] @ normal[..., None])[..., 0]
    error = np.sqrt(np.vecdot(along, normal))
    unit = normal / np.linalg.norm(normal, axis=1, keepdims=True)
    path, curvature, most = along / error[:, None], refit.curvature[problems], room / error
    trial, result = np.minimum(target, most), np.where(most > 0, np.nan, 0)
    inside, outside, last, last_root = np.zeros(count), np.full(count, np.inf), np.zeros(count), np.zeros(count)
    rows = np.flatnonzero(most > 0)
    for _ in range(_MOST_TRIALS):
        if not len(rows):
            break
        at, centre = trial[rows], refit.point[problems[rows]]
        search, valid = refit.constrained(
            problems[rows], centre + at[:, None] * path[rows], unit[rows, :, None] * unit[rows, None], curvature[rows]
        )
        deviance = 2 * (search.value - best[problems[rows]])
        valid &= deviance > -1e-4
        root = np.where(valid, np.sqrt(np.maximum(deviance, 0)), np.inf)
        secant = at + (target - root) * (at - last[rows]) / (root - last_root[rows])
        below = root < target
        inside[rows[below]], outside[rows[~below]] = at[below], at[~below]
        kept = rows[valid]
        last[kept], last_root[kept] = at[valid], root[valid]
        path[kept], curvature[kept] = ((search.point - centre) / at[:, None])[valid], search.curvature[valid]

        reached, at_bound = abs(root - target) < _CLOSE, below & (at >= most[rows])
        result[rows] = np.select([at_bound, reached], [at, np.clip(secant, 0.99 * at, 1.01 * at)], np.nan)
        ceiling = np.minimum(outside[rows], 4 * at)
        usable = (secant > inside[rows]) & (secant < ceiling)
        trial[rows] = np.minimum(np.where(usable, secant, (inside[rows] + ceiling) / 2), most[rows])
        rows = rows[~reached & ~at_bound & (trial[rows] < _FARTHEST) & (outside[rows] - inside[rows] > 1e-4)]
    return np.minimum(result * error, room)
