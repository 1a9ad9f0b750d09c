"""The public `StateSpaceModel` and `Parameter`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from fmtsa_jax.arguments import checked
from fmtsa_jax.engine import Gaussian, Occasion
from fmtsa_jax.errors import InputError
from fmtsa_jax.models.custom.bound import BoundCustom
from fmtsa_jax.models.custom.parameters import Parameter
from fmtsa_jax.models.series_model import SeriesModel
from fmtsa_jax.results.sample import Sample


@checked
@dataclass(frozen=True)
class StateSpaceModel(SeriesModel):
    """Your own linear Gaussian model. Arguments that are not listed here are those of `ModeratedVAR`.

    Args:
        system: A JAX function from the parameters and one row's moderators, both dicts, to that row's `Occasion`.
        parameters: For each name a `Parameter`, or just its starting value: a number or an array.
        initial: A function from the parameters to the `Gaussian` state before the first row, and before each break.
            By default that state is stationary.
    """

    system: Callable[[dict[str, Any], dict[str, Any]], Occasion]
    parameters: Mapping[str, Any]
    variables: Sequence[str]
    moderators: Sequence[str] = ()
    _: KW_ONLY
    initial: Callable[[dict[str, Any]], Gaussian] | None = None
    center: bool = False
    fill: Any = "auto"
    categorical: Sequence[str] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)
    equal: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        self._check_shared_options()
        if not callable(self.system) or not (self.initial is None or callable(self.initial)):
            raise InputError("system= and initial= must be functions.")
        if not isinstance(self.parameters, Mapping) or not self.parameters:
            raise InputError("parameters= takes a dict of starting values, such as {'carry': 0.3}.")
        self._store(
            "parameters",
            {str(name): one if isinstance(one, Parameter) else Parameter(one) for name, one in self.parameters.items()},
        )

    # What follows serves the layers above.

    def bind_sample(self, sample: Sample) -> tuple[BoundCustom, Sample]:
        return BoundCustom(self, sample.moderators), sample

    def generating(self) -> Self:
        return self
