"""The public `DSEMFit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from jaxtyping import Float

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary, columns
from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.errors import InputError, require_extra
from fmtsa_jax.estimation import parallel, wald
from fmtsa_jax.estimation.draws import person_seeds
from fmtsa_jax.estimation.estimates import Estimates, standard_errors
from fmtsa_jax.estimation.labels import Label, Role, having
from fmtsa_jax.estimation.mixed.posterior import COEFFICIENT_SD, LKJ_SHAPE, SD_SCALE
from fmtsa_jax.estimation.refitting import Fitted
from fmtsa_jax.models.multilevel import spreads
from fmtsa_jax.models.multilevel.screening import require_random_lags
from fmtsa_jax.models.multilevel.two_level import derived
from fmtsa_jax.models.multilevel.two_level.bound import BoundTwoLevel
from fmtsa_jax.models.multilevel.two_level.fitting import Problem, Settings, TwoLevelEstimates
from fmtsa_jax.models.multilevel.two_level.people import People
from fmtsa_jax.models.multilevel.two_level.withholding import without_predictors
from fmtsa_jax.models.series.derived import predictability
from fmtsa_jax.results import tables
from fmtsa_jax.results.findings import Candidates
from fmtsa_jax.results.method import Method
from fmtsa_jax.results.multilevel import MultilevelFit
from fmtsa_jax.results.networks import GROUP_CONTRASTS, Draw, summarised
from fmtsa_jax.results.scenarios import Covariates, Values
from fmtsa_jax.results.tables import COLUMNS, EVERYONE, Numbers, Rows

_NO_PEOPLE = "People's own estimates were not saved, as they would give away their predictors."


@checked
@dataclass(frozen=True, eq=False, repr=False)
class DSEMFit(MultilevelFit):
    """The fit of a `DSEM` or a `Multilevel` model.

    After NUTS, estimates are posterior means, `se` posterior SDs, and `p` twice the smaller tail beyond zero.
    """

    model: BoundTwoLevel
    estimates: Annotated[Any, TwoLevelEstimates]
    settings: Settings

    def to_arviz(self) -> Any:
        """The draws: a variable for each population parameter, and `person` with everyone's own."""
        if self.estimates is None or self.estimates.chains is None or self.estimates.people is not None:
            raise InputError("Only a fit by method='nuts' has draws to export.")
        require_extra("bayes", "arviz", "Exporting draws")
        import xarray

        model, chains, axes = self.model, self.estimates.chains, ("chain", "draw")
        rows = np.moveaxis(self._population_draws().reshape(*chains.energy.shape, -1), 2, 0)
        posterior: Any = {
            label.name: (axes, values) for label, values in zip(model.labels, rows, strict=True) if np.ptp(values) > 0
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
        return xarray.DataTree.from_dict(groups)

    # What follows serves the layers above.

    @property
    def answer_units(self) -> tuple[np.ndarray, np.ndarray]:
        return self.model.scales[:2]

    def scenario(self, values: Values) -> Covariates:
        """The moderators' terms; then, if any is named, the typical person's predictors."""
        codings = {columns.fold(coding.name): coding for coding in self.model.predictors}
        chosen = (
            {name: value for name, value in values.items() if columns.fold(name) in codings}
            if isinstance(values, Mapping)
            else {}
        )
        if not chosen:
            return super().scenario(values)
        typical = self.model.scales.predictor_centre.copy()
        terms = [term for one in self.model.predictors for term in one.terms]
        for coding, value in ((codings[columns.fold(name)], value) for name, value in chosen.items()):
            typical[list(map(terms.index, coding.terms)), 0] = coding.encode(value)
        return np.r_[
            super().scenario({name: value for name, value in dict(values or {}).items() if name not in chosen}), typical
        ]

    def predictability(self, scenario: Covariates, method: Method | None) -> Draw:
        return predictability(self.network(scenario), list(self.model.nodes), method)

    def candidates(self, method: Method) -> Candidates:
        """Base values hold at zero, where nobody may be. So effects between variables are the typical person's."""
        rows, codings = super().candidates(method).rows, (*self.model.moderators, *self.model.predictors)
        cross = [
            place
            for place, label in enumerate(rows.labels)
            if label.is_cross_effect and label.outcome in self.model.nodes
        ]
        if not codings or not cross:
            return Candidates(rows, codings)
        network = self.network(self.scenario(None))
        typical = network.numbers(method, EVERYONE)
        places = [network.labels.index(rows.labels[place]) for place in cross]
        df = np.array(self.outcome.people - 1 - len(self.model.scales.predictor_centre))
        for name, values in wald.numbers(
            typical["estimate"][:, places], typical["se"][:, places], method.level, df
        ).items():
            rows.numbers[name][:, cross] = values
        return Candidates(rows, codings, ", for the typical person")

    def state_space(self) -> Fitted:
        return Fitted(self.model.within, self.sample.series, self._own_estimates(), False)

    def free_estimates(self, method: Method) -> tuple[Rows, np.ndarray]:
        own, table = self._own_estimates(), self.model.within.table
        root = own.root[:, table.leaders]
        numbers = wald.numbers(own.values[:, table.leaders], standard_errors(root), method.level)
        return Rows(table.free, np.arange(len(root)), numbers), root

    def group_effects(self, diary: Diary, group: str, second: np.ndarray) -> tuple[np.ndarray, ...]:
        model, options = self.model, self.options
        lags = [
            bool(label.lag) and label.outcome in model.nodes and not label.moderator
            for label in model.within.table.free
        ]
        require_random_lags(model.pattern.varies[lags].all())
        if group in options.predictors:
            raise InputError(f"Leave {group!r} out of the model's predictors; the comparison adds it.")
        random = [model.within.table.free[effect].name for effect in np.flatnonzero(model.pattern.varies)]
        targets = (
            options.predictors if isinstance(options.predictors, dict) else dict.fromkeys(options.predictors, random)
        )
        wider = replace(
            options, predictors={**targets, group: ("mean", *random)}, categorical=(*options.categorical, group)
        )
        (fit := wider.fit(diary)).require_estimates()
        bound, (coefficients, root, _, _) = fit.model, fit.estimates.population
        predictors, scenario = bound.scales.predictor_centre.repeat(2, 1), fit.scenario(None)
        predictors[-1], rows = (0, 1), fit.network(scenario).matrix("lag", bound.nodes, 1).T.ravel()

        def contrasts(values: np.ndarray) -> np.ndarray:
            reported = bound.coordinates.reported(bound.design(predictors).means(np.atleast_2d(values)))
            edges = derived.network(bound.within, reported.reshape(-1, reported.shape[2]).T, scenario[:, 0], False)[
                rows
            ]
            return (GROUP_CONTRASTS @ edges.T.reshape(-1, 2, len(rows))).reshape(*values.shape[:-1], -1)

        estimate, se = spreads.with_errors(contrasts, coefficients[0], root[0])
        return estimate.reshape(3, -1), se.reshape(3, -1), np.array(fit.outcome.people - 1 - len(predictors))

    def as_truth(self, person: Any) -> dict[str, float]:
        self.require_estimates()
        return tables.named_estimates(self.tidy())

    def person_level(self) -> list[tuple[Moderator, np.ndarray]]:
        return list(zip(self.model.predictors, self.estimates.predictors, strict=False))

    def without_data(self) -> Self:
        if self.estimates is None or not len(self.estimates.predictors):
            return super().without_data()
        estimates, exposed = without_predictors(self.model, self.estimates)
        sample = replace(self.sample, notes=(*self.sample.notes, *[_NO_PEOPLE] * exposed))
        return MultilevelFit.without_data(replace(self, sample=sample, estimates=estimates))

    def _own_estimates(self) -> Estimates:
        """Each person's shrunken values of all parameters, with the root of their covariance."""
        self.require_estimates()
        (matrix,), shrunken = self.model.coordinates.reported.matrix, self.estimates.people
        if shrunken is None:
            drawn = self._reported(np.arange(len(self.fitted)), min(self.estimates.chains.energy.size, 1000), 0).T
            values, root = drawn[:, 0], (drawn[:, 1:] - drawn[:, :1]).mT / np.sqrt(drawn.shape[1] - 1)
        else:
            values = self.model.coordinates.reported(shrunken.values[0])
            root = matrix @ np.concatenate([shrunken.root[0], shrunken.response[0]], 2)
        own = Estimates.blank(self.model.within.table, np.zeros(len(self.sample.people), int))
        root = np.asarray(np.linalg.qr(root.mT, mode="r")).mT
        own = replace(own, root=np.full((len(own.values), *root.shape[1:]), np.nan))
        own.values[self.fitted], own.root[self.fitted], own.loglik[self.fitted] = values, root, 0
        return own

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
            numbers["p"][having(model.labels, Role.SD)] = np.nan
            return numbers
        coefficients, root, entries, entry_root = (part[0] for part in estimates.population)
        table, pattern, doubtful = model.within.table, model.pattern, estimates.doubtful_means
        effects = np.append(table.source, model.effect[len(table.leaders) :])
        df = np.where(pattern.varies, people - np.bincount(model.effect), np.inf)[effects]
        means = wald.numbers(*spreads.with_errors(model.linear, coefficients, root), level, df)
        between = spreads.numbers(
            pattern, entries * model.entry_units, entry_root * model.entry_units[:, None], people, level
        )
        network = spreads.correlation_numbers(*spreads.with_errors(model.between_network, entries, entry_root), level)
        unknown = doubtful[pattern.pairs].any(0) & ~pattern.is_variance
        for name in COLUMNS:
            between[name][unknown] = np.nan
            network[name] = np.where(doubtful[model.node_means].any(), np.nan, network[name])
        return spreads.joined([means, between, network])

    def person_numbers(self, level: float) -> Numbers:
        model, shrunken = self.model, self.estimates.people
        if shrunken is not None:
            matrix = model.coordinates.reported.matrix[0, model.personal]
            errors = standard_errors(matrix @ np.concatenate([shrunken.root[0], shrunken.response[0]], 2))
            return wald.numbers(model.coordinates.reported(shrunken.values[0])[:, model.personal], errors, level)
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
        people = People.of(self.model.options, diary, self.sample.moderators, self.model.predictors).prepared(
            self.model
        )
        left_out = people.left_out(self.model)
        if len(left_out) == len(people.sample.people):
            raise InputError(f"Nobody can be scored. Person {people.sample.people[0]}: {left_out[0].message}")
        estimates: TwoLevelEstimates = Problem(self.model, people, left_out, self.settings).score(self.estimates)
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
