"""The columns from which an outcome is predicted."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fmtsa_jax.data import Diary
from fmtsa_jax.data.moderators import Moderator, of_people
from fmtsa_jax.estimation.series import Ragged
from fmtsa_jax.networks import measures
from fmtsa_jax.networks.outcome.options import OutcomeOptions
from fmtsa_jax.networks.sources import source
from fmtsa_jax.results.multilevel import MultilevelFit


def given(
    model: OutcomeOptions, diary: Diary, codings: Sequence[Moderator] = ()
) -> tuple[list[Moderator], Float[np.ndarray, "person term"]]:
    """The intake variables, then the candidates. `codings` are those of the training people."""
    found, values = of_people(diary, (*model.intake, *model.candidates), model.categorical, codings)
    return found, values.T


def network_names(model: OutcomeOptions, nodes: Sequence[str]) -> list[str]:
    return [
        name if name == "density" else f"{name}({node})"
        for name in model.measures
        for node in nodes[: 1 if name == "density" else None]
    ]


def of_networks(model: OutcomeOptions, fit: MultilevelFit) -> Float[np.ndarray, "person feature"]:
    """Of everyone in the fit's sample; NaN for those who were left out."""
    values = measures.compute(source(fit, {}).estimates(fit.fitted), model.measures)
    values = measures.relative(values, model.measures) if model.normalise else values
    rows = np.concatenate(
        [own[: 1 if name == "density" else None] for name, own in zip(model.measures, values, strict=True)]
    )
    table = np.full((len(fit.sample.people), len(rows)), np.nan)
    table[fit.fitted] = rows.T
    return table


def first_answers(diary: Diary, variables: Sequence[str]) -> Float[np.ndarray, "person item"]:
    values, people = np.stack([diary.numbers(name) for name in variables]), Ragged(diary.grid.lengths)
    first = people.reduce(np.minimum, np.where(np.isnan(values), values.shape[1], np.arange(values.shape[1])), 0)
    return np.take_along_axis(np.c_[values, np.full(len(values), np.nan)], first, 1).T


def of_baseline(first: Float[np.ndarray, "person item"], training: np.ndarray) -> Float[np.ndarray, "person item+1"]:
    """The first answers, and their sum weighted by each item's strength in the training people's network of them."""
    from sklearn.covariance import LedoitWolf

    centre, scale = Ragged(np.array([len(training)])).moments(first[training].T)
    scores = np.nan_to_num((first - centre.T) / np.where(scale.T > 0, scale.T, np.inf))
    precision = LedoitWolf().fit(scores[training]).precision_
    own = np.maximum(precision.diagonal(), 1e-12) ** -0.5
    return np.c_[scores, scores @ measures.compute(precision * np.outer(own, own), ["out_strength"])[0]]
