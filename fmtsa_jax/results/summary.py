"""A fit in words and small tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fmtsa_jax.errors import listing
from fmtsa_jax.estimation.delta import plug_in
from fmtsa_jax.estimation.model import CONVERGED
from fmtsa_jax.results.findings import Findings
from fmtsa_jax.results.inference import Method
from fmtsa_jax.text import Block, Heading, Summary, count, number, p_value

if TYPE_CHECKING:
    from fmtsa_jax.results.fit import Fit

_LEGEND = "a -> b is the effect of a on b at the next occasion; a <-> b is an innovation (co)variance."
_MOST_FAILURES = 10
# Normal deviates. One series holds little evidence on measurement error, so the bar is low; many hold plenty.
_NOISE_IN_ONE, _NOISE_IN_MANY = 1.25, 2.0
INTERVALS = {
    "calibrated": "calibrated intervals and p-values",
    "wald": "Wald intervals from the observed information",
    "sandwich": "Wald intervals from the sandwich covariance",
    "profile": "profile-likelihood intervals",
    "bootstrap": "percentile intervals from a parametric bootstrap",
}


def of_fit(fit: "Fit", intervals: dict[str, Any]) -> Summary:
    method = Method.of(intervals, fit.default_ci)
    blocks: list[Block] = [fit.model.description, outcome(fit)]
    if sentences := (findings := Findings(fit, method.level)).sentences():
        blocks += [Heading("Findings"), *sentences, *[findings.rule()] * fit.calibrated.available]
    if found := problems(fit):
        blocks += [Heading("Problems"), *found]
    blocks += [Heading("Data"), *fit.sample.notes]
    if len(fit.estimates.fitted):
        if (table := outside_network(fit, intervals)) is not None:
            blocks += [Heading("Measurement" if fit.model.nodes else "Parameters"), table]
        blocks += [*(_networks(fit, fit.estimates.fitted) if fit.model.nodes else ()), *moderation(fit, intervals)]
        blocks += [f"The tables show {INTERVALS[method.ci]}."] * (fit.selection is None)
    return Summary.of(blocks)


def problems(fit: "Fit") -> list[str]:
    """Failed fits, too little data for calibrated answers, and what no interval can mend."""
    return [*failures(fit.glance()), *_measurement_error(fit)]


def _measurement_error(fit: "Fit") -> Iterator[str]:
    people = fit.estimates.fitted[: 1 if fit.pooled else None]
    if not fit.calibrated.available or fit.selection is not None or not len(people):
        return
    signs = fit.calibrated.noise()[people]
    people, signs = people[np.isfinite(signs)], signs[np.isfinite(signs)]
    clear = signs > _NOISE_IN_ONE
    if len(people) == 1 and clear.all():
        who = ""
    elif len(people) > 1 and signs.sum() / np.sqrt(len(signs)) > _NOISE_IN_MANY and clear.any():
        names = listing(fit.sample.people[people[clear]])
        who = f" The sign is clear in {clear.sum():,} of {len(people):,} people ({names})."
    else:
        return
    yield (
        "Measurement error is likely: answers remember more of their past than the lags explain. It makes lagged "
        f"effects too small, which no interval can mend.{who} Model it with measurement_error=True. "
        "A level that wanders slowly gives the same sign."
    )


def outside_network(fit: "Fit", intervals: dict[str, Any], person: int | None = None) -> pd.DataFrame | None:
    """The base values that are not about the nodes: one person's with intervals, or everyone's quartiles."""
    labels, people = fit.model.table.labels, fit.estimates.fitted if person is None else [person]
    if not (
        rows := [
            row for row, label in enumerate(labels) if label.moderator is None and label.outcome not in fit.model.nodes
        ]
    ):
        return None
    if len(people) == 1 or fit.pooled:
        numbers = fit.infer(None, **intervals)
        columns = {name: np.median(numbers[name][people][:, rows], 0) for name in ("estimate", "se", "lower", "upper")}
    else:
        columns = _quartiles(fit.estimates.values[people][:, rows])
    return pd.DataFrame(columns, [labels[row].name for row in rows]).map(number)


def _quartiles(values: np.ndarray) -> dict[str, np.ndarray]:
    return dict(
        zip(["median", "lower quartile", "upper quartile"], np.quantile(values, [0.5, 0.25, 0.75], axis=0), strict=True)
    )


def moderation(fit: "Fit", intervals: dict[str, Any]) -> Iterator[Block]:
    return _slopes(fit, intervals) if fit.selection is None else _selected(fit, fit.selection.selected)


def outcome(fit: "Fit") -> str:
    fits, people = fit.glance(), len(fit.sample.people)
    occasions = count(int(fit.estimates.n_obs.sum()), "answered occasion")
    if people > 1 and not fit.pooled:
        return f"{(fits['status'] == CONVERGED).sum():,} of {people:,} people converged; {occasions} in all."
    first = fits.iloc[0]
    who = f"Pooled over {count(int(fit.estimates.took_part.sum()), 'person', 'people')}; " if fit.pooled else ""
    criteria = f"; -2 log L {-2 * first['loglik']:.2f}, AIC {first['aic']:.2f}, BIC {first['bic']:.2f}"
    size = f"{who}{occasions}, {count(first['n_params'], 'parameter')}"
    return f"{size}: {first['status']}{criteria if np.isfinite(first['loglik']) else ''}."


def failures(fits: pd.DataFrame, everyone: str = "Pooled fit") -> Iterator[str]:
    failed = fits[(fits["status"] != CONVERGED) | (fits["message"] != "")].groupby(["status", "message"], sort=False)[
        "person"
    ]
    for shown, ((status, message), people) in enumerate(failed):
        if shown == _MOST_FAILURES:
            yield f"There are {failed.ngroups - shown:,} more; fit.glance() and fits.csv list them all."
            return
        who = everyone if people.isna().any() else f"{'Person' if len(people) == 1 else 'People'} {listing(people, 10)}"
        yield f"{who}{f' ({status})' * (status != CONVERGED)}: {message}"


def _networks(fit: "Fit", fitted: np.ndarray) -> Iterator[Block]:
    """Base values may lie outside the data, so the network is shown where the moderators are."""
    scenarios = [fit.scenarios.typical(moderator, fitted) for moderator in fit.sample.moderators or [None]]
    yield Heading(
        "Network"
        if len(fitted) == 1
        else "Network (means: median over people)"
        if fit.pooled
        else "Network (median over people)"
    )
    yield _LEGEND + " Other moderators stand at their mean." * (len(scenarios) > 1)
    for scenario in scenarios:
        networks = {name: fit.model.quantities("network", covariates) for name, covariates in scenario.items()}
        medians = {
            name: pd.DataFrame(plug_in(network, fit.estimates)).median().to_numpy()
            for name, network in networks.items()
        }
        yield pd.DataFrame(medians, [label.name for label in next(iter(networks.values())).labels]).map(number)


def _selected(fit: "Fit", chosen: np.ndarray) -> Iterator[Block]:
    table = fit.model.table
    values = pd.DataFrame(
        np.where(chosen, fit.estimates.values[:, table.leaders], np.nan),
        columns=[table.labels[row].name for row in table.leaders],
    )
    values = values.dropna(axis=1, how="all")
    yield Heading("Selected moderation: change per unit of the moderator")
    yield (
        "No effect was selected."
        if values.empty
        else "There are no intervals or p-values, as the usual ones do not hold after selection."
    )
    if not values.empty:
        shown = pd.DataFrame({"people": values.count(), "median": values.median().map(number)}).sort_values(
            "people", ascending=False, kind="stable"
        )
        yield shown if len(values) > 1 else shown[["median"]].set_axis(["estimate"], axis=1)


def _slopes(fit: "Fit", intervals: dict[str, Any]) -> Iterator[Block]:
    labels = fit.model.table.labels
    rows = [row for row, label in enumerate(labels) if label.moderator is not None]
    if not rows:
        return
    people = fit.estimates.fitted[: 1 if fit.pooled else None]
    numbers = {name: column[people][:, rows] for name, column in fit.infer(None, **intervals).items()}
    values, p = numbers["estimate"], numbers["p"]
    yield Heading("Moderation: change per unit of the moderator")
    if len(people) == 1:
        titles = {
            "estimate": "estimate",
            "se": "se",
            "lower": f"{intervals.get('level', 0.95):.0%} lower",
            "upper": "upper",
        }
        columns = {title: numbers[name][0] for name, title in titles.items()}
        extra = {"p": [p_value(value) for value in p[0]]}
    else:
        yield f"Over {len(people):,} people. The last two columns count people with p < .05, without adjustment."
        columns = _quartiles(values)
        extra = {name: ((p < 0.05) & (sign * values > 0)).sum(0) for name, sign in [("negative", -1), ("positive", 1)]}
    yield pd.DataFrame(columns, [labels[row].name for row in rows]).map(number).assign(**extra)
