"""The equations as one linear Gaussian system for all variables, given the coefficients over time."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fmtsa_jax.engine import Gaussian, Occasion, System
from fmtsa_jax.models.causal.equations import Equation
from fmtsa_jax.models.causal.fitting import Person
from fmtsa_jax.models.causal.options import CausalOptions


def exposure_equations(model: CausalOptions, person: Person) -> list[tuple[Equation, Float[np.ndarray, "term+1 1 1"]]]:
    """Least-squares equations for the exposures. An exposure that reacts to the past is evidence on a missing past."""
    fitted = []
    for variable, equation in enumerate(model.exposure_equations):
        columns = np.concatenate([equation.regressors(person.values, person.position), person.values[None, variable]])
        *regressors, outcome = columns[:, ~np.isnan(columns).any(0)]
        coefficients = np.linalg.lstsq(np.transpose(regressors), outcome)[0]
        variance = max(np.var(outcome - coefficients @ regressors), 1e-2 * np.nanvar(person.values[variable]))
        fitted.append((equation, np.append(coefficients, variance)[:, None, None]))
    return fitted


def system(
    person: Person, equations: Sequence[tuple[Equation, Float[np.ndarray, "term+1 row draw"]]], lags: int, draws: int
) -> System:
    """One system per draw, with the draws in front. The state stacks the last `lags` occasions.

    Confounders have no equation, and are inputs. Where one is missing, its mean stands in.
    """
    size, length, mean = len(equations), len(person.position), np.nanmean(person.values, 1)
    known = np.where(np.isnan(person.values), mean[:, None], person.values)
    weights = np.zeros((draws, length, size, lags + 1, size))
    intercept, noise = np.zeros((2, draws, length, size))
    for equation, coefficients in equations:
        noise[..., equation.variable], intercept[..., equation.variable] = coefficients[-1].T, coefficients[0].T
        for term, values in zip(equation.terms[1:], coefficients[1:-1], strict=True):
            # Given its exposure, an interaction is linear.
            *exposure, (variable, lag) = term.factors
            slope = values.T * (known[exposure[0][0]] if exposure else 1)
            if variable < size:
                weights[:, :, equation.variable, lag, variable] += slope
            elif exposure:
                weights[:, :, equation.variable, 0, exposure[0][0]] += values.T * known[variable]
            else:
                intercept[..., equation.variable] += slope * np.roll(known[variable], lag)
    solved = np.linalg.inv(np.eye(size) - weights[:, :, :, 0])
    states, rest = size * lags, [(0, 0), (0, 0), (0, size * (lags - 1))]
    occasions = Occasion(
        transition=np.pad(solved @ weights[:, :, :, 1:].reshape(draws, length, size, states), [*rest, (0, 0)])
        + np.eye(states, k=-size),
        innovation_cov=np.pad(solved * noise[:, :, None] @ solved.mT, [*rest, rest[-1]]),
        state_intercept=np.pad((solved @ intercept[..., None])[..., 0], rest),
    )
    start = Gaussian(
        np.tile(mean[:size], (draws, lags)),
        np.tile(np.diag(np.tile(np.nanvar(person.values[:size], 1), lags)), (draws, 1, 1)),
    )
    return System(occasions, start, np.tile(person.position == 0, (draws, 1)))
