"""What the report of a panel fit shows."""

from typing import Any

from fmtsa_jax import plot
from fmtsa_jax.models.panel.cross_lagged import BoundRICLPM
from fmtsa_jax.reporting.images import embedded
from fmtsa_jax.reporting.sentences import software
from fmtsa_jax.reporting.tables import page_blocks
from fmtsa_jax.results import PanelFit
from fmtsa_jax.results.inference import Method

_INTERVALS = {
    "wald": "Wald intervals from the observed information",
    "sandwich": "Wald intervals from the sandwich covariance, clustered by person",
    "profile": "profile-likelihood intervals",
    "bootstrap": "percentile intervals from a bootstrap of people",
}


class PanelPage:
    template, title = "sections.html", "Cross-lagged panel model"

    def __init__(self, fit: PanelFit, intervals: dict[str, Any]) -> None:
        method = Method.of(intervals)
        self.fit, self.outcome = fit, fit.outcome
        self.methods = f"{fit.model.methods()} Estimates have {method.level:.0%} {_INTERVALS[method.ci]}. {software()}"
        groups = fit.model.structure.groups if isinstance(fit.model, BoundRICLPM) and len(fit.estimates.fitted) else ()
        diagrams = (embedded(plot.paths(fit, group=group, level=method.level).figure) for group in groups)
        self.blocks = [
            *(("warning", one) for one in fit.estimates.message if one),
            *(("image", ("The path diagram", one)) for one in diagrams),
            *page_blocks(fit.sections(intervals)),
        ]
