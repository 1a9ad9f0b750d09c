"""How uncertainty is to be computed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.estimation import wald

WORDS = {
    "calibrated": "calibrated intervals and p-values",
    "wald": "Wald intervals from the observed information",
    "profile": "profile-likelihood intervals",
    "sandwich": "Wald intervals from the sandwich covariance",
    "bootstrap": "percentile intervals from a parametric bootstrap",
}
TEXTBOOK_KINDS = tuple(WORDS)[1:]


class Method(NamedTuple):
    ci: str = "wald"
    level: float = 0.95
    draws: int = 1000
    seed: int = 0

    @classmethod
    def of(cls, intervals: Mapping[str, Any], kinds: Sequence[str] = ("wald",), least_draws: int = 20) -> "Method":
        """From the user's arguments. The first of the `kinds` is the default."""
        if unknown := set(intervals) - set(cls._fields):
            raise InputError(f"There is no argument {unknown.pop()}=; intervals take {', '.join(cls._fields)}.")
        method = cls(**intervals)._replace(ci=kinds[0] if intervals.get("ci") is None else intervals["ci"])
        if len(kinds) == 1 and str(method.ci) != kinds[0]:
            raise InputError("This fit has one kind of interval, so leave out ci=.")
        require_choice("ci", method.ci, kinds)
        require_count("seed", method.seed, 0, 2**63)
        require_count("draws", method.draws, least_draws, 100_000)
        wald.critical_value(method.level)
        return method

    def require_possible(self, imputed: bool, selected: bool) -> None:
        if self.ci not in ("wald", "calibrated") and selected:
            raise InputError(
                "Intervals do not hold for effects that were selected on the same data. Confirm them on new data."
            )
        if self.ci in ("profile", "bootstrap") and imputed:
            raise InputError(
                f"Unknown moderators were imputed, which ci={self.ci!r} cannot pool. Leave it out, or fit with "
                "fill='expected'."
            )
