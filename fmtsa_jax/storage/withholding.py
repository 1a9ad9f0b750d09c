"""What a fit that is saved without its data must lose: every answer, moderator and predictor, in any disguise."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.mixed.population import Shrunken
from fmtsa_jax.models import DSEMFit
from fmtsa_jax.networks.outcome.fit import Validation
from fmtsa_jax.results.sample import Sample, Spread

_RANGE_STEP = 0.5  # in SDs
_GROUP = 5
# Estimates that the predictors explain this well are the predictors over again.
_EXPLAINED = 0.99
_VALUES = re.compile(r"is always \S+(?=,)|is at its (?:floor|ceiling) \(\S+\)|has the value \S+")
_SHIFTS = re.compile(r"(?:raises|lowers)(?= the population's mean)")
_TEXTS = ("notes", "message", "left_out")
_NO_PEOPLE = "People's own estimates were not saved, as they would give away their predictors."


def messages(plain: Any, quoting: bool = False) -> Any:
    """The notes and messages of a manifest quote the value of an item that hardly varies."""
    if isinstance(plain, dict):
        return {key: messages(part, quoting or key in _TEXTS) for key, part in plain.items()}
    if isinstance(plain, list | tuple):
        return [messages(part, quoting) for part in plain]
    return _SHIFTS.sub("shifts", _VALUES.sub("has one value", plain)) if quoting and isinstance(plain, str) else plain


def sample(whole: Sample, weights: Float[np.ndarray, " person"] | None) -> Sample:
    """With `weights`, people are pooled, and only everyone's moderators together are needed."""
    overview, people = whole.overview, len(whole.people)
    covariates = overview.covariates
    if weights is not None and weights.any():
        covariates = Spread(*(field.repeat(people, 1) for field in whole.pooled_spread(weights)))
    answers = Spread(*np.full(np.shape(overview.answers), np.nan))._replace(sd=overview.answers.sd)
    source = overview._replace(answers=answers, covariates=spread(whole, covariates))
    return replace(whole, source=source)


def spread(whole: Sample, exact: Spread) -> Spread:
    """The ends of a continuous moderator's range are somebody's values, and so is the mean of a constant one."""
    low, high, mean, sd = np.where(exact.low < exact.high, exact, np.nan)
    continuous = np.array([one.kind == "continuous" for one in whole.moderators for _ in one.terms], bool)[:, None]
    step = _RANGE_STEP * sd
    low, high = (
        np.where(continuous, mean + sign * step * np.floor(1 + sign * (end - mean) / step - 1e-9), end)
        for sign, end in [(-1, low), (1, high)]
    )
    return Spread(low, high, mean, sd)


def predictors(fit: DSEMFit) -> DSEMFit:
    """People's responses to the population's errors are their predictors rescaled, so they join their own errors."""
    estimates: Any = fit.estimates
    if estimates is None or not len(estimates.predictors):
        return fit
    known, people, chains = estimates.predictors, estimates.people, estimates.chains
    design = np.c_[np.ones(known.shape[1]), known.T]
    if people is None:
        values, fixed = chains.people.mean((0, 1)), ~fit.model.pattern.varies
        exposed = bool((np.bincount(fit.model.effect)[fixed] > 1).any())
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
        fit = replace(fit, sample=replace(fit.sample, notes=(*fit.sample.notes, _NO_PEOPLE)))
    typical = np.broadcast_to(fit.model.scales.predictor_centre, known.shape)
    return replace(fit, estimates=estimates._replace(predictors=typical, people=people, chains=chains))


def validation(found: Validation) -> Validation:
    """Predictions lose their order. In-sample ones are linear in the predictors, so they keep only their ranks and the
    means of neighbouring groups."""
    order, blurred = np.lexsort((found.held_out[0, :, 0], found.outcome)), found.in_sample.copy()
    for column in blurred.T:
        distinct, rank = np.unique(column, return_inverse=True)
        groups = np.array_split(distinct, max(1, len(distinct) // _GROUP))
        column[:] = np.concatenate([np.full(len(group), group.mean()) for group in groups])[rank] + 1e-12 * rank
    return found._replace(outcome=found.outcome[order], in_sample=blurred[order], held_out=found.held_out[:, order])
