"""The chi-square test against the saturated model, and the fit indices that lavaan reports, by its conventions."""

import math

import numpy as np
from jaxtyping import Float
from scipy import special

from fmtsa_jax.engine.panel import Waves
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.models.panel.bound import BoundPanel
from fmtsa_jax.models.panel.data import by_person
from fmtsa_jax.models.panel.derived import within_variances
from fmtsa_jax.models.panel.saturated import Moments, saturated


@np.errstate(all="ignore")
def of_fits(model: BoundPanel, series: Series, estimates: Estimates) -> dict[str, Float[np.ndarray, " panel"]]:
    """Covariates count as given. The baseline model has free means and variances, and nothing else."""
    answers, covariates, group = by_person(series, model.structure)
    people, terms = model.people(series).counts, len(covariates)
    everyone = np.concatenate([answers.transpose(2, 0, 1).reshape(-1, len(group)), covariates[..., 0]])
    best, baseline, free, baseline_df, srmr = np.zeros((5, len(people)))
    for number, waves in enumerate(model.waves(estimates.values.T)):
        members, panels = Ragged(people).where(group == number)
        used = np.flatnonzero(~np.isnan(everyone[:, members]).all(1))
        values, size = everyone[np.ix_(used, members)], len(used) - terms
        observed, given = saturated(values, panels), saturated(values[size:], panels) if terms else None
        best += observed.loglik - (given.loglik if given else 0)
        variance = panels.moments(values[:size])[1] ** 2
        baseline -= (panels.total(~np.isnan(values[:size])) * (np.log(2 * math.pi * variance) + 1)).sum(0) / 2
        free += size * (size + 3) / 2 + size * terms
        baseline_df += size * (size - 1) / 2 + size * terms
        mean, cov = _implied(waves, observed.mean[:, size:], observed.cov[:, size:, size:])
        srmr += _srmr(observed, mean[:, used], cov[:, used[:, None], used]) * panels.counts / people
    chisq, df = np.maximum(2 * (best - estimates.loglik), 0), free - len(model.table.leaders)
    excess, baseline_chisq, tested = np.maximum(chisq - df, 0), 2 * (best - baseline), np.where(df > 0, df, np.inf)
    # Where even no misfit would make so small a chi-square too likely, the limit is zero.
    limits = (
        np.where((special.chdtr(df, chisq) < share) | (df == 0), 0, special.chndtrinc(chisq, df, share))
        for share in (0.95, 0.05)
    )
    rmsea = np.sqrt(np.array([excess, *limits]) * len(model.structure.groups) / (tested * people))
    return {
        "chisq": chisq,
        "df": df.astype(int),
        "p": np.where(df > 0, special.chdtrc(df, chisq), np.nan),
        "cfi": 1 - excess / np.maximum(np.maximum(excess, baseline_chisq - baseline_df), 1e-6),
        "tli": 1 - (chisq - df) / tested / (baseline_chisq / baseline_df - 1),
        **dict(zip(("rmsea", "rmsea_lower", "rmsea_upper"), rmsea, strict=True)),
        "srmr": srmr,
    }


def _srmr(observed: Moments, mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
    sd, (to, of) = np.sqrt(observed.cov.diagonal(axis1=1, axis2=2)), np.tril_indices(mean.shape[1])
    residuals = np.c_[(observed.cov - cov)[:, to, of] / (sd[:, to] * sd[:, of]), (observed.mean - mean) / sd]
    return np.sqrt((residuals**2).mean(1))


def _implied(waves: Waves, covariate_mean: np.ndarray, covariate_cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each panel's moments of the answers, wave by wave, and then of the covariates."""
    length, items, panels = waves.mean.shape
    within = np.zeros((length, items, length, items, panels))
    for time, cov in enumerate(within_variances(waves)):
        within[time, :, :time] = np.einsum("ijp,jskp->iskp", waves.lag[time], within[time - 1, :, :time])
        within[:time, :, time], within[time, :, time] = within[time, :, :time].transpose(1, 2, 0, 3), cov
    own = (within + waves.between[:, None]).reshape(length * items, -1, panels).T
    effect = np.tile(waves.effect.T.mT, (length, 1))
    across, mean = effect @ covariate_cov, waves.mean.reshape(-1, panels).T + np.vecdot(effect, covariate_mean[:, None])
    return np.c_[mean, covariate_mean], np.block([[own + across @ effect.mT, across], [across.mT, covariate_cov]])
