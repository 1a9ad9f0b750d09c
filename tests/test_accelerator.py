"""The path that keeps a batch on a GPU. It is forced here, so it runs on the CPU where JAX has nothing else."""

import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fmtsa_jax as fm
from fmtsa_jax.engine import hints, segments, wide_tile
from fmtsa_jax.engine.entrywise import entrywise
from fmtsa_jax.estimation import device, separate
from fmtsa_jax.estimation.batch import Batch
from fmtsa_jax.estimation.compiled import calling, fitting, pieces, simulating
from fmtsa_jax.estimation.compiled.likelihood import CompiledLikelihood, Tiling
from fmtsa_jax.estimation.compiled.rectangle import Rectangle
from fmtsa_jax.estimation.descent import Solver
from fmtsa_jax.estimation.estimates import standard_errors
from fmtsa_jax.estimation.mixed import expansions
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.studies import study as studies

pytestmark = pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
AB = ["a", "b"]
LENGTHS = [100, 70, 100, 40, 64, 65, 33, 100, 100, 100, 100, 100, 100]
EASY = [oracle.series(length, seed, skipped=0.05) for seed, length in enumerate(LENGTHS)]
GOOD = EASY[0]
HARD = [
    *EASY[:7],
    GOOD.assign(b=1),
    GOOD.assign(a=GOOD["a"].where(GOOD["x"] == 0, 3.0)),
    GOOD.assign(b=2 * GOOD["a"] + 1),
    GOOD.assign(a=np.nan, b=np.nan),
    GOOD.assign(b=GOOD["b"].where(GOOD["x"] == 1, 3.0)),
    GOOD.assign(x=np.nan),
]


def compile_quickly(patch):
    """These programs are long, and their data small."""
    patch.setitem(hints.OPTIONS, "xla_backend_optimization_level", 0)


def fitted(frames, setting):
    """The estimates, and each compiled call with the arrays that went there and came back."""
    calls, call = [], device.call

    def recording(function, static, *arrays):
        calls.append((partial(function, *static), arrays, results := call(function, static, *arrays)))
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FMTSA_ACCELERATE", setting)
        patch.setattr(device, "call", recording)
        if setting == "always":  # a card so small that there are two pieces, of several groups each
            compile_quickly(patch)
            patch.setattr(device, "budget", lambda: device._ACCELERATOR._replace(lanes=16, piece_bytes=1_400_000))
        return fm.ModeratedVAR(AB, ["x"]).fit(oracle.people(*frames)).estimates, calls


def assert_adds_in_one_order(jaxpr):
    for options in re.findall(r"scatter[-_]add\[(.*?)\n\s*\]", str(jaxpr), re.DOTALL):
        assert "unique_indices=True" in options


def test_a_batch_gets_the_hosts_results_from_one_call_a_piece_however_many_steps_it_takes():
    """One test, as all its parts need the same long compilation."""
    traffic, host_calls, compilations = [], [], []
    for frames in (EASY, HARD):
        (ours, calls), (theirs, steps) = fitted(frames, "always"), fitted(frames, "never")
        for name in ("status", "message", "n_obs"):
            assert_array_equal(getattr(ours, name), getattr(theirs, name))
        assert_allclose(ours.values, theirs.values, atol=1e-6, rtol=0)
        assert_allclose(ours.loglik, theirs.loglik, atol=1e-6, rtol=0)
        assert_allclose(standard_errors(ours.root), standard_errors(theirs.root), rtol=1e-6)
        assert_allclose(ours.root, theirs.root, atol=1e-6)  # or imputations and centralities would draw differently
        traffic.append([[array.nbytes for array in jax.tree.leaves(call[1:])] for call in calls])
        host_calls.append(len(steps))
        compilations.append(device._compile.cache_info().misses)
    assert set(ours.status) == {"converged", "boundary", "no_variation", "not_identified", "too_little_data"}
    assert host_calls[1] > 2 * host_calls[0]
    assert traffic[0] == traffic[1] and len(traffic[0]) == 2
    assert compilations[0] == compilations[1]

    with jax.enable_x64(True):
        program = str(jax.make_jaxpr(calls[0][0])(*calls[0][1]))
    assert "while" in program and "callback" not in program
    assert_adds_in_one_order(program)


@pytest.fixture
def forced(monkeypatch):
    """Runs a task on the device's path, and returns its result and the functions that were called there."""

    def run(task):
        calls, call = [], device.call

        def recording(function, static, *arrays):
            calls.append(static[0] if function is calling._on_a_rectangle else function)
            return call(function, static, *arrays)

        with monkeypatch.context() as patch:
            compile_quickly(patch)
            patch.setenv("FMTSA_ACCELERATE", "always")
            patch.setattr(device, "call", recording)
            return task(), calls

    monkeypatch.setenv("FMTSA_ACCELERATE", "never")
    return run


