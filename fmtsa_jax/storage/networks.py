"""A network fit as plain data and arrays, and back. These names are the format: change them only with a migration."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fmtsa_jax.errors import warn
from fmtsa_jax.estimation.calibration.errors import Errors
from fmtsa_jax.estimation.calibration.running import Calibration
from fmtsa_jax.estimation.calibration.slopes import Tests
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.parameters import ParameterTable
from fmtsa_jax.estimation.penalised import Selection
from fmtsa_jax.models.series_model import SeriesModel
from fmtsa_jax.results import Fit
from fmtsa_jax.results.calibrated import TEXTBOOK, Kept
from fmtsa_jax.results.fit import Imputation
from fmtsa_jax.results.sample import Sample
from fmtsa_jax.storage.samples import SERIES, Arrays, check_series, check_shapes

_ESTIMATES = ("values", "root", "loglik", "n_obs", "took_part")
_SELECTION = ("selected", "penalty", "effects", "loglik", "ebic")


def take_apart(fit: Fit, arrays: Arrays, with_data: bool) -> dict[str, Any]:
    all_estimates = [fit.estimates, *(one.estimates for one in fit.imputations)]
    if not with_data and fit.calibrated.available:
        arrays.put_record("calibrated", Kept(fit.calibrated.calibration, fit.calibrated.detrended))
    if fit.selection is not None:
        arrays.put("selection", fit.selection, _SELECTION)
    for number, (_, own) in enumerate(fit.imputations if with_data else (), 1):
        arrays.put(
            _folder(number),
            own,
            [name for name in SERIES if getattr(own, name) is not getattr(fit.sample.series, name)],
        )
    return {
        "model": fit.model.plain(),
        "pooled": fit.pooled,
        "rows": fit.model.table.labels,
        "outcomes": [put_estimates(arrays, _folder(number), one) for number, one in enumerate(all_estimates)],
    }


def put_together(manifest: Mapping[str, Any], arrays: Arrays, sample: Sample, options: SeriesModel) -> Fit:
    model, people = options.bind_sample(sample)[0], len(sample.people)
    check_rows(manifest, model.table)
    versions = []
    for number, outcome in enumerate(manifest["outcomes"]):
        estimates, series = get_estimates(arrays, _folder(number), outcome, model.table, people), None
        if sample.has_data:
            check_series(series := replace(sample.series, **arrays.within(_folder(number), SERIES)), sample)
        versions.append(Imputation(estimates, series))
    selection = arrays.within("selection", _SELECTION)
    kept = arrays.record("calibrated", Kept, {"calibration": Calibration, "errors": Errors, "tests": Tests})
    if kept is None and not sample.has_data:
        warn(TEXTBOOK)
    return Fit(
        model,
        sample,
        versions[0].estimates,
        manifest["pooled"],
        tuple(versions[1:]),
        Selection(**selection) if selection else None,
        kept,
    )


def put_estimates(arrays: Arrays, folder: str, estimates: Estimates) -> dict[str, list[str]]:
    """Returns the part that is text."""
    arrays.put(folder, estimates, _ESTIMATES)
    return {"status": estimates.status.tolist(), "message": estimates.message.tolist()}


def get_estimates(
    arrays: Arrays, folder: str, outcome: Mapping[str, Any], table: ParameterTable, people: int
) -> Estimates:
    texts: Any = {name: np.array(values, object) for name, values in outcome.items()}
    estimates = Estimates(**arrays.within(folder, _ESTIMATES), **texts)
    check_shapes([(estimates.values, (people, len(table))), (estimates.root, (people, *table.selector.shape))])
    check_shapes(
        (getattr(estimates, name), (people,)) for name in ("loglik", "n_obs", "took_part", "status", "message")
    )
    return estimates


def check_rows(manifest: Mapping[str, Any], table: ParameterTable) -> None:
    if list(map(list, table.labels)) != manifest["rows"]:
        raise ValueError("its parameters are not those of its model")


def _folder(number: int) -> str:
    return f"imputations/{number}" if number else "estimates"
