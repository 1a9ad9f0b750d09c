"""What the fits of all multilevel models share: a population, and shrunken estimates for each person."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary
from fmtsa_jax.errors import FitWarning, InputError, listing, warn
from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.model import BOUNDARY, CONVERGED, Failure
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.results import summary, tables
from fmtsa_jax.results.fit import Values, criteria
from fmtsa_jax.results.inference import Method
from fmtsa_jax.results.sample import Sample, Spread
from fmtsa_jax.results.scenarios import Scenarios
from fmtsa_jax.text import Block, Heading, Summary, count, number, p_value

Numbers = dict[str, np.ndarray]
COLUMNS = ("estimate", "se", "lower", "upper", "p")
_CELLS = 2**22
_MOST_SHOWN = 60
_MOST_PEOPLE_SHOWN = 5
# In the SDs of all answers in the fitted sample.
_FAR = 6
_LEGEND = (
    "a -> b is the effect of a on b at the next occasion. contemporaneous() and between_partial() are partial "
    "correlations: of what the past leaves unexplained, and of people's means. The last column is how much people "
    "differ."
)


class MultilevelModel(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def scale_name(self) -> str: ...

    @property
    def nodes(self) -> Mapping[str, int]: ...

    @property
    def population_labels(self) -> Sequence[Label]: ...

    @property
    def person_labels(self) -> Sequence[Label]: ...


class Outcome(NamedTuple):
    """Of the population's fit. `doubtful` is false if all that is flagged is an everyday variance of zero.

    With `scored`, the fit's people are not those from whom the population was estimated.
    """

    status: str
    message: str
    doubtful: bool = True
    loglik: float = np.nan
    n_params: int = 0
    n_obs: int = 0
    people: int = 0
    diagnostics: Mapping[str, float] = {}
    scored: bool = False


@checked
@dataclass(frozen=True, eq=False, repr=False)
class MultilevelFit(ABC):
    """Rows about the population have no person. Those who were left out have missing numbers; `glance` says why."""

    model: MultilevelModel
    sample: Sample
    outcome: Outcome
    left_out: Mapping[int, Failure]
    moderator_spread: Spread
    estimates: Any

    def tidy(self, *, standardised: bool = False, **intervals: Any) -> pd.DataFrame:
        """The population's parameters, then each person's own. `standardised` gives `at(standardised=True)`."""
        if standardised:
            return self._derived(None, True, intervals)
        level = self.method(intervals).level
        labels = self.model.person_labels
        own = self.person_numbers(level) if self.estimates else dict.fromkeys(COLUMNS, np.zeros((0, len(labels))))
        return self._table(self.model.population_labels, self.population(level), labels, own)

    def glance(self) -> pd.DataFrame:
        """A row for the population, and one for each person who was left out."""
        outcome, codes = self.outcome, np.array([-1, *self.left_out])
        own = criteria(outcome.loglik, outcome.n_params, outcome.n_obs) | {"n_people": outcome.people}
        first = {"status": outcome.status, "message": outcome.message, **own, **outcome.diagnostics}
        table = pd.DataFrame([first, *(failure._asdict() for failure in self.left_out.values())])
        table.insert(0, "person", tables.person_column(self.sample.people, codes))
        return table

    def at(self, values: Values = None, *, standardised: bool = False, **intervals: Any) -> pd.DataFrame:
        """The typical person's network, then everyone's own, at these moderator values. Intervals come from draws.

        `standardised` gives effects in each person's own SDs, and for the population their average over people.
        """
        return self._derived(values, standardised, intervals).drop(columns=["moderator", "p"])

    def score(self, diary: Diary) -> Self:
        """The same population with the people of `diary`, whose estimates it shrinks. Nothing is refitted."""
        self.require_estimates()
        found, (centre, scale) = (
            replace(self._scored(diary), outcome=self.outcome._replace(scored=True)),
            self.answer_units,
        )
        answers = found.sample.overview.answers
        for item, person in np.argwhere(
            (np.hypot(answers.mean - centre, answers.sd) > _FAR * scale) & np.isfinite(answers.low)
        )[:1]:
            warn(
                f"Person {found.sample.people[person]}'s {found.sample.variables[item]!r} lies far outside the "
                "population's answers, so their estimates may mean nothing. Check that it is on the same scale.",
                FitWarning,
            )
        return found.announced(population=False)

    def summary(self, **intervals: Any) -> Summary:
        return Summary.of([self.model.description, self.headline, *self.sections(self.method(intervals).level)])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.model.description} {self.headline}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    # What follows serves the layers above.

    @property
    @abstractmethod
    def answer_units(self) -> tuple[Float[np.ndarray, "item 1"], Float[np.ndarray, "item 1"]]: ...

    @abstractmethod
    def methods(self) -> str: ...

    @abstractmethod
    def population_numbers(self, level: float) -> Numbers: ...

    @abstractmethod
    def person_numbers(self, level: float) -> Numbers:
        """Of the `fitted` people."""

    @abstractmethod
    def network_labels(self, standardised: bool) -> Sequence[Label]: ...

    @abstractmethod
    def network_draws(
        self, who: np.ndarray | None, covariates: Float[np.ndarray, " term"], standardised: bool, draws: int, seed: int
    ) -> Float[np.ndarray, "label 1+draw who"]:
        """The estimate and then draws, for some places in `fitted` or, with None, for the typical person."""

    @abstractmethod
    def _scored(self, diary: Diary) -> Self: ...

    @cached_property
    def fitted(self) -> Int[np.ndarray, " fitted"]:
        return np.setdiff1d(np.arange(len(self.sample.people) * bool(self.estimates)), list(self.left_out))

    @cached_property
    def scenarios(self) -> Scenarios:
        return Scenarios(self.sample, None, self.moderator_spread)

    @property
    def headline(self) -> str:
        outcome, fit = self.outcome, self.glance().iloc[0]
        size = f"{count(outcome.people, 'person', 'people')}, {count(outcome.n_obs, 'occasion')}"
        numbers = f"; -2 log L {-2 * fit['loglik']:.2f}, AIC {fit['aic']:.2f}, BIC {fit['bic']:.2f}"
        if outcome.diagnostics:
            numbers = "; R-hat up to {rhat:.3f}, effective draws from {ess:,.0f}, {divergences} divergences"
            numbers = numbers.format(**outcome.diagnostics)
        scored = f"{count(len(self.fitted), 'person', 'people')} scored under a population of " * outcome.scored
        return f"{scored}{size}: {outcome.status}{numbers * bool(self.estimates)}."

    def covariates(self, values: Values, standardised: bool) -> Float[np.ndarray, " term"]:
        """What `network_draws` takes for these values."""
        return self.scenarios.at(values)[:, 0]

    def method(self, intervals: dict[str, Any]) -> Method:
        if str(intervals.get("ci")) not in ("None", "wald"):
            raise InputError("A multilevel fit has one kind of interval, so leave out ci=.")
        (method := Method.of(intervals)).check(imputed=False, selected=False)
        return method

    def population(self, level: float) -> Numbers:
        blank = dict.fromkeys(COLUMNS, np.full(len(self.model.population_labels), np.nan))
        return self.population_numbers(level) if self.estimates else blank

    def require_estimates(self) -> None:
        if not self.estimates:
            raise InputError(f"The fit has no estimates. {self.outcome.message}")

    def all_draws(self, covariates: np.ndarray, standardised: bool, draws: int, seed: int) -> Iterator[np.ndarray]:
        """`network_draws` of the fitted people, a part at a time, and last of the population.

        Its standardised effects are the average over the people it was fitted to, which a scored fit no longer has.
        """
        sizes = np.full(len(self.fitted), draws * len(self.network_labels(False)))
        total, usable = 0.0, 0
        for _, part in parallel.map_chunks(
            lambda who: self.network_draws(who, covariates, standardised, draws, seed),
            parallel.split(sizes, _CELLS, len(sizes)),
        ):
            total, usable = total + np.nansum(part, 2, keepdims=True), usable + np.isfinite(part).sum(2, keepdims=True)
            yield part
        yield (
            total / np.where(usable * (not self.outcome.scored), usable, np.nan)
            if standardised
            else self.network_draws(None, covariates, False, draws, seed)
        )

    def announced(self, population: bool = True) -> Self:
        """Gives the one warning about all that failed."""
        outcome, problems = self.outcome, []
        if population and outcome.status != CONVERGED and (outcome.doubtful or outcome.status != BOUNDARY):
            problems.append(f"The fit ended with status {outcome.status!r}. {outcome.message}")
        if self.left_out:
            people = self.sample.people[list(self.left_out)]
            problems.append(
                f"{len(people):,} of {len(self.sample.people):,} people were left out ({listing(people)}); "
                f"fit.glance() has each reason. Person {people[0]}: {next(iter(self.left_out.values())).message}"
            )
        if problems:
            warn(" ".join(problems), FitWarning)
        return self

    def sections(self, level: float) -> list[Block]:
        blocks: list[Block] = [Heading("Data"), *self.sample.notes]
        if problems := list(summary.failures(self.glance(), "Population")):
            blocks += [Heading("Problems" if self.outcome.doubtful or self.left_out else "Notes"), *problems]
        if not self.estimates:
            return blocks
        if self.outcome.scored:
            own, names = self.person_numbers(level), [label.name for label in self.model.person_labels]
            cells = np.vectorize(lambda *row: "{} [{}, {}]".format(*map(number, row)))(
                *(own[name][:_MOST_PEOPLE_SHOWN].T for name in ("estimate", "lower", "upper"))
            )
            first = pd.DataFrame(cells, names, self.sample.people[self.fitted[:_MOST_PEOPLE_SHOWN]].map(str))
            blocks += [
                Heading(
                    "Scored people" + f", the first {_MOST_PEOPLE_SHOWN}" * (len(self.fitted) > _MOST_PEOPLE_SHOWN)
                ),
                first,
            ]
        labels = self.model.population_labels
        table = pd.DataFrame(self.population(level), [label.name for label in labels])
        between = table["estimate"].reindex([label._replace(block=f"sd_{label.block}").name for label in labels])
        shown = table.loc[:, :"upper"].map(number).rename(columns={"lower": f"{level:.0%} lower"})
        shown = shown.assign(p=table["p"].map(p_value), SD=between.map(number).to_numpy())
        hidden = ("sd_", "person_mean", "residual_slope", *["between_correlation"] * (len(labels) > _MOST_SHOWN))
        rows = np.array([not label.block.startswith(hidden) for label in labels])
        blocks += [
            Heading("Population"),
            _LEGEND
            + " Rows hold at moderators and predictors of 0, or at their first level."
            * any(label.moderator for label in labels),
        ]
        if rows.sum() > _MOST_SHOWN:
            rows &= (table["p"] < 1 - level).to_numpy()
            blocks.append(f"Only rows with p < {1 - level:.2g} are shown; fit.tidy() and estimates.csv have all.")
        return [*blocks, shown[rows]]

    def _derived(self, values: Values, standardised: bool, intervals: dict[str, Any]) -> pd.DataFrame:
        self.require_estimates()
        _, level, draws, seed = self.method(intervals)
        covariates, labels = self.covariates(values, standardised), self.network_labels(standardised)
        *people, typical = (
            summarised(part[:, 0].T, part[:, 1:].transpose(1, 2, 0), level)
            for part in self.all_draws(covariates, standardised, draws, seed)
        )
        own = {name: np.concatenate([typical[name][:0], *(part[name] for part in people)]) for name in COLUMNS}
        table = self._table(labels, {name: column[0] for name, column in typical.items()}, labels, own)
        return table.assign(
            extrapolated=self.scenarios.extrapolated(covariates[: len(self.moderator_spread.mean), None])[0]
        )

    def _table(
        self, labels: Sequence[Label], population: Numbers, own_labels: Sequence[Label], own: Numbers
    ) -> pd.DataFrame:
        numbers = {name: np.full((len(self.sample.people), len(labels) + len(own_labels)), np.nan) for name in COLUMNS}
        for name, column in numbers.items():
            column[0, : len(labels)], column[self.fitted, len(labels) :] = population[name], own[name]
        shared = np.arange(len(labels) + len(own_labels)) < len(labels)
        return tables.long_table(self.sample.people, [*labels, *own_labels], numbers, shared, 0)


def summarised(
    estimate: np.ndarray, draws: Float[np.ndarray, "draw ..."], level: float, constants: bool = False
) -> Numbers:
    """Quantile intervals, and twice the smaller tail as p. Draws at which a quantity does not exist are left out.

    An interval of no width is missing, as that of a fixed parameter is, unless `constants` are to keep theirs.
    """
    ordered, usable = np.sort(draws, 0), np.isfinite(draws).sum(0)
    size = np.where(usable > len(draws) / 2, usable, np.nan)
    lower, upper = (
        np.take_along_axis(ordered, np.rint(share * (usable - 1)).astype(int)[None], 0)[0]
        for share in ((1 - level) / 2, (1 + level) / 2)
    )
    se = np.sqrt(np.nansum((draws - np.nansum(draws, 0) / size) ** 2, 0) / size)
    tail = np.minimum(1, 2 * (1 + np.minimum((draws > 0).sum(0), (draws < 0).sum(0))) / (1 + size))
    varies = np.isfinite(size) & ((upper > lower) | constants)
    return {"estimate": estimate} | dict(
        zip(COLUMNS[1:], np.where(varies, [se, lower, upper, tail], np.nan), strict=True)
    )
