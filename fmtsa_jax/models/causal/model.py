"""The public `CausalModel`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary, columns
from fmtsa_jax.data.moderators import observe, split_lag
from fmtsa_jax.errors import FitWarning, InputError, require_choice, require_count, warn
from fmtsa_jax.estimation import draws, parallel
from fmtsa_jax.models.causal import given, imputation, summary
from fmtsa_jax.models.causal.equations import Equation, Request, build, requests
from fmtsa_jax.models.causal.fit import CausalFit
from fmtsa_jax.models.causal.fitting import Person, fit_all
from fmtsa_jax.models.naming import as_lists
from fmtsa_jax.models.simulation import require_compliance
from fmtsa_jax.results.sample import Sample, require_diary
from fmtsa_jax.text import count

MOST_TERMS = 60
LONGEST_SERIES = 20_000


def _plain(kinds: Any) -> Any:
    """A copy in plain Python, which can be saved, and which the caller's later changes do not reach."""
    if isinstance(kinds, Mapping):
        return {str(name): _plain(kind) for name, kind in kinds.items()}
    return kinds if isinstance(kinds, str) else [int(point) for point in columns.as_list(kinds)]


@checked
@dataclass(frozen=True)
class CausalModel:
    """Effects of exposures on an outcome in one person's series, with coefficients that may change over time.

    The outcome depends on its own past, on the exposures now and before, and on the covariates before. Each covariate
    depends on the covariates before, and on the exposures and the outcome now.

    Args:
        exposures: `"work[-1]"` is work one occasion earlier, for an exposure that is reported after the outcome.
        coefficients: `"auto"`, `"constant"`, or `{equation: {term: kind}}`, in which what is unlisted is constant.
            A kind is `"constant"`, `"random_walk"`, `"auto"`, or a list of the occasions at which new periods begin.
            Terms are spelled `intercept`, `texts`, `texts[-1]`; `noise` is the noise variance.
        interactions: Pairs of an exposure and a covariate or the outcome, whose previous value modifies its effect.
        missing: `"drop"` fits each equation to the occasions that have all it needs. `"impute"` also draws missing
            outcomes and covariates.
    """

    outcome: str
    exposures: Sequence[str]
    covariates: Sequence[str] = ()
    _: KW_ONLY
    lags: int = 1
    coefficients: Any = "auto"
    interactions: Sequence[Sequence[str]] = ()
    missing: str = "drop"

    def __post_init__(self) -> None:
        for name in ("exposures", "covariates"):
            object.__setattr__(self, name, tuple(map(str, columns.as_list(getattr(self, name)))))
        object.__setattr__(self, "interactions", as_lists(self.interactions))
        if not isinstance(self.outcome, str) or not self.exposures:
            raise InputError("Name one outcome and at least one exposure.")
        bases = [columns.fold(split_lag(name)[0]) for name in self.variables]
        if clashing := [name for name in bases if bases.count(name) > 1 or name in ("intercept", "noise")]:
            raise InputError(
                f"{clashing[0]!r} has two meanings in this model. Name each column once, and none 'intercept' or "
                "'noise'."
            )
        require_count("lags", self.lags, 1, 30)
        require_choice("missing", self.missing, ("drop", "impute"))
        if (size := len(self.equations[0].terms)) > MOST_TERMS:
            raise InputError(
                f"The outcome's equation has {size} terms; the limit is {MOST_TERMS}. Use fewer lags or variables."
            )
        assert self.requests, "so that a mistake in them shows now"
        object.__setattr__(self, "coefficients", _plain(self.coefficients))

    def fit(self, diary: Diary, *, imputations: int = 10, seed: int = 0, progress: bool = True) -> CausalFit:
        """Fits every person separately. `imputations` and `seed` serve `missing="impute"`."""
        fit = self.fit_sample(self._sample(diary), imputations, seed, progress)
        if problems := list(summary.problems(fit)):
            warn(f"{summary.outcome(fit)} {problems[0]}", FitWarning)
        return fit

    def given(self, coefficients: Any, diary: Diary) -> CausalFit:
        """A fit with these coefficients instead of estimates, whose effects are the true ones, without intervals.

        Args:
            coefficients: `{equation: {term: value}}`. A value is a number, or one for each occasion from a person's
                first. What is unlisted is 0, and an unlisted `noise` variance is 1.
        """
        sample = self._sample(diary)
        people = self._people(sample)
        return CausalFit(
            self, sample, people, tuple(given.as_fits(self, coefficients, len(one.position)) for one in people)
        )

    def simulate(
        self,
        coefficients: Any,
        design: Diary,
        *,
        policies: Mapping[str, Any] | None = None,
        compliance: float = 1.0,
        seed: int = 0,
    ) -> Diary:
        """Draws the outcome and the covariates on the grid of `design`, from `coefficients` as in `given`.

        Args:
            design: It supplies the exposures that have no policy.
            policies: For an exposure, a function from the past, such as `past["mood[-1]"]`, to its chance of being 1.
            compliance: The chance that an occasion keeps its outcome and covariates.
        """
        require_compliance(compliance)
        rules = {self.exposure(name): policy for name, policy in (policies or {}).items()}
        drawn = [index for index in range(len(self.variables)) if index in rules or index >= len(self.exposures)]
        names = [self.variables[index] for index in drawn]
        sample = self._sample(require_diary(design).with_numbers({name: np.zeros(len(design.grid)) for name in names}))
        if np.isnan(sample.series.answers).any():
            raise InputError("The design must give each exposure at every occasion, or else it needs a policy.")
        seeds = draws.person_seeds(sample.people, seed)
        values = np.concatenate(given.draw(self, coefficients, rules, list(self._people(sample)), seeds), 1)
        values[len(self.exposures) :, draws.Streams(seeds).draw("random", design.grid.lengths) >= compliance] = np.nan
        return design.with_numbers(dict(zip(names, values[drawn], strict=True)), f"Simulated {', '.join(names)}.")

    # What follows serves the fit.

    @property
    def variables(self) -> tuple[str, ...]:
        return *self.exposures, self.outcome, *self.covariates

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        return build(self.variables, len(self.exposures), self.lags, self.interactions)

    @cached_property
    def requests(self) -> tuple[Request, ...]:
        return requests(self.equations, self.coefficients)

    @property
    def description(self) -> str:
        adjusted = f", adjusted for {', '.join(self.covariates)}" * bool(self.covariates)
        return f"Effects of {', '.join(self.exposures)} on {self.outcome}{adjusted}, with {count(self.lags, 'lag')}."

    def exposure(self, name: str) -> int:
        for names in (self.exposures, [split_lag(one)[0] for one in self.exposures]):
            if columns.fold(name) in (folded := list(map(columns.fold, names))):
                return folded.index(columns.fold(name))
        raise InputError(f"{name!r} is not among exposures={list(self.exposures)}.")

    def with_lags(self, lags: int) -> "CausalModel":
        """Without the kinds of terms that the new model lacks."""
        other = replace(self, lags=lags, coefficients="constant")
        if not isinstance(self.coefficients, Mapping):
            return replace(other, coefficients=self.coefficients)
        kept = {}
        for name, kinds in self.coefficients.items():
            old, new = next(
                pair
                for pair in zip(self.equations, other.equations, strict=True)
                if columns.fold(pair[0].name) == columns.fold(name)
            )
            kept[name] = (
                kinds
                if isinstance(kinds, str)
                else {term: kind for term, kind in kinds.items() if old.names[old.index(term)] in new.names}
            )
        return replace(other, coefficients=kept)

    def fit_sample(self, sample: Sample, imputations: int = 10, seed: int = 0, progress: bool = True) -> CausalFit:
        require_count("imputations", imputations, 2, 200)
        people = self._people(sample)
        fits = fit_all(self, people, progress)
        if self.missing == "drop":
            return CausalFit(self, sample, people, tuple(fits))
        seeds = draws.person_seeds(sample.people, seed)

        def complete(who: np.ndarray) -> Any:
            return imputation.impute(
                self, people[who[0]], fits[who[0]], imputations, np.random.default_rng(seeds[who[0]])
            )

        everyone = list(np.arange(len(people))[:, None])
        pooled, completed = zip(
            *(part for _, part in parallel.map_chunks(complete, everyone, "Imputing" if progress else None)),
            strict=True,
        )
        note = f"Missing outcomes and covariates were imputed {imputations} times under the model itself (seed {seed})."
        return CausalFit(self, sample.noting(note), people, pooled, completed)

    def _sample(self, diary: Diary) -> Sample:
        if (longest := require_diary(diary).grid.lengths.max()) > LONGEST_SERIES:
            raise InputError(
                f"A series has {longest:,} occasions; this model's limit is {LONGEST_SERIES:,}. Use daily()."
            )
        lagged = {
            name: observe(diary, name, set())
            for name in self.variables
            if name not in diary.columns and split_lag(name)[1]
        }
        if wrong := [name for name, (coding, _) in lagged.items() if coding.kind == "categorical"]:
            raise InputError(f"{wrong[0]!r} must be numeric. Derive a 0/1 column from it.")
        return Sample.of(
            diary.with_numbers({name: values[0] for name, (_, values) in lagged.items()}), self.variables, []
        )

    @staticmethod
    def _people(sample: Sample) -> tuple[Person, ...]:
        return tuple(Person.of(sample, who) for who in range(len(sample.people)))
