"""How often the 95% intervals of centralities hold the truth.

Autoregressions are 0.4, innovations have SD 1 and correlate 0.3, and 20% of the occasions are skipped.

Usage: python benchmarks/centrality_coverage.py [separate] [rough] [large] [mlvar] [dsem]
"""

import sys
import warnings

import numpy as np
import pandas as pd
import workload
from scipy.linalg import solve_discrete_lyapunov

import fmtsa_jax as fm

SHOWN = ["in_strength", "out_strength", "density", "closeness", "betweenness", "out_expected_influence"]
DRAWS = 400


def cross_lags(items):
    """Outcomes in rows."""
    other, hub = 1 - np.eye(items), np.zeros((items, items))
    hub[1:, 0] = 0.35
    return {"all 0": 0 * other, "all 0.1": 0.1 * other, "one hub": hub}


def simulated(lags, answers, rng, rough=False):
    """Rough innovations are skewed, and share a variance that wanders."""
    (people, items, _), length = lags.shape, answers * 5 // 4
    shape = (50 + length, people, items)
    shocks = rng.normal(size=shape)
    if rough:
        log_sd = 0.4 * rng.normal(size=(shape[0] // 5 + 1, people, 1)).repeat(5, 0)[: shape[0]]
        shocks = (rng.gamma(2, size=shape) - 2) / np.sqrt(2) * np.exp(log_sd - 0.16)
    values = shocks @ np.linalg.cholesky(0.3 + 0.7 * np.eye(items)).T
    for time in range(1, len(values)):
        values[time] += np.einsum("pij,pj->pi", lags, values[time - 1])
    values = values[50:].swapaxes(0, 1) + rng.normal(size=(people, 1, items))
    values[rng.random((people, length)) < 0.2] = np.nan
    return fm.Diary(workload.plain_frame(values), person="id", occasion="t")


def true_network(lag, kind="temporal"):
    """The weights, and each node's predictability."""
    cov = 0.3 + 0.7 * np.eye(len(lag))
    variance, precision = solve_discrete_lyapunov(lag, cov).diagonal(), np.linalg.inv(cov)
    if kind == "temporal":
        return lag.T * np.sqrt(variance[:, None] / variance), 1 - 1 / variance
    return -precision / precision[0, 0], 1 - 1 / precision.diagonal()


def truth(weights, explained):
    return fm.centrality(weights)[SHOWN].assign(predictability=explained)


def coverage(table, true, hub=False):
    """With a `hub`, the lesser of its coverage and the other nodes'."""
    true = pd.concat([true] * (len(table) // len(true)), ignore_index=True)
    table = table.reset_index(drop=True)
    known = table["density_lower"].notna()
    covered = {
        name: ((table[f"{name}_lower"] <= own + 1e-9) & (own - 1e-9 <= table[f"{name}_upper"]))[known]
        .groupby((table["node"] == "y1") & hub)
        .mean()
        .min()
        for name, own in true.items()
    }
    return f"{known.sum() // table['node'].nunique()} networks; " + ", ".join(
        f"{name} {share:.1%}" for name, share in covered.items()
    )


def single_series(items, answers, people, designs, rough=False):
    model, rng = fm.ModeratedVAR(workload.names(items)), np.random.default_rng(0)
    for name in designs:
        lag = 0.4 * np.eye(items) + cross_lags(items)[name]
        fit = model.fit(simulated(np.tile(lag, (people, 1, 1)), answers, rng, rough))
        for kind in ["temporal", "contemporaneous"][: 1 + (name == "all 0")]:
            table = fm.centrality(fit, kind, draws=DRAWS)
            print(f"{items} x {answers}{', rough' * rough}, {name}, {kind}: ", end="")
            print(coverage(table, truth(*true_network(lag, kind)), name == "one hub"))
            first, named = table.query("node == 'y1'"), table["most_central"].str.contains("out_strength")
            print(
                f"    y1's out-strength exceeds 0 in {(first['out_strength_lower'] > 0).mean():.1%}, its influence in "
                f"{(first['out_expected_influence_lower'] > 0).mean():.1%}; some node is called the most central by "
                f"out-strength in {named.sum() / len(first):.1%}",
                flush=True,
            )


def separate():
    for answers in (100, 40):
        single_series(4, answers, 400, ["all 0", "all 0.1", "one hub"])


def rough():
    single_series(4, 100, 400, ["all 0", "all 0.1", "one hub"], rough=True)


def large():
    single_series(8, 200, 150, ["all 0", "one hub"])


def differing(lag, people, rng):
    lags = rng.normal(lag, 0.1, (2 * people, *lag.shape))
    return lags[abs(np.linalg.eigvals(lags)).max(1) < 0.9][:people]


def two_levels(model, studies):
    """Studies of 40 people with 100 answers, whose lagged effects have an SD of 0.1."""
    rng, items = np.random.default_rng(0), len(model.variables)
    for name in ("all 0", "all 0.1"):
        lag, population, people, theirs = 0.4 * np.eye(items) + cross_lags(items)[name], [], [], []
        for study in range(studies):
            lags = differing(lag, 40, rng)
            fit = model.fit(simulated(lags, 100, rng))
            table = fm.centrality(fit, draws=DRAWS // 2)
            population.append(table[:items])
            if study < 10:
                people.append(table[items:])
                theirs += [truth(*true_network(own)) for own in lags]
        everyone = differing(lag, 5000, rng)
        weights = np.mean([true_network(own)[0] for own in everyone], 0) * (name != "all 0")
        true = truth(weights, true_network(everyone.mean(0))[1])
        print(f"{type(model).__name__}, {name}. The population: {coverage(pd.concat(population), true)}")
        print(f"    People: {coverage(pd.concat(people), pd.concat(theirs))}", flush=True)


def mlvar():
    two_levels(fm.MultilevelVAR(workload.names(4), temporal="orthogonal", contemporaneous="fixed"), 150)


def dsem():
    two_levels(fm.DSEM(workload.names(3), random=["mean", "lag"]), 60)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    for part in (separate, rough, large, mlvar, dsem):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
