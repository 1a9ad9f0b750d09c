"""One small fit of every kind. Run as a script under a release, it writes that release's fixtures; never rewrite them.

Usage: python tests/saved_fits.py tests/saved/FORMAT
"""

import inspect
import sys
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import fmtsa_jax as fm

AB = ["a", "b"]


def answers(people, length):
    rng = np.random.default_rng(5)
    state, rows = np.zeros((people, 2)), []
    level, arm = rng.normal(size=(people, 2)), np.arange(people) % 2
    for time in range(length):
        x = rng.integers(2, size=people)
        state = state @ [[0.4, 0.2], [0, 0.3]] + rng.normal(size=(people, 2))
        a, b = (level + state).T + np.outer([0.8, 0], x)
        items = {name: a + 0.7 * rng.normal(size=people) for name in ("c", "d", "e")}
        rows.append(pd.DataFrame({"id": range(people), "t": time + 1, "a": a, "b": b, "x": x, "arm": arm, **items}))
    frame = pd.concat(rows, ignore_index=True).round(2)
    frame.loc[rng.random(len(frame)) < 0.05, AB] = np.nan
    return fm.Diary(frame.assign(gaps=frame["x"].mask(frame["t"] % 9 == 0)), person="id", occasion="t")


def noisy_autoregression(values, _):
    return fm.engine.Occasion(
        jnp.array([[values["carry"]]]), jnp.exp(2 * values["log_sd"]).reshape(1, 1), item_intercept=values["mean"]
    )


CUSTOM = fm.StateSpaceModel(noisy_autoregression, {"carry": 0.2, "log_sd": 0.0, "mean": np.zeros(1)}, ["a"])


def fits():
    few, many, panel = answers(3, 100), answers(20, 25), answers(80, 4)
    yield "var", fm.ModeratedVAR(AB, ["x"]).fit(few)
    yield "pooled", fm.ModeratedVAR(AB, ["x"], form="intercept", lags=2).fit(few, pooled=True)
    yield "imputed", fm.ModeratedVAR(AB, ["gaps"], moderate=["mean"], fill="multiple").fit(few, imputations=3)
    yield "selected", fm.select_moderation(fm.ModeratedVAR(AB, ["x"]), few)
    yield "factor", fm.DynamicFactor({"f": ["c", "d", "e"]}, ["x"], residual_ar=True).fit(few)
    yield "custom", CUSTOM.fit(few)
    kinds = {"a": {"intercept": "random_walk", "x": [50]}}
    yield "causal", fm.CausalModel("a", ["x"], ["b"], coefficients=kinds).fit(few)
    yield (
        "causal_imputed",
        fm.CausalModel("a", ["x"], coefficients="constant", missing="impute").fit(few, imputations=2),
    )
    yield "riclpm", fm.RICLPM(AB, groups="arm").fit(panel)
    yield "lagged_mlm", fm.LaggedMLM("a", "b", "ar1").fit(panel)
    yield "mlvar", fm.MultilevelVAR(AB).fit(many)
    yield "dsem", fm.DSEM(AB, ["x"], predictors=["arm"], random=["mean", "lag"]).fit(many)
    yield "dsem_items", fm.DSEM({"f": ["c", "d", "e"]}, covariates=["b"], form="residual", random=["mean"]).fit(many)
    yield "nuts", fm.DSEM(["a"], random=["mean"]).fit(many, method="nuts", chains=2, draws=100, warmup=100)
    yield "outcome", fm.OutcomeModel("arm", fm.MultilevelVAR(AB), bootstraps=5).fit(many, folds=3, repeats=1)


def numbers(fit):
    """With the errors that every release computes alike."""
    table = fit.tidy(ci="wald") if "ci" in inspect.signature(fit.tidy).parameters else fit.tidy()
    return table.filter(["estimate", "se", "in_sample_se"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (folder := Path(sys.argv[1])).mkdir()
    for name, fit in fits():
        fm.save(fit, folder / f"{name}.zip")
        fm.save(fit, folder / f"{name}_without_data.zip", data=False)
        numbers(fit).to_csv(folder / f"{name}.csv", index=False, float_format="%.9g")
