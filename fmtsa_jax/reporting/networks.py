"""What the report of a network fit shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.data.description import attendance
from fmtsa_jax.drawing import shapes
from fmtsa_jax.drawing.networks import Networks
from fmtsa_jax.reporting import sentences
from fmtsa_jax.reporting.tables import Table
from fmtsa_jax.results import Fit, summary
from fmtsa_jax.results.findings import Findings
from fmtsa_jax.results.inference import Method
from fmtsa_jax.text import count, number, p_value

MOST_PEOPLE = 250
_ALPHA = 0.05


class NetworkPage:
    """Everything is computed for everyone at once; the template then asks for one person at a time."""

    template = "networks.html"

    def __init__(self, fit: Fit, people: Sequence[Any] | None, intervals: dict[str, Any]) -> None:
        sample, table = fit.sample, fit.model.table
        self.fit, self.fitted, self.level = fit, fit.estimates.fitted, intervals.get("level", 0.95)
        self.intervals, ci = intervals, Method.of(intervals, fit.default_ci).ci
        self.title = "Moderated networks" if tuple(fit.model.nodes) == fit.model.variables else "Latent dynamics"
        self.single = fit.pooled or len(sample.people) == 1
        listed = range(min(MOST_PEOPLE, len(sample.people))) if people is None else sample.indices(people)
        self.listed = [] if self.single else list(listed)
        self.outcome, self.problems = summary.outcome(fit), summary.problems(fit)
        self.totals, ranges = attendance(sample.overview.attendance)
        self.ranges = (
            Table.of(ranges.rename(index=lambda name: name.replace("_", " "))) if len(sample.people) > 1 else None
        )

        self.findings, rows = Findings(fit, self.level), np.flatnonzero(table.is_slope)
        adjusted = np.full(fit.estimates.values.shape, np.nan)
        adjusted[:, self.findings.rows] = self.findings.adjusted
        numbers = fit.parameters(False, **intervals) | {"adjusted": adjusted}
        self.slopes = [table.labels[row].name for row in rows]
        self._numbers = {name: values[:, rows] for name, values in numbers.items()}

        usable = len(self.fitted) > 0
        self.layout = shapes.Layout(tuple(fit.model.nodes) or fit.model.variables)
        names: list[str | None] = [moderator.name for moderator in sample.moderators]
        self.networks = [
            Networks(fit, name, level=self.level, ci="wald" if ci == "wald" else None)
            for name in names or [None]
            if usable and fit.model.nodes
        ]
        self.tests = fit.test() if usable and fit.selection is None and fit.calibrated.sets else None
        self.diagnostics = fit.diagnostics() if usable and sample.has_data else None
        self.methods = sentences.methods(fit, ci, self.level)

    def badge(self, person: int) -> str:
        estimates = self.fit.estimates
        found = f" · {count(int(self.findings.found[person].sum()), 'finding')}" * bool(person in self.fitted)
        return f"{estimates.status[person].replace('_', ' ')} · {estimates.n_obs[person]:,} answers{found}"

    def figures(self, person: int | None) -> list[dict[str, Any]]:
        people, figures = self.fitted if person is None else np.array([person]), []
        for networks in self.networks:
            titles = networks.titles(people)
            columns = [self._network_column(numbers, people) for numbers in networks.numbers]
            figures.append(
                {
                    "rows": self.layout.draw(networks.rows(people)),
                    "legend": networks.legend(people),
                    "table": Table(
                        ["", *titles], list(zip((label.name for label in networks.labels), *columns, strict=True))
                    ),
                }
            )
        return figures

    def other_values(self, person: int | None) -> Table | None:
        table = summary.outside_network(self.fit, self.intervals, person)
        return None if table is None else Table.of(table)

    def effects(self, person: int | None) -> Table | None:
        if not self.slopes:
            return None
        if person is None and not self.single:
            return next(
                map(
                    Table.of,
                    (
                        block
                        for block in summary.moderation(self.fit, self.intervals)
                        if isinstance(block, pd.DataFrame)
                    ),
                ),
                None,
            )
        person = self.fitted[0] if person is None else person
        own, names = {name: values[person] for name, values in self._numbers.items()}, self.slopes
        if self.fit.selection is not None:
            return Table(
                ["", "estimate"],
                [
                    (name, number(value))
                    for name, value, kept in zip(names, own["estimate"], own["selected"], strict=True)
                    if kept
                ],
            )
        columns = [map(number, own[name]) for name in ("estimate", "se", "lower", "upper")] + [
            map(p_value, own[name]) for name in ("p", "adjusted")
        ]
        header = ["", "estimate", "SE", f"{self.level:.0%} lower", "upper", "p", "adjusted p"]
        return Table(header, list(zip(names, *columns, strict=True)), own["adjusted"] < self.findings.alpha)

    def joint_tests(self, person: int | None) -> Table | None:
        if self.tests is None:
            return None
        tests = self._rows_of(self.tests, person)
        names = (
            tests["moderator"]
            + " on "
            + tests["block"].map(lambda block: "anything" if block == "all" else f"the {block}s")
        )
        if person is None and not self.single:
            return _share_table(tests["p"], names, "people with p < .05")
        header = ["", "statistic", "parameters", "p"]
        return Table(
            header,
            list(zip(names, map(number, tests["statistic"]), tests["df"], map(p_value, tests["p"]), strict=True)),
            list(tests["p"] < _ALPHA),
        )

    def checks(self, person: int | None) -> Table | None:
        if self.diagnostics is None:
            return None
        checks = self._rows_of(self.diagnostics, person)
        if person is None and len(self.fit.sample.people) > 1:
            left, right = (
                _share_table(checks[name], checks["variable"], "") for name in ("autocorrelation_p", "normality_p")
            )
            return Table(
                ["people with p < .05", "autocorrelated", "not normal"],
                [(*one, other[1]) for one, other in zip(left.rows, right.rows, strict=True)],
            )
        columns = [
            checks[name].map(p_value if name.endswith("_p") else "{:.2f}".format)
            for name in checks.loc[:, "autocorrelation":]
        ]
        header = ["", "lag-1 correlation", "autocorrelation p", "skewness", "excess kurtosis", "normality p"]
        return Table(header, list(zip(checks["variable"], *columns, strict=True)))

    def _rows_of(self, table: pd.DataFrame, person: int | None) -> pd.DataFrame:
        size = len(table) // len(self.fit.sample.people)
        return table if person is None else table[person * size : (person + 1) * size]

    def _network_column(self, numbers: dict[str, np.ndarray], people: np.ndarray) -> list[str]:
        if len(people) > 1 or self.fit.selection is not None:
            return list(pd.DataFrame(numbers["estimate"][people]).median().map(number))
        columns = (numbers[name][people[0]] for name in ("estimate", "lower", "upper"))
        return [f"{number(value)} [{number(low)}, {number(high)}]" for value, low, high in zip(*columns, strict=True)]


def _share_table(p: pd.Series, names: pd.Series, title: str) -> Table:
    groups = p.groupby(names, sort=False)
    return Table(["", title], [(name, f"{(values < _ALPHA).sum():,} of {values.count():,}") for name, values in groups])
