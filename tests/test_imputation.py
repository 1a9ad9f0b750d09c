import json

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import norm

import fmtsa_jax as fm

AB = ["a", "b"]


def test_pooling_equals_mitml():
    data, expected = (
        pd.read_csv(oracle.REFERENCE / "pooling.csv"),
        json.loads((oracle.REFERENCE / "pooling.json").read_text()),
    )
    estimates = data.pivot(index="imputation", columns="term", values="estimate")
    covariances = data.filter(like="cov_").to_numpy().reshape(-1, 4, 4)
    for case in expected["pooled"]:
        theirs = pd.DataFrame(case["estimates"]).fillna({"df": np.inf}).drop(columns=["term", "t"])
        ours = fm.pool_estimates(estimates, covariances, df_complete=case["df_com"])
        assert_allclose(ours[theirs.columns].clip(upper=1e12), theirs.clip(upper=1e12), rtol=1e-7, atol=1e-12)
    for case in expected["joint_tests"]:
        ours = fm.pool_test(estimates[["b", "c"]], covariances[:, 1:3, 1:3], df_complete=case["df_com"])
        assert_allclose(ours, [case[name] for name in ("F", "df1", "df2", "p")], rtol=1e-7)


def completions(fit):
    return np.array([imputation.series.covariates for imputation in fit.imputations])


def white_noise(moderator, shift, spread, rng):
    """The exact posterior is known when nothing carries over."""
    frame = pd.DataFrame(
        {
            "y": shift * moderator + (1 + spread * moderator) * rng.normal(size=len(moderator)),
            "t": range(len(moderator)),
        }
    )
    hidden = np.arange(len(moderator)) % 10 == 0
    return frame["y"][hidden], hidden, oracle.people(frame.assign(x=np.where(hidden, np.nan, moderator)))


def test_a_binary_moderator_is_drawn_from_its_posterior_which_uses_the_variance_too():
    rng = np.random.default_rng(0)
    answers, hidden, diary = white_noise((rng.random(4000) < 0.3) * 1.0, shift=1, spread=2, rng=rng)
    drawn = completions(fm.ModeratedVAR(["y"], ["x"], fill="multiple").fit(diary, imputations=40))[:, 0, hidden]
    posterior = expit(np.log(0.3 / 0.7) + norm.logpdf(answers, 1, 3) - norm.logpdf(answers))
    assert set(np.unique(drawn)) == {0, 1}
    assert np.sqrt(np.mean((drawn.mean(0) - posterior) ** 2)) < 0.08  # 40 draws alone leave 0.06


def test_a_continuous_moderator_is_drawn_from_its_posterior():
    rng = np.random.default_rng(1)
    answers, hidden, diary = white_noise(rng.normal(size=4000), shift=1, spread=0, rng=rng)
    drawn = completions(fm.ModeratedVAR(["y"], ["x"], fill="multiple").fit(diary))[:, 0, hidden]
    assert_allclose(np.polyfit(answers, drawn.mean(0), 1), [0.5, 0], atol=0.05)
    assert drawn.var(0, ddof=1).mean() == pytest.approx(0.5, abs=0.05)


