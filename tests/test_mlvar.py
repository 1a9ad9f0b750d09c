"""The mlVAR estimator, against lme4 and against its definition in dense algebra."""

import answers
import many
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import fmtsa_jax as fm

NAMES = ["y1", "y2", "y3", "y4"]
MODEL = fm.MultilevelVAR(NAMES, temporal="orthogonal", contemporaneous="orthogonal")


def load(frame, **options):
    return fm.Diary(frame, person="id", day="day", beep="beep", **options)


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(load(answers.data("multilevel_var")))


def test_temporal_stage_equals_lme4(fit):
    table, equations = fit.tidy(), fit.equations()
    population = table[table["person"].isna()]
    for number, node in enumerate(answers.load("multilevel_var")["nodes"]):
        assert_allclose(
            equations.loc[number, ["loglik", "aic", "bic"]].astype(float),
            [-node["minus2ll"] / 2, node["aic"], node["bic"]],
            atol=1e-5,
        )
        both = answers.matched(population, node["parameters"])
        assert_allclose(both["estimate"], both["estimate_ref"], atol=1e-5)
        assert_allclose(both["se"][:-1], both["se_ref"][:-1], atol=1e-5)
        own = table[table["outcome"] == node["outcome"]]
        assert_allclose(own.query("block.str.startswith('sd_')")["estimate"][:5], both["random_sd"][:5], atol=1e-4)
        people = own.query("person.notna() and block != 'contemporaneous'")["estimate"].to_numpy().reshape(58, 5)
        assert_allclose(people, pd.DataFrame(node["person_coefficients"]).drop(columns="id"), atol=1e-4)
    assert fit.glance()["loglik"][0] == pytest.approx(equations["loglik"][:4].sum())


def test_the_defaults_give_the_networks_of_the_package_itself():
    fit, expected = (
        fm.MultilevelVAR(NAMES).fit(load(answers.data("multilevel_var"))),
        answers.load("mlvar_package")["polished"],
    )
    population, apart = fit.tidy().query("person.isna()"), 1 - np.eye(4)
    for block, column, theirs in [
        ("lag", "estimate", "estimate"),
        ("lag", "se", "se"),
        ("sd_lag", "estimate", "random_sd"),
    ]:
        assert_allclose(
            population[population["block"] == block][column], np.ravel(expected["temporal"][theirs]), atol=1e-5
        )
    for kind in ("contemporaneous", "between"):
        assert_allclose(fm.network(fit, kind), apart * expected[kind]["partial_correlation"], atol=1e-5)
    for person in expected["people"]:
        assert_allclose(fm.network(fit, "temporal", person=person["id"]).T, person["temporal"], atol=1e-5)
        assert_allclose(
            fm.network(fit, "contemporaneous", person=person["id"]), apart * person["contemporaneous"], atol=1e-5
        )


def partials(slopes, variances):
    precision = (np.eye(4) - slopes) / variances[:, None]
    precision = (precision + precision.T) / 2
    return (-precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal())))[np.tril_indices(4, -1)]


def dense_mixed(outcome, regressors):
    """Maximum likelihood with independent random slopes, on each person's full covariance matrix."""

    def solve(sds):
        cov = np.eye(outcome.shape[1]) + regressors * sds**2 @ regressors.mT
        weighted = np.linalg.solve(cov, regressors).mT
        slopes = np.linalg.solve((weighted @ regressors).sum(0), np.einsum("pkt,pt->k", weighted, outcome))
        left = outcome - regressors @ slopes
        noise = (left * np.linalg.solve(cov, left[..., None])[..., 0]).mean()
        return outcome.size * np.log(noise) + np.linalg.slogdet(cov)[1].sum(), slopes, noise

    return solve(minimize(lambda sds: solve(sds)[0], np.full(3, 0.1), tol=1e-3).x)[1:]


def test_undirected_networks_follow_the_definition(fit):
    rows, frame = many.population(fit), answers.data("multilevel_var")
    means = np.array([[rows["estimate"].get(f"person_mean({of}, {to})", 0) for of in NAMES] for to in NAMES])
    variances = rows.query("block == 'sd_intercept'")["estimate"].to_numpy() ** 2
    assert_allclose(rows.query("block == 'between_partial'")["estimate"], partials(means, variances), atol=1e-10)

    scores = ((frame[NAMES] - frame[NAMES].mean()) / frame[NAMES].std()).to_numpy().reshape(58, 14, 4, 4)
    before, now = scores[:, :, :-1].reshape(58, -1, 4), scores[:, :, 1:].reshape(58, -1, 4)
    own = fit.tidy().query("person.notna() and block != 'contemporaneous'")["estimate"].to_numpy().reshape(58, 4, 5)
    residuals = (
        now
        - (own[..., 0] + scores.mean((1, 2)) @ means.T)[:, None]
        - (before - before.mean(1, keepdims=True)) @ own[..., 1:].mT
    )
    slopes, noise = zip(*(dense_mixed(residuals[..., to], np.delete(residuals, to, 2)) for to in range(4)), strict=True)
    square = np.array([np.insert(row, to, 0) for to, row in enumerate(slopes)])
    assert_allclose(rows.query("block == 'contemporaneous'")["estimate"], partials(square, np.array(noise)), atol=1e-4)

    pooled = fm.MultilevelVAR(NAMES, temporal="orthogonal", contemporaneous="fixed").fit(load(frame))
    precision = np.linalg.inv(np.cov(residuals.reshape(-1, 4).T))
    expected = partials(np.eye(4) - precision, np.ones(4))
    assert_allclose(many.population(pooled).query("block == 'contemporaneous'")["estimate"], expected, atol=1e-10)


