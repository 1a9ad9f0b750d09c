import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov
from scipy.stats import chi2

import fmtsa_jax as fm

AB = ["a", "b"]


def test_profile_limits_equal_openmx():
    expected, theirs = oracle.reference("var_binary_mean")
    diary = fm.Diary(oracle.REFERENCE / "var_binary_mean.csv", occasion="occasion")
    ours = fm.ModeratedVAR(expected["observed"], ["alone"]).fit(diary).tidy(ci="profile")
    assert_allclose(ours[["lower", "upper"]], theirs[["lower", "upper"]], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "pooled", "name"),
    [
        ({"moderators": ["z"], "form": "intercept"}, False, "intercept(a)"),
        ({"moderators": ["z"]}, False, "z: innovation_z(a, b)"),
        ({"moderators": ["x"], "equal": ["a -> a", "b -> b"]}, False, "b -> b"),
        ({"moderators": ["x"]}, True, "x: a <-> a"),
    ],
)
def test_fixing_a_parameter_at_its_profile_limit_costs_the_critical_deviance(options, pooled, name):
    frames = [oracle.series(seed=seed).eval("z = z + 500") for seed in range(3 if pooled else 1)]
    diary = oracle.people(*frames)
    fit = fm.ModeratedVAR(AB, **options).fit(diary, pooled=pooled)
    label = fit.model.table.labels[fit.model.rows(name)[0]]
    table = fit.tidy(ci="profile", level=0.9)
    (row,) = (
        row for row in table.itertuples() if tuple(None if pd.isna(key) else key for key in row[2:7]) == label[:5]
    )
    for limit in (row.lower, row.upper):
        held = fm.ModeratedVAR(AB, **options, fixed={name: limit}).fit(diary, pooled=pooled)
        assert 2 * (fit.glance()["loglik"][0] - held.glance()["loglik"][0]) == pytest.approx(chi2.ppf(0.9, 1), abs=1e-3)


@pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
def test_a_variance_at_its_bound_has_a_one_sided_profile():
    shocks = np.random.default_rng(0).normal(size=401)
    diary = fm.Diary(pd.DataFrame({"y": shocks[1:] + 0.6 * shocks[:-1], "t": range(400)}), occasion="t")
    fit = fm.ModeratedVAR(["y"], measurement_error=True).fit(diary)
    error = fit.tidy(ci="profile").iloc[-1]
    held = fm.ModeratedVAR(["y"], measurement_error=True, fixed={"error(y)": error["upper"]}).fit(diary)
    assert error["lower"] == 0
    assert 2 * (fit.glance()["loglik"][0] - held.glance()["loglik"][0]) == pytest.approx(chi2.ppf(0.95, 1), abs=1e-3)


def test_sandwich_equals_whites_errors_in_a_regression():
    frame = oracle.series(skipped=0)
    table = fm.ModeratedVAR(["a"], form="intercept", initial="diffuse").fit(oracle.people(frame)).tidy(ci="sandwich")
    design, outcome = np.c_[np.ones(299), frame["a"][:-1]], frame["a"][1:].to_numpy()
    residuals = outcome - design @ np.linalg.lstsq(design, outcome)[0]
    white = np.linalg.norm(np.linalg.pinv(design) * residuals, axis=1)
    assert_allclose(table["se"], [*white, np.std(residuals**2) / np.sqrt(299)], rtol=1e-3)


def test_pooled_sandwich_equals_errors_clustered_by_person():
    frames = [oracle.series(40, seed, skipped=0) for seed in range(12)]
    fit = fm.ModeratedVAR(["a"], form="intercept", initial="diffuse").fit(oracle.people(*frames), pooled=True)
    values = np.array([frame["a"] for frame in frames])
    before, after = (part - part.mean(1, keepdims=True) for part in (values[:, :-1], values[:, 1:]))
    slope = (before * after).sum() / (before**2).sum()
    clustered = np.linalg.norm((before * (after - slope * before)).sum(1)) / (before**2).sum() * np.sqrt(12 / 11)
    assert_allclose(fit.tidy(ci="sandwich").loc[0, ["estimate", "se"]].astype(float), [slope, clustered], rtol=1e-3)


