"""False alarms (%) on real answers, with a moderator that is drawn at random and so does nothing.

Needs the public diaries that docs/validation.md names.
Usage: python benchmarks/placebo.py FOLDER [--fits 500] [--seed 0]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

import fmtsa_jax as fm

FACTOR = {"mood": ["emo1_m", "emo2_m", "emo3_m", "emo4_m"]}


def studies(folder):
    """Each with its model, and its answered beeps."""
    rowland = fm.Diary(folder / "rowland2020/data_affect.csv", person="subjno", day="dayno", beep="beep")
    yield "Rowland, 2 items", fm.ModeratedVAR(["emo1_m", "emo8_m"], ["x"]), rowland
    yield "Rowland, 4 other items", fm.ModeratedVAR(["emo2_m", "emo3_m", "emo5_m", "emo7_m"], ["x"]), rowland
    yield "Rowland, a factor", fm.DynamicFactor(FACTOR, ["x"]), rowland
    trial = pd.read_csv(folder / "bringmann2013/pone.0060188.s004.txt").query("st_period == 0 and beepno <= 10")
    yield (
        "Bringmann",
        fm.ModeratedVAR(["opgewkt_", "somber__"], ["x"]),
        fm.Diary(trial, person="subjno", day="dayno", beep="beepno"),
    )
    students = pd.read_csv(next((folder / "fried2021").glob("*.csv"))).drop_duplicates(["ID", "Day", "beepvar"])
    yield "Fried", fm.ModeratedVAR(["Q1", "Q7"], ["x"]), fm.Diary(students, person="ID", day="Day", beep="beepvar")
    patient = fm.Diary(folder / "kossakowski2017/ESMdata.csv", day="date", beep="beepno")
    yield "Kossakowski", fm.ModeratedVAR(["mood_cheerf", "mood_down"], ["x"]), patient


def copies(diary, variables, fits, kind, rng):
    """Everyone, as often as it takes, with `x`: a coin per beep, or a normal value per day that may carry 0.8 over."""
    rows = pd.DataFrame({"id": diary.grid.person, "day": diary.grid.day, "beep": diary.grid.beep})
    rows = rows.assign(**{name: diary.numbers(name) for name in variables}).dropna(subset=list(variables), how="all")
    people = len(diary.people)
    rows = pd.concat(
        [rows.assign(id=rows["id"] + copy * people) for copy in range(-(-fits // people))], ignore_index=True
    )
    if kind == "coin":
        return rows.assign(x=(rng.random(len(rows)) < 0.4) * 1.0)
    day, carry = rows.groupby(["id", "day"]).ngroup().to_numpy(), 0.8 * (kind == "slow")
    return rows.assign(x=signal.lfilter([np.sqrt(1 - carry**2)], [1, -carry], rng.normal(size=day.max() + 1))[day])


def on_grid(rows):
    return fm.Diary(rows, person="id", day="day", beep="beep", check_codes=False)


def rates(table):
    return 100 * (table["p"] < 0.05)[table["p"].notna()].groupby(table["block"].str.split("_").str[0]).mean()


def false_alarms(model, rows):
    fit = model.fit(on_grid(rows), progress=False)
    tests, people, first = fit.test(), len(fit.estimates.fitted), model.variables[0]
    chosen = fm.select_moderation(model, on_grid(rows), progress=False).tidy().query("selected")
    moved = rows.assign(**{first: rows[first] + rows["x"] * rows.groupby("id")[first].transform("std") / 2})
    beside = model.fit(on_grid(moved), progress=False)
    return {
        "LR": rates(fit.test(method="lr"))["all"],
        "all": rates(tests)["all"],
        "worst block": rates(tests).drop("all").max(),
        "worst slopes": rates(fit.tidy().dropna(subset="moderator")).max(),
        "finding": 100 * fit.findings().dropna(subset="moderator")["person"].nunique() / people,
        "selected": 100 * chosen["person"].nunique() / people,
        "beside a mean": max(
            rates(one).drop(["mean", "all"], errors="ignore").max()
            for one in (beside.test(), beside.tidy().dropna(subset="moderator"))
        ),
        "tested": 100 * tests.query("block == 'all'")["p"].notna().mean(),
    }


def strangers(model, rows, rng):
    """Cross-lagged effects between one person's first item and another person's second."""
    first, second = model.variables[:2]
    rows = rows.assign(day=rows["day"] - rows.groupby("id")["day"].transform("min"))
    other = rows[["id", "day", "beep", second]].assign(id=rng.permutation(rows["id"].max() + 1)[rows["id"]])
    fit = fm.ModeratedVAR([first, second]).fit(
        on_grid(rows.drop(columns=second).merge(other, how="outer")), progress=False
    )
    own, wald = (fit.tidy(ci).query("block == 'lag' and outcome != predictor") for ci in (None, "wald"))
    found = 100 * fit.findings()["person"].nunique() / len(fit.estimates.fitted)
    return {"Wald": rates(wald)["lag"], "default": rates(own)["lag"], "finding": found}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fits", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    rng, moderation, cross_lags = np.random.default_rng(arguments.seed), {}, {}
    for name, model, diary in studies(arguments.folder):
        for kind in ("coin", "daily", "slow"):
            rows = copies(diary, model.variables, arguments.fits, kind, rng)
            moderation[name, kind] = false_alarms(model, rows)
        if len(diary.people) > 1:
            cross_lags[name] = strangers(model, rows, rng)
    for table in (moderation, cross_lags):
        print(pd.DataFrame(table).T.round(1).to_string(), end="\n\n")
