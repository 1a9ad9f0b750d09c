"""Turns a frame, a file, or several files into one table whose index holds the row numbers that messages quote."""

import difflib
import glob
import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fmtsa_jax.data import cells, columns, typed
from fmtsa_jax.data.header import SAMPLE_ROWS, FileOptions, find_header
from fmtsa_jax.errors import InputError, listing, require_extra, require_path, suggestion
from fmtsa_jax.text import Aside, count

MOST_BYTES = 2 * 10**9
FILE_COLUMN = "file"
_TEXT = (".csv", ".tsv", ".txt", ".dat", ".tab")
_WORKBOOKS = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".xls": "xlrd"}
_TYPED = {".parquet": typed.parquet, ".dta": typed.stata, ".sav": typed.spss, ".zsav": typed.spss}
_NEEDS = {**_WORKBOOKS, ".sav": "pyreadstat", ".zsav": "pyreadstat", **dict.fromkeys(typed.R_FILES, "rdata")}


class Loaded(NamedTuple):
    """`person` names the column of ids. Of several files that lack one, each is a person."""

    table: pd.DataFrame
    person: str | None
    decimal: cells.Decimal
    levels: typed.Levels


def load(source: Any, options: FileOptions, notes: list[str]) -> Loaded:
    if not isinstance(source, str | os.PathLike | list | tuple):
        options.require_unused("a data frame")
        return _finished(_from_frame(source), None, options, notes)
    paths = files(source)
    if (size := sum(path.stat().st_size for path in paths)) > MOST_BYTES:
        raise InputError(
            f"The input has {size / 1e9:.1f} GB; the limit is {MOST_BYTES / 1e9:.0f} GB. Split it by people."
        )
    if isinstance(source, str | os.PathLike) and Path(source).expanduser().is_file():
        return _read(paths[0], options, notes)
    return _combine(paths, options, notes)


def files(source: str | os.PathLike[str] | list[Any] | tuple[Any, ...]) -> list[Path]:
    """The files that a path, a folder, a pattern or a list of those stands for."""
    if isinstance(source, list | tuple):
        if not source or not all(isinstance(part, str | os.PathLike) for part in source):
            raise InputError("A list must hold paths. Join data frames with pandas.concat first.")
        return list(dict.fromkeys(path for part in source for path in files(part)))
    path = require_path("source", source)
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        found = [file for file in path.iterdir() if file.suffix.lower() in (*_TEXT, *_WORKBOOKS, *_TYPED)]
        found = found or [file for file in path.iterdir() if file.suffix.lower() in typed.R_FILES]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))
    found = [file for file in found if file.is_file() and not file.name.startswith((".", "~$"))]
    if not found:
        raise InputError(f"There is no data file {'in' if os.path.isdir(path) else 'at'} {source}.")
    return sorted(found)


def _from_frame(source: Any) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame):
        if not hasattr(source, "to_pandas"):
            raise InputError(f"A diary comes from a path or a pandas or polars frame, not a {type(source).__name__}.")
        source = typed.from_arrow(source.to_arrow()) if hasattr(source, "to_arrow") else source.to_pandas()
    named = [name for name in source.index.names if name is not None and name not in source.columns]
    table = source.reset_index(level=named) if named else source
    if not table.index.is_unique or table.index.nlevels > 1:
        table = table.reset_index(drop=True)
    return table.set_axis([str(name) for name in table.columns], axis=1)


def _read(path: Path, options: FileOptions, notes: list[str]) -> Loaded:
    suffix, mark, levels = path.suffix.lower() or path.name.lower(), None, {}
    if suffix in _NEEDS:
        require_extra("formats", _NEEDS[suffix], f"Reading {suffix} files")
    if suffix in (".ods", ".json", ".zip", ".gz", ".pkl"):
        raise InputError(f"Cannot read {suffix} files. Save the table as CSV, Excel, SPSS, Stata, Parquet or R data.")
    try:
        if suffix in (*_TYPED, *typed.R_FILES):
            options.require_unused("it", *["table"] * (suffix in typed.R_FILES[1:]))
            table, found = _TYPED.get(suffix, typed.r_data)(path, options, notes)
            table, levels = _from_frame(table).set_axis(range(1, len(table) + 1)), dict(found)
        elif suffix in _WORKBOOKS:
            options.require_unused("a workbook", "names", "sheet")
            table = _read_workbook(path, options, notes)
        else:
            from fmtsa_jax.data import delimited  # its detectors take a tenth of a second to import

            options.require_unused("a text file", "names", "separator", "encoding")
            table, mark = delimited.read(path, options, notes)
    except Exception as error:  # each format's library has its own exceptions for a damaged file
        raise InputError(f"Cannot read {path}: {str(error).strip() or type(error).__name__}") from error
    return _finished(table, mark, options, notes)._replace(levels=levels)


