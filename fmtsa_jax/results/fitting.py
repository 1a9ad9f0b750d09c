"""Runs the estimation layer on a sample, and wraps what it returns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fmtsa_jax.errors import FitWarning, listing, warn
from fmtsa_jax.estimation import draws
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.imputation import affected, impute
from fmtsa_jax.estimation.model import CONVERGED, Model
from fmtsa_jax.estimation.pooled import fit_pooled
from fmtsa_jax.estimation.refitting import Copies, Fitted
from fmtsa_jax.estimation.separate import fit_chunk, fit_separately
from fmtsa_jax.estimation.series import Series
from fmtsa_jax.results.fit import Fit, Imputation


def estimate(model: Model, series: Series, pooled: bool, progress: bool) -> Estimates:
    model.table.require_free(beyond=pooled * model.table.personal_count)
    return (fit_pooled if pooled else fit_separately)(model, series, progress)


def with_imputations(fit: Fit, names: Sequence[str], count: int, seed: int, progress: bool) -> Fit:
    """Imputes from `fit`, whose moderators stand at their expected values, and fits every completed data set."""
    model, sample, (fitted,) = fit.model, fit.sample, fit.versions()
    found = {name: own for name in names if (own := sample.gaps(sample.moderator(name)))}
    gaps, names = list(found.values()), list(found)
    if not gaps or not len(affected(fitted, gaps)):
        return fit
    covariates = impute(fitted, gaps, count, draws.person_seeds(sample.people, seed), progress)
    completed = [replace(sample.series, covariates=values) for values in covariates]
    if fit.pooled:
        results = [fit_pooled(model, series, progress) for series in completed]
    else:
        results = _fit_copies(fitted, covariates, affected(fitted, gaps), progress)
    noted = sample.noting(
        f"At answered occasions, unknown values of {', '.join(names)} were then imputed {count} times under the model "
        f"itself (seed {seed}), and the fits pooled by Rubin's rules."
    )
    return Fit.of_imputations(model, noted, list(map(Imputation, results, completed)), fit.pooled)


def announced(fit: Fit) -> Fit:
    """Gives the one warning about all that failed, pointing at the line that called the caller."""
    if (fit.estimates.status == CONVERGED).all() and (short := fit.calibrated.shortages(joint=False)):
        who = f"{len(short):,} of {len(fit.sample.people):,} people: " * (len(fit.sample.people) > 1 and not fit.pooled)
        warn(f"{who}{next(iter(short.values()))}")
    elif (fit.estimates.status != CONVERGED).any():
        fits = fit.glance()
        failed = fits[fits["status"] != CONVERGED]
        first = failed.iloc[0]
        if len(fits) == 1 or pd.isna(first["person"]):
            message = f"The fit ended with status {first['status']!r}. {first['message']}"
        else:
            message = (
                f"{len(failed):,} of {len(fit.sample.people):,} people did not converge ({listing(failed['person'])}); "
                f"fit.glance() has each reason. Person {first['person']}: {first['message']}"
            )
        warn(message, FitWarning)
    return fit


def _fit_copies(fitted: Fitted, covariates: np.ndarray, people: np.ndarray, progress: bool) -> list[Estimates]:
    """Everyone but these `people` keeps their first fit in every imputation."""
    layout = fitted.series.people
    results = [fitted.estimates[np.arange(len(fitted.series))] for _ in covariates]

    def work(copies: Copies) -> Estimates:
        values = covariates[copies.number.repeat(layout.counts[copies.people]), :, layout.rows_of(copies.people)]
        return fit_chunk(fitted.model, replace(fitted.series.take(copies.people), covariates=values.T))

    for copies, part in fitted.map_copies(work, len(covariates), "Fitting" if progress else None, people):
        for number in np.unique(copies.number):
            results[number][copies.people[copies.number == number]] = part[copies.number == number]
    return results
