"""The numbers that pictures of a multilevel fit's networks show."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.drawing.networks import Network, Row, chosen_scenarios, edge_legend
from fmtsa_jax.errors import InputError, require_count
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.results.multilevel import MultilevelFit, summarised

_DRAWS = 1000


class MultilevelNetworks:
    """The population's or one person's networks, at the values `at` or else at one moderator's typical values."""

    def __init__(
        self,
        fit: MultilevelFit,
        moderator: str | None = None,
        at: Sequence[Mapping[str, Any]] | None = None,
        lag: int = 1,
        standardised: bool = False,
        level: float = 0.95,
    ) -> None:
        fit.require_estimates()
        require_count("lag", lag, 1, max(label.lag or 1 for label in fit.network_labels(False)))
        self.fit, self.lag, self.standardised, self.level = fit, lag, standardised, level
        chosen = next(iter(fit.sample.moderators), None) if moderator is None else fit.sample.moderator(moderator)
        self.scenarios = chosen_scenarios(fit.scenarios, chosen, at, np.zeros(1, int))
        self._population = pd.DataFrame(fit.population(level), [label.name for label in fit.model.population_labels])

    def table(self, person: int | None, covariates: np.ndarray) -> pd.DataFrame:
        """By name. `strength` is the estimate in within-person SDs, where that exists."""
        fit, standardised = self.fit, self.standardised
        who = None if person is None else np.searchsorted(fit.fitted, [person])
        if who is None and standardised:
            if fit.outcome.scored:
                raise InputError("The population's standardised network is in the original fit. Name a scored person.")
            *_, draws = fit.all_draws(covariates[:, 0], True, _DRAWS, 0)
        else:
            draws = fit.network_draws(who, covariates[:, 0], standardised, _DRAWS, 0)
        names = [[label.name for label in fit.network_labels(kind)] for kind in (standardised, True)]
        table = pd.DataFrame(summarised(draws[:, 0, 0], draws[:, 1:, 0].T, self.level), names[0])
        if (
            who is None and not standardised and not any(label.moderator for label in fit.model.population_labels)
        ):  # so that figure and table agree exactly
            table.update(self._population)
        strength = pd.Series(fit.network_draws(who, covariates[:, 0], True, 0, 0)[:, 0, 0], names[1])
        return table.assign(strength=strength.reindex(table.index).fillna(table["estimate"]))

    def rows(self, person: int | None) -> list[Row]:
        tables = [self.table(person, covariates) for covariates in self.scenarios.values()]
        scale = "standardised" if self.standardised else self.fit.model.scale_name
        titles = list(self.scenarios) if self.fit.sample.moderators else [""]
        rows = [
            Row(f"Temporal (lag {self.lag}): {scale} effects", titles, [self._network(one, "lag") for one in tables])
        ]
        if len(self.fit.model.nodes) > 1:
            rows.append(
                Row(
                    "Contemporaneous: partial correlations",
                    titles,
                    [self._network(one, "contemporaneous") for one in tables],
                )
            )
        between = self._network(self._population.assign(strength=self._population["estimate"]), "between_partial")
        if person is None and np.isfinite(between.values).any():
            rows.append(Row("Between people: partial correlations", [""], [between]))
        if self.fit.sample.moderators:
            return rows
        return [Row("", [row.heading for row in rows], [row.networks[0] for row in rows])]

    def legend(self, person: int | None) -> str:
        whose = "The population" if person is None else f"Person {self.fit.sample.people[person]}, shrunken"
        return f"{whose}. {edge_legend(f'Solid: the {self.level:.0%} interval excludes 0', len(self.fit.model.nodes))}"

    def _network(self, table: pd.DataFrame, block: str) -> Network:
        nodes, lag = list(self.fit.model.nodes), self.lag if block == "lag" else None
        rows = table.reindex([Label(block, to, of, lag).name for to in nodes for of in nodes])
        values, strength, lower, upper = (
            rows[name].to_numpy().reshape(len(nodes), -1) for name in ("estimate", "strength", "lower", "upper")
        )
        return Network(None, values, strength, (lower > 0) | (upper < 0), block == "lag")
