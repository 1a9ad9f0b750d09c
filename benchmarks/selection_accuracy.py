"""Whether selection finds 4 strong effects among 189: 6 variables, 3 moderators and 500 answered beeps.

Moderator x (0/1) shifts a mean by 0.6 SD, raises a cross-lagged effect by 0.4, raises an autoregression by 0.4 and
multiplies an innovation variance by 2.5. Moderators u (0/1) and v (day-level, continuous) do nothing.

Usage: python benchmarks/selection_accuracy.py [--people 100] [--gamma 1]
"""

import argparse
import time

import numpy as np
import workload

import fmtsa_jax as fm

ITEMS, DAYS = 6, 130
STRONG = {("mean", "y1", ""), ("lag", "y2", "y3"), ("lag", "y4", "y4"), ("innovation_log_sd", "y5", "y5")}


def study(people, effects, rng):
    own = np.eye(ITEMS)
    truth = workload.Truth(
        np.zeros((2, ITEMS)),
        np.array([0.3 * own + 0.1 * np.roll(own, 1, 0), 0 * own]),
        np.array([0.6 * own + 0.25, 0 * own]),
    )
    truth.level[1, 0], truth.lag[1, 1, 2], truth.lag[1, 3, 3] = 0.6 * effects, 0.4 * effects, 0.4 * effects
    moderator = (rng.random((people, DAYS * (workload.BEEPS + workload.NIGHT))) < 0.5).astype(float)
    answers = workload.draw(truth, moderator, rng, log_sd=own[4] * np.log(2.5) / 2 * effects)
    frame = workload.beep_frame(answers, moderator, rng.random(moderator.shape) < 0.85).groupby("id").head(500)
    frame = frame.assign(
        u=rng.random(len(frame)) < 0.3, v=rng.normal(size=(people, DAYS + 1))[frame["id"], frame["day"]]
    )
    return fm.Diary(frame, person="id", day="day", beep="beep", night=workload.NIGHT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100)
    parser.add_argument("--gamma", type=float, default=1.0)
    arguments = parser.parse_args()
    model = fm.ModeratedVAR(workload.names(ITEMS), moderators=["x", "u", "v"])
    for effects in (True, False):
        diary, begun = study(arguments.people, effects, np.random.default_rng(int(effects))), time.perf_counter()
        chosen = (
            fm.select_moderation(model, diary, gamma=arguments.gamma).tidy().query("selected").fillna({"predictor": ""})
        )
        each = (time.perf_counter() - begun) / arguments.people
        true = sum(
            row.moderator == "x" and (row.block, row.outcome, row.predictor) in STRONG for row in chosen.itertuples()
        )
        if effects:
            print(
                f"Found {true / len(STRONG) / arguments.people:.1%} of the effects; {1 - true / len(chosen):.1%} of "
                f"{len(chosen)} discoveries were false; {each:.2f} s a person"
            )
        else:
            print(f"With no true effect, {chosen['person'].nunique()} of {arguments.people} people got any")
