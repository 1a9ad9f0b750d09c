"""Times calibrated results and bootstrap refits beside ordinary fits, and profile limits beside OpenMx's mxCI.

Usage: python benchmarks/intervals_speed.py
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import peers
import workload
from speed import fitter, seconds


def with_defaults(plain):
    fit = plain()
    return fit.tidy(), fit.test(), fit.findings()


if __name__ == "__main__":
    for people, occasions, items in [(1, 968, 2), (1000, 968, 2), (1000, 100, 2), (1, 968, 8), (16, 968, 8)]:
        plain = fitter(*workload.headline(people, occasions, items))
        bare, whole = seconds(plain)[0], seconds(partial(with_defaults, plain))[0]
        print(
            f"{people} x {items} x {occasions}: {whole:.3f} s with table, tests and findings; {whole / bare:.1f} fits"
        )
    answers, moderator = workload.headline(1000)
    fit = fitter(answers[:1], moderator[:1])()
    # A fit remembers its intervals, so each run gets a fresh copy.
    ordinary, resampled = (
        seconds(fitter(answers, moderator))[0],
        seconds(lambda: replace(fit).tidy(ci="bootstrap", draws=1000))[0],
    )
    print(f"1,000 bootstrap refits {resampled:.2f} s; 1,000 ordinary fits {ordinary:.2f} s: {resampled / ordinary:.0%}")
    profiled = seconds(lambda: replace(fit).tidy(ci="profile"))[0]
    print(f"Profile limits for 18 parameters {profiled * 1e3:.0f} ms")
    if peers.has_openmx():
        with tempfile.TemporaryDirectory() as folder:
            workload.long_frame(answers[:1], moderator[:1]).to_csv(Path(folder, "one.csv"), index=False)
            theirs = peers.openmx(Path(folder, "one.csv"), "intervals")[1][1]
        print(f"mxCI {theirs:.1f} s: {theirs / profiled:.0f}x")
