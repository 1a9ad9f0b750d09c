"""Fits every equation of every person. An equation uses the occasions at which it and all its regressors are known."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.data.grid import Grid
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
from fmtsa_jax.text import count

ROWS_PER_PARAMETER = 3
_CHUNK_ROWS = 2**15


class Rival(NamedTuple):
    """Other kinds than the chosen ones, which have the chance `weight`. The rest is as in `EquationFit`."""

    weight: float
    structure: Structure
    paths: Float[np.ndarray, "2 term+1 row"]
    point: Float[np.ndarray, " variance"]
    root: Float[np.ndarray, "variance variance"]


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
    rivals: tuple[Rival, ...] = ()

    def widened(self) -> Float[np.ndarray, "2 term+1 row"]:
        """`paths`, with errors that are root mean squared distances from the estimates, over the rivals too."""
        assert self.paths is not None
        if not self.rivals:
            return self.paths
        estimate, se = self.paths
        extra = sum(one.weight * (one.paths[1] ** 2 + (one.paths[0] - estimate) ** 2 - se**2) for one in self.rivals)
        variance = se**2
        for term, own in enumerate(np.asarray(extra)[:NOISE]):
            # A coefficient that is constant over a period has one error there.
            periods = self.structure.periods(term, len(own))
            is_walk = term in self.structure.walks
            variance[term] += own if is_walk else (np.bincount(periods, own) / np.bincount(periods))[periods]
        return np.stack([estimate, np.sqrt(variance)])

    @property
    def levels(self) -> int:
        """The number of coefficients, with one for each period."""
        assert self.paths is not None
        terms = range(len(self.paths[0]) - 1)
        return sum(1 + len(self.structure.points(term)) for term in terms if not self.left_out(term))

    def left_out(self, term: int) -> bool:
        """A confounder's term that only repeats others is fixed at zero, and so has no error."""
        return self.points is not None and self.paths is not None and bool(np.isnan(self.paths[1, term, 0]))


class Person(NamedTuple):
    """One person's series. `position` counts the rows since the last break."""

    values: Float[np.ndarray, "variable row"]
    position: np.ndarray
    occasions: np.ndarray

    @classmethod
    def split(cls, values: Float[np.ndarray, "variable everyones_row"], grid: Grid) -> tuple["Person", ...]:
        own = (slice(start, start + length) for start, length in zip(grid.starts, grid.lengths, strict=True))
        return tuple(cls(values[:, rows], position_in_run(grid.begins[rows]), grid.occasion[rows]) for rows in own)


