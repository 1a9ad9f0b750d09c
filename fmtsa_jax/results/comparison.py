"""Compares models of the same answers."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import InputError, require_choice
from fmtsa_jax.estimation.calibration import running
from fmtsa_jax.estimation.parameters import ParameterTable
from fmtsa_jax.results import fitting
from fmtsa_jax.results.fit import Fit, criteria, require_fit
from fmtsa_jax.results.panel import PanelFit


@checked
def compare(*fits: Fit | PanelFit, method: str | None = None, **named: Fit | PanelFit) -> pd.DataFrame:
    """A row per person and model: AIC, BIC, their distance from the person's best, and a test.

    Each model is tested against the one before it, if either contains the other; `note` says why not. If a fit is
    pooled, everyone is compared at once. The criteria of a fit with imputations are averages over those.

    Args:
        method: `"calibrated"`, the default for single series; or `"lr"`, which refers `chisq` to the chi-square.
    """
    models = {f"model {number}": fit for number, fit in enumerate(fits, 1)} | named
    if len(models) < 2:
        raise InputError("Give at least two fits to compare.")
    if len({isinstance(fit, PanelFit) for fit in models.values()}) > 1:
        raise InputError("A panel model can be compared only with other panel models.")
    panels = isinstance(next(iter(models.values())), PanelFit)
    require_choice(
        "method", method := method or ("lr" if panels else "calibrated"), ["calibrated"] * (not panels) + ["lr"]
    )
    if not panels:
        models = dict(zip(models, _on_common_answers([require_fit(fit) for fit in models.values()]), strict=True))
    prints = [
        fit.sample.fingerprint if isinstance(fit, PanelFit) else fit.sample.overview.fingerprint
        for fit in models.values()
    ]
    for name in (name for name, own in zip(models, prints, strict=True) if own != prints[0]):
        raise InputError(
            f"{name} was fitted to different data than {next(iter(models))}, so their likelihoods cannot be "
            "compared. The people, the variables and their values must be the same; so must the answers that a "
            "diffuse start or a break leaves out."
        )
    tables = _tables(list(models.values()))
    tests = [{"chisq": np.nan, "df": np.nan, "p": np.nan, "note": ""}]
    tests += [_test(*pair, method) for pair in itertools.pairwise(zip(models.values(), tables, strict=True))]
    best = {name: pd.concat([table[name] for table in tables], axis=1).min(axis=1) for name in ("aic", "bic")}
    for name, table in zip(models, tables, strict=True):
        table.insert(1, "model", name)
    rows = [
        table.assign(**{f"delta_{name}": table[name] - least for name, least in best.items()}, **test)
        for table, test in zip(tables, tests, strict=True)
    ]
    return pd.concat(rows).sort_index(kind="stable").reset_index(drop=True)


def _on_common_answers(fits: list[Fit]) -> list[Fit]:
    """Models may take different answers as given. Those that count more are refitted to the ones that all count."""
    if not all(fit.sample.has_data and not fit.imputations and fit.selection is None for fit in fits):
        return fits
    series = [fit.sample.series for fit in fits]
    if any(not np.array_equal(one.begins, series[0].begins) for one in series):
        return fits
    counted = np.logical_and.reduce([one.counted for one in series])

    def refitted(fit: Fit) -> Fit:
        sample = fit.sample.with_series(replace(fit.sample.series, counted=counted))
        return Fit(fit.model, sample, fitting.estimate(fit.model, sample.series, fit.pooled, True), fit.pooled)

    return [
        fit if np.array_equal(one.counted, counted) else refitted(fit) for fit, one in zip(fits, series, strict=True)
    ]


def _tables(fits: list[Any]) -> list[pd.DataFrame]:
    if isinstance(fits[0], PanelFit):
        if len({fit.model.restriction for fit in fits}) > 1:
            raise InputError(
                "A REML likelihood can be compared only with another of the same fixed effects. Use method='ml'."
            )
        return [fit.glance().loc[:, :"bic"].drop(columns="message") for fit in fits]
    pooled = [fit.estimates.took_part for fit in fits if fit.pooled]
    if any((members != pooled[0]).any() for members in pooled):
        raise InputError("The pooled fits left out different people, so their likelihoods cannot be compared.")
    return [_overall(fit, pooled[0]) if pooled else fit.glance().drop(columns="message") for fit in fits]


def _overall(fit: Fit, members: np.ndarray) -> pd.DataFrame:
    fits = fit.glance().drop(columns="message")
    if fit.pooled:
        return fits[:1].copy()
    fits = fits[members]
    loglik, n_params, n_obs = (fits[name].sum(skipna=False) for name in ("loglik", "n_params", "n_obs"))
    status = "converged" if (fits["status"] == "converged").all() else "mixed"
    return pd.DataFrame({"person": [pd.NA], "status": status, **criteria(loglik, n_params, n_obs)})


def _test(one: tuple[Any, pd.DataFrame], other: tuple[Any, pd.DataFrame], method: str) -> dict[str, object]:
    (narrow, small), (wide, large) = sorted([one, other], key=lambda pair: pair[1]["n_params"].sum())
    df, chisq = large["n_params"] - small["n_params"], 2 * (large["loglik"] - small["loglik"])
    obstacle = narrow.model.obstacle_to_nesting(wide.model) if isinstance(narrow, PanelFit) else _obstacle(narrow, wide)
    if obstacle := obstacle or ("the models are the same" * bool((df == 0).all())):
        return {"chisq": np.nan, "df": np.nan, "p": np.nan, "note": f"no test: {obstacle}"}
    valid = chisq > -1e-4
    bounds = [_bounded(fit.model.table) for fit in (narrow, wide)]
    note = np.select(
        [chisq.isna(), ~valid],
        ["no test: a fit failed", "no test: the larger model found only a lower maximum"],
        "p is conservative, as a variance is tested at its bound" * bool(bounds[1] > bounds[0]),
    )
    chisq = chisq.clip(lower=0).where(valid)
    if method == "lr":
        return {"chisq": chisq, "df": df, "p": special.chdtrc(df, chisq), "note": note}
    p = _calibrated(narrow, wide, df.to_numpy())
    note = np.where(np.isnan(p) & valid, "no calibrated test: too little data, or other links; see method='lr'", note)
    return {"chisq": chisq, "df": df, "p": np.where(valid, p, np.nan), "note": note}


def _calibrated(narrow: Fit, wide: Fit, df: np.ndarray) -> np.ndarray:
    """Tests, in the wider model, the constraints that make it the narrower one."""
    table, meaning = wide.model.table, wide.model.meaning
    constraints, people = table.constraints(narrow.model.table, meaning), np.flatnonzero(narrow.estimates.took_part)
    if narrow.pooled and not wide.pooled:  # that everyone has the pooled values
        shared = dict(zip(map(meaning, narrow.model.table.labels), narrow.estimates.values[people[0]], strict=True))
        if not {label.block for label in narrow.model.table.labels} <= {label.block for label in table.labels}:
            return np.full(1, np.nan)
        rows = table.leaders[table.personal_count :]
        constraints = table.at(rows, np.array([shared.get(meaning(table.labels[row]), 0) for row in rows]))
    if wide.pooled and (constraints.pivots < table.personal_count).any():
        return np.full(1, np.nan)
    p = running.of_constraints(wide.versions()[0], constraints)
    if wide.pooled or len(df) == len(p):
        return p[people[:1]] if wide.pooled else p
    # People are independent, so their tests add up as chi-squares.
    return special.chdtrc(df, special.chdtri(len(constraints.pivots), p[people]).sum())


def _bounded(table: ParameterTable) -> int:
    """The free parameters that cannot be negative; a random intercept's variance counts though it may come out so."""
    free = [(table.labels[row], table.lower[row]) for row in table.leaders]
    return len(
        {
            label[:3]
            for label, lower in free
            if np.isfinite(lower) or (label.block == "between" and label.outcome == label.predictor)
        }
    )


def _obstacle(narrow: Fit, wide: Fit) -> str | None:
    if narrow.imputations or wide.imputations:
        return "with imputations, use fit.test()"
    if narrow.selection is not None or wide.selection is not None:
        return "effects were selected on these data"
    if wide.pooled and not narrow.pooled:
        return "neither model contains the other"
    if obstacle := narrow.model.obstacle_to_nesting(wide.model):
        return obstacle
    if not (narrow.sample.has_data and wide.sample.has_data):
        return "a fit was saved without its data"
    small, large = narrow.sample.series, wide.sample.series
    if not np.array_equal(small.begins, large.begins) or not np.array_equal(small.any_answered, large.any_answered):
        return "the time grids differ"
    wider_terms = dict(zip(map(str.casefold, wide.model.terms), large.covariates, strict=True))
    for term, values in zip(narrow.model.terms, small.covariates, strict=True):
        if not np.array_equal(values, wider_terms.get(term.casefold(), values), equal_nan=True):
            return f"{term} has different values, or was filled or centred differently"
    return None
