"""What makes a person's series unusable, before the fit, and their estimates degenerate, after it."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Real

from fmtsa_jax.engine.segments import position_in_run
from fmtsa_jax.errors import listing
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.estimation.statuses import NO_VARIATION, NOT_IDENTIFIED, TOO_LITTLE_DATA, Failure, Fault
from fmtsa_jax.models.series import links
from fmtsa_jax.models.series.layout import Layout

# Shares of a column's variance: what other columns leave unexplained of a copy, and a vanished innovation variance.
_COPY, _VANISHED = 1e-10, 1e-5

Failures = Iterator[tuple[int, Failure]]


def screen(
    lags: int,
    series: Series,
    variables: Sequence[str],
    terms: Sequence[str],
    needs: Real[np.ndarray, " term"],
    pooling: str = ", or fit with pooled=True",
) -> dict[int, Failure]:
    """`needs` holds the pairs that the base, and each moderator term, require. A person's first problem is kept."""
    answered = series.any_answered
    rows, occasions = series.people.where(answered)
    answers, covariates = series.answers.take(rows, axis=1), series.covariates.take(rows, axis=1)
    failures = [
        *(_too_few_pairs(series, answered, lags, int(needs.sum()), pooling) if lags else ()),
        *_thin_variables(answers, occasions, variables, int(needs.sum())),
        *_thin_moderators(covariates, occasions, terms, needs, pooling),
        *_copies(answers, series.people.where(series.all_answered)[1], variables, "variables"),
        *_copies(covariates, occasions, terms, "moderators"),
    ]
    return dict(reversed(failures))


def degenerate_covariances(layout: Layout, internal: np.ndarray, series: Series, advice: str) -> list[Fault]:
    """Of errors that may correlate, and of the innovations, to which the `advice` applies."""
    indices = [
        layout.index[name]
        for name, block in layout.blocks.items()
        if block.bounded and np.tril(block.places + 1, -1).any()
    ]
    least = (np.linalg.eigvalsh(np.nan_to_num(internal[:, index] * (index >= 0)))[None, :, 0] for index in indices)
    faults = [
        Fault(own < -1e-4, ["The errors' correlation would exceed 1. Let fewer errors be correlated."]) for own in least
    ]
    return faults + ([_vanished_innovations(layout, internal, series, advice)] if "innovation" in layout.index else [])


def _vanished_innovations(layout: Layout, internal: np.ndarray, series: Series, advice: str) -> Fault:
    """Finds innovation covariances that are singular or indefinite at some occasion of the grid."""
    acting, index = list(layout.acting["innovation"]), layout.index["innovation"]
    grid = internal.reshape(len(internal), *layout.present.shape)[:, :, index] * (index >= 0)
    covariates = series.covariates[acting]
    if len(acting) == 1 and (layout.link == "linear" or len(index) <= 2):  # the worst case is at an extreme
        ends = [series.people.reduce(how, covariates, 0) for how in (np.minimum, np.maximum)]
        covariates, groups = np.stack(ends, -1).reshape(1, -1), Ragged(np.full(len(series), 2))
    else:
        rows, groups = series.people.where(series.begins | (covariates != np.roll(covariates, 1, 1)).any(0))
        covariates = covariates[:, rows]
    terms = groups.spread(np.moveaxis(grid[:, [0, *(k + 1 for k in acting)]], 0, -1))
    cov = links.covariance(layout.link, terms[0] + (terms[1:] * covariates[:, None, None]).sum(0))
    messages = [
        f"The innovation variance of {layout.cells[cell].outcome!r}, given the other variables, "
        f"goes to zero{' at some occasions' * bool(acting)}. {advice}"
        for cell in index.diagonal()
    ]
    return Fault(groups.total(~(links.unexplained(cov) > _VANISHED)) > 0, messages)


