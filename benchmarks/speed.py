"""Times the headline fit beside its peers, in one run. Usage: python benchmarks/speed.py [--people 1000]"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import workload

import fmtsa_jax as fm


def seconds(task, repeats=3):
    """The median of warm runs, and the result."""
    result, times = task(), []
    for _ in range(repeats):
        begun = time.perf_counter()
        task()
        times.append(time.perf_counter() - begun)
    return float(np.median(times)), result


def fitter(answers, moderator):
    diary = fm.Diary(workload.long_frame(answers, moderator), person="id", occasion="t")
    model = fm.ModeratedVAR(workload.names(answers.shape[2]), moderators=["x"])
    return lambda: model.fit(diary, progress=False)


def against_peers(people, items):
    import peers

    answers, moderator = workload.headline(people, items=items)
    ours, fit = seconds(fitter(answers, moderator))
    ours, table = ours / people, fit.tidy(ci="wald")
    estimates, errors = (table[column].to_numpy().reshape(people, -1) for column in ("estimate", "se"))
    converged = fit.glance()["status"].eq("converged").sum()
    print(f"fmtsa_jax     {ours * 1e3:9.2f} ms a person; {converged} of {people} converged")

    def report(name, each, gap):
        print(
            f"{name:13} {each * 1e3:9.2f} ms a person; {each / ours:6.0f}x; estimates within {gap:.3f} SE", flush=True
        )

    for name, peer, count in [("textbook JAX", peers.textbook_jax, 16), ("statsmodels", peers.statsmodels, 3)]:
        count = min(count, people)
        total, (theirs, _) = seconds(lambda peer=peer, count=count: peer(answers[:count], moderator[:count]), 1)
        report(name, total / count, (abs(theirs - estimates[:count]) / errors[:count]).max())
    print(f"One person alone, warm: {seconds(fitter(answers[:1], moderator[:1]))[0] * 1e3:.1f} ms")

    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{person}.csv") for person in range(min(3, people))]
        for person, file in enumerate(files):
            workload.long_frame(answers[person, None], moderator[person, None]).to_csv(file, index=False)
        command = [sys.executable, "-m", "fmtsa_jax", "fit", files[0], "--occasion", "t", "--moderators", "x"]
        command += ["--variables", *workload.names(items), "--out", Path(folder, "results")]
        cold, again = (
            seconds(
                partial(
                    subprocess.run, command, check=True, capture_output=True, env=os.environ | {"FMTSA_CACHE": cache}
                ),
                5,
            )[0]
            for cache in ("", folder)
        )
        print(f"The command for one person, with its report: {cold:.2f} s without a cache, {again:.2f} s with")
        if not peers.has_openmx():
            print("OpenMx is not installed.")
            return
        process, run, theirs = zip(*map(peers.openmx, files), strict=True)
        means = np.array(theirs)[:, :items]
        report(
            "OpenMx", np.mean(run), (abs(means - estimates[: len(files), :items]) / errors[: len(files), :items]).max()
        )
        whole = np.median(process)
        print(f"OpenMx's whole process: {whole:.2f} s; ours takes {cold / whole:.0%} and {again / whole:.0%} of it")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--variables", type=int, default=2)
    arguments = parser.parse_args()
    against_peers(arguments.people, arguments.variables)
