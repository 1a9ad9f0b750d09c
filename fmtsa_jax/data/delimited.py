"""Reads delimited text. CleverCSV finds the separator."""

import csv
import itertools
import re
import warnings
from functools import partial
from pathlib import Path

import clevercsv
import pandas as pd
from bs4.dammit import UnicodeDammit

from fmtsa_jax.data import cells, columns
from fmtsa_jax.data.header import SAMPLE_ROWS, FileOptions, Header, find_header
from fmtsa_jax.errors import InputError
from fmtsa_jax.text import Aside

# After a byte-order mark, in this order. A table holds too little prose to tell other code pages apart.
_ENCODINGS = ["utf-8", "cp1252"]
_SEPARATORS = [",", ";", "\t", "|", " "]
_SNIFFED_CHARACTERS = 50_000


def read(path: Path, options: FileOptions, notes: list[str]) -> tuple[pd.DataFrame, str | None]:
    """The table, and the decimal mark if the file shows one."""
    encoding = options.encoding or UnicodeDammit(path.read_bytes(), user_encodings=_ENCODINGS).original_encoding
    with path.open(encoding=encoding) as text:
        lines = list(itertools.islice(text, SAMPLE_ROWS))
    if any("\0" in line for line in lines):
        raise InputError(
            "it is not text in a usual encoding. Save it as UTF-8 CSV, or pass encoding='utf-16-le' or another."
        )
    separator = {"\\t": "\t"}.get(options.separator or "", options.separator) or _separator(lines)
    if len(separator) != 1:
        raise InputError(f"separator={separator!r} must be one character.")
    if separator == " ":
        lines = [line.strip() + "\n" for line in lines]
    rows = list(csv.reader((line.removeprefix("\ufeff") for line in lines), delimiter=separator, skipinitialspace=True))
    header = find_header(rows, options)
    body = [row for row in rows[header.first_row :] if any(row)]
    fields = pd.DataFrame(dict(enumerate(itertools.zip_longest(*body))), dtype="str")
    choices = [] if options.decimal else [field for field, texts in fields.items() if cells.lists_choices(texts)]
    decimal = options.decimal or cells.evident_mark(fields.drop(columns=choices).to_numpy().ravel())
    width = max(len(header.names), fields.shape[1], 1)
    as_typed = _person_fields(header, options, width)
    parse = partial(
        pd.read_csv,
        path,
        encoding=encoding,
        compression=None,
        sep=r"\s+" if separator == " " else separator,
        names=range(width),
        skiprows=header.first_row,
        skip_blank_lines=False,  # so that messages give the row numbers that a spreadsheet shows
        skipinitialspace=any(f"{separator} " in line for line in lines),  # which is slower
        decimal="." if separator == "," else decimal or ("," if separator == ";" else "."),
        keep_default_na=False,
        na_values={field: [""] if field in as_typed else cells.EMPTY for field in range(width)},
    )
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        table = parse(dtype=dict.fromkeys(as_typed + choices, "str"))
    # pandas types a large file piece by piece, so a column can come back as part numbers and part text.
    if mixed := [field for field, dtype in table.dtypes.items() if pd.api.types.is_object_dtype(dtype)]:
        table = parse(dtype=dict.fromkeys(as_typed + choices + mixed, "str"))
    mark = f", decimal mark {decimal!r}" if decimal else ""
    notes.append(Aside(f"Read as text: separator {separator!r}{mark}, encoding {encoding}."))
    table = table.set_axis(table.index + header.first_row + 1)
    _refuse_swallowed_rows(table, separator)
    return header.apply(table, all(len(row) == width for row in body), notes), decimal


def _refuse_swallowed_rows(table: pd.DataFrame, separator: str) -> None:
    """A quotation mark that opens a free-text answer takes in everything up to the next one."""
    row_like = rf"[\r\n](?:[^\r\n]*?{re.escape(separator)}){{{max(2, min(table.shape[1] - 2, 5))}}}"
    for _, column in table.select_dtypes("str").items():
        long = column[column.str.len() > 60]
        if (
            swallowing := long.str.contains(row_like) & long.str.contains(rf"[\r\n][^\r\n]*\d{re.escape(separator)}\S")
        ).any():
            raise InputError(
                f"a quotation mark in row {swallowing.idxmax()} opens a cell that runs over the next rows. Remove it."
            )


def _separator(lines: list[str]) -> str:
    sample = "".join(line for line in lines if line.strip())
    sample = sample[: sample.rfind("\n", 0, _SNIFFED_CHARACTERS) + 1 or _SNIFFED_CHARACTERS]
    dialect = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS) if sample else None
    return (dialect and dialect.delimiter) or ","


def _person_fields(header: Header, options: FileOptions, width: int) -> list[int]:
    """Where the ids may be, which must stay text: row names would push them one field to the right."""
    fields = [
        field
        for field, name in enumerate(header.names)
        if options.person and columns.fold(name) == columns.fold(columns.unnumbered(options.person))
    ]
    return fields + [field + 1 for field in fields if width > len(header.names)]
