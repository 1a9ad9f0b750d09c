"""What a fit that is saved without its data loses of the person-level predictors."""

from typing import Any

import numpy as np

from fmtsa_jax.estimation.mixed.population import Shrunken
from fmtsa_jax.models.multilevel.two_level.bound import BoundTwoLevel
from fmtsa_jax.models.multilevel.two_level.fitting import TwoLevelEstimates

# Estimates that the predictors explain this well are the predictors over again.
_EXPLAINED = 0.99


def without_predictors(model: BoundTwoLevel, estimates: Any) -> tuple[TwoLevelEstimates, bool]:
    """People's responses to the population's errors are their predictors rescaled, so they join their own errors.

    Also says whether people's estimates had to go.
    """
    known, people, chains = estimates.predictors, estimates.people, estimates.chains
    design = np.c_[np.ones(known.shape[1]), known.T]
    if people is None:
        values, fixed = chains.people.mean((0, 1)), ~model.pattern.varies
        exposed = bool((np.bincount(model.effect)[fixed] > 1).any())
    else:
        values, exposed = people.values[0], False
        root = np.linalg.qr(np.concatenate([people.root, people.response], 3).mT, mode="r")
        people = Shrunken(people.values, np.asarray(root).mT, np.zeros_like(people.response))
    if np.isfinite(values).all():
        left = (values - design @ np.linalg.lstsq(design, values)[0]).var(0)
        exposed |= bool(((left < (1 - _EXPLAINED) * values.var(0)) & (values.std(0) > 1e-10)).any())
    if exposed:
        people = people and Shrunken(*(np.full_like(part, np.nan) for part in people))
        chains = chains and chains._replace(people=np.full_like(chains.people, np.nan))
    typical = np.broadcast_to(model.scales.predictor_centre, known.shape)
    return estimates._replace(predictors=typical, people=people, chains=chains), exposed
