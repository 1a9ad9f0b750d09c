"""A multilevel fit as plain data and arrays, and back. The records' field names are the format."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from fmtsa_jax.estimation.mixed.population import Population, Shrunken
from fmtsa_jax.estimation.mixed.posterior import Chains
from fmtsa_jax.estimation.mixed.regressions import Regressions
from fmtsa_jax.estimation.model import Failure
from fmtsa_jax.models import DSEM, DSEMFit, MultilevelVAR, MultilevelVARFit
from fmtsa_jax.models.multilevel.dsem import bound
from fmtsa_jax.models.multilevel.dsem.fitting import DsemEstimates, Settings
from fmtsa_jax.models.multilevel.mlvar.products import Scales
from fmtsa_jax.models.multilevel.mlvar.stages import Stages
from fmtsa_jax.results.multilevel import MultilevelFit, Outcome
from fmtsa_jax.results.sample import Sample, Spread
from fmtsa_jax.storage.samples import Arrays, codings

# The fields that are records themselves.
_RECORDS = {
    "population": Population,
    "people": Shrunken,
    "chains": Chains,
    "scales": Scales,
    "first": Regressions,
    "second": Regressions,
}


def take_apart(fit: MultilevelFit, arrays: Arrays) -> dict[str, Any]:
    options: Any = fit.model
    extra = {}
    if isinstance(fit, DSEMFit):
        options = fit.model.options
        extra = {"settings": fit.settings._asdict(), "predictors": list(map(asdict, fit.model.predictors))}
        _put(arrays, "scales", fit.model.scales)
    _put(arrays, "moderator_spread", fit.moderator_spread)
    _put(arrays, "estimates", fit.estimates)
    loglik = fit.outcome.loglik
    return extra | {
        "model": {"name": type(options).__name__, "options": asdict(options)},
        "rows": fit.model.population_labels,
        "outcome": fit.outcome._asdict() | {"loglik": loglik if np.isfinite(loglik) else None},
        "left_out": [[person, *failure] for person, failure in fit.left_out.items()],
    }


def put_together(
    manifest: Mapping[str, Any], arrays: Arrays, sample: Sample, options: DSEM | MultilevelVAR
) -> MultilevelFit:
    outcome = Outcome(**manifest["outcome"])
    shared = (
        sample,
        outcome._replace(loglik=np.nan) if outcome.loglik is None else outcome,
        {person: Failure(*failure) for person, *failure in manifest["left_out"]},
        _get(arrays, "moderator_spread", Spread),
    )
    fit: MultilevelFit
    if isinstance(options, DSEM):
        model = bound.BoundDSEM(
            options, sample.moderators, codings(manifest["predictors"]), _get(arrays, "scales", bound.Scales)
        )
        fit = DSEMFit(model, *shared, _get(arrays, "estimates", DsemEstimates), Settings(**manifest["settings"]))
    else:
        fit = MultilevelVARFit(options, *shared, _get(arrays, "estimates", Stages))
    if list(map(list, fit.model.population_labels)) != manifest["rows"] or bool(fit.estimates) == (
        outcome.loglik is None
    ):
        raise ValueError("its parameters are not those of its model")
    try:
        fit.tidy()
    except AttributeError as error:
        raise ValueError("an array is missing") from error
    return fit


def _put(arrays: Arrays, name: str, value: Any) -> None:
    if isinstance(value, tuple):
        for field, part in value._asdict().items():  # type: ignore[attr-defined]
            _put(arrays, f"{name}/{field}", part)
    elif value is not None:
        arrays[name] = np.asarray(value)


def _get(arrays: Arrays, name: str, kind: Any) -> Any:
    if name in arrays or not any(key.startswith(f"{name}/") for key in arrays):
        return arrays.get(name)
    return kind(*(_get(arrays, f"{name}/{field}", _RECORDS.get(field)) for field in kind._fields))
