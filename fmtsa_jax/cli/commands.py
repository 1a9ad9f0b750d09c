"""What each subcommand does. Each returns the text to print."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import fmtsa_jax as fm
from fmtsa_jax.cli import files
from fmtsa_jax.cli.arguments import DIARY_FLAGS, FIT_FLAGS, MODEL_FLAGS, TABLE_FLAGS, as_flags, given
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.wald import critical_value

_RESULTS = ("estimates.csv", "fits.csv")


def demo(arguments: Namespace) -> str:
    files.prepare(arguments.out, _RESULTS, inputs=[])
    fitted = fm.ModeratedVAR(["cheerful", "down"], moderators=["alone"]).fit(fm.example_diary(seed=arguments.seed))
    introduction = (
        "A simulated study. Being alone shifts the means of cheerful and down by -8 and +4, weakens down -> cheerful\n"
        "by 0.25 and raises the innovation variance of down by 35. It changes nothing else."
    )
    return f"{introduction}\n\n{_deliver(fitted, arguments)}"


def fit(arguments: Namespace) -> str:
    critical_value(getattr(arguments, "level", 0.95))  # a wrong level should not cost a whole fit
    files.prepare(arguments.out, _RESULTS, inputs=[Path(arguments.file)])
    diary = fm.Diary(arguments.file, **given(arguments, DIARY_FLAGS))
    model = fm.ModeratedVAR(**_model_options(given(arguments, MODEL_FLAGS)))
    return _deliver(model.fit(diary, **given(arguments, FIT_FLAGS)), arguments)


def _deliver(fitted: "fm.Fit", arguments: Namespace) -> str:
    summary = as_flags(fitted.summary())
    if arguments.out is None:
        return summary
    tables = fitted.tidy(**given(arguments, TABLE_FLAGS)), fitted.glance()
    for name, table in zip(_RESULTS, tables, strict=True):
        files.write_table(table, arguments.out / name)
    return f"{summary}\n\nWrote {' and '.join(_RESULTS)} to {arguments.out}"


def _model_options(options: dict[str, Any]) -> dict[str, Any]:
    if "fixed" in options:
        options["fixed"] = _pairs("--fixed", options["fixed"])
    if rules := options.get("fill"):
        options["fill"] = (
            _number_or_text(rules[0]) if len(rules) == 1 and "=" not in rules[0] else _pairs("--fill", rules)
        )
    if "moderate" in options:
        options["moderate"] = _per_moderator(options["moderate"], options.get("moderators", []))
    return options


def _per_moderator(choices: list[str], moderators: list[str]) -> dict[str, list[str]]:
    """A choice without a moderator's name in front holds for every moderator."""
    if not moderators:
        raise InputError("--moderate needs --moderators.")
    named: dict[str, list[str]] = {name: [] for name in moderators}
    for choice in choices:
        owners = [name for name in moderators if choice.casefold().startswith(f"{name.casefold()}:")]
        for name in owners or moderators:
            named[name].append(choice[len(name) + 1 :] if owners else choice)
    return {name: chosen for name, chosen in named.items() if chosen}


def _pairs(flag: str, texts: list[str]) -> dict[str, Any]:
    if wrong := [text for text in texts if "=" not in text]:
        raise InputError(f"{flag} takes NAME=VALUE, not {wrong[0]!r}.")
    return {name.strip(): _number_or_text(value.strip()) for name, value in (text.rsplit("=", 1) for text in texts)}


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
