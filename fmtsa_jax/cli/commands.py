"""What each subcommand does. Each returns the text to print."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import fmtsa_jax as fm
from fmtsa_jax.cli import files
from fmtsa_jax.cli.arguments import (
    CAUSAL_FLAGS,
    DIARY_FLAGS,
    DSEM_FLAGS,
    EFFECT_FLAGS,
    FACTOR_FLAGS,
    FIT_FLAGS,
    LEVEL_FLAGS,
    MLVAR_FLAGS,
    MODEL_FLAGS,
    PANEL_FLAGS,
    REPORT_FLAGS,
    SAMPLER_FLAGS,
    SEED_FLAGS,
    TABLE_FLAGS,
    as_flags,
    given,
    number_or_text,
)
from fmtsa_jax.data import reading
from fmtsa_jax.errors import InputError
from fmtsa_jax.text import Summary

_RESULTS = ("estimates.csv", "fits.csv")
_CAUSAL_RESULTS = (*_RESULTS, "coefficients.csv", "change_points.csv", "effects.csv")
_PANEL_RESULTS = ("standardised.csv", "effects.csv", "cross_lagged.csv")
_SCORES = "scores.csv"
_REPORT = "report.html"
_MULTILEVEL_RESULTS = (*_RESULTS, _REPORT, "standardised.csv")
_DESCRIPTIONS = ("people.csv", "grid.csv")


def demo(arguments: Namespace) -> str:
    files.prepare(arguments.out, (*_RESULTS, _REPORT), inputs=[])
    fitted = fm.ModeratedVAR(["cheerful", "down"], moderators=["alone"]).fit(
        fm.example_diary(**given(arguments, SEED_FLAGS))
    )
    introduction = (
        "A simulated study. Being alone shifts the means of cheerful and down by -8 and +4, weakens down -> cheerful\n"
        "by 0.25 and raises the innovation variance of down by 35. It changes nothing else."
    )
    return f"{introduction}\n\n{_deliver(fitted, arguments.out, True, {})}"


def describe(arguments: Namespace) -> str:
    diary = _diary(arguments, _DESCRIPTIONS)
    summary = _in_flags(diary.summary(arguments.variables))
    if arguments.out is None:
        return summary
    return summary + _write(arguments.out, _DESCRIPTIONS, [diary.describe(arguments.variables), diary.to_frame()])


def fit(arguments: Namespace) -> str:
    return _fit_series(fm.ModeratedVAR(**_model_options(given(arguments, MODEL_FLAGS))), arguments)


def factor(arguments: Namespace) -> str:
    options = _model_options(given(arguments, FACTOR_FLAGS))
    options["factors"] = _factors("--factors", options["factors"])
    return _fit_series(fm.DynamicFactor(**options), arguments)


def panel(arguments: Namespace) -> str:
    from fmtsa_jax.results.inference import Method

    intervals, options = given(arguments, TABLE_FLAGS), _model_options(given(arguments, PANEL_FLAGS))
    model = fm.RICLPM(**{"variables": getattr(arguments, "wide", ()), **options})
    Method(**intervals).check(imputed=False, selected=False)
    diary = _diary(arguments, (*_RESULTS, *_PANEL_RESULTS, _REPORT))
    fitted, level = model.fit(diary), intervals.get("level", 0.95)
    text, tables = _deliver(fitted, arguments.out, not arguments.no_report, intervals), []
    if arguments.out is not None:  # a derived quantity has no profile
        derived = {**intervals, "ci": "wald"} if intervals.get("ci") == "profile" else intervals
        tables = [fitted.tidy(standardised=True, **derived), fitted.effects(**derived)]
    if arguments.comparators:
        tables.append(fm.compare_cross_lagged(model, diary, method=arguments.comparators, level=level))
        shown = tables[-1].dropna(axis=1, how="all").to_string(index=False, float_format="{:.3f}".format, na_rep="")
        text += f"\n\nCross-lagged effects; the multilevel models are biased in short panels\n{shown}"
    if arguments.out is not None:
        text += _write(arguments.out, _PANEL_RESULTS[: len(tables)], tables)
    return text + _save(fitted, arguments)


def mlvar(arguments: Namespace) -> str:
    model = fm.MultilevelVAR(**given(arguments, MLVAR_FLAGS))
    return _deliver_multilevel(model.fit(_diary(arguments, _MULTILEVEL_RESULTS)), arguments)


def dsem(arguments: Namespace) -> str:
    options = _model_options(given(arguments, DSEM_FLAGS))
    if any("=" in name for name in options["variables"]):
        options["variables"] = _factors(
            "--variables", [name if "=" in name else f"{name}={name}" for name in options["variables"]]
        )
    if options.get("correlated") == ["all"]:
        options["correlated"] = True
    if any(":" in name for name in options.get("predictors", ())):
        pairs = [[part.strip() for part in choice.split(":", 1)] for choice in options["predictors"]]
        if any(len(pair) == 1 for pair in pairs):
            raise InputError("Either say what each of --predictors predicts, as in 'age: mean', or what none does.")
        options["predictors"] = {name: [what for own, what in pairs if own == name] for name, _ in pairs}
    model = fm.DSEM(**options)
    return _deliver_multilevel(
        model.fit(_diary(arguments, _MULTILEVEL_RESULTS), **given(arguments, SAMPLER_FLAGS)), arguments
    )


def score(arguments: Namespace) -> str:
    if not isinstance(saved := fm.load(arguments.fit), fm.DSEMFit | fm.MultilevelVARFit):
        raise InputError(f"{arguments.fit} is not a multilevel fit, so it has no population to score people under.")
    if arguments.save is not None and arguments.save.exists() and arguments.save.samefile(arguments.fit):
        raise InputError(f"Saving would overwrite the input {arguments.fit}. Choose another --save.")
    return _deliver_multilevel(saved.score(_diary(arguments, _MULTILEVEL_RESULTS)), arguments)


def _deliver_multilevel(fitted: Any, arguments: Namespace) -> str:
    level = given(arguments, LEVEL_FLAGS)
    text = _deliver(fitted, arguments.out, not arguments.no_report, level)
    if arguments.out is not None and fitted.estimates:
        text += _write(arguments.out, _MULTILEVEL_RESULTS[-1:], [fitted.at(standardised=True, **level)])
    return text + _save(fitted, arguments)


def _factors(flag: str, texts: list[str]) -> dict[str, list[str]]:
    return {name: [item.strip() for item in str(items).split(",")] for name, items in _pairs(flag, texts).items()}


def _fit_series(model: "fm.ModeratedVAR | fm.DynamicFactor", arguments: Namespace) -> str:
    from fmtsa_jax.results.inference import Method  # not at the top, as `describe` needs no JAX

    intervals, options = given(arguments, TABLE_FLAGS), given(arguments, {**FIT_FLAGS, **SEED_FLAGS})
    # A mistake in what comes after the fit should not cost the fit.
    Method(**intervals).check(imputed=bool(model.imputed()), selected=arguments.select)
    if arguments.select and "pooled" in options:
        raise InputError("--select chooses each person's own effects, so it cannot be combined with --pooled.")
    diary = _diary(arguments, (*_RESULTS, _SCORES, _REPORT))
    fitted = fm.select_moderation(model, diary) if arguments.select else model.fit(diary, **options)
    text = _deliver(fitted, arguments.out, not arguments.no_report, intervals)
    if arguments.out is not None and isinstance(model, fm.DynamicFactor):
        text += _write(arguments.out, (_SCORES,), [fitted.scores(intervals.get("level", 0.95))])
    return text + _save(fitted, arguments)


def causal(arguments: Namespace) -> str:
    from fmtsa_jax.models.causal import summary

    intervals, options = given(arguments, EFFECT_FLAGS), given(arguments, CAUSAL_FLAGS)
    options["interactions"] = [pair.split(":") for pair in options.get("interactions", [])]
    if "coefficients" in options:
        options["coefficients"] = _kinds(options["coefficients"])
    model = fm.CausalModel(**options, missing="drop" if arguments.impute is None else "impute")
    imputing = {} if arguments.impute is None else {"imputations": arguments.impute, **given(arguments, SEED_FLAGS)}
    fitted = model.fit(_diary(arguments, (*_CAUSAL_RESULTS, _REPORT)), **imputing)
    text = _in_flags(fitted.summary())
    if arguments.out is not None:
        level = given(arguments, LEVEL_FLAGS)
        tables = [fitted.tidy(**level), fitted.glance(), fitted.coefficients(**level), fitted.change_points(**level)]
        text += _write(arguments.out, _CAUSAL_RESULTS, [*tables, summary.all_effects(fitted, arguments.q, intervals)])
        text += "" if arguments.no_report else _report(fitted, arguments.out, intervals)
    return text + _save(fitted, arguments)


def report(arguments: Namespace) -> str:
    target = arguments.out / _REPORT if arguments.out.is_dir() or not arguments.out.suffix else arguments.out
    files.prepare(target.parent, [target.name], [arguments.file])
    return f"Wrote {fm.report(fm.load(arguments.file), target, **given(arguments, {**REPORT_FLAGS, **TABLE_FLAGS}))}"


def _deliver(fitted: "fm.Fit | fm.PanelFit", folder: Path | None, with_report: bool, intervals: dict[str, Any]) -> str:
    text = _in_flags(fitted.summary(**intervals))
    if folder is None:
        return text
    text += _write(folder, _RESULTS, [fitted.tidy(**intervals), fitted.glance()])
    return text + _report(fitted, folder, intervals) if with_report else text


def _report(fitted: "fm.Fit | fm.CausalFit | fm.PanelFit", folder: Path, intervals: dict[str, Any]) -> str:
    return f"\nThe report is {fm.report(fitted, folder / _REPORT, **intervals)}"


def _save(fitted: "fm.Fit | fm.CausalFit | fm.PanelFit", arguments: Namespace) -> str:
    if arguments.save is None:
        return ""
    fm.save(fitted, arguments.save, data=not arguments.no_data)
    return (
        f"\nSaved the fit to {arguments.save}, {'without' if arguments.no_data else 'WITH'} the participants' answers."
    )


def _in_flags(summary: Summary) -> str:
    return Summary.of(as_flags(block) if isinstance(block, str) else block for block in summary.blocks)


def _write(folder: Path, names: tuple[str, ...], tables: list[Any]) -> str:
    for name, table in zip(names, tables, strict=True):
        files.write_table(table, folder / name)
    return f"\n\nWrote {' and '.join(filter(None, [', '.join(names[:-1]), names[-1]]))} to {folder}"


def _diary(arguments: Namespace, outputs: tuple[str, ...]) -> "fm.Diary":
    source = arguments.file[0] if len(arguments.file) == 1 else arguments.file
    files.prepare(arguments.out, outputs, reading.files(source))
    if getattr(arguments, "save", None) is not None:
        from fmtsa_jax.storage.archive import check_target

        check_target(arguments.save)
    options = given(arguments, DIARY_FLAGS)
    if any("=" in code for code in options.get("missing", [])):
        codes, options["missing"] = options["missing"], {}
        for code in codes:
            ((column, value),) = _pairs("--missing, when it names a column,", [code]).items()
            options["missing"].setdefault(column, []).append(value)
    diary = (
        fm.Diary.from_wide(source, options.pop("wide"), **options) if "wide" in options else fm.Diary(source, **options)
    )
    if "people" in arguments:
        diary = diary.select(arguments.people)
    for definition in getattr(arguments, "derive", []):
        name, _, formula = definition.partition("=")
        if not name.strip() or not formula or formula.startswith("=") or name.endswith(("<", ">", "!")):
            raise InputError(f"--derive takes 'NAME = FORMULA', not {definition!r}.")
        diary = diary.assign(**{name.strip(): formula})
    if "daily" in arguments:
        diary = diary.daily()
    return diary.detrend(arguments.detrend) if "detrend" in arguments else diary


def _model_options(options: dict[str, Any]) -> dict[str, Any]:
    if "fixed" in options:
        options["fixed"] = _pairs("--fixed", options["fixed"])
    if rules := options.get("fill"):
        options["fill"] = (
            number_or_text(rules[0]) if len(rules) == 1 and "=" not in rules[0] else _pairs("--fill", rules)
        )
    if "moderate" in options:
        options["moderate"] = _per_moderator(options["moderate"], options.get("moderators", []))
    return options


def _kinds(texts: list[str]) -> str | dict[str, dict[str, Any]]:
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    kinds: dict[str, dict[str, Any]] = {}
    for name, kind in _pairs("--coefficients", texts).items():
        equation, colon, term = name.partition(":")
        if not colon:
            raise InputError(f"--coefficients takes 'EQUATION: TERM=KIND', but {name!r} names no equation.")
        points = [number_or_text(part) for part in str(kind).split(",")]
        kinds.setdefault(equation.strip(), {})[term.strip()] = kind if points == [kind] else points
    return kinds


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
    return {name.strip(): number_or_text(value.strip()) for name, value in (text.rsplit("=", 1) for text in texts)}
