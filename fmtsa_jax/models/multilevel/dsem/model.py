"""The public `DSEM`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pandas as pd

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary, columns
from fmtsa_jax.errors import InputError, require_choice, require_count, require_extra
from fmtsa_jax.models.multilevel import screening
from fmtsa_jax.models.multilevel.dsem import simulation
from fmtsa_jax.models.multilevel.dsem.bound import RANDOM, BoundDSEM
from fmtsa_jax.models.multilevel.dsem.fit import DSEMFit
from fmtsa_jax.models.multilevel.dsem.fitting import Problem, Settings
from fmtsa_jax.models.multilevel.dsem.people import People
from fmtsa_jax.models.naming import BLOCKS, Selection, as_factors, as_names, require_distinct
from fmtsa_jax.models.options import ModeratedOptions


@checked
@dataclass(frozen=True)
class DSEM(ModeratedOptions):
    """A VAR within people, around latent means, whose parameters vary between people.

    Arguments that are not listed here are those of `ModeratedVAR`, with the log link for the innovations.

    Args:
        variables: The nodes; or a dict of factors and their items, in which a lone item has no error.
        covariates: Columns with an effect at the same occasion. They get latent means too, and may have gaps.
        form: `"dsem"`, in which a covariate's effect carries over through the lags, or `"residual"`.
        random: What varies between people: blocks, single parameters, or moderation effects such as `"alone: mean"`.
        correlated: Which of those correlate; True for all and False for none.
        predictors: Columns with one value per person that predict every random effect; or a dict of what each predicts.
    """

    variables: Any
    moderators: Sequence[str] = ()
    _: KW_ONLY
    covariates: Sequence[str] = ()
    form: str = "dsem"
    random: Sequence[str] = RANDOM
    correlated: Sequence[str] | bool = ("mean",)
    predictors: Selection = ()
    lags: int = 1
    moderate: Selection = BLOCKS
    center: bool = False
    fill: Any = "expected"
    categorical: Sequence[str] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)
    equal: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        factors = as_factors(self.variables) if isinstance(self.variables, Mapping) else None
        for name in ("covariates", "random", *["correlated"] * (not isinstance(self.correlated, bool))):
            self._store(name, as_names(getattr(self, name)))
        targets = self.predictors if isinstance(self.predictors, Mapping) else None
        self._store(
            "predictors",
            {str(name): as_names(own) for name, own in targets.items()}
            if targets
            else as_names(self.predictors if targets is None else ()),
        )
        of_people = [
            name for name in as_names(self.categorical) if columns.fold(name) in map(columns.fold, self.predictors)
        ]
        self._store("categorical", [name for name in as_names(self.categorical) if name not in of_people])
        self._store("variables", self.variables if factors is None else tuple(dict.fromkeys(sum(factors.values(), ()))))
        self._check_shared_options()
        self._store("variables", factors or self.variables)
        self._store("categorical", (*self.categorical, *of_people))
        latent = [name for name, items in self.factors.items() if items != (name,)]
        require_distinct(
            [*latent, *self.items, *self.covariates, *self.moderators, *self.predictors],
            "Give each column one role, and each factor a name that no column has.",
        )
        require_count("lags", self.lags, 1, 100)
        require_choice("form", self.form, ("dsem", "residual"))
        self._store("moderate", self._selection(self.moderate))
        if self.imputed():
            raise InputError("A DSEM needs one value per occasion. Use another rule than fill='multiple'.")

    @property
    def factors(self) -> Mapping[str, tuple[str, ...]]:
        return self.variables if isinstance(self.variables, Mapping) else {name: (name,) for name in self.variables}

    @property
    def items(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(sum(self.factors.values(), ())))

    def fit(
        self,
        diary: Diary,
        *,
        method: str = "laplace",
        draws: int | None = None,
        chains: int = 4,
        warmup: int = 150,
        seed: int = 0,
        progress: bool = True,
    ) -> DSEMFit:
        """Fits everyone at once.

        Args:
            method: `"laplace"`, an approximate marginal likelihood; or `"nuts"`, full Bayes.
            draws: For Laplace, of each person's importance sample (256 or more by default); for NUTS, per chain (500).
        """
        require_choice("method", method, ("laplace", "nuts"))
        if draws is not None:
            require_count("draws", draws, 20, 100_000)
        require_count("chains", chains, 2, 64)
        require_count("warmup", warmup, 20, 100_000)
        if method == "laplace" and (chains, warmup) != (Settings().chains, Settings().warmup):
            raise InputError("chains= and warmup= are for method='nuts'.")
        people, settings = People.of(self, diary), Settings(method, draws, chains, warmup, seed)
        model = BoundDSEM(self, people.sample.moderators, people.codings, people.scales())
        if method == "nuts":
            require_extra("bayes", "blackjax", "method='nuts'")
            screening.require_size(
                len(diary.people), chains * settings.per_chain * max(1, int(model.pattern.varies.sum()))
            )
            if not model.pattern.varies.any():
                raise InputError("method='nuts' needs a random effect. Name one in random=.")
        left_out = people.left_out(model)
        outcome, estimates = Problem(model, people, left_out, settings).fit(progress)
        # A factor's constant item spoils a fit only if it drags everyone's error variance to zero, so it gets a chance.
        if estimates is None and (more := people.left_out(model, factors_too=True)).keys() != left_out.keys():
            left_out, (outcome, estimates) = more, Problem(model, people, more, settings).fit(progress)
        return DSEMFit(
            model, people.sample, outcome, left_out, people.sample.pooled_spread(), estimates, settings
        ).announced()

    def simulate(
        self, parameters: Mapping[str, float] | pd.DataFrame, design: Diary, *, compliance: float = 1.0, seed: int = 0
    ) -> Diary:
        """Draws people, and then their variables and covariates, as `ModeratedVAR.simulate` does.

        Args:
            parameters: A table like `fit.tidy()`; or population values by name, such as `"sd(a -> b)"`, where other
                loadings and SDs of means are 1 and all else is 0.
        """
        return simulation.simulate(self, parameters, design, compliance, seed)