def test_the_calibration_is_the_hosts_from_one_call(forced):
    """People differ in their numbers of blocks, and in whether their means' effects are evident. One has no fit."""
    frames = [oracle.series(length, seed, skipped=0.05) for seed, length in enumerate([200, 60, 170, 110, 200])]
    frames[2]["x"], frames[3]["a"] = 1.0 * (np.arange(170) // 9 % 2), frames[3]["a"] + 3 * frames[3]["x"]
    diary = oracle.people(*frames, GOOD.assign(b=1))
    ours, theirs = (fm.ModeratedVAR(AB, ["x"]).fit(diary).calibrated for _ in range(2))
    found, calls = forced(lambda: (ours.calibration, ours.detrended))
    assert len(calls) == 2
    jax.tree.map(partial(assert_allclose, rtol=1e-6, atol=1e-6), found, (theirs.calibration, theirs.detrended))
    errors, tests, _ = theirs.calibration
    assert len(set(errors.df[0, :5])) > 2 and np.isnan(errors.df[0, 5])
    assert (tests.p[0, :5, 0] < 0.05).any() and (tests.p[0, :5, 0] > 0.05).any()


def test_a_study_is_drawn_and_fitted_there_in_equal_batches_and_resumes_on_the_host(forced, monkeypatch, tmp_path):
    monkeypatch.setattr(studies, "_MOST_IN_BATCH", 7)
    monkeypatch.setattr(studies, "_ACCELERATED_CELLS", 15 * 40 * 5)
    design = fm.Design(days=8, beeps=5, compliance=0.9, moderators={"x": {"chance": 0.5}})
    study = fm.Study(fm.ModeratedVAR(["a"], ["x"]), {"a -> a": 0.3}, design, replications=33, ci="wald")
    expected = study.run().estimates()
    found, calls = forced(lambda: study.run(tmp_path).estimates())
    pd.testing.assert_frame_equal(found, expected, atol=1e-6)
    assert calls.count(fitting._fit) == 3 and calls.count(simulating._draw) >= 3
    tiles = list((tmp_path / "tiles").iterdir())
    assert len(tiles) == 5
    tiles[0].unlink()
    pd.testing.assert_frame_equal(study.run(tmp_path).estimates(), expected, atol=1e-6)


def test_series_of_unequal_lengths_are_drawn_as_on_the_host(forced):
    model, design = fm.ModeratedVAR(AB, ["x"]), oracle.people(*EASY[:4])
    draw = partial(model.simulate, {"a -> b": 0.3}, design, seed=3)
    found, calls = forced(draw)
    assert calls == [simulating._draw]
    pd.testing.assert_frame_equal(found.to_frame(), draw().to_frame(), atol=1e-12)


def test_a_dsem_is_the_hosts_from_one_call_a_pass(forced):
    frames = [oracle.series(30 + seed, seed) for seed in range(12)]
    diary = oracle.people(*(frame.assign(a=frame["a"] * (1 + seed / 8) + seed) for seed, frame in enumerate(frames)))
    fit = partial(fm.DSEM(["a"]).fit, diary, draws=32)
    found, calls = forced(fit)
    assert [call.task for call in calls[:3]] == [expansions.at_modes] * 2 + [expansions.improved]
    assert {call.task for call in calls[2:]} == {expansions.improved}
    pd.testing.assert_frame_equal(found.tidy(), fit().tidy(), atol=1e-6)


def bound_with_breaks(model):
    frames = [oracle.series(48, seed, items=3).assign(id=seed, beep=np.arange(48) % 16 + 1) for seed in range(3)]
    frame = pd.concat(frames).assign(day=lambda frame: frame["t"] // 16)
    bound, sample = model.bind(fm.Diary(frame, person="id", day="day", beep="beep"))
    return bound, sample.series


def on_a_rectangle(*arrays):
    return Series(*arrays, Rectangle.of(jnp.ones((3, 48), bool)))


@pytest.mark.parametrize(
    "model",
    [
        fm.ModeratedVAR(
            AB, ["x", "z"], lags=2, form="intercept", measurement_error=True, initial="diffuse", fixed={"a -> b": 0.1}
        ),
        fm.DynamicFactor({"f": ["a", "b", "c"]}, ["x"], correlated=[("a", "b")], equal=[["error(a)", "error(b)"]]),
    ],
)
def test_starting_values_and_checks_are_the_hosts(model, monkeypatch):
    compile_quickly(monkeypatch)
    bound, series = bound_with_breaks(model)

    def prepared(series, people):
        batch = Batch(bound, series, likelihood=lambda _: None)
        starts, curvature = batch.starting_values()
        checks = [*bound.refusals(series), *batch.faults(starts[:, 0], people)]
        return starts, curvature, batch.constants, batch.reported(starts[:, 0]), [1.0 * one.found for one in checks]

    ours = device.call(lambda *arrays: prepared(on_a_rectangle(*arrays), jnp.arange(3)), (), *series.arrays)
    jax.tree.map(partial(assert_allclose, rtol=1e-6, atol=1e-6), ours, prepared(series, np.arange(3)))


@pytest.mark.parametrize("by_entries", [False, True])
def test_either_layout_gives_the_hosts_likelihood_across_breaks(by_entries):
    bound, series = bound_with_breaks(fm.ModeratedVAR(AB, ["z"]))
    batch, people = Batch(bound, series), np.array([2, 0, 2])
    vectors = batch._vectors(batch.starting_values()[0][people, :1], people)
    # Laps so short that segments take several.
    tilings = [Tiling(3, 4, segments.most_segments(48, 3, 1, 4), wide_tile.Loops(1 + by_entries, 2, 24, by_entries))]

    def evaluate(vectors, people, *arrays):
        return CompiledLikelihood(bound.reproducible_dynamics, tilings, on_a_rectangle(*arrays))(vectors, people)

    with jax.enable_x64(True):
        traced = jax.jit(evaluate).trace(*(arrays := (vectors, people, *batch.series.arrays)))
        loglik, gradient = traced.lower().compile({"xla_backend_optimization_level": 0})(*arrays)
    assert_adds_in_one_order(traced.jaxpr)
    expected, size = batch.likelihood(vectors, people), len(bound.table)
    assert_allclose(loglik, expected[0], rtol=1e-12)
    assert_allclose(np.asarray(gradient)[:, :size], expected[1][:, :size], atol=1e-9)


def test_an_operation_without_an_entrywise_rule_is_still_right():
    def function(vector):
        return jnp.sort(vector.reshape(2, 2) @ vector[:2] * np.array([1, 2])) + jnp.sin(vector[3])

    vectors = jnp.asarray(np.random.default_rng(0).normal(size=(4, 5)))
    assert_allclose(entrywise(function, list(vectors)), jax.vmap(function, 1, 1)(vectors), rtol=1e-5)


@pytest.mark.parametrize("memory", [None, 1, 3])
def test_the_device_cuts_series_as_the_host_does(memory):
    rng = np.random.default_rng(0)
    for width in rng.integers(1, 200, 50).tolist():
        answered, begins = rng.random((2, 3 * width)) < rng.random(), rng.random(3 * width) < rng.choice([0, 0.05])
        begins[::width] = True
        rows = answered, begins, segments.position_in_run(begins) >= rng.choice([0, 5]), memory
        slots = segments.most_segments(width, begins.reshape(3, -1).sum(1).max(), memory, segments.SEGMENT_ROWS)
        found = np.array(segments.cut_evenly(*rows, segments.SEGMENT_ROWS, (slots, 3))).mT.reshape(3, -1)
        assert_array_equal(found[:, found[1] > 0], segments.cut(*rows))


@pytest.fixture
def beside_a_gpu(monkeypatch):
    """Nothing can run on this card."""
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 16 * 10**9})
    monkeypatch.setattr(device, "devices", lambda: [card])
    monkeypatch.delenv("FMTSA_ACCELERATE", raising=False)


