"""The public `PanelFit`."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import InputError, require_choice
from fmtsa_jax.estimation.draws import Seeds, person_seeds
from fmtsa_jax.estimation.labels import Label
from fmtsa_jax.estimation.model import Quantities
from fmtsa_jax.estimation.series import Series
from fmtsa_jax.models.panel import derived, indices
from fmtsa_jax.models.panel.data import Panel
from fmtsa_jax.results import summary, tables
from fmtsa_jax.results.estimated import Estimated
from fmtsa_jax.results.fit import Fit
from fmtsa_jax.results.method import TEXTBOOK_KINDS, WORDS, Method
from fmtsa_jax.results.networks import Draw, Network
from fmtsa_jax.results.page import Figure, Page
from fmtsa_jax.results.scenarios import Values
from fmtsa_jax.results.tables import COLUMNS, EVERYONE, Rows, criteria
from fmtsa_jax.text import Block, Heading, count, p_value

_LEGEND = (
    "a -> b is the effect of a on b at the next wave; a <-> b is an innovation (co)variance; between() holds the "
    "(co)variances of people's stable levels, and error() a multilevel model's residual variance."
)
_BY_PEOPLE = {
    "sandwich": "Wald intervals from the sandwich covariance, clustered by person",
    "bootstrap": "percentile intervals from a bootstrap of people",
}
_INDICES = (
    "Chi-square {chisq:.2f}, df {df}, p {}. CFI {cfi:.3f}, TLI {tli:.3f}, SRMR {srmr:.3f}, "
    "RMSEA {rmsea:.3f} (90% interval {rmsea_lower:.3f} to {rmsea_upper:.3f})."
)
_NO_INDICES = "There are no fit indices: there are too few people, or too many gaps, for the saturated model."


@dataclass(frozen=True, eq=False)
class PanelSample:
    """`sizes` are the groups', and `missing` is the share of empty cells. Nobody has estimates of their own."""

    notes: Sequence[str]
    sizes: Sequence[int]
    missing: float
    covariate_cov: Float[np.ndarray, "group term term"]
    fingerprint: str
    rows: Series | None = None
    people = pd.Index([], dtype="Int64")
    moderators = ()

    @classmethod
    def of(cls, panel: Panel) -> "PanelSample":
        sizes, terms = np.bincount(panel.group).tolist(), len(panel.covariates)
        cov = np.zeros((len(sizes), terms, terms))
        for group in range(len(sizes) if terms else 0):
            cov[group] = np.cov(panel.covariates[:, panel.group == group, 0], bias=True)
        # The same whatever the order of the variables.
        items = ((np.where(np.isnan(item), np.inf, item) + 0.0).astype("<f8").tobytes() for item in panel.answers)
        fingerprint = hashlib.sha256(b"".join(sorted(hashlib.sha256(item).digest() for item in items))).hexdigest()
        return cls(panel.notes, sizes, np.count_nonzero(np.isnan(panel.answers)) / panel.answers.size, cov, fingerprint)

    @property
    def has_data(self) -> bool:
        return self.rows is not None

    @property
    def series(self) -> Series:
        if self.rows is None:
            raise InputError("This needs the data, and the fit was saved without them. Fit the model again.")
        return self.rows


