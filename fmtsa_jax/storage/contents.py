"""A fit as plain data and arrays, and back. These names are the format: change them only with a migration."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.data.grid import Grid
from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.parameters import ParameterTable
from fmtsa_jax.estimation.penalised import Selection
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.models import ModeratedVAR
from fmtsa_jax.results import Fit
from fmtsa_jax.results.fit import Imputation
from fmtsa_jax.results.sample import Observed, Overview, Sample, Spread

Arrays = dict[str, np.ndarray]

# A file can name only these.
MODELS = {"ModeratedVAR": ModeratedVAR}
_ESTIMATES = ("values", "root", "loglik", "n_obs", "took_part")
_SERIES = ("answers", "covariates", "counted")
_GRID = ("lengths", "opens_period", "begins", "scheduled", "occasion", "day", "beep")
_SELECTION = ("selected", "penalty", "effects", "loglik", "ebic")
_SPREAD = ("low", "high", "mean", "sd")
_ATTENDANCE = ("occasions", "answered", "compliance", "usable_pairs", "complete_pairs", "longest_gap")


def take_apart(fit: Fit, with_data: bool) -> tuple[dict[str, Any], Arrays]:
    sample, all_estimates = fit.sample, [fit.estimates, *(one.estimates for one in fit.imputations)]
    manifest = {
        "holds_data": with_data,
        "model": fit.model.plain(),
        "pooled": fit.pooled,
        "people": sample.people.tolist(),
        "variables": sample.variables,
        "moderators": list(map(asdict, sample.moderators)),
        "has_breaks": sample.has_breaks,
        "notes": sample.notes,
        "method_notes": sample.method_notes,
        "rows": fit.model.table.labels,
        "outcomes": [{"status": one.status.tolist(), "message": one.message.tolist()} for one in all_estimates],
    }
    arrays: Arrays = {}

    def put(folder: str, source: Any, names: Iterable[str]) -> None:
        arrays.update(
            {
                f"{folder}/{name}": np.asarray(getattr(source, name))
                for name in names
                if getattr(source, name) is not None
            }
        )

    for number, estimates in enumerate(all_estimates):
        put(_folder(number), estimates, _ESTIMATES)
    if fit.selection is not None:
        put("selection", fit.selection, _SELECTION)
    if with_data:
        series, grid, known = sample.observed
        manifest["dated"], arrays["data/known"] = grid.dated, known
        put("data", series, _SERIES)
        put("grid", grid, _GRID)
        for number, (_, own) in enumerate(fit.imputations, 1):
            put(_folder(number), own, [name for name in _SERIES if getattr(own, name) is not getattr(series, name)])
    else:
        overview = sample.overview
        manifest["fingerprint"] = overview.fingerprint
        put("overview/answers", overview.answers, _SPREAD)
        put("overview/covariates", overview.covariates, _SPREAD)
        put("overview/attendance", overview.attendance, _ATTENDANCE)
    return manifest, arrays


def put_together(manifest: Mapping[str, Any], arrays: Arrays) -> Fit:
    def get(folder: str, names: Iterable[str]) -> Any:
        return {name: arrays[f"{folder}/{name}"] for name in names if f"{folder}/{name}" in arrays}

    people, series = pd.Index(manifest["people"]), None
    source: Observed | Overview
    if manifest["holds_data"]:
        grid = Grid(people, dated=manifest["dated"], **get("grid", _GRID))
        series = Series(begins=grid.begins, people=Ragged(grid.lengths), **get("data", _SERIES))
        source = Observed(series, grid, arrays["data/known"])
    else:
        answers, covariates = (Spread(**get(f"overview/{name}", _SPREAD)) for name in ("answers", "covariates"))
        attendance = pd.DataFrame({"person": people, **get("overview/attendance", _ATTENDANCE)})
        source = Overview(answers, covariates, attendance, manifest["fingerprint"])
    moderators = tuple(Moderator(**{**one, "levels": tuple(one["levels"])}) for one in manifest["moderators"])
    notes = tuple(manifest["notes"]), tuple(manifest["method_notes"])
    sample = Sample(people, tuple(manifest["variables"]), moderators, *notes, manifest["has_breaks"], source)
    model = MODELS[manifest["model"]["name"]](**manifest["model"]["options"]).for_sample(sample)
    if list(map(list, model.table.labels)) != manifest["rows"]:
        raise ValueError("its parameters are not those of its model")

    versions = []
    for number, outcome in enumerate(manifest["outcomes"]):
        estimates = Estimates(
            **get(_folder(number), _ESTIMATES), **{name: np.array(texts, object) for name, texts in outcome.items()}
        )
        versions.append(Imputation(estimates, series and replace(series, **get(_folder(number), _SERIES))))
        _check_shapes(versions[-1], model.table, sample)
    selection = get("selection", _SELECTION)
    return Fit(
        model,
        sample,
        versions[0].estimates,
        manifest["pooled"],
        tuple(versions[1:]),
        Selection(**selection) if selection else None,
    )


def _folder(number: int) -> str:
    return f"imputations/{number}" if number else "estimates"


def _check_shapes(version: Imputation, table: ParameterTable, sample: Sample) -> None:
    """The compiled code trusts these, so a damaged file must not get that far."""
    (estimates, series), people = version, len(sample.people)
    shapes = [(estimates.values, (people, len(table))), (estimates.root, (people, *table.selector.shape))]
    shapes += [(getattr(estimates, name), (people,)) for name in ("loglik", "n_obs", "took_part", "status", "message")]
    if series is not None:
        rows, terms = series.people.counts.sum(), sum(len(one.terms) for one in sample.moderators)
        shapes += [(series.answers, (len(sample.variables), rows)), (series.covariates, (terms, rows))]
        shapes += [(series.begins, (rows,)), (series.counted, (rows,)), (series.people.counts, (people,))]
    if any(array.shape != shape for array, shape in shapes):
        raise ValueError("its arrays do not fit together")
