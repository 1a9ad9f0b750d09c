"""Coverage of 95% intervals for moderation effects, when the moderator is unknown at unanswered beeps.

Each person has 121 days of 5 beeps, 79% answered. The moderator shifts the first variable's level by 1 SD, raises
its autoregression by 0.4 and doubles its innovation variance.
Under "assumed breaks" the process runs through the night, but the model restarts it each morning.

Usage: python benchmarks/interval_coverage.py [--people 1000]
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
import workload

import fmtsa_jax as fm

DAYS, COMPLIANCE = 121, 0.79
TRUTH = workload.Truth(
    level=np.array([[0.0, 0.0], [1.0, 0.0]]),
    lag=np.array([[[0.2, -0.1], [-0.1, 0.35]], [[0.4, 0], [0, 0]]]),
    cov=np.array([[[0.93, -0.3], [-0.3, 0.85]], [[0.93, 0], [0, 0]]]),
)
SLOPES = np.r_[TRUTH.level[1], TRUTH.lag[1].ravel(), TRUTH.cov[1][np.tril_indices(2)]]


def moderator(kind, shape, rng):
    if kind == "before/after":
        return np.broadcast_to(np.arange(shape[1]) >= shape[1] // 2, shape).astype(float)
    switches = rng.random(shape) < (0.5 if kind == "independent" else 0.1)
    return (switches.cumsum(1) + rng.integers(2, size=(shape[0], 1))) % 2.0


def condition(form, kind, nights, people, seed):
    rng = np.random.default_rng(seed)
    day_length = workload.BEEPS + workload.NIGHT * (nights != "breaks")
    values = moderator(kind, (people, DAYS * day_length), rng)
    mornings = np.arange(values.shape[1]) % day_length == 0
    answers = workload.draw(TRUTH, values, rng, form, restart=mornings if nights == "breaks" else None)
    frame = workload.beep_frame(answers, values, rng.random(values.shape) < COMPLIANCE, day_length)
    diary = fm.Diary(frame, person="id", day="day", beep="beep", night=workload.NIGHT if nights == "bridged" else None)
    fit = fm.ModeratedVAR(workload.names(2), moderators=["x"], form=form).fit(diary)
    return {"form": form, "moderator": kind, "nights": nights} | coverage(fit, SLOPES)


def coverage(fit, truth, ci=None):
    slopes = fit.tidy(ci=ci).dropna(subset="moderator")
    lower, upper = (slopes[limit].to_numpy().reshape(-1, len(truth)) for limit in ("lower", "upper"))
    covered = 100 * ((lower <= truth) & (upper >= truth)).mean(0)  # a failed fit counts as a miss
    return {
        "failed": np.isnan(lower[:, 0]).sum(),
        "level": covered[0],
        "lag": covered[2],
        "variance": covered[6],
        "lowest of 9": covered.min(),
        "highest of 9": covered.max(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    people = parser.parse_args().people
    warnings.simplefilter("ignore", fm.FitWarning)
    grid = itertools.product(
        ["mean", "intercept"],
        ["independent", "autocorrelated", "before/after"],
        ["bridged", "breaks", "assumed breaks"],
    )
    print(
        pd.DataFrame([condition(*cell, people, seed) for seed, cell in enumerate(grid)]).round(1).to_string(index=False)
    )
