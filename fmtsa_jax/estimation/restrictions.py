"""Likelihood-ratio statistics for sets of parameters being zero."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.estimation.descent import value_at
from fmtsa_jax.estimation.refitting import Copies, Fitted


def deviances(
    fitted: Fitted, sets: Sequence[Int[np.ndarray, " rows"]], progress: bool
) -> Float[np.ndarray, "person set"]:
    """Twice the log-likelihood that is lost by fixing each set of free rows at zero; NaN if that fit fails."""
    result = np.full((len(fitted.series), len(sets)), np.nan)

    def work(copies: Copies) -> np.ndarray:
        refit = fitted.refit_problem(copies)
        everyone, size = np.arange(len(refit)), refit.point.shape[1]
        values = fitted.estimates.values[copies.people[refit.members.starts]]
        fixed, starts = np.zeros((len(sets), len(refit), size, size)), np.zeros((2, len(sets), len(refit), size))
        for index, rows in enumerate(sets):
            normals, triangle = np.linalg.qr(refit.gradients(everyone[:, None], rows).mT)
            excess, towards = np.linalg.solve(triangle.mT, values[:, rows, None]), refit.cov @ normals
            fixed[index] = normals @ normals.mT
            # The quadratic approximation's optimum is closer; the plain projection more surely admissible.
            starts[:, index] = (
                refit.point
                - np.stack([towards @ np.linalg.solve(normals.mT @ towards, excess), normals @ excess])[..., 0]
            )
        problems, fixed = np.tile(everyone, len(sets)), fixed.reshape(-1, size, size)
        worse = np.full(len(problems), np.nan)
        for start in starts.reshape(2, -1, size):
            if len(rows := np.flatnonzero(np.isnan(worse))):
                search, valid = refit.constrained(
                    problems[rows], start[rows], fixed[rows], refit.curvature[problems[rows]]
                )
                worse[rows[valid]] = search.value[valid]
        lost = 2 * (worse.reshape(len(sets), -1) - value_at(refit.objective, refit.point, everyone)[0])
        return refit.members.spread(np.where(lost > -1e-4, np.maximum(lost, 0), np.nan)).T

    for copies, part in fitted.map_copies(work, 1, "Testing" * progress, effort=len(sets)):
        result[copies.people] = part
    return result
