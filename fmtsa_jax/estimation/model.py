"""What a model family supplies to be fitted. Everything else is inherited."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.engine.tiles import Dynamics
from fmtsa_jax.estimation.parameters import Affine, Label, ParameterTable
from fmtsa_jax.estimation.series import Ragged, Series, Units

CONVERGED = "converged"
BOUNDARY = "boundary"
IMPROPER = "improper"
NOT_IDENTIFIED = "not_identified"
NOT_CONVERGED = "not_converged"
TOO_LITTLE_DATA = "too_little_data"
NO_VARIATION = "no_variation"

# A moderated mean would pass for a moderated lag or variance if it were left out, but not the other way round.
STAGES = {"mean": 0, "intercept": 0, "lag": 1, "innovation": 2}


class Failure(NamedTuple):
    status: str
    message: str


class Guesses(NamedTuple):
    """Starting values, best first, and a positive definite approximation to the information, or its diagonal."""

    points: Float[np.ndarray, "person guess internal"]
    information: Float[np.ndarray, "person internal *internal"]


class Quantities(NamedTuple):
    """Functions of the parameters. `compute` takes reported values and their people; NaN means "does not exist"."""

    labels: tuple[Label, ...]
    compute: Callable[
        [Float[np.ndarray, "row point person"], Int[np.ndarray, " person"]], Float[np.ndarray, "quantity point person"]
    ]


# From vectors (point, parameter) and whose they are, to log-likelihoods and their gradients.
Loglik = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Evaluable(Protocol):
    """A model bound to named columns, as far as its likelihood needs it.

    *Reported* values are the rows of `table`, in the user's units. *Internal* values describe the same model for
    standardised columns. The likelihood takes the internal values followed by the constants. A *person* is whatever
    gets its own estimates; in a panel model that is a whole data set.
    """

    @property
    def table(self) -> ParameterTable: ...

    def to_internal(self, units: Units) -> Affine: ...

    def constants(
        self, standardised: Series, units: Units, proper: bool = False
    ) -> Float[np.ndarray, "person constant"]:
        """Numbers that the system takes from the data, such as the moments of the initial state.

        With `proper`, the start is one that can be drawn from.
        """

    def likelihood(self, standardised: Series) -> Loglik: ...

    def inspect(self, internal: Float[np.ndarray, "person internal"], standardised: Series) -> dict[int, Failure]:
        """The people whose values are degenerate or inadmissible."""


class Estimable(Evaluable, Protocol):
    """What estimates and intervals need."""

    @property
    def description(self) -> str: ...

    def rows(self, name: str) -> list[int]:
        """The rows of the table that a name, as users write it, stands for."""

    def screen(self, series: Series) -> dict[int, Failure]:
        """The people whose raw series cannot support the model."""

    def guesses(self, standardised: Series) -> Guesses: ...

    def redrawn(self, series: Series, values: Float[np.ndarray, "person row"], seeds: np.ndarray) -> Series:
        """A bootstrap sample for each person."""

    def scores(
        self, series: Series, values: np.ndarray, root: np.ndarray
    ) -> tuple[Float[np.ndarray, "free unit"], Ragged]:
        """The slopes of each independent unit's log-likelihood along the columns of `root`, and whose they are."""

    def plain(self) -> dict[str, Any]:
        """The family's `name` and its `options` as plain data, from which it can be rebuilt."""

    def methods(self) -> str:
        """The model in the words of a methods section."""


class Model(Estimable, Protocol):
    """A model of single series."""

    @property
    def variables(self) -> tuple[str, ...]: ...

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the covariates."""

    @property
    def nodes(self) -> Mapping[str, int]:
        """The leading states, which form the network, each with the variable whose unit it has. There may be none."""

    @property
    def dynamics(self) -> Dynamics: ...

    @property
    def slopes(self) -> Mapping[int, Label]:
        """The rows through which a covariate acts, each with that covariate and one of the blocks in `STAGES`."""

    def meaning(self, label: Label) -> Hashable:
        """What a row has in common with the same parameter in another model of this family."""

    def rescaling(
        self, answer_sd: Float[np.ndarray, "item person"], covariate_sd: Float[np.ndarray, "term person"]
    ) -> Affine:
        """From reported values to those for columns divided by these SDs."""

    def quantities(self, kind: str, covariates: Float[np.ndarray, "term person"], steps: int = 0) -> Quantities:
        """The `"network"`, `"standardised"` network, `"implied"` moments or `"response"` at these covariates."""

    def obstacle_to_nesting(self, wider: "Model") -> str | None:
        """Why this model is not a special case of `wider`, or None if it is."""
