"""Maximises the marginal likelihood of a multilevel state-space model.

Each pass expands everyone's likelihood under the current population. The expansions form a linear mixed model with
the same slopes as the true one, so a scoring step in that model is a step towards the true maximum.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.estimation.mixed.expander import Expander
from fmtsa_jax.estimation.mixed.expansions import Expansion
from fmtsa_jax.estimation.mixed.marginal import Marginal, inverse_root
from fmtsa_jax.estimation.mixed.population import Design, Population
from fmtsa_jax.estimation.progress import show_progress

# The largest move of any population parameter in a pass, in its standard errors.
_SETTLED = 0.01
# How far expansions may lag, in the population's standard errors if all of them lagged the same way.
_STALE = 0.2
# Someone who still moves this far after so many passes has a funnel for a posterior, as when their answers nearly fit
# exactly. Their weights then chase its neck.
_RESTLESS, _PATIENCE = 0.3, 6
_RUNAWAY = 1e3
_MOST_PASSES = 80
_SCORING_PASSES = 8
# In standardised units.
_LONGEST_STEP = 0.5
_NEARLY_FIXED = 1e-4


class Start(NamedTuple):
    """Rough values for each person, and a variance around their mean that is surely wide enough."""

    points: Float[np.ndarray, "person free"]
    variances: Float[np.ndarray, " free"]


class Solution(NamedTuple):
    """`reliability` is the share of the variance of people's own estimates that lies in their true values."""

    population: Population
    people: Expansion
    loglik: float
    settled: bool
    least_curvature: float
    reliability: Float[np.ndarray, " free"]


def maximise(
    expander: Expander, start: Start, design: Design, pattern: Pattern, progress: bool, sampled: bool = True
) -> Solution:
    coefficients = np.zeros((1, len(design.effect)))
    coefficients[0, : len(start.variances)] = start.points.mean(0)
    entries = pattern.entries(np.diag(start.variances))[None]
    # Letting every parameter vary finds the region. But a person who hardly varies can then reach a degenerate fit.
    modes = expander.at_modes(start.points, design.means(coefficients)[0], np.diag(start.variances)).centre
    coefficients[0, : len(start.variances)] = np.median(modes, 0)
    people = _at_modes(expander, start, design.means(coefficients)[0], pattern, entries)
    rate, last = 1.0, np.zeros(coefficients.size + entries.size)
    # A few people keep moving long after the rest. Those wait, until at their last pace they would be stale.
    pace, behind = np.full(len(modes), np.inf), np.zeros(len(modes))
    with show_progress("Fitting" * progress, None, "pass") as count_done:
        for done in range(_MOST_PASSES):
            found = _scoring_step(people, design, pattern, coefficients, entries)
            new = found.population
            errors = np.linalg.norm(new.coefficient_root[0], axis=1), np.linalg.norm(new.entry_root[0], axis=1)
            move = np.c_[new.coefficients - coefficients, new.entries - entries][0] / np.concatenate(errors)
            if not abs(move).max() < _RUNAWAY and done > 1:
                break
            if (still := done > 3 and abs(move).max() < _SETTLED) and not behind.any():
                return found._replace(settled=True)
            if done > 3 and move @ last < -0.5 * last @ last:  # it swings back and forth
                rate = max(0.2, 0.7 * rate)
            reach = min(rate, _LONGEST_STEP / abs(new.coefficients - coefficients).max())
            coefficients = coefficients + reach * (new.coefficients - coefficients)
            entries = entries + rate * (new.entries - entries)
            last = move
            if done > 0:  # the modes' expansions first get a second step, as the covariance starts far too wide
                behind += pace
                if len(due := np.flatnonzero(still | ~(behind < _STALE / np.sqrt(len(pace))))):
                    prior = design.means(coefficients)[0], pattern.matrix(entries[0])
                    people, pace[due] = expander.improve(people, due, *prior, rate, sampled)
                    behind[due] = 0
                    if done >= _PATIENCE:
                        expander.temper(due[pace[due] > _RESTLESS])
            count_done(1)
    return found


def expand_new(expander: Expander, start: Start, design: Design, pattern: Pattern, population: Population) -> Expansion:
    """People's expansions under a given population. Nobody's result depends on the others."""
    mean, cov = design.means(population.coefficients)[0], pattern.matrix(population.entries[0])
    people = _at_modes(expander, start, mean, pattern, population.entries)
    for done in range(_SCORING_PASSES):
        people = expander.improve(people, np.arange(len(mean)), mean, cov, 1 if done < 4 else 0.6)[0]
    return people


def _at_modes(expander: Expander, start: Start, mean: np.ndarray, pattern: Pattern, entries: np.ndarray) -> Expansion:
    cov = pattern.matrix(entries[0]) + _NEARLY_FIXED * np.eye(mean.shape[1])
    return expander.at_modes(np.where(pattern.varies, start.points, mean), mean, cov)


def _scoring_step(
    people: Expansion, design: Design, pattern: Pattern, coefficients: np.ndarray, entries: np.ndarray
) -> Solution:
    """The covariance's score is REML's: it allows for the coefficients being estimated."""
    marginal = Marginal(design.evidence(people.quadratic()), pattern.matrix(entries))
    root, least = inverse_root(marginal.gram[:, :-1, :-1])
    best = coefficients + np.vecdot(marginal.gram[:, :-1], np.c_[-coefficients, [1]]) @ (root @ root.mT)[0]
    residual = np.c_[-best, [1]]
    weights = residual[:, None] * residual[..., None] + np.pad(root @ root.mT, [(0, 0), (0, 1), (0, 1)])
    gradient = pattern.slopes(marginal.slope(weights)) / 2
    entry_root = inverse_root(pattern.information(marginal.precision))[0]
    information = np.linalg.inv(entry_root @ entry_root.mT)

    def objective(trial: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bent = (trial - entries) @ information[0]
        return np.vecdot(trial - entries, gradient + bent / 2), gradient + bent

    unbounded = entries - gradient @ (entry_root @ entry_root.mT)[0]
    moved = pattern.search(objective, unbounded, information)[0] if len(pattern) else entries
    loglik = -(np.vecdot(residual @ marginal.gram[0], residual) + marginal.log_determinant)[0] / 2
    reliability = pattern.matrix(moved[0]).diagonal() * marginal.precision[0].mean(0).diagonal()
    return Solution(Population(best, root, moved, entry_root), people, loglik, False, least[0], reliability)