def test_a_small_job_stays_on_the_cpu(beside_a_gpu):
    assert set(fm.ModeratedVAR(AB, ["x"]).fit(oracle.people(*EASY[:3])).glance()["status"]) == {"converged"}


def test_the_cpu_takes_over_from_a_card_that_is_full(beside_a_gpu, monkeypatch):
    def full(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(pieces, "is_large", lambda *_: True)
    monkeypatch.setattr(calling, "_padded", full)
    with pytest.warns(UserWarning, match="so the CPU does.*Out of memory"):
        assert set(fm.ModeratedVAR(AB, ["x"]).fit(oracle.people(*EASY[:3])).glance()["status"]) == {"converged"}


def test_pieces_do_not_grow_with_the_batch_nor_with_one_long_series(beside_a_gpu):
    bound = fm.ModeratedVAR(AB, ["x"]).bind(oracle.people(GOOD))[0]

    def plan(lengths):
        with device.accelerated():
            return list(
                pieces.plan(
                    bound, Series(None, None, np.ones(len(lengths), bool), None, Ragged(lengths)), pieces.Needs()
                )
            )

    ((_, large),), ((members, larger),) = plan(np.full(10**5, 968)), plan(np.append(np.full(10**6, 968), 50_000))
    assert large.people <= larger.people < 1.2 * large.people < 10**4
    assert larger.width == 968 and len(members) == 10**6
    assert not plan(np.full(100, 968))


def test_what_cannot_be_compiled_whole_is_driven_from_the_host(monkeypatch):
    model, diary = fm.ModeratedVAR(AB, ["x"]), oracle.people(GOOD)
    expected = model.fit(diary).estimates.values
    monkeypatch.setenv("FMTSA_ACCELERATE", "always")
    monkeypatch.delattr(pieces, "plan")
    bound, sample = model.bind(diary)
    assert_allclose(separate.fit_separately(bound, sample.series, method=Solver(steps=50)).values, expected, atol=1e-6)
    monkeypatch.setattr(fm.ModeratedVAR, "compiles_whole", False)
    assert_allclose(model.fit(diary).estimates.values, expected, atol=1e-6)


def test_a_mistyped_setting_is_refused(monkeypatch):
    monkeypatch.setenv("FMTSA_ACCELERATE", "yes")
    with pytest.raises(fm.InputError, match="FMTSA_ACCELERATE"):
        fm.ModeratedVAR(AB).fit(oracle.people(GOOD))
