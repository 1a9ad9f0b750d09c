"""What the public models of single series share: fitting and simulating."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary
from fmtsa_jax.data.moderators import encode
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.estimation.model import Model
from fmtsa_jax.models import simulation
from fmtsa_jax.models.options import ModeratedOptions
from fmtsa_jax.results import Fit, fitting, pool
from fmtsa_jax.results.sample import Sample, require_diary


@checked
class SeriesModel(ModeratedOptions, ABC):
    def fit(
        self,
        diary: Diary | Sequence[Diary],
        *,
        pooled: bool = False,
        imputations: int = 20,
        seed: int = 0,
        progress: bool = True,
    ) -> Fit:
        """Fits every person separately or, if `pooled`, one model in which only the means are each person's own.

        Args:
            diary: Several diaries are completed versions of one, and their fits are pooled by Rubin's rules.
            imputations: How many to draw, with `seed`, if a moderator is unknown at an answered occasion.
        """
        require_count("imputations", imputations, 2, 1000)
        fits = []
        for version in diary if isinstance(diary, Sequence) else [diary]:
            bound, sample = self.bind(version)
            fit = Fit(bound, sample, fitting.estimate(bound, sample.series, pooled, progress), pooled)
            names = self.imputed(["multiple"] if isinstance(diary, Sequence) else ["multiple", "auto"])
            fits.append(fitting.with_imputations(fit, names, imputations, seed, progress))
        return fitting.announced(pool(fits) if isinstance(diary, Sequence) else fits[0])

    def simulate(
        self, parameters: Mapping[str, float] | pd.DataFrame, design: Diary, *, compliance: float = 1.0, seed: int = 0
    ) -> Diary:
        """Draws the variables on the grid and the moderators of `design`.

        Args:
            parameters: A table like `fit.tidy()`; or values by name, where other variances and loadings are 1 and
                all else is 0.
            design: Where it already has a variable, that variable's empty cells stay empty.
            compliance: The chance that an occasion is answered. At the others the moderators are emptied too.
        """
        return simulation.simulate(self.generating(), parameters, design, compliance, seed)

    # What follows serves the layers above.

    def bind(self, diary: Diary) -> tuple[Model, Sample]:
        """The model and the data as the estimation layer takes them."""
        encoded = encode(require_diary(diary), self.moderators, self.categorical, self.fill, self.center)
        return self.bind_sample(Sample.of(diary, self.variables, encoded))

    @abstractmethod
    def bind_sample(self, sample: Sample) -> tuple[Model, Sample]: ...

    @abstractmethod
    def generating(self) -> Self:
        """The same model with a start that needs no data."""


def checked_start(initial: Any, size: int, choices: Sequence[str]) -> Any:
    if isinstance(initial, str):
        require_choice("initial", initial, choices)
        return initial
    try:
        mean, cov = (
            np.asarray(part, float).reshape(shape) for part, shape in zip(initial, [size, (size, size)], strict=True)
        )
        valid = np.isfinite(mean).all() and np.allclose(cov, cov.T) and np.linalg.eigvalsh(cov)[0] >= -1e-12 * cov.max()
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(f"A given start is a pair: {size} means, and a {size} by {size} covariance matrix.")
    return mean.tolist(), cov.tolist()
