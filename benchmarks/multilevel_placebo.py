"""False alarms and power of moderators' effects in multilevel models.

Usage: python benchmarks/multilevel_placebo.py STUDIES MODEL[,MODEL] CASE ...
The models are those of MODELS. The cases are those of SIMULATED, and `time` and `coin`, which keep the real answers of
rowland2020 in the folder that FMTSA_REAL_DATA names.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fmtsa_jax as fm

MODELS = {
    "dsem": fm.DSEM(["a", "b"], ["x"]),
    "shared": fm.DSEM(["a", "b"], ["x"], random_moderation=False, robust=False),
    "mlvar": fm.MultilevelVAR(["a", "b"], ["x"]),
}
# People, occasions, and the mean and SD between people of the moderator's effect on the first mean.
SIMULATED = {"differing": (50, 50, 0, 0.4), "floor": (20, 30, 0, 0.4), "power": (50, 50, 0.1, 0)}
BLOCKS = ["mean", "intercept", "lag", "innovation_log_sd", "innovation_z"]


def simulated(case, rng):
    people, occasions, effect, sd = SIMULATED[case]
    values = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], (20 + occasions, people))
    for row in range(1, len(values)):
        values[row] += 0.4 * values[row - 1]
    x = rng.integers(2, size=(occasions, people))
    values = values[20:] + rng.normal(size=(people, 2))
    values[..., 0] += (x - 0.5) * rng.normal(effect, sd, people)
    if case == "floor":
        values = np.maximum(np.round(values + 0.3), 0)
    values[rng.random(x.shape) > 0.8] = np.nan
    occasion, person = np.indices(x.shape).reshape(2, -1)
    columns = {"a": values[..., 0].ravel(), "b": values[..., 1].ravel(), "x": x.ravel()}
    return fm.Diary(pd.DataFrame({"id": person, "t": occasion, **columns}), person="id", occasion="t")


def placebo(case, rng):
    frame = pd.read_csv(Path(os.environ["FMTSA_REAL_DATA"]) / "rowland2020/data_affect.csv")
    person, ids = pd.factorize(frame["subjno"])
    signed_time = (frame["dayno"] - 20.5) / 20 * rng.choice([-1, 1], len(ids))[person]
    x = signed_time if case == "time" else rng.integers(2, size=len(frame))
    a, b = (frame[f"emo{item}_m"] for item in rng.choice(range(1, 9), 2, replace=False))
    return fm.Diary(frame.assign(a=a, b=b, x=x), person="subjno", day="dayno", beep="beep")


def report(case, model, studies):
    tables, began = [], time.process_time()
    for seed in range(studies):
        diary = (simulated if case in SIMULATED else placebo)(case, np.random.default_rng(seed))
        table = MODELS[model].fit(diary, progress=False).tidy()
        tables.append(table.query("person.isna() and moderator == 'x' and block in @BLOCKS").dropna(subset="p"))
    table = pd.concat(tables, ignore_index=True).eval("alarm = 100 * (p < 0.05)")
    first = table.query("block in ['mean', 'intercept'] and outcome == 'a'")["alarm"]
    print(f"{case}, {model}: {len(first)} of {studies} have estimates, in {time.process_time() - began:.0f} CPU s")
    print(f"  all {len(table)} tests {table['alarm'].mean():.1f}%, mean(a) {first.mean():.1f}%,", end=" ")
    print(table.groupby("block")["alarm"].mean().round(1).to_dict())
    print(
        "  width of intervals",
        table.eval("upper - lower").groupby(table["block"]).mean().round(4).to_dict(),
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    for name in sys.argv[3:]:
        for chosen in sys.argv[2].split(","):
            report(name, chosen, int(sys.argv[1]))