def test_imputations_follow_the_moderators_own_past():
    frame = oracle.series(skipped=0).assign(x=lambda frame: frame["t"] // 50 % 2.0)
    diary = oracle.people(frame.assign(x=frame["x"].mask(frame["t"] % 10 == 5)))
    drawn = completions(fm.ModeratedVAR(AB, ["x"], fill="multiple").fit(diary))
    assert (drawn[:, 0] == frame["x"].to_numpy()).mean() > 0.999


@pytest.fixture(scope="module")
def patchy(study):
    frame = study.to_frame().dropna(subset="beep")
    frame["company"] = np.random.default_rng(0).choice(np.array(["none", "family", "friends", None]), len(frame))
    frame["sleep"] = frame["sleep"].where((frame["beep"] == 1) & (frame["day"] % 5 != 0))
    return fm.Diary(frame, person="person", day="day", beep="beep", night=3)


def test_day_level_and_categorical_moderators_keep_their_nature(patchy):
    model = fm.ModeratedVAR(["cheerful", "down"], ["sleep", "company"], moderate=["mean"], fill="multiple")
    fit = model.fit(patchy, imputations=5, seed=1)
    frame, drawn = patchy.to_frame(), completions(fit)
    days = pd.DataFrame(drawn[:, 0].T).groupby([frame["person"], frame["day"]])
    assert (days.nunique() == 1).all(axis=None)
    given = frame["sleep"].notna()
    assert_array_equal(drawn[0, 0, given], frame["sleep"][given])
    assert (drawn[:, 0].std(0) > 0)[frame["down"].notna() & (frame["day"] % 5 == 0)].all()
    levels = drawn[:, 1:, frame["down"].notna()]
    assert set(np.unique(levels)) == {0, 1} and levels.sum(1).max() == 1
    alone = model.fit(patchy.select([2]), imputations=5, seed=1)
    assert_allclose(fit.tidy().query("person == 2")["estimate"], alone.tidy()["estimate"], atol=1e-6)


def test_pooled_models_are_imputed_too(patchy):
    fit = fm.ModeratedVAR(["cheerful", "down"], ["sleep"], fill="multiple").fit(patchy, pooled=True, imputations=5)
    slopes = fit.tidy().dropna(subset="moderator")
    assert slopes["person"].isna().all() and 0.05 < slopes["fmi"].mean() < 0.5
    assert (abs(slopes["estimate"]) < 4 * slopes["se"]).all(), "sleep affects nothing"


def test_given_imputations_are_pooled_by_rubins_rules():
    frame, model = oracle.series(), fm.ModeratedVAR(AB, ["x"])
    diaries = [
        oracle.people(
            frame.assign(x=frame["x"].mask(frame["t"] % 7 == 0, np.random.default_rng(seed).integers(2, size=300)))
        )
        for seed in range(4)
    ]
    singles, pooled = [model.fit(diary) for diary in diaries], model.fit(diaries)
    values, roots = (np.concatenate([getattr(fit.estimates, name) for fit in singles]) for name in ("values", "root"))
    columns = ["estimate", "se", "lower", "upper", "p", "df", "fmi"]
    assert_allclose(pooled.tidy(ci="wald")[columns], fm.pool_estimates(values, roots @ roots.mT)[columns])
    assert_allclose(np.linalg.norm(pooled.estimates.root[0], axis=1), pooled.tidy(ci="wald")["se"])
    assert pooled.test(method="wald")["p"].iloc[-1] == pytest.approx(
        fm.pool_test(values[:, 9:], (roots @ roots.mT)[:, 9:, 9:], df_complete=singles[0].glance()["n_obs"][0] - 18)[
            "p"
        ]
    )
    compared = fm.compare(fm.ModeratedVAR(AB).fit(diaries[0]), fm.pool(singles)).iloc[1]
    assert compared["aic"] == pytest.approx(np.mean([fit.glance()["aic"][0] for fit in singles])) and np.isnan(
        compared["p"]
    )
    with pytest.raises(fm.InputError, match="fill='expected'"):
        pooled.tidy(ci="profile")
    with pytest.raises(fm.InputError, match="different models"):
        fm.pool([singles[0], fm.ModeratedVAR(AB).fit(diaries[0])])


def test_sensitivity_table_holds_each_rules_own_fit(study):
    diary = study.select([1])
    table = fm.fill_sensitivity(fm.ModeratedVAR(["cheerful", "down"], ["alone"]), diary)
    assert list(table["fill"].unique()) == ["expected", "previous", "day", "multiple", "0", "1"]
    as_alone = fm.ModeratedVAR(["cheerful", "down"], ["alone"], fill=1).fit(diary).tidy().dropna(subset="moderator")
    assert_allclose(table.query("fill == '1'")["estimate"], as_alone["estimate"])
    assert (table.query("fill == 'expected'")["shift"] == 0).all()
