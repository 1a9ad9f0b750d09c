"""An outcome model's fit as plain data and arrays, and back. The records' field names are the format."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from fmtsa_jax.networks import OutcomeFit, OutcomeModel
from fmtsa_jax.networks.outcome.fit import Validation
from fmtsa_jax.networks.outcome.pipeline import Pipeline, Regression
from fmtsa_jax.storage import withholding
from fmtsa_jax.storage.samples import Arrays, check_shapes, codings


def take_apart(fit: OutcomeFit, arrays: Arrays, with_data: bool) -> dict[str, Any]:
    found, people = fit.validation, fit.people.tolist()
    if not with_data:
        found, people = withholding.validation(found), [None] * len(people)
    arrays.put_record("prediction/pipeline", fit.pipeline)
    arrays.put_record("prediction/validation", found)
    options = {field.name: getattr(fit.model, field.name) for field in fields(fit.model) if field.name != "network"}
    own = {"names": fit.names, "people": people, "event": fit.event, "notes": fit.notes}
    return {"prediction": {"options": options, "codings": list(map(asdict, fit.codings)), **own}}


def put_together(plain: Mapping[str, Any], arrays: Arrays, network: Any) -> OutcomeFit:
    model = OutcomeModel(network=network and getattr(network.model, "options", network.model), **plain["options"])
    pipeline = arrays.record("prediction/pipeline", Pipeline, {"regressions": Regression})
    validation = arrays.record("prediction/validation", Validation, {})
    check_shapes([(pipeline.centre, (len(plain["names"]),)), (validation.outcome, (len(plain["people"]),))])
    labels = codings(plain["codings"]), plain["names"], pd.Index(plain["people"]), plain["event"], tuple(plain["notes"])
    return OutcomeFit(model, network, *labels, pipeline, validation)
