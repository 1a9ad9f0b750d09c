import json
from pathlib import Path

import n_of_1
import numpy as np
import pandas as pd
import pytest
from n_of_1 import WALK
from numpy.testing import assert_allclose

import fmtsa_jax as fm

REFERENCE = Path(__file__).parent / "reference"


def path(fit, term, column="estimate", **options):
    return fit.coefficients(**options).query("equation == 'Y' and term == @term").set_index("occasion")[column]


def changing(fit):
    rows = fit.tidy().query("kind != 'constant'")
    return set(zip(rows["equation"], rows["term"], rows["kind"], strict=True))


def test_matches_statsmodels():
    expected = json.loads((REFERENCE / "tvp_regression.json").read_text())
    fit = fm.CausalModel("Y", ["A"], ["C"], coefficients=WALK).fit(
        fm.Diary(REFERENCE / "tvp_regression.csv", occasion="occasion")
    )
    table = (
        fit.tidy()
        .query("equation == 'Y'")
        .set_index("term")
        .loc[["noise", "intercept", "Y[-1]", "A", "A[-1]", "C[-1]"]]
    )
    assert_allclose(
        table[["estimate", "se"]], [(row["estimate"], row["se"]) for row in expected["parameters"]], atol=1e-5
    )
    for column in ("estimate", "se"):
        assert_allclose(path(fit, "intercept", column), expected["smoothed_intercept"][column], atol=1e-5)
    assert_allclose(
        fit.glance().loc[0, ["loglik", "aic", "bic"]].astype(float),
        [expected[name] for name in ("loglik", "aic", "bic")],
        atol=1e-6,
    )


def test_walks_changes_and_gaps_match_dense_generalised_least_squares():
    data = n_of_1.frame(200, effect=np.linspace(-2, 1, 200), missing=0.1)
    fit = n_of_1.fit(data, coefficients={"Y": {"A": "random_walk", "Y[-1]": [80], "noise": [120]}})
    variances = fit.tidy().query("equation == 'Y' and parameter == 'variance'")["estimate"].to_numpy()
    rows = data.assign(past=data["Y"].shift(), before=data["A"].shift(), other=data["C"].shift()).dropna()
    t, a, y = rows[["t", "A", "Y"]].to_numpy().T
    design = np.c_[np.ones(len(t)), rows["past"] * (t < 80), rows["past"] * (t >= 80), a, rows["before"], rows["other"]]
    days = np.arange(2, 201)
    with_walk = variances[0] * np.minimum.outer(days, t) * a
    precision = np.linalg.inv(
        variances[0] * np.minimum.outer(t, t) * np.outer(a, a) + np.diag(np.where(t < 120, *variances[1:]))
    )
    cov = np.linalg.inv(design.T @ precision @ design)
    levels = cov @ design.T @ precision @ y
    left = np.eye(6)[3] - with_walk @ precision @ design
    spread = variances[0] * days - np.vecdot(with_walk @ precision, with_walk) + np.vecdot(left @ cov, left)
    assert_allclose(path(fit, "A"), levels[3] + with_walk @ precision @ (y - design @ levels), atol=1e-8)
    assert_allclose(path(fit, "A", "se"), spread**0.5, atol=1e-8)
    assert_allclose(path(fit, "Y[-1]")[[79, 80]], levels[1:3], atol=1e-8)


def test_constant_coefficients_are_least_squares_and_no_lag_crosses_a_period():
    data = n_of_1.frame(120, drift=0).assign(part=lambda rows: rows["t"] > 60)
    fit = fm.CausalModel("Y", ["A"], ["C"], lags=2, coefficients="constant").fit(
        fm.Diary(data, occasion="t", period="part")
    )
    past = data.groupby("part")
    rows = (
        pd.concat(
            [
                past["C"].shift(1),
                past["C"].shift(2),
                data["A"],
                past["A"].shift(),
                data["Y"],
                past["Y"].shift(),
                data["C"],
            ],
            axis=1,
        )
        .dropna()
        .to_numpy()
    )
    table = fit.tidy().query("equation == 'C' and term != 'noise'")
    assert list(table["term"]) == ["intercept", "C[-1]", "C[-2]", "A", "A[-1]", "Y", "Y[-1]"]
    assert_allclose(table["estimate"], np.linalg.lstsq(np.c_[np.ones(116), rows[:, :-1]], rows[:, -1])[0], atol=1e-9)


@pytest.mark.parametrize(
    ("truth", "found"),
    [
        ({"drift": 0}, set()),
        ({"drift": 0.15}, {("Y", "intercept", "random_walk")}),
        ({"drift": 0, "effect": n_of_1.jump()}, {("Y", "A", "piecewise")}),
        ({"drift": 0, "noise": n_of_1.jump(before=0.5, after=1.2)}, {("Y", "noise", "piecewise")}),
    ],
)
def test_auto_finds_the_true_kinds(truth, found):
    fit = n_of_1.fit(*(n_of_1.frame(seed=seed, missing=0.1, **truth) for seed in range(20)))
    # About one series in ten gets a false change, or steps in place of a walk.
    right = [own for own in map(fit.only, range(20)) if changing(own) == found and len(own.change_points()) < 2]
    assert len(right) >= 16
    points = pd.concat(own.change_points(0.99) for own in right)
    assert len(points.query("not lower <= 201 <= upper < lower + 80")) <= 1


def test_heavy_tails_are_no_change_in_the_noise():
    rng = np.random.default_rng(0)
    fit = n_of_1.fit(
        *(n_of_1.frame(200).assign(Y=rng.lognormal(1.5, 1.1, 200)) for _ in range(10)),
        coefficients={"Y": {"noise": "auto"}},
    )
    assert fit.change_points().empty


