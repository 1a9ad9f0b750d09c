"""Estimates with their uncertainty, by the method that the user names, for parameters and functions of them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.errors import FitWarning, InputError, require_choice, require_count, warn
from fmtsa_jax.estimation import bootstrap, rubin, sandwich, wald
from fmtsa_jax.estimation.delta import with_errors
from fmtsa_jax.estimation.model import Quantities
from fmtsa_jax.estimation.profiles import profile_limits

if TYPE_CHECKING:
    from fmtsa_jax.results.fit import Fit
    from fmtsa_jax.results.panel import PanelFit

Numbers = dict[str, Float[np.ndarray, "person quantity"]]


class Method(NamedTuple):
    ci: str = "wald"
    level: float = 0.95
    draws: int = 1000
    seed: int = 0

    @classmethod
    def of(cls, intervals: dict[str, Any], default: str = "wald") -> "Method":
        if unknown := set(intervals) - set(cls._fields):
            raise InputError(f"There is no argument {unknown.pop()}=; intervals take {', '.join(cls._fields)}.")
        return cls(**intervals)._replace(ci=default if intervals.get("ci") is None else intervals["ci"])

    def check(self, imputed: bool, selected: bool, series: bool = False) -> None:
        """Only fits of single `series` have calibrated intervals."""
        require_choice("ci", self.ci, ["calibrated"] * series + ["wald", "profile", "sandwich", "bootstrap"])
        require_count("seed", self.seed, 0, 2**63)
        require_count("draws", self.draws, 20, 100_000)
        wald.critical_value(self.level)
        if self.ci not in ("wald", "calibrated") and selected:
            raise InputError(
                "Intervals do not hold for effects that were selected on the same data. Confirm them on new data."
            )
        if self.ci in ("profile", "bootstrap") and imputed:
            raise InputError(
                f"Unknown moderators were imputed, which ci={self.ci!r} cannot pool. Leave it out, or fit with "
                "fill='expected'."
            )


def infer(fit: "Fit | PanelFit", quantities: Quantities | None, method: Method) -> Numbers:
    """Columns for a table of `quantities`, or of the parameters themselves, by a method that trusts the model."""
    ci, level = method.ci, method.level
    method.check(bool(fit.imputations), fit.selection is not None)
    if ci == "profile" and quantities is not None:
        raise InputError("Profile limits are for the parameters in tidy(). For other quantities use ci='bootstrap'.")

    if ci == "sandwich":
        versions = [sandwich.robust(version, progress=True) for version in fit.versions()]
    else:
        versions = [imputation.estimates for imputation in fit.imputations] or [fit.estimates]
    values, errors = np.stack([with_errors(quantities, version) for version in versions], 1)
    extra: Numbers = {}
    if fit.imputations:
        combined = rubin.combine(values, errors)
        value, error, extra = combined.estimate, combined.se, {"df": combined.df, "fmi": combined.fmi}
    else:
        value, error = values[0], errors[0]

    labels = fit.model.table.labels if quantities is None else quantities.labels
    limits = wald.limits(value, error, level, extra.get("df"))
    if (bounded := np.array([label.block.endswith("correlation") for label in labels])).any():
        inside = wald.correlation_limits(value, error, level, extra.get("df"))
        limits = {side: np.where(bounded, inside[side], limits[side]) for side in limits}
    if ci == "profile":
        limits = dict(zip(limits, profile_limits(fit.versions()[0], level, progress=True), strict=True))
    if ci == "bootstrap":
        error, limits = _bootstrap(
            fit, quantities or Quantities(labels, lambda reported, _: reported), method, np.isnan(value)
        )
    return {"estimate": value, "se": error, **limits, "p": wald.p_values(value, error, extra.get("df")), **extra}


def _bootstrap(
    fit: "Fit | PanelFit", quantities: Quantities, method: Method, undefined: np.ndarray
) -> tuple[np.ndarray, Numbers]:
    seeds = fit.seeds(method.seed)
    result = bootstrap.bootstrap(fit.versions()[0], quantities, method.level, method.draws, seeds, progress=True)
    if result.failed:
        warn(
            f"{result.failed:,} of {result.attempted:,} bootstrap fits did not converge and were left out. "
            f"Where fewer than {bootstrap.LEAST_SHARE:.0%} remain, the interval is missing.",
            FitWarning,
        )
    error, lower, upper = (np.where(undefined, np.nan, part) for part in result[:3])
    return error, {"lower": lower, "upper": upper}
