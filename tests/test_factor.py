from dataclasses import replace

import answers
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import fmtsa_jax as fm
from fmtsa_jax.cli import main
from fmtsa_jax.engine import Gaussian, Occasion
from fmtsa_jax.estimation import separate

TWO = {"f1": ["y1", "y2", "y3"], "f2": ["y4", "y5", "y6"]}
ONE = {"f": ["y1", "y2", "y3", "y4"]}


def diary(case="dynamic_factor", rows=None, **columns):
    return fm.Diary(answers.data(case)[:rows].assign(**columns), occasion="occasion")


def block(fit, name):
    return fit.tidy().query("block == @name")["estimate"].to_numpy()


@pytest.fixture(scope="module")
def fit():
    return fm.DynamicFactor(TWO).fit(diary(rows=150))


@pytest.mark.parametrize(
    ("case", "factors", "residual_ar"), [("dynamic_factor", TWO, False), ("rdsem_single", ONE, True)]
)
def test_matches_openmx(case, factors, residual_ar):
    expected = answers.load(case)
    fit = fm.DynamicFactor(factors, residual_ar=residual_ar, initial=(expected["x0"], expected["P0"])).fit(diary(case))
    assert -2 * fit.glance()["loglik"][0] == pytest.approx(expected["minus2ll"], abs=1e-4)
    assert fit.glance()["n_params"][0] == expected["n_parameters"]
    answers.assert_agrees(answers.matched(fit.tidy(ci="wald"), expected["parameters"]))


def test_a_residuals_innovation_variance_has_a_variances_skewed_interval():
    table = fm.DynamicFactor(ONE, residual_ar=True).fit(diary("rdsem_single")).tidy().query("block == 'innovation'")
    assert (table["upper"] - table["estimate"] > 1.1 * (table["estimate"] - table["lower"])).all()


def over_time(lag, innovation, length):
    """The factors' covariance over all occasions."""
    steady, times = linalg.solve_discrete_lyapunov(lag, innovation), range(length)
    powers = [np.linalg.matrix_power(lag, step) @ steady for step in times]
    return np.block([[powers[t - s] if t >= s else powers[s - t].T for s in times] for t in times])


def test_stationary_likelihood_and_scores_match_one_large_gaussian(fit):
    factors = over_time(block(fit, "lag").reshape(2, 2), block(fit, "innovation")[[[0, 1], [1, 2]]], 150)
    values = answers.data("dynamic_factor").iloc[:150, 1:].to_numpy()
    known = ~np.isnan(values.ravel())
    loading = np.kron(np.eye(150), linalg.block_diag(*block(fit, "loading").reshape(2, 3, 1)))[known]
    cov, deviations = (
        loading @ factors @ loading.T + np.diag(np.tile(block(fit, "error"), 150)[known]),
        (values - block(fit, "mean")).ravel()[known],
    )
    assert fit.glance()["loglik"][0] == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(deviations), abs=1e-6)
    gain = np.linalg.solve(cov, loading @ factors).T
    assert_allclose(
        fit.scores()[["estimate", "se"]].T,
        [gain @ deviations, np.diag(factors - gain @ loading @ factors) ** 0.5],
        atol=1e-6,
    )


def test_p_technique_with_three_items_has_its_closed_form():
    cov = answers.data("rdsem_single")[["y1", "y2", "y3"]].cov(ddof=0).to_numpy()
    fit = fm.DynamicFactor({"f": ["y1", "y2", "y3"]}, lags=0).fit(diary("rdsem_single"))
    assert_allclose(block(fit, "loading"), [1, cov[1, 2] / cov[0, 2], cov[1, 2] / cov[0, 1]], rtol=1e-5)
    assert_allclose(block(fit, "innovation"), cov[0, 1] * cov[0, 2] / cov[1, 2], rtol=1e-5)
    assert "P-technique" in fit.summary()