def test_variances_at_zero_are_flagged_and_estimates_stand(fit):
    status, message = fit.glance().loc[0, ["status", "message"]]
    zero = many.population(fit).query("block.str.startswith('sd_') and estimate == 0")
    assert status == "boundary" and "estimated at zero" in message and len(zero)
    assert (zero["lower"] == 0).all() and (zero["upper"] > 0).all()
    assert fit.tidy()["estimate"].notna().all()


def test_correlated_effects_fit_at_least_as_well(fit):
    wider = fm.MultilevelVAR(NAMES).fit(load(answers.data("multilevel_var")))
    assert (wider.equations()["loglik"][:4] > fit.equations()["loglik"][:4]).all()
    assert many.population(wider).query("block == 'between_correlation'")["estimate"].abs().max() <= 1


def test_raw_units_follow_by_algebra(fit):
    frame = answers.data("multilevel_var").eval("y1 = 100 * y1 + 1000")
    raw = fm.MultilevelVAR(NAMES, temporal="orthogonal", contemporaneous="orthogonal", scale=False).fit(load(frame))
    ours, scaled, sd = many.population(raw), many.population(fit), frame[NAMES].std()
    assert_allclose(ours.loc["y2 -> y1", "estimate"], scaled.loc["y2 -> y1", "estimate"] * sd["y1"] / sd["y2"], 1e-6)
    assert_allclose(ours.query("block != 'intercept'")["p"], scaled.query("block != 'intercept'")["p"], atol=1e-5)
    through = sum(ours.loc[f"person_mean({name}, y1)", "estimate"] * frame[name].mean() for name in NAMES[1:])
    assert ours.loc["intercept(y1)", "estimate"] + through == pytest.approx(frame["y1"].mean(), abs=1)
    assert_allclose(raw.at(standardised=True)["estimate"], fit.at(standardised=True)["estimate"], atol=1e-6)


def test_skipped_beeps_may_be_empty_rows_or_absent():
    frame = answers.data("multilevel_var")
    skipped = np.random.default_rng(0).random(len(frame)) < 0.25
    emptied = frame.assign(**{name: frame[name].mask(skipped) for name in NAMES})
    first, *others = (MODEL.fit(one).tidy() for one in (load(emptied), load(frame[~skipped]), load(emptied, night=2)))
    for other in others:
        pd.testing.assert_frame_equal(first, other, atol=1e-7)


def test_scoring_needs_no_refit_and_no_company(fit):
    scored = fit.score(load(answers.data("multilevel_var").query("id == 7"))).tidy()
    pd.testing.assert_frame_equal(scored, fit.tidy().query("person.isna() or person.isin([7])").reset_index(drop=True))


def test_draws_have_the_tables_errors(fit):
    both = fit.at(draws=4000).merge(fit.tidy(), on=["person", "block", "outcome", "predictor"])
    assert_allclose(both["estimate_x"], both["estimate_y"])
    assert_allclose(both["se_x"], both["se_y"], rtol=0.06)


def test_simulating_from_a_fit_gives_its_population_back(fit):
    design = load(
        pd.MultiIndex.from_product([range(150), [1], range(1, 201)], names=["id", "day", "beep"]).to_frame(index=False)
    )
    again = fm.MultilevelVAR(NAMES, temporal="orthogonal", scale=False).fit(MODEL.simulate(fit.tidy(), design))
    chosen = "block in ('lag', 'innovation', 'contemporaneous')"
    assert_allclose(*(many.population(one).query(chosen)["estimate"] for one in (again, fit)), atol=0.035)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (lambda frame: frame.assign(y4=frame["y1"]), "not_identified", "'y1', 'y4' is a copy"),
        (lambda frame: frame.assign(y2=frame["id"]), "no_variation", "'y2' never varies within"),
        (lambda frame: frame.query("id < 4"), "too_little_data", "at least 6 people"),
        (lambda frame: frame.query("day == 1"), "too_little_data", "174 complete pairs"),
    ],
)
def test_failure_is_a_value(change, status, words):
    with pytest.warns(fm.FitWarning, match=words):
        failed = MODEL.fit(load(change(answers.data("multilevel_var"))))
    assert failed.glance()["status"][0] == status and failed.tidy()["estimate"].isna().all()
    assert status in failed.summary()


