"""A published simulation study of the RI-CLPM against three multilevel models.

Usage: python benchmarks/panel_study.py --replications 500 --out DIR [--follow-up] [--peers] [--fixed-cost]
The target is the effect of x on y. docs/studies.md names the paper, and says how its generator is read.
"""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

import fmtsa_jax as fm
from fmtsa_jax.studies.generating import Cell, draw

MODEL = fm.RICLPM(["x", "y"], equal=["lag", "innovation", "mean"], robust=False)
ESTIMATORS = {"riclpm": MODEL} | {
    f"mlm{number}": fm.LaggedMLM("y", "x", kind)
    for number, kind in enumerate(["covariate", "ar1", "lagged_outcome"], 1)
}
CONDITIONS = {
    "alpha_y": [0, 0.3, 0.6],
    "alpha_x": [0, 0.3, 0.6],
    "beta": [0, 0.2, 0.4],
    "gamma": [-0.4, -0.2, 0, 0.2, 0.4],
    "error_correlation": [0, 0.4],
    "people": [50, 100, 200],
    "occasions": [5, 10, 15],
}
# The paper gives only alpha_y and beta.
FOLLOW_UP = {
    "alpha_y": [0.66],
    "alpha_x": [0, 0.3, 0.6],
    "beta": [-0.11],
    "gamma": [0],
    "error_correlation": [0, -0.4],
    "people": [126],
    "occasions": [5, 10, 16],
}


def lag_matrix(condition):
    return np.array([[condition["alpha_x"], condition["gamma"]], [condition["beta"], condition["alpha_y"]]])


def is_stationary(condition):
    return abs(np.linalg.eigvals(lag_matrix(condition))).max() < 1 - 1e-9


def parameters(condition):
    """Innovations that keep the within-person variances at 1. Without a stationary process, only up to wave 2."""
    lag = lag_matrix(condition)

    def step(correlation):
        carried = lag @ [[1, correlation], [correlation, 1]] @ lag.T
        variances = np.maximum(1 - carried.diagonal(), 0)
        covariance = condition["error_correlation"] * np.sqrt(variances.prod())
        return carried[0, 1] + covariance, *variances, covariance

    within = brentq(lambda value: step(value)[0] - value, -0.999, 0.999) if is_stationary(condition) else 0
    names = ["x -> x", "y -> x", "x -> y", "y -> y", "x <-> x", "y <-> y", "x <-> y", "initial(x, y)"]
    return dict(zip(names, [*lag.ravel(), *step(within)[1:], within], strict=True))


def study(conditions, replications):
    design = fm.Design(occasions=5)
    return fm.Study(
        MODEL,
        parameters,
        design,
        conditions=conditions,
        estimators=ESTIMATORS,
        targets=["x -> y"],
        replications=replications,
    )


def report(table):
    stationary = table[table["stationary"]].assign(absolute=lambda rows: rows["proportional_bias"].abs())
    groups = stationary.groupby("estimator", sort=False)
    print((100 * groups[["absolute", "type_1_error"]].agg(["mean", "std", "min", "max"])).round(1).to_string())
    print((100 * groups[["convergence", "coverage"]].mean()).round(1))
    example = stationary.query(
        "alpha_y == 0.3 and alpha_x == 0.3 and gamma == 0.2 and error_correlation == 0.4 and beta > 0"
    )
    print(
        "Bias of mlm1 by waves:",
        example.query("estimator == 'mlm1'").groupby("occasions")["bias"].mean().round(3).to_dict(),
    )
    print(
        stationary.loc[
            [*groups["bias"].idxmin(), *groups["bias"].idxmax()], [*CONDITIONS, "estimator", "bias", "wrong_sign"]
        ].to_string()
    )
    print(
        "Not stationary:",
        table[~table["stationary"]]
        .groupby("estimator")[["bias", "coverage", "convergence"]]
        .mean()
        .round(3)
        .to_dict("index"),
    )


def against_peers():
    """One condition of each size, with the other factors drawn at random."""
    import peers

    rng, theirs, gaps = np.random.default_rng(0), [], []
    sample = [
        {name: rng.choice(levels).item() for name, levels in CONDITIONS.items()}
        | {"people": people, "occasions": waves}
        for people in CONDITIONS["people"]
        for waves in CONDITIONS["occasions"]
    ]
    planned = study(sample, 500)
    planned.run()
    begun = time.perf_counter()
    replace(planned, seed=1).run()
    ours = (time.perf_counter() - begun) / (500 * len(sample))
    for condition in sample:
        diary = draw(
            MODEL,
            Cell(fm.Design(people=condition["people"], occasions=condition["occasions"]), parameters(condition), 0),
            0,
            3,
        )
        with tempfile.TemporaryDirectory() as folder:
            diary.to_frame().eval(f"set = person // {condition['people']}").to_csv(
                Path(folder, "data.csv"), index=False
            )
            _, seconds, estimates = peers.run_r("panel_study.R", Path(folder, "data.csv"))
        fits = (one.fit(diary.select(range(condition["people"]))).tidy() for one in ESTIMATORS.values())
        gaps.append(
            abs(
                estimates
                - [
                    fit.query("block == 'lag' and predictor == 'x' and outcome == 'y'")["estimate"].item()
                    for fit in fits
                ]
            ).max()
        )
        theirs.append(seconds.mean())
    print(
        f"Per replication: {ours * 1e3:.2f} ms; lavaan and nlme {np.mean(theirs) * 1e3:.0f} ms: "
        f"{np.mean(theirs) / ours:.0f}x; estimates within {max(gaps):.0e}"
    )


def fixed_cost():
    """With the fewest replications, nearly all the time is what a run costs whatever their number."""
    times = []
    for _ in range(2):
        begun = time.process_time()
        study(CONDITIONS | {"alpha_y": [0.3], "alpha_x": [0.3]}, 2).run(progress=False)
        times.append(time.process_time() - begun)
    print(f"270 conditions: {times[0]:.1f} CPU seconds at first, then {times[1] / 270 * 1e3:.0f} ms a condition")


def main(arguments):
    begun = time.perf_counter()
    table = study(FOLLOW_UP if arguments.follow_up else CONDITIONS, arguments.replications).run(arguments.out).tidy()
    table.insert(len(CONDITIONS), "stationary", [is_stationary(row) for row in table.to_dict("records")])
    table.to_csv(arguments.out / "summary.csv", index=False)
    if arguments.follow_up:
        print(
            (
                100 * table.pivot_table("proportional_bias", ["error_correlation", "alpha_x", "occasions"], "estimator")
            ).round()
        )
    else:
        report(table)
    print(
        f"{(time.perf_counter() - begun) / 60:.1f} minutes; peak "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--follow-up", action="store_true", help="the 126-person follow-up instead")
    parser.add_argument(
        "--peers", action="store_true", help="time a sample of conditions beside lavaan and nlme instead"
    )
    parser.add_argument("--fixed-cost", action="store_true", help="time a run of 2 replications instead")
    given = parser.parse_args()
    against_peers() if given.peers else fixed_cost() if given.fixed_cost else main(given)
