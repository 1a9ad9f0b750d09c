import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fmtsa_jax as fm


def design(people, moderator):
    return oracle.people(*[pd.DataFrame({"x": moderator, "t": range(len(moderator))})] * people)


def test_the_autoregression_switches_at_the_moderators_own_occasion():
    diary = fm.ModeratedVAR(["y"], ["x"]).simulate({"x: y -> y": 0.9, "mean(y)": 4}, design(3000, [0, 0, 0, 1, 1]))
    paths = diary.to_frame()["y"].to_numpy().reshape(3000, 5)
    assert_allclose(
        [np.polyfit(paths[:, time - 1], paths[:, time], 1)[0] for time in range(1, 5)], [0, 0, 0.9, 0.9], atol=0.07
    )
    assert_allclose(paths.mean(0), 4, atol=0.1)


@pytest.mark.parametrize(
    "options", [{"form": "intercept", "lags": 2}, {"innovation_link": "log", "measurement_error": True}]
)
def test_a_long_simulation_returns_its_parameters(options):
    frame = pd.DataFrame({"day": np.arange(20_000) // 10, "beep": np.arange(20_000) % 10 + 1})
    diary = fm.Diary(frame.assign(x=np.random.default_rng(0).random(20_000) < 0.5), day="day", beep="beep")
    model = fm.ModeratedVAR(["a", "b"], ["x"], **options)
    values = {
        "mean(a)": 2,
        "a[-1] -> a": 0.7,
        "b[-1] -> b": 0.6,
        "a[-1] -> b": -0.2,
        "a <-> b": 0.3,
        "x: mean(b)": 1,
        "x: a <-> a": 0.4,
    }
    table = model.fit(model.simulate(values, diary, seed=3)).tidy()
    truth = np.zeros(len(table))
    slopes = table["moderator"].notna().argmax()
    covariance = 10 if "lags" in options else 6
    truth[[0, 2, 4, 5, covariance + 1, slopes + 1, slopes + covariance]] = 2, 0.7, -0.2, 0.6, 0.3, 1, 0.4
    truth[[10, 12] if "lags" in options else [9, 10]] = 1
    assert (abs(table["estimate"] - truth) < 4 * table["se"]).all()


def test_draws_depend_on_the_seed_and_the_person_only():
    model, moderator = fm.ModeratedVAR(["y"], ["x"]), np.arange(50) % 2
    short, long = (pd.DataFrame({"x": np.resize(moderator, length), "t": range(length)}) for length in (50, 400))
    alone, among, reseeded = (
        model.simulate({"y -> y": 0.5}, fm.Diary(frame, person="id", occasion="t"), compliance=0.7, seed=seed)
        .to_frame()
        .query("id == 'k'")
        for frame, seed in [
            (short.assign(id="k"), 1),
            (pd.concat([long.assign(id="a"), short.assign(id="k")]), 1),
            (short.assign(id="k"), 2),
        ]
    )
    assert_allclose(alone["y"], among["y"], atol=1e-12)
    assert not np.allclose(alone["y"].fillna(0), reseeded["y"].fillna(0))
    assert 5 < alone["y"].isna().sum() < 25 and (alone["y"].isna() == alone["x"].isna()).all()


def test_a_fits_table_simulates_each_person_with_their_own_gaps(study, study_fit):
    table = study_fit.tidy()
    table.loc[(table["person"] == 2) & (table["block"] == "mean") & table["moderator"].isna(), "estimate"] += 500
    frame = fm.ModeratedVAR(["cheerful", "down"], ["alone"]).simulate(table, study).to_frame()
    assert (frame["down"].isna() == study.to_frame()["down"].isna()).all()
    assert list(frame.groupby("person")["down"].mean() > 400) == [False, True, False, False]


def test_an_impossible_covariance_is_refused():
    with pytest.raises(fm.InputError, match="not positive definite"):
        fm.ModeratedVAR(["y"], ["x"]).simulate({"x: y <-> y": -2}, design(1, [0, 1, 0, 1]))
