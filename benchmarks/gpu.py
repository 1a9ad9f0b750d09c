"""Every target for a GPU, beside the same machine's cores and textbook JAX on the same card, within 8 minutes.

Usage: python benchmarks/gpu.py [PART ...]. Without a GPU the sizes are small, and the figures only show that it runs.
Each part has a process of its own and a time limit, so one that is too slow costs no other its turn.
"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import workload
from speed import fitter

import fmtsa_jax as fm
from fmtsa_jax.estimation import parallel

say = partial(print, flush=True)


def size(on_a_gpu, on_a_cpu):
    return on_a_cpu if jax.default_backend() == "cpu" else on_a_gpu


def timed(task, setting=None):
    """The seconds of a first and of a second run, and the result. By default, a GPU is used as users get it."""
    os.environ["FMTSA_ACCELERATE"] = setting or size("auto", "always")
    times = []
    for _ in range(2):
        begun, result = time.perf_counter(), task()
        times.append(time.perf_counter() - begun)
    return *times, result


def report_gap(ours, theirs, column="se"):
    """Of the rows that both tables have."""
    ours, theirs = (table[["estimate", column]].to_numpy()[: len(theirs)] for table in (ours, theirs))
    gaps, same = np.nanmax(abs(ours - theirs), 0), np.array_equal(np.isnan(ours), np.isnan(theirs))
    say(f"  Against the CPU: estimate within {gaps[0]:.0e}, {column} {gaps[1]:.0e}; same fits: {same} (target 1e-6)")


def headline():
    people, compared = size(100_000, 200), size(2000, 100)
    few = workload.headline(compared)
    cold, warm, fit = timed(fitter(*(np.resize(array, (people, *array.shape[1:])) for array in few)))
    converged = fit.glance()["status"].eq("converged").sum()
    say(f"{people:,} headline people in one diary: {warm:.2f} s warm (target 3 s for 100,000); {cold:.1f} s cold")
    say(f"  {warm / people * 1e3:.4f} ms a person; {converged:,} converged")
    _, on_cores, theirs = timed(fitter(*few), "never")
    say(f"  The cores, from {compared:,} people: {on_cores / compared * 1e3:.4f} ms a person")
    report_gap(fit.tidy(ci="wald"), theirs.tidy(ci="wald"))


def textbook():
    import peers

    for people in size((2048, 8192), (8,)):
        each = peers.textbook_seconds(*workload.headline(people)) / people
        say(f"Textbook JAX on the same device, {people:,} headline people at once: {each * 1e3:.3f} ms a person, warm")


def against_the_cores(name, task, table, setting=None):
    _, on_cores, theirs = timed(task, "never")
    say(f"{name}: {on_cores:.2f} s warm on the cores")
    cold, warm, ours = timed(task, setting)
    say(f"  {warm:.2f} s warm on the device, {on_cores / warm:.1f} times as fast (target 10); {cold:.1f} s cold")
    report_gap(table(ours), table(theirs))


def six_variables():
    people = size(100, 4)
    task = fitter(*workload.headline(people, items=6))
    against_the_cores(f"{people} people at 6 variables", task, lambda fit: fit.tidy(ci="wald"))


def dsem():
    people, items = size((200, 4), (30, 2))
    frame = workload.plain_frame(workload.multilevel(workload.population(items), people, 100))
    task = partial(fm.DSEM(workload.names(items)).fit, fm.Diary(frame, person="id", occasion="t"), progress=False)
    against_the_cores(f"A DSEM of {people} people at {items} variables", task, lambda fit: fit.tidy(), "always")


def study():
    model, truth = fm.ModeratedVAR(["x", "y"]), {"x -> x": 0.3, "y -> y": 0.3, "x -> y": 0.2}
    count, compared = size((10**6, 10**4), (1000, 500))

    def task(replications):
        return fm.Study(model, truth, fm.Design(occasions=100), ci="wald", replications=replications).run(
            progress=False
        )

    cold, warm, ours = timed(partial(task, count))
    say(f"{count:,} replications of a VAR of 100 occasions: {warm:.1f} s warm (target 30 s); {cold:.1f} s cold")
    _, on_cores, theirs = timed(partial(task, compared), "never")
    say(f"  The cores, from {compared:,}: {on_cores / compared * count:.1f} s")
    report_gap(ours.estimates(), theirs.estimates(), "lower")


def calibration():
    """The default table, which adds the calibrated errors and tests to a finished fit."""
    people, compared = size((20_000, 1000), (100, 50))
    few = workload.headline(compared)

    def table(fit):
        return lambda: replace(fit).tidy()  # a copy has not computed them yet

    _, on_cores, theirs = timed(table(fitter(*few)()), "never")
    cold, warm, ours = timed(
        table(fitter(*(np.resize(array, (people, *array.shape[1:])) for array in few))()), "always"
    )
    say(f"The calibrated table of {people:,} headline people: {warm:.2f} s warm; {cold:.1f} s cold")
    say(f"  {warm / people * 1e3:.3f} ms a person; the cores, from {compared:,}: {on_cores / compared * 1e3:.3f} ms")
    report_gap(ours, theirs, "lower")


def on_so_many_cores(count):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    return timed(fitter(*workload.headline(500 * count)), "never")[1] / (500 * count)


def cores():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        one, every = pool.map(on_so_many_cores, [1, parallel.cores()])
    say(f"A headline person: {one * 1e3:.2f} ms on 1 core, {every * 1e3:.3f} ms on {parallel.cores()}")
    say(f"  {one / every:.1f} times as fast (target 12 for 16 cores)")


def devices():
    say(f"{', '.join(one.device_kind for one in jax.local_devices())}; {parallel.cores()} cores; JAX {jax.__version__}")


# The most seconds for each part. What one leaves unused goes to the next.
LIMITS = {devices: 15, cores: 35, headline: 85, six_variables: 45, study: 90, dsem: 55, calibration: 85, textbook: 60}

if __name__ == "__main__":
    parts = {part.__name__: part for part in LIMITS}
    if unknown := set(sys.argv[1:]) - set(parts):
        raise SystemExit(f"There is no part {unknown.pop()!r}. Choose from {', '.join(parts)}.")
    deadline, unfinished = time.monotonic(), []
    for name in sys.argv[1:] or parts:
        deadline += LIMITS[parts[name]]
        (process := multiprocessing.get_context("spawn").Process(target=parts[name])).start()
        process.join(deadline - time.monotonic())
        process.kill()
        process.join()
        unfinished += [name] * bool(process.exitcode)
    raise SystemExit(f"Failed, or stopped at the time limit: {', '.join(unfinished)}." if unfinished else 0)
