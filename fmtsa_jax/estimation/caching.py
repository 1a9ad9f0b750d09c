"""Keeps compiled code on disk between processes."""

import os
import platform
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

MOST_BYTES = 10**9


def default_folder() -> Path | None:
    """Compiled code suits one processor, so machines that share a home folder each get their own."""
    chosen = os.environ.get("FMTSA_CACHE", platformdirs.user_cache_dir("fmtsa_jax"))
    return Path(chosen, platform.node()) if chosen else None


def enable_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Turns on JAX's compilation cache for this process, so that later ones need not compile the same models.

    The default folder is the user's own, or that in the variable `FMTSA_CACHE`; if that is empty, there is no cache.
    It holds code that gets run, so nobody else should be able to write to it.
    """
    if (path := default_folder() if folder is None else Path(folder)) is not None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(path))
        jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()
    return path