@pytest.fixture(scope="module")
def trial():
    return answers.data("mlvar_moderated")


@pytest.fixture(scope="module")
def moderated(trial):
    return fm.MultilevelVAR(["a", "b"], ["x"], predictors=["arm"], temporal="orthogonal", scale=False).fit(
        many.diary(trial)
    )


@pytest.mark.parametrize("case", ["orthogonal", "correlated"])
def test_moderators_and_predictors_equal_lme4(case, trial, moderated):
    fit = moderated
    if case == "correlated":
        fit = fm.MultilevelVAR(["a", "b"], ["x"], predictors=["arm"], moderate=["mean"], scale=False).fit(
            many.diary(trial)
        )
    rows, own = many.population(fit), fit.tidy().query("person.isin([1]) and block == 'lag'")
    for number, node in enumerate(answers.load("mlvar_moderated")[case]):
        assert fit.equations()["loglik"][number] == pytest.approx(node["loglik"], abs=1e-4)
        assert_allclose(rows.loc[node["names"], ["estimate", "se"]].T, [node["estimate"], node["se"]], atol=1e-4)
        assert_allclose(own[own["outcome"] == "ab"[number]]["estimate"], node["first_person"], atol=1e-4)
        assert rows.loc[f"x: sd(intercept({'ab'[number]}))", "estimate"] == pytest.approx(node["sd"], abs=1e-3)


def test_a_moderated_network_follows_the_table(moderated):
    rows = many.population(moderated)["estimate"]
    expected = rows[["a -> b", "x: a -> b", "arm: a -> b", "x x arm: a -> b"]] @ [1, 3, 2, 6]
    assert fm.network(moderated, at={"x": 3, "arm": 2}).loc["a", "b"] == pytest.approx(expected)
    own = moderated.tidy().query("person.isin([4]) and outcome == 'b' and predictor == 'a' and block == 'lag'")
    assert fm.network(moderated, person=4, at={"x": 3}).loc["a", "b"] == pytest.approx(own["estimate"] @ [1, 3])


def test_findings_do_not_depend_on_where_zero_lies(moderated, trial):
    moved = moderated.options.fit(many.diary(trial.eval("x = x + 1000").eval("arm = arm + 50")))
    ours, theirs = (one.findings().sort_values("estimate") for one in (moderated, moved))
    assert {"x", "x x arm"} <= set(ours["moderator"])
    assert_allclose(ours[["estimate", "se"]], theirs[["estimate", "se"]], atol=1e-5)


def test_a_moderated_fit_scores_and_saves(moderated, trial, tmp_path):
    loaded = fm.load(fm.save(moderated, tmp_path / "fit.zip", data=False))
    scored = loaded.score(many.diary(trial.query("id == 7"))).tidy()
    pd.testing.assert_frame_equal(
        scored, moderated.tidy().query("person.isna() or person.isin([7])").reset_index(drop=True)
    )


def test_mistakes_with_moderators_and_predictors(moderated, trial):
    with pytest.raises(fm.InputError, match="changes within nobody"):
        fm.MultilevelVAR(["a", "b"], ["arm"]).fit(many.diary(trial))
    with pytest.warns(fm.FitWarning, match="Person 3: There is no value of 'arm'"):
        moderated.options.fit(many.diary(trial.assign(arm=trial["arm"].mask(trial["id"] == 3))))
    with pytest.warns(fm.FitWarning, match="constant or copies"):
        moderated.options.fit(many.diary(trial.assign(arm=1)))


def test_real_diaries(real_data):
    diary = fm.Diary(real_data / "rowland2020/data_affect.csv", person="subjno", day="dayno", beep="beep")
    fit = fm.MultilevelVAR([f"emo{item}_m" for item in range(1, 9)]).fit(diary)
    assert fit.glance()["n_obs"][0] == 14_257
    assert (many.population(fit).query("block == 'lag' and outcome == predictor")["lower"] > 0).all()

    diary = fm.Diary(
        real_data / "bringmann2013/pone.0060188.s004.txt",
        person="subjno",
        day="dayno",
        beep="beepno",
        period="st_period",
    )
    with pytest.warns(fm.FitWarning, match="1 of 130 people were left out"):
        fit = fm.MultilevelVAR(["opgewkt_", "onplplez", "pieker", "angstig_", "somber__", "ontspann"]).fit(diary)
    assert (many.population(fit).query("block == 'lag' and outcome == predictor")["lower"] > 0).all()
