"""Keeps compiled code on disk between processes.

JAX's own cache is keyed by the traced program, and tracing takes a third as long as compiling. This one is keyed by
what goes into the trace, and by the state of the installed code.
"""

import hashlib
import inspect
import os
import pickle
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from fmtsa_jax.errors import InputError
from fmtsa_jax.writing import replacing

MOST_FILES = 500
_SUFFIX = ".fmtsa-code"
_folder: Path | None = None


def default_folder() -> Path | None:
    """Compiled code suits one processor, so machines that share a home folder each get their own."""
    chosen = os.environ.get("FMTSA_CACHE", platformdirs.user_cache_dir("fmtsa_jax"))
    return Path(chosen, platform.node()) if chosen else None


def enable_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """From now on, keeps compiled models on disk, so that later processes need not compile them.

    The default folder is the user's own, or that in the variable `FMTSA_CACHE`; if that is empty, there is no cache.
    """
    global _folder
    if (path := default_folder() if folder is None else Path(folder)) is not None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix" and (path.stat().st_uid != os.getuid() or path.stat().st_mode & 0o022):
            raise InputError(
                f"Others can write to {path}, and a cache holds code that gets run. Choose your own folder."
            )
    _folder = path
    return path


def cached(build: Callable[[], tuple[Any, Any]], inputs: tuple[Any, ...], device: Any) -> Any:
    """`build` gives the compiled and the lowered code. An input that shows an address cannot be recognised."""
    words = repr([f"{one.__module__}.{one.__qualname__}" if inspect.isfunction(one) else one for one in inputs])
    if _folder is None or " at 0x" in words:
        return build()[0]
    path = _folder / (
        hashlib.sha256(f"{words} {device!r} {device.device_kind} {_installation()}".encode()).hexdigest() + _SUFFIX
    )
    with suppress(Exception):  # missing or damaged
        digest, content = path.read_bytes().split(b"\n", 1)
        if digest == _digest(content):
            (code, *trees), needs_lapack = pickle.loads(content)
            if needs_lapack:  # JAX loads it only when it lowers a call
                jax.jit(jax.numpy.linalg.cholesky).lower(np.eye(2))
            return serialize_executable.deserialize_and_load(code, trees[0], trees[1], execution_devices=[device])
    compiled, lowered = build()
    with suppress(Exception):  # a full disk, or a device whose code cannot be saved
        content = pickle.dumps((serialize_executable.serialize(compiled), "lapack_" in lowered.as_text()))
        with replacing(path) as draft:
            draft.write_bytes(_digest(content) + b"\n" + content)
        for old in sorted(_folder.glob(f"*{_SUFFIX}"), key=lambda one: one.stat().st_mtime)[:-MOST_FILES]:
            old.unlink()
    return compiled


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@cache
def _installation() -> str:
    """Changes with any edit of this package, any installation beside JAX, the processor's features and XLA's flags."""
    paths = [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(jax.__file__).parents[1]]
    stamps = [(str(path), (found := path.stat()).st_mtime_ns, found.st_size) for path in paths]
    features = np.show_config(mode="dicts").get("SIMD Extensions")
    return repr((stamps, jax.__version__, platform.machine(), features, os.environ.get("XLA_FLAGS")))
