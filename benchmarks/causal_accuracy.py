"""How well coefficients="auto" finds a jump, and how its intervals cover, on series of 708 days.

The exposure depends on yesterday's exposure, outcome and covariate. The intercept is a random walk whose steps have
2% of the noise variance. On 15% of the days everything is missing; with --impute, only the outcome and the covariate.
In one condition the exposure's effect jumps by 1.5 noise SDs on day 355; in the other it is constant.

Usage: python benchmarks/causal_accuracy.py [--people 500] [--impute]
"""

import argparse
import time

import numpy as np
import pandas as pd

import fmtsa_jax as fm

DAYS, JUMP_DAY, NOISE_SD, DRIFT_SD = 708, 355, 0.5**0.5, 0.1
AUTO, YESTERDAY, THROUGH_COVARIATE = 0.35, -0.2, -0.25
COVARIATE_AUTO, ON_COVARIATE, OUTCOME_ON_COVARIATE = 0.4, 0.3, -0.1


def study(people, jump, rng, whole_days=True):
    """The diary, and the exposure's same-day effect on each day."""
    today = -0.5 - jump * NOISE_SD * (np.arange(1, DAYS + 1) >= JUMP_DAY)
    level = 2 + rng.normal(0, DRIFT_SD, (DAYS, people)).cumsum(0)
    a, y, c = np.zeros((3, DAYS, people))
    y[0] = 3
    for t in range(1, DAYS):
        a[t] = rng.random(people) < 1 / (1 + np.exp(-(0.3 + 0.6 * a[t - 1] + 0.3 * c[t - 1] - 0.2 * y[t - 1])))
        y[t] = (
            level[t]
            + AUTO * y[t - 1]
            + today[t] * a[t]
            + YESTERDAY * a[t - 1]
            + THROUGH_COVARIATE * c[t - 1]
            + rng.normal(0, NOISE_SD, people)
        )
        c[t] = COVARIATE_AUTO * c[t - 1] + ON_COVARIATE * a[t] + OUTCOME_ON_COVARIATE * y[t] + rng.normal(size=people)
    frame = pd.DataFrame({"A": a.T.ravel(), "Y": y.T.ravel(), "C": c.T.ravel()})
    frame.loc[rng.random(len(frame)) < 0.15, ["A", "Y", "C"] if whole_days else ["Y", "C"]] = np.nan
    frame = frame.assign(id=np.arange(people).repeat(DAYS), day=np.tile(np.arange(1, DAYS + 1), people))
    return fm.Diary(frame, person="id", occasion="day"), today


def true_effects(today):
    """By the closed forms, so that the product's recursion is not its own judge."""
    carry = AUTO + THROUGH_COVARIATE * OUTCOME_ON_COVARIATE
    one_back, two_back = np.roll(today, 1), np.roll(today, 2)
    first = YESTERDAY + THROUGH_COVARIATE * ON_COVARIATE + carry * one_back
    second = carry * (YESTERDAY + AUTO * two_back) + THROUGH_COVARIATE * (COVARIATE_AUTO + carry) * (
        ON_COVARIATE + OUTCOME_ON_COVARIATE * two_back
    )
    return {("lag", 1): first, ("lag", 2): second, ("total", 1): today + first, ("total", 2): today + first + second}


def condition(people, jump, impute):
    diary, today = study(people, jump, np.random.default_rng(int(jump > 0)), whole_days=not impute)
    begun = time.perf_counter()
    fit = fm.CausalModel("Y", ["A"], ["C"], missing="impute" if impute else "drop").fit(diary)
    print(f"Jump of {jump} SDs; {(time.perf_counter() - begun) / people:.2f} s a person")
    changing = fit.tidy().query("kind != 'constant' and term not in ['intercept', 'noise']")
    if jump:
        near = fit.change_points().query(f"equation == 'Y' and term == 'A' and abs(occasion - {JUMP_DAY}) <= 20")
        print(f"  found within 20 days: {near['person'].nunique() / people:.1%}")
        changing = changing.query("not (equation == 'Y' and term == 'A')")
    print(f"  a change reported in any constant slope: {changing['person'].nunique() / people:.1%}")
    covered = {key: [] for key in true_effects(today)}
    for who in range(people):
        one = fit.only(who)
        for key, truth in true_effects(today).items():
            table = one.effect("A", *key, level=0.9, draws=400)
            covered[key].append(table["lower"].le(true := truth[table["occasion"] - 1]) & table["upper"].ge(true))
    print(
        "  90% intervals cover:",
        ", ".join(f"{name} q={q} {np.mean(hits):.1%}" for (name, q), hits in covered.items()),
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=500)
    parser.add_argument("--impute", action="store_true")
    arguments = parser.parse_args()
    for size in (1.5, 0):
        condition(arguments.people, size, arguments.impute)
