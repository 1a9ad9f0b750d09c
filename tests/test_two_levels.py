"""Multilevel and penalised fits are ways of fitting any model of single series."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved_fits import CUSTOM, answers

import fmtsa_jax as fm

ITEMS = {"f": ["y1", "y2", "y3"]}
LOADINGS = {"loading(f, y2)": 0.8, "loading(f, y3)": 1.2, "f -> f": 0.5, "sd(f -> f)": 0.1}


def design(people, occasions):
    rows = pd.MultiIndex.from_product([range(people), range(occasions)], names=["id", "t"]).to_frame(index=False)
    return fm.Diary(rows.assign(x=np.random.default_rng(0).integers(2, size=len(rows))), person="id", occasion="t")


def population(fit):
    return fit.tidy().query("person.isna()").set_axis([label.name for label in fit.model.labels])


def assert_recovers(fit, truth):
    table = population(fit).loc[list(truth)]
    assert (abs(table["estimate"] - pd.Series(truth)) < 3 * table["se"]).all() and (table["se"] < 0.2).all(), table


@pytest.mark.parametrize("random_moderation", [False, True])
def test_a_var_at_two_levels_is_the_dsem(random_moderation):
    diary, options = answers(25, 30), {"random_moderation": random_moderation}
    ours = fm.Multilevel(fm.ModeratedVAR(["a", "b"], ["x"]), **options).fit(diary)
    expected = population(dsem := fm.DSEM(["a", "b"], ["x"], **options).fit(diary))
    # With random moderation some SDs are near zero, where the square root magnifies any difference in a variance.
    varying = expected["block"].str.startswith("sd_") & random_moderation
    limits = (rows.loc[expected.index, ["estimate", "upper"]] for rows in (population(ours), expected))
    assert_allclose(*(np.copysign(np.hypot(own, 0.05 * varying.to_numpy()[:, None]), own) for own in limits), atol=0.01)
    assert ours.glance()["loglik"][0] == pytest.approx(dsem.glance()["loglik"][0], abs=0.3)


def test_a_dsem_over_items_recovers_residual_autoregressions():
    model = fm.DSEM(ITEMS, residual_ar=True, random=["mean", "lag"])
    truth = LOADINGS | {
        "y1_residual -> y1_residual": 0.6,
        "y2_residual -> y2_residual": -0.3,
        "y3_residual -> y3_residual": 0,
    }
    diary = model.simulate(truth, design(40, 60), compliance=0.9)
    assert_recovers(fit := model.fit(diary), truth)
    without = fm.DSEM(ITEMS, random=["mean", "lag"]).fit(diary)
    assert fm.compare(fit, without)["delta_aic"][1] > 100
    with pytest.raises(fm.InputError, match="several"):
        fm.DSEM(["a", "b"], residual_ar=True)


def test_its_likelihood_within_people_is_the_factor_models():
    dsem, factor = fm.DSEM(ITEMS, residual_ar=True), fm.DynamicFactor(ITEMS, residual_ar=True)
    diary = factor.simulate({"f -> f": 0.5, "y1_residual -> y1_residual": 0.4}, design(2, 200), compliance=0.8)
    own, theirs = dsem.objective(diary), factor.objective(diary)
    logged = [np.log(value) / 2 if "<->" in name else value for name, value in theirs.start.items()]
    assert_allclose(own.loglik(dict(zip(own.start, logged, strict=True))), theirs.loglik(theirs.start), rtol=1e-8)


def test_a_factor_model_at_two_levels():
    model = fm.Multilevel(fm.DynamicFactor(ITEMS), random=["mean", "lag"])
    assert_recovers(fit := model.fit(model.simulate(LOADINGS, design(40, 60))), LOADINGS | {"error(y1)": 1})
    assert fit.scores()["estimate"].notna().all() and abs(fit.residuals()["residual"].std() - 1) < 0.05
    with pytest.raises(fm.InputError, match="log scale"):
        fm.Multilevel(fm.DynamicFactor(ITEMS), random=["error"]).fit(model.simulate(LOADINGS, design(5, 20)))


@pytest.mark.filterwarnings("ignore::fmtsa_jax.errors.FitWarning")
@pytest.mark.parametrize("options", [{}, {"method": "nuts", "chains": 2, "draws": 150}])
def test_a_custom_model_at_two_levels_agrees_with_the_dsem(options, tmp_path):
    truth = {"carry": 0.4, "sd(carry)": 0.15, "mean[0]": 2, "sd(mean[0])": 1, "log_sd": -0.3, "sd(log_sd)": 0.2}
    model = fm.Multilevel(CUSTOM)
    assert_recovers(fit := model.fit(diary := model.simulate(truth, design(50, 50)), **options), truth)
    dsem = population(fm.DSEM(["a"]).fit(diary)).loc[["a -> a", "sd(a -> a)", "mean(a)", "sd(mean(a))"]]
    assert (
        abs(population(fit).loc[list(truth)[:4], "estimate"].to_numpy() - dsem["estimate"]) < 0.5 * dsem["se"]
    ).all()
    loaded = fm.load(fm.save(fit, tmp_path / "fit.zip"), model=CUSTOM)
    assert loaded.summary() == fit.summary() and fm.report(loaded, tmp_path / "report.html").stat().st_size
    assert fit.score(diary.select([3])).tidy().dropna(subset="person")["estimate"].notna().all()


def test_a_custom_model_can_have_its_moderation_selected():
    def system(values, row):
        carry = values["carry"] + values["on_carry"] * row["x"]
        return fm.engine.Occasion(
            carry.reshape(1, 1), jnp.ones((1, 1)), item_intercept=(values["on_mean"] * row["x"])[None]
        )

    model = fm.StateSpaceModel(system, {"carry": 0.1, "on_carry": 0.0, "on_mean": 0.0}, ["a"], ["x"])
    fit = fm.select_moderation(model, model.simulate({"carry": 0.4, "on_mean": 1}, design(1, 400)))
    assert fit.tidy().query("selected")["block"].tolist() == ["on_mean"]
