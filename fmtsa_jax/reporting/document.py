"""The public `report`: fills a template and writes it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from fmtsa_jax.arguments import checked
from fmtsa_jax.drawing import shapes
from fmtsa_jax.errors import InputError, require_path
from fmtsa_jax.models import CausalFit
from fmtsa_jax.networks import GroupComparison, OutcomeFit
from fmtsa_jax.reporting.multilevel import MultilevelPage
from fmtsa_jax.reporting.networks import NetworkPage
from fmtsa_jax.results import Fit, PanelFit
from fmtsa_jax.results.fit import require_fit
from fmtsa_jax.results.inference import Method
from fmtsa_jax.results.multilevel import MultilevelFit
from fmtsa_jax.writing import replacing, require_writable

# How every report begins.
_HEAD = re.compile(
    rb'<!doctype html>\s*<html lang="en">.{0,200}<title>[^<]*</title>\s*<style>\s*body { font: 15px/1.5 system-ui',
    re.DOTALL,
)


@checked
def report(
    fit: Fit | CausalFit | PanelFit | MultilevelFit | OutcomeFit | GroupComparison,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    people: Sequence[Any] | None = None,
    **intervals: Any,
) -> Path:
    """Writes one self-contained HTML page. It holds estimates and counts, and none of the answers.

    Args:
        people: Who gets a section of their own; by default the first 250, or the first 10 of a causal fit.
        intervals: `ci`, `level`, `draws` and `seed`, as in `fit.tidy`; a causal fit takes the last three.
    """
    check_target(target := require_path("path", path))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["xy"] = lambda points: " ".join(f"{point.real:.1f},{-point.imag:.1f}" for point in points)
    page: Any
    if isinstance(fit, CausalFit):
        from fmtsa_jax.reporting.causal import CausalPage  # not at the top, as networks need no matplotlib

        page = CausalPage(fit, people, intervals)
    elif isinstance(fit, PanelFit):
        from fmtsa_jax.reporting.panel import PanelPage

        page = PanelPage(fit, intervals)
    elif isinstance(fit, OutcomeFit | GroupComparison):
        from fmtsa_jax.reporting.decisions import GroupPage, OutcomePage

        page = OutcomePage(fit, Method.of(intervals).level) if isinstance(fit, OutcomeFit) else GroupPage(fit)
    elif isinstance(fit, MultilevelFit):
        page = MultilevelPage(fit, people, intervals)
    else:
        page = NetworkPage(require_fit(fit), people, intervals)
    with replacing(target) as draft:
        environment.get_template(page.template).stream(title=title or page.title, page=page, shapes=shapes).dump(
            str(draft), encoding="utf-8"
        )
    return target


def check_target(path: Path) -> None:
    """Only an earlier report may be replaced."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report's name must end in .html, unlike {path.name!r}.")
    require_writable(path)
    if path.exists() and path.stat().st_size:
        with path.open("rb") as page:
            if not _HEAD.match(page.read(10_000)):
                raise InputError(
                    f"{path} exists and is not one of our reports, so it was left alone. Choose another name."
                )
