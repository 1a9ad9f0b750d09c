"""The chi-square test against the saturated model, and the fit indices that lavaan reports, by its conventions."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from fmtsa_jax.engine.panel import Waves
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.models.panel.data import by_person
from fmtsa_jax.models.panel.derived import within_variances

if TYPE_CHECKING:
    from fmtsa_jax.models.panel.cross_lagged import BoundRICLPM

# Patterns times columns cubed, summed over the EM steps: about ten seconds.
_MOST_WORK = 1e10
_MOST_STEPS = 5000


class Moments(NamedTuple):
    mean: Float[np.ndarray, "column"]
    cov: Float[np.ndarray, "column column"]
    loglik: float


def of_fit(model: "BoundRICLPM", series: Series, estimates: Estimates) -> dict[str, float]:
    """Covariates count as given. The baseline model has free means and variances, and nothing else."""
    answers, covariates, group = by_person(series, model.structure)
    people, terms = len(group), len(covariates)
    everyone = np.c_[answers.transpose(1, 2, 0).reshape(people, -1), covariates[..., 0].T]
    best = baseline = free = baseline_df = srmr = 0.0
    with np.errstate(all="ignore"):
        for number, waves in enumerate(model.waves(estimates.values[0])):
            rows = everyone[group == number]
            counts = (~np.isnan(rows)).sum(0)
            used, size = counts > 0, int((counts > 0).sum()) - terms
            observed, given = saturated(rows[:, used]), saturated(rows[:, rows.shape[1] - terms :])
            best += observed.loglik - given.loglik
            baseline -= (counts[used] * (np.log(2 * math.pi * np.nanvar(rows[:, used], 0)) + 1))[:size].sum() / 2
            free, baseline_df = (
                free + size * (size + 3) / 2 + size * terms,
                baseline_df + size * (size - 1) / 2 + size * terms,
            )
            mean, cov = _implied(waves, given)
            sd = np.sqrt(observed.cov.diagonal())
            residuals = ((observed.cov - cov[np.ix_(used, used)]) / np.outer(sd, sd))[np.tril_indices(len(sd))]
            srmr += np.sqrt(np.mean(np.append(residuals, (observed.mean - mean[used]) / sd) ** 2)) * len(rows) / people
        chisq, df = np.maximum(2 * (best - estimates.loglik[0]), 0), np.float64(free - len(model.table.leaders))
        excess, baseline_chisq = np.maximum(chisq - df, 0), 2 * (best - baseline)
        # Where even no misfit would make so small a chi-square too likely, the limit is zero.
        limits = (
            0 if special.chdtr(df, chisq) < share else special.chndtrinc(chisq, df, share) for share in (0.95, 0.05)
        )
        rmsea = (
            np.sqrt(np.array([excess, *limits]) * len(model.structure.groups) / (df * people))
            if df
            else np.zeros(3) * chisq
        )
        return {
            "chisq": chisq,
            "df": int(df),
            "p": special.chdtrc(df, chisq) if df else np.nan,
            "cfi": 1 - excess / np.maximum(np.maximum(excess, baseline_chisq - baseline_df), 1e-12),
            "tli": 1 - (chisq / df - 1 if df else 0 * chisq) / (baseline_chisq / baseline_df - 1),
            **dict(zip(("rmsea", "rmsea_lower", "rmsea_upper"), rmsea, strict=True)),
            "srmr": srmr,
        }


def saturated(rows: Float[np.ndarray, "person column"]) -> Moments:
    """Unrestricted means and covariances by EM; NaN if there are too few people for them, or it would take too long."""
    (people, size), known = rows.shape, ~np.isnan(rows)
    centre, scale = np.nanmean(rows, 0), np.nanstd(rows, 0)
    undefined = Moments(centre, np.full((size, size), np.nan), np.nan)
    if not size or people <= size or not (scale > 0).all():
        return undefined if size else undefined._replace(loglik=0)
    masks, pattern = (
        (known[:1], np.zeros(people, int)) if known.all() else np.unique(known, axis=0, return_inverse=True)
    )
    steps = int(min(_MOST_STEPS, _MOST_WORK / (len(masks) * size**3)))
    if steps < 20 and not known.all():
        return undefined
    patterns, data = Ragged(np.bincount(pattern)), np.c_[np.nan_to_num((rows - centre) / scale), np.ones(people)]
    products, both = patterns.gram(data[np.argsort(pattern)].T), masks[:, None] & masks[..., None]
    mean, cov, last = np.zeros(size), products[0, :-1, :-1] / people if known.all() else np.eye(size), -np.inf
    for _ in range(max(steps, 1)):
        if np.linalg.eigvalsh(cov)[0] < 1e-10:
            break
        own = np.where(both, cov, np.eye(size))
        precision, deviation = np.linalg.inv(own) * both, np.c_[np.eye(size), -mean]
        squares = deviation @ products @ deviation.T
        loglik = -(patterns.counts @ np.linalg.slogdet(own)[1] + (precision * squares).sum()) / 2
        if loglik - last < 1e-9 or known.all():
            constant = known.sum(0) @ (np.log(scale) + math.log(2 * math.pi) / 2)
            return Moments(centre + scale * mean, cov * np.outer(scale, scale), loglik - constant)
        gain, last = cov @ precision, loglik
        shift = (gain @ deviation @ products[..., -1:]).sum(0)[:, 0] / people
        spread = gain @ squares @ gain.mT + patterns.counts[:, None, None] * (cov - gain @ cov)
        mean, cov = mean + shift, (spread + spread.mT).sum(0) / (2 * people) - np.outer(shift, shift)
    return undefined


def _implied(waves: Waves, covariates: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Of the answers, wave by wave, and then the covariates."""
    (length, items), effect = waves.mean.shape, np.tile(waves.effect, (len(waves.mean), 1))
    within = np.zeros((length, items, length, items))
    for time, cov in enumerate(within_variances(waves)):
        within[time, :, :time] = np.tensordot(waves.lag[time], within[time - 1, :, :time], 1)
        within[:time, :, time], within[time, :, time] = within[time, :, :time].transpose(1, 2, 0), cov
    own, across = (within + waves.between[:, None]).reshape(length * items, -1), effect @ covariates.cov
    return np.append(waves.mean.ravel() + effect @ covariates.mean, covariates.mean), np.block(
        [[own + across @ effect.T, across], [across.T, covariates.cov]]
    )
