"""Centrality beside qgraph, the outcome pipeline's time and honesty, and the group tests' false alarms.

Usage: python benchmarks/decisions.py [speed] [honesty] [groups]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import workload
from multilevel_speed import clinic, once
from scipy.stats import norm
from speed import seconds

import fmtsa_jax as fm

LEFT = np.arange(58) < 23


def speed():
    model, diary = fm.MultilevelVAR(workload.names(12)), clinic(12)[1]
    fit = model.fit(diary)
    ours, table = seconds(lambda: fm.centrality(fit, person=diary.people))
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "networks.csv"), fm.edges(fit)["weight"].to_numpy().reshape(-1, 144)[1:], delimiter=",")
        _, (theirs,), betweenness = peers.run_r("qgraph.R", Path(folder, "networks.csv"))
    print(
        f"Centrality, draws and intervals included: {ours / 58_000 * 1e6:.1f} us a network; qgraph {theirs * 1e3:.1f} "
        "ms: ",
        end="",
    )
    print(f"{theirs * 58_000 / ours:.0f}x; betweenness within {abs(table['betweenness'][:12] - betweenness).max():.0e}")
    rng = np.random.default_rng(0)
    intake = pd.DataFrame(rng.normal(size=(58, 7))).add_prefix("x").mask(rng.random((58, 7)) < 0.02)
    measures = ["in_strength", "out_strength", "closeness", "betweenness", "expected_force", "density"]
    outcome = fm.OutcomeModel("left", model, intake=intake.columns, measures=measures)
    taken, fit = once(lambda: outcome.fit(diary.join(intake.assign(id=range(58), left=LEFT), person="id")))
    print(f"The whole pipeline, cold: {taken:.0f} s. {fit!r}", flush=True)


def honesty(studies=40):
    """To save time, with 30 bootstrap samples and one round of five folds."""
    for planted in (0.5, 0.85):
        rows = []
        for seed in range(studies):
            table = pd.DataFrame(np.random.default_rng(seed).normal(size=(58, 61))).add_prefix("x")
            table["x0"] += LEFT * 2**0.5 * norm.ppf(planted)
            diary = fm.Diary.from_people(table.assign(id=range(58), left=LEFT), person="id")
            rows.append(
                fm.OutcomeModel("left", candidates=table.columns, bootstraps=30)
                .fit(diary, folds=5, repeats=1, seed=seed)
                .glance()
            )
        found = pd.concat(rows)
        print(
            f"Best predictor {planted}: cross-validated AUC {found['auc'].mean():.3f} (SE {found['auc'].sem():.3f}), ",
            end="",
        )
        print(
            f"in-sample {found['in_sample_auc'].mean():.3f}; interval above 0.5 in {(found['lower'] > 0.5).mean():.0%}",
            flush=True,
        )


def groups(studies=400):
    """35 and 23 people, 56 occasions and 4 variables; then one edge is raised by 0.4."""
    truth = workload.population(4)
    for model in (
        fm.ModeratedVAR(workload.names(4)),
        fm.MultilevelVAR(workload.names(4), temporal="orthogonal", contemporaneous="fixed"),
    ):
        for raised, count in [(0, studies), (0.4, studies // 10)]:
            rows, other = [], truth._replace(lag=truth.lag + raised * np.outer(np.eye(4)[2], np.eye(4)[0]))
            for seed in range(count):
                answers = np.r_[
                    workload.multilevel(other, 23, 56, 0, 2 * seed), workload.multilevel(truth, 35, 56, 0, 2 * seed + 1)
                ]
                diary = fm.Diary(workload.plain_frame(answers).assign(left=LEFT.repeat(56)), person="id", occasion="t")
                found = fm.compare_groups(model, diary, "left", permutations=399)
                rows.append(np.array([found.edges["p"][2], found.edges["p_adjusted"].min(), *found.tests["p"]]) <= 0.05)
            print(
                f"{type(model).__name__}, raised by {raised}: that edge, any edge, structure, density: "
                f"{np.mean(rows, 0)}",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    for part in (part for part in (speed, honesty, groups) if part.__name__ in sys.argv or not sys.argv[1:]):
        part()
