"""What a fit can be said to show: the effects that stand after adjusting for their number, and for trends."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import special

from fmtsa_jax.errors import listing
from fmtsa_jax.estimation import rubin, wald
from fmtsa_jax.estimation.calibration.flips import two_sided
from fmtsa_jax.estimation.calibration.slopes import free_slopes
from fmtsa_jax.results import statements, tables
from fmtsa_jax.results.calibrated import TEXTBOOK
from fmtsa_jax.text import count, number

if TYPE_CHECKING:
    from fmtsa_jax.results.fit import Fit

_MOST_SENTENCES = 12


class Findings:
    """The candidates are the free slopes, and the cross-lagged effects where the moderators stand at their mean.

    Attributes:
        found: Holm's adjustment leaves them significant, both in the data and without their trends and cycles.
        explained: They would have been found but for the trends and cycles.
    """

    def __init__(self, fit: "Fit", level: float = 0.95) -> None:
        wald.critical_value(level)
        calibrated, table = fit.calibrated, fit.model.table
        self.fit, self.level, self.alpha, slopes = fit, level, 1 - level, free_slopes(fit.model)
        self.rows = np.concatenate([slopes, calibrated.cross_lags])
        self.labels = [table.labels[row] for row in self.rows]
        self.people = fit.estimates.fitted[: 1 if fit.pooled else None]
        self.numbers = self._numbers(slopes)
        plain = flat = np.full(self.numbers["p"].shape, np.nan)
        if calibrated.available and len(self.rows):
            plain, tested = self.numbers["p"], rubin.combine_deviates(calibrated.detrended[..., self.rows])
            direction = self.numbers["estimate"]
            if fit.selection is not None:
                plain = two_sided(direction := calibrated.calibration.tests.deviate[0][:, self.rows])
            flat = np.maximum(plain, np.where(tested * direction > 0, two_sided(tested), 1))
        self.adjusted: Float[np.ndarray, "person candidate"] = _holm(flat)
        self.found: Bool[np.ndarray, "person candidate"] = self.adjusted < self.alpha
        self.explained = (_holm(plain) < self.alpha) & ~self.found

    def table(self) -> pd.DataFrame:
        who, candidate = np.nonzero(self.found[self.people])
        who = self.people[who]
        order = np.lexsort((self.adjusted[who, candidate], who))
        who, candidate = who[order], candidate[order]
        table = tables.label_frame(self.labels).take(candidate).reset_index(drop=True)
        table.insert(0, "person", tables.person_column(self.fit.sample.people, np.where(self.fit.pooled, -1, who)))
        return table.assign(
            **{name: values[who, candidate] for name, values in self.numbers.items()},
            p_adjusted=self.adjusted[who, candidate],
            text=pd.array(self._texts(who, candidate), "str"),
        )

    def sentences(self, person: int | None = None) -> list[str]:
        """One person's findings, or what several people's have in common; then what did not survive."""
        if not self.fit.calibrated.available:
            return [TEXTBOOK]
        if not len(self.rows) or not len(self.people):
            return []
        if person is None and len(self.people) > 1:
            return [*self._of_many(), *self._explained(self.people)]
        person = self.people[0] if person is None else person
        if np.isnan(self.adjusted[person]).all() and self.fit.selection is None:
            return ["Nothing could be tested."]
        candidates = np.flatnonzero(self.found[person])
        candidates = candidates[np.argsort(self.adjusted[person, candidates], kind="stable")]
        texts = _shortened(self._texts(np.full(len(candidates), person), candidates))
        nothing = "No effect stands out after adjusting for the number of tests. That does not show that there is none."
        return [*(texts or [nothing]), *self._explained(np.array([person]))]

    def rule(self) -> str:
        return (
            f"An effect is stated if its calibrated p stays below {f'{self.alpha:.2g}'.lstrip('0')} after Holm's "
            f"adjustment for the {count(len(self.rows), 'test')} of its fit, also once any smooth trend and daily "
            "cycle are removed. These are associations, and need not be causes."
        )

    def _numbers(self, slopes: np.ndarray) -> dict[str, np.ndarray]:
        fit = self.fit
        numbers = {name: own[:, self.rows] for name, own in fit.infer(None, level=self.level).items()}
        if len(slopes) < len(self.rows) and fit.model.terms:
            network = fit.model.quantities("network", fit.scenarios.at(None))
            places = [network.labels.index(label) for label in self.labels[len(slopes) :]]
            some = network._replace(
                labels=tuple(self.labels[len(slopes) :]), compute=lambda *given: network.compute(*given)[places]
            )
            for name, own in fit.infer(some, level=self.level).items():
                numbers[name][:, len(slopes) :] = own
        return numbers

    def _statements(self) -> np.ndarray:
        return np.array([[statements.of(self.fit, row, rises) for rises in (False, True)] for row in self.rows], object)

    def _texts(self, who: np.ndarray, candidate: np.ndarray) -> list[str]:
        if not len(who):
            return []
        estimate, lower, upper = (
            self.numbers[name][who, candidate].tolist() for name in ("estimate", "lower", "upper")
        )
        words = self._statements()[candidate, (np.array(estimate) > 0).astype(int)]
        return [
            f"{text} ({number(value)}{f'; {self.level:.0%} interval {number(low)} to {number(high)}' * (low == low)})."
            for text, value, low, high in zip(words, estimate, lower, upper, strict=True)
        ]

    def _of_many(self) -> Iterator[str]:
        """Among many people some findings are due to chance, so an effect is stated only if more people have it."""
        tested = int(np.isfinite(self.adjusted).any(1).sum()) if self.fit.selection is None else len(self.people)
        rising, falling = ((self.found & (sign * self.numbers["estimate"] > 0)).sum(0) for sign in (1, -1))
        each, words = self.alpha / len(self.rows), self._statements()
        common = self._beyond_chance(rising + falling, tested)
        texts = []
        for row in np.flatnonzero(common)[np.argsort(-(rising + falling)[common], kind="stable")]:
            fewer, more = sorted([rising[row], falling[row]])
            reverse = f", and the reverse in {fewer:,}" * bool(fewer)
            texts.append(f"{words[row, int(rising[row] >= falling[row])]}, in {more:,} of {tested:,} people{reverse}.")
        yield from _shortened(texts) or ["No effect is found in more people than chance would give."]
        if others := int(self.found[:, ~common].any(1).sum()):
            yield (
                f"{count(others, 'person has', 'people have')} {'other ' * bool(texts)}findings of their own, which "
                f"fit.findings() and findings.csv list. Chance alone gives about {tested * each * (~common).sum():.1f}."
            )

    def _beyond_chance(self, counts: np.ndarray, people: int) -> Bool[np.ndarray, " candidate"]:
        each = self.alpha / len(self.rows)
        return (counts > 0) & (special.bdtrc(np.maximum(counts - 1, 0), max(people, 1), each) < each)

    def _explained(self, people: np.ndarray) -> Iterator[str]:
        counts = self.explained[people].sum(0)
        shown = np.flatnonzero(counts if len(people) == 1 else self._beyond_chance(counts, len(people)))
        names = [
            self.labels[row].name + f" ({count(counts[row], 'person', 'people')})" * (len(people) > 1)
            for row in shown[np.argsort(-counts[shown], kind="stable")]
        ]
        if names:
            yield (
                f"Not stated, because a trend over the study or a daily cycle could explain "
                f"{'them' if names[1:] else 'it'}: {listing(names, 8)}. "
                f"{'They' if names[1:] else 'It'} did not survive once those were removed from the data."
            )


def _holm(p: Float[np.ndarray, "person candidate"]) -> np.ndarray:
    """A candidate without a test counts as one that was not rejected."""
    order = np.argsort(p, axis=1)
    adjusted = np.maximum.accumulate(np.take_along_axis(p, order, 1) * np.arange(p.shape[1], 0, -1), axis=1)
    return np.minimum(np.take_along_axis(adjusted, np.argsort(order, axis=1), 1), 1)


def _shortened(sentences: list[str]) -> list[str]:
    rest = len(sentences) - _MOST_SENTENCES
    return sentences[:_MOST_SENTENCES] + [f"fit.findings() and findings.csv hold {rest:,} more."] * (rest > 0)
