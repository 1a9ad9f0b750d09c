"""Whatever is passed or read, the answer is a result or an `InputError`. `FMTSA_FUZZ=20` tries 20 times as much."""

import inspect
import os
import random
import traceback
import warnings

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pandas as pd
import pytest

import fmtsa_jax as fm
from fmtsa_jax.cli import main

EFFORT = int(os.environ.get("FMTSA_FUZZ", 1))
ODD = [None, "", "?", -1, 1.5, np.nan, True, [], ["?"], [[1]], [None], {}, {"a": None}, {1: 2}, len, np.zeros((2, 2))]
AB, FRAME = ["a", "b"], oracle.series(60)


def slips(calls):
    """Where anything else than an InputError was raised."""
    found = {}
    for name, call in calls:
        try:
            with warnings.catch_warnings(action="ignore"):
                call()
        except fm.InputError:
            pass
        except Exception as error:
            found.setdefault(f"{type(error).__name__} at {traceback.extract_tb(error.__traceback__)[-1]}", name)
        plt.close("all")
    return found


def with_odd_arguments(function, arguments, extra=()):
    """Each argument in turn takes each odd value."""
    usual = inspect.signature(function).bind(*arguments[0], **arguments[1]).arguments
    kinds = inspect.signature(function).parameters
    for name in [name for name, one in kinds.items() if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)] + [
        *extra
    ]:
        for value in ODD:
            yield f"{name}={value!r}", lambda name=name, value=value: function(**usual | {name: value})


def given(*positional, **named):
    return positional, named


@pytest.fixture(scope="module")
def calls():
    """Each public callable with arguments that work, and with what its `**intervals` take."""
    frames = [oracle.series(40, seed).assign(age=seed % 5, left=seed % 2) for seed in range(12)]
    diary, one = oracle.people(*frames), oracle.people(FRAME)
    model, causal, waves = (
        fm.ModeratedVAR(AB, ["x"]),
        fm.CausalModel("a", ["x"], coefficients="constant"),
        fm.RICLPM(AB),
    )
    panel = fm.Diary(diary.to_frame().query("t < 4"), person="id", occasion="t")
    with warnings.catch_warnings(action="ignore"):
        fit, effects, panels, many = model.fit(one), causal.fit(one), waves.fit(panel), fm.MultilevelVAR(AB).fit(diary)
    design, intervals = fm.Design(occasions=30), ("ci", "level", "seed")
    white = fm.ModeratedVAR(["a"])
    table = {
        "Diary": (fm.Diary, given(FRAME, day="day", beep="beep")),
        "Diary, timed": (fm.Diary, given(FRAME.assign(t=1.7e9 + FRAME["t"] * 3600), time="t", interval="1h")),
        "from_wide": (fm.Diary.from_wide, given(FRAME.rename(columns={"a": "y1", "b": "y2"}), ["y"])),
        "from_people": (fm.Diary.from_people, given(FRAME, person="t")),
        "join": (one.join, given(pd.DataFrame({"id": [0], "age": [3]}), person="id")),
        "select": (one.select, given([0])),
        "daily": (fm.Diary(FRAME, day="day", beep="beep").daily, given()),
        "detrend": (one.detrend, given(["a"])),
        "diary.summary": (one.summary, given()),
        "example_diary": (fm.example_diary, given(1, 5)),
        "ModeratedVAR": (fm.ModeratedVAR, given(AB, ["x"])),
        "DynamicFactor": (fm.DynamicFactor, given({"f": AB}, ["x"])),
        "DSEM": (fm.DSEM, given(AB, ["x"])),
        "MultilevelVAR": (fm.MultilevelVAR, given(AB)),
        "RICLPM": (fm.RICLPM, given(AB)),
        "LaggedMLM": (fm.LaggedMLM, given("a", "b")),
        "CausalModel": (fm.CausalModel, given("a", ["x"])),
        "OutcomeModel": (fm.OutcomeModel, given("left", candidates=["age"])),
        "StateSpaceModel": (fm.StateSpaceModel, given(len, {"p": 1.0}, ["a"])),
        "Parameter": (fm.Parameter, given(1.0)),
        "Design": (fm.Design, given(days=3, beeps=2)),
        "Study": (fm.Study, given(white, {}, design)),
        "run": (fm.Study(white, {}, design, replications=2, ci="wald").run, given()),
        "power": (fm.power, given(white, "a -> a", {"a -> a": 0.3}, design, over={"occasions": [30]}, replications=2)),
        "fit": (model.fit, given(one)),
        "simulate": (model.simulate, given({}, one)),
        "select_moderation": (fm.select_moderation, given(model, one)),
        "fill_sensitivity": (fm.fill_sensitivity, given(model, one)),
        "forecast_error": (fm.forecast_error, given(model, one)),
        "causal.fit": (causal.fit, given(one)),
        "effect": (effects.effect, given("x", "lag", draws=20)),
        "coefficients": (effects.coefficients, given()),
        "sensitivity": (effects.sensitivity, given("x")),
        "negative_control": (effects.negative_control, given("x")),
        "panel.fit_many": (waves.fit_many, given([panel])),
        "panel.tidy": (panels.tidy, given()),
        "panel.effects": (panels.effects, given(), intervals),
        "compare_cross_lagged": (fm.compare_cross_lagged, given(waves, panel)),
        "multilevel.tidy": (many.tidy, given()),
        "multilevel.at": (many.at, given(), intervals),
        "score": (many.score, given(diary)),
        "compare_groups": (fm.compare_groups, given(white, diary, "left", permutations=99)),
        "stationarity": (fm.stationarity, given(one, AB)),
        "adjust": (fm.adjust, given(fit.tidy())),
        "pool": (fm.pool, given([fit, fit])),
        "pool_estimates": (fm.pool_estimates, given([[1], [2]], [[[1]], [[1]]])),
        "pool_test": (fm.pool_test, given([[1], [2]], [[[1]], [[1]]])),
        "save": (fm.save, given(fit, "fit.zip")),
        "load": (fm.load, given("fit.zip")),
        "report": (fm.report, given(fit, "report.html"), intervals),
        "plot.effect": (fm.plot.effect, given(fit, "a -> a")),
    }
    table |= {
        name: (getattr(fit, name), given())
        for name in ("tidy", "test", "findings", "diagnostics", "forecast", "states")
    }
    table |= {name: (getattr(fit, name), given(), intervals) for name in ("at", "impulse_response", "summary")}
    table |= {
        name: (getattr(fm, name), given(fit))
        for name in ("network", "edges", "graph", "centrality", "centrality_ranks")
    }
    return table | {
        f"plot.{name}": (getattr(fm.plot, name), given(fit))
        for name in ("network", "series", "coefficients", "residuals")
    }


