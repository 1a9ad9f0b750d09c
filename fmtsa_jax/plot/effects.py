"""Estimates with their intervals: many effects of one person, or one effect of many people."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fmtsa_jax.arguments import checked
from fmtsa_jax.drawing.shapes import BLUE, ORANGE
from fmtsa_jax.errors import InputError
from fmtsa_jax.models.naming import Names
from fmtsa_jax.plot.style import GREY, chosen_people, fitted_person, styled, whose
from fmtsa_jax.results import Fit
from fmtsa_jax.results.fit import require_fit
from fmtsa_jax.results.multilevel import MultilevelFit

_MOST_NAMED_PEOPLE = 40
_ROWS_PER_PANEL = 40


@checked
@styled
def coefficients(
    fit: Fit | MultilevelFit,
    person: Any = None,
    *,
    standardised: bool | None = None,
    level: float = 0.95,
    **intervals: Any,
) -> np.ndarray:
    """One person's moderation effects, or the population's; without moderators, the lagged effects and loadings.

    They are standardised by default, except in a multilevel fit.
    """
    if isinstance(fit, MultilevelFit):
        _refuse_standardised(standardised)
        who, standardised = fitted_person(fit, person), False
        labels = fit.model.population_labels if who is None else fit.model.person_labels
        table = pd.DataFrame(
            fit.population(level) if who is None else _own_numbers(fit, level, np.s_[np.searchsorted(fit.fitted, who)])
        )
        caption = "The population" if who is None else f"Person {fit.sample.people[who]}, shrunken"
    else:
        people, labels = chosen_people(fit, person, several=require_fit(fit).pooled), fit.model.table.labels
        standardised, caption = standardised is not False and bool(fit.model.nodes), whose(fit, people)
        table = pd.DataFrame(
            {name: values[people[0]] for name, values in fit.parameters(standardised, level=level, **intervals).items()}
        )
    slopes = [label.moderator is not None and not label.block.startswith("sd_") for label in labels]
    rows = np.flatnonzero(
        slopes
        if any(slopes)
        else [label.block in ("lag", "loading", "slope") or not fit.model.nodes for label in labels]
    ).tolist()
    if not len(rows):
        raise InputError("No lagged or moderation effect differs between people. Leave person= out.")
    table = table.iloc[rows]
    table = table.assign(
        name=[labels[row]._replace(moderator=None).name for row in rows],
        term=[labels[row].moderator or "" for row in rows],
    )
    panels = [
        (term, part.iloc[piece])
        for term, part in table.groupby("term", sort=False)
        for piece in np.array_split(np.arange(len(part)), -(-len(part) // _ROWS_PER_PANEL))
    ]
    columns, tallest = min(3, len(panels)), max(len(part) for _, part in panels)
    lines = -(-len(panels) // columns)
    size = columns * (2.6 + 0.07 * table["name"].str.len().max()), lines * (0.7 + 0.2 * tallest) + 0.5
    figure, axes = plt.subplots(lines, columns, figsize=size, sharex=standardised, squeeze=False, layout="constrained")
    for panel, (term, part) in zip(axes.flat, panels, strict=False):
        _intervals(panel, part, sideways=True)
        panel.set_yticks(range(len(part)), part["name"])
        panel.set(ylim=(tallest - 0.5, -0.5), title=f"Change with {term}" if term else "Estimates")
        panel.tick_params(labelbottom=True)
    for unused in axes.flat[len(panels) :]:
        unused.set_axis_off()
    figure.supxlabel(f"{_scale_name(fit, standardised)} estimate{_interval_words(table, level)}", size=9)
    if caption:
        figure.suptitle(caption)
    return axes


@checked
@styled
def effect(
    fit: Fit | MultilevelFit,
    name: str,
    *,
    standardised: bool = False,
    level: float = 0.95,
    ax: Axes | None = None,
    **intervals: Any,
) -> Axes:
    """One parameter, such as `"alone: down -> cheerful"`, across people, in order of size."""
    table, title = _across_people(fit, name, standardised, level, intervals)
    ax = ax or plt.subplots(figsize=(7, 3.6), layout="constrained")[1]
    _intervals(ax, table, sideways=False)
    median = ax.axhline(table["estimate"].median(), color="black", linewidth=0.8, linestyle=":", label="Median")
    ax.legend(handles=[median], loc="upper left")
    named = len(table) <= _MOST_NAMED_PEOPLE
    texts = table.index.astype(str) if named else pd.Index([], dtype="str")
    ax.set_xticks(range(len(texts)), texts, rotation=90 * bool(named and texts.str.len().max() * len(texts) > 60))
    ax.set_xlabel(f"{len(table):,} of {len(fit.sample.people):,} people, in order of their estimate")
    ax.set_ylabel(f"{_scale_name(fit, standardised)} estimate{_interval_words(table, level)}")
    ax.set_title(title)
    return ax


def _across_people(
    fit: Fit | MultilevelFit, name: str, standardised: bool, level: float, intervals: dict[str, Any]
) -> tuple[pd.DataFrame, str]:
    if isinstance(fit, MultilevelFit):
        _refuse_standardised(standardised)
        fit.require_estimates()
        people, labels = fit.fitted, fit.model.person_labels
        if not {
            fit.model.population_labels[row] for row in Names(fit.model.population_labels, fit.sample.moderators)[name]
        } & set(labels):
            raise InputError(f"{name!r} is the same for everyone. Use fm.plot.coefficients.")
        row = _one_row(name, Names(labels, fit.sample.moderators)[name], labels)
        numbers = _own_numbers(fit, level, np.s_[:, row])
    else:
        people, labels = chosen_people(fit, None, several=True), fit.model.table.labels
        row = _one_row(name, fit.model.rows(name), labels)
        if fit.pooled and not fit.model.table.personal[row]:
            raise InputError(f"In a pooled fit, {name!r} is the same for everyone. Use fm.plot.coefficients.")
        numbers = {
            column: values[people, row]
            for column, values in fit.parameters(standardised, level=level, **intervals).items()
        }
    return pd.DataFrame(numbers, fit.sample.people[people]).sort_values("estimate"), labels[row].name


def _one_row(name: str, rows: list[int], labels: Any) -> int:
    if len(rows) > 1:
        raise InputError(f"{name!r} stands for {len(rows)} parameters. Name one, such as {labels[rows[0]].name!r}.")
    return rows[0]


def _own_numbers(fit: MultilevelFit, level: float, where: Any) -> dict[str, np.ndarray]:
    return {name: values[where] for name, values in fit.person_numbers(level).items()}


def _refuse_standardised(standardised: bool | None) -> None:
    if standardised:
        raise InputError("A multilevel fit's standardised effects are in fit.at and fm.plot.network.")


def _scale_name(fit: Fit | MultilevelFit, standardised: bool) -> str:
    return (
        "Standardised"
        if standardised
        else fit.model.scale_name.capitalize()
        if isinstance(fit, MultilevelFit)
        else "Raw"
    )


def _intervals(axes: Axes, table: pd.DataFrame, sideways: bool) -> None:
    """Filled and coloured where the interval excludes zero, so that the difference survives grey print."""
    places, thin = np.arange(len(table)), len(table) > 60
    unsure = table["lower"].isna()
    colours = np.select(
        [
            (table["lower"] > 0) | unsure & (table["estimate"] > 0),
            (table["upper"] < 0) | unsure & (table["estimate"] < 0),
        ],
        [BLUE, ORANGE],
        GREY,
    )
    (axes.axvline if sideways else axes.axhline)(0, color="black", linewidth=0.6)
    (axes.hlines if sideways else axes.vlines)(
        places, table["lower"], table["upper"], colors=list(colours), linewidth=0.7 if thin else 1.3
    )
    x, y = (table["estimate"], places) if sideways else (places, table["estimate"])
    axes.scatter(
        x,
        y,
        s=6 if thin else 20,
        facecolors=np.where(colours == GREY, "white", colours),
        edgecolors=list(colours),
        linewidths=0.8,
        zorder=3,
    )


def _interval_words(table: pd.DataFrame, level: float) -> str:
    return f" and {level:.0%} interval" if table["lower"].notna().any() else ""
