"""Times building a Diary from a million rows of 2,000 people, beside pandas.read_csv on the same file.

Usage: python benchmarks/reading.py
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from speed import seconds

import fmtsa_jax as fm

PEOPLE, DAYS, BEEPS, ITEMS = 2000, 100, 5, 6


def study():
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product(
        [range(PEOPLE), range(1, DAYS + 1), range(1, BEEPS + 1)], names=["id", "day", "beep"]
    ).to_frame(index=False)
    answers = (100 * rng.random((len(frame), ITEMS))).round(1)
    answers[rng.random(len(frame)) < 0.2] = np.nan
    elapsed = (
        86400 * (frame["day"] + frame["id"] % 200)
        + 3600 * (6 + 3 * frame["beep"])
        + rng.integers(1800, size=len(frame))
    )
    sent = pd.Timestamp("2024-01-01") + pd.to_timedelta(elapsed, "s")
    return frame.assign(**{f"item{item}": answers[:, item] for item in range(ITEMS)}), sent


if __name__ == "__main__":
    frame, sent = study()
    stamped = frame.drop(columns=["day", "beep"]).assign(id="User #" + frame["id"].astype(str))
    by_beep, by_time = {"day": "day", "beep": "beep", "night": 3}, {"time": "sent", "interval": "3h"}
    cases = [
        ("day and beep", frame, {}, by_beep),
        ("shuffled", frame.sample(frac=1, random_state=0), {}, by_beep),
        ("semicolons, dates", frame.assign(day=sent.dt.strftime("%d.%m.%Y")), {"sep": ";", "decimal": ","}, by_beep),
        ("ISO timestamps", stamped.assign(sent=sent), {}, {**by_time, "timezone": "Europe/Amsterdam"}),
        ("US timestamps", stamped.assign(sent=sent.dt.strftime("%m/%d/%Y %I:%M:%S %p")), {}, by_time),
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "diary.csv")
        for name, table, dialect, clock in cases:
            table.to_csv(file, index=False, **dialect)
            tasks = partial(pd.read_csv, file, **dialect), partial(fm.Diary, file, person="id", **clock)
            # In turns, as runs this short feel every change in the machine's load.
            theirs, ours = np.median([[seconds(task, 1)[0] for task in tasks] for _ in range(7)], 0)
            print(f"{name:18} read_csv {theirs:.2f} s, Diary {ours:.2f} s: {ours / theirs:.1f} times", flush=True)
            if "time" in clock:
                parsing = seconds(partial(pd.read_csv, file, parse_dates=["sent"]), 1)[0]
                print(f"{'':18} read_csv with parse_dates {parsing:.2f} s: {ours / parsing:.1f} times", flush=True)
