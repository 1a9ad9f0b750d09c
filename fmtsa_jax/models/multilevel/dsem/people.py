"""A diary as a DSEM takes it, and who cannot take part."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fmtsa_jax.data import Diary, columns
from fmtsa_jax.data.moderators import Moderator, encode, of_people
from fmtsa_jax.engine.segments import position_in_run
from fmtsa_jax.estimation.model import NO_VARIATION, TOO_LITTLE_DATA, Failure
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.models.multilevel.dsem.bound import BoundDSEM, Scales
from fmtsa_jax.results.sample import Sample, require_diary

if TYPE_CHECKING:
    from fmtsa_jax.models.multilevel.dsem.model import DSEM

# This many answers that fit exactly, and no other, put the likelihood's maximum at a variance of zero.
_EXACT = 5


class People(NamedTuple):
    sample: Sample
    codings: Sequence[Moderator]
    predictors: Float[np.ndarray, "predictor person"]

    @classmethod
    def of(
        cls, options: "DSEM", diary: Diary, moderators: Sequence[Moderator] = (), predictors: Sequence[Moderator] = ()
    ) -> "People":
        """`moderators` and `predictors` are the codings of an earlier diary."""
        as_levels = set(map(columns.fold, options.categorical))
        categorical = [name for name in options.moderators if columns.fold(name) in as_levels]
        encoded = encode(
            require_diary(diary), options.moderators, categorical, options.fill, options.center, moderators
        )
        sample = Sample.of(diary, (*options.items, *options.covariates), encoded)
        return cls(sample, *of_people(diary, options.predictors, options.categorical, predictors))

    def scales(self) -> Scales:
        series = self.sample.series
        everyone = Series(
            series.answers,
            series.covariates,
            series.begins,
            series.counted,
            Ragged(series.people.counts.sum(keepdims=True)),
        )
        centre, scale = Ragged(np.array([len(series)])).moments(self.predictors)
        return Scales(*everyone.units(), centre, np.where(scale > 0, scale, 1))

    def left_out(self, model: BoundDSEM, factors_too: bool = False) -> dict[int, Failure]:
        """With `factors_too`, a factor's random variance counts as that of each of its items."""
        series, within, failures = self.sample.series, model.within, {}
        low, high = (series.people.reduce(how, series.answers, np.nan) for how in (np.fmin, np.fmax))
        own_variance = {label.outcome for label in model.person_labels if label.block.endswith("log_sd")}
        if factors_too:
            own_variance |= {
                item for name, own in model.options.factors.items() if name in own_variance for item in own
            }
        constant = (low == high) & (series.people.total(series.answered) >= _EXACT)
        binary = [len(pd.unique(values[~np.isnan(values)])) == 2 for values in series.answers]
        middle = series.people.moments(series.answers)[0].mean(1)
        own_lags = any(label.block == "lag" for label in model.person_labels)
        for item, person in np.argwhere(constant | (own_lags and _predictable(series, model.options.lags))).tolist():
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
