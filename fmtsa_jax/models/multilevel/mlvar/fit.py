"""The public `MultilevelVARFit`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary
from fmtsa_jax.errors import InputError, listing
from fmtsa_jax.estimation import wald
from fmtsa_jax.estimation.draws import Streams, numbered, person_seeds
from fmtsa_jax.estimation.estimates import standard_errors
from fmtsa_jax.estimation.labels import Label, Role
from fmtsa_jax.estimation.mixed.covariances import Pattern
from fmtsa_jax.estimation.mixed.population import Design
from fmtsa_jax.estimation.mixed.regressions import Regressions, fit_regressions
from fmtsa_jax.estimation.statuses import BOUNDARY, CONVERGED, NOT_CONVERGED, TOO_LITTLE_DATA, Failure
from fmtsa_jax.models.multilevel import screening, spreads
from fmtsa_jax.models.multilevel.mlvar import generating, stages
from fmtsa_jax.models.multilevel.mlvar.options import MultilevelVAROptions
from fmtsa_jax.models.multilevel.mlvar.products import Products, Scales, others
from fmtsa_jax.models.multilevel.screening import require_random_lags
from fmtsa_jax.models.series.derived import predictability
from fmtsa_jax.results.method import Method
from fmtsa_jax.results.multilevel import MultilevelFit, Outcome
from fmtsa_jax.results.networks import GROUP_CONTRASTS, Draw, from_partials
from fmtsa_jax.results.sample import Sample, require_diary
from fmtsa_jax.results.tables import Numbers, criteria
from fmtsa_jax.text import count

_FEW_PAIRS = 20


@checked
@dataclass(frozen=True, eq=False, repr=False)
class MultilevelVARFit(MultilevelFit):
    """The likelihood in `glance` is the sum over the temporal equations, and `n_obs` counts pairs of occasions."""

    model: MultilevelVAROptions
    estimates: Annotated[Any, stages.Stages]

    def equations(self) -> pd.DataFrame:
        """A row per regression, with its likelihood as lme4 gives it."""
        self.require_estimates()
        rows, names, tables = self.outcome.n_obs, self.model.variables, []
        for name, (stage, pattern) in zip(("temporal", "contemporaneous"), self._stages, strict=False):
            coefficients, _, entries, _ = stage.population
            singular = spreads.is_singular(pattern, entries) | (entries[:, pattern.is_variance] == 0).any(1)
            numbers = criteria(
                stage.loglik - rows * np.log(self._units[1]), coefficients.shape[1] + len(pattern) + 1, rows
            )
            tables.append(
                pd.DataFrame(
                    {"stage": name, "outcome": names, "status": np.where(singular, BOUNDARY, CONVERGED), **numbers}
                )
            )
        return pd.concat(tables, ignore_index=True)

    # What follows serves the layers above.

    @property
    def answer_units(self) -> tuple[np.ndarray, np.ndarray]:
        return self.estimates.scales.mean[:, None], self.estimates.scales.sd[:, None]

    @property
    def scale_name(self) -> str:  # type: ignore[override]
        return "z-score" if self.model.scale else "raw"

    @property
    def likelihood_of(self) -> str:  # type: ignore[override]
        return f"mlVAR's regressions on {self.scale_name} answers"

    def methods(self) -> str:
        return self.model.methods()

    def population_numbers(self, level: float) -> Numbers:
        (mean, sd), rest, means, between = self._units, others(len(self._units[0])), [], []
        ratios = self.effect_units, sd[:, None] / sd[rest]
        for number, (stage, pattern) in enumerate(self._stages):
            for to, (values, root, entries, entry_root) in enumerate(zip(*stage.population, strict=True)):
                units = ratios[number][to]
                matrix, offset = np.diag(units if number else np.append(units, ratios[1][to])), 0 * values
                if not number:  # the person means are no longer centred
                    matrix[0, 1 + len(sd) :], offset[0] = -ratios[1][to] * mean[rest[to]], mean[to]
                means.append(wald.numbers(matrix @ values + offset, standard_errors(matrix @ root), level))
                scale = units[pattern.pairs].prod(0)
                between.append(
                    spreads.numbers(pattern, entries * scale, entry_root * scale[:, None], self.outcome.people, level)
                )
        noise = self.estimates.first.noise * sd**2
        variances = wald.numbers(noise, noise * np.sqrt(2 / self.outcome.n_obs), level) | {"p": np.nan * noise}
        edges = np.c_[self.estimates.contemporaneous, stages.between_network(self.estimates)]
        return spreads.joined([*means, *between, variances, spreads.correlation_numbers(edges[0], edges[1], level)])

    def person_numbers(self, level: float) -> Numbers:
        people = self.estimates.people
        units = self.effect_units[:, None]
        partials, errors = self.estimates.own_contemporaneous
        values = people.values * units + np.eye(1, units.shape[2]) * self._units[0][:, None, None]
        temporal = (part.swapaxes(0, 1).reshape(len(self.fitted), -1) for part in (values, people.errors * units))
        return spreads.joined(
            [wald.numbers(next(temporal), next(temporal), level), spreads.correlation_numbers(partials, errors, level)]
        )

    def predictability(self, scenario: np.ndarray, method: Method | None) -> Draw:
        """Everyone has the population's innovations, as the regressions assume."""
        sd = np.sqrt(self.estimates.first.noise) * self._units[1]
        return predictability(self.network(scenario), self.model.variables, method, self._related * np.outer(sd, sd))

    @property
    def _related(self) -> Float[np.ndarray, "item item"]:
        """The innovations' correlations; NaN if the contemporaneous network implies none."""
        partials = np.zeros((len(self.model.variables),) * 2)
        partials[np.tril_indices(len(partials), -1)] = self.estimates.contemporaneous[0]
        cov = from_partials(partials + partials.T)
        return cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))

    def network_labels(self, standardised: bool) -> Sequence[Label]:
        return [label for label in self.model.person_labels if label.role is not Role.INTERCEPT]

    def network_draws(
        self, who: np.ndarray | None, covariates: np.ndarray, standardised: bool, draws: int, seed: int
    ) -> np.ndarray:
        """The equations are fitted apart, but err together as their innovations do. Undirected edges do not."""
        mixing = np.linalg.cholesky(own) if np.isfinite(own := self._related).all() else np.eye(len(own))
        found, size = self.estimates, len(self.model.variables)
        population = found.first.population
        shared, units = population.errors(draws, seed), self.effect_units[:, None, 1:] ** (not standardised)
        shared = np.tensordot(mixing, shared, 1)
        if who is None:
            values = population.coefficients[:, None]
            drawn = (population.coefficients[..., None] + population.coefficient_root @ shared)[:, None]
            (partials, errors), seeds = found.contemporaneous[:, None], person_seeds([None], seed)
        else:
            partials, errors = found.own_contemporaneous[:, who]
            seeds = person_seeds(self.sample.people[self.fitted[who]], seed)
            values, drawn = found.people.values[:, who], found.people.draw(who, seeds, shared, mixing)
        if standardised:
            sd = self.sample.overview.answers.sd[:, self.fitted if who is None else self.fitted[who]]
            sd = sd / found.scales.sd[:, None]
            units = sd.T / np.where(sd > 1e-9, sd, np.inf)[..., None]  # nothing moves an item that never varies
            units = units.mean(1, keepdims=True) if who is None else units
        lags = np.concatenate([values[..., None], drawn], 3)[:, :, 1 : 1 + size] * units[..., None]
        noise = Streams(numbered(seeds, np.zeros(len(seeds), int))).draw("normal", 1 + draws, partials.shape[1])
        noise = noise.reshape(len(seeds), 1 + draws, partials.shape[1]).T
        edges = partials.T[:, None] + np.where(np.arange(1 + draws)[:, None] > 0, errors.T[:, None] * noise, 0)
        return np.concatenate([lags.transpose(0, 2, 3, 1).reshape(size**2, 1 + draws, -1), np.clip(edges, -1, 1)])

    def group_effects(self, diary: Diary, group: str, second: np.ndarray) -> tuple[np.ndarray, ...]:
        require_random_lags(self.model.temporal != "fixed")
        products = _prepared(self.sample, self.estimates.scales, self.estimates.beeps)[1]
        size = len(self.model.variables)
        people = len(second)
        sums, design = products.temporal()
        by_group = np.broadcast_to(second[:, None], (size, people, 1 + size))
        design = Design(np.append(design.effect, np.arange(1 + size)), np.concatenate([design.values, by_group], 2))
        found = fit_regressions(sums, design, self.model.temporal_pattern, products.rows.sum())
        if not found.settled.all():
            raise InputError(
                "The model with group effects has no single maximum. Use fewer variables, or temporal='orthogonal'."
            )
        rows, contrasts = [np.arange(1, 1 + size), np.arange(-size, 0)], GROUP_CONTRASTS @ [[1, 0], [1, 1]]
        estimate, root = (
            np.einsum("cg,tgf...,tf->cft...", contrasts, part[:, rows], self.effect_units[:, 1:])
            for part in found.population[:2]
        )
        # Maximum likelihood leaves the variances a little small.
        return (
            estimate.reshape(3, -1),
            standard_errors(root).reshape(3, -1) * np.sqrt(people / (people - 2)),
            np.array(people - 2),
        )

    def as_truth(self, person: Any) -> dict[str, float]:
        self.require_estimates()
        return generating.from_table(self.model, self.tidy())

    def _scored(self, diary: Diary) -> Self:
        sample = Sample.of(require_diary(diary), self.model.variables, ())
        sample, products, left_out = _prepared(sample, self.estimates.scales, self.estimates.beeps)
        if not len(products.rows):
            raise InputError(f"Nobody can be scored. Person {sample.people[0]}: {left_out[0].message}")
        return replace(
            self, sample=sample, left_out=left_out, estimates=stages.score(self.model, self.estimates, products)
        )

    @property
    def _stages(self) -> list[tuple[Regressions, Pattern]]:
        return _with_patterns(self.model, self.estimates)

    @property
    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        mean, sd = self.estimates.scales
        return (0 * mean, np.ones_like(sd)) if self.model.scale else (mean, sd)

    @property
    def effect_units(self) -> Float[np.ndarray, "item 1+item"]:
        return self._units[1][:, None] / np.append(1, self._units[1])


