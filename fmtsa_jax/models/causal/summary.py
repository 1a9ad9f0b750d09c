"""The small tables of a causal fit's summary, report and command."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.estimation import parallel
from fmtsa_jax.models.causal.queries import CausalQueries
from fmtsa_jax.text import number


def coefficient_table(table: pd.DataFrame) -> pd.DataFrame:
    """One person's `tidy`."""
    span = table["first"].astype(str) + "-" + table["last"].astype(str)
    kinds = (
        table["kind"].where(table["kind"] != "piecewise", span).replace("random_walk", "random walk (step variance)")
    )
    names = table["equation"] + ": " + table["term"].replace("noise", "noise variance")
    return pd.concat(
        [kinds.rename("occasions"), table[["estimate", "se", "lower", "upper"]].map(number)], axis=1
    ).set_axis(names.to_numpy())


def kinds_table(table: pd.DataFrame) -> pd.DataFrame:
    """How many people have each kind of each coefficient."""
    own = table.drop_duplicates(["person", "equation", "term"])
    counts = pd.get_dummies(own["kind"]).groupby((own["equation"] + ": " + own["term"]).to_numpy(), sort=False).sum()
    return counts.reindex(columns=["constant", "piecewise", "random_walk"], fill_value=0)


def main_effects(fit: CausalQueries) -> dict[str, tuple[str, int | None]]:
    """The estimands that summaries, reports and the command show. A simulated sum without end is too slow for them."""
    endless = {} if fit.model.interactions else {"cumulative overall": ("cumulative_overall", None)}
    return {"contemporaneous": ("contemporaneous", None), "lag, q=1": ("lag", 1), "total, q=1": ("total", 1), **endless}


def all_effects(fit: CausalQueries, qs: Sequence[int], intervals: dict[str, Any]) -> pd.DataFrame:
    """Every estimand that needs no pattern, in one table. It goes person by person, so that each is drawn once."""
    asked = [one for one in main_effects(fit).values() if one[1] is None] + [("cumulative_direct", None)]
    asked += [(name, q) for name in ("direct", "lag", "total") for q in qs]

    def own(who: np.ndarray) -> list[pd.DataFrame]:
        one = fit.only(who[0])
        return [
            one.effect(exposure, name, q, **intervals).assign(exposure=exposure, estimand=name, q=q)
            for exposure in fit.model.exposures
            for name, q in asked
        ]

    parts = parallel.map_chunks(own, list(np.arange(len(fit.series))[:, None]), "Effects")
    table = pd.concat([part for _, tables in parts for part in tables], ignore_index=True)
    first = ["person", "exposure", "estimand", "q"]
    return table[[*first, *table.columns.drop(first)]]


def median_effects(fit: CausalQueries) -> pd.DataFrame:
    medians = {
        exposure: {
            title: fit.effect(exposure, *estimand, average=True, draws=0)["estimate"].median()
            for title, estimand in main_effects(fit).items()
        }
        for exposure in fit.model.exposures
    }
    return pd.DataFrame(medians).map(number)
