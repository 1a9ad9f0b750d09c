"""The RI-CLPM once its waves and groups are known."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.model import IMPROPER, Failure, Loglik, Quantities
from fmtsa_jax.estimation.series import Series
from fmtsa_jax.models.naming import Names
from fmtsa_jax.models.panel import derived, indices
from fmtsa_jax.models.panel.bound import BoundPanel
from fmtsa_jax.models.panel.data import Structure
from fmtsa_jax.models.panel.layout import Layout, PanelLabel
from fmtsa_jax.text import count

if TYPE_CHECKING:
    from fmtsa_jax.models.panel.riclpm import RICLPM

BLOCKS = ("mean", "lag", "innovation", "initial", "between", "person_mean")
_NOUNS = {
    "mean": "means",
    "lag": "lagged effects",
    "innovation": "innovation (co)variances",
    "initial": "first wave's (co)variances",
    "between": "random intercepts' (co)variances",
    "person_mean": "covariates' effects",
}


class BoundRICLPM(BoundPanel):
    restriction = ()

    def __init__(self, options: "RICLPM", structure: Structure) -> None:
        _require_identified(options, structure)
        layout = Layout(len(structure.waves), len(options.variables), len(structure.terms))
        cells = _cells(options, structure, layout)
        super().__init__(
            options, structure, layout, cells, _implied_zeros(list(cells), options.fixed) | dict(options.fixed)
        )

    @property
    def description(self) -> str:
        options = self.options
        extras = [f"covariates {', '.join(options.covariates)}"] * bool(options.covariates) + [
            f"groups by {options.groups}"
        ] * bool(options.groups)
        equal = f"equal over waves: {', '.join(options.equal) or 'nothing'}"
        kind = "RI-CLPM" if options.random_intercepts else "CLPM"
        head = f"{kind} of {', '.join(self.variables)} over {count(self.layout.waves, 'wave')}"
        return "; ".join([head, equal, *extras]) + "."

    def methods(self) -> str:
        options = self.options
        sentences = [
            f"We fitted a {'random-intercept ' * options.random_intercepts}cross-lagged panel model to "
            f"{', '.join(self.variables)}, by full-information maximum likelihood."
        ]
        for blocks, over in [
            (options.equal, "over waves"),
            (options.group_equal, f"across the groups of {options.groups}"),
        ]:
            sentences += [f"The {' and the '.join(map(_NOUNS.__getitem__, blocks))} were held equal {over}."] * bool(
                blocks
            )
        sentences += [f"The groups of {options.groups} otherwise had their own parameters."] * bool(options.groups)
        sentences += [f"Each person's levels were regressed on {', '.join(options.covariates)}."] * bool(
            options.covariates
        )
        return " ".join(sentences + [f"{name} was fixed at {value:g}." for name, value in options.fixed.items()])

    def likelihood(self, standardised: Series) -> Loglik:
        return self.plain_likelihood(standardised)

    def finish(self, estimates: Estimates, series: Series) -> None:
        """Counts people, and flags covariance matrices that no data could have, whose estimates stay visible."""
        estimates.n_obs[:] = self.people(series).counts
        units = series.units().answer_scale
        for waves in self.waves(np.nan_to_num(estimates.values).T):
            matrices = np.concatenate([waves.between[None], waves.innovation]) / (units[:, None] * units)
            improper = np.linalg.eigvalsh(np.moveaxis(matrices, -1, 0))[..., 0] < -1e-8
            for panel in np.flatnonzero(improper.any(1)).tolist():
                which = int(improper[panel].argmax())
                variances = matrices[which, ..., panel].diagonal()
                fault = (
                    f"a negative variance for {self.variables[variances.argmin()]!r}"
                    if variances.min() < 0
                    else "an impossible correlation"
                )
                where, advice = (
                    (
                        f"The within-person parts at wave {self.structure.waves[which - 1]} have",
                        "Hold more parameters equal over waves.",
                    )
                    if which
                    else (
                        "The random intercepts have",
                        "People may hardly differ: fix that variance at 0, or leave the random intercepts out.",
                    )
                )
                estimates.record(
                    {panel: Failure(IMPROPER, f"{where} {fault}, so the estimates should not be interpreted. {advice}")}
                )

    def indices(self, series: Series, estimates: Estimates) -> dict[str, np.ndarray]:
        return indices.of_fits(self, series, estimates)

    def standardised(self, covariate_cov: np.ndarray) -> Quantities:
        return derived.standardised(self, covariate_cov)

    def effects(self, start: int | None, through: str | None) -> Quantities:
        return derived.effects(self, start, through)


def _implied_zeros(labels: list[Any], fixed: Mapping[str, float]) -> dict[str, float]:
    """A random intercept without variance cannot covary."""
    names = Names(labels)
    zeros = [labels[row] for name, value in fixed.items() for row in names[name] if value == 0]
    absent = {
        (label.outcome, label.group) for label in zeros if label.block == "between" and label.outcome == label.predictor
    }
    return {
        label.name: 0
        for label in labels
        if label.block == "between" and absent & {(label.outcome, label.group), (label.predictor, label.group)}
    }


def _require_identified(options: "RICLPM", structure: Structure) -> None:
    items, needed = len(options.variables), 2 + options.random_intercepts
    for group in range(len(structure.groups)):
        skipped = [
            wave
            for index, wave in enumerate(structure.waves)
            if all((group, index, item) in structure.empty for item in range(items))
        ]
        if (waves := len(structure.waves) - len(skipped)) < needed:
            advice = " With two, use random_intercepts=False." * (waves == 2)
            raise InputError(
                f"With {count(waves, 'wave')} of answers the model is not identified; it needs {needed}.{advice}"
            )
        if skipped and not {"lag", "innovation"} <= {*options.equal, *options.group_equal}:
            raise InputError(
                f"With no answers at wave {skipped[0]}, the model is not identified. Use equal=['lag', 'innovation']."
            )


def _cells(options: "RICLPM", structure: Structure, layout: Layout) -> dict[PanelLabel, list[int]]:
    cells, index, names = defaultdict(list), layout.index, options.variables
    square, lower = list(itertools.product(range(len(names)), repeat=2)), np.argwhere(np.tri(len(names))).tolist()
    for number, group in enumerate(structure.groups):
        own = [
            (PanelLabel("between", names[to], names[of]), index.between[to, of])
            for to, of in lower
            if options.random_intercepts
        ]
        own += [
            (PanelLabel("person_mean", name, term), index.effect[to, of])
            for to, name in enumerate(names)
            for of, term in enumerate(structure.terms)
        ]
        for time, wave in enumerate(structure.waves):
            own += [
                (PanelLabel("mean", name, wave=wave), index.mean[time, to])
                for to, name in enumerate(names)
                if (number, time, to) not in structure.empty
            ]
            own += [
                (PanelLabel("lag", names[to], names[of], 1, wave=wave), index.lag[time, to, of])
                for to, of in square
                if time
            ]
            own += [
                (
                    PanelLabel("innovation" if time else "initial", names[to], names[of], wave=wave),
                    index.innovation[time, to, of],
                )
                for to, of in lower
            ]
        for label, cell in own:
            shared = label._replace(
                wave=None if label.block in options.equal else label.wave,
                group=None if label.block in options.group_equal else group,
            )
            cells[shared].append(number * layout.size + cell)
    return dict(sorted(cells.items(), key=lambda pair: BLOCKS.index(pair[0].block)))
