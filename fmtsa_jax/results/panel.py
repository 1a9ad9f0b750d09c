"""The public `PanelFit`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.draws import person_seeds
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.model import Estimable, Quantities
from fmtsa_jax.estimation.refitting import Fitted
from fmtsa_jax.estimation.series import Series
from fmtsa_jax.results import tables
from fmtsa_jax.results.fit import criteria
from fmtsa_jax.results.inference import Method, infer
from fmtsa_jax.text import Block, Heading, Summary, count, number, p_value

_LEGEND = (
    "a -> b is the effect of a on b at the next wave; a <-> b is an innovation (co)variance; between() holds the "
    "(co)variances of people's stable levels, and error() a multilevel model's residual variance."
)


class PanelModel(Estimable, Protocol):
    @property
    def variables(self) -> tuple[str, ...]: ...

    @property
    def restriction(self) -> tuple[str, ...]:
        """The fixed effects that the likelihood leaves out, under REML."""

    def indices(self, series: Series, estimates: Estimates) -> dict[str, np.ndarray]: ...

    def standardised(self, covariate_cov: np.ndarray) -> Quantities: ...

    def effects(self, start: int | None, through: str | None) -> Quantities: ...

    def obstacle_to_nesting(self, wider: Any) -> str | None: ...


class PanelSample(NamedTuple):
    """What is known of a panel without its rows. `missing` is the share of empty cells."""

    notes: Sequence[str]
    people: Sequence[int]
    missing: float
    covariate_cov: Float[np.ndarray, "group term term"]
    fingerprint: str

    @staticmethod
    def digest(answers: Float[np.ndarray, "item person wave"]) -> str:
        """Whatever the order of the variables."""
        parts = sorted(
            hashlib.sha256((np.where(np.isnan(item), np.inf, item) + 0.0).astype("<f8").tobytes()).digest()
            for item in answers
        )
        return hashlib.sha256(b"".join(parts)).hexdigest()


@checked
@dataclass(frozen=True, eq=False, repr=False)
class PanelFit:
    """One model of a whole panel. Intervals take `ci`, `level`, `draws` and `seed`, as in `Fit`.

    The sandwich and the bootstrap treat people as the independent units.
    """

    model: PanelModel
    sample: PanelSample
    estimates: Estimates
    series: Series | None
    _indices: dict[str, float] = field(default_factory=dict)
    imputations: ClassVar[tuple[Any, ...]] = ()
    selection: ClassVar[None] = None

    def __post_init__(self) -> None:
        self.estimates.freeze()

    def tidy(
        self, ci: str = "wald", level: float = 0.95, *, standardised: bool = False, draws: int = 1000, seed: int = 0
    ) -> pd.DataFrame:
        """A row per parameter. `wave` and `group` are empty where it holds for all, unless it is standardised."""
        return self._table(
            self.model.standardised(self.sample.covariate_cov) if standardised else None, Method(ci, level, draws, seed)
        )

    def glance(self) -> pd.DataFrame:
        """One row: the status, the likelihood and, for an RI-CLPM, the chi-square test and the fit indices."""
        estimates = self.estimates
        own = criteria(estimates.loglik, len(self.model.table.leaders), estimates.n_obs)
        return pd.DataFrame(
            {"person": pd.NA, "status": estimates.status, "message": estimates.message, **own, **self.indices}
        )

    def effects(self, start: int | None = None, *, through: str | None = None, **intervals: Any) -> pd.DataFrame:
        """What one unit of `predictor` at wave `start` (by default the first) does to `outcome`, `lag` waves later.

        `"total"` sums all paths. `"indirect"` sums those that pass another wave; or pass it `through` that variable.
        """
        return self._table(self.model.effects(start, through), Method.of(intervals))

    def summary(self, **intervals: Any) -> Summary:
        blocks: list[Block] = [self.model.description, self.outcome, *filter(None, self.estimates.message)]
        return Summary.of([*blocks, *self.sections(intervals)])

    def __repr__(self) -> str:
        return f"<PanelFit: {self.model.description} {self.outcome}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    # What follows serves the layers above.

    @property
    def indices(self) -> dict[str, float]:
        """With gaps in the data they are computed on first use, as the saturated model then costs more than the fit."""
        if not self._indices and self.series is not None:
            self._indices.update(
                {name: values[0] for name, values in self.model.indices(self.series, self.estimates).items()}
            )
        return self._indices

    @property
    def outcome(self) -> str:
        fit, sizes = self.glance().iloc[0], self.sample.people
        people = count(sum(sizes), "person", "people") + f" ({' + '.join(map(str, sizes))})" * (len(sizes) > 1)
        numbers = f"; -2 log L {-2 * fit['loglik']:.2f}, AIC {fit['aic']:.2f}, BIC {fit['bic']:.2f}" * bool(
            np.isfinite(fit["loglik"])
        )
        return f"{people}, {count(fit['n_params'], 'parameter')}: {fit['status']}{numbers}."

    def sections(self, intervals: dict[str, Any]) -> list[Block]:
        blocks: list[Block] = [
            Heading("Data"),
            *self.sample.notes,
            f"{self.sample.missing:.1%} of the answers are missing.",
        ]
        if not len(self.estimates.fitted):
            return blocks
        if indices := self.indices:
            test = (
                "Chi-square {chisq:.2f}, df {df}, p {}. CFI {cfi:.3f}, TLI {tli:.3f}, SRMR {srmr:.3f}, "
                "RMSEA {rmsea:.3f} (90% interval {rmsea_lower:.3f} to {rmsea_upper:.3f})."
            )
            absent = "There are no fit indices: there are too few people, or too many gaps, for the saturated model."
            blocks += [
                Heading("Fit"),
                test.format(p_value(indices["p"]), **indices) if np.isfinite(indices["chisq"]) else absent,
            ]
        table = self.tidy(**intervals).set_axis([label.name for label in self.model.table.labels])
        shown = table[["estimate", "se", "lower", "upper"]].map(number).assign(p=table["p"].map(p_value))
        return [
            *blocks,
            Heading("Estimates"),
            _LEGEND,
            shown.rename(columns={"lower": f"{intervals.get('level', 0.95):.0%} lower"}),
        ]

    def versions(self) -> list[Fitted[PanelModel]]:
        if self.series is None:
            raise InputError("This needs the data, and the fit was saved without them. Fit the model again.")
        return [Fitted(self.model, self.series, self.estimates, False)]

    def seeds(self, seed: int) -> np.ndarray:
        return person_seeds(["panel"], seed)

    def _table(self, quantities: Quantities | None, method: Method) -> pd.DataFrame:
        labels: Any = self.model.table.labels if quantities is None else quantities.labels
        where = {
            "wave": pd.array([label.wave for label in labels], "Int64"),
            "group": pd.array([label.group for label in labels], object),
        }
        table = tables.label_frame([label[:5] for label in labels]).assign(**where)
        table.insert(0, "person", pd.NA)
        return table.assign(**{name: values[0] for name, values in infer(self, quantities, method).items()})
