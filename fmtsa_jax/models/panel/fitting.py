"""Fits a panel model to data sets. Those of one structure are one batch."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from fmtsa_jax.data import Diary
from fmtsa_jax.errors import FitWarning, warn
from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.batch import chunks
from fmtsa_jax.estimation.model import CONVERGED
from fmtsa_jax.estimation.separate import fit_chunk
from fmtsa_jax.models.panel.data import Panel, Structure, as_series
from fmtsa_jax.results import PanelFit
from fmtsa_jax.results.panel import PanelSample


def fit_panels(options: Any, diaries: Iterable[Diary], progress: bool) -> list[PanelFit]:
    panels: list[Panel] = list(map(options.panel, diaries if isinstance(diaries, Iterable) else [diaries]))
    batches: dict[Structure, list[int]] = defaultdict(list)
    for number, panel in enumerate(panels):
        batches[panel.structure].append(number)
    fits: dict[int, PanelFit] = {}
    for structure, numbers in batches.items():
        fits.update(
            zip(
                numbers,
                _fit_alike(options.bind(structure), [panels[number] for number in numbers], progress),
                strict=True,
            )
        )
    if failed := [number for number in sorted(fits) if fits[number].estimates.status[0] != CONVERGED]:
        first = fits[failed[0]].estimates
        which = (
            "The fit" if len(fits) == 1 else f"{len(failed):,} of {len(fits):,} fits have a problem. Number {failed[0]}"
        )
        warn(f"{which} ended with status {first.status[0]!r}. {first.message[0]}", FitWarning)
    return [fits[number] for number in range(len(panels))]


def _fit_alike(model: Any, panels: list[Panel], progress: bool) -> list[PanelFit]:
    samples = list(map(_sample, panels))

    def work(chunk: np.ndarray) -> list[PanelFit]:
        series = as_series([panels[number] for number in chunk])
        estimates = fit_chunk(model, series)
        model.finish(estimates, series)
        indices = model.indices(series, estimates) if series.all_answered.all() else {}
        return [
            PanelFit(
                model,
                samples[number],
                estimates[own : own + 1],
                series.one(own),
                {name: values[own] for name, values in indices.items()},
            )
            for own, number in enumerate(chunk)
        ]

    model.table.require_free()
    parts = chunks(model, np.array([panel.answers[0].size for panel in panels]))
    return [fit for _, part in parallel.map_chunks(work, parts, "Fitting" if progress else None) for fit in part]


def _sample(panel: Panel) -> PanelSample:
    sizes, terms = np.bincount(panel.group).tolist(), len(panel.covariates)
    cov = np.zeros((len(sizes), terms, terms))
    for group in range(len(sizes) if terms else 0):
        cov[group] = np.cov(panel.covariates[:, panel.group == group, 0], bias=True)
    missing = np.count_nonzero(np.isnan(panel.answers)) / panel.answers.size
    return PanelSample(panel.notes, sizes, missing, cov, PanelSample.digest(panel.answers))
