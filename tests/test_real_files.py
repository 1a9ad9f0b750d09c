"""Public diaries load with the arguments that docs/data.md gives."""

import pandas as pd
import pytest

import fmtsa_jax as fm


def test_three_formats_give_one_result(real_data):
    model = fm.ModeratedVAR(["mood_cheerf", "mood_down"], ["alone"])
    first, *others = (
        model.fit(
            fm.Diary(real_data / f"kossakowski2017/ESMdata.{suffix}", day="date", beep="beepno", night=6).assign(
                alone="soc_who1 == 0"
            )
        ).tidy()
        for suffix in ("csv", "txt", "xlsx")
    )
    for other in others:
        pd.testing.assert_frame_equal(first, other)


def test_usable_pairs_equal_the_published_count(real_data):
    diary = fm.Diary(real_data / "rowland2020/data_affect.csv", person="subjno", day="dayno", beep="beep")
    assert diary.describe()["usable_pairs"].sum() == 14_257


@pytest.mark.parametrize(
    ("file", "options", "people", "item"),
    [
        (
            "fried2021/clean_ema.csv",
            {
                "person": "ID",
                "time": "Scheduled",
                "interval": "3h",
                "timezone": "Europe/Amsterdam",
                "duplicates": "most_complete",
            },
            79,
            "Q1",
        ),
        (
            "bringmann2013/pone.0060188.s004.txt",
            {"person": "subjno", "day": "dayno", "beep": "beepno", "period": "st_period", "person_level": ["neur"]},
            130,
            "pieker",
        ),
        (
            "mcneish2020/Two-Level Data.csv",
            {"names": ["urge", "dep", "js", "hs", "person", "time"], "person": "person", "occasion": "time"},
            100,
            "urge",
        ),
    ],
)
def test_long_files(real_data, file, options, people, item):
    diary = fm.Diary(real_data / file, **options)
    assert len(diary.people) == people
    assert diary.describe([item])["usable_pairs"].sum() > 20 * people


def test_dsem_fits_items_that_sit_at_their_floor(real_data):
    rows = fm.Diary(
        real_data / "fried2021/clean_ema.csv", person="ID", day="Day", beep="beepvar", duplicates="most_complete"
    )
    population = fm.DSEM(["Q3", "Q5", "Q6"]).fit(rows).glance().iloc[0]
    assert population["status"] in ("converged", "boundary") and population["n_people"] == 79


def test_wide_file(real_data):
    names = [f"{variable}{wave}" for variable in "xy" for wave in range(1, 6)]
    frame = fm.Diary.from_wide(real_data / "riclpm_mulder/RICLPM.dat", ["x", "y"], names=names).to_frame()
    assert len(frame) == 1189 * 5 and frame[["x", "y"]].notna().all(axis=None)
