"""Fits a tile of replications with any estimator."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.data import Diary
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation import statuses, wald
from fmtsa_jax.models.model import Model, Replications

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
Estimator = Model | Callable[[Diary], Mapping[str, Any]]


class Found(NamedTuple):
    """`message` is the first that a user's function raised."""

    names: Sequence[str]
    numbers: Float[np.ndarray, "column replication name"]
    status: Int[np.ndarray, " replication"]
    message: str = ""

    def part(self, first: int, size: int) -> "Found":
        return self._replace(numbers=self.numbers[:, first : first + size], status=self.status[first : first + size])


@runtime_checkable
class SharesBatches(Protocol):
    """A model that fits the replications of several conditions at once, with the results that each has alone."""

    def replications_together(self, diaries: Sequence[Diary], people: int, level: float) -> list[Replications]: ...


def true_name(name: str, targets: Collection[str]) -> str | None:
    """A panel's estimate for one wave or group aims at the value that all of them share, unless it has its own."""
    known = {own.casefold(): own for own in targets}
    spellings = (name, name.split(" [wave ")[0], name.split(" [group ")[0])
    return next((known[own.casefold()] for own in spellings if own.casefold() in known), None)


def estimate(
    estimator: Estimator,
    diaries: Sequence[Diary],
    people: int,
    truths: Sequence[Collection[str]],
    level: float,
    ci: str,
) -> list[Found]:
    """In each diary, each `people` consecutive people are a replication. `ci` is for models of single series."""
    found: Iterable[Found]
    if isinstance(estimator, SharesBatches):
        found = map(_of_model, estimator.replications_together(diaries, people, level))
    elif isinstance(estimator, Model):
        found = (_of_model(estimator.replications(diary, people, level, ci)) for diary in diaries)
    else:
        found = (
            _own(estimator, map(diary.select, np.reshape(diary.people, (-1, people))), list(targets), level)
            for diary, targets in zip(diaries, truths, strict=True)
        )
    return list(map(_aimed_at, found, truths))


def _of_model(replications: Replications) -> Found:
    labels, numbers, status = replications
    return Found([label.name for label in labels], np.stack([numbers[name] for name in COLUMNS]), _codes(status))


def _aimed_at(found: Found, targets: Collection[str]) -> Found:
    kept = [column for column, name in enumerate(found.names) if true_name(name, targets)]
    return found._replace(names=[found.names[column] for column in kept], numbers=found.numbers[..., kept])


def _codes(names: Iterable[str]) -> np.ndarray:
    return np.array([STATUSES.index(name) for name in names], np.int8)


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
    numbers = wald.numbers(values, errors, level)
    return Found(names, np.stack([numbers[name] for name in COLUMNS]), _codes(outcomes), message)
