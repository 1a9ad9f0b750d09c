"""Rubin's rules. The first axis runs over imputations; one whose estimate is NaN is left out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from fmtsa_jax.estimation import wald
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.parameters import ParameterTable
from fmtsa_jax.estimation.statuses import CONVERGED

LEAST_SHARE = 0.8


class Combined(NamedTuple):
    """`riv` is the relative increase in variance, and `fmi` the fraction of missing information."""

    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray
    riv: np.ndarray
    fmi: np.ndarray


class JointTest(NamedTuple):
    statistic: np.ndarray
    df: int
    df_denominator: np.ndarray
    p: np.ndarray


@np.errstate(all="ignore")
def combine(
    values: Float[np.ndarray, "imputation ..."], errors: Float[np.ndarray, "imputation ..."], df_complete: Any = None
) -> Combined:
    """With `df_complete`, the degrees of freedom are Barnard and Rubin's."""
    used = np.isfinite(values)
    count = np.where(used.mean(0) >= LEAST_SHARE, used.sum(0), np.nan)
    estimate = np.where(used, values, 0).sum(0) / count
    within = np.where(used, errors**2, 0).sum(0) / count
    riv = (1 + 1 / count) * np.where(used, (values - estimate) ** 2, 0).sum(0) / (count - 1) / within
    share = riv / (1 + riv)
    inverse_df = share**2 / (count - 1)
    if df_complete is not None:
        inverse_df = inverse_df + 1 / ((1 - share) * _adjusted(df_complete))
    df = 1 / inverse_df
    return Combined(estimate, np.sqrt(within * (1 + riv)), df, riv, (riv + 2 / (df + 3)) / (riv + 1))


@np.errstate(all="ignore")
def joint_test(
    values: Float[np.ndarray, "imputation ... k"], cov: Float[np.ndarray, "imputation ... k k"], df_complete: Any = None
) -> JointTest:
    """The D1 test of all k values being zero (Li, Raghunathan and Rubin), with Reiter's small-sample df."""
    k, (mean, within, riv, count) = values.shape[-1], _jointly(values, cov)
    statistic, t = wald.statistic(mean, within) / (k * (1 + riv)), k * (count - 1)
    df = np.where(t > 4, 4 + (t - 4) * (1 + (1 - 2 / t) / riv) ** 2, t * (1 + 1 / k) * (1 + 1 / riv) ** 2 / 2)
    if df_complete is not None:
        a = riv * t / (t - 2)
        c1, c2 = (_adjusted(df_complete) - times * (1 + a) for times in (2, 4))
        inner = (
            c1 / ((1 + a) ** 2 * c2)
            + 8 * c1 / ((1 + a) * c2**2)
            + 4 / ((1 + a) * c2)
            + 4 / (c1 * c2)
            + 16 * c1 / c2**3
            + 8 / c2**2
        )
        df = np.where(t > 4, 4 + 1 / (1 / c2 + a**2 / (t - 4) * inner), df)
    return JointTest(statistic, k, df, _tail(statistic, k, df))


def combine_deviates(deviates: Float[np.ndarray, "imputation ..."]) -> np.ndarray:
    """Signed normal deviates are estimates whose standard error is 1."""
    if len(deviates) == 1:
        return deviates[0]
    combined = combine(deviates, np.ones_like(deviates))
    return combined.estimate / combined.se


@np.errstate(all="ignore")
def combine_p(p: Float[np.ndarray, "imputation ..."], values: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Any test of k `values` being zero. The mean of its chi-squares is freed of their scatter, as in D1."""
    k, (*_, riv, count) = values.shape[-1], _jointly(values, cov)
    mean = combine(special.chdtri(k, np.maximum(p, 1e-300)), np.ones_like(p)).estimate
    statistic = np.maximum(mean / k - riv * (count - 1) / (count + 1), 0) / (1 + riv)
    return _tail(statistic, k, joint_test(values, cov).df_denominator)


@np.errstate(all="ignore")
def combine_estimates(table: ParameterTable, imputations: Sequence[Estimates]) -> Estimates:
    """Mean estimates and log-likelihoods, and the total covariance. Too many failed imputations fail the person."""
    values, loglik, status, message = (
        np.stack([getattr(one, name) for one in imputations]) for name in ("values", "loglik", "status", "message")
    )
    used, everyone = np.isfinite(loglik), np.arange(loglik.shape[1])
    count, enough = used.sum(0), used.mean(0) >= LEAST_SHARE
    result = Estimates.blank(table, imputations[0].n_obs)
    result.took_part[:] = imputations[0].took_part
    result.values[enough] = np.where(table.source < 0, table.fixed, np.nansum(values, 0) / count[:, None])[enough]
    result.loglik[enough] = (np.nansum(loglik, 0) / count)[enough]
    between = np.nan_to_num(values - result.values) * np.sqrt((1 + 1 / count) / (count - 1))[:, None]
    triangle = between.transpose(1, 0, 2)[enough][..., table.leaders]
    for one in imputations:  # the root of a sum of covariances, without forming them
        part = np.nan_to_num(one.root[enough][:, table.leaders].mT) / np.sqrt(count[enough])[:, None, None]
        triangle = np.linalg.qr(np.concatenate([triangle, part], 1), mode="r")
    result.root[enough] = table.selector @ triangle.mT
    telling = np.where(enough, (used & (status != CONVERGED)).argmax(0), used.argmin(0))
    telling = np.where(enough & ~used[telling, everyone], used.argmax(0), telling)
    result.status[:], result.message[:] = status[telling, everyone], message[telling, everyone]
    for person in np.flatnonzero((count > 0) & (count < len(used))):
        lost = f"{len(used) - count[person]} of {len(used)} imputations could not be fitted."
        result.message[person] = f"{lost} {result.message[person]}".strip()
    return result


def _jointly(values: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean, the mean covariance, the average relative increase in variance, and the imputations used."""
    used = np.isfinite(values).all(-1)
    count = np.where(used.mean(0) >= LEAST_SHARE, used.sum(0), np.nan)
    mean = np.where(used[..., None], values, 0).sum(0) / count[..., None]
    within = np.where(used[..., None, None], cov, 0).sum(0) / count[..., None, None]
    scatter = np.where(used, wald.statistic(values - mean, within), 0).sum(0)
    return mean, within, (1 + 1 / count) * scatter / (count - 1) / values.shape[-1], count


def _tail(statistic: np.ndarray, k: int, df: np.ndarray) -> np.ndarray:
    return np.where(df > 1e9, special.chdtrc(k, k * statistic), special.fdtrc(k, df, statistic))


def _adjusted(df_complete: Any) -> Any:
    return df_complete * (df_complete + 1) / (df_complete + 3)
