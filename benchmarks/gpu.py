"""The headline workload on whatever device JAX has, beside textbook JAX on the same one. It stops within 8 minutes.

Usage: python benchmarks/gpu.py. 100,000 people exceed one diary's limit, so they are ten fits of 10,000.
"""

import multiprocessing
import time

import jax
import peers
import workload
from speed import fitter, seconds

LIMIT = 450


def measure():
    print("Devices:", ", ".join(one.device_kind for one in jax.local_devices()), flush=True)
    answers, moderator = workload.headline(10_000)
    for people in (1, 100, 10_000):
        task, begun = fitter(answers[:people], moderator[:people]), time.perf_counter()
        converged = task().glance()["status"].eq("converged").sum()
        cold, warm = time.perf_counter() - begun, seconds(task, 1)[0]
        print(f"{people:,} people: {cold:.2f} s cold, {warm:.3f} s warm; {converged:,} converged", flush=True)
    for count in (16,) if jax.default_backend() == "cpu" else (256, 2048):
        each = peers.textbook_seconds(answers[:count], moderator[:count]) / count
        print(f"Textbook JAX, {count} at once: {each * 1e3:.2f} ms a person: {each * 10_000 / warm:.1f}x", flush=True)
    begun = time.perf_counter()
    for _ in range(10):
        task()
    print(f"100,000 people: {time.perf_counter() - begun:.1f} s", flush=True)


if __name__ == "__main__":
    process = multiprocessing.get_context("spawn").Process(target=measure, daemon=True)
    process.start()
    process.join(LIMIT)
    raise SystemExit("Stopped at the time limit." if process.is_alive() else process.exitcode)
