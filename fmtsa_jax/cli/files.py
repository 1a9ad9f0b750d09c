"""Writes the command's results."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fmtsa_jax.errors import InputError
from fmtsa_jax.writing import replacing


def prepare(folder: Path | None, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """Refuses, before any work, a folder that cannot take the results or where they would replace an input."""
    if folder is None:
        return
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a writable folder.")
    sources = list(filter(Path.exists, inputs))
    if len(sources) > 1 and folder.exists() and any(folder.samefile(source.parent) for source in sources):
        raise InputError(
            f"{folder} holds the input files, among which results would pass for data. Choose another --out."
        )
    existing = [folder / name for name in names if (folder / name).exists()]
    for source in sources:
        if any(map(source.samefile, existing)):
            raise InputError(f"The results would overwrite the input {source}. Choose another --out.")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.set_axis(_as_text(table.columns), axis=1)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, _as_text(table.iloc[:, position]).array)
    with replacing(path) as draft:
        safe.to_csv(draft, index=False)


def _as_text(values: pd.Series | pd.Index) -> pd.Series | pd.Index:
    return values.astype("str").str.replace(r"^(\s*[=+\-@]|[\t\r])", r"'\1", regex=True)