def fit_diary(model: MultilevelVAROptions, diary: Diary, progress: bool) -> MultilevelVARFit:
    sample, size = Sample.of(require_diary(diary), model.variables, ()), len(model.variables)
    screening.require_size(len(sample.people), 2 * size**3)
    scales, beeps = Scales.of(sample.series), 0 if diary.grid.beep is None else int(diary.grid.beep.max())
    sample, products, left_out = _prepared(sample, scales, beeps)
    rows, kept = int(products.rows.sum()), np.setdiff1d(np.arange(len(sample.people)), list(left_out))
    outcome = Outcome(
        CONVERGED, "", False, np.nan, size * (2 * size + 1 + len(model.temporal_pattern)), rows, len(kept)
    )
    found = None
    failure = screening.whole_sample(sample.series.take(kept), model.variables, (), 1, size + 2)
    if not failure and rows < (needed := len(kept) * int(model.temporal_pattern.varies.sum()) + 1):
        message = f"There are {rows:,} complete pairs of adjacent occasions; this model needs at least {needed:,}."
        failure = Failure(TOO_LITTLE_DATA, f"{message} Use fewer variables, temporal='fixed', or a DSEM.")
    if not failure:
        with np.errstate(all="ignore"):
            found = stages.fit(model, products, scales, beeps, progress)
        outcome, failure = _judged(model, found, outcome)
    if failure:
        outcome = outcome._replace(status=failure.status, message=failure.message, doubtful=True, loglik=np.nan)
        found = None
    return MultilevelVARFit(model, sample, outcome, left_out, sample.pooled_spread(), found)


