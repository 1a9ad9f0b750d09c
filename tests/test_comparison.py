import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2, false_discovery_control

import fmtsa_jax as fm

pytestmark = pytest.mark.filterwarnings("ignore:There is too little data for calibrated")

AB = ["a", "b"]
DIARY = oracle.people(oracle.series(seed=1), oracle.series(seed=2))


def fit(moderators=("x",), variables=AB, diary=DIARY, pooled=False, **options):
    return fm.ModeratedVAR(variables, moderators, **options).fit(diary, pooled=pooled)


def test_nested_models_get_a_likelihood_ratio_test_in_either_order():
    plain, full = fit((), variables=["b", "a"]), fit()
    chisq = 2 * (full.glance()["loglik"] - plain.glance()["loglik"])
    for table in (fm.compare(plain, full, method="lr"), fm.compare(full=full, plain=plain, method="lr")):
        assert list(table["person"]) == [0, 0, 1, 1]
        assert_allclose(table.dropna(subset="p")[["chisq", "df", "p"]], np.c_[chisq, [9, 9], chi2.sf(chisq, 9)])
        assert_allclose(table["delta_bic"], table["bic"] - table.groupby("person")["bic"].transform("min"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"moderate": ["innovation"], "innovation_link": "log"}, "links differ"),
        ({"moderate": ["mean"], "form": "intercept"}, "forms differ"),
        ({"moderators": ["z"], "moderate": ["mean"]}, "neither model"),
        ({"moderate": ["mean"], "initial": "stationary"}, "starts differ"),
        ({}, "the same"),
    ],
)
def test_other_pairs_get_criteria_but_no_test(options, words):
    row = fm.compare(fit(**options), fit()).iloc[1]
    assert np.isnan(row["p"]) and words in row["note"] and np.isfinite(row["delta_aic"])


def test_a_moderator_that_was_filled_differently_is_not_nested():
    frame = oracle.series()
    diary = oracle.people(frame.assign(x=frame["x"].where(frame["a"].notna())))
    assert (
        "filled"
        in fm.compare(fit(diary=diary, fill=0, moderate=["mean"]), fit(diary=diary, fill="expected"))["note"][1]
    )


@pytest.mark.parametrize(
    "options",
    [{"diary": DIARY.select([0])}, {"variables": ["a"]}, {"diary": DIARY.assign(a="a + 1")}],
)
def test_fits_of_different_data_are_refused(options):
    with pytest.raises(fm.InputError, match="different data"):
        fm.compare(fit(), fit(**options))


def test_models_that_take_different_answers_as_given_are_compared_on_those_that_both_count(tmp_path):
    usual, diffuse = fit(), fit(initial="diffuse")
    table = fm.compare(usual, diffuse)
    assert list(table["n_obs"]) == list(diffuse.glance()["n_obs"].repeat(2)) and table["p"].isna().all()
    assert_allclose(table["loglik"][::2], diffuse.glance()["loglik"], atol=1e-3)
    with pytest.raises(fm.InputError, match="different data"):
        fm.compare(fm.load(fm.save(usual, tmp_path / "fit.zip", data=False)), diffuse)


def test_a_pooled_fit_is_tested_against_everyones_own():
    separate, pooled = fit(), fit(pooled=True)
    row = fm.compare(pooled, separate).iloc[1]
    assert row["df"] == 16 and row["chisq"] == pytest.approx(
        2 * (separate.glance()["loglik"].sum() - pooled.glance()["loglik"][0])
    )


@pytest.mark.parametrize(("moderator", "options"), [("x", {}), ("z", {"form": "intercept"}), ("x", {"pooled": True})])
def test_joint_tests_equal_refitting_without_the_block(moderator, options):
    full = fit([moderator], **options)
    tests, blocks = full.test(method="lr"), ["mean", "lag", "innovation"]
    for block, name in zip(blocks, tests["block"].unique(), strict=False):
        reduced = fit([moderator], moderate=[other for other in blocks if other != block], **options)
        compared = fm.compare(reduced, full, method="lr").dropna(subset="p")
        assert_allclose(tests.query(f"block == '{name}'")[["statistic", "df"]], compared[["chisq", "df"]], atol=1e-4)


def test_the_wald_test_of_one_effect_is_its_squared_z():
    single = fit(moderate=["b -> a"])
    slope = single.tidy(ci="wald").dropna(subset="moderator")
    assert_allclose(
        single.test("X", method="wald")[["statistic", "p"]], np.c_[(slope["estimate"] / slope["se"]) ** 2, slope["p"]]
    )


def test_adjustment_within_families():
    table = pd.DataFrame({"p": [0.04, 0.01, np.nan, 0.03, 0.6, 0.2], "who": list("aaaabb")}, index=[5] * 6)
    assert_allclose(fm.adjust(table, by="who")["p_adjusted"], [0.06, 0.03, np.nan, 0.06, 0.6, 0.4])
    assert_allclose(fm.adjust(table, "bonferroni")["p_adjusted"], [0.2, 0.05, np.nan, 0.15, 1, 1])
    assert_allclose(fm.adjust(table, "fdr")["p_adjusted"].dropna(), false_discovery_control(table["p"].dropna()))


@pytest.fixture(scope="module")
def sparse():
    rng = np.random.default_rng(0)
    design = oracle.people(
        *(pd.DataFrame({"x": rng.random(600) < 0.5, "z": rng.normal(50, 10, 600), "t": range(600)}) for _ in range(2))
    )
    model = fm.ModeratedVAR(["a", "b", "c"], ["x", "z"])
    truth = {"a -> a": 0.3, "b -> b": 0.3, "x: mean(c)": 0.8, "x: a -> b": 0.5, "z: a <-> a": 0.03}
    return model, model.simulate(truth, design, seed=1)


def test_selection_finds_the_effects_refits_them_and_shows_no_p_values(sparse):
    model, diary = sparse
    chosen = fm.select_moderation(model, diary)
    table = chosen.tidy()
    found = table.query("selected")[["moderator", "block", "outcome"]].to_numpy().tolist()
    assert found == [["x", "mean", "c"], ["x", "lag", "b"], ["z", "innovation_log_sd", "a"]] * 2
    assert (
        table[["se", "lower", "upper", "p"]].isna().all(axis=None)
        and (table.query("moderator.notna() and ~selected")["estimate"] == 0).all()
    )
    refit = fm.ModeratedVAR(model.variables, ["x", "z"], moderate={"x": ["mean(c)", "a -> b"], "z": ["a <-> a"]}).fit(
        diary
    )
    assert_allclose(
        chosen.glance()[["loglik", "n_params", "bic"]], refit.glance()[["loglik", "n_params", "bic"]], atol=1e-4
    )
    assert_allclose(
        chosen.path().query("chosen")["ebic"], refit.glance()["bic"] + 2 * np.log(36 * 35 * 34 / 6), atol=1e-4
    )
    for use in (chosen.test, lambda: chosen.tidy(ci="bootstrap")):
        with pytest.raises(fm.InputError, match="selected on the same data"):
            use()


def test_selection_does_not_depend_on_units(sparse):
    model, diary = sparse
    one, other = (
        fm.select_moderation(model, each).tidy()["selected"]
        for each in (diary, diary.assign(z="z / 100 + 7", b="1000 * b"))
    )
    assert list(one) == list(other)
