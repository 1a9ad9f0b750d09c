"""The public `DynamicFactor`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.models.factor.bound import BoundFactor
from fmtsa_jax.models.naming import BLOCKS, Selection, as_factors, as_lists, require_distinct
from fmtsa_jax.models.series_model import SeriesModel, checked_start
from fmtsa_jax.results.sample import Sample


@checked
@dataclass(frozen=True)
class DynamicFactor(SeriesModel):
    """Items measure factors that follow a VAR: y_t = mean_t + loading f_t + error_t, f_t = lag_t f_{t-1} + e_t.

    Each factor has mean 0 and the scale of its first item, whose loading is 1. Arguments that are not listed here
    are those of `ModeratedVAR`.

    Args:
        factors: Each factor's items. An item may load on several.
        moderators: They act on the items' means, and on the factors' lagged effects and innovations.
        lags: 0 gives P-technique factor analysis.
        residual_ar: Whether each item's error has its own autoregression.
        correlated: Pairs of items whose errors covary.
        initial: `"stationary"`, or a pair (mean, covariance) for the factors at each lag and then any residuals.
    """

    factors: Mapping[str, Sequence[str]]
    moderators: Sequence[str] = ()
    _: KW_ONLY
    lags: int = 1
    residual_ar: bool = False
    correlated: Sequence[Sequence[str]] = ()
    moderate: Selection = BLOCKS
    center: bool = False
    innovation_link: str = "auto"
    fill: Any = "auto"
    initial: Any = "stationary"
    categorical: Sequence[str] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)
    equal: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        self._store("factors", factors := as_factors(self.factors))
        self._store("variables", tuple(dict.fromkeys(item for own in factors.values() for item in own)))
        self._check_shared_options()
        require_distinct([*factors, *self.variables, *self.residuals], "Give each factor a name that no item has.")
        require_count("lags", self.lags, 0, 100)
        require_choice("innovation_link", self.innovation_link, ("auto", "linear", "log"))
        pairs = [tuple(columns.find(name, self.variables) for name in pair) for pair in as_lists(self.correlated)]
        if any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
            raise InputError("correlated= takes pairs of two different items.")
        self._store("correlated", tuple(pairs))
        self._store("moderate", self._selection(self.moderate))
        states = len(factors) * max(1, self.lags) + len(self.residuals)
        self._store("initial", checked_start(self.initial, states, ["stationary"]))

    # What follows serves the layers above.

    @property
    def residuals(self) -> tuple[str, ...]:
        return tuple(f"{name}_residual" for name in self.variables if self.residual_ar)

    def bind_sample(self, sample: Sample) -> tuple[BoundFactor, Sample]:
        return BoundFactor(self, sample.moderators, sample.has_breaks), sample

    def generating(self) -> Self:
        return replace(self, initial="stationary")
