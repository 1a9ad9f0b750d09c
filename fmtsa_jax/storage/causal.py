"""A causal fit as plain data and arrays, and back. These names are the format: change them only with a migration."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from fmtsa_jax.estimation.drifting.design import Structure
from fmtsa_jax.models import CausalFit, CausalModel
from fmtsa_jax.models.causal.fitting import EquationFit, Person
from fmtsa_jax.results.sample import Sample
from fmtsa_jax.storage.samples import Arrays, check_shapes

_NUMBERS = ("paths", "variances", "points", "roots")
_ROWS = ("position", "occasions")


def take_apart(fit: CausalFit, arrays: Arrays, with_data: bool) -> dict[str, Any]:
    for who, (person, own) in enumerate(zip(fit.series, fit.fits, strict=True)):
        arrays.put(f"estimates/{who}", person, _ROWS)
        for which, one in enumerate(own):
            arrays.put(f"estimates/{who}/{which}", one, _NUMBERS)
    arrays.update({f"imputations/{who}": values for who, values in enumerate(fit.completed) if with_data})
    return {
        "model": {
            "name": "CausalModel",
            "options": {field.name: getattr(fit.model, field.name) for field in fields(fit.model)},
        },
        "rows": [equation.names for equation in fit.model.equations],
        "outcomes": [
            [
                {
                    "status": one.status,
                    "message": one.message,
                    "n_obs": one.n_obs,
                    "loglik": None if np.isnan(one.loglik) else one.loglik,
                    "walks": sorted(one.structure.walks),
                    "changes": sorted(one.structure.changes),
                }
                for one in own
            ]
            for own in fit.fits
        ],
    }


def put_together(manifest: Mapping[str, Any], arrays: Arrays, sample: Sample, model: CausalModel) -> CausalFit:
    people, fits = [], []
    if [equation.names for equation in model.equations] != manifest["rows"]:
        raise ValueError("its terms are not those of its model")
    for who, outcomes in zip(range(len(sample.people)), manifest["outcomes"], strict=True):
        rows = arrays.within(f"estimates/{who}", _ROWS)
        shape = len(sample.variables), len(rows["position"])
        people.append(Person(Person.of(sample, who).values if sample.has_data else np.full(shape, np.nan), **rows))
        fits.append(
            tuple(
                _equation(one, arrays.within(f"estimates/{who}/{which}", _NUMBERS))
                for which, one in enumerate(outcomes)
            )
        )
        check_shapes([(people[-1].values, shape), (people[-1].occasions, shape[1:])])
        check_shapes(
            (one.paths, (2, len(names), shape[1]))
            for one, names in zip(fits[-1], manifest["rows"], strict=True)
            if one.paths is not None
        )
    completed = arrays.within("imputations", map(str, range(len(people))))
    return CausalFit(model, sample, tuple(people), tuple(fits), tuple(completed.values()))


def _equation(outcome: Mapping[str, Any], numbers: Any) -> EquationFit:
    structure = Structure(frozenset(outcome["walks"]), frozenset((term, row) for term, row in outcome["changes"]))
    loglik = np.nan if outcome["loglik"] is None else outcome["loglik"]
    return EquationFit(outcome["status"], outcome["message"], outcome["n_obs"], loglik, structure, **numbers)
