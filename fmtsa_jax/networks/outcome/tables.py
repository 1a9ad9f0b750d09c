"""The tables that an outcome fit can be asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import special

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary
from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.errors import InputError, require_choice, require_count, require_extra
from fmtsa_jax.estimation import wald
from fmtsa_jax.networks.outcome import features, scores
from fmtsa_jax.networks.outcome.options import OutcomeOptions
from fmtsa_jax.networks.outcome.pipeline import BASELINE, INTAKE, MODELS, Pipeline
from fmtsa_jax.results.multilevel import MultilevelFit
from fmtsa_jax.results.sample import require_diary

_FAR = 8


class Validation(NamedTuple):
    """Predicted log odds. `chosen` is the share of training sets in which each column was selected."""

    outcome: Int[np.ndarray, " person"]
    in_sample: Float[np.ndarray, "person model"]
    held_out: Float[np.ndarray, "repeat person model"]
    chosen: Float[np.ndarray, " column"]
    folds: Int[np.ndarray, ""]


@checked
@dataclass(frozen=True, eq=False, repr=False)
class OutcomeTables:
    model: OutcomeOptions
    network: MultilevelFit | None
    codings: tuple[Moderator, ...]
    names: Sequence[str]
    people: pd.Index
    event: str
    notes: tuple[str, ...]
    pipeline: Pipeline
    validation: Validation

    def glance(self, level: float = 0.95) -> pd.DataFrame:
        """A row for the model and each comparator: the cross-validated AUC and calibration, then the in-sample AUC."""
        require_extra("networks", "sklearn", "An outcome model's tables")
        outcome, rows = self.validation.outcome, []
        for name in self.models:
            held_out = self.log_odds(name, False)
            own = {"auc": (area := scores.auc(held_out, outcome)), **scores.auc_limits(held_out, outcome, level)}
            flattered = {"auc": scores.auc(self.log_odds(name, True), outcome)}
            own |= scores.effect_sizes(area, outcome.mean()) | scores.calibration(held_out, outcome)
            flattered |= scores.effect_sizes(flattered["auc"], outcome.mean())
            rows.append({"model": name, **own, **{f"in_sample_{key}": value for key, value in flattered.items()}})
        return pd.DataFrame(rows).assign(n_people=len(outcome), n_events=outcome.sum())

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Each model's log odds per SD of its selected predictors. Their in-sample intervals ignore the selection."""
        tables, found = [], self.pipeline
        for name, (values, errors, _) in zip(MODELS, zip(*found.regressions, strict=True), strict=True):
            numbers = wald.numbers(values, np.where(errors > 0, errors, np.nan), level)
            table = pd.DataFrame(
                {"model": name, "predictor": ["intercept", *self.names], "estimate": numbers.pop("estimate")}
            )
            table = table.assign(
                **{f"in_sample_{key}": own for key, own in numbers.items()},
                shrunken=found.shrunken[list(MODELS).index(name)],
            )
            table = table.assign(
                lasso=np.append(np.nan, found.lasso), selected_in_folds=np.append(np.nan, self.validation.chosen)
            )
            tables += [table[errors != 0]] * (name in self.models)
        return pd.concat(tables, ignore_index=True)

    def blocks(self) -> pd.DataFrame:
        """In-sample: McFadden's R-squared, and its change from the intake block or, for that, from no predictor."""
        rate, found = self.validation.outcome.mean(), self.pipeline
        null = -len(self.validation.outcome) * (special.entr(rate) + special.entr(1 - rate))
        loglik = found.regressions.loglik
        df = np.array([(found.chosen & (found.block == kind)).sum() for kind in MODELS.values()])
        gain = np.maximum(loglik - np.where(np.array(list(MODELS.values())) == INTAKE, null, loglik[1]), 0)
        numbers = {
            "r2": 1 - loglik / null,
            "r2_change": -gain / null,
            "chisq": 2 * gain,
            "df": df,
            "p": special.chdtrc(np.where(df, df, np.nan), 2 * gain),
        }
        table = pd.DataFrame({"model": list(MODELS), **{f"in_sample_{key}": own for key, own in numbers.items()}})
        return table.iloc[[1, 0, 2]].query("model in @self.models").reset_index(drop=True)

    def predictions(self) -> pd.DataFrame:
        """Each person's outcome, their mean probability when held out, and their in-sample one."""
        held_out, in_sample = (special.expit(self.log_odds("network", kind)).mean(0) for kind in (False, True))
        return pd.DataFrame(
            {
                "person": self.people,
                "outcome": self.validation.outcome,
                "probability": held_out,
                "in_sample_probability": in_sample,
            }
        )

    def confusion(self, threshold: float = 0.5, *, model: str = "network", in_sample: bool = False) -> pd.DataFrame:
        """Counts of people, averaged over the repeats of the cross-validation."""
        if not 0 < threshold < 1:
            raise InputError(f"threshold={threshold!r} must lie between 0 and 1.")
        flagged = (special.expit(self.log_odds(model, in_sample)) >= threshold).mean(0)
        outcome = self.validation.outcome
        counts = np.stack([1 - flagged, flagged]) @ np.c_[1 - outcome, outcome]
        return pd.DataFrame(counts, pd.Index([0, 1], name="predicted"), pd.Index([0, 1], name="observed"))

    def roc(self, *, model: str = "network", in_sample: bool = False) -> pd.DataFrame:
        require_extra("networks", "sklearn", "A ROC curve")
        from sklearn.metrics import roc_curve

        log_odds = self.log_odds(model, in_sample)
        false, true, limits = roc_curve(np.tile(self.validation.outcome, len(log_odds)), log_odds.ravel())
        return pd.DataFrame(
            {"threshold": special.expit(limits), "false_positive_rate": false, "true_positive_rate": true}
        )

    def calibration(self, bins: int = 4, *, model: str = "network") -> pd.DataFrame:
        """Held-out people in groups of rising risk: their mean prediction, and the share who had the outcome."""
        require_count("bins", bins, 1, len(self.people))
        chances = special.expit(self.log_odds(model, False)).mean(0)
        groups = np.array_split(np.argsort(chances, kind="stable"), bins)
        rows = [(len(own), chances[own].mean(), self.validation.outcome[own].mean()) for own in groups]
        return pd.DataFrame(rows, columns=["people", "predicted", "observed"])

    def predict(self, diary: Diary) -> pd.DataFrame:
        """New people's probabilities, from their diary and intake values. It is missing where there is no network."""
        table = features.given(self.model, require_diary(diary), self.codings)[1]
        size = table.shape[1]
        continuous = [coding.kind == "continuous" for coding in self.codings for _ in coding.terms]
        distances = abs(table - self.pipeline.centre[:size]) / self.pipeline.scale[:size] * continuous
        # Nobody in a sample of n can lie more than the root of n SDs from its mean.
        for person, column in np.argwhere(distances > max(_FAR, len(self.people) ** 0.5)).tolist():
            raise InputError(
                f"Person {diary.people[person]} has {self.names[column]} = {table[person, column]:g}, far from "
                "everyone the model was fitted to. If that means no answer, pass it as missing=."
            )
        gaps, known = np.isnan(table).sum(1), np.ones(len(table), bool)
        if self.network is not None:
            scored = self.network.score(diary)
            table, known = (
                np.c_[table, features.of_networks(self.model, scored)],
                np.isin(np.arange(len(table)), scored.fitted),
            )
        chances = special.expit(
            self.pipeline.log_odds(np.pad(table, [(0, 0), (0, len(self.names) - table.shape[1])]))[:, 0]
        )
        return pd.DataFrame(
            {"person": diary.grid.people, "probability": np.where(known, chances, np.nan), "imputed_values": gaps}
        )

    # What follows serves the layers above.

    @property
    def models(self) -> list[str]:
        return [name for name, kind in MODELS.items() if kind not in (INTAKE, BASELINE) or kind in self.pipeline.block]

    def log_odds(self, model: str, in_sample: bool) -> Float[np.ndarray, "repeat person"]:
        require_choice("model", model, self.models)
        return (self.validation.in_sample[None] if in_sample else self.validation.held_out)[
            ..., list(MODELS).index(model)
        ]
