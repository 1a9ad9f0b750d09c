"""A multilevel fit as plain data and arrays, and back. The records' field names are the format."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from fmtsa_jax.estimation.mixed.population import Population, Shrunken
from fmtsa_jax.estimation.mixed.posterior import Chains
from fmtsa_jax.estimation.mixed.regressions import Regressions
from fmtsa_jax.estimation.model import BOUNDARY, CONVERGED, Failure
from fmtsa_jax.models import DSEM, DSEMFit, MultilevelVAR, MultilevelVARFit
from fmtsa_jax.models.multilevel.dsem import bound
from fmtsa_jax.models.multilevel.dsem.fitting import DsemEstimates, Settings
from fmtsa_jax.models.multilevel.mlvar.products import Scales
from fmtsa_jax.models.multilevel.mlvar.stages import Stages
from fmtsa_jax.results.multilevel import MultilevelFit, Outcome
from fmtsa_jax.results.sample import Sample, Spread
from fmtsa_jax.storage import withholding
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


def take_apart(fit: MultilevelFit, arrays: Arrays, with_data: bool) -> dict[str, Any]:
    options: Any = fit.model
    extra = {}
    if isinstance(fit, DSEMFit):
        options = fit.model.options
        extra = {"settings": fit.settings._asdict(), "predictors": list(map(asdict, fit.model.predictors))}
        arrays.put_record("scales", fit.model.scales)
    arrays.put_record(
        "moderator_spread", fit.moderator_spread if with_data else withholding.spread(fit.sample, fit.moderator_spread)
    )
    arrays.put_record("estimates", fit.estimates)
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
        arrays.record("moderator_spread", Spread, {}),
    )
    fit: MultilevelFit
    if isinstance(options, DSEM):
        model = bound.BoundDSEM(
            options, sample.moderators, codings(manifest["predictors"]), arrays.record("scales", bound.Scales, {})
        )
        fit = DSEMFit(
            model, *shared, arrays.record("estimates", DsemEstimates, _RECORDS), Settings(**manifest["settings"])
        )
    else:
        fit = MultilevelVARFit(options, *shared, arrays.record("estimates", Stages, _RECORDS))
    lost = fit.estimates is None and outcome.status in (CONVERGED, BOUNDARY)
    if list(map(list, fit.model.population_labels)) != manifest["rows"] or lost:
        raise ValueError("its parameters are not those of its model")
    fit.tidy()  # fails if the arrays do not fit together
    return fit
