"""The one exception and the one warning that the package raises on purpose."""

import difflib
import os
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path


class InputError(ValueError):
    """A file or an argument cannot be used. The message names the cause and the next step."""


class FitWarning(UserWarning):
    """Some fits did not converge. `fit.glance()` has the reason for each."""


def suggestion(wrong: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or lists the names when none is near."""
    names = {str(name).casefold(): str(name) for name in known}
    near = difflib.get_close_matches(str(wrong).casefold(), names, n=1)
    return f"Did you mean {names[near[0]]!r}?" if near else f"Choose from {listing(map(repr, names.values()), 12)}."


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, with a count of the rest."""
    texts = [str(item) for item in items]
    rest = len(texts) - most
    return ", ".join(texts[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def require_extra(extra: str, module: str, purpose: str) -> None:
    if not find_spec(module):
        raise InputError(f'{purpose} needs an extra: run pip install ".[{extra}]" in the fmtsa_jax folder.')


def require_choice(argument: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{argument}={value!r} is not an option. {suggestion(value, choices)}")


def require_path(argument: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise InputError(f"{argument}={value!r} is not a path.")
    return Path(value).expanduser()


def require_switch(argument: str, value: object) -> None:
    if type(value).__name__ != "bool" and not (isinstance(value, int) and value in (0, 1)):  # NumPy's is called so too
        raise InputError(f"{argument}={value!r} must be True or False.")


def require_count(argument: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value.__index__() <= most:
        raise InputError(f"{argument}={value!r} must be a whole number from {least:,} to {most:,}.")
