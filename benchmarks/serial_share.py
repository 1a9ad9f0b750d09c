"""The share of the headline fit that more cores cannot speed up, and the host's work beside a GPU.

Usage: python benchmarks/serial_share.py [--people 1000] [--cores 2]. It needs py-spy, and the right to attach it.
The people are split as for so many cores, but the chunks run one after another, so that no thread waits for another.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import workload
from speed import fitter

from fmtsa_jax.estimation import device, parallel

RATE, SECONDS = 500, 15


def cpu_seconds(task):
    begun = time.process_time()
    task()
    return time.process_time() - begun


def share_with_the_lock(task):
    """Of the time spent repeating `task`, the share in which a chunk's work holds Python's global lock."""
    spy = shutil.which("py-spy", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    with tempfile.NamedTemporaryFile("r") as file:
        options = f"--pid {os.getpid()} --gil --nonblocking --rate {RATE} --duration {SECONDS} --format raw"
        sampler = subprocess.Popen([spy, "record", *options.split(), "--output", file.name], stdout=subprocess.DEVNULL)
        while sampler.poll() is None:
            task()
        if sampler.returncode:
            raise SystemExit("py-spy could not sample this process.")
        return sum(int(line.rsplit(" ", 1)[1]) for line in file if "fit_chunk" in line) / (RATE * SECONDS)


def serial_share(people, cores):
    task, inside = fitter(*workload.headline(people)), []

    def in_turn(work, chunks, progress=""):
        for chunk in chunks:
            begun = time.process_time()
            with np.errstate(all="ignore"), patch.object(parallel, "own_cores", lambda now: -(-cores // len(chunks))):
                result = work(chunk)
            inside.append(time.process_time() - begun)
            yield chunk, result

    replaced = {"cores": lambda: cores, "map_chunks": in_turn, "map_calls": lambda call, jobs: list(map(call, jobs))}
    with patch.multiple(parallel, **replaced), parallel.one_blas_thread():
        task()
        inside.clear()
        total = sum(cpu_seconds(task) for _ in range(3))
        outside, locked = 1 - sum(inside) / total, share_with_the_lock(task)
    print(f"{people:,} people, split for {cores} cores: {total / 3 / people * 1e3:.2f} ms of CPU time a person")
    print(f"Serial: {outside + locked:.1%}; {outside:.1%} outside the threads, {locked:.1%} with the lock inside them")


def host_work(people=10_000):
    """All of `model.fit` but the compiled call, which is replaced by its results for a few people, repeated."""
    few = workload.headline(16)
    call, results = device.call, []
    with patch.dict(os.environ, FMTSA_ACCELERATE="always"):
        with patch.object(device, "call", lambda *given: results.append(call(*given)) or results[0]):
            fitter(*few)()
        task = fitter(*(np.resize(array, (people, *array.shape[1:])) for array in few))

        def repeated(*given):
            size = len(given[-1])
            return jax.tree.map(lambda array: np.broadcast_to(array[0], (size, *array.shape[1:])), results[0])

        with patch.multiple(device, call=repeated, budget=lambda: device._ACCELERATOR):
            first, *later = (cpu_seconds(task) / people * 1e6 for _ in range(6))
    print(f"Host work beside a device: {np.median(later):.1f} us a person; {first:.1f} in a diary's first fit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    serial_share(arguments.people, arguments.cores)
    host_work()
