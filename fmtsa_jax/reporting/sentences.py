"""Findings and methods in plain words. A moderator is never said to cause anything."""

from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.results import Fit
from fmtsa_jax.text import count, number

_MOST_FINDINGS = 12
_INTERVALS = {
    "wald": "Wald intervals from the observed information",
    "sandwich": "Wald intervals from the sandwich covariance",
    "profile": "profile-likelihood intervals",
    "bootstrap": "percentile intervals from a parametric bootstrap",
}


class Slopes(NamedTuple):
    """The moderation effects, as arrays (person, effect). `found` marks those worth a sentence."""

    labels: list[Label]
    numbers: dict[str, np.ndarray]
    found: np.ndarray


def of_one(fit: Fit, slopes: Slopes, person: int, level: float) -> list[str]:
    estimate, lower, upper, p = (slopes.numbers[name][person] for name in ("estimate", "lower", "upper", "p"))
    sentences = []
    for row in sorted(np.flatnonzero(slopes.found[person]), key=lambda row: np.nan_to_num(p[row])):
        interval = f"; {level:.0%} interval {number(lower[row])} to {number(upper[row])}" * bool(
            np.isfinite(lower[row])
        )
        sentences.append(
            f"{_association(fit, slopes.labels[row], estimate[row] > 0)} (slope {number(estimate[row])}{interval})."
        )
    return _shortened(fit, sentences)


def of_many(fit: Fit, slopes: Slopes) -> list[str]:
    rising, falling = ((slopes.found & (sign * slopes.numbers["estimate"] > 0)).sum(0) for sign in (1, -1))
    people, sentences = len(fit.estimates.fitted), []
    for row in np.argsort(-(rising + falling), kind="stable")[: np.count_nonzero(rising + falling)]:
        fewer, more = sorted([rising[row], falling[row]])
        reverse = f", and with the reverse in {fewer:,}" * bool(fewer)
        sentences.append(
            f"{_association(fit, slopes.labels[row], rising[row] >= falling[row])} in {more:,} of {people:,} "
            f"people{reverse}."
        )
    return _shortened(fit, sentences)


def methods(fit: Fit, ci: str, level: float, test: str | None) -> str:
    sharing = (
        "All people shared the parameters, except their means."
        if fit.pooled
        else "Each person was fitted separately." * (len(fit.sample.people) > 1)
    )
    sentences = [
        fit.model.methods(),
        sharing,
        f"Estimation was by maximum likelihood with the Kalman filter (fmtsa_jax {version('fmtsa_jax')}), which uses "
        "every answer and assumes that skipped ones are missing at random.",
        *fit.sample.method_notes,
    ]
    if fit.selection is None:
        sentences.append(
            f"Parameters have {level:.0%} "
            f"{_INTERVALS[ci]}{'; values of the networks have Wald intervals' * bool(fit.model.nodes)}."
        )
    if test is not None:
        name = {"lr": "likelihood-ratio tests", "wald": "Wald tests", "D1": "D1 tests"}[test]
        sentences.append(
            "Single effects were tested by Wald tests with Holm's adjustment within each fit, and blocks of effects "
            f"by {name}."
        )
    return " ".join(filter(None, sentences))


def _shortened(fit: Fit, sentences: list[str]) -> list[str]:
    if not sentences:
        how = "was selected" if fit.selection is not None else "stands out after adjusting for the number of tests"
        return [
            f"No single moderation effect {how}. That does not show that there is none."
            if fit.model.terms
            else "The model has no moderator."
        ]
    rest = len(sentences) - _MOST_FINDINGS
    return sentences[:_MOST_FINDINGS] + [f"The tables hold {count(rest, 'further effect')}."] * (rest > 0)


def _association(fit: Fit, label: Label, rises: bool) -> str:
    moderator = next(one for one in fit.sample.moderators if label.moderator in one.terms)
    if moderator.kind == "continuous":
        subject = f"Higher {moderator.name}"
    else:
        levels = [f"{level:g}" if isinstance(level, float) else level for level in moderator.levels]
        subject = (
            f"{moderator.name} = {levels[1 + moderator.terms.index(str(label.moderator))]}, compared with {levels[0]},"
        )
    to, of = label.outcome, label.predictor
    height, direction = ("a higher", "a more positive") if rises else ("a lower", "a more negative")
    if label.block == "lag":
        later = "at the next occasion" if label.lag == 1 else f"{label.lag} occasions later"
        change = (
            f"{height} carry-over of {to} to itself {later}"
            if to == of
            else f"{direction} relation between {of} and {to} {later}"
        )
    elif label.block.startswith("innovation"):
        change = (
            f"{'larger' if rises else 'smaller'} unpredicted fluctuations in {to}"
            if to == of
            else f"{direction} relation between the unpredicted parts of {of} and {to}"
        )
    else:
        change = f"{height} {label.block} of {to}"
    return f"{subject} is associated with {change}"


def software() -> str:
    return f"The software was fmtsa_jax {version('fmtsa_jax')}."