@checked
@dataclass(frozen=True, eq=False, repr=False)
class PanelFit(Estimated, Fit):
    """One model of a whole panel. The sandwich and the bootstrap treat people as the independent units.

    In `tidy`, `wave` and `group` are empty where a parameter holds for all, unless it is standardised.
    """

    sample: PanelSample  # type: ignore[assignment]
    known_indices: dict[str, float] = field(default_factory=dict)
    shared = True

    def glance(self) -> pd.DataFrame:
        """One row: the status, the likelihood and, for an RI-CLPM, the chi-square test and the fit indices."""
        estimates = self.estimates
        own = criteria(estimates.loglik, len(self.table.leaders), estimates.n_obs) | self.indices
        return pd.DataFrame({"person": pd.NA, "status": estimates.status, "message": estimates.message, **own})

    def effects(self, start: int | None = None, *, through: str | None = None, **intervals: Any) -> pd.DataFrame:
        """What one unit of `predictor` at wave `start` (by default the first) does to `outcome`, `lag` waves later.

        `"total"` sums all paths. `"indirect"` sums those that pass another wave; or pass it `through` that variable.
        """
        return self.long_table([self._rows(derived.effects(self.model, start, through), self.method(**intervals))])

    # What follows serves the layers above.

    @property
    def indices(self) -> dict[str, float]:
        """With gaps in the data they are computed on first use, as the saturated model then costs more than the fit."""
        if not self.known_indices and self.sample.has_data and self.model.nodes:
            found = indices.of_fits(self.model, self.sample.series, self.estimates)
            self.known_indices.update({name: values[0] for name, values in found.items()})
        return self.known_indices

    @property
    def headline(self) -> str:
        fit, sizes = self.glance().iloc[0], self.sample.sizes
        people = count(sum(sizes), "person", "people") + f" ({' + '.join(map(str, sizes))})" * (len(sizes) > 1)
        return f"{people}, {count(fit['n_params'], 'parameter')}: {summary.likelihood(fit)}"

    @property
    def likelihood_of(self) -> str:  # type: ignore[override]
        terms = ", ".join(self.model.restriction)
        return "a panel model" + f" by REML, for the fixed effects {terms} (method='ml' has no such limit)" * bool(
            terms
        )

    @staticmethod
    def label_columns(labels: Sequence[Label]) -> pd.DataFrame:
        waves = pd.array([label.wave for label in labels], "Int64")
        groups = pd.array([label.group for label in labels], object)
        return tables.label_frame(labels).assign(wave=waves, group=groups)

    def method(self, **intervals: Any) -> Method:
        return Method.of(intervals, TEXTBOOK_KINDS)

    def seeds(self, seed: int, people: Any = None) -> Seeds:
        return person_seeds(["panel"], seed)

    def parameters(self, method: Method, everyone: bool, standardised: bool = False) -> Rows:
        if not everyone:
            return Rows([], np.zeros(0, int), dict.fromkeys(COLUMNS, np.zeros((0, 0))))
        return self._rows(derived.standardised(self.model, self.sample.covariate_cov) if standardised else None, method)

    def scenario(self, values: Values) -> dict[str, Any]:
        if not isinstance(values, Mapping | None) or set(values or ()) - {"wave", "group"}:
            raise InputError(f"A panel's network is chosen by a dict of 'wave' and 'group', not by {values!r}.")
        return dict(values or {})

    def network(self, scenario: dict[str, Any], standardised: bool = False) -> Network:
        return self._at_wave(partial(derived.network, standardised=standardised), scenario)

    def predictability(self, scenario: dict[str, Any], method: Method | None) -> Draw:
        return self._at_wave(derived.predictability, scenario).drawing(np.asarray, method)

    def _at_wave(self, quantities: Callable[..., Quantities], scenario: dict[str, Any]) -> Network:
        self.model.waves(self.estimates.values[0])
        structure, places, ambiguous = self.model.structure, [], dict[str, str]()
        for name, choices in [("group", structure.groups), ("wave", structure.waves[1:])]:
            require_choice(name, chosen := str(scenario.get(name, choices[0])), list(map(str, choices)))
            places.append(list(map(str, choices)).index(chosen))
            for block in ("lag", "innovation", "between") * (name not in scenario):
                if len({getattr(label, name) for label in self.table.labels if label.block == block}) > 1:
                    ambiguous.setdefault(
                        block, f"This network differs by {name}. Choose one, as in at={ {name: choices[0]} }."
                    )
        return self.network_of(quantities(self.model, places[0], 1 + places[1]), True, ambiguous=ambiguous)

    def between(self, scenario: dict[str, Any]) -> Network:
        return self.network(scenario)._replace(undirected="between")

    def data_notes(self) -> Sequence[str]:
        return *self.sample.notes, f"{self.sample.missing:.1%} of the answers are missing."

    def sections(self, method: Method) -> list[Block]:
        blocks: list[Block] = []
        if found := self.indices:
            blocks = [
                Heading("Fit"),
                _INDICES.format(p_value(found["p"]), **found) if np.isfinite(found["chisq"]) else _NO_INDICES,
            ]
        return [*blocks, Heading("Estimates"), _LEGEND, summary.estimates(self.main_parameters(method), method.level)]

    def page(self, method: Method) -> Page:
        groups = self.model.structure.groups if self.model.nodes else ()
        diagrams = [
            Figure("The path diagram", "paths", self, {"group": group, "level": method.level}) for group in groups
        ]
        methods = f"{self.model.methods()} Estimates have {method.level:.0%} {(WORDS | _BY_PEOPLE)[method.ci]}."
        return Page(
            "Cross-lagged panel model",
            [*[Heading("Paths")] * bool(diagrams), *diagrams, *self.sections(method)] if len(self.fitted) else [],
            methods,
        )

    def obstacle_to_test(self, wider: Any) -> str | None:
        return self.model.obstacle_to_nesting(wider.model)

    def as_truth(self, person: Any) -> dict[str, float]:
        if not self.model.nodes:
            return super().as_truth(person)
        self.require_estimates()
        return {name: float(values[0]) for name, values in self.params.items()}

    def without_data(self) -> Self:
        return replace(self, sample=replace(self.sample, rows=None), known_indices=self.indices)

    def verify(self) -> None:
        self.check_shapes(1)
        if self.sample.has_data:
            waves, terms, groups, _ = self.model.structure
            self.sample.series.check_shapes(
                self.model.layout.items, len(terms) + len(groups) - 1, sum(self.sample.sizes) * len(waves)
            )

    def _rows(self, quantities: Quantities | None, method: Method) -> Rows:
        return Rows(
            self.table.labels if quantities is None else quantities.labels, EVERYONE, self.infer(quantities, method)
        )
