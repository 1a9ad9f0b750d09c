"""Fits mlVAR's two stages, and shrinks people towards them. Everything here is on z-scores."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fmtsa_jax.estimation.estimates import standard_errors
from fmtsa_jax.estimation.mixed.marginal import inverse
from fmtsa_jax.estimation.mixed.population import Shrunken, shrink
from fmtsa_jax.estimation.mixed.regressions import Regressions, fit_regressions
from fmtsa_jax.models.multilevel import withholding
from fmtsa_jax.models.multilevel.mlvar import undirected
from fmtsa_jax.models.multilevel.mlvar.bound import BoundMLVAR
from fmtsa_jax.models.multilevel.mlvar.products import Products, Scales, contemporaneous, others
from fmtsa_jax.results.networks import partials_with_errors

# mlVAR's rule: a person whose implied variances are this many times the group's gets their own sample covariance.
_IMPLAUSIBLE = 10


class Stages(NamedTuple):
    """`second` is None unless the contemporaneous network comes from regressions. `beeps` is a day's last beep.

    `exposed` says whether the people's estimates give away their predictors.
    """

    scales: Scales
    beeps: int
    first: Regressions
    second: Regressions | None
    contemporaneous: Float[np.ndarray, "2 pair"]
    people: Shrunken
    own_contemporaneous: Float[np.ndarray, "2 person pair"]
    exposed: bool = False


def fit_temporal(model: BoundMLVAR, products: Products, progress: bool = False) -> tuple[Regressions, Shrunken]:
    first = fit_regressions(*products.temporal(model), model.temporal_pattern, products.rows.sum(), progress)
    return first, shrink_temporal(model, first, products)


def shrink_temporal(model: BoundMLVAR, first: Regressions, products: Products) -> Shrunken:
    sums, design = products.temporal(model)
    return shrink(sums.over(first.noise), design, first.population, model.temporal_pattern)


def fit(model: BoundMLVAR, products: Products, scales: Scales, beeps: int, progress: bool) -> Stages:
    first, people = fit_temporal(model, products, progress)
    gram, second = products.residual_gram(people.values), None
    if (pattern := model.residual_pattern) is not None:
        second = fit_regressions(*contemporaneous(gram), pattern, products.rows.sum(), progress)
        slopes, root = second.population[:2]
        group = undirected.from_regressions(
            undirected.precision(slopes, second.noise), standard_errors(root), second.noise
        )
    elif model.options.contemporaneous == "unique":
        own = partials_with_errors(covs := undirected.sample_cov(gram), products.rows)[0]
        error = np.ma.masked_invalid(own).std(0, ddof=1).filled(np.nan) / np.sqrt(np.isfinite(own).sum(0))
        group = np.stack([partials_with_errors(covs.mean(0), products.rows.sum())[0], error])
    else:
        group = partials_with_errors(undirected.sample_cov(gram.sum(0)), products.rows.sum())
    people = _without_means(model, first, people, products, scales)
    return Stages(
        scales,
        beeps,
        first,
        second,
        group,
        people,
        _own_networks(model, second, group, gram),
        _exposed(people, products),
    )


def score(model: BoundMLVAR, stages: Stages, products: Products) -> Stages:
    people = shrink_temporal(model, stages.first, products)
    own = _own_networks(model, stages.second, stages.contemporaneous, products.residual_gram(people.values))
    people = _without_means(model, stages.first, people, products, stages.scales)
    return stages._replace(people=people, own_contemporaneous=own, exposed=_exposed(people, products))


def between_network(model: BoundMLVAR, stages: Stages) -> Float[np.ndarray, "2 pair"]:
    """NaN throughout if an intercept has no variance."""
    coefficients, root, entries, _ = stages.first.population
    means, variances = model.person_means, np.where(entries[:, 0] > 0, entries[:, 0], 1)
    edges = undirected.from_regressions(
        undirected.precision(coefficients[:, means], variances), standard_errors(root[:, means]), variances
    )
    return edges if (entries[:, 0] > 0).all() else np.nan * edges


def _without_means(
    model: BoundMLVAR, first: Regressions, people: Shrunken, products: Products, scales: Scales
) -> Shrunken:
    """As in lme4, a person's intercept leaves out what their means of the other variables add."""
    size, (coefficients, root, _, _) = len(scales.sd), first.population
    means = (products.means + scales.mean / scales.sd * (not model.options.scale))[:, others(size)].swapaxes(0, 1)
    people.values[..., 0] -= np.vecdot(means, coefficients[:, None, model.person_means])
    people.response[:, :, 0] -= means @ root[:, model.person_means]
    return people


def _exposed(people: Shrunken, products: Products) -> bool:
    values = np.concatenate(people.values, 1)
    return bool(products.predictors.size) and withholding.gives_away(values, products.predictors.T)


def _own_networks(model: BoundMLVAR, second: Regressions | None, group: np.ndarray, gram: np.ndarray) -> np.ndarray:
    own = partials_with_errors(undirected.sample_cov(gram), gram[:, 0, 0])
    if second is None or (pattern := model.residual_pattern) is None:
        return own if model.options.contemporaneous == "unique" else group[:, None].repeat(len(gram), 1)
    sums, design = contemporaneous(gram)
    slopes = shrink(sums.over(second.noise), design, second.population, pattern)
    precisions = undirected.precision(slopes.values.swapaxes(0, 1), second.noise)
    typical = np.trace(inverse(undirected.precision(second.population.coefficients, second.noise)))
    implausible = np.trace(inverse(precisions), axis1=1, axis2=2) > _IMPLAUSIBLE * typical
    return np.where(
        implausible[:, None], own, undirected.from_regressions(precisions, slopes.errors.swapaxes(0, 1), second.noise)
    )
