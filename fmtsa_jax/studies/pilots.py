"""A pilot fit as the truth and the design of a larger study."""

from typing import Any

import numpy as np

from fmtsa_jax.data import filling
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.series import Ragged
from fmtsa_jax.models import RICLPM, DSEMFit, MultilevelVARFit
from fmtsa_jax.models.multilevel.mlvar import generating
from fmtsa_jax.results import Fit, PanelFit, tables
from fmtsa_jax.results.sample import Sample
from fmtsa_jax.studies.design import Design


def model_and_truth(fit: Any, person: Any) -> tuple[Any, dict[str, float]]:
    """Separate fits give one person's values, or else the medians over people."""
    if isinstance(fit, MultilevelVARFit | DSEMFit):
        fit.require_estimates()
        if isinstance(fit, MultilevelVARFit):
            return fit.model, generating.from_table(fit.model, fit.tidy())
        return fit.model.options, tables.named_estimates(fit.tidy())
    if not isinstance(fit, Fit) and not (
        isinstance(fit, PanelFit) and isinstance(getattr(fit.model, "options", None), RICLPM)
    ):
        raise InputError(f"A {type(fit).__name__} cannot serve as a pilot. Give a model and its parameters=.")
    people = fit.estimates.fitted if person is None or isinstance(fit, PanelFit) else fit.sample.indices([person])
    if not len(people) or np.isnan(fit.estimates.loglik[people]).any():
        raise InputError("The pilot has no estimates. fit.glance() says why.")
    table, values, bound = fit.model.table, np.median(fit.estimates.values[people], 0), fit.model
    return bound.options, {table.labels[row].name: float(values[row]) for row in table.leaders}  # type: ignore[union-attr]


def design(fit: Any) -> Design:
    """The pilot's typical length, compliance and moderator processes."""
    if isinstance(fit, PanelFit):
        structure = fit.model.structure  # type: ignore[attr-defined]
        if structure.terms or len(structure.groups) > 1:
            raise InputError("For a panel with covariates or groups, give design=.")
        return Design(people=sum(fit.sample.people), occasions=len(structure.waves), compliance=1 - fit.sample.missing)
    series, grid, _ = fit.sample.require_data()
    people = 1 if isinstance(fit, Fit) and not fit.pooled else len(grid.people)
    processes = _processes(fit.sample)
    if isinstance(fit, DSEMFit):
        for coding, values in zip(fit.model.predictors, fit.estimates.predictors, strict=False):
            processes[coding.column] = _process(coding, values) | {"per": "person"}
    if grid.beep is None or grid.day is None:
        shared = {name: own | {"per": "occasion"} if own["per"] == "day" else own for name, own in processes.items()}
        return Design(
            people=people,
            occasions=int(np.median(grid.lengths)),
            compliance=series.any_answered.mean(),
            moderators=shared,
        )
    beeps, days = len(np.unique(grid.beep[grid.scheduled])), grid.per_person(grid.opens_day)
    night = (
        None
        if (grid.begins & ~grid.opens_period).any()
        else int(np.diff(np.flatnonzero(grid.opens_day), append=len(grid)).max()) - beeps
    )
    compliance = series.any_answered.sum() / (days.sum() * beeps)
    return Design(
        people=people, days=int(np.median(days)), beeps=beeps, night=night, compliance=compliance, moderators=processes
    )


def _processes(sample: Sample) -> dict[str, dict[str, Any]]:
    (series, grid, known), found = sample.require_data(), {}
    for moderator, seen in zip(sample.moderators, known, strict=True):
        values = np.where(seen, series.covariates[sample.term_slices[moderator]], np.nan)
        (opens, persistence), spread = filling.units(values, grid), Ragged(grid.lengths).moments(values[0])[1]
        own = _process(moderator, values[0]) | {"persistence": min(0.99, float(np.median(persistence)))}
        found[moderator.column] = (
            own
            | {"per": "day" if opens.mean() < 0.75 else "occasion"}
            | ({"sd": float(np.median(spread))} if "sd" in own else {})
        )
    return found


def _process(coding: Any, values: np.ndarray) -> dict[str, Any]:
    if coding.kind == "continuous":
        return {"mean": float(np.nanmean(values)), "sd": float(np.nanstd(values))}
    if coding.levels != (0, 1) or coding.kind == "categorical":
        raise InputError(
            f"A design can draw {coding.name!r} only as a continuous or a 0/1 column. Derive one, and refit the pilot."
        )
    return {"chance": float(np.nanmean(values))}