class PersonFit(NamedTuple):
    """One person's series with the fits of their equations."""

    model: CausalOptions
    person: Person
    fits: tuple[EquationFit, ...]
    completed: Float[np.ndarray, "imputation variable row"] | None
    has_data: bool

    @property
    def position(self) -> np.ndarray:
        return self.person.position

    def paths(self) -> list[Float[np.ndarray, "2 term+1 row"]]:
        length = len(self.person.occasions)
        pairs = zip(self.model.equations, self.fits, strict=True)
        return [
            np.full((2, len(equation.names), length), np.nan) if fit.paths is None else fit.widened()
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

    def rival_solutions(self, which: int) -> list[Solution]:
        """Of the occasions that are complete, also after imputing."""
        person = self.person
        data = self.model.requests[which].regression(self.model.equations[which], person.values, person.position)
        return [
            Solution(Candidate(data, one.structure, one.point), one.root, np.nan, 0) for one in self.fits[which].rivals
        ]


def fit_all(model: CausalOptions, people: Sequence[Person], progress: bool) -> list[tuple[EquationFit, ...]]:
    searching = any(request.open_terms for request in model.requests)
    return in_chunks(partial(_fit, model), people, "Fitting" * progress, _CHUNK_ROWS // (4 if searching else 1))


def in_chunks[Result](
    work: Callable[[list[Any]], list[Result]], people: Sequence[Any], progress: str = "", rows: int = _CHUNK_ROWS
) -> list[Result]:
    """A result for each `Person` or `PersonFit`. Series of similar lengths go together, which saves padding."""
    lengths = np.array([len(person.position) for person in people])
    order = np.argsort(lengths, kind="stable")
    results: dict[int, Result] = {}
    chunks = [order[part] for part in parallel.split(lengths[order], rows, 512)]
    for chunk, part in parallel.map_chunks(lambda chunk: work([people[who] for who in chunk]), chunks, progress):
        results.update(zip(chunk, part, strict=True))
    return [results[who] for who in range(len(people))]


def refit_outcome(equation: Equation, people: Sequence[PersonFit], constant: int | None = None) -> list[EquationFit]:
    """The outcome's `equation`, which may have further terms, at the complete occasions and under each person's kinds.

    The term `constant` loses its kind.
    """

    def refit(own: list[PersonFit]) -> list[EquationFit]:
        waiting = {}
        for who, (model, (values, position, occasions), (fit, *_), _, has_data) in enumerate(own):
            if has_data and fit.points is not None:
                data = model.requests[0].regression(equation, values, position)
                structure = fit.structure if constant is None else fit.structure.constant(constant)
                if not _screen(equation, data, structure, occasions):
                    waiting[who] = Candidate.start(data, structure)
        fits = dict(zip(waiting, describe(variances.estimate(list(waiting.values()))), strict=True)) if waiting else {}
        return [fits.get(who, EquationFit(TOO_LITTLE_DATA, "", 0)) for who in range(len(own))]

    return in_chunks(refit, people) if people else []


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
        own = next(smoothed)
        own[1, data.redundant] = np.nan
        fits.append(
            EquationFit(
                *(_NO_DRIFT if vanished.any() else Failure(CONVERGED, "")),
                n_obs=int(data.usable.sum()),
                loglik=loglik - data.log_units(structure),
                structure=structure,
                paths=np.concatenate([own, noise], 1),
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
    rivals: list[tuple[tuple[int, int], float, Candidate]] = []
    if searched := {key: model.requests[key[1]].open_terms for key in waiting if model.requests[key[1]].open_terms}:
        choices = search.choose([waiting[key] for key in searched], list(searched.values()))
        for key, choice in zip(searched, choices, strict=True):
            waiting[key] = choice.best
            rivals += [(key, *rival) for rival in choice.rivals if model.model_averaging]
    if waiting:
        described = describe(variances.estimate([*waiting.values(), *(one for *_, one in rivals)]))
        fits.update(zip(waiting, described, strict=False))
        for (key, weight, _), one in zip(rivals, described[len(waiting) :], strict=True):
            if (
                fits[key].paths is not None
                and one.paths is not None
                and one.points is not None
                and one.roots is not None
            ):
                rival = Rival(weight, one.structure, one.paths, one.points[0], one.roots[0])
                fits[key] = fits[key]._replace(rivals=(*fits[key].rivals, rival))
    return [tuple(fits[who, which] for which in range(len(model.equations))) for who in range(len(people))]


def _screen(equation: Equation, data: Regression, structure: Structure, occasions: np.ndarray) -> Failure | None:
    terms = np.flatnonzero(~data.redundant).tolist()
    owners = np.array([term for term in range(len(equation.terms)) for _ in range(1 + len(structure.points(term)))])
    usable, design = int(data.usable.sum()), data.design(structure)[~data.redundant[owners]]
    if usable < (needed := ROWS_PER_PARAMETER * (len(design) + len(structure.walks) + 1)):
        known = f"{equation.name!r} and all its regressors are known at {count(usable, 'occasion')}"
        message = f"{known}; its equation needs {needed}."
        return Failure(TOO_LITTLE_DATA, f"{message} Use fewer exposures, covariates, confounders or lags.")
    for name, values in [
        *((equation.names[term], data.regressors[term]) for term in terms[1:]),
        (equation.name, data.outcome),
    ]:
        if np.ptp(values[data.usable]) == 0:
            return Failure(NO_VARIATION, f"{name!r} never varies at the usable occasions. Leave it out.")
    if (in_periods := np.bincount(structure.periods(NOISE, len(occasions)), data.usable)).min() < ROWS_PER_PARAMETER:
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
        names = [equation.names[term] for term in owners if term in terms] + [equation.name]
        involved = listing(
            dict.fromkeys(repr(name) for name, weight in zip(names, vectors[:, 0], strict=True) if abs(weight) > 1e-3)
        )
        return Failure(
            NOT_IDENTIFIED,
            f"The data cannot determine {involved}: a column repeats others, or does not vary within a period. Leave "
            "it out, or drop a change point. An exposure with one value a day needs daily().",
        )
    return None
