"""From a fit to text and files. Each function returns what to print."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import fmtsa_jax as fm
from fmtsa_jax.cli import files
from fmtsa_jax.cli.flags import as_flags
from fmtsa_jax.text import Summary
from fmtsa_jax.writing import replacing

RESULTS = ("estimates.csv", "fits.csv")
FINDINGS, REPORT = "findings.csv", "report.html"


def deliver(fitted: Any, folder: Path | None, with_report: bool, intervals: dict[str, Any]) -> str:
    text = in_flags(fitted.summary(**intervals))
    if folder is None:
        return text
    tables = dict(zip(RESULTS, [fitted.tidy(**intervals), fitted.glance()], strict=True))
    if hasattr(fitted, "findings"):
        tables[FINDINGS] = fitted.findings(intervals.get("level", 0.95))
    text += write(folder, tuple(tables), list(tables.values()))
    return text + report(fitted, folder, intervals) if with_report else text


def report(fitted: Any, folder: Path, intervals: dict[str, Any]) -> str:
    return f"\nThe report is {fm.report(fitted, folder / REPORT, **intervals)}"


def figure(drawn: Any, path: Path) -> str:
    with replacing(path) as draft:
        drawn.savefig(draft, dpi=150)
    return f"\nThe figure is {path}"


def save(fitted: Any, arguments: Namespace) -> str:
    if arguments.save is None:
        return ""
    fm.save(fitted, arguments.save, data=not arguments.no_data)
    return (
        f"\nSaved the fit to {arguments.save}, {'without' if arguments.no_data else 'WITH'} the participants' answers."
    )


def in_flags(summary: Summary) -> str:
    return Summary.of(as_flags(block) if isinstance(block, str) else block for block in summary.blocks)


def write(folder: Path, names: tuple[str, ...], tables: list[Any]) -> str:
    for name, table in zip(names, tables, strict=True):
        files.write_table(table, folder / name)
    return f"\n\nWrote {' and '.join(filter(None, [', '.join(names[:-1]), names[-1]]))} to {folder}"
