"""Finds columns by name and reads their cells as numbers."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fmtsa_jax import threads
from fmtsa_jax.data.cells import fitting_marks, lists_choices
from fmtsa_jax.errors import InputError, listing, suggestion

_MOST_LABELS = 40
_TRUTH = {"true": 1.0, "false": 0.0}


def fold(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def find(name: object, columns: Iterable[str]) -> str:
    """The column that `name` means, regardless of case and surrounding spaces."""
    columns = list(columns)
    matches = [column for column in columns if column == name] or [c for c in columns if fold(c) == fold(name)]
    if not matches and (numbered := [column for column in columns if fold(unnumbered(column)) == fold(name)]):
        raise InputError(f"Several columns are called {name!r}. Choose one as {' or '.join(map(repr, numbered[:3]))}.")
    if not matches:
        raise InputError(f"There is no column {name!r}. {suggestion(name, columns)}")
    if len(matches) > 1:
        raise InputError(f"Several columns are called {name!r} ({listing(map(repr, matches))}). Spell it exactly.")
    return matches[0]


def told_apart(names: Iterable[str]) -> list[str]:
    """Columns that share a name become name#1, name#2, ..."""
    own = pd.Series(list(names), dtype="str")
    return own.mask(own.duplicated(keep=False), own + "#" + (own.groupby(own).cumcount() + 1).astype("str")).tolist()


def unnumbered(name: object) -> str:
    return re.sub(r"#\d+$", "", str(name))


def as_list(given: Any) -> list[Any]:
    """One name or value counts as a list of one."""
    if getattr(given, "ndim", 1) > 1:
        raise InputError(
            f"Expected a name, a value or a list of those, not a {type(given).__name__} with rows and columns."
        )
    return [] if given is None else list(given) if pd.api.types.is_list_like(given) else [given]


def among(people: pd.Index, wanted: Any) -> Bool[np.ndarray, " person"]:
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


def try_numbers(column: pd.Series) -> Float[np.ndarray, " row"]:
    """The cells as floats; NaN where they are empty or not numbers."""
    if is_numeric(column):
        return column.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(column)
    texts = pd.Series(distinct.astype(str)).str.strip().str.lower()
    values = pd.to_numeric(texts, errors="coerce").astype(float).fillna(texts.map(_TRUTH).astype(float))
    return np.append(values, np.nan)[codes]


def holds_numbers(column: pd.Series) -> bool:
    """Numbers with a stray word among them count: they are not categories, but a mistake that `numbers` will name."""
    if is_numeric(column) or not pd.api.types.is_string_dtype(column.dtype):
        return is_numeric(column)
    distinct = column.drop_duplicates().dropna()
    fitting = np.isfinite(try_numbers(distinct)) | fitting_marks(distinct.astype("str")).any(axis=1).to_numpy()
    return bool(fitting.sum() * 2 >= len(distinct))


def numbers(column: pd.Series) -> Float[np.ndarray, " row"]:
    """The cells as floats, NaN where empty. Any other cell raises."""
    values = try_numbers(column)
    if is_numeric(column):
        if not np.isinf(threads.extent(values)).any():
            return values
        wrong = np.isinf(values)
    else:
        texts = column.astype("str")
        fits = fitting_marks(texts).to_numpy()
        wrong = ~np.isfinite(values) & ~fits.any(1) & column.notna().to_numpy()
        unclear = fits.all(1) & texts.str.contains("[.,]").to_numpy() | fits.any(1) & np.isnan(values)
        if lists_choices(texts):
            raise InputError(
                f"{cell(column, int(texts.str.contains(',').argmax()))}, which looks like several ticked options. "
                f"Derive one with a formula such as \"'1' in {quoted(column.name)}\" or, if these are decimals, pass "
                "decimal=','."
            )
        if unclear.any() and not wrong.any():
            raise InputError(
                f"{cell(column, int(unclear.argmax()))}, which reads differently with decimal='.' and decimal=','. "
                "Pass one."
            )
    if wrong.any():
        raise InputError(f"{cell(column, int(wrong.argmax()))}, {_what_to_do(column, wrong)}")
    return values


def quoted(name: object) -> str:
    """As a formula needs it."""
    return str(name) if str(name).isidentifier() else f"`{name}`"


def _what_to_do(column: pd.Series, wrong: Bool[np.ndarray, " row"]) -> str:
    words, name = [str(word) for word in column[wrong].unique()[:_MOST_LABELS]], str(column.name)
    empty = f"if it means no answer, pass missing={words[:1]}"
    if is_numeric(column):
        return f"which is not a finite number. Correct it or, {empty}."
    leading = {
        word: re.match(r"[(\[]?(-?\d+)[)\]]?\s*[-=:.)\s]\s*[^\d\s]|.*\s[(\[](-?\d+)[)\]]$", word) for word in words
    }
    if numbered := {word: int(found[1] or found[2]) for word, found in leading.items() if found}:
        return f"which is a label. To read labels as their numbers, pass labels={ {name: numbered} }."
    if wrong.sum() < column.notna().sum():
        return (
            f"which is not a number. If it is an answer, give its number, as in labels={ {name: {words[0]: 1}} }; "
            f"{empty}."
        )
    formula = f"{quoted(name)} == {words[0]!r}"
    return (
        f"and no numbers. List its labels from low to high, as in labels={ {name: words} }; or derive a 0/1 column, "
        f'such as "{formula}".'
    )


def whole_numbers(column: pd.Series) -> Float[np.ndarray, " row"]:
    """For a column that says when."""
    if not is_numeric(column) and 0 < column.nunique() <= _MOST_LABELS and not holds_numbers(column):
        words = list(map(str, column.dropna().unique()))
        if isinstance(column.dtype, pd.CategoricalDtype):
            words = list(map(str, column.cat.remove_unused_categories().cat.categories))
        raise InputError(
            f"{cell(column, int((column.notna().to_numpy() & np.isnan(try_numbers(column))).argmax()))}, but "
            "must count in whole numbers. "
            f"List its labels in the order of time, as in labels={ {str(column.name): words} }."
        )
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
    elif pd.api.types.is_float_dtype(names) and (abs(names) >= 2**53).any():
        raise InputError(
            f"Column {column.name!r} holds ids too long for its type of number, which may merge people. Store "
            "them as text."
        )
    elif not is_numeric(names):
        names = names.astype(str).str.strip().str.normalize("NFC")
        names = names.where(names != "")
        if names.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
            names = names.astype(np.int64)
    ranks, names = pd.factorize(names, sort=True)
    return np.append(ranks, -1)[codes], names


def near_twins(people: pd.Index) -> list[str]:
    """Ids that differ only in case, spaces, punctuation or leading zeros."""
    if is_numeric(people):
        return []
    bare = people.str.casefold().str.replace(r"^[.,;:!?'*_-]+|[.,;:!?'*_-]+$|\s", "", regex=True).str.lstrip("0")
    twins = bare.duplicated(keep=False)
    return [" and ".join(map(repr, group)) for _, group in pd.Series(people[twins]).groupby(bare[twins])]