def test_auto_does_not_depend_on_units():
    data = n_of_1.frame(effect=n_of_1.jump(), missing=0.1)
    fit = n_of_1.fit(data, data.assign(Y=1e4 * data["Y"] + 7e4, A=data["A"] / 100, C=data["C"] / 1e3 - 5))
    first, second = (
        part.drop(columns="person").reset_index(drop=True) for _, part in fit.change_points().groupby("person")
    )
    pd.testing.assert_frame_equal(first, second)
    effects = fit.effect("A", "total", 2, draws=0).groupby("person")["estimate"]
    assert_allclose(1e6 * effects.get_group(1), effects.get_group(2), rtol=1e-4)


def test_draws_are_joint_and_carry_the_change_points_uncertainty():
    fit = n_of_1.fit(n_of_1.frame(drift=0, effect=n_of_1.jump(after=-1.4)))
    drawn, given = path(fit, "A", "se", draws=2000), path(fit, "A", "se")
    assert_allclose(drawn[[50, 350]], given[[50, 350]], rtol=0.1)
    assert drawn.max() > 2 * given.max()
    # Had each day its own draw, the interval of a 400-day mean would be a twentieth as wide.
    steady = n_of_1.fit(n_of_1.frame(drift=0), coefficients="constant")
    mean = steady.effect("A", average=True, draws=2000).iloc[0]
    assert mean["upper"] - mean["lower"] == pytest.approx(2 * 1.96 * path(steady, "A", "se")[2], rel=0.1)


def test_imputing_uses_more_of_the_data_and_is_repeatable():
    whole, holed = n_of_1.frame(), n_of_1.frame(missing=0.3)
    complete, dropped = (n_of_1.fit(data, coefficients=WALK) for data in (whole, holed))
    imputed, again = (n_of_1.fit(holed, coefficients=WALK, missing="impute") for _ in range(2))
    errors = [path(fit, "A", "se")[2] for fit in (complete, imputed, dropped)]
    assert errors == sorted(errors)
    assert abs(path(imputed, "A")[2] - path(complete, "A")[2]) < 2 * errors[1]
    assert path(imputed, "A", "se", draws=1000)[2] == pytest.approx(errors[1], rel=0.15)
    pd.testing.assert_frame_equal(imputed.effect("A", "lag"), again.effect("A", "lag"))


def test_one_persons_failure_is_explained_and_leaves_the_others_alone():
    good = n_of_1.frame()
    with pytest.warns(fm.FitWarning, match="3 of 4 people did not converge"):
        fit = n_of_1.fit(good, good[:8], good.assign(A=1), good.assign(C=2 * good["A"]), coefficients=WALK)
    assert list(fit.glance().query("equation == 'Y'")["status"]) == [
        "converged",
        "too_little_data",
        "no_variation",
        "not_identified",
    ]
    assert "'A' never varies" in fit.summary()
    effects = fit.effect("A", "lag")
    pd.testing.assert_frame_equal(
        effects.dropna(subset="estimate"), n_of_1.fit(good, coefficients=WALK).effect("A", "lag"), atol=1e-6
    )


def test_simulated_series_give_back_their_coefficients():
    model = fm.CausalModel("Y", ["A"], ["C"], coefficients={"Y": {"A": [1001]}})
    truth = {"Y": {"Y[-1]": 0.3, "A": n_of_1.jump(2000, 1001), "C[-1]": 0.2, "noise": 0.5}, "C": {"Y": -0.4}}
    design = fm.Diary(pd.DataFrame({"t": np.arange(1, 2001)}), occasion="t")
    diary = model.simulate(
        truth, design, policies={"A": lambda past: np.where(past["Y[-1]"] > -1, 0.7, 0.2)}, compliance=0.9
    )
    table, rows = model.fit(diary).tidy(), diary.to_frame()
    assert (abs(table["estimate"] - [0, 0.3, -0.5, -2, 0, 0.2, 0.5, 0, 0, 0, -0.4, 1]) < 3.5 * table["se"]).all()
    assert rows["A"][rows["Y"].shift() > -1].mean() == pytest.approx(0.7, abs=0.05)
    assert rows["Y"].isna().mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coefficients": {"Y": {"B": "random_walk"}}}, "no term 'B'"),
        ({"coefficients": {"Y": {"A": "wander"}}}, "random_walk"),
        ({"coefficients": {"Y": {"A": [2.5]}}}, "whole occasions"),
        ({"coefficients": {"Y": {"noise": "random_walk"}}}, "constant"),
        ({"covariates": ["y"]}, "two meanings"),
        ({"interactions": [("A", "A")]}, "pair of an exposure"),
        ({"lags": 30}, "limit is 60"),
    ],
)
def test_mistakes_in_the_model_show_at_once(options, message):
    with pytest.raises(fm.InputError, match=message):
        fm.CausalModel("Y", ["A"], **options)


def test_an_evening_exposure_is_lagged_on_the_real_diary(real_data):
    days = fm.Diary(
        real_data / "kossakowski2017/ESMdata.csv", day="date", beep="beepno", night=6, day_level=["evn_work"]
    ).daily()
    fit = fm.CausalModel("mood_down", ["evn_work[-1]"], ["mood_relaxed"]).fit(days)
    shifted = fm.Diary(
        days.to_frame().assign(work=lambda rows: rows["evn_work"].shift())[
            ["occasion", "work", "mood_down", "mood_relaxed"]
        ],
        occasion="occasion",
    )
    effects = fit.effect("evn_work", "total")
    assert effects[["lower", "upper"]].notna().all(axis=None)
    pd.testing.assert_frame_equal(
        effects, fm.CausalModel("mood_down", ["work"], ["mood_relaxed"]).fit(shifted).effect("work", "total")
    )
