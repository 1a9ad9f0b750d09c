"""Fits every equation of every person. An equation uses the occasions at which it and all its regressors are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.engine.segments import position_in_run
from fmtsa_jax.errors import listing
from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.estimates import standard_errors
from fmtsa_jax.estimation.solver import Status
from fmtsa_jax.estimation.statuses import (
    BOUNDARY,
    CONVERGED,
    NO_VARIATION,
    NOT_CONVERGED,
    NOT_IDENTIFIED,
    TOO_LITTLE_DATA,
    Failure,
)
from fmtsa_jax.estimation.time_varying import paths, search, variances
from fmtsa_jax.estimation.time_varying.design import NOISE, Candidate, Regression, Structure
from fmtsa_jax.estimation.time_varying.variances import Solution
from fmtsa_jax.models.causal.equations import Equation
from fmtsa_jax.models.causal.options import CausalOptions
from fmtsa_jax.results.sample import Sample
from fmtsa_jax.text import count

_ROWS_PER_PARAMETER = 3
_CHUNK_ROWS = 2**15


class EquationFit(NamedTuple):
    """One person's fit of one equation; without `paths` if it failed.

    Attributes:
        paths: Estimates and SEs of the terms and then of the noise variance, in the user's units.
        variances: Estimates and SEs of each walk's step variance, then of each period's noise variance.
        points, roots: The variances as the optimiser has them, for each imputation or else once.
    """

    status: str
    message: str
    n_obs: int
    loglik: float = np.nan
    structure: Structure = Structure()
    paths: Float[np.ndarray, "2 term+1 row"] | None = None
    variances: Float[np.ndarray, "2 variance"] | None = None
    points: Float[np.ndarray, "version variance"] | None = None
    roots: Float[np.ndarray, "version variance variance"] | None = None


class Person(NamedTuple):
    """One person's series. `position` counts the rows since the last break."""

    values: Float[np.ndarray, "variable row"]
    position: np.ndarray
    occasions: np.ndarray

    @classmethod
    def of(cls, sample: Sample, index: int) -> "Person":
        series, grid, _ = sample.observed
        rows = slice(grid.starts[index], grid.starts[index] + grid.lengths[index])
        return cls(series.answers[:, rows], position_in_run(grid.begins[rows]), grid.occasion[rows])


class PersonFit(NamedTuple):
    """One person's series with the fits of their equations."""

    model: CausalOptions
    person: Person
    fits: tuple[EquationFit, ...]
    completed: Float[np.ndarray, "imputation variable row"] | None
    has_data: bool

    def paths(self) -> list[Float[np.ndarray, "2 term+1 row"]]:
        length = len(self.person.occasions)
        pairs = zip(self.model.equations, self.fits, strict=True)
        return [
            np.full((2, len(equation.names), length), np.nan) if fit.paths is None else fit.paths
            for equation, fit in pairs
        ]

    def solutions(self, which: int) -> list[Solution]:
        """One equation as the estimation layer takes it up again: once, or once for each imputation."""
        fit, person, request = self.fits[which], self.person, self.model.requests[which]
        assert fit.points is not None and fit.roots is not None
        versions = self.completed if self.completed is not None and len(fit.points) > 1 else [person.values]
        data = (request.regression(self.model.equations[which], values, person.position) for values in versions)
        return [
            Solution(Candidate(one, fit.structure, point), root, fit.loglik, 0)
            for one, point, root in zip(data, fit.points, fit.roots, strict=True)
        ]


