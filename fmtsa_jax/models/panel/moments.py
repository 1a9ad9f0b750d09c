"""A panel as one normal vector a person: the answers wave by wave, and then the covariates.

Its *moments* are the means, and then the lower triangle of the covariances.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.engine.lanes import matmul, matvec, sandwich, transpose, triangle_places
from fmtsa_jax.engine.panel import Waves
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.models.panel.bound import BoundPanel
from fmtsa_jax.models.panel.data import Structure, by_person
from fmtsa_jax.models.panel.derived import error_cov, reach, within_variances

# With more columns than this, the filter gives people's scores more quickly.
MOST_COLUMNS = 40
_STEP = 1e-5  # in standard errors
_CELLS = 2**18


class Normal(NamedTuple):
    mean: Float[np.ndarray, "*panel column"]
    cov: Float[np.ndarray, "*panel column column"]

    def among(self, used: Int[np.ndarray, " used"]) -> "Normal":
        return Normal(self.mean[..., used], self.cov[..., used[:, None], used])


class Whitened(NamedTuple):
    """People's deviations times their pattern's precision. Both are zero at the cells that a person skipped."""

    deviations: Float[np.ndarray, "person column"]
    precision: Float[np.ndarray, "pattern column column"]
    pattern: Int[np.ndarray, " person"]

    @classmethod
    def of(cls, values: Float[np.ndarray, "person column"], normal: Normal, panel: np.ndarray) -> "Whitened":
        seen = ~np.isnan(values)
        keys = np.c_[panel.astype("<i4")[:, None].view(np.uint8), np.packbits(seen, axis=1)]
        _, first, pattern = np.unique(np.ascontiguousarray(keys).view(f"S{keys.shape[1]}")[:, 0], True, True)
        both = seen[first, None] & seen[first, :, None]
        precision = np.linalg.inv(np.where(both, normal.cov[panel[first]], np.eye(seen.shape[1]))) * both
        deviations = np.where(seen, values - normal.mean[panel], 0)
        return cls(np.einsum("pij,pj->pi", precision[pattern], deviations), precision, pattern)

    def scores(self) -> Float[np.ndarray, "moment person"]:
        own = np.ascontiguousarray(self.deviations.T)
        to, of = np.tril_indices(len(own))
        products = own[to] * own[of] - self.precision[:, to, of].T.take(self.pattern, 1)
        products[to == of] /= 2
        return np.concatenate([own, products])


def columns(series: Series, structure: Structure) -> tuple[Float[np.ndarray, "column person"], np.ndarray]:
    """With each person's group."""
    answers, covariates, group = by_person(series, structure)
    return np.concatenate([answers.transpose(2, 0, 1).reshape(-1, len(group)), covariates[..., 0]]), group


def free_moments(used: Int[np.ndarray, " used"], columns: int, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Where those that are not the covariates' own lie: among the moments of the `used` columns, and among all."""
    to, of = np.tril_indices(len(used))
    free = np.flatnonzero(np.r_[np.arange(len(used)), of] < len(used) - terms)
    return free, np.r_[used, columns + triangle_places(columns)[used[to], used[of]]][free]


def implied(waves: Waves, covariates: Normal) -> Normal:
    """The last lane of `waves` is the panel. The lanes come first in the result."""
    length, items, *lanes = waves.mean.shape
    within = np.zeros((length, items, length, items, *lanes))
    for time, cov in enumerate(within_variances(waves)):
        within[time, :, :time] = np.einsum("ij...,jsk...->isk...", waves.lag[time], within[time - 1, :, :time])
        within[:time, :, time], within[time, :, time] = np.moveaxis(within[time, :, :time], 0, 2), cov
    mean = waves.mean.reshape(-1, *lanes)
    if waves.time is None:
        cov = (within + waves.between[:, None]).reshape(len(mean), -1, *lanes)
        effect = np.concatenate([waves.effect] * length)
    else:
        traits = np.concatenate(reach(waves))
        cov = within.reshape(len(mean), -1, *lanes) + sandwich(traits, waves.between)
        effect = matmul(traits, waves.effect)
    if (measured := waves.measurement) is not None:
        size, errors = len(measured.specific), error_cov(measured.error, measured.specific)
        loading = np.einsum("ts,tin...->tisn...", np.eye(length), measured.loading).reshape(length * size, -1, *lanes)
        errors = np.einsum("ij,tsi...->tisj...", np.eye(size), errors).reshape(length * size, -1, *lanes)
        mean, effect = matvec(loading, mean) + measured.intercept.reshape(-1, *lanes), matmul(loading, effect)
        cov = sandwich(loading, cov) + errors
    if terms := effect.shape[1]:
        centre = np.broadcast_to(covariates.mean, (*lanes, terms))
        spread = np.broadcast_to(covariates.cov, (*lanes, terms, terms))
        centre, spread = np.moveaxis(centre, -1, 0), np.moveaxis(spread, (-2, -1), (0, 1))
        mean, across = np.concatenate([mean + matvec(effect, centre), centre]), matmul(effect, spread)
        rows = [cov + matmul(across, transpose(effect)), across], [transpose(across), spread]
        cov = np.concatenate([np.concatenate(row, 1) for row in rows])
    return Normal(np.moveaxis(mean, 0, -1), np.moveaxis(cov, (0, 1), (-2, -1)))


def linearised(
    model: BoundPanel, values: np.ndarray, root: np.ndarray, group: int, covariates: Normal
) -> tuple[Normal, Float[np.ndarray, "panel free moment"]]:
    """A group's implied moments, and their slopes along the columns of each panel's `root`."""
    points = values.T[:, None] + _STEP * np.insert(root, 0, 0, axis=2).transpose(1, 2, 0)
    mean, cov = implied(model.waves(points)[group], covariates)
    moments = np.concatenate([mean, cov[..., *np.tril_indices(mean.shape[-1])]], -1)
    return Normal(mean[0], cov[0]), np.ascontiguousarray((moments[1:] - moments[0]).swapaxes(0, 1)) / _STEP


def scores(model: BoundPanel, series: Series, values: np.ndarray, root: np.ndarray) -> Float[np.ndarray, "free person"]:
    """As the filter's, but people with the same gaps share the work."""
    (everyone, group), people = columns(series, model.structure), model.people(series)
    found, terms = np.zeros((root.shape[2], len(group))), model.layout.covariates
    # The covariates' own distribution does not enter the scores, so any will do.
    centre, sd = people.moments(everyone[len(everyone) - terms :])
    covariates = Normal(centre.T, np.where(sd > 0, sd**2, 1).T[..., None] * np.eye(terms))
    for number in range(len(model.structure.groups)):
        normal, slopes = linearised(model, values, root, number, covariates)
        members, panels = people.where(group == number)
        for part in pieces(len(members), len(everyone)):
            panel = panels.owner_of(part)
            own = Whitened.of(everyone.T[members[part]], normal, panel).scores()
            runs = Ragged(np.bincount(panel - panel[0]))
            parts = zip(slopes[panel[0] :], np.split(own, runs.starts[1:], axis=1), strict=False)
            found[:, members[part]] = np.concatenate([along @ one for along, one in parts], 1)
    return found


def pieces(people: int, size: int) -> Iterator[Int[np.ndarray, " person"]]:
    """So that a matrix for each person takes bounded memory."""
    most = max(256, _CELLS // size**2)
    return (np.arange(first, min(first + most, people)) for first in range(0, people, most))