def test_an_unidentified_model_says_so():
    with pytest.warns(fm.FitWarning, match="cannot determine"):
        fit = fm.DynamicFactor({"f": ["y1", "y2"]}, lags=0).fit(diary())
    assert fit.glance()["status"][0] == "not_identified"
    assert fit.tidy()["estimate"].isna().all()


def one_shock(people, length=40, second=1):
    """Both factors get the same innovation, the `second` so many times."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(50 + length, people, 1)) * [1, second]
    for step in range(1, len(factors)):
        factors[step] += factors[step - 1] * [0.7, -0.3]
    values = factors[50:].repeat(3, 2) + 0.7 * rng.normal(size=(length, people, 6))
    rows = pd.DataFrame(values.swapaxes(0, 1).reshape(-1, 6), columns=[*TWO["f1"], *TWO["f2"]])
    return fm.Diary(rows.assign(id=rows.index // length, t=rows.index % length), person="id", occasion="t")


@pytest.fixture(scope="module")
def perfect():
    with pytest.warns(fm.FitWarning, match="have estimates on a boundary"):
        return fm.DynamicFactor(TWO).fit(one_shock(6))


def on_the_boundary(fit, words="correlate perfectly"):
    fits = fit.glance()
    return fits[fits["message"].str.contains(words)]


def test_a_perfect_correlation_has_the_best_estimates_that_it_allows(perfect):
    """SciPy searches over one shock's two weights, on one large Gaussian."""
    person, loglik = on_the_boundary(perfect).iloc[0][["person", "loglik"]]
    found = perfect.tidy().query("person == @person")["estimate"].to_numpy()
    values = one_shock(6).select([person]).to_frame()[[*TWO["f1"], *TWO["f2"]]].to_numpy()

    def loss(free):
        mean, weights, error, lag, shock = np.split(free, [6, 10, 16, 20])
        loading = np.kron(np.eye(40), linalg.block_diag(*np.insert(weights, [0, 2], 1).reshape(2, 3, 1)))
        cov = loading @ over_time(lag.reshape(2, 2), np.outer(shock, shock), 40) @ loading.T
        root = linalg.cholesky(cov + np.diag(np.tile(error, 40)), lower=True)
        whitened = linalg.solve_triangular(root, (values - mean).ravel(), lower=True)
        return whitened @ whitened / 2 + np.log(root.diagonal() * np.sqrt(2 * np.pi)).sum()

    start = np.r_[np.delete(found[:22], [6, 9]), found[22:24] / np.sqrt(found[22])]
    best = optimize.minimize(loss, start, options={"maxiter": 3})
    assert loglik == pytest.approx(-best.fun, abs=1e-3)
    assert_allclose(best.x, start, atol=1e-3)
    assert abs(optimize.approx_fprime(start, loss)).max() < 0.02


def test_a_fit_on_the_boundary_says_so_and_works_like_any_other(perfect, tmp_path):
    edge = on_the_boundary(perfect)
    assert len(edge) >= 2 and set(edge["status"]) == {"boundary"} and "more have estimates" in perfect.summary()
    table = perfect.at(standardised=True).merge(edge["person"])
    related, lags = table.query("block == 'innovation_correlation'"), table.query("block == 'lag'")
    assert (related["estimate"] > 0.999).all() and related["lower"].isna().all()
    assert ((lags["lower"] < lags["estimate"]) & (lags["estimate"] < lags["upper"])).all()
    assert fm.centrality(perfect, draws=50)["predictability_upper"].notna().all()
    assert fm.edges(perfect, "contemporaneous")["weight"].notna().all()
    pd.testing.assert_frame_equal(fm.load(fm.save(perfect, tmp_path / "fit.zip", data=False)).tidy(), perfect.tidy())


@pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
def test_people_whom_a_device_finds_beyond_the_boundary_go_to_the_host(perfect, monkeypatch):
    plain = fm.DynamicFactor(TWO, keep_boundary=False).fit(one_shock(6))
    assert np.array_equal(plain.glance()["loglik"].isna(), perfect.glance().index.isin(on_the_boundary(perfect).index))
    monkeypatch.setattr(separate, "can_compile", lambda _: True)
    monkeypatch.setattr(separate, "fit_pieces", lambda *_: [(np.arange(6), plain.estimates, np.zeros(6, bool))])
    pd.testing.assert_frame_equal(fm.DynamicFactor(TWO).fit(one_shock(6)).tidy("wald"), perfect.tidy("wald"), atol=1e-6)


@pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
def test_pooled_twins_on_the_boundary_have_the_single_fits_estimates(perfect):
    person = on_the_boundary(perfect)["person"].iloc[0]
    rows = one_shock(6).select([person]).to_frame()
    twins = fm.Diary(pd.concat([rows.assign(person=1), rows.assign(person=2)]), person="person", occasion="occasion")
    pooled = fm.DynamicFactor(TWO).fit(twins, pooled=True)
    assert len(on_the_boundary(pooled))
    own = perfect.tidy("wald").query("person == @person and block == 'lag'")["estimate"]
    assert_allclose(pooled.tidy("wald").query("block == 'lag'")["estimate"], own, atol=1e-3)


@pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
def test_the_items_of_a_factor_without_variance_are_plain_noise():
    fixed = dict.fromkeys(["f1 -> f2", "f2 -> f1", "f2 -> f2", "f1 <-> f2"], 0)
    data = one_shock(4, second=0)
    fit = fm.DynamicFactor(TWO, fixed=fixed | {f"loading(f2, {item})": 1 for item in TWO["f2"]}).fit(data)
    person = on_the_boundary(fit, "variance of 'f2' is zero")["person"].iloc[0]
    table = fit.tidy("wald").query("person == @person")
    variances = data.select([person]).to_frame()[TWO["f2"]].var(ddof=0)
    assert_allclose(table.query("block == 'error'")["estimate"][3:], variances, rtol=1e-3)
    assert 0 <= table["estimate"].iloc[-1] < 1e-4


@pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
def test_real_people_with_opposite_moods_all_get_estimates(real_data):
    """Their maxima lie in corners: a root tends to 1, or a factor's first item stops measuring it."""
    data = fm.Diary(real_data / "rowland2020/data_affect.csv", person="subjno", day="dayno", beep="beep")
    items = [f"emo{number}_m" for number in (1, 2, 3, 5, 6, 7)]
    fit = fm.DynamicFactor({"good": items[:3], "bad": items[3:]}).fit(data.select([13, 19, 122]))
    assert len(on_the_boundary(fit, "that boundary")) == 3 and np.isfinite(fit.glance()["loglik"]).all()
    missing = fit.tidy("wald").query("estimate.isna()")
    assert (
        set(missing["person"]) == {122} and set(missing["predictor"]) == {"bad"} and "loading" in set(missing["block"])
    )
    assert fit.implied(ci="wald").query("person == 122 and block == 'variance'")["estimate"].isna().all()


def test_units_and_the_choice_of_scale_change_only_what_algebra_says(fit):
    other = fm.DynamicFactor(TWO).fit(
        diary(rows=150, y1=lambda rows: 100 * rows["y1"] + 1000, y5=lambda rows: -rows["y5"])
    )
    assert_allclose(block(other, "loading"), block(fit, "loading") * [1, 0.01, 0.01, 1, -1, 1], rtol=1e-4)
    assert_allclose(block(other, "lag"), block(fit, "lag") * [1, 100, 0.01, 1], rtol=1e-4)
    unit = fm.DynamicFactor(TWO, fixed={"f1 <-> f1": 1}).fit(diary(rows=150))
    assert unit.glance()["loglik"][0] == pytest.approx(fit.glance()["loglik"][0], abs=1e-6)


