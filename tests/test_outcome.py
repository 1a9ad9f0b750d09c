"""Outcome prediction: the lasso against scikit-learn, and whether held-out people stay held out."""

import many
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import fmtsa_jax as fm
from fmtsa_jax.cli import main
from fmtsa_jax.networks.outcome import lasso, scores, selection

MODEL = fm.OutcomeModel(
    "left",
    fm.MultilevelVAR(list("abc"), temporal="orthogonal"),
    intake=["age", "sex"],
    measures=["in_strength", "out_strength", "density"],
    bootstraps=10,
)
QUICK = {"folds": 4, "repeats": 1}


def clinic(people=25, seed=0):
    """Those who leave have a strong effect of a on b."""
    parts = [
        many.draw(people, 80, 0.2 * np.eye(3) + 0.45 * left * np.outer([0, 1, 0], [1, 0, 0]), seed=2 * seed + left)[0]
        for left in (0, 1)
    ]
    frame = pd.concat([parts[0], parts[1].eval("id = id + @people")], ignore_index=True)
    rng, ids = np.random.default_rng(seed), np.arange(2 * people)
    table = pd.DataFrame(
        {
            "ID": ids,
            "left": np.where(ids < people, "no", "yes"),
            "age": rng.normal(40, 9, len(ids)),
            "sex": rng.choice(["f", "m"], len(ids)),
        }
    )
    return frame, table.assign(age=table["age"].mask(ids % 20 == 3))


def joined(frame, table):
    return many.diary(frame).join(table, person="id")


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(joined(*clinic()), **QUICK)


def test_lasso_paths_equal_scikit_learn():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(60, 5)) @ (np.eye(5) + 0.3) * [1, 5, 0.2, 1, 1]
    outcome, weights = (table[:, 0] + rng.logistic(size=60) > 0.5).astype(float), rng.poisson(1, (60, 3)).astype(float)
    penalties = np.geomspace(0.3, 0.003, 12)
    found, deviances = lasso.paths(
        table, outcome, weights, 1.0 * (weights == 0), penalties[:, None].repeat(3, 1), 1e-16
    )
    for lane, step in [(0, 2), (1, 6), (2, 11)]:
        own = weights[:, lane]
        sds = np.cov(table.T, aweights=own, bias=True).diagonal() ** 0.5
        peer = LogisticRegression(l1_ratio=1, solver="saga", tol=1e-12, max_iter=100_000)
        peer.fit(table / sds, outcome, own / (own.sum() * penalties[step]))
        assert_allclose(found[step, :, lane], peer.coef_[0] / sds, atol=1e-5)
        assert deviances[step, lane] == pytest.approx(
            2 * log_loss(outcome[own == 0], peer.predict_proba(table[own == 0] / sds), normalize=False), 1e-4
        )


def test_ranking_keeps_the_scores_from_the_bend_upward():
    assert selection.beyond_the_bend(np.array([0.9, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 1.8])).tolist() == [
        True,
        *[False] * 5,
        True,
        True,
    ]


def test_auc_and_its_effect_sizes():
    rng = np.random.default_rng(0)
    outcome, predictions = rng.integers(2, size=40), rng.integers(5, size=(1, 40))
    assert scores.auc(predictions, outcome) == pytest.approx(roc_auc_score(outcome, predictions[0]))
    assert_allclose(
        [*scores.effect_sizes(0.85, 0.5).values(), scores.effect_sizes(0.85, 23 / 58)["r"]],
        [1.4657, 0.5911, 0.5827],
        atol=1e-4,
    )


def test_a_real_signal_is_found_and_carries_over_to_new_people(fit):
    rows = fit.glance().set_index("model")
    assert (
        rows.loc["network", "auc"] > 0.85
        and rows.loc["intake only", "lower"] < 0.5
        and "baseline network" in rows.index
    )
    assert {"out_strength(a)", "in_strength(b)"} & set(fit.tidy().query("model == 'network'")["predictor"])
    frame, table = clinic(seed=1)
    new = fit.predict(joined(frame, table.drop(columns="left")))
    assert roc_auc_score(table["left"], new["probability"]) > 0.85
    alone = fit.predict(joined(frame.query("id == 3"), table))
    assert alone["probability"][0] == pytest.approx(new["probability"][3]) and alone["imputed_values"][0] == 1


def test_a_new_persons_impossible_value_is_refused(fit):
    frame, table = clinic()
    with pytest.raises(fm.InputError, match="Person 7 has age = 999"):
        fit.predict(joined(frame.query("id == 7"), table.assign(age=999)))


