"""What the public models of single series share: fitting, simulating, and the handling of moderators."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from fmtsa_jax.data import Diary, columns
from fmtsa_jax.data.moderators import encode
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.estimation.model import Model
from fmtsa_jax.models import simulation
from fmtsa_jax.models.naming import as_lists, as_names
from fmtsa_jax.results import Fit, fitting, pool
from fmtsa_jax.results.sample import Sample, require_diary


class SeriesModel(ABC):
    variables: Sequence[str]
    moderators: Sequence[str]
    categorical: Sequence[str]
    center: bool
    fill: Any
    fixed: Mapping[str, float]
    equal: Sequence[Sequence[str]]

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
            imputations: How many to draw, with `seed`, for `fill="multiple"`.
        """
        require_count("imputations", imputations, 2, 1000)
        fits = []
        for version in diary if isinstance(diary, Sequence) else [diary]:
            bound, sample = self.bind(version)
            fit = Fit(bound, sample, fitting.estimate(bound, sample.series, pooled, progress), pooled)
            gaps = [found for name in self.imputed() if (found := sample.gaps(sample.moderator(name)))]
            fits.append(fitting.with_imputations(fit, gaps, imputations, seed, progress) if gaps else fit)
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

    def bind(self, diary: Diary) -> tuple[Model, Sample]:
        """The model and the data as the estimation layer takes them."""
        encoded = encode(require_diary(diary), self.moderators, self.categorical, self.fill, self.center)
        return self.bind_sample(Sample.of(diary, self.variables, encoded))

    @abstractmethod
    def bind_sample(self, sample: Sample) -> tuple[Model, Sample]: ...

    @abstractmethod
    def generating(self) -> Self:
        """The same model with a start that needs no data."""

    def imputed(self) -> list[str]:
        """The moderators whose rule is multiple imputation."""
        rules = self.fill if isinstance(self.fill, Mapping) else dict.fromkeys(self.moderators, self.fill)
        return [name for name, rule in rules.items() if isinstance(rule, str) and rule == "multiple"]

    def _store(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check_shared_options(self) -> None:
        for name in ("variables", "moderators", "categorical"):
            self._store(name, as_names(getattr(self, name)))
        if not self.variables:
            raise InputError("Name at least one variable.")
        named = pd.Index([columns.fold(name) for name in (*self.variables, *self.moderators)])
        if named.has_duplicates:
            raise InputError(f"{named[named.duplicated()][0]!r} is named twice among the variables and moderators.")
        if isinstance(self.fill, Mapping):
            self._store("fill", {self._moderator(key): rule for key, rule in self.fill.items()})
        self._store("categorical", tuple(map(self._moderator, self.categorical)))
        if not isinstance(self.fixed, Mapping):
            raise InputError("fixed= takes a dict of values, such as {'a -> b': 0}.")
        self._store("fixed", dict(self.fixed))
        self._store("equal", as_lists(self.equal))

    def _selection(self, moderate: Any) -> Any:
        if isinstance(moderate, Mapping):
            return {self._moderator(key): as_names(chosen) for key, chosen in moderate.items()}
        return as_names(moderate)

    def _moderator(self, name: str) -> str:
        if columns.fold(name) not in map(columns.fold, self.moderators):
            raise InputError(f"{name!r} is not among moderators={list(self.moderators)}.")
        return columns.find(name, self.moderators)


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
