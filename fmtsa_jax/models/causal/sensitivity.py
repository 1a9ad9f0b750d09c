"""How strong an unmeasured confounder would have to be, by the algebra of an omitted variable (Cinelli and Hazlett).

A confounder's strength is the share that it explains of what is otherwise unexplained, in the exposure and in the
outcome alike: a partial R squared. The algebra is exact for least squares, and approximate beside a random walk.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation import wald
from fmtsa_jax.models.causal.fitting import PersonFit, refit_outcome
from fmtsa_jax.models.causal.options import CausalOptions


class Effect(NamedTuple):
    """One person's contemporaneous effect, and the measured term whose omission would bias it most."""

    estimate: float = np.nan
    se: float = np.nan
    df: float = np.nan
    benchmark: str | None = None
    benchmark_strength: float = np.nan

    def robustness(self, level: float) -> dict[str, Any]:
        """The strengths that would bring the estimate, and the nearer limit of its interval, to zero."""
        size = abs(self.estimate) / self.se / np.sqrt(self.df)
        critical = wald.critical_value(level) / np.sqrt(self.df - 1)
        return {
            "estimate": self.estimate,
            **wald.limits(np.array(self.estimate), np.array(self.se), level),
            "to_zero": _strength(size),
            "to_interval": _strength(np.maximum(size - critical, 0)),
            "benchmark": self.benchmark,
            "benchmark_strength": self.benchmark_strength,
        }

    def adjusted(self, strength: Float[np.ndarray, " strength"], level: float) -> dict[str, Any]:
        """Had such a confounder been measured, and had it inflated the effect."""
        bias = self.se * np.sqrt(self.df) * strength / np.sqrt(1 - strength)
        estimate = self.estimate - np.sign(self.estimate) * bias
        se = np.full(len(strength), self.se * np.sqrt(self.df / (self.df - 1)))
        return {"strength": strength, "estimate": estimate, **wald.limits(estimate, se, level)}


def effects(model: CausalOptions, exposure: int, people: Sequence[PersonFit]) -> list[Effect]:
    """An effect that changes over time is refitted as a constant."""
    equation = model.equations[0]
    term = [one.factors for one in equation.terms].index(((exposure, 0),))
    fits = [one.fits[0] for one in people]
    changing = [who for who, fit in enumerate(fits) if fit.structure.kind(term) != "constant"]
    for who, fit in zip(changing, refit_outcome(equation, [people[who] for who in changing], term), strict=True):
        fits[who] = fit
    results = [Effect()] * len(people)
    for who, (person, fit) in enumerate(zip(people, fits, strict=True)):
        if fit.points is not None:
            estimate, se = fit.widened()[:, term, 0]
            results[who] = Effect(estimate, se, fit.n_obs - fit.levels, *_benchmark(person, exposure, term))
    return results


def _strength(bias: Any) -> Any:
    """The share s that gives this bias, s / sqrt(1 - s), in units of the ratio of the residual SDs."""
    return (np.sqrt(bias**4 + 4 * bias**2) - bias**2) / 2


def _benchmark(fit: PersonFit, exposure: int, cause: int) -> tuple[str | None, float]:
    """By least squares. The exposure's own past and its drift are no yardstick for another variable."""
    if not fit.has_data:
        return None, np.nan
    equation = fit.model.equations[0]
    data = fit.model.requests[0].regression(equation, fit.person.values, fit.person.position)
    others = [term for term in np.flatnonzero(~data.redundant).tolist() if term != cause]
    columns = np.vstack([data.regressors[[*others, cause]], data.outcome])
    gram = columns @ columns.T

    def shares(size: int) -> np.ndarray:
        """The partial R squared of the last of so many columns with each of the others."""
        precision = np.linalg.inv(gram[:size, :size])
        return (precision[-1] ** 2 / precision.diagonal() / precision[-1, -1])[: len(others)]

    in_exposure, in_outcome = shares(len(gram) - 1), shares(len(gram))
    strengths = _strength(np.sqrt(in_outcome * in_exposure / (1 - in_exposure)))
    measured = {
        equation.names[term]: float(strength)
        for term, strength in zip(others, strengths, strict=True)
        if term not in equation.drifts and any(variable != exposure for variable, _ in equation.terms[term].factors)
    }
    return max(measured.items(), key=lambda pair: pair[1])
