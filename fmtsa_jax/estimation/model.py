"""What a model family supplies to be fitted. Everything else is inherited."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from fmtsa_jax.engine.tiles import Dynamics
from fmtsa_jax.estimation.parameters import Affine, Label, ParameterTable
from fmtsa_jax.estimation.series import Series, Units

CONVERGED = "converged"
BOUNDARY = "boundary"
NOT_IDENTIFIED = "not_identified"
NOT_CONVERGED = "not_converged"
TOO_LITTLE_DATA = "too_little_data"
NO_VARIATION = "no_variation"


class Failure(NamedTuple):
    status: str
    message: str


class Guesses(NamedTuple):
    """Starting values, best first, and a positive definite approximation to the information."""

    points: Float[np.ndarray, "person guess internal"]
    information: Float[np.ndarray, "person internal internal"]


class Model(Protocol):
    """A model bound to named columns.

    *Reported* values are the rows of `table`, in the user's units. *Internal* values describe the same model for
    standardised columns. `dynamics` takes the internal values followed by the constants.
    """

    @property
    def variables(self) -> tuple[str, ...]: ...

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the covariates."""

    @property
    def description(self) -> str: ...

    @property
    def table(self) -> ParameterTable: ...

    @property
    def dynamics(self) -> Dynamics: ...

    def screen(self, series: Series) -> dict[int, Failure]:
        """The people whose raw series cannot support the model."""

    def to_internal(self, units: Units) -> Affine: ...

    def constants(self, standardised: Series, units: Units) -> Float[np.ndarray, "person constant"]:
        """Numbers that the system takes from the data, such as the moments of the initial state."""

    def guesses(self, standardised: Series) -> Guesses: ...

    def inspect(self, internal: Float[np.ndarray, "person internal"], standardised: Series) -> dict[int, Failure]:
        """The people whose values are degenerate or inadmissible."""

    def derived_labels(self) -> tuple[Label, ...]: ...

    def derived(
        self, reported: Float[np.ndarray, "row point person"], covariates: Float[np.ndarray, "covariate person"]
    ) -> Float[np.ndarray, "quantity point person"]:
        """The model's quantities at these covariates. NaN where they do not exist at the first point."""
