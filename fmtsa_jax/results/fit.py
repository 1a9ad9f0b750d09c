"""The public `Fit`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fmtsa_jax.errors import FitWarning, InputError, listing, require_choice
from fmtsa_jax.estimation import wald
from fmtsa_jax.estimation.delta import delta_method
from fmtsa_jax.estimation.estimates import Estimates, standard_errors
from fmtsa_jax.estimation.model import CONVERGED, Model
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.estimation.pooled import fit_pooled
from fmtsa_jax.estimation.separate import fit_separately
from fmtsa_jax.results import summary, tables
from fmtsa_jax.results.sample import Sample, Spread, pooled_spread
from fmtsa_jax.text import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. Where a person's fit failed, their numbers are missing and `glance` says why."""

    model: Model
    sample: Sample
    estimates: Estimates
    pooled: bool

    def __post_init__(self) -> None:
        self.estimates.freeze()

    @classmethod
    def estimate(cls, model: Model, sample: Sample, *, pooled: bool, progress: bool) -> Self:
        if len(model.table.leaders) <= pooled * model.table.personal[model.table.leaders].sum():
            raise InputError("The model has no free parameter to estimate.")
        fit = cls(model, sample, (fit_pooled if pooled else fit_separately)(model, sample.series, progress), pooled)
        if (fit.estimates.status != CONVERGED).any():
            warnings.warn(fit._warning(), FitWarning, stacklevel=3)
        return fit

    def tidy(self, ci: str = "wald", level: float = 0.95) -> pd.DataFrame:
        """A row per person and parameter. Rows with a moderator are its slopes; the others hold at moderator 0."""
        require_choice("ci", ci, ["wald"])
        table, values = self.model.table, self.estimates.values
        errors = standard_errors(self.estimates.root)
        numbers = {
            "estimate": values,
            "se": errors,
            **wald.limits(values, errors, level),
            "p": wald.p_values(values, errors),
        }
        return self._long_table(table.labels, numbers, table.personal)

    def glance(self) -> pd.DataFrame:
        """A row per fit: its status, the reason for any failure, and its likelihood."""
        estimates, table = self.estimates, self.model.table
        codes, loglik, n_obs = np.arange(len(self.sample.people)), estimates.loglik, estimates.n_obs
        n_params, sources = np.full(len(codes), len(table.leaders)), codes
        if self.pooled:
            members, left_out = np.flatnonzero(estimates.took_part), np.flatnonzero(~estimates.took_part)
            joint = len(table.leaders) + table.personal[table.leaders].sum() * (len(members) - 1)
            sources = np.append(members[:1], left_out)
            codes = np.where(estimates.took_part[sources], -1, sources)
            loglik, n_obs, n_params = (
                np.where(codes < 0, whole, parts[sources])
                for whole, parts in [(loglik[members].sum(), loglik), (n_obs[members].sum(), n_obs), (joint, n_params)]
            )
        return pd.DataFrame(
            {
                "person": tables.person_column(self.sample.people, codes),
                "status": estimates.status[sources],
                "message": estimates.message[sources],
                "loglik": loglik,
                "n_params": n_params,
                "n_obs": n_obs,
                "aic": 2 * n_params - 2 * loglik,
                "bic": np.log(np.maximum(n_obs, 1)) * n_params - 2 * loglik,
            }
        )

    def at(self, values: Mapping[str, Any] | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Means, lagged effects and innovation (co)variances at these moderator values, with intervals.

        A moderator that is left out stands at each person's mean. `extrapolated` marks people whose data do not reach
        a value. A covariance that would be indefinite, and the mean of an unstable process, are missing.
        """
        return self.at_covariates(self.sample.covariates_at({} if values is None else values, self.spread), level)

    def summary(self) -> Summary:
        return summary.of_fit(self)

    def __repr__(self) -> str:
        return f"<Fit: {self.model.description} {summary.outcome(self)}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def spread(self) -> Spread:
        spread = self.sample.spread
        return pooled_spread(spread, self.estimates.n_obs * self.estimates.took_part) if self.pooled else spread

    def at_covariates(self, covariates: Float[np.ndarray, "term person"], level: float = 0.95) -> pd.DataFrame:
        labels, spread = self.model.derived_labels(), self.spread
        values, errors = delta_method(
            lambda reported, people: self.model.derived(reported, covariates[:, people]), len(labels), self.estimates
        )
        slack = 1e-9 * (spread.high - spread.low)
        outside = ((covariates < spread.low - slack) | (covariates > spread.high + slack)).any(0)
        numbers = {"estimate": values, "se": errors, **wald.limits(values, errors, level)}
        numbers["extrapolated"] = np.broadcast_to(outside[:, None], values.shape)
        personal = np.array([label.block in ("mean", "intercept") for label in labels])
        return self._long_table(labels, numbers, personal).drop(columns="moderator")

    def _long_table(
        self, labels: tuple[Label, ...], numbers: dict[str, np.ndarray], personal: Bool[np.ndarray, "row"]
    ) -> pd.DataFrame:
        return tables.long_table(
            self.sample.people, labels, numbers, ~personal & self.pooled, int(self.estimates.took_part.argmax())
        )

    def _warning(self) -> str:
        fits = self.glance()
        failed = fits[fits["status"] != CONVERGED]
        first = failed.iloc[0]
        if len(fits) == 1 or pd.isna(first["person"]):
            return f"The fit ended with status {first['status']!r}. {first['message']}"
        return (
            f"{len(failed):,} of {len(self.sample.people):,} people did not converge ({listing(failed['person'])}); "
            f"fit.glance() has each reason. Person {first['person']}: {first['message']}"
        )