def test_in_sample_figures_follow_their_definitions(fit):
    people, row = fit.predictions(), fit.blocks().set_index("model").loc["network"]
    outcome, chances = people["outcome"], people["in_sample_probability"]
    assert row["in_sample_r2"] == pytest.approx(1 - log_loss(outcome, chances) / np.log(2), abs=0.01)
    assert_allclose(fit.confusion(in_sample=True), pd.crosstab(chances >= 0.5, outcome))
    assert fit.predict(joined(*clinic()))["probability"].between(1e-4, 1 - 1e-4).all()
    curve = fit.roc()
    assert np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"]) == pytest.approx(
        fit.glance()["auc"][0]
    )


def test_a_held_out_person_shapes_nothing_that_judges_their_fold(fit):
    frame, table = clinic()
    frame.loc[frame["id"] == 0, "a"] *= 3
    table.loc[0, "age"] = 90
    moved = (MODEL.fit(joined(frame, table), **QUICK).validation.held_out != fit.validation.held_out).any((0, 2))
    assert moved[0] and (~moved).sum() in (11, 12)  # the rest of that person's fold


def test_noise_looks_good_only_in_sample():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(58, 61))).add_prefix("x").assign(id=range(58), left=np.arange(58) < 23)
    found = fm.OutcomeModel("left", candidates=table.columns[:61], bootstraps=10).fit(
        fm.Diary.from_people(table, person="id"), **QUICK
    )
    (row,) = found.glance().to_dict("records")
    assert row["lower"] < 0.5 < row["upper"] and row["in_sample_auc"] > row["auc"] + 0.15
    assert "not clearly better than chance" in found.summary() and row["d"] == pytest.approx(
        2**0.5 * norm.ppf(row["auc"])
    )


@pytest.mark.parametrize("data", [True, False])
def test_saved_and_reported(fit, data, tmp_path):
    loaded, new = fm.load(fm.save(fit, tmp_path / "fit.zip", data=data)), joined(*clinic(3, seed=2))
    for table in (lambda one: one.tidy(), lambda one: one.glance(), lambda one: one.predict(new)):
        pd.testing.assert_frame_equal(table(loaded), table(fit))
    assert loaded.predictions()["person"].notna().all() == data
    page = fm.report(loaded, tmp_path / "page.html").read_text("utf-8")
    assert page.index("Cross-validated AUC") < page.index("In-sample") and page.count("<img") == 3


def test_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, table in zip(("ema.csv", "intake.csv"), clinic(12), strict=True):
        table.to_csv(name, index=False, sep=";", decimal=",")
    diary = "ema.csv --person id --occasion t --join intake.csv id"
    for command in (
        f"outcome {diary} --variables a b --outcome left --intake sex --folds 3 --repeats 1 --bootstraps 5 "
        "--no-report --out . --save fit.zip",
        f"score fit.zip {diary} --people 3 --out new",
        "centrality fit.zip --draws 50 --kind contemporaneous --out nodes",
        f"groups {diary} --variables a b --group left --out groups",
    ):
        assert main(command.split()) == 0, capsys.readouterr().err
    assert pd.read_csv("new/risks.csv")["probability"][0] == pytest.approx(
        fm.load("fit.zip").predict(joined(*clinic(12)))["probability"][3]
    )
    assert len(pd.read_csv("nodes/centrality.csv")) == 50 and pd.read_csv("groups/group_tests.csv")["p"][0] < 0.01


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda table: table.assign(left=table["ID"] % 3), "has 3 values"),
        (lambda table: table.assign(left=table["ID"] < 3), "has 3 people"),
        (lambda table: pd.concat([table, table[:1]]), "Person 0 has 2 rows"),
        (lambda table: table.assign(ID=table["ID"] + 500), "No id matches"),
        (lambda table: table.fillna(-999), "missing=\\[-999\\]"),
    ],
)
def test_mistakes(change, words):
    frame, table = clinic()
    with pytest.raises(fm.InputError, match=words):
        MODEL.fit(joined(frame, change(table)))


def test_trial_arm_of_a_real_study(real_data):
    diary = fm.Diary(real_data / "rowland2020/data_affect.csv", person="subjno", day="dayno", beep="beep")
    diary = diary.join(real_data / "rowland2020/data_net_density.csv", person="id")
    network = fm.MultilevelVAR([f"emo{item}_m" for item in range(1, 9)])
    rows = fm.OutcomeModel("group", network, intake=["smaas"], bootstraps=10).fit(diary, folds=3, repeats=1).glance()
    assert (rows["n_people"] == 125).all() and rows["auc"].between(0.3, 0.75).all()
