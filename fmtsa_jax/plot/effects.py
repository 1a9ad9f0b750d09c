"""Estimates with their intervals: many effects of one person, or one effect of many people."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fmtsa_jax.drawing.shapes import BLUE, ORANGE
from fmtsa_jax.errors import InputError
from fmtsa_jax.plot.style import GREY, chosen_people, styled, whose
from fmtsa_jax.results import Fit

_MOST_NAMED_PEOPLE = 40
_ROWS_PER_PANEL = 40


@styled
def coefficients(
    fit: Fit, person: Any = None, *, standardised: bool = True, level: float = 0.95, **intervals: Any
) -> np.ndarray:
    """One person's moderation effects, or a pooled fit's; without moderators, the lagged effects and loadings."""
    people, labels = chosen_people(fit, person, several=fit.pooled), fit.model.table.labels
    slopes, standardised = fit.model.table.is_slope, standardised and bool(fit.model.nodes)
    rows = np.flatnonzero(
        slopes if slopes.any() else [label.block in ("lag", "loading") or not fit.model.nodes for label in labels]
    )
    table = pd.DataFrame(
        {
            name: values[people[0], rows]
            for name, values in fit.parameters(standardised, level=level, **intervals).items()
        }
    )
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
    figure.supxlabel(f"{'Standardised' if standardised else 'Raw'} estimate{_interval_words(table, level)}", size=9)
    if name := whose(fit, people):
        figure.suptitle(name)
    return axes


@styled
def effect(
    fit: Fit, name: str, *, standardised: bool = False, level: float = 0.95, ax: Axes | None = None, **intervals: Any
) -> Axes:
    """One parameter, such as `"alone: down -> cheerful"`, across people, in order of size."""
    people, rows = chosen_people(fit, None, several=True), fit.model.rows(name)
    if len(rows) > 1:
        raise InputError(
            f"{name!r} stands for {len(rows)} parameters. Name one, such as {fit.model.table.labels[rows[0]].name!r}."
        )
    if fit.pooled and not fit.model.table.personal[rows[0]]:
        raise InputError(f"In a pooled fit, {name!r} is the same for everyone. Use fm.plot.coefficients.")
    numbers = fit.parameters(standardised, level=level, **intervals)
    table = pd.DataFrame(
        {column: values[people, rows[0]] for column, values in numbers.items()}, fit.sample.people[people]
    ).sort_values("estimate")
    ax = ax or plt.subplots(figsize=(7, 3.6), layout="constrained")[1]
    _intervals(ax, table, sideways=False)
    median = ax.axhline(table["estimate"].median(), color="black", linewidth=0.8, linestyle=":", label="Median")
    ax.legend(handles=[median], loc="upper left")
    named = len(table) <= _MOST_NAMED_PEOPLE
    texts = table.index.astype(str) if named else pd.Index([], dtype="str")
    ax.set_xticks(range(len(texts)), texts, rotation=90 * bool(named and texts.str.len().max() * len(texts) > 60))
    ax.set_xlabel(f"{len(table):,} of {len(fit.sample.people):,} people, in order of their estimate")
    ax.set_ylabel(f"{'Standardised' if standardised else 'Raw'} estimate{_interval_words(table, level)}")
    ax.set_title(fit.model.table.labels[rows[0]].name)
    return ax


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