def fit_all(model: CausalOptions, people: Sequence[Person], progress: bool) -> list[tuple[EquationFit, ...]]:
    lengths = np.array([len(person.position) for person in people])
    order = np.argsort(lengths, kind="stable")
    results: dict[int, tuple[EquationFit, ...]] = {}
    searching = any(request.open_terms for request in model.requests)
    chunks = [order[part] for part in parallel.split(lengths[order], _CHUNK_ROWS // (4 if searching else 1), 512)]
    for chunk, part in parallel.map_chunks(
        lambda chunk: _fit(model, [people[index] for index in chunk]), chunks, "Fitting" * progress
    ):
        results.update(zip(chunk, part, strict=True))
    return [results[index] for index in range(len(lengths))]


def describe(solutions: list[Solution]) -> list[EquationFit]:
    """Puts solutions into the user's units, and failures into words."""
    good = [solution.candidate for solution in solutions if solution.status == Status.MINIMUM]
    smoothed, fits = iter(paths.smoothed(good) if good else []), []
    for candidate, root, loglik, status in solutions:
        data, structure, point = candidate
        if status != Status.MINIMUM:
            fits.append(EquationFit(*_FAILURES.get(status, _UNSETTLED), int(data.usable.sum())))
            continue
        walks, errors = len(structure.walks), standard_errors(root)
        units = (
            np.append(data.scales[sorted(structure.walks)], np.ones(len(point) - walks)) ** -2 * data.scales[-1] ** 2
        )
        values = units * np.append(candidate.drifts(), np.exp(point[walks:]))
        slopes = np.append(units[:walks] * 2 * abs(point[:walks]) / len(data.outcome), values[walks:])
        vanished = (abs(point) < 0.01 * errors) & (np.arange(len(point)) < walks)
        in_units = np.stack([np.where(vanished, 0, values), np.where(vanished, np.nan, slopes * errors)])
        noise = in_units[:, walks:][:, None, structure.periods(NOISE, len(data.outcome))]
        fits.append(
            EquationFit(
                *(_NO_DRIFT if vanished.any() else Failure(CONVERGED, "")),
                n_obs=int(data.usable.sum()),
                loglik=loglik - data.log_units(structure),
                structure=structure,
                paths=np.concatenate([next(smoothed), noise], 1),
                variances=in_units,
                points=point[None],
                roots=np.linalg.cholesky(root @ root.T)[None],
            )
        )
    return fits


_NO_DRIFT = Failure(
    BOUNDARY, "A random walk's variance is estimated at zero, so that coefficient is constant. The estimates stand."
)
_UNSETTLED = Failure(NOT_CONVERGED, "The variances had no stable maximum. Let fewer coefficients be random walks.")
_FAILURES: dict[int, Failure] = {
    Status.DEGENERATE: Failure(
        BOUNDARY, "The noise variance goes to zero. Look for a stretch of constant answers, or use fewer random walks."
    ),
    Status.FLAT: Failure(
        NOT_IDENTIFIED, "The data cannot tell the variances apart. Let fewer coefficients be random walks."
    ),
}


def _fit(model: CausalOptions, people: list[Person]) -> list[tuple[EquationFit, ...]]:
    fits: dict[tuple[int, int], EquationFit] = {}
    waiting: dict[tuple[int, int], Candidate] = {}
    for who, person in enumerate(people):
        for which, (equation, request) in enumerate(zip(model.equations, model.requests, strict=True)):
            data = request.regression(equation, person.values, person.position)
            structure = request.structure(person.occasions)
            if failure := _screen(equation, data, structure, person.occasions):
                fits[who, which] = EquationFit(*failure, int(data.usable.sum()))
            else:
                waiting[who, which] = Candidate.start(data, structure)
    if searched := {key: model.requests[key[1]].open_terms for key in waiting if model.requests[key[1]].open_terms}:
        waiting.update(
            zip(searched, search.choose([waiting[key] for key in searched], list(searched.values())), strict=True)
        )
    if waiting:
        fits.update(zip(waiting, describe(variances.estimate(list(waiting.values()))), strict=True))
    return [tuple(fits[who, which] for which in range(len(model.equations))) for who in range(len(people))]


def _screen(equation: Equation, data: Regression, structure: Structure, occasions: np.ndarray) -> Failure | None:
    usable, design = int(data.usable.sum()), data.design(structure)
    if usable < (needed := _ROWS_PER_PARAMETER * (len(design) + len(structure.walks) + 1)):
        known = f"{equation.name!r} and all its regressors are known at {count(usable, 'occasion')}"
        message = f"{known}; its equation needs {needed}."
        return Failure(TOO_LITTLE_DATA, f"{message} Use fewer exposures, covariates or lags.")
    for name, values in zip([*equation.names[1:-1], equation.name], [*data.regressors[1:], data.outcome], strict=True):
        if np.ptp(values[data.usable]) == 0:
            return Failure(NO_VARIATION, f"{name!r} never varies at the usable occasions. Leave it out.")
    if (in_periods := np.bincount(structure.periods(NOISE, len(occasions)), data.usable)).min() < _ROWS_PER_PARAMETER:
        start = occasions[[0, *structure.points(NOISE)][in_periods.argmin()]]
        return Failure(
            TOO_LITTLE_DATA,
            f"The noise period from occasion {start} has too few usable occasions. Drop that change point.",
        )
    together = np.concatenate([design, data.outcome[None]])
    gram = together @ together.T
    scale = np.sqrt(np.maximum(gram.diagonal(), 1))
    eigenvalues, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    if eigenvalues[0] < 1e-11:
        owners = [
            name for term, name in enumerate(equation.names[:-1]) for _ in range(1 + len(structure.points(term)))
        ] + [equation.name]
        involved = listing(
            dict.fromkeys(repr(name) for name, weight in zip(owners, vectors[:, 0], strict=True) if abs(weight) > 1e-3)
        )
        return Failure(
            NOT_IDENTIFIED,
            f"The data cannot determine {involved}: a column repeats others, or does not vary within a period. Leave "
            "it out, or drop a change point. An exposure with one value a day needs daily().",
        )
    return None
