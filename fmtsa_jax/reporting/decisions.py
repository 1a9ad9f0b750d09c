"""What the reports of an outcome model and of a group comparison show."""

from fmtsa_jax import plot
from fmtsa_jax.networks import GroupComparison, OutcomeFit
from fmtsa_jax.networks.outcome import wording
from fmtsa_jax.reporting.images import embedded
from fmtsa_jax.reporting.sentences import software
from fmtsa_jax.reporting.tables import page_blocks


class OutcomePage:
    template, title = "sections.html", "Outcome prediction"

    def __init__(self, fit: OutcomeFit, level: float) -> None:
        self.description, self.outcome = wording.description(fit), wording.headline(fit, level)
        self.methods = f"{wording.methods(fit)} {software()}"
        self.blocks = [
            ("image", ("ROC curves and calibration", embedded(plot.roc(fit)[0].figure))),
            *page_blocks(wording.sections(fit, level)),
        ]
        if fit.network is not None:
            figures = (
                plot.network(fit.network, level=level)[0, 0].figure,
                plot.centrality(fit.network, level=level)[0].figure,
            )
            self.blocks += [
                ("heading", "The population"),
                *(("image", pair) for pair in zip(("Networks", "Centrality"), map(embedded, figures), strict=True)),
            ]


class GroupPage:
    template, title = "sections.html", "Group comparison"

    def __init__(self, comparison: GroupComparison) -> None:
        self.description, self.outcome = " against ".join(comparison.names) + ".", ""
        self.methods = f"{comparison.description} {software()}"
        figure = embedded(plot.groups(comparison)[0].figure)
        self.blocks = [("image", ("The groups' networks", figure)), *page_blocks(comparison.summary().blocks[1:])]
