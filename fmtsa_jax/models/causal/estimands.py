"""What each estimand asks of the recursion."""

from collections import deque
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.models.causal.recursion import Steps, Strategy

ESTIMANDS = ("contemporaneous", "direct", "lag", "total", "general", "cumulative_direct", "cumulative_overall")
LONGEST_HORIZON = 2000
# Of the response's peak.
_DIED_OUT = 1e-10


class Estimand(NamedTuple):
    """The outcome under `arms[0]` minus that under `arms[1]`: at the last of `steps`, or summed if `cumulative`.

    `steps` is None for a sum without end.
    """

    arms: tuple[Strategy, Strategy]
    steps: int | None
    direct: bool = False
    cumulative: bool = False

    @classmethod
    def named(cls, name: str, lags: int, q: int | None = None, pattern: Any = None, baseline: Any = None) -> "Estimand":
        require_choice("estimand", name, ESTIMANDS)
        if (pattern is not None) != (name == "general") or (baseline is not None and name != "general"):
            raise InputError("The estimand 'general' needs pattern=, and no other takes pattern= or baseline=.")
        if name == "contemporaneous" or name.startswith("cumulative"):
            if q:
                raise InputError(f"The estimand {name!r} has no q.")
            steps = {"contemporaneous": 1, "cumulative_direct": lags + 1}.get(name)
            return cls(((1,), ()), steps, name == "cumulative_direct", name != "contemporaneous")
        if q is None:
            q = len(strategy(pattern)) - 1 if name == "general" and not callable(pattern) else 1  # type: ignore[arg-type]
        require_count("q", q, 0, LONGEST_HORIZON)
        if name != "general":
            return cls(((1,) * (q + 1 if name == "total" else 1), ()), q + 1, name == "direct")
        arms = strategy(pattern), () if baseline is None else strategy(baseline)
        if any(not callable(arm) and len(arm) not in (0, q + 1) for arm in arms):
            raise InputError(f"With q={q}, a pattern has {q + 1} values, from occasion t - {q} to t.")
        return cls(arms, q + 1)

    @property
    def delay(self) -> int:
        """From the first exposure to the occasion under which the effect is listed."""
        return 0 if self.cumulative or self.steps is None else self.steps - 1

    def patterns(self, lags: int) -> Float[np.ndarray, "2 step"] | None:
        """The two exposure histories that are compared; None if one reacts to the past."""
        length = self.steps or lags + 1
        fixed = [np.pad(np.array(arm, float), (0, length - len(arm))) for arm in self.arms if not callable(arm)]
        return np.array(fixed) if len(fixed) == 2 else None


class Reduced(NamedTuple):
    """Per start and draw: the effect; whether its sum fails to settle; and the share of it that lies past the data."""

    values: Float[np.ndarray, "start draw"]
    diverges: np.ndarray
    beyond: np.ndarray
    steps: int


def strategy(pattern: Any) -> Strategy:
    if callable(pattern):
        return pattern
    try:
        values = np.array(pattern, float)
    except TypeError, ValueError:
        values = np.array(np.nan)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(
            f"A pattern is a list of exposures, such as [1, 0, 1], or a function of the past; not {pattern!r}."
        )
    return tuple(values)


def reduce(
    estimand: Estimand, responses: Steps, remaining: Int[np.ndarray, " start"], horizon: int = LONGEST_HORIZON
) -> Reduced:
    """`remaining` counts the rows from each start to the end of its period."""
    if not estimand.cumulative:
        (last,) = deque(islice(responses, estimand.steps), 1)
        return Reduced(last, np.zeros(last.shape, bool), np.zeros(last.shape), estimand.delay + 1)
    total: Any = 0
    exists: Any = True
    size, late, recent = total, total, deque(maxlen=8)  # type: ignore[var-annotated]
    for step, response in enumerate(islice(responses, estimand.steps or horizon)):
        recent.append(abs(response))
        exists = exists if step else ~np.isnan(response)
        if not step:
            total, size, late = (np.zeros(response.shape) for _ in range(3))
        total += response
        size += recent[-1]
        late[remaining <= step] += recent[-1][remaining <= step]
        if step % 8 == 7 and not (sum(recent) > _DIED_OUT * size).any():
            break
    unsettled = (~(sum(recent) <= 1e-6 * size) | np.isinf(size)) & exists & (estimand.steps is None)
    return Reduced(total, unsettled, late / size, step + 1)
