"""Reads text cells as what people mean by them: empty, or a number with either decimal mark."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

# Not "None": that is an answer to "Who is with you?".
EMPTY = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "#NULL!", "<NA>", "NaT", ".")
_PEEK = 20


class Decimal(NamedTuple):
    """The file's decimal mark, if it is known; and whether the user `stated` it, or other cells show it."""

    mark: str | None = None
    stated: bool = False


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
    """Whether cells such as `6,1` are ticked options, in any order. Those often stand alone. Halves are decimals."""
    if not (several := texts.str.contains(",", regex=False)).any():
        return False
    distinct = texts[several].drop_duplicates()
    if not distinct.str.fullmatch(r"\d\d?(,(0|[1-9]\d?))+").all():
        return False
    options = [list(map(int, text.split(","))) for text in distinct]
    if max(map(len, options)) > 2:
        return True
    alone = texts.str.fullmatch(r"\d\d?").sum()
    plausible = all(first != second and second > 0 and max(first, second) <= 20 for first, second in options)
    return bool(several.sum() <= 2 * alone) and plausible and any(second != 5 for _, second in options)


def cleaned(table: pd.DataFrame, decimal: Decimal, ids: str | None) -> pd.DataFrame:
    """Every column but the `ids`, which stay as they were typed."""
    table = table.copy(deep=False)
    for position, (name, dtype) in enumerate(table.dtypes.items()):
        if name != ids and pd.api.types.is_string_dtype(dtype):
            table.isetitem(position, clean(table.iloc[:, position], decimal))
    return table


def clean(column: pd.Series, decimal: Decimal) -> pd.Series:
    """Trims text, empties the spellings of "no answer", and gives numbers if every other cell is clearly one."""
    if column.dtype == object:
        column = column.infer_objects()
    if not pd.api.types.is_string_dtype(column.dtype):
        return column
    texts = column.astype("str").str.strip()
    filled = texts.notna().to_numpy()
    if (short := (texts.str.len() <= max(map(len, EMPTY))).to_numpy()).any():
        filled = filled & ~(short & texts.isin(EMPTY).to_numpy())
        texts = texts.where(filled)
    if not fitting_marks(_unquoted(texts.iloc[np.flatnonzero(filled)[:_PEEK]]).dropna()).any(axis=1).all():
        return texts
    codes, distinct = pd.factorize(texts)
    distinct = _unquoted(pd.Series(distinct, dtype="str"))
    fits, marked = fitting_marks(distinct.fillna("0")), distinct.str.contains("[.,]")
    # A cell such as 1,234 fits either mark. It takes the one that its column requires, or else the file's.
    required = [mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()]
    usual = decimal.mark if decimal.stated or len(required) != 1 else required[0]
    comma = fits[","] & marked & (~fits["."] | (usual == ","))
    unclear = (fits.all(axis=1) & marked).any() and (usual is None or len(required) == 2)
    if not fits.any(axis=1).all() or unclear or (decimal == (".", True) and comma.any()):
        return texts
    if comma.any() and not decimal.stated and lists_choices(texts):
        return texts
    plain = distinct.mask(comma, distinct.str.replace(".", "").str.replace(",", ".")).str.replace(
        r"[^\d.eE+-]", "", regex=True
    )
    return pd.Series(np.append(plain.astype(float), np.nan)[codes], column.index, name=column.name)


def _unquoted(texts: pd.Series) -> pd.Series:
    """Some apps put quotation marks around whatever was typed."""
    return texts.str.replace(r'^"\s*([^"]*?)\s*"$', r"\1", regex=True).replace("", None)