@pytest.mark.parametrize(("pooled", "options"), [(False, {}), (False, {"initial": "diffuse"}), (True, {})])
def test_bootstrap_agrees_with_the_observed_information_on_long_series(pooled, options):
    diary = oracle.people(*(oracle.series(900, seed) for seed in range(2)))
    fit = fm.ModeratedVAR(AB, ["x"], **options).fit(diary, pooled=pooled)
    wald, drawn = fit.tidy(ci="wald"), fit.tidy(ci="bootstrap", draws=400)
    assert_allclose(drawn["se"], wald["se"], rtol=0.25)
    assert (abs(drawn[["lower", "upper"]] - wald[["lower", "upper"]]).max(axis=1) < wald["se"]).all()


def test_bootstrap_draws_belong_to_the_seed_and_the_person(study, study_fit):
    alone = fm.ModeratedVAR(["cheerful", "down"], ["alone"]).fit(study.select([3]))
    together = study_fit.at({"alone": 1}, ci="bootstrap", draws=40, seed=5).query("person == 3")["upper"]
    assert_allclose(together, alone.at({"alone": 1}, ci="bootstrap", draws=40, seed=5)["upper"], atol=1e-6)
    assert not np.allclose(together, alone.at({"alone": 1}, ci="bootstrap", draws=40, seed=6)["upper"])


def test_derived_quantities_equal_their_formulas():
    fit = fm.ModeratedVAR(AB, ["x"], lags=2, form="intercept").fit(oracle.people(oracle.series()))
    network, implied = (table.set_index("block")["estimate"] for table in (fit.at({"x": 1}), fit.implied({"x": 1})))
    lags, cov = network["lag"].to_numpy().reshape(2, 2, 2), network["innovation"].to_numpy()[[[0, 1], [1, 2]]]
    companion = np.block([[*lags], [np.eye(2), np.zeros((2, 2))]])
    variance = solve_discrete_lyapunov(companion, np.pad(cov, (0, 2)))[:2, :2]
    assert_allclose(implied["mean"], np.linalg.solve(np.eye(2) - lags.sum(0), network["intercept"]))
    assert_allclose(implied["variance"], variance[np.tril_indices(2)])
    assert_allclose(implied["stability"], abs(np.linalg.eigvals(companion)).max())
    assert_allclose(implied["innovation_correlation"], cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]))
    sd = np.sqrt(variance.diagonal())
    assert_allclose(fit.at({"x": 1}, standardised=True)["estimate"][:8], (lags * sd / sd[:, None]).ravel())
    response = fit.impulse_response({"x": 1}, steps=3).query("lag == 3")
    assert_allclose(response["estimate"], np.linalg.matrix_power(companion, 3)[:2, :2].ravel())


def test_an_impulse_response_has_the_delta_method_error():
    fit = fm.ModeratedVAR(["a"]).fit(oracle.people(oracle.series()))
    lag, error = fit.tidy().loc[1, ["estimate", "se"]]
    assert fit.impulse_response(steps=3)["se"][2] == pytest.approx(3 * lag**2 * error)


@pytest.mark.parametrize("form", ["mean", "intercept"])
def test_the_standardised_table_is_that_of_rescaled_columns(form):
    frame, model = oracle.series(), fm.ModeratedVAR(AB, ["x", "z"], form=form)
    answered = frame.dropna(subset=AB, how="all")
    rescaled = frame.assign(**{name: frame[name] / answered[name].std(ddof=0) for name in "abz"})
    pd.testing.assert_frame_equal(
        model.fit(oracle.people(frame)).tidy(standardised=True).drop(columns="p"),
        model.fit(oracle.people(rescaled)).tidy().drop(columns="p"),
        rtol=1e-4,
    )


@pytest.mark.parametrize("ci", ["profile", "sandwich", "bootstrap"])
@pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
def test_a_failed_person_has_no_interval_and_spares_the_others(ci):
    frames = oracle.series().assign(a=1.0), oracle.series()
    table = fm.ModeratedVAR(AB, ["x"]).fit(oracle.people(*frames)).tidy(ci=ci, draws=20)
    assert list(table["lower"].notna()) == list(table["person"] == 1)
    assert fm.ModeratedVAR(AB, ["x"]).fit(oracle.people(frames[0])).tidy(ci=ci, draws=20)["lower"].isna().all()
