"""What the report of a multilevel fit shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.drawing import shapes
from fmtsa_jax.drawing.multilevel import MultilevelNetworks
from fmtsa_jax.reporting.networks import MOST_PEOPLE
from fmtsa_jax.reporting.sentences import software
from fmtsa_jax.reporting.tables import Table, page_blocks
from fmtsa_jax.results.multilevel import MultilevelFit
from fmtsa_jax.text import number

_MOST_FINDINGS = 8


class MultilevelPage:
    template, title = "multilevel.html", "Multilevel networks"

    def __init__(self, fit: MultilevelFit, people: Sequence[Any] | None, intervals: dict[str, Any]) -> None:
        self.fit, self.outcome, self.level = fit, fit.headline, fit.method(intervals).level
        self.listed = list(
            range(len(fit.sample.people))[:MOST_PEOPLE] if people is None else fit.sample.indices(people)
        )
        self.listed *= bool(fit.estimates)
        self.blocks, self.layout = page_blocks(fit.sections(self.level)), shapes.Layout(tuple(fit.model.nodes))
        self.methods = f"{fit.methods()} {software()}"
        if fit.estimates:
            self._networks, self._own = MultilevelNetworks(fit, level=self.level), fit.person_numbers(self.level)

    def findings(self) -> list[str]:
        """The clearest effects of one variable on another."""
        labels = self.fit.model.population_labels
        table = pd.DataFrame(self.fit.population(self.level)).assign(label=labels)
        table = table[[label.block in ("lag", "slope") and label.outcome != label.predictor for label in labels]]
        clear = table[table["p"] < 1 - self.level].sort_values("p", kind="stable")
        sentences = [_sentence(row, self.level) for row in clear[:_MOST_FINDINGS].itertuples()]
        return [
            f"The interval excludes zero for {len(clear)} of the {len(table)} effects between variables, without "
            "adjustment.",
            *sentences,
        ]

    def badge(self, person: int) -> str:
        failure = self.fit.left_out.get(person)
        answers = f"{self.fit.sample.overview.attendance['answered'].iloc[person]:,} answers"
        return f"left out: {failure.status.replace('_', ' ')} · {answers}" if failure else answers

    def figures(self, person: int | None) -> list[dict[str, Any]]:
        rows, table = self._networks.rows(person), None
        if person is not None:
            own = np.array(
                [self._own[name][np.searchsorted(self.fit.fitted, person)] for name in ("estimate", "lower", "upper")]
            )
            cells = [
                (label.name, *map(number, row)) for label, row in zip(self.fit.model.person_labels, own.T, strict=True)
            ]
            table = Table(["", "estimate", f"{self.level:.0%} lower", "upper"], cells)
        return [{"rows": self.layout.draw(rows), "legend": self._networks.legend(person), "table": table}]


def _sentence(row: Any, level: float) -> str:
    label, when = row.label, "later" if row.label.lag else "at the same occasion"
    finding = f"rise in {label.predictor} goes with {'more' if row.estimate > 0 else 'less'} {label.outcome} {when}"
    finding = f"With higher {label.moderator}, a {finding} than otherwise" if label.moderator else f"A {finding}"
    return f"{finding}: {number(row.estimate)} ({level:.0%} interval {number(row.lower)} to {number(row.upper)})."
