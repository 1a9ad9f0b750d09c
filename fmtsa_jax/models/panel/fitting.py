"""Fits a panel model to data sets. Those of one structure are one batch."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from fmtsa_jax.data import Diary
from fmtsa_jax.errors import FitWarning
from fmtsa_jax.estimation.model import CONVERGED
from fmtsa_jax.models.panel.data import Panel, Structure, as_series
from fmtsa_jax.results import PanelFit, fitting
from fmtsa_jax.results.panel import PanelSample


def fit_panels(options: Any, diaries: Iterable[Diary]) -> list[PanelFit]:
    panels: list[Panel] = list(map(options.panel, diaries))
    batches: dict[Structure, list[int]] = defaultdict(list)
    for number, panel in enumerate(panels):
        batches[panel.structure].append(number)
    fits = {}
    for structure, numbers in batches.items():
        model, series = options.bind(structure), as_series([panels[number] for number in numbers])
        estimates = fitting.estimate(model, series, pooled=False, progress=True)
        model.finish(estimates, series)
        for own, number in zip(np.arange(len(numbers))[:, None], numbers, strict=True):
            fits[number] = PanelFit(model, _sample(panels[number]), estimates[own], series.take(own))
    if failed := [number for number in sorted(fits) if fits[number].estimates.status[0] != CONVERGED]:
        first = fits[failed[0]].estimates
        which = (
            "The fit" if len(fits) == 1 else f"{len(failed):,} of {len(fits):,} fits have a problem. Number {failed[0]}"
        )
        warnings.warn(f"{which} ended with status {first.status[0]!r}. {first.message[0]}", FitWarning, stacklevel=3)
    return [fits[number] for number in range(len(panels))]


def _sample(panel: Panel) -> PanelSample:
    groups = [panel.covariates[:, panel.group == group, 0] for group in range(len(panel.structure.groups))]
    centred = [values - values.mean(1, keepdims=True) for values in groups]
    cov = np.array([values @ values.T / values.shape[1] for values in centred])
    return PanelSample(
        panel.notes,
        [values.shape[1] for values in groups],
        float(np.isnan(panel.answers).mean()),
        cov,
        PanelSample.digest(panel.answers),
    )
