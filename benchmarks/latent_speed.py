"""Times the factor models beside OpenMx, and the RI-CLPM beside lavaan, warm, with standard errors and fit indices.

Usage: python benchmarks/latent_speed.py
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from speed import seconds

import fmtsa_jax as fm

RNG = np.random.default_rng(0)
LAG, SHOCK = np.array([[0.45, -0.15], [0.1, 0.4]]), [[0.6, -0.2], [-0.2, 0.7]]


def process(lag, shock, people, length):
    values = RNG.multivariate_normal(np.zeros(len(lag)), shock, (length, people))
    for time in range(1, length):
        values[time] += values[time - 1] @ lag.T
    return values.swapaxes(0, 1)


def frame(values, names, missing):
    people, length, _ = values.shape
    table = pd.DataFrame(values.reshape(people * length, -1), columns=names)
    return table.mask(RNG.random(table.shape) < missing).assign(
        id=np.arange(people).repeat(length), t=np.tile(np.arange(1, length + 1), people)
    )


def report(name, ours, theirs, logliks, statuses):
    gap = abs(theirs[1] + 2 * np.array(logliks)[: len(theirs[1])]).max()
    print(
        f"{name}: {ours * 1e3:.2f} ms; peer {np.mean(theirs[0]) * 1e3:.0f} ms: {np.mean(theirs[0]) / ours:.0f}x; ",
        end="",
    )
    print(f"-2 log L within {gap:.0e}; {pd.Series(statuses).value_counts().to_dict()}", flush=True)


def factor_model(file, residual_ar, people=200):
    if residual_ar:
        factors, loading = {"f": ["y1", "y2", "y3", "y4"]}, np.c_[[1, 0.8, 1.2, 0.7], np.eye(4)]
        values = (
            process(np.diag([0.6, 0.3, 0.2, 0.4, 0.1]), np.diag([0.6, 0.3, 0.4, 0.35, 0.45]), people, 500) @ loading.T
        )
    else:
        factors, loading = {"f1": ["y1", "y2", "y3"], "f2": ["y4", "y5", "y6"]}, np.kron(np.eye(2), [[1], [0.8], [1.2]])
        values = process(LAG, SHOCK, people, 400) @ loading.T + RNG.normal(0, 0.6, (people, 400, 6))
    model = fm.DynamicFactor(
        factors, residual_ar=residual_ar, initial=(np.zeros(loading.shape[1]), np.eye(loading.shape[1]))
    )
    rows, theirs = frame(values, model.variables, 0.1), []
    ours, fit = seconds(partial(model.fit, fm.Diary(rows, person="id", occasion="t")))
    for person in range(3):
        rows[rows["id"] == person].to_csv(file, index=False)
        theirs.append(peers.run_r("factor.R", file, *["residual_ar"] * residual_ar)[1:])
    report(
        "Residual AR" if residual_ar else "Two factors",
        ours / people,
        np.concatenate(theirs, 1),
        *fit.glance()[["loglik", "status"]].T.to_numpy(),
    )


def panel_model(file, missing, count):
    sets = [
        frame(process(LAG, SHOCK, 126, 6) + RNG.normal(size=(126, 1, 2)), ["x", "y"], missing) for _ in range(count)
    ]
    diaries, model = (
        [fm.Diary(rows, person="id", occasion="t") for rows in sets],
        fm.RICLPM(["x", "y"], equal=["lag", "innovation", "mean"], robust=False),
    )
    ours, fits = seconds(lambda: [fit for fit in model.fit_many(diaries) if fit.indices])
    pd.concat(rows.assign(set=number) for number, rows in enumerate(sets[:10])).to_csv(file, index=False)
    outcomes = pd.concat(fit.glance() for fit in fits)
    report(
        f"RI-CLPM, {missing:.0%} missing",
        ours / count,
        peers.run_r("panel.R", file)[1:],
        outcomes["loglik"],
        outcomes["status"],
    )
    print(f"  one data set alone: {seconds(lambda: model.fit(diaries[0]))[0] * 1e3:.0f} ms")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    with tempfile.TemporaryDirectory() as folder:
        for residual in (False, True):
            factor_model(Path(folder, "data.csv"), residual)
        for share, sets in [(0, 500), (0.1, 100)]:
            panel_model(Path(folder, "data.csv"), share, sets)
