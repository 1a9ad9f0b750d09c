"""The command's flags. Each is named after the library argument that it sets."""

import argparse
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from fmtsa_jax.errors import InputError

Flags = Mapping[str, dict[str, Any]]
_COLUMN: dict[str, Any] = {"metavar": "COLUMN"}
_SWITCH = {"action": "store_true"}
_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}


def number_or_text(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


TIME_FLAGS: Flags = {
    "person": {**_COLUMN, "help": "who answered; leave out for one series, or one file per person"},
    "time": {**_MANY, **_COLUMN, "help": "timestamps, or a column of dates and one of times"},
    "interval": {"type": number_or_text, "metavar": "LENGTH", "help": "of one occasion with --time, such as 3h"},
    "timezone": {"metavar": "ZONE", "help": "such as Europe/Amsterdam"},
    "day": {**_COLUMN, "help": "dates or day numbers"},
    "beep": {**_COLUMN, "help": "the beep's number within its day"},
    "night": {
        "type": number_or_text,
        "metavar": "N",
        "help": "empty occasions in a night, or 'break' (the default with --beep)",
    },
    "beeps_per_day": {"type": int, "metavar": "N", "help": "by default, the largest beep number"},
    "occasion": {**_COLUMN, "help": "whole numbers on an even grid"},
    "period": {**_COLUMN, "help": "parts of the study between which nothing carries over"},
    "wide": {**_MANY, "metavar": "STEM", "help": "the file has a row per person, with columns STEM1, STEM2, ..."},
    "day_starts": {"type": float, "metavar": "HOUR", "help": "at which a day of timestamps begins (default 0)"},
    "date_order": {"choices": ["dmy", "mdy", "ymd"], "help": "for dates that could be read in two ways"},
}
FILE_FLAGS: Flags = {
    "missing": {**_MANY, "metavar": "CODE", "help": "codes for no answer; or column=code"},
    "check_codes": {
        "action": argparse.BooleanOptionalAction,
        "help": "refuse values that look like such codes (default)",
    },
    "duplicates": {
        "choices": ["error", "first", "last", "most_complete", "merge", "mean"],
        "help": "for rows that conflict",
    },
    "day_level": {**_MANY, **_COLUMN, "help": "one value holds for its whole day"},
    "person_level": {**_MANY, **_COLUMN, "help": "one value holds for its whole person"},
    "names": {**_MANY, "metavar": "NAME", "help": "the columns of a file without a header"},
    "separator": {"metavar": "CHARACTER"},
    "decimal": {"choices": [".", ","], "metavar": "MARK"},
    "encoding": {"metavar": "NAME", "help": "needed only for code pages other than Unicode and Western"},
    "sheet": {"metavar": "NAME"},
    "skip_rows": {**_MANY, "type": int, "metavar": "N", "help": "rows to ignore"},
}
PREPARATION_FLAGS: Flags = {
    "people": {**_MANY, "metavar": "ID", "help": "keep only these people"},
    "derive": {**_MANY, "metavar": "'NAME = FORMULA'", "help": "such as 'alone = company == 0'"},
    "daily": {**_SWITCH, "help": "average each day into one occasion"},
    "detrend": {**_MANY, **_COLUMN, "help": "remove each person's linear trend"},
}
DIARY_FLAGS: Flags = {**TIME_FLAGS, **FILE_FLAGS}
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
FIT_FLAGS: Flags = {
    "pooled": {**_SWITCH, "help": "one model for everyone, with each person's own means"},
    "imputations": {"type": int, "metavar": "N", "help": "for --fill multiple (default 20)"},
}
SEED_FLAGS: Flags = {"seed": {"type": int, "metavar": "N", "help": "of anything random (default 0)"}}
TABLE_FLAGS: Flags = {
    "ci": {"choices": ["wald", "profile", "sandwich", "bootstrap"], "help": "the kind of interval (default wald)"},
    "level": {"type": float, "help": "of the intervals (default 0.95)"},
    "draws": {"type": int, "metavar": "N", "help": "of the bootstrap (default 1000)"},
    **SEED_FLAGS,
}
FACTOR_FLAGS: Flags = {
    "factors": {**_MANY, "metavar": "NAME=ITEM,ITEM", "required": True, "help": "such as mood=sad,down,low"},
    "residual_ar": {**_SWITCH, "help": "give each item's error an autoregression"},
    "correlated": {"nargs": 2, "action": "append", **_COLUMN, "help": "two items whose errors covary"},
    **{
        name: flag
        for name, flag in MODEL_FLAGS.items()
        if name not in ("variables", "form", "measurement_error", "initial")
    },
}
PANEL_FLAGS: Flags = {
    "variables": {**_MANY, **_COLUMN, "help": "by default, those of --wide"},
    "equal": {
        "nargs": "*",
        "metavar": "BLOCK",
        "help": "over waves: lag, innovation, mean, or none if left empty (default lag innovation)",
    },
    "random_intercepts": {"action": argparse.BooleanOptionalAction, "help": "without them, the plain CLPM"},
    "covariates": {**_MANY, **_COLUMN, "help": "with one value per person"},
    "groups": _COLUMN,
    "group_equal": {**_MANY, "metavar": "BLOCK", "help": "blocks that all groups share"},
    "fixed": MODEL_FLAGS["fixed"],
}
MLVAR_FLAGS: Flags = {
    "variables": MODEL_FLAGS["variables"],
    "temporal": {
        "choices": ["auto", "correlated", "orthogonal", "fixed"],
        "help": "auto is correlated up to 6 variables",
    },
    "contemporaneous": {"choices": ["auto", "correlated", "orthogonal", "fixed", "unique"]},
    "scale": {"action": argparse.BooleanOptionalAction, "help": "report on z-scores, as mlVAR does (default)"},
}
DSEM_FLAGS: Flags = {
    "variables": {**_MANY, "metavar": "COLUMN", "required": True, "help": "the nodes; a factor is NAME=ITEM,ITEM"},
    "covariates": {**_MANY, **_COLUMN, "help": "with an effect at the same occasion, and latent means"},
    "form": {"choices": ["dsem", "residual"], "help": "whether their effects carry over (default) or not"},
    "random": {"nargs": "*", "metavar": "WHAT", "help": "varies between people (default mean lag slope innovation)"},
    "correlated": {"nargs": "*", "metavar": "WHAT", "help": "of those (default mean); or all, or none if left empty"},
    "predictors": {**_MANY, **_COLUMN, "help": "with one value per person; or 'COLUMN: what it predicts'"},
    **{
        name: MODEL_FLAGS[name]
        for name in ("moderators", "lags", "moderate", "center", "fill", "categorical", "fixed", "equal")
    },
}
SAMPLER_FLAGS: Flags = {
    "method": {"choices": ["laplace", "nuts"], "help": "a fast approximation (default), or full Bayes"},
    "draws": {"type": int, "metavar": "N", "help": "per chain (default 500), or of each person's importance sample"},
    "chains": {"type": int, "metavar": "N", "help": "default 4"},
    "warmup": {"type": int, "metavar": "N", "help": "default 150"},
    **SEED_FLAGS,
}
LEVEL_FLAGS: Flags = {"level": TABLE_FLAGS["level"]}
CAUSAL_FLAGS: Flags = {
    "outcome": {**_COLUMN, "required": True},
    "exposures": {
        **_MANY,
        **_COLUMN,
        "required": True,
        "help": "'work[-1]' for one that is reported after the outcome",
    },
    "covariates": {**_MANY, **_COLUMN, "help": "time-varying confounders"},
    "lags": {"type": int, "metavar": "N", "help": "how far back each equation looks (default 1)"},
    "coefficients": {
        **_MANY,
        "metavar": "KIND",
        "help": "auto (default) or constant; or such as 'mood: intercept=random_walk' 'mood: texts=516,641'",
    },
    "interactions": {**_MANY, "metavar": "EXPOSURE:COVARIATE"},
}
EFFECT_FLAGS: Flags = {
    "level": TABLE_FLAGS["level"],
    "draws": {"type": int, "metavar": "N", "help": "of coefficient paths, for the intervals (default 1000)"},
    **SEED_FLAGS,
}
REPORT_FLAGS: Flags = {
    "title": {"metavar": "TEXT"},
    "people": {**_MANY, "metavar": "ID", "help": "who gets a section of their own (default: the first ones)"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fmtsa", description="Moderated time-series networks for diary data.")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    demo = commands.add_parser("demo", help="simulate a study, fit it and summarise it")
    _add(demo, "the study", SEED_FLAGS)
    demo.add_argument(
        "--out",
        type=Path,
        default=Path("fmtsa-demo"),
        metavar="DIR",
        help="for the tables and the report (default fmtsa-demo)",
    )

    describe = commands.add_parser("describe", help="summarise a diary and what was done to it")
    _add_diary(describe)
    describe.add_argument("--variables", **_MANY, **_COLUMN, help="by default, all that vary between occasions")
    describe.add_argument("--out", type=Path, metavar="DIR", help="write people.csv and grid.csv there")

    for name, what, flags in [
        ("fit", "moderated network", MODEL_FLAGS),
        ("factor", "dynamic factor model", FACTOR_FLAGS),
    ]:
        fit = commands.add_parser(name, help=f"fit a {what} to every person in a file")
        _add_diary(fit)
        model = _add(fit, "the model", {**flags, **FIT_FLAGS})
        model.add_argument(
            "--select", action="store_true", help="choose each person's moderation effects by lasso and EBIC"
        )
        _add_results(fit, TABLE_FLAGS)

    panel = commands.add_parser("panel", help="fit a random-intercept cross-lagged panel model")
    _add_diary(panel)
    model = _add(panel, "the model", PANEL_FLAGS)
    model.add_argument(
        "--comparators",
        nargs="?",
        const="reml",
        choices=["reml", "ml"],
        help="set the multilevel models' effects beside it",
    )
    _add_results(panel, TABLE_FLAGS)

    for name, what, flags in [
        ("mlvar", "the multilevel VAR of R's mlVAR", MLVAR_FLAGS),
        ("dsem", "a dynamic structural equation model", {**DSEM_FLAGS, **SAMPLER_FLAGS}),
    ]:
        multilevel = commands.add_parser(name, help=f"fit {what} to everyone at once")
        _add_diary(multilevel)
        _add(multilevel, "the model", flags)
        _add_results(multilevel, LEVEL_FLAGS)

    score = commands.add_parser("score", help="estimate new people under a saved multilevel fit")
    score.add_argument("fit", type=Path, help="from --save or fm.save")
    _add_diary(score)
    _add_results(score, LEVEL_FLAGS)

    causal = commands.add_parser("causal", help="estimate each person's time-varying causal effects")
    _add_diary(causal)
    model = _add(causal, "the model", CAUSAL_FLAGS)
    model.add_argument(
        "--impute", type=int, nargs="?", const=10, metavar="N", help="impute outcomes and covariates N (10) times"
    )
    model.add_argument(
        "--q", type=int, nargs="+", default=[1], metavar="N", help="for direct, lag and total effects (default 1)"
    )
    _add_results(causal, EFFECT_FLAGS)

    report = commands.add_parser("report", help="write the HTML report of a saved fit")
    report.add_argument("file", type=Path, help="from --save or fm.save")
    report.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default report.html")
    _add(report, "the page", {**REPORT_FLAGS, **TABLE_FLAGS})
    return parser


def given(arguments: argparse.Namespace, flags: Flags) -> dict[str, Any]:
    """Only what the user typed, so that the library alone holds the defaults."""
    return {name: value for name, value in vars(arguments).items() if name in flags}


def as_flags(message: str) -> str:
    """Rewrites the library's advice, such as `pooled=True` or `missing=[-99]`, in the command's terms."""
    flags = {
        **DIARY_FLAGS,
        **MODEL_FLAGS,
        **CAUSAL_FLAGS,
        **FACTOR_FLAGS,
        **PANEL_FLAGS,
        **FIT_FLAGS,
        **TABLE_FLAGS,
        **MLVAR_FLAGS,
        **DSEM_FLAGS,
        **SAMPLER_FLAGS,
    }

    def rewrite(match: re.Match[str]) -> str:
        flag, value = _flag(match[1]), match[2] or ""
        if value == "False":
            return f"--no-{flag[2:]}" if match[1] in ("check_codes", "random_intercepts", "scale") else f"no {flag}"
        return flag if value in ("", "True") else f"{flag} {value.strip('[]').replace(', ', ' ')}"

    message = message.replace("daily()", "--daily").replace("missing='drop'", "no --impute")
    return re.sub(
        rf"(?<![\w'])({'|'.join(flags)})=(\[[^\]]*\]|'[^']*'|-?\d+(?:\.\d+)?|True|False)?(?![\w=])", rewrite, message
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _add_diary(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="+", help="a data file; or a folder, a pattern or several files")
    _add(parser, "who and when", TIME_FLAGS)
    _add(parser, "the file", FILE_FLAGS)
    _add(parser, "preparation, in this order", PREPARATION_FLAGS)


def _add_results(parser: argparse.ArgumentParser, flags: Flags) -> None:
    results = _add(parser, "the results", flags)
    results.add_argument("--out", type=Path, metavar="DIR", help="write the tables and report.html there")
    results.add_argument("--no-report", action="store_true", help="write only the tables")
    results.add_argument(
        "--save", type=Path, metavar="FILE", help="save the fit; the file holds the participants' answers"
    )
    results.add_argument("--no-data", action="store_true", help="save it without the answers")


def _add(parser: argparse.ArgumentParser, title: str, flags: Flags) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(title)
    for name, options in flags.items():
        group.add_argument(_flag(name), default=argparse.SUPPRESS, **options)
    return group
