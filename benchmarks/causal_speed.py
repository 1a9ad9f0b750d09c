"""Times the causal model on series of 708 days: given kinds beside statsmodels, and "auto" with all effects.

Usage: python benchmarks/causal_speed.py [--people 100]
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from causal_accuracy import study
from speed import seconds

import fmtsa_jax as fm
from fmtsa_jax.models.causal.summary import all_effects


def statsmodels(rows):
    """Both equations with a wandering intercept and the slopes as diffuse states. Returns the same-day effect."""
    past, effects = rows.shift(), []
    for outcome, regressors in [
        (rows["Y"], np.c_[rows["A"], past[["Y", "A", "C"]]]),
        (rows["C"], np.c_[rows[["A", "Y"]], past["C"]]),
    ]:
        known = np.isfinite(regressors).all(1)
        model = sm.tsa.UnobservedComponents(
            outcome.where(known).to_numpy(),
            "llevel",
            exog=np.nan_to_num(regressors),
            mle_regression=False,
            use_exact_diffuse=True,
        )
        effects.append(model.fit(disp=False).smoothed_state[1, -1])
    return effects[0]


def everything(diary):
    fit = fm.CausalModel("Y", ["A"], ["C"]).fit(diary)
    return all_effects(fit, range(1, 8), {"draws": 1000}), fit.effect("A", "general", pattern=[1, 0, 1, 0, 1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100)
    people = parser.parse_args().people
    warnings.simplefilter("ignore")  # the covariate's walk is often estimated at zero
    one, _ = study(1, 1.5, np.random.default_rng(3))
    begun = time.perf_counter()
    everything(one)
    cold, warm = time.perf_counter() - begun, seconds(lambda: everything(one))[0]
    print(f"One person, auto and 25 effects with 1,000 draws: {cold:.1f} s cold, {warm:.1f} s warm")
    with tempfile.TemporaryDirectory() as folder:
        one.to_frame().to_csv(file := Path(folder, "days.csv"), index=False)
        command = [sys.executable, "-m", "fmtsa_jax", "causal", file, "--out", Path(folder, "results")]
        command += ["--occasion", "occasion", "--outcome", "Y", "--exposures", "A", "--covariates", "C"]
        print(
            "The command, with its report: "
            f"{seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1)[0]:.1f} s"
        )

    diary, _ = study(people, 0, np.random.default_rng(4))
    model = fm.CausalModel("Y", ["A"], ["C"], coefficients={name: {"intercept": "random_walk"} for name in "YC"})
    ours, fit = seconds(lambda: model.fit(diary, progress=False))
    frames = [rows[["A", "Y", "C"]] for _, rows in diary.to_frame().groupby("person")]
    theirs, effects = seconds(lambda: list(map(statsmodels, frames)), 1)
    gap = abs(fit.tidy().query("equation == 'Y' and term == 'A'")["estimate"] - effects).max()
    print(
        f"Given kinds: {ours / people * 1e3:.1f} ms a person; statsmodels {theirs / people * 1e3:.0f} ms: "
        f"{theirs / ours:.0f}x; effects within {gap:.0e}"
    )
