"""The `--out` folder. It holds the results of one run, and whatever else the user keeps there."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fmtsa_jax.errors import InputError, listing
from fmtsa_jax.writing import DRAFT, keep_access, replacing, require_writable

if TYPE_CHECKING:
    import pandas as pd

# The digest of every file that we wrote there, and of the saved fit that they come from.
_RECORD = ".fmtsa-files.json"


class Folder:
    """Results are drafted aside, and take the place of the earlier run's only when all of them are ready."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.fit = Path(path), ""
        self._drafts: Path | None = None
        self._kept: dict[str, str] = {}
        self._earlier: dict[str, str] = {}

    def __str__(self) -> str:
        return str(self.path)

    def claim(self, names: Iterable[str], inputs: Iterable[Path], source: Path | None = None) -> None:
        """Refuses, before any work, what would lose a file or mix two runs.

        Args:
            source: The saved fit from which these results derive. They then join its other results, or else refuse.
        """
        names, inputs = list(names), list(filter(Path.exists, inputs))
        for name in (*names, _RECORD):
            require_writable(self.path / name)
        read = {name for name in self._present() if any(map((self.path / name).samefile, inputs))}
        if clash := read & set(names):
            raise InputError(f"The results would overwrite the input {self.path / min(clash)}. Choose another --out.")
        recorded, fit = self._read_record()
        present = {name: digest(self.path / name) for name in self._present() if name in (*recorded, *names)}
        if foreign := [name for name, own in present.items() if own not in recorded.get(name, ()) and name not in read]:
            raise InputError(
                f"{self.path} holds {listing(foreign)}, which this command did not write or which changed since. "
                "Nothing was touched. Move that away, or choose another --out."
            )
        self._earlier = {name: own for name, own in present.items() if name not in read}
        if source is not None and source.is_file():
            self.fit, others = digest(source), {name: own for name, own in present.items() if name not in names}
            if self.fit != fit and (unrelated := sorted(set(others) - read)):
                raise InputError(f"{self.path} holds {listing(unrelated)} of another run. Choose another --out.")
            self._kept = {name: own for name, own in others.items() if name in recorded}
            self._earlier = {name: own for name, own in self._earlier.items() if name not in others}

    def adopt(self, names: Iterable[str]) -> None:
        """Takes these files for ours, in a folder that is known to be ours but has no record."""
        if not (self.path / _RECORD).exists():
            self._write_record({name: [digest(self.path / name)] for name in names if name in self._present()})

    def has_record(self) -> bool:
        return (self.path / _RECORD).is_file()

    def draft(self, name: str) -> Path:
        if self._drafts is None:
            self.path.mkdir(parents=True, exist_ok=True)
            self._drafts = Path(tempfile.mkdtemp(prefix=DRAFT, dir=self.path))
        return self._drafts / name

    def commit(self) -> list[str]:
        """Returns the earlier run's files that went. Wherever this is cut short, the folder holds only one run's."""
        if self._drafts is None:
            return []
        new = {draft.name: digest(draft) for draft in self._drafts.iterdir()}
        present = self._present()
        for name in (name for name in (*new, *self._earlier) if name in present):
            if digest(self.path / name) != self._earlier.get(name):
                kept = self._drafts.rename(tempfile.mkdtemp(prefix="results-", dir=self.path))
                raise InputError(f"{self.path / name} changed during the run, so the results are in {kept}.")
        for name in new:
            keep_access(self.path / name, self._drafts / name)
        both = (self._kept, self._earlier, new)
        self._write_record({name: [one[name] for one in both if name in one] for one in both for name in one})
        for name in self._earlier:
            (self.path / name).unlink(missing_ok=True)
        for name in new:
            (self._drafts / name).replace(self.path / name)
        self._write_record({name: [own] for name, own in (self._kept | new).items()}, self.fit)
        for left_over in self.path.glob(f"{DRAFT}*"):  # ours, and those of runs that were killed
            shutil.rmtree(left_over, ignore_errors=True)
        return sorted(set(self._earlier) - set(new))

    def discard(self) -> None:
        if self._drafts is not None:
            shutil.rmtree(self._drafts, ignore_errors=True)

    def _present(self) -> list[str]:
        return sorted(one.name for one in self.path.iterdir() if one.is_file()) if self.path.is_dir() else []

    def _read_record(self) -> tuple[dict[str, list[str]], str]:
        with suppress(OSError, ValueError, LookupError, TypeError):  # then no file counts as ours
            record = json.loads((self.path / _RECORD).read_bytes())
            return {name: list(own) for name, own in dict(record["files"]).items()}, record["fit"]
        return {}, ""

    def _write_record(self, files: dict[str, list[str]], fit: str = "") -> None:
        with replacing(self.path / _RECORD) as draft:
            draft.write_text(json.dumps({"files": files, "fit": fit}, indent=1))


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_table(table: "pd.DataFrame", path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.set_axis(_as_text(table.columns), axis=1)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, _as_text(table.iloc[:, position]).array)
    safe.to_csv(path, index=False)


def _as_text(values: "pd.Series | pd.Index") -> "pd.Series | pd.Index":
    return values.astype("str").str.replace(r"^(\s*[=+\-@]|[\t\r])", r"'\1", regex=True)
