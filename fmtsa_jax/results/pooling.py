"""Rubin's rules for imputations that users bring."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation import rubin, wald
from fmtsa_jax.results.fit import Fit, Imputation, require_fit


@checked
def pool(fits: Sequence[Fit]) -> Fit:
    """One fit from those of the same model to several completed versions of a diary."""
    if not isinstance(fits, Sequence) or len(fits) < 2:
        raise InputError("Pooling needs at least two imputations.")
    first, *others = map(require_fit, fits)
    if any(fit.imputations or fit.selection is not None for fit in fits):
        raise InputError("Only plain fits can be pooled.")
    for fit in others:
        same_model = fit.model.plain() == first.model.plain() and fit.model.table.labels == first.model.table.labels
        if not same_model or fit.pooled != first.pooled:
            raise InputError("The fits are of different models, or their moderators have different levels.")
        if not fit.sample.people.equals(first.sample.people) or not np.array_equal(
            fit.sample.series.begins, first.sample.series.begins
        ):
            raise InputError("The imputations must have the same people and occasions.")
    sample = first.sample.noting(f"The fits to {len(fits)} given imputations were pooled by Rubin's rules.")
    return Fit.of_imputations(
        first.model, sample, [Imputation(fit.estimates, fit.sample.series) for fit in fits], first.pooled
    )


@checked
def pool_estimates(
    estimates: Any, covariances: Any, *, df_complete: float | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Pools any estimates (imputation by term), given their covariance matrix in each imputation.

    With `df_complete`, the degrees of freedom are Barnard and Rubin's.
    """
    values, cov = _arrays(estimates, covariances)
    estimate, se, df, riv, fmi = rubin.combine(values, np.sqrt(cov.diagonal(axis1=1, axis2=2)), df_complete)
    numbers = {
        "estimate": estimate,
        "se": se,
        **wald.limits(estimate, se, level, df),
        "p": wald.p_values(estimate, se, df),
    }
    return pd.DataFrame({"term": pd.DataFrame(estimates).columns, **numbers, "df": df, "riv": riv, "fmi": fmi})


@checked
def pool_test(estimates: Any, covariances: Any, *, df_complete: float | None = None) -> pd.Series:
    """The D1 test of all these terms being zero. The statistic is an F."""
    return pd.Series(
        {
            name: float(value)
            for name, value in rubin.joint_test(*_arrays(estimates, covariances), df_complete)._asdict().items()
        }
    )


def _arrays(estimates: Any, covariances: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        values, cov = np.asarray(estimates, float), np.asarray(covariances, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The estimates and their covariances must be arrays of numbers ({error}).") from error
    if values.ndim != 2 or len(values) < 2 or cov.shape != (*values.shape, values.shape[1]):
        raise InputError(
            "Give estimates as (imputation, term) and covariances as (imputation, term, term), for two or more "
            "imputations."
        )
    return values, cov