def test_moderators_and_correlated_errors_are_recovered_and_tested(tmp_path):
    model = fm.DynamicFactor(ONE, ["x"], correlated=[("y2", "y1")])
    truth = {
        "f -> f": 0.2,
        "x: f -> f": 0.4,
        "x: f <-> f": 0.5,
        "x: mean(y2)": 1,
        "loading(f, y3)": -0.7,
        "error(y1, y2)": 0.4,
    }
    design = pd.DataFrame({"t": np.arange(1500), "x": np.random.default_rng(0).integers(2, size=1500)})
    data = model.simulate(truth, fm.Diary(design, occasion="t"))
    fit = model.fit(data)
    table = fit.tidy().set_axis([label.name for label in fit.model.table.labels]).loc[list(truth)]
    assert (abs(table["estimate"] - list(truth.values())) < 3 * table["se"]).all()
    assert fit.at({"x": 1}).query("block == 'lag'")["estimate"].item() == pytest.approx(table["estimate"][:2].sum())
    assert (fit.test()["p"] < 0.05).all()
    assert fm.compare(fm.DynamicFactor(ONE, ["x"]).fit(data), fit).loc[1, ["df", "p"]].tolist() == pytest.approx(
        [1, 0], abs=0.01
    )
    assert "loading(f, y3)" in fm.report(fit, tmp_path / "report.html").read_text(encoding="utf-8")


def test_pooled_fit_of_twins_has_the_single_fits_estimates(fit):
    rows = answers.data("dynamic_factor")[:150]
    twins = fm.Diary(
        pd.concat([rows.assign(id=1), rows.assign(id=2, y2=rows["y2"] + 5)]), person="id", occasion="occasion"
    )
    assert_allclose(block(fm.DynamicFactor(TWO).fit(twins, pooled=True), "loading"), block(fit, "loading"), atol=1e-5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_pooled_fit_starts_from_a_diary_with_unanswered_occasions():
    rows = answers.data("dynamic_factor")[:150].copy()
    rows.loc[rows.index[10::7], rows.columns.str.startswith("y")] = np.nan
    twins = fm.Diary(pd.concat([rows.assign(id=twin) for twin in range(3)]), person="id", occasion="occasion")
    assert set(fm.DynamicFactor(TWO).fit(twins, pooled=True).glance()["status"]) == {"converged"}


@pytest.mark.parametrize("ci", ["profile", "sandwich", "bootstrap"])
def test_other_intervals_lie_near_walds(fit, ci):
    wald, other = fit.tidy("wald").dropna(subset="se"), fit.tidy(ci, draws=100).dropna(subset="se")
    assert (abs(other[["lower", "upper"]] - wald[["lower", "upper"]]).max(axis=1) < 1.5 * wald["se"]).all()


def test_figures_saving_and_the_command(fit, tmp_path):
    assert {"f1", "f2"} <= {text.get_text() for text in fm.plot.network(fit)[0, 0].texts}
    answers.data("dynamic_factor")[:150].to_csv(tmp_path / "items.csv", index=False)
    flags = [
        "--occasion",
        "occasion",
        "--factors",
        "f1=y1,y2,y3",
        "f2=y4,y5,y6",
        "--out",
        str(tmp_path / "out"),
        "--save",
        str(tmp_path / "fit.zip"),
    ]
    assert main(["factor", str(tmp_path / "items.csv"), *flags]) == 0
    assert_allclose(pd.read_csv(tmp_path / "out/scores.csv")["estimate"], fit.scores()["estimate"], atol=1e-9)
    for saved in (tmp_path / "fit.zip", answers.FOLDER.parent / "saved/1_factor.zip"):
        pd.testing.assert_frame_equal(fm.load(saved).tidy(), fit.tidy(), atol=1e-5)


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        (["y1"], {}, "a dict"),
        ({"y1": ["y1", "y2"]}, {}, "names two things"),
        ({"a": ["y1", "y2"], "b": ["y1", "y3"]}, {}, "different one"),
        (ONE, {"correlated": [("y1", "y1")]}, "two different items"),
        (ONE, {"initial": ([0, 0], 1)}, "1 means"),
    ],
)
def test_mistakes_are_explained(factors, options, message):
    with pytest.raises(fm.InputError, match=message):
        fm.DynamicFactor(factors, **options)


