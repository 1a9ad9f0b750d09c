"""How often short series converge: 120 answered beeps and a continuous day-level moderator.

Usage: python benchmarks/convergence.py [--people 1000]
"""

import argparse
import warnings

import numpy as np
import workload

import fmtsa_jax as fm

TRUTH = workload.Truth(
    level=np.array([[0.45, -0.25], [0.12, -0.15]]),
    lag=np.array([[[0.35, -0.25], [-0.05, 0.4]], [[0.05, 0.03], [-0.03, -0.05]]]),
    cov=np.array([[[0.65, -0.25], [-0.25, 0.55]], [[-0.08, 0.05], [0.05, -0.08]]]),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    people, rng = parser.parse_args().people, np.random.default_rng(0)
    warnings.simplefilter("ignore", fm.FitWarning)
    sleep = rng.normal(size=(people, 40)).clip(-4, 4).repeat(workload.BEEPS + workload.NIGHT, 1)
    frame = workload.beep_frame(workload.draw(TRUTH, sleep, rng), sleep, rng.random(sleep.shape) < 0.86)
    diary = fm.Diary(frame.groupby("id").head(120), person="id", day="day", beep="beep", night=workload.NIGHT)
    for link in ("auto", "linear"):
        fits = fm.ModeratedVAR(workload.names(2), moderators=["x"], innovation_link=link).fit(diary).glance()
        print(f"innovation_link={link!r}: {fits['status'].value_counts().to_dict()}")
