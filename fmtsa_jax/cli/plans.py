"""Reads the TOML file of a study or a power analysis. Its keys are the library's arguments."""

import inspect
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fmtsa_jax as fm
from fmtsa_jax.errors import InputError, require_choice, suggestion


def read(path: Path) -> dict[str, Any]:
    try:
        plan = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from error
    for name, build in [("model", _model), ("design", lambda table: call(fm.Design, table, "[design]"))]:
        if name in plan:
            plan[name] = build(plan[name])
    if isinstance(plan.get("estimators"), dict):
        plan["estimators"] = {name: _model(table) for name, table in plan["estimators"].items()}
    return plan


def call(function: Callable[..., Any], table: Any, where: str) -> Any:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of settings.")
    known = inspect.signature(function).parameters
    for name in (name for name in table if name not in known):
        raise InputError(f"{where} has no setting {name!r}. {suggestion(name, known)}")
    for name in (name for name, one in known.items() if one.default is one.empty and name not in table):
        raise InputError(f"{where} lacks {name!r}.")
    return function(**table)


def _model(table: Any) -> Any:
    from fmtsa_jax.models.model import FAMILIES  # not at the top, as `describe` needs no JAX

    names = [name for name, model in FAMILIES.items() if not model.holds_code]
    require_choice("family", family := table.pop("family", "") if isinstance(table, dict) else table, names)
    inner = {"model": _model(table["model"])} if "model" in table else {}
    return call(FAMILIES[family], table | inner if inner else table, f"The {family}")
