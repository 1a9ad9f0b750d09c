"""An outcome model's options."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import InputError, require_count
from fmtsa_jax.models.model import Model
from fmtsa_jax.models.naming import as_names, require_distinct
from fmtsa_jax.networks.central_nodes import checked_measures

MOST_INTAKE = 100


@checked
@dataclass(frozen=True)
class OutcomeOptions:
    outcome: str
    network: Annotated[Any, Model] = None
    _: KW_ONLY
    intake: Sequence[str] = ()
    candidates: Sequence[str] = ()
    categorical: Sequence[str] = ()
    measures: Sequence[str] = ("in_strength", "out_strength", "closeness", "betweenness", "density")
    normalise: bool = True
    positive: Any = None
    screen: int = 10
    bootstraps: int = 150

    def __post_init__(self) -> None:
        for name in ("intake", "candidates", "categorical"):
            object.__setattr__(self, name, as_names(getattr(self, name)))
        object.__setattr__(self, "measures", checked_measures(self.measures))
        if self.network is not None and not getattr(self.network, "is_multilevel", False):
            raise InputError(f"network= takes a MultilevelVAR or a DSEM, not a {type(self.network).__name__}.")
        if self.network is None and not self.candidates:
            raise InputError("Give a network model, or candidates=.")
        require_distinct([self.outcome, *self.intake, *self.candidates], "Give each column one role.")
        require_distinct(
            [self.outcome, *getattr(self.network, "predictors", ())], "The network must not know the outcome."
        )
        require_count("intake variables", len(self.intake), 0, MOST_INTAKE)
        require_count("screen", self.screen, 1, MOST_INTAKE)
        require_count("bootstraps", self.bootstraps, 5, 2000)
