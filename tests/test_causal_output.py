from pathlib import Path

import n_of_1
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fmtsa_jax as fm
from fmtsa_jax.cli import main

SAVED = Path(__file__).parent / "saved"
KINDS = {"Y": {"intercept": "random_walk", "A": np.array([101])}}


def fitted(**options):
    data = n_of_1.frame(200, effect=n_of_1.jump(200, 101), missing=0.1)
    with pytest.warns(fm.FitWarning):
        return n_of_1.fit(data, data[:6], **{"coefficients": KINDS, **options})


@pytest.fixture(scope="module")
def fit():
    return fitted()


@pytest.mark.parametrize(
    "options", [{}, {"coefficients": "auto"}, {"missing": "impute"}, {"interactions": [("A", "C")]}]
)
def test_a_saved_fit_comes_back_whole(options, tmp_path):
    fit = fitted(**options)
    fm.save(fit, tmp_path / "fit.zip")
    loaded = fm.load(fm.save(fit, tmp_path / "fit.zip"))
    assert loaded.model == fit.model
    assert loaded.summary() == fit.summary()
    for table in (
        lambda one: one.effect("A", "lag", draws=100),
        lambda one: one.change_points(),
        lambda one: one.glance(),
    ):
        pd.testing.assert_frame_equal(table(loaded), table(fit))


def test_saved_without_data_it_keeps_estimates_and_no_answers(tmp_path):
    fit = fitted(missing="impute")
    loaded = fm.load(fm.save(fit, tmp_path / "fit.zip", data=False))
    assert not [name for name in np.load(tmp_path / "fit.zip") if name.startswith(("data/", "imputations/"))]
    pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients())
    assert_allclose(loaded.effect("A", "total")["estimate"], fit.effect("A", "total", draws=0)["estimate"])
    assert "saved without them" in fm.report(loaded, tmp_path / "report.html").read_text(encoding="utf-8")


def test_format_1_still_opens():
    table = fm.load(SAVED / "1_causal.zip").effect("A", "total", draws=100).query("person == 1")[::20]
    assert_allclose(table["estimate"], pd.read_csv(SAVED / "1_causal.csv")["estimate"])
    assert (table["lower"] < table["upper"]).all()


def test_figures_show_the_tables_numbers(fit):
    own = fit.only(0)
    pairs = [
        (fm.plot.effect_over_time(fit, "A", "lag", 2, person=1), own.effect("A", "lag", 2)),
        (fm.plot.impulse_impact(fit, "A", person=1, occasion=50), own.response("A", occasion=50)),
        (fm.plot.step_response(fit, "A", person=1), own.response("A", "step")),
        (fm.plot.general_response(fit, "A", [[1, 0, 1], [1, 1]], person=1), own.response("A", [1, 0, 1])),
        (fm.plot.coefficient_paths(fit, 1).flat[2], own.coefficients().query("equation == 'Y' and term == 'A'")),
    ]
    for axes, table in pairs:
        assert_allclose(axes.lines[0].get_ydata(), table["estimate"])
    assert_allclose(
        [bar.get_height() for bar in fm.plot.positivity(fit, "A", person=1).patches], own.positivity("A")["share"]
    )
    for person, message in [(None, "one person"), (2, "no estimates")]:
        with pytest.raises(fm.InputError, match=message):
            fm.plot.step_response(fit, "A", person=person)


def test_report_keeps_names_as_text(tmp_path):
    name = "<b>$x^$</b>"
    diary = n_of_1.diary(n_of_1.frame(200).rename(columns={"A": name}))
    page = fm.report(
        fm.CausalModel("Y", [name], coefficients="constant").fit(diary), tmp_path / "r.html", draws=50
    ).read_text(encoding="utf-8")
    assert "<b>" not in page
    assert "Effects of one unit of &lt;b&gt;" in page
    assert page.count("data:image/png") == 2
    assert "Sensitivity: " in page
    assert "Negative control: Y varies with" in page


def test_the_command_gives_the_librarys_result(fit, tmp_path, capsys):
    data = n_of_1.frame(200, effect=n_of_1.jump(200, 101), missing=0.1)
    pd.concat([data.assign(id=1), data[:6].assign(id=2)]).to_csv(tmp_path / "days.csv", index=False)
    flags = [
        "causal",
        str(tmp_path / "days.csv"),
        *["--person", "id", "--occasion", "t", "--outcome", "Y", "--exposures", "A", "--covariates", "C"],
    ]
    kinds = ["--coefficients", "Y: intercept=random_walk", "Y: A=101"]
    assert (
        main(
            [
                *flags,
                *kinds,
                "--q",
                "2",
                "--draws",
                "100",
                "--out",
                str(tmp_path / "out"),
                "--save",
                str(tmp_path / "fit.zip"),
            ]
        )
        == 0
    )
    assert "1 of 2 people fitted" in capsys.readouterr().out
    table, columns = (
        pd.read_csv(tmp_path / "out/effects.csv").query("estimand == 'lag' and q == 2"),
        ["occasion", "estimate", "lower", "upper"],
    )
    assert_allclose(table[columns], fit.effect("A", "lag", 2, draws=100)[columns], atol=1e-6)
    assert "Person 2" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert fm.load(tmp_path / "fit.zip").model == fit.model
    for wrong, message in [(["--coefficients", "A=101"], "names no equation"), (["--q", "-1"], "q")]:
        assert main([*flags, *wrong, "--out", str(tmp_path / "other")]) == 2
        assert message in capsys.readouterr().err
        assert not (tmp_path / "other").exists()
