"""The public `Fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import InputError, require_count
from fmtsa_jax.estimation import rubin
from fmtsa_jax.estimation.draws import person_seeds
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.model import Model, Quantities
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.estimation.penalised import Selection
from fmtsa_jax.estimation.refitting import Fitted
from fmtsa_jax.estimation.series import Series
from fmtsa_jax.results import diagnostics, forecasting, hypotheses, summary, tables
from fmtsa_jax.results.calibrated import TEXTBOOK, Calibrated, Kept
from fmtsa_jax.results.findings import Findings
from fmtsa_jax.results.inference import Method, Numbers, infer
from fmtsa_jax.results.sample import Sample
from fmtsa_jax.results.scenarios import Scenarios
from fmtsa_jax.text import Summary

Values = Mapping[str, Any] | None


class Imputation(NamedTuple):
    estimates: Estimates
    series: Series | None


@checked
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. Where a person's fit failed, their numbers are missing and `glance` says why.

    Tables with intervals take `level`, and `ci`: by default `"calibrated"`; or `"wald"`, `"sandwich"`, `"bootstrap"`
    with `draws` and `seed`, and for `tidy` also `"profile"`. Moderator values are a dict, in which a moderator that is
    left out stands at each person's mean.
    """

    model: Model
    sample: Sample
    estimates: Estimates
    pooled: bool
    imputations: tuple[Imputation, ...] = ()
    selection: Selection | None = None
    kept: Kept | None = None
    _refitted: dict[Method, Numbers] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.estimates.freeze()

    def tidy(
        self,
        ci: str | None = None,
        level: float = 0.95,
        *,
        standardised: bool = False,
        draws: int = 1000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """A row per person and parameter. Rows with a moderator are its slopes; the others hold at moderator 0.

        `standardised` gives the table for variables and continuous moderators divided by their observed SDs.
        """
        numbers = self.parameters(standardised, ci=ci, level=level, draws=draws, seed=seed)
        return self.long_table(self.model.table.labels, numbers, self.model.table.personal)

    def glance(self) -> pd.DataFrame:
        """A row per fit: its status, the reason for any failure, and its likelihood."""
        estimates, table = self.estimates, self.model.table
        codes, loglik, n_obs = np.arange(len(self.sample.people)), estimates.loglik, estimates.n_obs
        n_params, sources = np.full(len(codes), len(table.leaders)), codes
        if self.selection is not None:
            n_params = (~table.is_slope[table.leaders] | self.selection.selected).sum(1)
        if self.pooled:
            members, left_out = np.flatnonzero(estimates.took_part), np.flatnonzero(~estimates.took_part)
            joint = len(table.leaders) + table.personal_count * (len(members) - 1)
            sources = np.append(members[:1], left_out)
            codes = np.where(estimates.took_part[sources], -1, sources)
            loglik, n_obs, n_params = (
                np.where(codes < 0, whole, parts[sources])
                for whole, parts in [(loglik[members].sum(), loglik), (n_obs[members].sum(), n_obs), (joint, n_params)]
            )
        outcome = {"status": estimates.status[sources], "message": self.messages[sources]}
        return pd.DataFrame(
            {"person": tables.person_column(self.sample.people, codes), **outcome, **criteria(loglik, n_params, n_obs)}
        )

    def at(self, values: Values = None, *, standardised: bool = False, **intervals: Any) -> pd.DataFrame:
        """Means, lagged effects and innovation (co)variances at these moderator values.

        `standardised` gives lagged effects in the process's own SDs there, and innovation correlations.
        `extrapolated` marks people whose data do not reach a value. What does not exist at it is missing.
        """
        return self._quantities("standardised" if standardised else "network", values, intervals)

    def implied(self, values: Values = None, **intervals: Any) -> pd.DataFrame:
        """What the process settles into if the moderators stay at these values.

        The blocks are `mean`, `variance` (and covariance), `innovation_correlation` and `stability`: the largest root
        of the lagged effects, which is below 1 in a stable process.
        """
        return self._quantities("implied", values, intervals)

    def impulse_response(self, values: Values = None, *, steps: int = 10, **intervals: Any) -> pd.DataFrame:
        """The change in `outcome`, `lag` occasions after a rise of one unit in `predictor` alone."""
        require_count("steps", steps, 1, 1000)
        return self._quantities("response", values, intervals, steps)

    def test(self, moderator: str | None = None, *, method: str | None = None) -> pd.DataFrame:
        """Whether each moderator acts on the means, the lags, the innovations, or at all.

        `method` is `"calibrated"` (the default), `"lr"` (the chi-square likelihood ratio) or `"wald"`.
        """
        return hypotheses.joint_tests(self, moderator, method)

    def findings(self, level: float = 0.95) -> pd.DataFrame:
        """The effects that the summary and the report state: `tidy`'s columns, `p_adjusted` and `text`.

        They are the slopes and the cross-lagged effects (at the moderators' means) that stay significant after Holm's
        adjustment within their fit, also once any smooth trend and daily cycle are removed from the data.
        """
        return Findings(self, level).table()

    def residuals(self) -> pd.DataFrame:
        """Each answer, its one-step prediction, and the difference in SDs of the prediction error."""
        return diagnostics.residuals(self)

    def diagnostics(self, lags: int = 5) -> pd.DataFrame:
        """Per person and variable: tests of the residuals' autocorrelation up to `lags`, and of their normality."""
        return diagnostics.tests(self, lags)

    def states(self, level: float = 0.95) -> pd.DataFrame:
        """Each variable at every occasion, free of measurement error, given all answers and the estimates."""
        return diagnostics.states(self, level)

    def scores(self, level: float = 0.95) -> pd.DataFrame:
        """Each factor (or state of a user-defined model) at every occasion, given all answers and the estimates."""
        return diagnostics.scores(self, level)

    def forecast(self, steps: int = 5, moderators: Values = None, *, level: float = 0.95) -> pd.DataFrame:
        """The next occasions on each person's grid, with intervals that carry the uncertainty of the estimates.

        `moderators` gives a value, or one per step. A moderator that is left out takes its expected value.
        """
        return forecasting.forecast(self, steps, moderators or {}, level)

    def path(self) -> pd.DataFrame:
        """For a fit from `select_moderation`: the candidate models along the penalty, and which one was chosen."""
        if self.selection is None:
            raise InputError("Only a fit from fm.select_moderation has a path.")
        return tables.selection_path(self.sample.people, self.selection)

    def summary(self, **intervals: Any) -> Summary:
        return summary.of_fit(self, intervals)

    def __repr__(self) -> str:
        return f"<Fit: {self.model.description} {summary.outcome(self)}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    # What follows serves the layers above.

    @classmethod
    def of_imputations(cls, model: Model, sample: Sample, imputations: Sequence[Imputation], pooled: bool) -> Self:
        return cls(
            model,
            sample,
            rubin.combine_estimates(model.table, [one.estimates for one in imputations]),
            pooled,
            tuple(imputations),
        )

    @cached_property
    def scenarios(self) -> Scenarios:
        return Scenarios(self.sample, self.weights)

    @property
    def weights(self) -> np.ndarray | None:
        """How much each person counts in a pooled fit."""
        return self.estimates.n_obs * self.estimates.took_part if self.pooled else None

    @cached_property
    def calibrated(self) -> Calibrated:
        return Calibrated(replace(self), self.kept)  # a twin, as a reference cycle would keep large arrays alive

    @property
    def default_ci(self) -> str:
        return "calibrated" if self.calibrated.available else "wald"

    @cached_property
    def messages(self) -> np.ndarray:
        messages = self.estimates.message.copy()
        for person, shortage in self.calibrated.shortages().items():
            messages[person] = f"{messages[person]} {shortage}".strip()
        return messages

    def require_calibrated(self) -> Calibrated:
        if not self.calibrated.available:
            raise InputError(TEXTBOOK)
        return self.calibrated

    def each_estimates(self) -> list[Estimates]:
        return [imputation.estimates for imputation in self.imputations] or [self.estimates]

    def stacked(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows' values and their textbook covariance, by imputation and person."""
        values, root = (
            np.stack([getattr(one, name)[:, rows] for one in self.each_estimates()]) for name in ("values", "root")
        )
        return values, root @ root.mT

    def versions(self) -> list[Fitted]:
        """The fit as the estimation layer takes it up again: once, or once for each imputation."""
        series = self.sample.series
        pairs = self.imputations or [Imputation(self.estimates, series)]
        return [Fitted(self.model, own or series, estimates, self.pooled) for estimates, own in pairs]

    def seeds(self, seed: int) -> np.ndarray:
        return person_seeds(self.sample.people, seed)

    def infer(self, quantities: Quantities | None, **intervals: Any) -> Numbers:
        method = Method.of(intervals, self.default_ci)
        method.check(bool(self.imputations), self.selection is not None, series=True)
        if self.selection is not None or method.ci == "wald":  # after a selection, that has no errors
            return infer(self, quantities, method._replace(ci="wald"))
        if quantities is not None:
            return self._inferred(quantities, method)
        if method not in self._refitted:  # a table, a figure and a report then share one bootstrap
            self._refitted[method] = self._inferred(None, method)
        return dict(self._refitted[method])

    def _inferred(self, quantities: Quantities | None, method: Method) -> Numbers:
        if method.ci == "calibrated":
            return self.require_calibrated().numbers(quantities, method.level)
        return infer(self, quantities, method)

    def parameters(self, standardised: bool, **intervals: Any) -> Numbers:
        """The columns of `tidy`, as arrays."""
        table, numbers = self.model.table, self.infer(None, **intervals)
        if standardised:
            matrix, offset = self.model.rescaling(*self.scenarios.standard_units())
            for name in ("estimate", "se", "lower", "upper"):
                numbers[name] = numbers[name] * matrix.diagonal(axis1=1, axis2=2) + offset * (name != "se")
        if self.selection is not None:
            numbers["selected"] = self.selection.selected[:, table.source] & (table.source >= 0)
        return numbers

    def long_table(
        self, labels: Sequence[Label], numbers: dict[str, np.ndarray], personal: Bool[np.ndarray, " row"]
    ) -> pd.DataFrame:
        return tables.long_table(
            self.sample.people, labels, numbers, ~personal & self.pooled, int(self.estimates.took_part.argmax())
        )

    def _quantities(self, kind: str, values: Values, intervals: dict[str, Any], steps: int = 0) -> pd.DataFrame:
        covariates = self.scenarios.at(values)
        quantities = self.model.quantities(kind, covariates, steps)
        numbers = {name: column for name, column in self.infer(quantities, **intervals).items() if name != "p"}
        numbers["extrapolated"] = np.broadcast_to(self.scenarios.extrapolated(covariates)[:, None], numbers["se"].shape)
        personal = np.array([label.block in ("mean", "intercept") for label in quantities.labels])
        return self.long_table(quantities.labels, numbers, personal).drop(columns="moderator")


def criteria(loglik: Any, n_params: Any, n_obs: Any) -> dict[str, Any]:
    aic, bic = (price * n_params - 2 * loglik for price in (2, np.log(np.maximum(n_obs, 1))))
    return {"loglik": loglik, "n_params": n_params, "n_obs": n_obs, "aic": aic, "bic": bic}


def require_fit(fit: object) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(
            f"Expected a fit that this applies to, such as that of a ModeratedVAR, not a {type(fit).__name__}."
        )
    return fit