def _too_few_pairs(
    series: Series, answered: Bool[np.ndarray, " row"], lags: int, needed: int, pooling: str
) -> Failures:
    position = position_in_run(series.begins)
    pairs = np.array(
        [series.people.total(answered & np.roll(answered, lag) & (position >= lag)) for lag in range(1, lags + 1)]
    )
    for person in np.flatnonzero(pairs.min(0) < needed).tolist():
        lag = pairs[:, person].argmin() + 1
        kind = "adjacent answered occasions" if lag == 1 else f"answered occasions {lag} steps apart"
        message = f"There are {pairs[lag - 1, person]} usable pairs of {kind}; this model needs at least {needed}."
        yield person, Failure(TOO_LITTLE_DATA, f"{message} Use fewer variables, lags or moderators{pooling}.")


def _thin_variables(answers: np.ndarray, occasions: Ragged, variables: Sequence[str], needed: int) -> Failures:
    counts = occasions.total(~np.isnan(answers))
    low, high = (occasions.reduce(how, answers, np.nan) for how in (np.fmin, np.fmax))
    for item, person in zip(*np.nonzero(counts < needed), strict=True):
        message = f"{variables[item]!r} has {counts[item, person]} answers; this model needs at least {needed}."
        yield person, Failure(TOO_LITTLE_DATA, f"{message} Leave that variable out.")
    for item, person in zip(*np.nonzero(low == high), strict=True):
        message = f"{variables[item]!r} is always {low[item, person]:g}, so there is nothing to explain."
        yield person, Failure(NO_VARIATION, f"{message} Leave that variable out.")


def _thin_moderators(
    covariates: np.ndarray, occasions: Ragged, terms: Sequence[str], needs: np.ndarray, pooling: str
) -> Failures:
    low, high = (occasions.reduce(how, covariates, np.nan) for how in (np.minimum, np.maximum))
    for term, person in zip(*np.nonzero(~(high - low > 1e-12 * abs(high))), strict=True):
        state = "has no values" if np.isnan(low[term, person]) else "never varies at the answered occasions"
        message = f"The moderator {terms[term]!r} {state}, so its effects cannot be estimated."
        yield person, Failure(NO_VARIATION, f"{message} Leave it out{pooling}.")
    rarest = np.minimum(*(occasions.total(covariates != occasions.spread(end)) for end in (low, high)))
    for term, person in zip(*np.nonzero(rarest < needs[1:, None]), strict=True):
        found = (
            f"The moderator {terms[term]!r} leaves its usual value at only {rarest[term, person]} answered occasions"
        )
        message = f"{found}; its effects need at least {needs[1 + term]}. Moderate fewer parameters{pooling}."
        yield person, Failure(TOO_LITTLE_DATA, message)


def _copies(values: np.ndarray, groups: Ragged, names: Sequence[str], kind: str) -> Failures:
    """Columns that are exact linear functions of each other on the complete rows, which `groups` counts."""
    if len(values) < 2:
        return
    values = values.compress(~np.isnan(values).any(0) | (groups.counts.sum() == values.shape[1]), axis=1)
    cov = np.nan_to_num(groups.gram(values - groups.spread(groups.total(values) / np.maximum(groups.counts, 1))))
    sd = np.sqrt(cov.diagonal(axis1=1, axis2=2))[..., None]
    usable = (groups.counts > 2 * len(values)) & (sd > 0).all((1, 2))
    eigenvalues, vectors = np.linalg.eigh((cov / sd / sd.mT)[usable])
    for person, weights in zip(
        np.flatnonzero(usable)[eigenvalues[:, 0] < _COPY], vectors[eigenvalues[:, 0] < _COPY, :, 0], strict=True
    ):
        aside = " If they are levels of one moderator, its first level never occurs here." * (kind == "moderators")
        involved = listing(repr(name) for name, weight in zip(names, weights, strict=True) if abs(weight) > 1e-3)
        message = f"One of the {kind} {involved} is a copy or a sum of the rest. Leave it out.{aside}"
        yield person, Failure(NOT_IDENTIFIED, message)
