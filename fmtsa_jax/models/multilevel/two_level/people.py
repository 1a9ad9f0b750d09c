"""A diary as a two-level model takes it, and who cannot take part."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fmtsa_jax.data import Diary
from fmtsa_jax.data.moderators import Moderator, of_people
from fmtsa_jax.engine.segments import position_in_run
from fmtsa_jax.estimation.labels import Role
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.estimation.statuses import NO_VARIATION, TOO_LITTLE_DATA, Failure
from fmtsa_jax.models.multilevel.two_level.bound import BoundTwoLevel, Scales
from fmtsa_jax.models.multilevel.two_level.options import TwoLevelOptions
from fmtsa_jax.results.sample import Sample

# This many answers that fit exactly, and no other, put the likelihood's maximum at a variance of zero.
_EXACT = 5


class People(NamedTuple):
    sample: Sample
    codings: Sequence[Moderator]
    predictors: Float[np.ndarray, "predictor person"]

    @classmethod
    def of(
        cls,
        options: TwoLevelOptions,
        diary: Diary,
        moderators: Sequence[Moderator] = (),
        predictors: Sequence[Moderator] = (),
    ) -> "People":
        """`moderators` and `predictors` are the codings of an earlier diary."""
        sample = options.within.sample(diary, moderators)
        return cls(sample, *of_people(diary, options.predictors, options.categorical, predictors))

    def scales(self) -> Scales:
        series = self.sample.series
        everyone = replace(series, people=Ragged(series.people.counts.sum(keepdims=True)))
        centre, scale = Ragged(np.array([len(series)])).moments(self.predictors)
        return Scales(*everyone.units(), centre, np.where(scale > 0, scale, 1))

    def bound(self, options: TwoLevelOptions, scales: Scales | None = None) -> BoundTwoLevel:
        return BoundTwoLevel(options, self.sample.moderators, tuple(self.codings), scales or self.scales())

    def prepared(self, model: BoundTwoLevel) -> "People":
        return self._replace(sample=model.within.prepared(self.sample))

    def left_out(self, model: BoundTwoLevel, factors_too: bool = False) -> dict[int, Failure]:
        """With `factors_too`, a factor's random variance counts as that of each of its items."""
        series, within, failures = self.sample.series, model.within, {}
        low, high = (series.people.reduce(how, series.answers, np.nan) for how in (np.fmin, np.fmax))
        own_variance = {label.outcome for label in model.person_labels if label.role is Role.LOG_SD}
        loadings = [label for label in within.table.labels if label.role is Role.LOADING and factors_too]
        own_variance |= {label.outcome for label in loadings if label.predictor in own_variance}
        own_variance |= {
            within.variables[item] for name, item in within.options.residuals.items() if name in own_variance
        }
        constant = (low == high) & (series.people.total(series.answered) >= _EXACT)
        binary = [len(pd.unique(values[~np.isnan(values)])) == 2 for values in series.answers]
        middle = series.people.moments(series.answers)[0].mean(1)
        own_lags = any(label.lag for label in model.person_labels)
        for item, person in np.argwhere(constant | (own_lags and _predictable(series, within.table.order))).tolist():
            if (name := within.variables[item]) in own_variance:
                cause = (
                    f"is always {low[item, person]:g}"
                    if constant[item, person]
                    else "follows exactly from the preceding answers, as happens when it hardly ever changes"
                )
                kind = " It is a binary item, which this model treats as normal." * binary[item]
                shift = "raises" if low[item, person] < middle[item] else "lowers"
                failures[person] = Failure(
                    NO_VARIATION,
                    f"{name!r} {cause}, so its variance would be zero.{kind} Leaving out such people {shift} the "
                    "population's mean. To keep them, give everyone one variance with random=['mean', 'lag', 'slope'].",
                )
        names = [*within.terms, *(coding.name for coding in self.codings for _ in coding.terms)]
        unknown = np.concatenate([series.people.total(np.isnan(series.covariates)) > 0, np.isnan(self.predictors)])
        for column, person in np.argwhere(unknown).tolist():
            failures[person] = Failure(TOO_LITTLE_DATA, f"There is no value of {names[column]!r}.")
        for person in np.flatnonzero(series.occasions_answered() == 0).tolist():
            failures[person] = Failure(TOO_LITTLE_DATA, "There are no answers.")
        return dict(sorted(failures.items()))


def _predictable(series: Series, lags: int) -> Bool[np.ndarray, "item person"]:
    """Whether a regression on the preceding answers leaves nothing over, though it has answers to spare."""
    usable, scores = position_in_run(series.begins) >= lags, series.standardised(series.units()).answers
    for lag in range(lags + 1):
        usable &= np.roll(series.all_answered, lag)
    rows, steps = series.people.where(usable)
    gram = steps.gram(
        np.concatenate([np.ones((1, len(rows))), *(scores[:, rows - lag] for lag in range(lags, -1, -1))])
    )
    past = 1 + lags * len(scores)
    sizes, vectors = np.linalg.eigh(gram[:, :past, :past])
    spanned = sizes > 1e-9 * sizes[:, -1:]
    explained = (vectors.mT @ gram[:, :past, past:]) ** 2 / np.where(spanned, sizes, np.inf)[..., None]
    left = gram.diagonal(axis1=1, axis2=2)[:, past:] - explained.sum(1)
    return (1e-9 * steps.counts > left.T) & (steps.counts - spanned.sum(1) >= _EXACT)
