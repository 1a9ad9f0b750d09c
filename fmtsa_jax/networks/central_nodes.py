"""Centrality with its uncertainty, as tables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.estimation import parallel, wald
from fmtsa_jax.models.naming import as_names
from fmtsa_jax.networks import measures as definitions
from fmtsa_jax.networks.sources import Source, source
from fmtsa_jax.results import tables
from fmtsa_jax.results.networks import summarised

_CELLS = 2**20


@checked
def centrality(
    fit_or_weights: Any,
    kind: str = "temporal",
    *,
    measures: Sequence[str] = definitions.DEFAULT,
    person: Any = None,
    normalise: bool = False,
    level: float = 0.95,
    draws: int = 1000,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """A row per person and node, with qgraph's measures. Self-loops count in none of them.

    For a fit, each measure also has `_lower` and `_upper`, and `_top`: the share of draws in which the node is the
    most central. `most_central` names the measures in which that share reaches `level`.

    Args:
        measures: `"expected_force"` must be asked for by name. Its author holds patents in this area, and withholds
            permission for commercial use.
        normalise: Divides each measure by the person's mean of it, and then takes z-scores over people.
        draws: 0 gives the estimates alone.
        options: These choose the network, as in `fm.network`.
    """
    found, names = source(fit_or_weights, {"kind": kind, **options}), checked_measures(measures)
    wald.critical_value(level)
    codes, draws = found.chosen(person), _checked_draws(draws) * found.has_errors
    rescale = _normaliser(found, names) if normalise else lambda values: values

    def summarise(values: np.ndarray) -> np.ndarray:
        shown = rescale(values)
        if not draws:
            return shown[None, :, :, 0]
        limits = summarised(shown[:, :, 0], np.moveaxis(shown[:, :, 1:], 2, 0), level, constants=True)
        best = _ties(values[:, :, 1:], values[:, :, 1:].max(1, keepdims=True))
        top = (best / np.maximum(best.sum(1, keepdims=True), 1)).sum(2) / np.maximum(
            best.any(1, keepdims=True).sum(2), 1
        )
        return np.stack([limits["estimate"], limits["lower"], limits["upper"], top + 0 * limits["lower"]])

    numbers = _over_networks(found, codes, names, draws, seed, summarise).mT.reshape(
        1 + 3 * bool(draws), len(names), -1
    )
    table = _frame(found, codes, 1).assign(**dict(zip(names, numbers[0], strict=True)))
    if draws:
        ranked = [name for name in names if name != "density" and len(found.nodes) > 1]
        extra = {
            f"{name}_{part}": numbers[1 + row, column]
            for column, name in enumerate(names)
            for row, part in enumerate(("lower", "upper", "top")[: 2 + (name in ranked)])
        }
        clear = sum(
            (np.where(extra[f"{name}_top"] >= level, f"{name} ", "").astype(object) for name in ranked),
            np.full(len(table), "", object),
        )
        table = table.assign(**extra, most_central=pd.Series(clear, dtype="str").str.strip())
    return table.assign(scale=f"{'normalised' if normalise else 'raw'} centrality of {found.scale}")


@checked
def centrality_ranks(
    fit: Any, measure: str = "out_strength", *, person: Any = None, draws: int = 1000, seed: int = 0, **options: Any
) -> pd.DataFrame:
    """The share of draws in which each node has each rank; 1 is the most central. Tied nodes share their ranks."""
    found, names = source(fit, options), checked_measures([measure])
    if not found.has_errors or not _checked_draws(draws):
        raise InputError("Rank probabilities need draws, and so a fit with standard errors.")
    codes, ranks = found.chosen(person), np.arange(len(found.nodes))

    def shares(values: np.ndarray) -> np.ndarray:
        own = values[0, :, 1:]
        holds = _ties(own[:, None], -np.sort(-own, 0)[None])
        return (holds / np.maximum(holds.sum(1, keepdims=True), 1)).sum(2) / np.isfinite(own).sum(1, keepdims=True)

    numbers = np.moveaxis(_over_networks(found, codes, names, draws, seed, shares), 2, 0)
    return _frame(found, codes, len(ranks)).assign(rank=np.resize(1 + ranks, numbers.size), probability=numbers.ravel())


def checked_measures(measures: Sequence[str]) -> tuple[str, ...]:
    for name in (names := tuple(dict.fromkeys(as_names(measures)))) or [""]:
        require_choice("measures", name, definitions.MEASURES)
    return names


@np.errstate(all="ignore")
def relative(values: Float[np.ndarray, "measure node *lanes"], names: Sequence[str]) -> np.ndarray:
    """Over the mean size among the network's nodes. Density belongs to the whole network, and stays as it is."""
    typical = abs(values).mean(1, keepdims=True)
    typical[np.array(names) == "density"] = 1
    return values / np.where(typical == 0, 1, typical)


def _normaliser(found: Source, names: Sequence[str]) -> Callable[[np.ndarray], np.ndarray]:
    if (found.codes >= 0).sum() < 3 or found.scored:
        raise InputError(
            "normalise=True takes z-scores over people, so it needs a fit of three or more, and not a scored one."
        )
    everyone = np.ma.masked_invalid(
        relative(definitions.compute(found.estimates(found.codes[found.codes >= 0]), names), names)
    )
    mean, sd = (part.filled(np.nan)[..., None, None] for part in (everyone.mean(2), everyone.std(2, ddof=1)))
    return lambda values: (relative(values, names) - mean) / np.where(sd > 1e-12, sd, np.nan)


def _over_networks(
    found: Source,
    codes: np.ndarray,
    names: Sequence[str],
    draws: int,
    seed: int,
    summarise: Callable[[np.ndarray], np.ndarray],
) -> Float[np.ndarray, "... network"]:
    own = np.flatnonzero(codes >= 0)
    parts = [
        own[part] for part in parallel.split(np.full(len(own), (1 + draws) * len(found.nodes) ** 2), _CELLS, len(own))
    ]

    def work(part: np.ndarray) -> np.ndarray:
        return summarise(definitions.compute(found.draw(codes[part], draws, seed), names))

    return np.concatenate(
        [part for _, part in parallel.map_chunks(work, [np.zeros(1, int)] * bool(codes[0] < 0) + parts, "Centrality")],
        -1,
    )


def _ties(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return abs(values - others) <= 1e-10 * abs(others)


def _checked_draws(draws: int) -> int:
    require_count("draws", draws, 20 * bool(draws), 100_000)
    return draws


def _frame(found: Source, codes: np.ndarray, repeats: int) -> pd.DataFrame:
    nodes = pd.Index(found.nodes).repeat(repeats)
    return pd.DataFrame(
        {"person": tables.person_column(found.people, codes.repeat(len(nodes))), "node": np.tile(nodes, len(codes))}
    )