@pytest.mark.parametrize("part", range(4))
def test_odd_arguments(calls, part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, found = random.Random(part), {}
    for name, (function, *arguments) in list(calls.items())[part::4]:
        tries = list(with_odd_arguments(function, *arguments))
        chosen = tries if inspect.isclass(function) else rng.sample(tries, min(len(tries), 12 * EFFORT))
        found |= {f"{name}: {where}": what for where, what in slips(chosen).items()}
    assert not found, "\n".join(f"{what} -> {where}" for where, what in found.items())


def mutated(text, rng):
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(text) + 1)
        piece = rng.choice(
            [*"0129:-/.,;+ '\"`()[]=*\\\t\n\0TZé٣", "", "99999999999", "PM", "NA", "e400", " in ", "not "]
        )
        text = text[:place] + piece + text[place + rng.randint(0, 2) :]
    return text


def test_fuzzed_formulas():
    rng, diary = random.Random(0), oracle.people(FRAME.assign(word="home", when=pd.Timestamp("2024-03-01")))
    seeds = [
        "mean(a, 100 - b) > 2 and not x",
        "`word` in ['home', 'out']",
        "'1' in word",
        "when >= '2024-03-01'",
        "log(a) ** -z",
    ]
    formulas = [mutated(rng.choice(seeds), rng) for _ in range(1000 * EFFORT)]
    assert not slips((formula, lambda formula=formula: diary.assign(new=formula).summary) for formula in formulas)


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("2024-03-{0:02}T09:30:00+01:00", {"time": "t", "interval": "12h", "timezone": "Europe/Amsterdam"}),
        ("3/{0}/24 2:30 PM", {"time": "t", "interval": "1 day"}),
        ("{0} Mar 2024", {"day": "t"}),
        ("202403{0:02}", {"day": "t"}),
        ("17{0}000000", {"time": "t", "interval": "30 days"}),
        ("{0}:30", {"time": ["day", "t"], "interval": "1h"}),
        ("{0}30", {"time": ["day", "t"], "interval": "1h"}),
        ("{0}", {"occasion": "t"}),
        ("{0}", {"day": "day", "beep": "t"}),
    ],
)
def test_fuzzed_dates_and_clocks(pattern, options):
    rng, cells = random.Random(pattern), [pattern.format(number) for number in range(11, 16)]
    columns = [
        [mutated(cell, rng) if rng.random() < share else cell for cell in cells] for share in [0.3, 1] * 30 * EFFORT
    ]
    assert not slips(
        (own, lambda own=own: fm.Diary(pd.DataFrame({"t": own, "day": 1, "y": 1}), **options)) for own in columns
    )


def test_fuzzed_files_through_the_command(tmp_path):
    rng, path = random.Random(0), tmp_path / "ema.csv"
    seeds = [
        'Title\n\nid,t,y,y\n1,1,"2,5",3\n1,2,3,\nid,t,y,y\n2,1,4,4\n',
        "id;t;y\n1;1;2,5\n1;2;NA\n",
        "t id y\n1 1 1\n2 1 2\n",
    ]

    def describe(text, flags):
        path.write_text(text, "utf-8")
        assert main(["describe", str(path), "--person", "id", *flags]) in (0, 2)

    ways = [
        ["--occasion", "t"],
        ["--consecutive"],
        ["--consecutive", "--item", "t", "--answer", "y"],
        ["--day", "t", "--where", "t > 0"],
    ]
    cases = [(mutated(rng.choice(seeds), rng), rng.choice(ways)) for _ in range(100 * EFFORT)]
    assert not slips((one, lambda one=one: describe(*one)) for one in cases)
