"""A file as people really save it gives the clean file's diary, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import fmtsa_jax as fm
from fmtsa_jax.data import reading

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "id": ["007"] * 4 + ["Zoë"] * 3,
        "date": pd.to_datetime(
            ["2024-03-12", "2024-03-12", "2024-03-13", "2024-03-13", "2024-03-12", "2024-03-12", "2024-03-12"]
        ),
        "beep": [1, 2, 1, 3, 1, 2, 3],
        "müde": [1.5, NAN, 30.25, 4, 5, 6, 1234.5],
    }
)
GRIDDED = [1.5, NAN, NAN, NAN, 30.25, NAN, 4, 5, 6, 1234.5]
PLAIN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, BODY = PLAIN.split("\n", 1)


def load(source, **options):
    return fm.Diary(source, **{"person": "id", "day": "date", "beep": "beep", "night": 1, **options})


def assert_is_the_clean_diary(diary):
    assert diary.people == ["007", "Zoë"]
    assert_array_equal(diary.numbers("müde"), GRIDDED)
    assert diary.to_frame()[diary.find("date")][0] == pd.Timestamp("2024-03-12")


def saved(tmp_path, text, encoding="utf-8", name="diary.csv"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


TEXTS = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "thousands marks": TABLE.to_csv(index=False, sep=";", decimal=",").replace("1234,5", "1.234,5"),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs and bare CR": TABLE.to_csv(index=False, sep="\t", lineterminator="\r"),
    "bars and CRLF": TABLE.to_csv(index=False, sep="|", lineterminator="\r\n"),
    "aligned with spaces": TABLE.to_string(index=False),
    "all quoted": TABLE.to_csv(index=False, quoting=1),
    "title rows": f"Mood study, wave 2\nExported 1 May\n\n{PLAIN}",
    "separator hint": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "empty rows": f"{HEADER}\n\n,,,\n{BODY}\n\n",
    "padded and capitalised": " ID , Date,BEEP , MÜDE\n" + BODY.replace(",", ", "),
    "row names with a header cell": TABLE.to_csv(),
    "row names without one": TABLE.to_csv(index_label=False),
    "trailing separators": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "NA": TABLE.to_csv(index=False, na_rep="NA"),
    "a blank for missing": TABLE.to_csv(index=False, na_rep=" "),
    "a footer": PLAIN + "End of export\n",
    **{
        spelling: TABLE.to_csv(index=False, date_format=spelling)
        for spelling in ["%d/%m/%y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT00:00:00"]
    },
    "spreadsheet dates": PLAIN.replace("2024-03-12", "45363").replace("2024-03-13", "45364"),
}


@pytest.mark.parametrize("variant", TEXTS)
def test_text_variants(tmp_path, variant):
    assert_is_the_clean_diary(load(saved(tmp_path, TEXTS[variant])))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert_is_the_clean_diary(load(saved(tmp_path, PLAIN, encoding)))


def test_options_describe_what_cannot_be_found(tmp_path):
    assert_is_the_clean_diary(load(saved(tmp_path, BODY), names=list(TABLE)))
    assert_is_the_clean_diary(load(saved(tmp_path, PLAIN, "mac_roman"), encoding="mac_roman"))
    assert_is_the_clean_diary(load(saved(tmp_path, f"{HEADER}\nWho,When,Which,How tired?\n{BODY}"), skip_rows=[2]))


def write_workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["a codebook"]}).to_excel(book, sheet_name="About", index=False)
        table.to_excel(book, sheet_name="Data", index=False, startrow=2)


WRITERS = {
    ".xlsx": write_workbook,
    ".sav": pyreadstat.write_sav,
    ".dta": lambda table, path: table.to_stata(path, write_index=False, version=118),
    ".parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_formats_and_their_damaged_files(tmp_path, suffix):
    path = tmp_path / f"diary{suffix}"
    WRITERS[suffix](TABLE, path)
    assert_is_the_clean_diary(load(path))
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(fm.InputError, match="Cannot read"):
        load(path)


def test_frames_are_read_and_left_unchanged():
    before = TABLE.copy()
    for frame in (TABLE, TABLE.set_index(["id", "date"]), TABLE.astype(str), polars.from_pandas(TABLE)):
        assert_is_the_clean_diary(load(frame, missing=[9999]))
    pd.testing.assert_frame_equal(TABLE, before)


def test_one_file_per_person(tmp_path):
    for (name, rows), separator in zip(TABLE.groupby("id"), ",;", strict=True):
        rows.drop(columns="id").rename(columns=str.upper if name == "Zoë" else str).to_csv(
            tmp_path / f"{name}.csv", sep=separator
        )
    for source in (tmp_path, str(tmp_path / "*.csv"), sorted(tmp_path.iterdir())):
        assert_is_the_clean_diary(load(source, person=None))
    saved(tmp_path, "date,beep,müde\n2024-03-12,1,tired", name="third.csv")
    with pytest.raises(fm.InputError, match=r"'tired' in row 2 of third\.csv"):
        load(tmp_path, person=None).numbers("müde")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it is empty"),
        (HEADER, "no rows"),
        ("1,2,3,4\n5,6,7,8\n", "names="),
        (PLAIN.replace("beep", "beeps"), "Did you mean 'beeps'"),
        (PLAIN.replace("30.25", "30,25"), "row 4 has more fields"),
        (PLAIN.replace("1.5", "1,5"), "row 2 has more fields"),
        ("Title\n\n" + PLAIN.replace("30.25", "high"), "'high' in row 6"),
        (PLAIN.replace("03-13", "03-33"), "'2024-03-33' in row 4, which is not a date"),
        (
            PLAIN.replace("2024-03-12", "01/03/2024").replace("2024-03-13", "02/03/2024"),
            "date_order='dmy' or date_order='mdy'",
        ),
        (PLAIN.replace("2024-", "24-"), "date_order='ymd'"),
        ("id\tdate\tbeep\tmüde\n1\t1\t1\t1,234\n1\t1\t2\t870\n", "decimal="),
        ("id,date,beep,müde,müde\n1,1,1,2,3\n", "Several columns"),
    ],
)
def test_ambiguous_and_broken_files_name_the_cause(tmp_path, text, words):
    with pytest.raises(fm.InputError, match=words):
        load(saved(tmp_path, text)).numbers("müde")


def test_the_word_none_is_an_answer(tmp_path):
    diary = fm.Diary(saved(tmp_path, "t,company\n1,None\n2,\n3,friends\n"), occasion="t")
    assert_array_equal(diary.assign(alone="company == 'none'").numbers("alone"), [1, NAN, 0])


def test_a_late_word_in_a_large_file_leaves_the_other_cells_alone(tmp_path):
    values = np.arange(400_000) % 7 + 0.125
    text = (
        pd.DataFrame({"t": range(len(values)), "y": values}).to_csv(index=False, sep=";", decimal=",")
        + "400000;skipped\n"
    )
    assert_array_equal(fm.Diary(saved(tmp_path, text), occasion="t", missing=["skipped"]).numbers("y"), [*values, NAN])


def test_limits_and_missing_extras_are_stated(tmp_path, monkeypatch):
    monkeypatch.setattr("fmtsa_jax.errors.find_spec", lambda name: None)
    with pytest.raises(fm.InputError, match=r'pip install "\.\[formats\]"'):
        load(saved(tmp_path, "", name="diary.sav"))
    monkeypatch.setattr(reading, "MOST_BYTES", 10)
    with pytest.raises(fm.InputError, match="the limit is"):
        load(saved(tmp_path, PLAIN))


def test_wide_panels_keep_wave_numbers_and_person_columns():
    wide = pd.DataFrame({"id": [8, 9], "age": [30, 40], "x1": [1, 2], "X_2": [3, -99], "x4": [5, 6], "t1_y": [7, 8]})
    by_stem = fm.Diary.from_wide(wide, ["x", "y"], person="id", missing=[-99]).to_frame()
    assert_array_equal(by_stem["x"], [1, 3, NAN, 5, 2, NAN, NAN, 6])
    assert_array_equal(by_stem["y"][:4], [7, NAN, NAN, NAN])
    assert list(by_stem["age"]) == [30] * 4 + [40] * 4
    listed = fm.Diary.from_wide(wide, {"x": ["x1", "x4"]}).to_frame()
    assert listed[["person", "occasion", "x"]].to_numpy().tolist() == [[1, 1, 1], [1, 2, 5], [2, 1, 2], [2, 2, 6]]


def test_ticked_options_are_not_decimals(tmp_path):
    path = saved(tmp_path, "t;company;delay\n1;1,3;2.5\n2;2;3.375\n3;2,4;1\n4;1;\n")
    diary = fm.Diary(path, occasion="t")
    assert_array_equal(diary.assign(first="'1' in company").numbers("first"), [1, 0, 0, 1])
    assert_array_equal(diary.numbers("delay"), [2.5, 3.375, 1, NAN])
    with pytest.raises(fm.InputError, match="ticked options"):
        diary.numbers("company")
    assert_array_equal(fm.Diary(path, occasion="t", decimal=",").numbers("company"), [1.3, 2, 2.4, 1])


def test_a_stray_quote_cannot_swallow_rows_but_a_line_break_in_an_answer_is_fine(tmp_path):
    notes = dict.fromkeys(range(30), "fine") | {10: '"great day', 25: 'he said "no"'}
    with pytest.raises(fm.InputError, match="quotation mark in row 12"):
        fm.Diary(
            saved(tmp_path, "t\ty\tnote\n" + "".join(f"{t}\t5\t{note}\n" for t, note in notes.items())), occasion="t"
        )
    essay = 't,y,note\n1,5,"A long day.\nI walked, cooked, read, and then, at last, around 11, slept well."\n2,6,ok\n'
    assert list(fm.Diary(saved(tmp_path, essay), occasion="t").numbers("y")) == [5, 6]


def test_label_rows_under_the_header_get_a_hint(tmp_path):
    with pytest.raises(fm.InputError, match=r"skip_rows=\[2, 3\]"):
        load(saved(tmp_path, f"{HEADER}\nWho,When,Which,How tired?\nQ1,Q2,Q3,Q4\n{BODY}"))


def test_a_folder_names_its_empty_files_and_a_mistyped_person_column(tmp_path):
    saved(tmp_path, PLAIN)
    saved(tmp_path, HEADER, name="none.csv")
    assert "No rows in none.csv" in load(tmp_path).summary()
    with pytest.raises(fm.InputError, match="Did you mean 'id'"):
        load(tmp_path, person="idd")