def two_factors(p, _):
    loading = jnp.kron(jnp.eye(2), jnp.ones((3, 1))) * jnp.insert(p["weight"], jnp.array([0, 2]), 1)[:, None]
    return Occasion(
        p["lag"],
        p["shock"][jnp.array([[0, 1], [1, 2]])],
        loading=loading,
        item_intercept=p["mean"],
        error_cov=jnp.diag(p["error"]),
    )


OWN = {
    "mean": np.zeros(6),
    "weight": np.ones(4),
    "lag": np.zeros((2, 2)),
    "shock": [0.5, 0, 0.5],
    "error": fm.Parameter(np.ones(6), lower=0),
}


def test_a_users_own_model_matches_openmx():
    expected = answers.load("dynamic_factor")
    model = fm.StateSpaceModel(
        two_factors, OWN, [*TWO["f1"], *TWO["f2"]], initial=lambda _: Gaussian(jnp.zeros(2), jnp.eye(2))
    )
    fit = model.fit(diary())
    assert -2 * fit.glance()["loglik"][0] == pytest.approx(expected["minus2ll"], abs=1e-4)
    answers.assert_agrees(fit.tidy(ci="wald").join(pd.DataFrame(expected["parameters"]).add_suffix("_ref")))


def shifted_ar(p, x):
    return Occasion(
        jnp.array([[p["carry"]]]),
        jnp.array([[p["noise"]]]),
        item_intercept=jnp.array([p["level"] + p["shift"] * x["alone"]]),
    )


def ar_model(**changes):
    return fm.StateSpaceModel(
        shifted_ar,
        {"level": 30, "shift": 0, "carry": 0.1, "noise": fm.Parameter(50, lower=0), **changes},
        ["down"],
        ["alone"],
    )


def test_a_users_model_gets_everything_that_the_same_built_in_one_does(study, tmp_path):
    fit, same = (
        ar_model().fit(study),
        fm.ModeratedVAR(["down"], ["alone"], moderate="mean", initial="stationary").fit(study),
    )
    order = np.arange(16).reshape(4, 4)[:, [0, 3, 1, 2]].ravel()
    for ci in ("profile", "sandwich", "bootstrap"):
        ours, theirs = (one.tidy(ci, draws=50)[["estimate", "lower", "upper"]].to_numpy() for one in (fit, same))
        assert_allclose(ours, theirs[order], rtol=2e-3, atol=5e-3)
    assert "carry" in fm.report(fit, tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(fm.InputError, match="model="):
        fm.load(fm.save(fit, tmp_path / "fit.zip"))
    pd.testing.assert_frame_equal(fm.load(tmp_path / "fit.zip", model=ar_model()).scores(), fit.scores())
    with pytest.raises(fm.InputError, match="not the one that was fitted"):
        fm.load(tmp_path / "fit.zip", model=replace(ar_model(), system=lambda p, x: shifted_ar(p | {"carry": 0.0}, x)))
    drawn = ar_model().simulate({"level": 9, "noise": 4}, study).to_frame()["down"]
    assert [drawn.mean(), drawn.std()] == pytest.approx([9, 2], abs=0.2)


def test_a_users_bounds_hold_and_mistakes_are_named(study):
    with pytest.warns(fm.FitWarning, match="upper bound"):
        assert ar_model(carry=fm.Parameter(0, upper=0.05)).fit(study.select([1])).tidy()["estimate"].isna().all()
    with pytest.warns(fm.FitWarning, match="lower bound"):
        assert ar_model(carry=fm.Parameter(0.9, lower=0.8)).fit(study.select([1])).tidy()["estimate"][2] == 0.8
    with pytest.raises(fm.InputError, match=r"innovation_cov must have the shape \(1, 1\)"):
        fm.StateSpaceModel(lambda p, _: Occasion(jnp.eye(1), p["noise"]), {"noise": 1}, ["down"]).fit(study)
    with pytest.raises(fm.InputError, match="asks for 'carry'"):
        replace(ar_model(), parameters={"cary": 0.1}).fit(study)
    with pytest.raises(fm.InputError, match="strictly between"):
        fm.Parameter(0, lower=0)
