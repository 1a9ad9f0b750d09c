"""Every option of ModeratedVAR maximises the likelihood that it documents."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fmtsa_jax as fm

AB = ["a", "b"]
GIVEN = ([9.0, 12.0], [[4.0, 1.0], [1.0, 6.0]])
OPTIONS = {
    "log link": {"moderators": ["z", "x"]},
    "stationary start": {"moderators": ["x"], "initial": "stationary", "form": "intercept"},
    "given start": {"moderators": ["x"], "initial": GIVEN, "form": "intercept"},
    "lags moderated under a common intercept": {"moderators": ["z"], "form": "intercept", "moderate": ["lag"]},
    "single effects": {"moderators": ["x", "z"], "moderate": {"x": ["b -> a", "mean(b)"], "z": ["a <-> a"]}},
    "three lags": {"moderators": ["x"], "lags": 3, "form": "intercept"},
    "constraints": {
        "moderators": ["x"],
        "fixed": {"b -> a": 0.1, "x: mean(a)": 1.0},
        "equal": [["a -> b", "b -> b"], ["a <-> a", "b <-> b"]],
    },
}


@pytest.mark.parametrize("name", OPTIONS)
def test_option_reaches_the_maximum_of_a_textbook_likelihood(name):
    frame, options = oracle.series(), OPTIONS[name]
    fit = fm.ModeratedVAR(AB, **options).fit(fm.Diary(frame, occasion="t"))
    oracle.assert_is_maximum(fit, lambda table: oracle.loglik(table, frame, AB, options.get("initial", "data")))


@pytest.mark.parametrize("options", [{}, {"form": "intercept", "lags": 2, "moderate": ["innovation"]}])
def test_each_morning_starts_from_the_stationary_distribution(options):
    frame = oracle.series()
    fit = fm.ModeratedVAR(AB, ["x"], **options).fit(fm.Diary(frame, day="day", beep="beep"))
    oracle.assert_is_maximum(fit, lambda table: oracle.loglik(table, frame, AB, restart=frame["beep"] == 1))


def test_a_moderated_intercept_takes_each_mornings_first_answers_as_given():
    frame = oracle.series()
    fit = fm.ModeratedVAR(AB, ["x"], form="intercept").fit(fm.Diary(frame, day="day", beep="beep"))
    answered = frame[AB].notna().any(axis=1)
    later = answered & ((answered.groupby(frame["day"]).cumsum() > 1) | (frame["day"] == 1))
    mornings = frame.assign(**{name: frame[name].mask(later | (frame["day"] == 1)) for name in AB})

    def conditional(table):
        first = oracle.loglik(table, mornings, AB, "stationary", frame["beep"] == 1)
        return oracle.loglik(table, frame, AB, restart=frame["beep"] == 1) - first

    oracle.assert_is_maximum(fit, conditional)
    assert fit.glance()["n_obs"][0] == later.sum()


def test_log_link_for_three_variables_follows_its_formula_and_ignores_their_order():
    frame, names = oracle.series(items=3), ["a", "b", "c"]
    diary = fm.Diary(frame, occasion="t")
    fit, reordered = (fm.ModeratedVAR(order, ["z"]).fit(diary) for order in (names, ["c", "a", "b"]))
    assert fit.glance()["loglik"][0] == pytest.approx(oracle.loglik(fit.tidy(), frame, names), abs=1e-4)
    assert fit.glance()["loglik"][0] == pytest.approx(reordered.glance()["loglik"][0], abs=1e-7)


def test_diffuse_start_with_complete_data_is_least_squares():
    frame = oracle.series(skipped=0)
    fit = fm.ModeratedVAR(AB, form="intercept", initial="diffuse").fit(fm.Diary(frame, occasion="t"))
    values = frame[AB].to_numpy()
    coefficients = np.linalg.lstsq(np.c_[np.ones(299), values[:-1]], values[1:])[0]
    assert_allclose(fit.tidy()["estimate"][:6], np.r_[coefficients[0], coefficients[1:].T.ravel()], rtol=1e-6)
    assert fit.glance()["n_obs"][0] == 299


def test_constraints_show_in_the_table():
    fit = fm.ModeratedVAR(AB, **OPTIONS["constraints"]).fit(fm.Diary(oracle.series(), occasion="t"))
    lags = fit.tidy().query("block == 'lag' and moderator.isna()").set_index(["predictor", "outcome"])
    assert lags.loc[("b", "a"), "estimate"] == 0.1 and np.isnan(lags.loc[("b", "a"), "se"])
    assert lags.loc[("a", "b"), "estimate"] == lags.loc[("b", "b"), "estimate"]
    assert fit.glance()["n_params"][0] == 14


def test_chosen_effects_are_the_only_slopes():
    table = fm.ModeratedVAR(AB, **OPTIONS["single effects"]).fit(fm.Diary(oracle.series(), occasion="t")).tidy()
    slopes = table.dropna(subset="moderator")[["moderator", "block", "outcome"]].to_numpy().tolist()
    assert slopes == [["x", "mean", "b"], ["x", "lag", "a"], ["z", "innovation_log_sd", "a"]]


def test_categorical_boolean_and_lagged_moderators_equal_their_handmade_columns():
    frame = oracle.series()
    frame["company"] = np.random.default_rng(1).choice(["alone", "family", "friends"], len(frame))
    frame = frame.assign(family=frame["company"] == "family", friends=frame["company"] == "friends")
    frame["x_before"] = frame["x"].shift(fill_value=0)
    diary = fm.Diary(frame, occasion="t")
    named = fm.ModeratedVAR(AB, ["company", "x[-1]"], fill={"x[-1]": 0}).fit(diary)
    by_hand = fm.ModeratedVAR(AB, ["family", "friends", "x_before"]).fit(diary)
    assert_allclose(named.tidy()["estimate"], by_hand.tidy()["estimate"], atol=1e-9)
    assert list(named.tidy()["moderator"].dropna().unique()) == ["company=family", "company=friends", "x[-1]"]
    assert_allclose(
        named.at({"company": "friends", "x[-1]": 1})["estimate"],
        by_hand.at({"family": False, "friends": True, "x_before": 1})["estimate"],
        atol=1e-9,
    )


def test_centring_moves_the_base_to_the_persons_mean():
    frame = oracle.series()
    diary = fm.Diary(frame, occasion="t")
    raw, centred = (fm.ModeratedVAR(AB, ["z", "x"], center=center).fit(diary) for center in (False, True))
    assert_allclose(centred.tidy()["estimate"][:6], raw.at({"z": frame["z"].mean(), "x": 0})["estimate"][:6], atol=1e-7)


def test_intercept_and_mean_are_both_labelled_and_a_shift_leaves_the_slopes_alone():
    rng, values = np.random.default_rng(0), np.full(4000, 5.0)
    for time in range(1, len(values)):
        values[time] = 2 + 0.6 * values[time - 1] + rng.normal()
    frames = [pd.DataFrame({"y": values + shift, "t": range(len(values))}) for shift in (0, 100)]
    table = fm.ModeratedVAR(["y"], form="intercept").fit(oracle.people(*frames)).at().set_index(["person", "block"])
    assert_allclose(table["estimate"][0][["intercept", "lag", "mean"]], [2, 0.6, 5], rtol=0.06)
    assert table["estimate"][1, "mean"] == pytest.approx(table["estimate"][0, "mean"] + 100)
    assert_allclose(
        table.loc[(1, "lag"), ["estimate", "se"]].astype(float),
        table.loc[(0, "lag"), ["estimate", "se"]].astype(float),
        rtol=1e-6,
    )


def test_an_error_variance_at_zero_is_a_named_boundary_that_equals_the_model_without_it():
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=401)
    diary = fm.Diary(pd.DataFrame({"y": shocks[1:] + 0.6 * shocks[:-1], "t": range(400)}), occasion="t")
    with pytest.warns(fm.FitWarning, match=r"error\(y\)"):
        fit = fm.ModeratedVAR(["y"], measurement_error=True).fit(diary)
    assert fit.glance()["status"][0] == "boundary"
    table, without = fit.tidy("wald"), fm.ModeratedVAR(["y"]).fit(diary).tidy("wald")
    assert table["estimate"].iloc[-1] == 0 and np.isnan(table["se"].iloc[-1])
    assert_allclose(table[["estimate", "se"]][:-1], without[["estimate", "se"]], rtol=1e-3)


@pytest.mark.parametrize("form", ["mean", "intercept"])
def test_pooled_fit_maximises_the_summed_likelihood_with_joint_standard_errors(form):
    frames = [oracle.series(60, seed).eval(f"a = a + {3 * seed}") for seed in range(3)]
    fit = fm.ModeratedVAR(["a"], ["x"], form=form).fit(oracle.people(*frames), pooled=True)
    table, (summary,) = fit.tidy("wald"), fit.glance().itertuples()
    assert table["person"].notna().sum() == 3 and summary.n_params == len(table) == 8

    def total(move):
        moved = table.assign(estimate=table["estimate"] + move * table["se"])
        return sum(
            oracle.loglik(moved[moved["person"].fillna(who) == who], frame, ["a"]) for who, frame in enumerate(frames)
        )

    steps, peak = 1e-3 * np.eye(8), total(0)
    assert summary.loglik == pytest.approx(peak, abs=1e-6)
    ups, downs = (np.array([total(sign * step) for step in steps]) for sign in (1, -1))
    assert_allclose((ups - downs) / 2e-3, 0, atol=1e-4)
    hessian = (np.array([[total(one + two) for one in steps] for two in steps]) - ups - ups[:, None] + peak) / 1e-6
    assert_allclose(np.linalg.inv(-hessian).diagonal(), 1, rtol=5e-3)


def test_pooled_fit_names_who_is_left_out():
    frames = oracle.series(seed=1), oracle.series(seed=2).assign(b=np.nan), oracle.series(seed=3).assign(x=np.nan)
    with pytest.warns(fm.FitWarning, match="2 of 3 people"):
        fit = fm.ModeratedVAR(AB, ["x"]).fit(oracle.people(*frames), pooled=True)
    alone = fm.ModeratedVAR(AB, ["x"]).fit(oracle.people(frames[0]))
    fits = fit.glance()
    assert fits["loglik"][0] == pytest.approx(alone.glance()["loglik"][0], abs=1e-6)
    assert "'b'" in fits["message"][1] and "'x'" in fits["message"][2]
    assert fit.tidy().query("person > 0")["estimate"].isna().all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"form": "means"}, "Did you mean 'mean'"),
        ({"moderators": ["a[-1]"]}, "a lagged effect already"),
        ({"fixed": ["a -> a"]}, "must be a dict"),
        ({"lags": 0}, "whole number"),
        ({"moderators": ["a"]}, "named twice"),
        ({"moderators": ["x"], "moderate": ["b -> c"]}, "no parameter 'b -> c'"),
        ({"moderators": ["x"], "moderate": {"z": "lag"}}, "not among moderators"),
        ({"moderators": ["x"], "fill": "prevous"}, "Did you mean 'previous'"),
        ({"moderators": ["x"], "fill": "day"}, "needs days"),
        ({"moderators": ["xx"]}, "no column 'xx'"),
        ({"equal": [["a -> a", "mean(a)"]]}, "one block"),
        ({"initial": ([0, 0], [[1, 2], [2, 1]])}, "covariance matrix"),
        ({"moderators": ["x", "z", "day", "beep"], "lags": 100}, "the limit is 2,000"),
    ],
)
def test_bad_arguments_name_the_cause(options, words):
    with pytest.raises(fm.InputError, match=words):
        fm.ModeratedVAR(AB, **options).fit(fm.Diary(oracle.series(), occasion="t"))
