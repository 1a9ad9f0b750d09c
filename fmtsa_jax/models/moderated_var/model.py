"""The public `ModeratedVAR`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.data import Diary, columns
from fmtsa_jax.data.moderators import encode
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.models.moderated_var import simulation
from fmtsa_jax.models.moderated_var.bound import BoundVAR
from fmtsa_jax.models.moderated_var.naming import BLOCKS, Selection
from fmtsa_jax.results import Fit, fitting, pool
from fmtsa_jax.results.sample import Sample, require_diary


@dataclass(frozen=True)
class ModeratedVAR:
    """A vector autoregression whose means, lagged effects and innovation covariances change with moderators.

    In mean form, y_t = mean_t + d_t with d_t = lag_t d_{t-1} + e_t. In intercept form, y_t = intercept_t +
    lag_t y_{t-1} + e_t. Each moderated parameter is its base value plus a slope times row t's moderator.

    Args:
        variables: The nodes of the network.
        moderators: Numeric, boolean or categorical columns. `"stress[-1]"` is stress one occasion earlier.
        lags: The order of the autoregression.
        form: `"mean"` or `"intercept"`.
        moderate: Blocks (`"mean"`, `"lag"`, `"innovation"`) or single parameters (`"down -> cheerful"`,
            `"mean(down)"`, `"down <-> cheerful"`); or a dict of such lists, in which an unlisted moderator
            acts on everything.
        center: Whether to centre continuous moderators on each person's mean.
        innovation_link: `"linear"`, `"log"`, or `"auto"`, which is log if any moderator is continuous.
        measurement_error: Whether each variable has its own error variance.
        fill: The value of a moderator where it is unknown: `"expected"`, `"previous"`, `"day"`, `"multiple"`,
            a number or a level; or a dict of those per moderator.
        initial: The state before the first row: `"data"`, `"stationary"`, `"diffuse"`, or a pair (mean, covariance).
        categorical: Moderators whose numbers are category codes.
        fixed: Values by parameter name; `"alone: down -> cheerful"` names a slope.
        equal: Lists of parameter names that share one value.
    """

    variables: Sequence[str]
    moderators: Sequence[str] = ()
    _: KW_ONLY
    lags: int = 1
    form: str = "mean"
    moderate: Selection = BLOCKS
    center: bool = False
    innovation_link: str = "auto"
    measurement_error: bool = False
    fill: Any = "expected"
    initial: Any = "data"
    categorical: Sequence[str] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)
    equal: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        def store(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for name in ("variables", "moderators", "categorical"):
            store(name, _names(getattr(self, name)))
        if not self.variables:
            raise InputError("Name at least one variable.")
        named = pd.Index([columns.fold(name) for name in (*self.variables, *self.moderators)])
        if named.has_duplicates:
            raise InputError(f"{named[named.duplicated()][0]!r} is named twice among the variables and moderators.")
        require_count("lags", self.lags, 1, 100)
        require_choice("form", self.form, ("mean", "intercept"))
        require_choice("innovation_link", self.innovation_link, ("auto", "linear", "log"))
        if isinstance(self.moderate, Mapping):
            store("moderate", {self._moderator(key): _names(chosen) for key, chosen in self.moderate.items()})
        else:
            store("moderate", _names(self.moderate))
        if isinstance(self.fill, Mapping):
            store("fill", {self._moderator(key): rule for key, rule in self.fill.items()})
        store("categorical", tuple(map(self._moderator, self.categorical)))
        if not isinstance(self.fixed, Mapping):
            raise InputError("fixed= takes a dict of values, such as {'a -> b': 0}.")
        store("fixed", dict(self.fixed))
        groups = columns.as_list(self.equal)
        store("equal", tuple(map(_names, [groups] if any(isinstance(group, str) for group in groups) else groups)))
        store("initial", _initial(self.initial, len(self.variables)))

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
            parameters: Values by name, where unnamed variances are 1 and all else is 0; or a table like `fit.tidy()`.
            design: Where it already has a variable, that variable's empty cells stay empty.
            compliance: The chance that an occasion is answered. At the others the moderators are emptied too.
        """
        return simulation.simulate(
            replace(self, initial="stationary"), parameters, require_diary(design), compliance, seed
        )

    def bind(self, diary: Diary) -> tuple[BoundVAR, Sample]:
        """The model and the data as the estimation layer takes them."""
        encoded = encode(require_diary(diary), self.moderators, self.categorical, self.fill, self.center)
        sample = Sample.of(diary, self.variables, encoded)
        bound = self.for_sample(sample)
        return bound, sample.with_series(replace(sample.series, counted=bound.counted(sample.series)))

    def for_sample(self, sample: Sample) -> BoundVAR:
        return BoundVAR(self, sample.moderators, sample.has_breaks)

    def imputed(self) -> list[str]:
        """The moderators whose rule is multiple imputation."""
        rules = self.fill if isinstance(self.fill, Mapping) else dict.fromkeys(self.moderators, self.fill)
        return [name for name, rule in rules.items() if isinstance(rule, str) and rule == "multiple"]

    def _moderator(self, name: str) -> str:
        if columns.fold(name) not in map(columns.fold, self.moderators):
            raise InputError(f"{name!r} is not among moderators={list(self.moderators)}.")
        return columns.find(name, self.moderators)


def _names(names: Any) -> tuple[str, ...]:
    return tuple(map(str, columns.as_list(names)))


def _initial(initial: Any, size: int) -> Any:
    if isinstance(initial, str):
        require_choice("initial", initial, ("data", "stationary", "diffuse"))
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
