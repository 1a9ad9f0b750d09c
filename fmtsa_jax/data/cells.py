"""Reads text cells as what people mean by them: empty, or a number with either decimal mark."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

# Not "None": that is an answer to "Who is with you?".
EMPTY = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "#NULL!", "<NA>", "NaT", ".")
_PEEK = 20


def _number_pattern(mark: str) -> str:
    group = rf"[{',' if mark == '.' else '.'} '\xa0]"
    return rf"[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"


def fitting_marks(texts: pd.Series) -> pd.DataFrame:
    """For each decimal mark, the cells that it reads as a number. `1,234` fits both; `1,5` only one."""
    return pd.DataFrame({mark: texts.str.fullmatch(_number_pattern(mark)) for mark in ".,"})


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that some cells require and none contradicts."""
    fits = fitting_marks(pd.Series(list(cells), dtype="str").str.strip())
    required = fits[fits["."] != fits[","]].any()
    return required.idxmax() if required.sum() == 1 else None


def lists_choices(texts: pd.Series) -> bool:
    """Whether cells such as `1,3` are ticked options, which ascend and often stand alone. Halves are decimals."""
    if not (several := texts.str.contains(",", regex=False)).any():
        return False
    distinct = texts[several].drop_duplicates()
    if (
        several.sum() > 2 * texts.str.fullmatch(r"\d\d?").sum()
        or not distinct.str.fullmatch(r"\d\d?(,[1-9]\d?)+").all()
    ):
        return False
    options = [list(map(int, text.split(","))) for text in distinct]
    return all(one == sorted(set(one)) and one[-1] <= 20 for one in options) and any(one[1:] != [5] for one in options)


def clean(column: pd.Series, decimal: str | None, stated: bool = False) -> pd.Series:
    """Trims text, empties the spellings of "no answer", and gives numbers if every other cell is clearly one.

    `stated` says that `decimal` comes from the user, not from other cells.
    """
    if column.dtype == object:
        column = column.infer_objects()
    if not pd.api.types.is_string_dtype(column.dtype):
        return column
    texts = column.astype("str").str.strip()
    filled = texts.notna().to_numpy()
    if (short := (texts.str.len() <= max(map(len, EMPTY))).to_numpy()).any():
        filled = filled & ~(short & texts.isin(EMPTY).to_numpy())
        texts = texts.where(filled)
    if not fitting_marks(texts.iloc[np.flatnonzero(filled)[:_PEEK]]).any(axis=1).all():
        return texts
    codes, distinct = pd.factorize(texts)
    distinct = pd.Series(distinct, dtype="str")
    marks = [mark for mark, fits in fitting_marks(distinct).items() if fits.all()]
    if len(marks) == 2 and distinct.str.contains("[.,]").any():
        marks = [decimal] if decimal else []
    if not marks or (marks == [","] and not stated and lists_choices(texts)):
        return texts
    plain = distinct.str.replace(rf"[^\d{marks[0]}eE+-]", "", regex=True).str.replace(",", ".")
    return pd.Series(np.append(plain.astype(float), np.nan)[codes], column.index, name=column.name)
