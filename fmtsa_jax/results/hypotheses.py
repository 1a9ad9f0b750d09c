"""Joint tests of a moderator's effects, and adjustment for testing many."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError, require_choice
from fmtsa_jax.estimation import restrictions, rubin, wald
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.parameters import Label

if TYPE_CHECKING:
    from fmtsa_jax.results.fit import Fit


def joint_tests(fit: "Fit", moderator: str | None, method: str | None) -> pd.DataFrame:
    if fit.selection is not None:
        raise InputError("Tests do not hold for effects that were selected on the same data. Confirm them on new data.")
    method = method or ("lr" if fit.sample.has_data and not fit.imputations else "wald")
    require_choice("method", method, ("lr", "wald"))
    if method == "lr" and fit.imputations:
        raise InputError("Imputations are pooled through standard errors. Use method='wald'.")
    if not (sets := _parameter_sets(fit, moderator)):
        raise InputError("The model has no free moderation effect to test.")
    df = np.broadcast_to([len(rows) for rows in sets.values()], (len(fit.sample.people), len(sets)))
    if fit.imputations:
        n_obs = fit.estimates.n_obs[fit.estimates.took_part].sum() if fit.pooled else fit.estimates.n_obs
        spare = np.maximum(n_obs - len(fit.model.table.leaders), 30)  # the complete data's degrees of freedom
        blocks = ([_block(one.estimates, rows) for one in fit.imputations] for rows in sets.values())
        pooled = [
            rubin.joint_test(np.stack([values for values, _ in each]), np.stack([cov for _, cov in each]), spare)
            for each in blocks
        ]
        statistic, denominator, p = (
            np.stack([getattr(test, name) for test in pooled], 1) for name in ("statistic", "df_denominator", "p")
        )
        numbers = {"statistic": statistic, "df": df, "df_denominator": denominator, "p": p}
    else:
        if method == "lr":
            statistic = restrictions.deviances(fit.versions()[0], list(sets.values()), progress=True)
        else:
            statistic = np.stack([wald.statistic(*_block(fit.estimates, rows)) for rows in sets.values()], 1)
        numbers = {"statistic": statistic, "df": df, "p": special.chdtrc(df, statistic)}
    table = fit.long_table(tuple(sets), numbers, personal=np.zeros(len(sets), bool))
    return table.assign(method="D1" if fit.imputations else method)[
        ["person", "moderator", "block", "method", *numbers]
    ]


def adjust(table: pd.DataFrame, method: str = "holm", by: str | Sequence[str] | None = None) -> pd.DataFrame:
    """Adds `p_adjusted` to a table with a `p` column. Its rows are one family of tests, or one for each value of `by`.

    `"holm"` and `"bonferroni"` control the chance of any false alarm; `"fdr"` (Benjamini and Hochberg) their share.
    """
    require_choice("method", method, ("holm", "bonferroni", "fdr"))
    numbered = table.reset_index(drop=True)
    p, *keys = (numbered[columns.find(name, table.columns)] for name in ("p", *columns.as_list(by)))
    family = p.groupby(keys, dropna=False).ngroup() if keys else pd.Series(0, p.index)
    p = p.dropna().sort_values(ascending=method != "fdr")
    size, place = p.groupby(family).transform("size"), p.groupby(family).cumcount()
    if method == "holm":
        adjusted = (p * (size - place)).groupby(family).cummax()
    else:
        adjusted = p * size if method == "bonferroni" else (p * size / (size - place)).groupby(family).cummin()
    return table.assign(p_adjusted=adjusted.clip(upper=1).reindex(family.index).to_numpy())


def _parameter_sets(fit: "Fit", name: str | None) -> dict[Label, np.ndarray]:
    """For each moderator, its free slopes block by block, and then all of them."""
    table, sets = fit.model.table, {}
    for moderator in fit.sample.moderators if name is None else [fit.sample.moderator(name)]:
        blocks = {
            row: label.block.split("_")[0]
            for row, label in enumerate(table.labels)
            if label.moderator in moderator.terms and table.source[row] >= 0
        }
        names = list(dict.fromkeys(blocks.values()))
        for block in names + ["all"] * (len(names) > 1):
            rows = [row for row, own in blocks.items() if block in (own, "all")]
            sets[Label(block, None, moderator=moderator.name)] = table.leaders[np.unique(table.source[rows])]
    return sets


def _block(estimates: Estimates, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    root = estimates.root[:, rows]
    return estimates.values[:, rows], root @ root.mT
