"""The public `CausalModel`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fmtsa_jax.data.diary import Diary
from fmtsa_jax.data.moderators import observe, split_lag
from fmtsa_jax.errors import InputError, require_count
from fmtsa_jax.estimation import draws, parallel
from fmtsa_jax.models.causal import given, imputation
from fmtsa_jax.models.causal.fit import CausalFit
from fmtsa_jax.models.causal.fitting import Person, fit_all
from fmtsa_jax.models.causal.options import CausalOptions
from fmtsa_jax.models.model import Replications, Truth, family, separate_replications
from fmtsa_jax.models.simulation import require_compliance
from fmtsa_jax.results.sample import Sample, require_diary

LONGEST_SERIES = 20_000


@family(outcome="a", exposures=["x"], coefficients="constant")
class CausalModel(CausalOptions):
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

    def fit(self, diary: Diary, *, imputations: int = 10, seed: int = 0, progress: bool = True) -> CausalFit:
        """Fits every person separately. `imputations` and `seed` serve `missing="impute"`."""
        return self.fit_sample(self._sample(diary), imputations, seed, progress).announced()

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

    # What follows serves the layers above.

    def replications(self, diary: Diary, people: int, level: float, ci: str) -> Replications:
        """A coefficient that is found to change counts with its last value."""
        if people > 1:
            raise InputError("A CausalModel is for one person, so its design needs people=1.")
        return separate_replications(self.fit(diary, progress=False), level, ci)

    def replicates_in_one_batch(self, people: int) -> bool:
        return people == 1

    def drawn(self, parameters: Mapping[str, float], design: Diary, generators: Sequence[Any], seed: int) -> Diary:
        return self.simulate(_nested(parameters), design, seed=seed)

    def truth(self, parameters: Mapping[str, float], diary: Diary) -> Truth:
        values = np.concatenate([path[:-1, 0] for path in given.paths(self, _nested(parameters), 1)])
        return Truth(self.labels, values, range(len(values)))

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
            *(part for _, part in parallel.map_chunks(complete, everyone, "Imputing" * progress)), strict=True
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


def _nested(parameters: Mapping[str, float]) -> dict[str, dict[str, float]]:
    nested: dict[str, dict[str, float]] = {}
    for name, value in parameters.items():
        equation, colon, term = name.partition(":")
        if not colon:
            raise InputError(f"A causal coefficient is named like 'mood: texts[-1]', not {name!r}.")
        nested.setdefault(equation.strip(), {})[term.strip()] = value
    return nested
