"""The public `ModeratedVAR`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import require_choice, require_count
from fmtsa_jax.models.moderated_var.bound import BoundVAR
from fmtsa_jax.models.naming import BLOCKS, Selection
from fmtsa_jax.models.series_model import SeriesModel, checked_start
from fmtsa_jax.results.sample import Sample


@checked
@dataclass(frozen=True)
class ModeratedVAR(SeriesModel):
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
            a number or a level; or a dict of those per moderator. `"auto"` imputes it at answered occasions, and
            takes its expected value at the others.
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
    fill: Any = "auto"
    initial: Any = "data"
    categorical: Sequence[str] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)
    equal: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        self._check_shared_options()
        require_count("lags", self.lags, 1, 100)
        require_choice("form", self.form, ("mean", "intercept"))
        require_choice("innovation_link", self.innovation_link, ("auto", "linear", "log"))
        self._store("moderate", self._selection(self.moderate))
        self._store("initial", checked_start(self.initial, len(self.variables), ("data", "stationary", "diffuse")))

    # What follows serves the layers above.

    def bind_sample(self, sample: Sample) -> tuple[BoundVAR, Sample]:
        bound = BoundVAR(self, sample.moderators, sample.has_breaks)
        if sample.has_data:
            sample = sample.with_series(replace(sample.series, counted=bound.counted(sample.series)))
            if bound.conditions_on_breaks:
                sample = sample.noting("The first answers after each break served only to predict the later ones.")
        return bound, sample

    def generating(self) -> Self:
        return replace(self, initial="stationary")
