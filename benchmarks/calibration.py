"""False alarms, coverage and power of the default intervals, tests and findings, on simulated people.

Unless a case says otherwise, a person has 2 items with autoregressions of 0.4 and innovations of SD 1 that correlate
0.3, and answers 80% of 5 beeps a day, 200 in all. The moderator is a coin that shows 1 in 40% of beeps.

Usage: python benchmarks/calibration.py [errors power trends repairs pooled] [--people 1000] [--seed 0]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import workload

import fmtsa_jax as fm

DAY = workload.BEEPS + workload.NIGHT
FLOOR = 0.137  # 55% of the process lies below it


def moderator(kind, people, days, rng):
    if kind == "coin":
        return (rng.random((people, days * DAY)) < 0.4).astype(float)
    values, carry = rng.normal(size=(people, days)), 0.8 * (kind == "slow")
    for day in range(1, days):
        values[:, day] = carry * values[:, day - 1] + np.sqrt(1 - carry**2) * values[:, day]
    return values.repeat(DAY, 1)


def process(x, rng, items=2, carry=0.4, tails=None, mean=0, cross=0, log_sd=0, intercept=0):
    """The effects are those of x on the first item: on its mean, its path from the second, its SD or its intercept."""
    people, occasions = x.shape
    root, state, answers = np.linalg.cholesky(0.3 + 0.7 * np.eye(items)), np.zeros((people, items)), []
    for time in range(-30, occasions):
        now, shock = x[:, time], rng.normal(size=(people, items)) @ root.T
        if tails:
            shock *= np.sqrt((tails - 2) / rng.chisquare(tails, (people, 1)))
        shock[:, 0] = shock[:, 0] * np.exp(log_sd * now) + (cross * state[:, 1] + intercept) * now
        state = (carry * state if np.ndim(carry) < 3 else np.vecdot(carry, state[:, None])) + shock
        answers.append(state + np.eye(items)[0] * (mean * now)[:, None])
    return np.stack(answers[30:], 1)


def diary(answers, x, rng, night=workload.NIGHT):
    frame = workload.beep_frame(answers, x, rng.random(x.shape) < 0.8)
    return fm.Diary(frame, person="id", day="day", beep="beep", night=night)


def fitted(answers, x, rng, moderators=("x",), night=workload.NIGHT, pooled=False, **options):
    model = fm.ModeratedVAR(workload.names(answers.shape[2]), moderators, **options)
    return model.fit(diary(answers, x, rng, night), pooled=pooled, progress=False)


def rejected(table):
    return 100 * (table["p"].dropna() < 0.05).mean()


def covered(table, true):
    return 100 * ((table["lower"] <= true) & (true <= table["upper"]))[table["lower"].notna()].mean()


def first_slope(fit, block, predictor="", **options):
    table = fit.tidy(**options).fillna({"predictor": ""})
    return table[table["block"].str.startswith(block)].query(
        "moderator == 'x' and outcome == 'y1' and predictor == @predictor"
    )


def errors(people, rng):
    """No moderation: false alarms of the joint tests and single slopes, and the coverage of base values."""
    for name, items, count, shape in [
        ("Normal, 2 items x 40 answers", 2, 40, None),
        ("Normal, 4 x 60", 4, 60, None),
        ("Normal, 6 x 100", 6, 100, None),
        ("Normal, 2 x 200", 2, 200, None),
        ("t(5) innovations", 2, 200, "tails"),
        ("55% at the floor", 2, 200, "floor"),
    ]:
        x = moderator("coin", people * 2 // items, count // 4, rng)
        answers = process(x, rng, items, tails=5 if shape == "tails" else None)
        fit = fitted(np.maximum(answers, FLOOR) if shape == "floor" else answers, x, rng)
        table, tests = fit.tidy(), fit.test()
        base, row = (
            table[table["moderator"].isna()],
            {"LR, all": rejected(fit.test(method="lr").query("block == 'all'"))},
        )
        row |= {f"test {block}": rejected(own) for block, own in tests.groupby("block", sort=False)}
        row |= {f"{block} slopes": rejected(own) for block, own in table.dropna(subset="moderator").groupby("block")}
        for label, block, own, true in [
            ("means", "mean", False, 0),
            ("carry-over", "lag", True, 0.4),
            ("cross-lags", "lag", False, 0),
            ("variances", "innovation", True, 1),
            ("covariances", "innovation", False, 0.3),
        ] * (shape != "floor"):
            row[label] = covered(base[(base["block"] == block) & ((base["outcome"] == base["predictor"]) == own)], true)
        yield name, row


def power(people, rng):
    """Against Wald's test and interval. The last two columns are for an effect that is four times as large."""
    for kind, unit in [("coin", 1), ("daily", 0.5), ("slow", 0.5)]:
        for effect, size, block, predictor in [
            ("mean", 0.27, "mean", ""),
            ("cross", 0.3, "lag", "y2"),
            ("log_sd", 0.23, "innovation", "y1"),
        ]:
            row, size = {}, size * unit * (1.4 if effect == "mean" and kind != "coin" else 1)
            for times in (1, 4):
                x = moderator(kind, people if times == 1 else people // 2, 50, rng)
                fit = fitted(process(x, rng, **{effect: size * times}), x, rng)
                own, wald = (first_slope(fit, block, predictor, ci=ci) for ci in ("calibrated", "wald"))
                width = (own["upper"] - own["lower"]).mean() / (wald["upper"] - wald["lower"]).mean()
                true = np.expm1(2 * size * times) if (effect, kind) == ("log_sd", "coin") else size * times
                if times == 1:
                    row = {
                        "Wald": rejected(wald),
                        "default": rejected(own),
                        "share": 100 * rejected(own) / rejected(wald),
                    }
                row |= {f"wider x{times}": 100 * (width - 1), f"covered x{times}": covered(own, true)}
            yield f"{kind}: {effect}", row


def trends(people, rng):
    """What the tables' p-values and the findings make of a shared trend and of a shared daily cycle."""
    x = moderator("coin", people, 50, rng)
    drift, cycle = np.linspace(0, 2, x.shape[1]), np.sin(2 * np.pi * (np.arange(x.shape[1]) % DAY) / workload.BEEPS)
    for name, shift, values, block in [
        ("A trend of 2 SD in both items: cross-lags", 1.09 * drift, None, "lag"),
        ("That trend in the moderator too: means", 1.09 * drift, rng.normal(size=x.shape) + drift, "mean"),
        ("A daily cycle in both items: cross-lags", cycle, None, "lag"),
        ("That cycle in the moderator too: means", 0.5 * cycle, rng.normal(size=x.shape) + 0.5 * cycle, "mean"),
    ]:
        answers = process(x, rng) + shift[:, None]
        fit = fitted(answers, x, rng, ()) if values is None else fitted(answers, values, rng)
        table, found = (
            one[
                (one["block"] == block)
                & (one["outcome"] != one["predictor"])
                & (one["moderator"].isna() == (values is None))
            ]
            for one in (fit.tidy(), fit.findings())
        )
        yield name, {"p < .05": rejected(table), "people with a finding": 100 * found["person"].nunique() / people}


def repairs(people, rng):
    """Measurement error, a moderator that is missing on the lowest days, and nights that are taken as breaks."""
    x = moderator("coin", people, 50, rng)
    noisy = process(x, rng, carry=0.6) + rng.normal(0, np.sqrt(0.3 / 0.7 / (1 - 0.6**2)), (*x.shape, 2))
    for name, answers in [("Reliability 0.7", noisy), ("No measurement error", process(x, rng))]:
        rows, model = diary(answers, x, rng), fm.ModeratedVAR(workload.names(2))
        named = ["measurement_error=True" in model.fit(rows.select([one])).summary() for one in rows.people]
        yield name, {"named": 100 * np.mean(named)}

    daily = moderator("daily", people // 2, 50, rng)
    answers = process(daily, rng, mean=0.6)
    level = answers[..., 0].reshape(len(daily), -1, DAY)[..., : workload.BEEPS].mean(2)
    lost = (level < np.quantile(level, 0.2, axis=1, keepdims=True)).repeat(DAY, 1)
    for name, fit, block, true in [
        ("Moderator missing on the lowest days", fitted(answers, np.where(lost, np.nan, daily), rng), "mean", 0.6),
        (
            "Intercept form with breaks",
            fitted(process(x, rng, intercept=1), x, rng, night=None, form="intercept"),
            "int",
            1,
        ),
    ]:
        slopes = first_slope(fit, block)
        yield name, {"true": true, "estimate": slopes["estimate"].mean(), "covered": covered(slopes, true)}


def pooled(people, rng):
    """Studies of 20 people who differ: SDs of 0.15 for lags, 0.4 for the slope of a mean and 0.3 for log SDs."""
    rows = []
    for _ in range(people // 4):
        x = moderator("coin", 20, 25, rng)
        answers = process(x, rng, carry=rng.normal(0.4 * np.eye(2), 0.15, (20, 2, 2)), mean=rng.normal(0, 0.4, 20))
        fit = fitted(answers * np.exp(rng.normal(0, 0.3, (20, 1, 2))), x, rng, pooled=True)
        for name, method, ci in [("Default", None, None), ("Textbook", "lr", "wald")]:
            table = fit.tidy(ci)
            cross = table[
                (table["block"] == "lag") & (table["outcome"] != table["predictor"]) & table["moderator"].isna()
            ]
            joint = rejected(fit.test(method=method).query("block == 'all'"))
            rows.append((name, joint, rejected(table.dropna(subset="moderator")), rejected(cross)))
    yield from pd.DataFrame(rows, columns=["", "test all", "slopes", "cross-lags"]).groupby("").mean().iterrows()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (errors, power, trends, repairs, pooled)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name in arguments.parts:
        table = pd.DataFrame(dict(parts[name](arguments.people, np.random.default_rng(arguments.seed)))).T
        print(f"\n{parts[name].__doc__}\n{table.round(2 if name == 'repairs' else 1).to_string(na_rep='')}", flush=True)
