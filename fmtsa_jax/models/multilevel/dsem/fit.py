"""The public `DSEMFit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary, columns
from fmtsa_jax.errors import InputError, require_extra
from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.draws import person_seeds
from fmtsa_jax.estimation.estimates import standard_errors
from fmtsa_jax.estimation.mixed.posterior import COEFFICIENT_SD, LKJ_SHAPE, SD_SCALE
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.models.multilevel import spreads
from fmtsa_jax.models.multilevel.dsem import derived
from fmtsa_jax.models.multilevel.dsem.bound import BoundDSEM
from fmtsa_jax.models.multilevel.dsem.fitting import DsemEstimates, Problem, Settings
from fmtsa_jax.models.multilevel.dsem.people import People
from fmtsa_jax.results.fit import Values
from fmtsa_jax.results.multilevel import COLUMNS, MultilevelFit, Numbers, summarised


@checked
@dataclass(frozen=True, eq=False, repr=False)
class DSEMFit(MultilevelFit):
    """After NUTS, estimates are posterior means, `se` posterior SDs, and `p` twice the smaller tail beyond zero."""

    model: BoundDSEM
    estimates: Any
    settings: Settings

    def to_arviz(self) -> Any:
        """The draws: a variable for each population parameter, and `person` with everyone's own."""
        if self.estimates is None or self.estimates.chains is None or self.estimates.people is not None:
            raise InputError("Only a fit by method='nuts' has draws to export.")
        require_extra("bayes", "arviz", "Exporting draws")
        import arviz
        import xarray

        model, chains, axes = self.model, self.estimates.chains, ("chain", "draw")
        rows = np.moveaxis(self._population_draws().reshape(*chains.energy.shape, -1), 2, 0)
        posterior: Any = {
            label.name: (axes, values)
            for label, values in zip(model.population_labels, rows, strict=True)
            if np.ptp(values) > 0
        }
        own = self._reported(np.arange(len(self.fitted)), chains.energy.size, 0)[model.personal, 1:]
        posterior["person"] = (
            (*axes, "id", "parameter"),
            np.moveaxis(own, 0, -1).reshape(*chains.energy.shape, len(self.fitted), -1),
        )
        places = dict(zip(axes, map(np.arange, chains.energy.shape), strict=True))
        names = {
            "id": self.sample.people[self.fitted].tolist(),
            "parameter": [label.name for label in model.person_labels],
        }
        stats = {name: (axes, getattr(chains, name)) for name in ("diverging", "n_steps", "energy")}
        groups: Any = {
            "posterior": xarray.Dataset(posterior, places | names),
            "sample_stats": xarray.Dataset(stats, places),
        }
        # ArviZ 1 works on xarray's own trees. Python 3.11 can only have the older one.
        return arviz.InferenceData(**groups) if arviz.__version__ < "1" else xarray.DataTree.from_dict(groups)

    # What follows serves the layers above.

    @property
    def answer_units(self) -> tuple[np.ndarray, np.ndarray]:
        return self.model.scales[:2]

    def covariates(self, values: Values, standardised: bool) -> Float[np.ndarray, " term"]:
        """The moderators' terms, then the typical person's predictors."""
        rest, typical, place = (
            dict(values) if isinstance(values, Mapping) else values,
            self.model.scales.predictor_centre[:, 0].copy(),
            0,
        )
        for coding in self.model.predictors if isinstance(rest, dict) else ():
            for name in [name for name in rest or () if columns.fold(name) == columns.fold(coding.name)]:
                if standardised:
                    raise InputError(
                        "Standardised effects are averages over people, so they cannot be taken at a value of "
                        f"{name!r}."
                    )
                typical[place : place + len(coding.terms)] = coding.encode(rest.pop(name))  # type: ignore[union-attr]
            place += len(coding.terms)
        return np.append(super().covariates(rest, standardised), typical)

    def methods(self) -> str:
        settings = self.settings
        if settings.method == "laplace":
            return (
                f"{self.model.methods()} The random effects were integrated out by Laplace's approximation, corrected "
                f"by importance sampling (seed {settings.seed}), and their covariance estimated by restricted maximum "
                "likelihood."
            )
        return (
            f"{self.model.methods()} For standardised columns, the priors were normal with SD {COEFFICIENT_SD:g} on "
            f"coefficients, half-normal with scale {SD_SCALE:g} on SDs, and LKJ({LKJ_SHAPE:g}) on correlations. The "
            f"No-U-Turn sampler ran {settings.chains} chains of {settings.per_chain:,} draws, after "
            f"{settings.warmup:,} of warm-up."
        )

    def population_numbers(self, level: float) -> Numbers:
        model, estimates, people = self.model, self.estimates, self.outcome.people
        if estimates.chains is not None:
            draws = self._population_draws()
            numbers = summarised(draws.mean(0), draws, level)
            numbers["p"][[label.block.startswith("sd_") for label in model.population_labels]] = np.nan
            return numbers
        coefficients, root, entries, entry_root = (part[0] for part in estimates.population)
        table, pattern, doubtful = model.within.table, model.pattern, estimates.doubtful_means
        effects = np.append(table.source, model.effect[len(table.leaders) :])
        df = np.where(pattern.varies, people - np.bincount(model.effect), np.inf)[effects]
        means = spreads.normal_numbers(*spreads.with_errors(model.linear, coefficients, root), level, df)
        between = spreads.numbers(
            pattern, entries * model.entry_units, entry_root * model.entry_units[:, None], people, level
        )
        network = spreads.correlation_numbers(*spreads.with_errors(model.between_network, entries, entry_root), level)
        unknown = doubtful[pattern.pairs].any(0) & ~pattern.is_variance
        for name in COLUMNS:
            between[name][unknown], network[name] = (
                np.nan,
                np.where(doubtful[model.node_means].any(), np.nan, network[name]),
            )
        return spreads.joined([means, between, network])

    def person_numbers(self, level: float) -> Numbers:
        model, shrunken = self.model, self.estimates.people
        if shrunken is not None:
            matrix = model.coordinates.reported.matrix[0, model.personal]
            errors = standard_errors(matrix @ np.concatenate([shrunken.root[0], shrunken.response[0]], 2))
            return spreads.normal_numbers(
                model.coordinates.reported(shrunken.values[0])[:, model.personal], errors, level
            )
        count = self.estimates.chains.energy.size
        parts = parallel.split(np.full(len(self.fitted), count * len(model.within.table)), 2**22, len(self.fitted))
        draws = (self._reported(who, count, 0)[model.personal].transpose(1, 2, 0) for who in parts)
        found = [summarised(part[0], part[1:], level) for part in draws]
        return {name: np.concatenate([part[name] for part in found]) for name in COLUMNS}

    def network_labels(self, standardised: bool) -> Sequence[Label]:
        return derived.labels(self.model.within, standardised)

    def network_draws(
        self, who: np.ndarray | None, covariates: np.ndarray, standardised: bool, draws: int, seed: int
    ) -> np.ndarray:
        covariates, typical = np.split(covariates, [len(self.model.within.terms)])
        reported = self._reported(who, draws, seed, typical if len(typical) else None)
        found = derived.network(self.model.within, reported.reshape(len(reported), -1), covariates, standardised)
        found = found.reshape(-1, *reported.shape[1:])
        if standardised and draws:  # shrunken values are less variable than people are, which would bias the average
            usable = np.isfinite(found[:, 1:]).sum(1)
            found[:, 0] = np.nansum(found[:, 1:], 1) / np.where(usable > draws / 2, usable, np.nan)
        return found

    def _scored(self, diary: Diary) -> Self:
        people = People.of(self.model.options, diary, self.sample.moderators, self.model.predictors)
        left_out = people.left_out(self.model)
        if len(left_out) == len(people.sample.people):
            raise InputError(f"Nobody can be scored. Person {people.sample.people[0]}: {left_out[0].message}")
        estimates: DsemEstimates = Problem(self.model, people, left_out, self.settings).score(self.estimates)
        return replace(self, sample=people.sample, left_out=left_out, estimates=estimates)

    def _population_draws(self) -> Float[np.ndarray, "draw row"]:
        model, (coefficients, entries) = self.model, map(np.concatenate, self.estimates.chains[:2])
        return np.c_[model.linear(coefficients), model.spreads(entries), model.between_network(entries)]

    def _reported(
        self, who: np.ndarray | None, count: int, seed: int, typical: np.ndarray | None = None
    ) -> Float[np.ndarray, "row 1+draw who"]:
        """`typical` has the typical person's predictors. NUTS's draws are taken evenly, and repeated if too few."""
        model, (population, _, predictors, shrunken, chains) = self.model, self.estimates
        shared = population.errors(count, seed)
        coefficients = population.coefficients + (population.coefficient_root @ shared)[0].T
        if chains is not None:
            chosen = np.unravel_index(np.arange(count) * chains.energy.size // max(count, 1), chains.energy.shape)
            coefficients = chains.coefficients[chosen]
        coefficients = np.concatenate([population.coefficients, coefficients])
        if who is None:
            points = model.design(model.scales.predictor_centre if typical is None else typical[:, None]).means(
                coefficients
            )
        elif shrunken is not None:
            drawn = shrunken.draw(who, person_seeds(self.sample.people[self.fitted[who]], seed), shared)[0]
            points = np.concatenate([shrunken.values[:, who], np.moveaxis(drawn, 2, 0)])
        else:
            points, own = model.design(predictors[:, who]).means(coefficients), chains.people[:, :, who]
            points[..., model.pattern.varies] = np.concatenate([own.mean((0, 1))[None], own[chosen]])
        matrix, offset = model.coordinates.reported
        return np.moveaxis(points @ matrix[0].T + offset, 2, 0)
