"""Coverage of 95% Wald intervals for moderation effects when the moderator is missing on 20% of days.

Each person has 121 days of 5 beeps, 79% answered, and a day-level moderator with a day-to-day correlation of 0.3.
Days go missing at random, or more often the lower that day's answers are. The effects are those of
interval_coverage.py; a continuous moderator has half of them per SD.

Usage: python benchmarks/imputation_coverage.py [--people 1000]
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
import workload
from interval_coverage import COMPLIANCE, DAYS, SLOPES, TRUTH, coverage
from scipy.signal import lfilter

import fmtsa_jax as fm

DAY_LENGTH = workload.BEEPS + workload.NIGHT
# Under the log link: half the level and a quarter of the lag effect, and the variance doubles over two SDs.
LOG_SD_SLOPE = np.log(2) / 4
CONTINUOUS = np.r_[0.5, 0, 0.1, 0, 0, 0, LOG_SD_SLOPE, 0, 0]


def answers_for(kind, values, rng):
    if kind == "binary":
        return workload.draw(TRUTH, values, rng)
    truth = workload.Truth(TRUTH.level * [[1], [0.5]], TRUTH.lag * [[[1]], [[0.25]]], TRUTH.cov * [[[1]], [[0]]])
    return workload.draw(truth, values, rng, log_sd=np.array([LOG_SD_SLOPE, 0]))


def condition(kind, missingness, people, seed):
    rng = np.random.default_rng(seed)
    daily = lfilter([np.sqrt(1 - 0.3**2)], [1, -0.3], rng.normal(size=(people, DAYS + 10)))[:, 10:]
    values = (daily > 0 if kind == "binary" else daily).astype(float).repeat(DAY_LENGTH, 1)
    answers, answered = answers_for(kind, values, rng), rng.random(values.shape) < COMPLIANCE
    seen = answered & (np.arange(values.shape[1]) % DAY_LENGTH < workload.BEEPS)
    mood = ((answers[..., 0] - answers[..., 0].mean()) * seen).reshape(people, DAYS, -1).sum(2)
    urge = rng.normal(size=daily.shape) - (missingness == "on low days") * mood / mood.std()
    lost = (urge > np.quantile(urge, 0.8)).repeat(DAY_LENGTH, 1)
    frame = workload.beep_frame(answers, np.where(lost, np.nan, values), answered)
    diary = fm.Diary(frame, person="id", day="day", beep="beep", night=workload.NIGHT)
    for rule in ("multiple", "expected"):
        fit = fm.ModeratedVAR(workload.names(2), moderators=["x"], fill=rule).fit(diary)
        yield {"moderator": kind, "missing": missingness, "fill": rule} | coverage(
            fit, SLOPES if kind == "binary" else CONTINUOUS, "wald"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    people = parser.parse_args().people
    warnings.simplefilter("ignore", fm.FitWarning)
    grid = itertools.product(["binary", "continuous"], ["at random", "on low days"])
    rows = [row for seed, cell in enumerate(grid) for row in condition(*cell, people, seed)]
    print(pd.DataFrame(rows).round(1).to_string(index=False))
