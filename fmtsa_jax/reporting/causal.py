"""What the report of a causal fit shows."""

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

from fmtsa_jax import plot
from fmtsa_jax.errors import InputError
from fmtsa_jax.models import CausalFit
from fmtsa_jax.models.causal import positivity, summary
from fmtsa_jax.plot.style import styled
from fmtsa_jax.reporting.images import embedded
from fmtsa_jax.reporting.sentences import software
from fmtsa_jax.reporting.tables import Table
from fmtsa_jax.text import number

MOST_PEOPLE = 10


class CausalPage:
    template, title, caution = "causal.html", "Time-varying causal effects", summary.CAUTION

    def __init__(self, fit: CausalFit, people: Sequence[Any] | None, intervals: dict[str, Any]) -> None:
        if unknown := set(intervals) - {"level", "draws", "seed"}:
            raise InputError(f"The report of a causal fit takes level=, draws= and seed=, but not {unknown.pop()}=.")
        self.fit, self.intervals, self.level = fit, intervals, intervals.get("level", 0.95)
        self.listed = list(range(min(MOST_PEOPLE, len(fit.series))) if people is None else fit.sample.indices(people))
        self.single = len(fit.series) == 1
        self.outcome, self.problems = summary.outcome(fit), list(summary.problems(fit))
        # With interactions an effect is simulated from the data.
        self.has_effects = fit.sample.has_data or not fit.model.interactions

    def everyone(self) -> Iterator[tuple[str, Table]]:
        if len(table := self.fit.tidy()):
            yield "People with each kind of coefficient", Table.of(summary.kinds_table(table))
            if not self.fit.model.interactions:
                yield (
                    "Effects averaged over the occasions; median over people",
                    Table.of(summary.median_effects(self.fit)),
                )

    def fitted(self, who: int) -> bool:
        return all(one.paths is not None for one in self.fit.fits[who])

    def badge(self, who: int) -> str:
        return " · ".join(dict.fromkeys(one.status.replace("_", " ") for one in self.fit.fits[who]))

    def section(self, who: int) -> dict[str, Any]:
        own = self.fit.only(who)
        changes = own.change_points(self.level)
        places = [
            f"In the equation of {equation}, "
            f"{'the noise variance' if term == 'noise' else f'the coefficient of {term}'} changes at occasion "
            f"{occasion}" + (f" ({self.level:.0%} interval {lower:.0f} to {upper:.0f})." if pd.notna(lower) else ".")
            for _, equation, term, occasion, lower, upper in changes.itertuples(index=False)
        ]
        return {
            "changes": places or ["No coefficient has a change point."],
            "coefficients": Table.of(summary.coefficient_table(own.tidy(self.level))),
            "paths": embedded(plot.coefficient_paths(own, **self.intervals).flat[0].figure),
            "exposures": [
                (name, self._averages(own, name), self._effects(own, name))
                for name in own.model.exposures
                if self.has_effects
            ],
        }

    @property
    def methods(self) -> str:
        model, draws = self.fit.model, self.intervals.get("draws", 1000)
        sentences = [
            "Each person's series was analysed separately, with one regression in state-space form for the outcome "
            "and one for each covariate.",
            model.description,
            *self.fit.sample.method_notes,
            "Each equation used the occasions at which it and all its regressors were known."
            * (model.missing == "drop"),
            "Variances were estimated by maximum likelihood with an exact diffuse start, and coefficients by the "
            "Kalman smoother.",
            "Constant, random-walk and piecewise constant coefficients, and their change points, were chosen by a "
            "penalised likelihood of the standardised data." * any(request.open_terms for request in model.requests),
            f"Effects follow from the {'Monte Carlo ' * bool(model.interactions)}g-formula.",
            f"Their {self.level:.0%} intervals come from {draws:,} joint draws of coefficient paths, variances and "
            "change points, given the kinds of the coefficients." * bool(draws and self.fit.sample.has_data),
            software(),
        ]
        return " ".join(filter(None, sentences))

    def _averages(self, own: CausalFit, exposure: str) -> Table:
        rows = {
            title: own.effect(exposure, *estimand, average=True, **self.intervals)
            for title, estimand in summary.main_effects(own).items()
        }
        table = pd.concat(rows).droplevel(1)[["estimate", "lower", "upper"]]
        return Table.of(table.map(number))._replace(marked=list(table["lower"] * table["upper"] > 0))

    @styled
    def _effects(self, own: CausalFit, exposure: str) -> str:
        estimands = [("contemporaneous", None), ("lag", 1), ("total", 1)]
        figure, axes = plt.subplots(2, 3, figsize=(13, 6), layout="constrained")
        for panel, estimand in zip(axes[0], estimands, strict=True):
            plot.effect_over_time(own, exposure, *estimand, ax=panel, **self.intervals)
        plot.impulse_impact(own, exposure, ax=axes[1, 0], **self.intervals)
        plot.step_response(own, exposure, ax=axes[1, 1], **self.intervals)
        if own.sample.has_data and positivity.is_binary(own.series[0], own.model.exposure(exposure)):
            plot.positivity(own, exposure, ax=axes[1, 2])
        else:
            axes[1, 2].set_visible(False)
        return embedded(figure)
