"""Bias and coverage of the default DSEM, and how far the plain Laplace expansion shrinks the SDs.

Studies have 100 people, 2 variables and 20% missing occasions. Usage: python benchmarks/multilevel_accuracy.py [200]
With `large` after the number, it measures what the variational approximation costs at 8 variables.
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import workload

import fmtsa_jax as fm
from fmtsa_jax.models.multilevel.two_level.fitting import Problem
from fmtsa_jax.models.multilevel.two_level.people import People

TRUTH, MODEL = workload.population(2), fm.DSEM(workload.names(2))
TRUE = {
    "lag": TRUTH.lag.ravel(),
    "sd_mean": np.full(2, TRUTH.mean_sd),
    "sd_lag": TRUTH.lag_sd.ravel(),
    "sd_innovation_log_sd": np.full(2, TRUTH.log_sd_sd),
}


def diary(*design):
    return fm.Diary(workload.plain_frame(workload.multilevel(*design)), person="id", occasion="t")


def uncorrected(fit, data):
    problem = Problem(fit.model, People.of(MODEL, data), fit.left_out, fit.settings._replace(draws=32))
    outcome, estimates = problem.fit(progress=False, sampled=False)
    return replace(fit, outcome=outcome, estimates=estimates)


def rows(fit):
    table = fit.tidy().query("person.isna() and block in @TRUE")
    return table.assign(true=np.concatenate(list(TRUE.values())), entry=range(len(table)))


def report(name, tables):
    table = pd.concat(tables).dropna(subset="estimate")
    table["covered"] = (table["lower"] <= table["true"]) & (table["true"] <= table["upper"])
    means = table.groupby(["block", "entry"])[["estimate", "true", "covered"]].mean()
    print(f"{name}: {len(table) // len(means)} of {len(tables)} have estimates")
    for block, own in means.groupby("block"):
        bias = own["estimate"] - own["true"] if block == "lag" else own["estimate"] / own["true"] - 1
        print(f"  {block:21} {'bias' if block == 'lag' else 'relative bias'} {bias.round(3).tolist()}", end="")
        print(f"; coverage {own['covered'].round(3).tolist()}", flush=True)


def large(studies):
    truth, model = workload.population(8), fm.DSEM(workload.names(8))
    own = np.eye(8, dtype=bool).ravel()
    data = (diary(truth, 100, 30, 0.2, seed) for seed in range(studies))
    table = pd.concat(model.fit(one, progress=False).tidy().query("person.isna()") for one in data)
    lag, sd, log_sd = (table[table["block"] == block] for block in ("lag", "sd_lag", "innovation_log_sd"))
    estimate, lower, upper = (lag[name].to_numpy().reshape(-1, 64) for name in ("estimate", "lower", "upper"))
    covered = (lower <= truth.lag.ravel()) & (truth.lag.ravel() <= upper)
    ratio = sd["estimate"].to_numpy().reshape(-1, 64) / truth.lag_sd.ravel()
    print(f"Bias of log SDs {log_sd['estimate'].mean():.3f}")
    for name, kind in [("Autoregressions", own), ("Cross-lags", ~own)]:
        bias = (estimate - truth.lag.ravel())[:, kind].mean()
        print(f"{name}: bias {bias:.4f}, coverage {covered[:, kind].mean():.3f},", end=" ")
        print(f"relative bias of their SDs {ratio[:, kind].mean() - 1:.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    studies = int(sys.argv[1]) if sys.argv[1:] else 200
    if "large" in sys.argv:
        sys.exit(large(studies))
    for occasions in (10, 20, 50):
        corrected, plain = [], []
        for seed in range(studies):
            fit = MODEL.fit(data := diary(TRUTH, 100, occasions, 0.2, seed))
            corrected.append(rows(fit))
            if seed < studies // 4:
                plain.append(rows(uncorrected(fit, data)))
        report(f"{occasions} occasions", corrected)
        report(f"{occasions} occasions, uncorrected", plain)
    short = [diary(workload.Population(np.array([[0.4]]), 0, 1, 0), 500, 10, 0, seed) for seed in range(studies // 4)]
    for model in (fm.DSEM(["y1"]), fm.MultilevelVAR(["y1"])):
        found = [model.fit(data).tidy().query("block == 'lag'")["estimate"].iloc[0] for data in short]
        print(f"An autoregression of 0.4 at 10 occasions, {type(model).__name__}: {np.mean(found):.3f}")
