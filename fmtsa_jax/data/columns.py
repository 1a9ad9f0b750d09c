"""Finds columns by name and reads their cells as numbers."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fmtsa_jax.data.cells import fitting_marks, lists_choices
from fmtsa_jax.errors import InputError, listing, suggestion

_TRUTH = {"true": 1.0, "false": 0.0}


def fold(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def find(name: object, columns: Iterable[str]) -> str:
    """The column that `name` means, regardless of case and surrounding spaces."""
    columns = list(columns)
    matches = [column for column in columns if column == name] or [c for c in columns if fold(c) == fold(name)]
    if not matches:
        raise InputError(f"There is no column {name!r}. {suggestion(name, columns)}")
    if len(matches) > 1:
        raise InputError(f"Several columns are called {name!r} ({listing(map(repr, matches))}). Rename all but one.")
    return matches[0]


def as_list(given: Any) -> list[Any]:
    """One name or value counts as a list of one."""
    return [] if given is None else list(given) if pd.api.types.is_list_like(given) else [given]


def among(people: pd.Index, wanted: Any) -> Bool[np.ndarray, "person"]:
    """Marks the `wanted` people, who may be given as numbers or as text."""
    known, names = people.astype(str), {unicodedata.normalize("NFC", str(person).strip()) for person in as_list(wanted)}
    if not names:
        raise InputError("Name at least one person.")
    if absent := names - set(known):
        raise InputError(f"There is no person {min(absent)!r}. {suggestion(min(absent), known)}")
    return known.isin(names)


def row_name(label: object) -> str:
    """Rows from several files are labelled (file, row)."""
    return f"row {label[1]} of {label[0]}" if isinstance(label, tuple) and len(label) == 2 else f"row {label}"


def cell(column: pd.Series, position: int) -> str:
    value = column.iloc[position]
    shown = repr(value) if isinstance(value, str) else f"{value:.15g}" if isinstance(value, float) else value
    return f"Column {column.name!r} has {shown} in {row_name(column.index[position])}"


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column.dtype) or pd.api.types.is_bool_dtype(column.dtype)


def try_numbers(column: pd.Series) -> Float[np.ndarray, "row"]:
    """The cells as floats; NaN where they are empty or not numbers."""
    if is_numeric(column):
        return column.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(column)
    texts = pd.Series(distinct.astype(str)).str.strip().str.lower()
    # A comma that cannot be a thousands separator is a decimal mark.
    texts = texts.mask(~fitting_marks(texts)["."], texts.str.replace(",", "."))
    values = pd.to_numeric(texts, errors="coerce").astype(float).fillna(texts.map(_TRUTH).astype(float))
    return np.append(values, np.nan)[codes]


def holds_numbers(column: pd.Series) -> bool:
    """Numbers with a stray word among them count: they are not categories, but a mistake that `numbers` will name."""
    if is_numeric(column) or not pd.api.types.is_string_dtype(column.dtype):
        return is_numeric(column)
    return bool(np.isfinite(try_numbers(column.drop_duplicates().dropna())).sum() * 2 >= column.nunique())


def numbers(column: pd.Series) -> Float[np.ndarray, "row"]:
    """The cells as floats, NaN where empty. Any other cell raises."""
    values = try_numbers(column)
    if is_numeric(column):
        wrong = np.isinf(values)
    else:
        texts = column.astype("str")
        fits = fitting_marks(texts).to_numpy()
        wrong = ~np.isfinite(values) & ~fits.any(1) & column.notna().to_numpy()
        unclear = fits.all(1) & texts.str.contains("[.,]").to_numpy() | fits.any(1) & np.isnan(values)
        if lists_choices(texts):
            raise InputError(
                f"{cell(column, int(texts.str.contains(',').argmax()))}, which looks like several ticked options. "
                f"Derive one with a formula such as \"'1' in {column.name}\" or, if these are decimals, pass "
                "decimal=','."
            )
        if unclear.any() and not wrong.any():
            raise InputError(
                f"{cell(column, int(unclear.argmax()))}, which reads differently with decimal='.' and decimal=','. "
                "Pass one."
            )
    if wrong.any():
        position = int(wrong.argmax())
        if not is_numeric(column) and not np.isfinite(values).any():
            formula = f"{column.name} == {str(column.iloc[position])!r}"
            raise InputError(f'{cell(column, position)}, and no numbers. Derive a 0/1 column, such as "{formula}".')
        raise InputError(
            f"{cell(column, position)}, which is not a finite number. "
            f"Correct it or, if it means no answer, pass missing=[{str(column.iloc[position])!r}]."
        )
    return values


def whole_numbers(column: pd.Series) -> Float[np.ndarray, "row"]:
    values = numbers(column)
    wrong = (abs(values - values.round()) > 1e-9) | (abs(values) > 2**52)
    if wrong.any():
        raise InputError(
            f"{cell(column, int(wrong.argmax()))}, but must count in whole numbers. "
            "For uneven times, use time= and interval=."
        )
    return values.round()


def identifiers(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Codes (-1 if empty) into the sorted distinct values. Text becomes a number only if that changes no character."""
    codes, distinct = pd.factorize(column)
    names = pd.Index(np.asarray(distinct))
    if pd.api.types.is_float_dtype(names) and (names % 1 == 0).all() and (abs(names) < 2**53).all():
        names = names.astype(np.int64)
    elif not is_numeric(names):
        names = names.astype(str).str.strip().str.normalize("NFC")
        names = names.where(names != "")
        if names.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
            names = names.astype(np.int64)
    ranks, names = pd.factorize(names, sort=True)
    return np.append(ranks, -1)[codes], names