def _read_workbook(path: Path, options: FileOptions, notes: list[str]) -> pd.DataFrame:
    """The named sheet, or the only one that has the wanted columns."""
    with pd.ExcelFile(path, engine=_WORKBOOKS[path.suffix.lower()]) as book:

        def cells_of(sheet: str, rows: int | None = None) -> pd.DataFrame:
            return pd.read_excel(
                book, sheet, header=None, dtype=object, nrows=rows, keep_default_na=False, na_values=[""]
            )

        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise InputError(f"it has no sheet {options.sheet!r}. {suggestion(options.sheet, book.sheet_names)}")
        sheets = book.sheet_names if options.sheet is None else [options.sheet]
        samples = {sheet: cells_of(sheet, SAMPLE_ROWS).astype("str").fillna("").to_numpy().tolist() for sheet in sheets}
        scores = {sheet: max(map(options.found_in, rows), default=-1) for sheet, rows in samples.items()}
        sheet, *rivals = (name for name, score in scores.items() if score == max(scores.values()))
        if rivals and scores[sheet] > 0:
            raise InputError(f"sheets {sheet!r} and {rivals[0]!r} both have these columns. Choose one with sheet=.")
        header, table = find_header(samples[sheet], options), cells_of(sheet)
    notes.append(Aside(f"Read sheet {sheet!r}."))
    return header.apply(table.set_axis(table.index + 1).iloc[header.first_row :], False, notes)


def _finished(table: pd.DataFrame, mark: str | None, options: FileOptions, notes: list[str]) -> Loaded:
    """Cleans the cells, except the ids, and drops rows that are empty or that the user skips."""
    if options.skip_rows:
        table = table[~table.index.isin(options.skip_rows)]
        notes.append(Aside(f"Skipped rows {list(options.skip_rows)} as asked."))
    table = table.set_axis(columns.told_apart(name.strip() for name in table.columns), axis=1)
    ids = [name for name in table.columns if options.person and columns.fold(name) == columns.fold(options.person)]
    decimal = cells.Decimal(options.decimal or mark, options.decimal is not None)
    table = cells.cleaned(table, decimal, options.person if options.person in ids else next(iter(ids), None))
    if not options.keep_empty and not (filled := table.notna().any(axis=1)).all():
        notes.append(Aside(f"Skipped {count(int((~filled).sum()), 'empty row')}."))
        table = table[filled]
    return Loaded(table, options.person, decimal, {})


def _combine(paths: list[Path], options: FileOptions, notes: list[str]) -> Loaded:
    root = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    spelling: dict[str, str] = {}
    levels: dict[str, dict[float, str]] = {}
    tables, decimals = {}, set()
    read_notes: list[str] = [Aside(f"Read {count(len(paths), 'file')}.")]
    for path in paths:
        table, _, decimal, own = _read(path, options, read_notes)
        table.columns = columns.told_apart(spelling.setdefault(columns.fold(name), name) for name in table.columns)
        decimals.add(decimal)
        for name, labels in own.items():
            known = levels.setdefault(spelling[columns.fold(name)], {})
            if any(known.setdefault(code, label) != label for code, label in labels.items()):
                raise InputError(f"{path} gives the codes of {name!r} other labels than an earlier file does.")
        tables[path.absolute().relative_to(root).as_posix()] = table
    notes += dict.fromkeys(read_notes)
    has_ids = options.person is not None and columns.fold(columns.unnumbered(options.person)) in {
        columns.unnumbered(name) for name in spelling
    }
    for file, table in tables.items():
        for name in options.wanted:
            if columns.fold(name) not in map(columns.fold, table.columns) and (has_ids or name != options.person):
                raise InputError(f"{file} has no column {name!r}. {suggestion(name, table.columns)}")
    if empty := [file for file, table in tables.items() if table.empty]:
        notes.append(f"No rows in {listing(empty)}.")
    if not has_ids and options.person and difflib.get_close_matches(columns.fold(options.person), spelling):
        columns.find(options.person, spelling.values())  # a slip of the keys, not a wish to name people after files
    combined = pd.concat({file: table for file, table in tables.items() if file not in empty} or tables)
    decimal = decimals.pop() if len(decimals) == 1 else cells.Decimal()
    if has_ids:
        return Loaded(combined, options.person, decimal, levels)
    stems = {file: os.path.splitext(file)[0] for file in tables}
    person = options.person or FILE_COLUMN
    notes.append(Aside("Each file is one person, named after the file."))
    named = combined.assign(**{person: combined.index.get_level_values(0).map(stems).to_numpy()})
    return Loaded(named, person, decimal, levels)
