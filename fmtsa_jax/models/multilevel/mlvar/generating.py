"""From mlVAR's estimates to the population that they describe, in a DSEM's terms."""

import numpy as np
import pandas as pd

from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.labels import Label
from fmtsa_jax.models.multilevel.mlvar.bound import BoundMLVAR
from fmtsa_jax.models.series import links
from fmtsa_jax.results import tables


def from_table(model: BoundMLVAR, table: pd.DataFrame) -> dict[str, float]:
    """Random lagged effects become independent, and everyone gets the population's innovations."""
    if model.options.moderators or model.options.predictors:
        raise InputError(
            "With moderators or predictors, mlVAR's estimates cannot generate data, as they act on intercepts. Give "
            "a DSEM's parameters by name, or fit a DSEM."
        )
    spelled, names = {label.name.casefold(): label.name for label in model.labels}, model.variables
    given = {spelled.get(name.casefold(), name): value for name, value in tables.named_estimates(table).items()}
    if absent := [label.name for label in model.equations[0][0] if label.name not in given]:
        raise InputError(f"The table has no value of {absent[0]!r}; it should look like this model's fit.tidy().")

    def vector(block: str) -> np.ndarray:
        return np.array(
            [given.get(Label(block, name, name if block == "innovation" else None).name, 0) for name in names]
        )

    def square(block: str) -> np.ndarray:
        return np.array([[given.get(Label(block, to, of).name, 0) for of in names] for to in names])

    unit = np.eye(len(names))
    within, between = (
        np.linalg.inv(unit - square(block) - square(block).T) for block in ("contemporaneous", "between_partial")
    )
    shocks, spread = np.sqrt(vector("innovation") / within.diagonal()), np.sqrt(between.diagonal())
    innovations = links.approximate_values("log", (within * shocks * shocks[:, None])[None])[0]
    means = np.linalg.lstsq(unit - square("person_mean"), vector("intercept"))[0]
    named = {
        name: value
        for name, value in given.items()
        if name in {label.name for label in model.labels if label.block in ("lag", "sd_lag")}
    }
    for to, name in enumerate(names):
        named |= {f"mean({name})": means[to], f"sd(mean({name}))": vector("sd_intercept")[to] * spread[to]}
        named |= {f"{name} <-> {other}": innovations[to, of] for of, other in enumerate(names[: to + 1])}
        named |= {
            f"between_correlation(mean({name}), mean({other}))": between[to, of] / spread[to] / spread[of]
            for of, other in enumerate(names[:to])
        }
    return named