def _prepared(sample: Sample, scales: Scales, beeps: int) -> tuple[Sample, Products, dict[int, Failure]]:
    products = Products.of(sample.series, scales, sample.observed.grid.beep if beeps else None, beeps)
    failure = Failure(TOO_LITTLE_DATA, "No two adjacent occasions have answers on every variable.")
    if len(few := sample.people[(products.rows > 0) & (products.rows < _FEW_PAIRS)]):
        sample = sample.noting(
            f"{count(len(few), 'person has', 'people have')} under {_FEW_PAIRS} complete pairs of occasions "
            f"({listing(few)}). Short series bias this estimator's autoregressions downward; a DSEM avoids that."
        )
    return sample, products.take(products.rows > 0), dict.fromkeys(np.flatnonzero(products.rows == 0).tolist(), failure)


def _with_patterns(model: MultilevelVAROptions, found: stages.Stages) -> list[Any]:
    return [(found.first, model.temporal_pattern), (found.second, model.residual_pattern)][: 1 + bool(found.second)]


def _judged(model: MultilevelVAROptions, found: stages.Stages, outcome: Outcome) -> tuple[Outcome, Failure | None]:
    both, names = _with_patterns(model, found), np.array(model.variables, object)
    if len(unsettled := names[~np.all([stage.settled for stage, _ in both], 0)]):
        message = f"The regressions of {listing(map(repr, unsettled))} have no single maximum."
        return outcome, Failure(
            NOT_CONVERGED, f"{message} Check whether people's means differ, or try temporal='orthogonal'."
        )
    entries = [own for stage, _ in both for own in stage.population.entries]
    zero = [
        label._replace(block=label.block.removeprefix("sd_"), role=Role.OTHER)
        for (_, labels), own in zip(model.equations, entries, strict=True)
        for label, value in zip(labels, own, strict=True)
        if value == 0 and label.block in ("sd_lag", "sd_residual_slope")
    ]
    flat = list(names[found.first.population.entries[:, 0] == 0])
    message = spreads.flags(
        flat, zero, any(spreads.is_singular(pattern, stage.population.entries).any() for stage, pattern in both)
    )
    loglik = found.first.loglik.sum() - (not model.scale) * outcome.n_obs * np.log(found.scales.sd).sum()
    return outcome._replace(
        status=BOUNDARY if message else CONVERGED, message=message, doubtful=bool(flat), loglik=float(loglik)
    ), None
