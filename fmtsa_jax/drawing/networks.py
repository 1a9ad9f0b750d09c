"""The numbers that network pictures show."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from fmtsa_jax.data import columns
from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.errors import InputError, require_count
from fmtsa_jax.results import Fit
from fmtsa_jax.results.scenarios import Scenarios, title

# Larger networks would drown in their uncertain edges.
MOST_NODES_IN_FULL = 4
_FAINT = 0.1


class Network(NamedTuple):
    """Matrices have the edge from their column to their row. `strength` is free of units, and sets the width."""

    nodes: Float[np.ndarray, " node"] | None
    values: Float[np.ndarray, "node node"]
    strength: Float[np.ndarray, "node node"]
    clear: Bool[np.ndarray, "node node"]
    directed: bool


class Row(NamedTuple):
    """Networks side by side, as numbers or, once they are drawn, as pictures."""

    heading: str
    titles: Sequence[str]
    networks: Sequence[Any]


def chosen_scenarios(
    scenarios: Scenarios, moderator: Moderator | None, at: Sequence[Mapping[str, Any]] | None, people: np.ndarray
) -> dict[str, np.ndarray]:
    if at is None:
        found = scenarios.typical(moderator, people)
    elif (chosen := [at] if isinstance(at, Mapping) else columns.as_list(at)) and all(
        isinstance(values, Mapping) for values in chosen
    ):
        covariates = list(map(scenarios.at, chosen))
        names = (", ".join(title(*pair) for pair in values.items()) or "at the means" for values in chosen)
        found = dict(zip(names, covariates, strict=True))
    else:
        raise InputError("at= needs at least one dict of moderator values.")
    return {
        name + " (extrapolated)" * bool(scenarios.extrapolated(own)[people].all()): own for name, own in found.items()
    }


def edge_legend(rule: str, nodes: int) -> str:
    rest = "dashed" if nodes <= MOST_NODES_IN_FULL else "left out"
    return f"{rule}; other edges are {rest}. Blue is positive, orange negative; width is standardised size."


class Networks:
    """Everyone's temporal and innovation networks, at the values `at` or else at one moderator's typical values."""

    def __init__(
        self,
        fit: Fit,
        moderator: str | None = None,
        at: Sequence[Mapping[str, Any]] | None = None,
        lag: int = 1,
        standardised: bool = False,
        level: float = 0.95,
        ci: str | None = None,
    ) -> None:
        require_count("lag", lag, 1, max(label.lag or 1 for label in fit.model.table.labels))
        self.fit, self.lag, self.standardised, self.level, self.at = fit, lag, standardised, level, at
        self.moderator = (
            next(iter(fit.sample.moderators), None) if moderator is None else fit.sample.moderator(moderator)
        )
        quantities = [
            fit.model.quantities("network", covariates) for covariates in self._scenarios(fit.estimates.fitted).values()
        ]
        self.labels, self.numbers = quantities[0].labels, [fit.infer(one, level=level, ci=ci) for one in quantities]
        self._sd = fit.scenarios.standard_units()[0][list(fit.model.nodes.values())]

        rows, names = {label[:4]: row for row, label in enumerate(self.labels)}, fit.model.nodes
        self._means = [rows["mean", name, None, None] for name in names]
        self._lags = np.array([[rows["lag", to, of, lag] for of in names] for to in names])
        lower = np.array([[rows.get(("innovation", to, of, None), 0) for of in names] for to in names])
        self._innovations = np.maximum(lower, lower.T)

    def titles(self, people: np.ndarray) -> list[str]:
        return list(self._scenarios(people))

    def rows(self, people: np.ndarray) -> list[Row]:
        """A row of temporal and a row of innovation networks. For several people, every number is their median."""
        temporal, innovation = [], []
        for numbers in self.numbers:
            estimate, sd = numbers["estimate"][people], self._sd.T[people]
            clear = self._clear(estimate, numbers["lower"][people], numbers["upper"][people])
            lags, cov = estimate[:, self._lags], estimate[:, self._innovations]
            scaled, variance = _median(lags * sd[:, None] / sd[..., None]), cov.diagonal(axis1=1, axis2=2)
            correlation = _median(cov / np.sqrt(variance[:, None] * variance[..., None])) * np.tri(len(scaled), k=-1)
            temporal.append(
                Network(
                    _median(estimate[:, self._means]),
                    scaled if self.standardised else _median(lags),
                    scaled,
                    clear[self._lags],
                    True,
                )
            )
            innovation.append(Network(_median(variance), correlation, correlation, clear[self._innovations], False))
        if self.fit.selection is not None and len(people) == 1:
            temporal, innovation = (
                [one._replace(clear=abs(one.strength) >= _FAINT) for one in row] for row in (temporal, innovation)
            )
        scale, titles = "standardised" if self.standardised else "raw", self.titles(people) if self.moderator else [""]
        return [
            Row(f"Temporal network (lag {self.lag}): means in nodes, {scale} effects on arrows", titles, temporal),
            Row("Innovation network: variances in nodes, correlations on lines", titles, innovation),
        ]

    def legend(self, people: np.ndarray) -> str:
        if len(people) > 1 and not self.fit.pooled:
            rule = (
                f"Medians over {len(people):,} people. Solid: most share the sign (sign test, p < {1 - self.level:.2g})"
            )
        elif self.fit.selection is not None:
            rule = f"Solid: at least {_FAINT} when standardised"
        else:
            rule = f"Solid: the {self.level:.0%} interval excludes 0"
        medians = " Means are medians over people." * (len(people) > 1 and self.fit.pooled)
        return edge_legend(rule, len(self.fit.model.nodes)) + medians

    def _scenarios(self, people: np.ndarray) -> dict[str, np.ndarray]:
        return chosen_scenarios(self.fit.scenarios, self.moderator, self.at, people)

    def _clear(self, estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        if len(estimate) == 1 or self.fit.pooled:
            return (lower[0] > 0) | (upper[0] < 0)
        positive, negative = (estimate > 0).sum(0), (estimate < 0).sum(0)
        return 2 * special.bdtr(np.minimum(positive, negative), positive + negative, 0.5) < 1 - self.level


def _median(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else np.ma.median(np.ma.masked_invalid(values), 0).filled(np.nan)
