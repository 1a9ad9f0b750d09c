"""What the report of a panel fit shows."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import pandas as pd

from fmtsa_jax import plot
from fmtsa_jax.models.panel.cross_lagged import BoundRICLPM
from fmtsa_jax.reporting.images import embedded
from fmtsa_jax.reporting.tables import Table
from fmtsa_jax.results import PanelFit
from fmtsa_jax.results.inference import Method
from fmtsa_jax.text import Heading

_INTERVALS = {
    "wald": "Wald intervals from the observed information",
    "sandwich": "Wald intervals from the sandwich covariance, clustered by person",
    "profile": "profile-likelihood intervals",
    "bootstrap": "percentile intervals from a bootstrap of people",
}


class PanelPage:
    template, title = "panel.html", "Cross-lagged panel model"

    def __init__(self, fit: PanelFit, intervals: dict[str, Any]) -> None:
        method = Method.of(intervals)
        self.fit, self.outcome, self._sections = fit, fit.outcome, fit.sections(intervals)
        self.methods = (
            f"{fit.model.methods()} Estimates have {method.level:.0%} {_INTERVALS[method.ci]}. "
            f"The software was fmtsa_jax {version('fmtsa_jax')}."
        )
        groups = fit.model.structure.groups if isinstance(fit.model, BoundRICLPM) and len(fit.estimates.fitted) else ()
        self.diagrams = [embedded(plot.paths(fit, group=group, level=method.level).figure) for group in groups]

    def blocks(self) -> Iterator[tuple[str, Any]]:
        for block in self._sections:
            if isinstance(block, pd.DataFrame):
                yield "table", Table.of(block)
            else:
                yield ("heading", block.text) if isinstance(block, Heading) else ("text", block)
