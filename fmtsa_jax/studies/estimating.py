"""Fits a tile of replications with any estimator."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.data import Diary
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation import model as statuses
from fmtsa_jax.estimation import wald
from fmtsa_jax.estimation.estimates import Estimates, standard_errors
from fmtsa_jax.estimation.separate import fit_chunk
from fmtsa_jax.estimation.series import Ragged
from fmtsa_jax.models import DSEM, RICLPM, CausalModel, LaggedMLM, MultilevelVAR
from fmtsa_jax.models.panel.data import as_series
from fmtsa_jax.models.series_model import SeriesModel

# Saved tiles hold places in this list, so it may only grow at its end.
STATUSES = (
    statuses.CONVERGED,
    statuses.BOUNDARY,
    statuses.IMPROPER,
    statuses.NOT_IDENTIFIED,
    statuses.NOT_CONVERGED,
    statuses.TOO_LITTLE_DATA,
    statuses.NO_VARIATION,
    "error",
)
COLUMNS = ("estimate", "lower", "upper", "p")
Estimator = SeriesModel | RICLPM | LaggedMLM | DSEM | MultilevelVAR | CausalModel | Callable[[Diary], Mapping[str, Any]]


class Found(NamedTuple):
    """`message` is the first that a user's function raised."""

    names: Sequence[str]
    numbers: Float[np.ndarray, "column replication name"]
    status: Int[np.ndarray, " replication"]
    message: str = ""


def in_one_batch(estimator: Estimator, people: int) -> bool:
    return isinstance(estimator, RICLPM | LaggedMLM) or (
        isinstance(estimator, SeriesModel | CausalModel) and people == 1
    )


def true_name(name: str, targets: Collection[str]) -> str | None:
    """A panel's estimate for one wave or group aims at the value that all of them share, unless it has its own."""
    known, spellings = (
        {own.casefold(): own for own in targets},
        (name, name.split(" [wave ")[0], name.split(" [group ")[0]),
    )
    return next((known[own.casefold()] for own in spellings if own.casefold() in known), None)


def estimate(
    estimator: Estimator, diary: Diary, people: int, targets: Collection[str], level: float, ci: str | None
) -> Found:
    """Each `people` consecutive people are a replication. `ci` is for models of single series."""
    if isinstance(estimator, RICLPM | LaggedMLM):
        found = _panels(estimator, diary, people, level)
    elif isinstance(estimator, SeriesModel):
        found = _series(estimator, diary, people, level, ci)
    elif isinstance(estimator, CausalModel):
        found = _causal(estimator, diary, people, level)
    else:
        diaries = (diary.select(ids) for ids in np.reshape(diary.people, (-1, people)))
        found = (
            _multilevel(estimator, diaries, level)
            if isinstance(estimator, DSEM | MultilevelVAR)
            else _own(estimator, diaries, list(targets), level)
        )
    kept = [column for column, name in enumerate(found.names) if true_name(name, targets)]
    return found._replace(names=[found.names[column] for column in kept], numbers=found.numbers[..., kept])


def _codes(names: Iterable[str]) -> np.ndarray:
    return np.array([STATUSES.index(name) for name in names], np.int8)


def _wald(values: np.ndarray, errors: np.ndarray, level: float) -> np.ndarray:
    return np.stack([values, *wald.limits(values, errors, level).values(), wald.p_values(values, errors)])


def _of_estimates(labels: Sequence[Any], estimates: Estimates, level: float) -> Found:
    return Found(
        [label.name for label in labels],
        _wald(estimates.values, standard_errors(estimates.root), level),
        _codes(estimates.status),
    )


def _panels(options: RICLPM | LaggedMLM, diary: Diary, people: int, level: float) -> Found:
    panel, count = options.panel(diary), len(diary.grid.people) // people
    model, sizes = options.bind(panel.structure), np.bincount(panel.kept // people, minlength=count)
    series = replace(as_series([panel]), people=Ragged(sizes[sizes > 0] * len(panel.structure.waves)))
    everyone, estimates = Estimates.blank(model.table, sizes), fit_chunk(model, series)
    model.finish(estimates, series)
    everyone.status[:], everyone[np.flatnonzero(sizes)] = statuses.TOO_LITTLE_DATA, estimates
    return _of_estimates(model.table.labels, everyone, level)


def _series(options: SeriesModel, diary: Diary, people: int, level: float, ci: str | None) -> Found:
    """Several people are pooled, and their means are then no parameters of the replication."""
    if people == 1:
        fit = options.fit(diary, progress=False)
        numbers, rows = fit.infer(None, level=level, ci=ci), slice(None)
        values, status = np.stack([numbers[name] for name in COLUMNS]), fit.estimates.status
    else:
        replications = []
        for ids in np.reshape(diary.people, (-1, people)):
            fit = options.fit(diary.select(ids), pooled=True, progress=False)
            numbers, member = fit.infer(None, level=level, ci=ci), fit.estimates.took_part.argmax()
            replications.append(([numbers[name][member] for name in COLUMNS], fit.estimates.status[member]))
        values, status = np.stack([own for own, _ in replications], 1), np.array([own for _, own in replications])
        rows = slice(fit.model.table.personal.sum(), None)
    return Found([label.name for label in fit.model.table.labels][rows], values[..., rows], _codes(status))


def _causal(model: CausalModel, diary: Diary, people: int, level: float) -> Found:
    """A coefficient that is found to change counts with its last value."""
    if people > 1:
        raise InputError("A CausalModel is for one person, so its design needs people=1.")
    fit = model.fit(diary, progress=False)
    last = fit.coefficients(level=level).drop_duplicates(["person", "equation", "term"], keep="last")
    table = (
        last.set_index(["person", last["equation"] + ": " + last["term"]])[["estimate", "se"]]
        .astype(float)
        .unstack()
        .reindex(diary.people)
    )
    worst = np.reshape(_codes(fit.glance()["status"]), (len(table), -1)).max(1)
    return Found(
        table["estimate"].columns.tolist(), _wald(table["estimate"].to_numpy(), table["se"].to_numpy(), level), worst
    )


def _multilevel(model: DSEM | MultilevelVAR, diaries: Iterable[Diary], level: float) -> Found:
    """In the data's units, as the true values are."""
    fit = partial((model if isinstance(model, DSEM) else replace(model, scale=False)).fit, progress=False)
    rows = [
        ([label.name for label in one.model.population_labels], one.population(level), one.outcome.status)
        for one in map(fit, diaries)
    ]
    return Found(
        rows[0][0],
        np.array([[own[name] for _, own, _ in rows] for name in COLUMNS]),
        _codes(status for *_, status in rows),
    )


def _own(
    function: Callable[[Diary], Mapping[str, Any]], diaries: Iterable[Diary], names: list[str], level: float
) -> Found:
    rows, outcomes, message = [], [], ""
    for diary in diaries:
        try:
            result, status = function(diary), statuses.CONVERGED
        except Exception as error:  # a replication that fails is a result
            result, status, message = {}, "error", message or f"{type(error).__name__}: {error}"
        if (
            not isinstance(result, Mapping)
            or any(np.shape(pair) != (2,) for pair in result.values())
            or (result and not set(result) & set(names))
        ):
            raise InputError(
                f"An estimator must return (estimate, standard error) by name, as in { {names[0]: (0.3, 0.1)} }."
            )
        rows.append([result.get(name, (np.nan, np.nan)) for name in names])
        outcomes.append(status)
    values, errors = np.array(rows, float).transpose(2, 0, 1)
    return Found(names, _wald(values, errors, level), _codes(outcomes), message)
