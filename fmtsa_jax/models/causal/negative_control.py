"""Whether the next occasion's exposure seems to act on the outcome, which it cannot.

It does so if a lasting common cause was left out, but also if the exposure reacts to the outcome, which the model
allows. An exposure further ahead, given all in between, would be free of that reaction, but has next to no power.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fmtsa_jax.models.causal import drift
from fmtsa_jax.models.causal.equations import Equation, Term
from fmtsa_jax.models.causal.fitting import PersonFit, refit_outcome
from fmtsa_jax.models.causal.options import CausalOptions


def estimates(model: CausalOptions, exposure: int, people: Sequence[PersonFit]) -> Float[np.ndarray, "person 2"]:
    """The future exposure's coefficient and its SE, under each person's own kinds; NaN where it cannot be fitted."""
    equation, series = _with_future(model, exposure), drift.unreacting(model, exposure, [one.person for one in people])
    fits = refit_outcome(equation, [one._replace(person=own) for one, own in zip(people, series, strict=True)])
    return np.array([[np.nan] * 2 if fit.paths is None else fit.paths[:, len(equation.terms) - 1, 0] for fit in fits])


def _with_future(model: CausalOptions, exposure: int) -> Equation:
    """The outcome's equation, then the next occasion's confounders, then its exposure."""
    equation = model.equations[0]
    confounders = [
        Term(f"{name}[+1]", ((variable, -1),))
        for name, (variable, lag) in model.visible.items()
        if lag == 0 and name not in model.drifts
    ]
    return equation._replace(
        terms=(*equation.terms, *confounders, Term(f"{model.exposures[exposure]}[+1]", ((exposure, -1),))),
        adjusting=(*equation.adjusting, *range(len(equation.terms), len(equation.terms) + len(confounders))),
    )
