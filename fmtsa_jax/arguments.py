"""Holds the arguments of public functions to their annotations, so that a wrong kind is named where it is passed."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Integral, Real
from typing import Any

import numpy as np

from fmtsa_jax.errors import InputError

# What each annotation lets through, and its name. A column of a frame may be called by a number.
_PLAIN: dict[Any, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str | Integral, "text"),
    Mapping: (Mapping, "a dict"),
    types.NoneType: (types.NoneType, "None"),
}


def checked[Public: Callable[..., Any]](public: Public) -> Public:
    """For a function, or for a class's constructor and public methods. Lists and `Any` are left to the function."""
    if isinstance(public, type):
        for name, member in list(vars(public).items()):
            if name == "__init__" or not name.startswith("_"):
                if isinstance(member, classmethod):
                    setattr(public, name, classmethod(checked(member.__func__)))
                elif inspect.isfunction(member):
                    setattr(public, name, checked(member))
        return public
    parameters = inspect.signature(public).parameters
    named = [name for name, one in parameters.items() if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    kinds = {
        name: own for name, one in parameters.items() if one.kind != one.VAR_KEYWORD and (own := _kinds(one.annotation))
    }

    @wraps(public)
    def call(*positional: Any, **keywords: Any) -> Any:
        for name, value in (*zip(named, positional, strict=False), *keywords.items()):
            if name in kinds and not any(isinstance(value, kind) for kind, _ in kinds[name]):
                shown = repr(value) if isinstance(value, str | Real | None) else f"a {type(value).__name__}"
                raise InputError(f"{name}= must be {' or '.join(words for _, words in kinds[name])}, not {shown}.")
        return public(*positional, **keywords)

    return typing.cast(Public, call) if kinds else public


def _kinds(annotation: Any) -> list[tuple[Any, str]]:
    """Nothing, if any alternative is not a plain class."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    found = []
    for one in typing.get_args(annotation) if is_union else [annotation]:
        kind = typing.get_origin(one) or one
        if kind in _PLAIN:
            found.append(_PLAIN[kind])
        elif isinstance(kind, type) and kind.__module__.partition(".")[0] in ("pandas", "matplotlib"):
            found.append((kind, f"a {kind.__name__}"))
        else:
            return []
    return found
