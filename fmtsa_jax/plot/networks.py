"""Temporal and innovation networks, side by side across a moderator's values."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, PathPatch, Polygon
from matplotlib.path import Path

from fmtsa_jax.arguments import checked
from fmtsa_jax.drawing import shapes
from fmtsa_jax.drawing.networks import Networks, Row
from fmtsa_jax.plot.style import chosen_people, styled
from fmtsa_jax.results.fit import Fit

_POINTS_PER_INCH = 72
_LINE = 12


@checked
@styled
def network(
    fit: Fit,
    person: Any = None,
    *,
    moderator: str | None = None,
    at: Sequence[Mapping[str, Any]] | None = None,
    lag: int = 1,
    standardised: bool = False,
    level: float = 0.95,
    ci: str | None = None,
) -> np.ndarray:
    """A row of temporal networks over a row of innovation networks, with a column for each value of a moderator.

    A multilevel fit has temporal, contemporaneous and between-person networks instead.

    Args:
        person: By default, the median over everyone, or a multilevel fit's population.
        moderator: By default the first; the others stand at their mean.
        at: Moderator values to show instead, such as `[{"sleep": 40}, {"sleep": 80}]`.
        standardised: Whether to write lagged effects in the process's own SDs, as `fit.at` gives them.
        ci: The kind of interval that makes an edge solid, as in `fit.at`.
    """
    codes = chosen_people(fit, person, several=True)
    networks = Networks(fit, fit.method(ci=ci, level=level), moderator, at, lag, standardised)
    return grid(
        networks.nodes, networks.rows(codes), ". ".join(filter(None, [fit.whose(codes), networks.legend(codes)]))
    )


def grid(names: Sequence[str], rows: Sequence[Row], legend: str) -> np.ndarray:
    layout = shapes.Layout(names)
    size, columns = layout.high - layout.low, max(len(row.titles) for row in rows)
    titles = [[textwrap.fill(title, int(size.real / 5.6)) for title in row.titles] for row in rows]
    width = max(size.real * columns, 380)
    legend = textwrap.fill(legend, int(width / 4.4))
    above = _LINE * (2 + bool(rows[0].heading) + max(title.count("\n") for own in titles for title in own))
    below = _LINE * (2 + legend.count("\n"))
    height = len(rows) * (size.imag + above) + below

    # One unit of a picture is one point of the figure, so that text fits where the layout left room for it.
    figure = plt.figure(figsize=(width / _POINTS_PER_INCH, height / _POINTS_PER_INCH))
    axes = np.empty((len(rows), columns), object)
    for row, (heading, _, pictures) in enumerate(layout.draw(rows)):
        bottom = height - (1 + row) * (size.imag + above)
        figure.text(0.5, (bottom + size.imag + above - 6) / height, heading, ha="center", va="top", weight="bold")
        for column, (title, picture) in enumerate(zip(titles[row], pictures, strict=True)):
            left = width / 2 + (column - len(pictures) / 2) * size.real
            axes[row, column] = figure.add_axes((left / width, bottom / height, size.real / width, size.imag / height))
            axes[row, column].set(xlim=(layout.low.real, layout.high.real), ylim=(layout.low.imag, layout.high.imag))
            axes[row, column].set_title(title, pad=2, size=9)
            _draw(axes[row, column], picture)
    figure.text(0.5, 6 / height, legend, ha="center", va="bottom", size=7.5, color="#555555")
    return axes


def _draw(axes: Axes, picture: shapes.Picture) -> None:
    axes.set_axis_off()
    for edge in reversed(picture.edges):
        look: dict[str, Any] = {"color": edge.colour, "alpha": 1 if edge.clear else 0.6}
        curve = Path(_xy(edge.curve), [Path.MOVETO, *[Path.CURVE4] * 3])
        axes.add_patch(
            PathPatch(curve, fill=False, linewidth=edge.width, linestyle="-" if edge.clear else "--", **look)
        )
        if edge.head is not None:
            axes.add_patch(Polygon(_xy(edge.head), linewidth=0, **look))
    for x, y in _xy(picture.nodes):
        axes.add_patch(Circle((x, y), shapes.NODE_RADIUS, facecolor=shapes.PAPER, edgecolor=shapes.INK, linewidth=0.8))
    backing = {"boxstyle": "round,pad=0.12", "facecolor": "white", "linewidth": 0}
    for labels, box in [(picture.labels, None), (picture.weights, backing)]:
        for label in labels:
            position = label.position.real, label.position.imag
            axes.text(
                *position,
                "\n".join(label.lines),
                size=label.size,
                color=label.colour,
                ha="center",
                va="center",
                bbox=box,
            )


def _xy(points: np.ndarray) -> np.ndarray:
    return np.c_[points.real, points.imag]
