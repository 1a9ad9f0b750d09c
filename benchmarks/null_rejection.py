"""How often the joint tests reject at 5% when the moderator does nothing.

Each person has 121 days of 5 beeps, 79% answered. Usage: python benchmarks/null_rejection.py [--people 2000]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import workload
from interval_coverage import COMPLIANCE, DAYS, TRUTH

import fmtsa_jax as fm

DAY_LENGTH = workload.BEEPS + workload.NIGHT


def rejections(kind, method, people, seed):
    rng = np.random.default_rng(seed)
    daily = rng.normal(size=(people, DAYS)).repeat(DAY_LENGTH, 1)
    values = daily if kind == "continuous" else (rng.random(daily.shape) < 0.68).astype(float)
    answers = workload.draw(TRUTH, 0 * values, rng)
    if method == "D1":
        values = np.where(rng.random((people, DAYS)).repeat(DAY_LENGTH, 1) < 0.2, np.nan, values)
    frame = workload.beep_frame(answers, values, rng.random(values.shape) < COMPLIANCE)
    diary = fm.Diary(frame, person="id", day="day", beep="beep", night=workload.NIGHT)
    fit = fm.ModeratedVAR(workload.names(2), moderators=["x"], fill="multiple" if method == "D1" else "expected").fit(
        diary
    )
    tests = fit.test(method="lr" if method == "lr" else "wald")
    rates = (tests["p"] < 0.05).groupby(tests["block"], sort=False).mean() * 100
    return {"moderator": kind, "test": method, "failed": tests["p"].isna().sum(), **rates}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=2000)
    people = parser.parse_args().people
    warnings.simplefilter("ignore", fm.FitWarning)
    cases = [("binary", "lr"), ("continuous", "lr"), ("binary", "wald"), ("continuous", "wald"), ("continuous", "D1")]
    print(
        pd.DataFrame([rejections(*case, people, seed) for seed, case in enumerate(cases)])
        .round(1)
        .to_string(index=False)
    )
