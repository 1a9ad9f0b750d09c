"""The RI-CLPM on people who are not alike, with unequal steps and with items, against lavaan's MLR."""

import json
from dataclasses import replace

import answers
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fmtsa_jax as fm
from fmtsa_jax.cli import main
from fmtsa_jax.models.panel import moments, scaling

pytestmark = pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
LAVAAN = answers.load("riclpm_robust")
ROWS = answers.data("riclpm_robust").assign(
    arm=lambda rows: np.where(rows["id"] % 2, "a", "b"), age=lambda rows: 20 + rows["id"] % 7
)
MEASURES = {"loglik": "logl", "df": "df", "chisq": "chisq.scaled", "p": "pvalue.scaled", "srmr": "srmr"}
MEASURES |= {
    name: f"{name.replace('_', '.ci.')}.robust" for name in ("cfi", "tli", "rmsea", "rmsea_lower", "rmsea_upper")
}
MEASURES |= {"scaling": "chisq.scaling.factor"}
GROUPED = {"covariates": ["age"], "groups": "arm", "group_equal": ["lag"]}
MODEL, MEASURED = fm.RICLPM(["x", "y"]), fm.RICLPM({"f": list("abc"), "g": list("de")}, check_trends=False)


def diary(rows=ROWS, waves=range(1, 6)):
    return fm.Diary(rows[rows["occasion"].isin(waves)], person="id", occasion="occasion")


def design(people, waves=range(1, 6)):
    rows = pd.MultiIndex.from_product([range(people), waves], names=["id", "occasion"]).to_frame(index=False)
    return diary(rows, waves)


def assert_is_lavaans(fit, case):
    """Each of our parameters has its like among lavaan's, which repeats those that are equal, and the reverse."""
    expected, table = LAVAAN[case], fit.tidy().dropna(subset="se")
    found = fit.glance().loc[0, list(MEASURES)].astype(float)
    assert_allclose(found, [expected[name] for name in MEASURES.values()], atol=2e-4, rtol=1e-5)
    ours, theirs = table[["estimate", "se"]].to_numpy(), np.c_[expected["estimate"], expected["se"]]
    apart = (abs(ours[:, None] - theirs) / theirs[:, 1:]).max(2)
    assert apart.min(0).max() < 0.003 and apart.min(1).max() < 0.003
    # lavaan standardises a covariance of errors pair by pair, and its fixed loadings were not kept.
    listed = "se > 1e-6 and block != 'specific' and not (block == 'loading' and outcome in ['a', 'd'])"
    listed += " and block != 'between'" * (fit.glance()["status"][0] == "improper")  # negative variances
    ours = fit.tidy(standardised=True).query(listed)[["estimate"]].to_numpy()
    assert abs(ours - [value for value in expected["standardised"] if value != "NA"]).min(1).max() < 1e-3


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(diary())


@pytest.fixture(scope="module")
def measured():
    return MEASURED.fit(diary(waves=range(1, 5)))


@pytest.mark.parametrize(
    ("case", "variables", "options", "waves"),
    [
        ("complete", "xy", {}, "12345"),
        ("gaps", "uv", {}, "12345"),
        ("groups", "xy", GROUPED, "12345"),
        ("groups_gaps", "uv", GROUPED, "12345"),
        ("slopes", "uv", {"random_slopes": True, "covariates": ["age"]}, "12345"),
        ("unequal", "xy", {"equal": []}, "1245"),
        ("unequal_slopes", "xy", {"equal": ["lag"], "random_slopes": True}, "1235"),
    ],
)
def test_the_default_is_mlr(case, variables, options, waves):
    assert_is_lavaans(fm.RICLPM(list(variables), **options).fit(diary(waves=list(map(int, waves)))), case)


def test_the_difference_test_is_scaled(fit):
    free = fm.RICLPM(["x", "y"], equal=["innovation"]).fit(diary())
    assert fm.compare(fit, free)["chisq"][1] == pytest.approx(LAVAAN["difference"], rel=1e-4)
    plain = fm.compare(fit, free, method="lr")["chisq"][1]
    assert plain == pytest.approx(2 * (LAVAAN["free"]["logl"] - LAVAAN["complete"]["logl"]), abs=1e-3)


def test_the_plain_results_are_there_on_request(fit):
    plain = replace(MODEL, robust=False, check_trends=False).fit(diary())
    pd.testing.assert_frame_equal(plain.tidy(), fit.tidy("wald"))
    pd.testing.assert_frame_equal(plain.tidy("sandwich"), fit.tidy())
    assert plain.glance()["chisq"][0] == pytest.approx(fit.glance()[["chisq", "scaling"]].iloc[0].prod())
    assert "scaled" in fit.summary() and "scaled" not in plain.summary() and plain.checks().empty


