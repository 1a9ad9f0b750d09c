"""One kind of network from any fit: everyone's weights, and draws of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from fmtsa_jax.data import columns
from fmtsa_jax.engine.lanes import diagonal, outer
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.estimation.delta import plug_in
from fmtsa_jax.estimation.draws import Streams, person_seeds
from fmtsa_jax.estimation.estimates import Estimates
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.models.multilevel import spreads
from fmtsa_jax.models.multilevel.mlvar import undirected
from fmtsa_jax.models.panel.cross_lagged import BoundRICLPM
from fmtsa_jax.models.panel.derived import within_variances
from fmtsa_jax.results import Fit, PanelFit
from fmtsa_jax.results.multilevel import MultilevelFit

KINDS = ("temporal", "contemporaneous", "between")
MOST_NODES = 500
_PARTIAL = "partial correlations"
_NOBODY, _EVERYONE = pd.Index([], dtype="Int64"), np.array([-1])


class Request(NamedTuple):
    kind: str = "temporal"
    at: Mapping[str, Any] | None = None
    lag: int = 1
    standardised: bool = False


class Source(NamedTuple):
    """`codes` index `people`; -1 is the population. `draw` takes some codes, a number of draws and a seed."""

    nodes: tuple[str, ...]
    directed: bool
    scale: str
    people: pd.Index
    codes: Int[np.ndarray, " network"]
    draw: Callable[[np.ndarray, int, int], Float[np.ndarray, "sender receiver 1+draw network"]]
    has_errors: bool = True
    scored: bool = False

    def estimates(self, codes: np.ndarray) -> Float[np.ndarray, "sender receiver network"]:
        parts = (codes[codes < 0], codes[codes >= 0])
        return np.concatenate([self.draw(part, 0, 0)[:, :, 0] for part in parts if len(part)], 2)

    def chosen(self, person: Any) -> Int[np.ndarray, " network"]:
        if person is None:
            return self.codes
        if not len(self.people) or self.codes.max() < 0:
            raise InputError("This network is the same for everyone, so leave out person=.")
        codes = np.flatnonzero(columns.among(self.people, person))
        if len(absent := np.setdiff1d(codes, self.codes)):
            raise InputError(f"Person {self.people[absent[0]]} has no estimates. fit.glance() says why.")
        return codes


def source(fit: Any, options: Mapping[str, Any]) -> Source:
    if unknown := set(options) - set(Request._fields):
        raise InputError(f"There is no argument {unknown.pop()}=; a network is chosen by {', '.join(Request._fields)}.")
    request, fit = (
        Request(**options),
        fit if isinstance(fit, pd.DataFrame) else getattr(fit, "network", fit),
    )  # an outcome fit has one
    require_choice("kind", request.kind, KINDS)
    if isinstance(fit, pd.DataFrame | np.ndarray | list):
        if request != Request():
            raise InputError("A weight matrix is one network already, so it takes no options that choose one.")
        return _given(pd.DataFrame(fit))
    if isinstance(fit, MultilevelFit):
        fit.require_estimates()
        return _multilevel(fit, request)
    if not (isinstance(fit, Fit) and fit.model.nodes) and not (
        isinstance(fit, PanelFit) and isinstance(fit.model, BoundRICLPM)
    ):
        raise InputError(
            f"Expected a fit that has a network, or a weight matrix; this {type(fit).__name__} is neither."
        )
    if not len(fit.estimates.fitted):
        raise InputError(f"The fit has no estimates. {fit.estimates.message[0]}")
    return _series(fit, request) if isinstance(fit, Fit) else _panel(fit, request)


def _given(frame: pd.DataFrame) -> Source:
    if (
        isinstance(frame.index, pd.RangeIndex)
        and len(frame) == frame.shape[1]
        and set(frame.index) != set(frame.columns)
    ):
        frame = frame.set_axis(frame.columns)
    if (
        frame.empty
        or frame.index.has_duplicates
        or len(frame) != frame.shape[1]
        or set(frame.index) != set(frame.columns)
    ):
        raise InputError("A weight matrix has the same nodes, once each, in its rows (from) and its columns (to).")
    require_count("nodes", len(frame), 1, MOST_NODES)
    weights = np.stack([columns.numbers(frame[name]) for name in frame.index], 1)
    if np.isnan(weights[~np.eye(len(weights), dtype=bool)]).any():
        raise InputError("The weight matrix has empty cells. Write 0 where there is no edge.")
    directed = not np.array_equal(weights, weights.T, equal_nan=True)
    return Source(
        tuple(frame.index), directed, "weights as given", _NOBODY, _EVERYONE, lambda *_: weights[..., None, None], False
    )


def _lag_rows(labels: Sequence[Label], nodes: Sequence[str], lag: int) -> Int[np.ndarray, "sender receiver"]:
    require_count("lag", lag, 1, max(label.lag or 1 for label in labels))
    rows = {label: row for row, label in enumerate(labels)}
    return np.array([[rows[Label("lag", to, of, lag)] for to in nodes] for of in nodes])


def _symmetric(pairs: Float[np.ndarray, " pair *lanes"], size: int) -> Float[np.ndarray, "node node *lanes"]:
    matrix = np.zeros((size, size, *pairs.shape[1:]))
    matrix[np.tril_indices(size, -1)] = pairs
    return matrix + matrix.swapaxes(0, 1)


def _partials(cov: Float[np.ndarray, "node node *lanes"]) -> np.ndarray:
    return _symmetric(spreads.partial_correlations(cov.T).T, len(cov))


def _between(nodes: tuple[str, ...], estimate: np.ndarray, se: np.ndarray) -> Source:
    """Its edges are drawn independently."""
    if len(nodes) < 2 or len(estimate) == 0 or np.isnan(estimate).any():
        raise InputError(
            "This fit has no between-person network: that needs observed variables in whose means people differ."
        )

    def draw(_: np.ndarray, count: int, seed: int) -> np.ndarray:
        noise = Streams(person_seeds([None], seed)).draw("normal", count, len(se))
        return _symmetric(np.clip(np.r_[[estimate], estimate + se * noise], -1, 1).T[..., None], len(nodes))

    return Source(nodes, False, _PARTIAL, _NOBODY, _EVERYONE, draw)


def _multilevel(fit: MultilevelFit, request: Request) -> Source:
    nodes, temporal = tuple(fit.model.nodes), request.kind == "temporal"
    if request.kind == "between":
        rows, numbers = (
            [label.block == "between_partial" for label in fit.model.population_labels],
            fit.population(0.95),
        )
        return _between(nodes, numbers["estimate"][rows], numbers["se"][rows])
    standardised = request.standardised and temporal
    covariates = fit.covariates(request.at, standardised)
    labels = fit.network_labels(standardised)
    chosen = (
        _lag_rows(labels, nodes, request.lag)
        if temporal
        else np.flatnonzero([label.block == "contemporaneous" for label in labels])
    )

    def draw(codes: np.ndarray, count: int, seed: int) -> np.ndarray:
        if codes[0] < 0 and standardised:
            *_, found = fit.all_draws(covariates, True, count, seed)
        else:
            who = None if codes[0] < 0 else np.searchsorted(fit.fitted, codes)
            found = fit.network_draws(who, covariates, standardised, count, seed)
        return found[chosen] if temporal else _symmetric(found[chosen], len(nodes))

    scale = f"{'standardised' if standardised else fit.model.scale_name} effects" if temporal else _PARTIAL
    codes = fit.fitted if standardised and fit.outcome.scored else np.append(-1, fit.fitted)
    return Source(nodes, temporal, scale, fit.sample.people, codes, draw, scored=fit.outcome.scored)


def _drawn(
    estimates: Estimates, people: np.ndarray, seeds: np.ndarray, count: int
) -> Float[np.ndarray, "row 1+draw person"]:
    size = estimates.root.shape[2]
    moves = Streams(seeds).draw("normal", count, size).reshape(len(people), count, size) @ estimates.root[people].mT
    return (estimates.values[people, None] + np.insert(moves, 0, 0, axis=1)).T


def _series(fit: Fit, request: Request) -> Source:
    nodes, fitted, temporal = tuple(fit.model.nodes), fit.estimates.fitted, request.kind == "temporal"
    standardised = request.standardised and temporal
    quantities = fit.model.quantities("standardised" if standardised else "network", fit.scenarios.at(request.at))
    rows = {label: row for row, label in enumerate(quantities.labels)}
    if request.kind == "between":
        means = plug_in(quantities, fit.estimates)[:, [rows[Label("mean", name)] for name in nodes]]
        if len(means) < len(nodes) + 3:
            raise InputError(f"A between-person network of {len(nodes)} nodes needs at least {len(nodes) + 3} people.")
        return _between(nodes, *undirected.from_cov(np.atleast_2d(np.cov(means.T)), np.array(len(means))))
    lower = np.array([[rows.get(Label("innovation", to, of), 0) for of in nodes] for to in nodes])
    chosen = _lag_rows(quantities.labels, nodes, request.lag) if temporal else np.maximum(lower, lower.T)

    @np.errstate(all="ignore")
    def draw(codes: np.ndarray, count: int, seed: int) -> np.ndarray:
        people = np.where(codes < 0, fitted[0], codes)
        seeds = person_seeds([None] if fit.pooled else fit.sample.people[people], seed)
        found = quantities.compute(_drawn(fit.estimates, people, seeds, count), people)[chosen]
        return found if temporal else _partials(found)

    scale = f"{'standardised' if standardised else 'raw'} effects" if temporal else _PARTIAL
    return Source(
        nodes, temporal, scale, fit.sample.people, _EVERYONE if fit.pooled else fitted, draw, fit.selection is None
    )


def _panel(fit: Any, request: Request) -> Source:
    model, at, temporal = fit.model, dict(request.at or {}), request.kind == "temporal"
    require_count("lag", request.lag, 1, 1)
    block, places = {"temporal": "lag", "contemporaneous": "innovation", "between": "between"}[request.kind], []
    for name, choices in [("group", model.structure.groups), ("wave", model.structure.waves[1:])]:
        differs = len({getattr(label, name) for label in model.table.labels if label.block == block}) > 1
        if differs and name not in at:
            raise InputError(f"This network differs by {name}. Choose one, as in at={ {name: choices[0]} }.")
        require_choice(name, chosen := str(at.pop(name, choices[0])), list(map(str, choices)))
        places.append(list(map(str, choices)).index(chosen))
    if at:
        raise InputError(f"A panel's network is chosen by 'wave' and 'group', not by {next(iter(at))!r}.")

    @np.errstate(all="ignore")
    def draw(_: np.ndarray, count: int, seed: int) -> np.ndarray:
        waves, time = (
            model.waves(_drawn(fit.estimates, np.zeros(1, int), fit.seeds(seed), count))[places[0]],
            1 + places[1],
        )
        if not temporal:
            return _partials(waves.between if block == "between" else waves.innovation[time])
        before, now = (np.sqrt(diagonal(cov)) for cov in within_variances(waves)[time - 1 : time + 1])
        return waves.lag[time].swapaxes(0, 1) * (outer(before, 1 / now) if request.standardised else 1)

    scale = f"{'standardised' if request.standardised else 'raw'} effects" if temporal else _PARTIAL
    return Source(model.variables, temporal, scale, _NOBODY, _EVERYONE, draw)
