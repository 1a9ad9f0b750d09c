"""The command's flags. Each is named after the library argument that it sets."""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from fmtsa_jax.errors import InputError

Flags = Mapping[str, dict[str, Any]]
_COLUMN, _SWITCH = {"metavar": "COLUMN"}, {"action": "store_true"}
_MANY = {"nargs": "+", "action": "extend"}

DIARY_FLAGS: Flags = {
    "person": {**_COLUMN, "help": "who answered; leave out for one series"},
    "day": {**_COLUMN, "help": "dates or day numbers"},
    "beep": {**_COLUMN, "help": "the beep's number within its day"},
    "night": {"type": int, "metavar": "N", "help": "empty occasions in a night; without it, each night is a break"},
    "occasion": {**_COLUMN, "help": "whole numbers on an even grid"},
    "date_order": {"choices": ["dmy", "mdy", "ymd"], "help": "for dates that could be read in two ways"},
}
MODEL_FLAGS: Flags = {
    "variables": {**_MANY, **_COLUMN, "required": True, "help": "the nodes of the network"},
    "moderators": {**_MANY, **_COLUMN, "help": "'stress[-1]' is stress one occasion earlier"},
    "lags": {"type": int, "metavar": "N", "help": "the order of the autoregression (default 1)"},
    "form": {"choices": ["mean", "intercept"]},
    "moderate": {**_MANY, "metavar": "WHAT", "help": "mean, lag, innovation, 'a -> b'; or 'moderator: what'"},
    "center": {**_SWITCH, "help": "centre continuous moderators on each person's mean"},
    "innovation_link": {"choices": ["auto", "linear", "log"]},
    "measurement_error": {**_SWITCH, "help": "estimate an error variance for each variable"},
    "fill": {**_MANY, "metavar": "RULE", "help": "expected, previous, day or a value; or moderator=rule"},
    "initial": {"choices": ["data", "stationary", "diffuse"], "help": "the state before the first row"},
    "categorical": {**_MANY, **_COLUMN, "help": "moderators whose numbers are category codes"},
    "fixed": {**_MANY, "metavar": "NAME=VALUE", "help": "such as 'a -> b=0'"},
    "equal": {"nargs": "+", "action": "append", "metavar": "NAME", "help": "parameters that share one value"},
}
FIT_FLAGS: Flags = {"pooled": {**_SWITCH, "help": "one model for everyone, with each person's own means"}}
TABLE_FLAGS: Flags = {"level": {"type": float, "help": "of the intervals (default 0.95)"}}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fmtsa", description="Moderated time-series networks for diary data.")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    demo = commands.add_parser("demo", help="simulate a study, fit it and summarise it")
    demo.add_argument("--seed", type=int, default=0)
    demo.add_argument("--out", type=Path, metavar="DIR", help="write the tables there")

    fit = commands.add_parser("fit", help="fit a moderated network to every person in a file")
    fit.add_argument("file", help="a diary in long format")
    _add(fit, "the diary", DIARY_FLAGS)
    _add(fit, "the model", {**MODEL_FLAGS, **FIT_FLAGS})
    _add(fit, "the results", TABLE_FLAGS).add_argument(
        "--out", type=Path, metavar="DIR", help="write estimates.csv and fits.csv there"
    )
    return parser


def given(arguments: argparse.Namespace, flags: Flags) -> dict[str, Any]:
    """Only what the user typed, so that the library alone holds the defaults."""
    return {name: value for name, value in vars(arguments).items() if name in flags}


def as_flags(message: str) -> str:
    """Rewrites the library's advice, such as `pooled=True` or `missing=[-99]`, in the command's terms."""
    flags = {**DIARY_FLAGS, **MODEL_FLAGS, **FIT_FLAGS, **TABLE_FLAGS}

    def rewrite(match: re.Match[str]) -> str:
        flag, value = _flag(match[1]), match[2] or ""
        if value == "False":
            return f"no {flag}"
        return flag if value in ("", "True") else f"{flag} {value.strip('[]').replace(', ', ' ')}"

    return re.sub(rf"(?<![\w'])({'|'.join(flags)})=(\[[^\]]*\]|'[^']*'|-?\d+(?:\.\d+)?|True|False)?", rewrite, message)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _add(parser: argparse.ArgumentParser, title: str, flags: Flags) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(title)
    for name, options in flags.items():
        group.add_argument(_flag(name), default=argparse.SUPPRESS, **options)
    return group