def test_long_panels_take_other_routes_to_like_results(monkeypatch):
    model = fm.RICLPM(["u", "v"])
    dense = model.fit(diary())
    expected = dense.glance()["scaling"][0], dense.findings()
    monkeypatch.setattr(moments, "MOST_COLUMNS", 0)
    monkeypatch.setattr(scaling, "MOST_COLUMNS_WITH_GAPS", 0)
    long = model.fit(diary())
    assert_allclose(long.tidy()["se"], dense.tidy()["se"], rtol=1e-5)
    assert long.glance()["scaling"][0] == pytest.approx(expected[0], rel=0.1) and "approximated" in long.summary()
    pd.testing.assert_frame_equal(long.findings(), expected[1], rtol=1e-4)


def test_the_calibrated_test_holds_its_level_where_people_differ_in_spread():
    rng, rows = np.random.default_rng(0), MODEL.simulate({"x -> x": 0.4}, design(100 * 60)).to_frame()
    rows[["x", "y"]] *= np.exp(rng.normal(0, 0.4, (6000, 1))).repeat(5, 0)
    sets = [fm.Diary(own, person="person", occasion="occasion") for _, own in rows.groupby(np.arange(30_000) // 500)]
    fits = replace(MODEL, check_trends=False).fit_many(sets)
    p = np.array([fit.checks()["p"][0] for fit in fits])
    assert (p < 0.05).sum() <= 7 < sum(fit.indices["p"] < 0.05 for fit in fits) and 0.35 < p.mean() < 0.65


def test_findings_must_survive_peoples_trends(tmp_path):
    trends = {"between(slope(x))": 0.09, "between(slope(y))": 0.09, "between(slope(x), slope(y))": 0.07}
    slopes = replace(MODEL, random_slopes=True)
    data = slopes.simulate(trends | {"x -> x": 0.4, "y -> y": 0.4, "x -> y": 0.2}, design(2000))
    fit, wider = MODEL.fit(data), slopes.fit(data)
    assert len(replace(MODEL, check_trends=False).fit(data).findings()) == 2
    assert (fit.checks()["p"] < 0.001).all()
    found = fit.findings()
    assert found[["predictor", "outcome"]].to_numpy().tolist() == [["x", "y"]]
    assert_allclose(found[["estimate", "se"]], wider.findings()[["estimate", "se"]])
    assert found["lower"][0] < 0.2 < found["upper"][0]
    assert "people's own trends could explain it: y -> x" in fit.summary()
    assert fm.load(fm.save(fit, tmp_path / "fit.zip", data=False)).summary() == fit.summary()
    assert fm.compare(fit, wider)["df"][1] == 7


def test_without_trends_the_findings_are_the_fits_own():
    fit = MODEL.fit(MODEL.simulate({"x -> y": 0.3}, design(300)))
    assert "no sign that people have trends" in fit.summary()
    assert fit.findings()["estimate"].tolist() == fit.params["x -> y"].tolist()


def test_checks_do_not_depend_on_units(fit):
    scaled = MODEL.fit(diary(ROWS.assign(x=1000 + 100 * ROWS["x"])))
    pd.testing.assert_frame_equal(scaled.checks(), fit.checks(), rtol=1e-3)


def test_unequal_steps_have_their_own_lags():
    model, waves = fm.RICLPM(["x", "y"], equal=["lag"]), [0, 30, 60, 360]
    fit = model.fit(model.simulate({"x[-30] -> y": 0.4, "x[-300] -> y": -0.2}, design(2000, waves)))
    rows = fit.tidy().query("block == 'lag' and predictor == 'x' and outcome == 'y'")
    assert rows["lag"].tolist() == [30, 300] and (abs(rows["estimate"] - [0.4, -0.2]) < 3 * rows["se"]).all()
    assert fit.effects()["lag"].unique().tolist() == waves[1:]
    with pytest.raises(fm.InputError, match="differs by wave"):
        fit.at()


def test_bridged_waves_are_tested_against_free_lags():
    data = diary(waves=[1, 2, 4, 5])
    fits = [replace(MODEL, equal=equal).fit(data) for equal in (["lag", "innovation"], ["innovation"], [])]
    table = fm.compare(*fits)
    assert table["df"][1:].tolist() == [11, 3] and table["p"][1:].notna().all()


def test_items_and_their_invariance_match_lavaan(measured):
    assert_is_lavaans(measured, "strong")
    table = measured.invariance().set_index("invariance")
    assert_allclose(table["loglik"], [LAVAAN[level]["logl"] for level in table.index], atol=1e-3)
    assert_allclose(table["cfi"], [LAVAAN[level]["cfi.robust"] for level in table.index], atol=2e-4)
    assert_allclose(table["chisq"][1:], LAVAAN["invariance"], rtol=1e-3)


def test_an_item_that_drifts_is_caught_and_can_be_freed(measured, tmp_path):
    data = diary(ROWS.assign(c=1000 + 100 * (ROWS["c"] + 0.3 * ROWS["occasion"])), range(1, 5))
    assert "invariance is rejected" in MEASURED.fit(data).summary()
    freed = replace(MEASURED, invariance={"c": "weak"}).fit(data)
    assert "invariance is not rejected" in fm.load(fm.save(freed, tmp_path / "fit.zip", data=False)).summary()
    assert_allclose(*(one.tidy().query("block == 'lag'")["estimate"] for one in (freed, measured)), atol=0.005)


def test_items_slopes_and_a_distant_covariate_are_recovered():
    model = fm.RICLPM({"f": ["a", "b"], "z": ["z"]}, random_slopes=True, covariates=["born"], invariance="strict")
    truth = {"f -> z": 0.3, "f -> f": 0.4, "loading(f, b)": -2, "intercept(b)": 50, "specific(a)": 0.3, "mean(z)": 9}
    truth |= {"between(slope(f))": 0.1, "between(slope(z))": 0.2, "person_mean(born, slope(f))": 0.05}
    plan = design(2000).to_frame().assign(born=lambda rows: 1980 + rows["person"] % 9)
    fit = model.fit(model.simulate(truth, fm.Diary(plan, person="person", occasion="occasion")))
    table = fit.tidy().iloc[[fit.model.rows(name)[0] for name in truth]]
    assert (abs(table["estimate"] - list(truth.values())) < 3.5 * table["se"]).all()
    assert fit.glance()["p"][0] > 0.01 and fit.glance()["srmr"][0] < 0.03


def test_the_command_takes_items(measured, tmp_path):
    ROWS.query("occasion < 5").to_csv(tmp_path / "waves.csv", index=False)
    flags = "--person id --occasion occasion --variables f=a,b,c g=d,e --invariance strong --no-check-trends"
    assert main(["panel", str(tmp_path / "waves.csv"), *flags.split(), "--out", str(tmp_path / "out")]) == 0
    assert_allclose(pd.read_csv(tmp_path / "out/estimates.csv")["estimate"], measured.tidy()["estimate"])
    assert_allclose(pd.read_csv(tmp_path / "out/invariance.csv")["chisq"][1:], LAVAAN["invariance"], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random_slopes": True, "random_intercepts": False}, "need random intercepts"),
        ({"random_slopes": True, "equal": []}, "it needs 4"),
        ({"invariance": "weak"}, "several items"),
        ({"variables": {"f": ["a", "b"], "g": ["c", "b"]}}, "no column twice"),
        ({"variables": {"a": ["a", "b"]}}, "names two things"),
        ({"variables": {"f": ["a", "b"]}, "invariance": {"b": "week"}}, "Did you mean 'weak'"),
        ({"variables": {"f": ["a", "absent"]}}, "absent"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(fm.InputError, match=message):
        fm.RICLPM(**{"variables": ["x", "y"], **options}).fit(diary(waves=[1, 2, 3]))


def test_older_files_keep_their_plain_results():
    for version in "23":
        old = fm.load(answers.FOLDER.parent / f"saved/{version}/riclpm.zip")
        pd.testing.assert_frame_equal(old.tidy(), old.tidy("wald"))
        assert "scaling" not in old.glance() and old.checks().empty


def test_a_folder_from_before_robust_errors_resumes_without_them(tmp_path):
    """The fingerprint is the one that 0.4.0 wrote."""
    study = fm.Study(MODEL, {"x -> y": 0.2}, fm.Design(people=200, occasions=5), targets="x -> y", replications=4)
    (tmp_path / "old").mkdir()
    record = {"format": "fmtsa_jax study", "version": 1}
    record["fingerprint"] = "6c07d658a21a169c8f80115e4bf23326aa4545def087de22aafcff1d8aaae8e0"
    (tmp_path / "old/study.json").write_text(json.dumps(record))
    with pytest.warns(UserWarning, match="earlier release's defaults"):
        resumed = study.run(tmp_path / "old").estimates()
    pd.testing.assert_frame_equal(resumed, replace(study, ci="wald").run().estimates())
    assert not np.allclose(resumed["upper"], study.run(tmp_path / "new").estimates()["upper"])
    with pytest.raises(fm.InputError, match="different study"):
        replace(study, ci="wald").run(tmp_path / "new")
