"""Times every family and costly call: library and command, cold and warm, with peak memory, beside a peer.

Usage: python benchmarks/suite.py [--quick] [--no-peers] [WORD ...]. Words choose cases by name; sizes are people x
variables x occasions. Each case runs in a fresh process. A peer that is not installed is left out.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
from cases import CASES

HEADER = "Case", "Cold", "Warm", "Peak GB", "Command", "Again", "Peer", "Times slower"


def once(task):
    begun = time.perf_counter()
    task()
    return time.perf_counter() - begun


def measure(name, with_peer):
    warnings.simplefilter("ignore")
    case = CASES[name]()
    cold = once(case.task)
    warm = np.median([once(case.task) for _ in range(5 if cold < 4 else 1)])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    command, cells = (
        [sys.executable, "-m", "fmtsa_jax", *case.command.split()],
        [f"{cold:.1f}", f"{warm:.3g}", f"{peak:.1f}"],
    )
    for _ in range(2):
        cells.append(
            f"{once(lambda: subprocess.run(command, check=True, capture_output=True)):.1f}" if case.command else ""
        )
    try:
        ratio = case.peer() / warm if case.peer and with_peer else None
    except ImportError, OSError, subprocess.CalledProcessError:
        ratio = None
    return [
        name.lstrip("*"),
        *cells,
        *([case.peer_name, f"{ratio:,.0f}" if ratio > 9 else f"{ratio:.2g}"] if ratio else ["", ""]),
    ]


def show(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.case:
        sys.exit(show(measure(given.case, not given.no_peers)))
    show(HEADER)
    show(["---"] * len(HEADER))
    for name in CASES:
        if (name.startswith("*") or not given.quick) and any(word in name for word in given.words or [""]):
            with tempfile.TemporaryDirectory() as folder:
                child = [sys.executable, os.path.abspath(__file__), "--case", name, *["--no-peers"] * given.no_peers]
                subprocess.run(child, cwd=folder, env=os.environ | {"FMTSA_CACHE": folder}, check=True)
