"""A study's results on disk, a file per tile, so that a run can be taken up again."""

import dataclasses
import hashlib
import json
import types
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fmtsa_jax.errors import InputError
from fmtsa_jax.studies.estimating import Found
from fmtsa_jax.writing import replacing

FORMAT, _RECORD = "fmtsa_jax study", "study.json"


class Folder:
    """Format 2 is format 1 with `calibrated` intervals in the tiles of single series."""

    def __init__(self, path: Path, identity: Any, calibrated: bool) -> None:
        self._path, record, version = path, path / _RECORD, 2 if calibrated else 1
        if record.is_file():
            if not self.holds(path, version, identity):
                raise InputError(
                    f"{path} holds the results of a different study, which were left alone. Choose another folder."
                )
        elif path.exists() and (not path.is_dir() or any(not one.name.startswith(".") for one in path.iterdir())):
            raise InputError(f"{path} is neither empty nor a study's folder. Choose another.")
        else:
            with replacing(record) as draft:
                draft.write_bytes(_record(version, identity))

    @staticmethod
    def holds(path: Path, version: int, identity: Any) -> bool:
        return (path / _RECORD).is_file() and (path / _RECORD).read_bytes() == _record(version, identity)

    def read(self, condition: int, first: int) -> list[Found] | None:
        """None if the tile is missing or damaged, so that it is computed again."""
        try:
            with np.load(self._tile(condition, first), allow_pickle=False) as arrays:
                texts = json.loads(arrays["texts"].item())
                return [
                    Found(names, arrays[f"numbers{index}"], arrays[f"status{index}"], message)
                    for index, (names, message) in enumerate(texts)
                ]
        except OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile:
            return None

    def write(self, condition: int, first: int, found: Sequence[Found]) -> None:
        arrays: Any = {
            f"{name}{index}": getattr(one, name) for index, one in enumerate(found) for name in ("numbers", "status")
        }
        with replacing(self._tile(condition, first)) as draft:
            np.savez(draft, texts=json.dumps([(one.names, one.message) for one in found]), **arrays)

    def _tile(self, condition: int, first: int) -> Path:
        return self._path / "tiles" / f"{condition}_{first}.npz"


def _record(version: int, identity: Any) -> bytes:
    return json.dumps({"format": FORMAT, "version": version, "fingerprint": fingerprint(identity)}).encode()


def fingerprint(value: Any) -> str:
    return hashlib.sha256("\n".join(_spelled(value, ())).encode()).hexdigest()


def _spelled(value: Any, inside: tuple[int, ...]) -> Iterator[str]:
    """The same in every process. A function is its code and the values that it can see; a module, only its name."""
    if id(value) in inside:
        return
    parts: Any = ()
    if value is None or isinstance(value, str | bytes):
        yield repr(value)
    elif isinstance(value, int | float | np.number):
        yield repr(float(value)) if float(value) == value else repr(value)
    elif isinstance(value, type | types.ModuleType):
        yield value.__name__
    elif hasattr(value, "__array__"):
        yield repr(np.asarray(value).tolist())
    elif isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda pair: str(pair[0]))
    elif isinstance(value, list | tuple | frozenset | set):
        parts = value if isinstance(value, list | tuple) else sorted(value, key=repr)
    elif isinstance(value, types.CodeType):
        parts = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, types.FunctionType):
        seen = {name: value.__globals__.get(name) for name in _global_names(value.__code__)}
        own = {
            name: one
            for name, one in seen.items()
            if not callable(one) or getattr(one, "__module__", None) == value.__module__
        }
        parts = (
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            [cell.cell_contents for cell in value.__closure__ or ()],
            own,
        )
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif dataclasses.is_dataclass(value):
        given = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        parts = (
            type(value),
            {
                field.name: one
                for field, one in given
                if "added" not in field.metadata or one != field.metadata.get("earlier", field.default)
            },
        )
    else:
        parts = (type(value), *[vars(value)] * (callable(value) and hasattr(value, "__dict__")))
    for part in parts:
        yield "("
        yield from _spelled(part, (*inside, id(value)))
        yield ")"


def _global_names(code: types.CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for one in code.co_consts if isinstance(one, types.CodeType) for name in _global_names(one)),
    ]
