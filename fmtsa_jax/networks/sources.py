"""One kind of network from any fit: everyone's weights, and draws of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError, require_choice, require_count
from fmtsa_jax.results.fit import Fit, require_fit
from fmtsa_jax.results.networks import ROUNDING, Draw, explained_by_others, partial_correlations
from fmtsa_jax.results.tables import EVERYONE

KINDS = ("temporal", "contemporaneous", "between")
MOST_NODES = 500
_NOBODY = pd.Index([], dtype="Int64")


class Request(NamedTuple):
    kind: str = "temporal"
    at: Mapping[str, Any] | None = None
    lag: int = 1
    standardised: bool = False


class Source(NamedTuple):
    """`codes` index `people`; -1 is the population.

    Attributes:
        draw: Of the weights, by sender and receiver.
        predictability: Of each node's R², from so many `predictors`. It is there only if it was asked for.
    """

    nodes: tuple[str, ...]
    directed: bool
    scale: str
    people: pd.Index
    codes: Int[np.ndarray, " network"]
    draw: Draw
    has_errors: bool = True
    scored: bool = False
    predictability: Draw | None = None
    predictors: int = 0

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


def source(
    fit: Any,
    options: Mapping[str, Any],
    *,
    standardised: bool = False,
    calibrated: bool = False,
    predictability: bool = False,
) -> Source:
    """`standardised` is the default of that option. `calibrated` draws are as wide as the fit's own intervals."""
    if unknown := set(options) - set(Request._fields):
        raise InputError(f"There is no argument {unknown.pop()}=; a network is chosen by {', '.join(Request._fields)}.")
    request = Request(**options)
    if not isinstance(fit, Fit | pd.DataFrame):
        fit = getattr(fit, "network", fit)  # an outcome fit has one
    require_choice("kind", request.kind, KINDS)
    if isinstance(fit, pd.DataFrame | np.ndarray | list):
        if request != Request():
            raise InputError("A weight matrix is one network already, so it takes no options that choose one.")
        return _given(pd.DataFrame(fit))
    require_fit(fit, wanted="a fit that has a network, or a weight matrix").require_estimates()
    nodes, temporal, scenario = tuple(fit.model.nodes), request.kind == "temporal", fit.scenario(request.at)
    standardised = options.get("standardised", standardised) and temporal
    network = fit.between(scenario) if request.kind == "between" and nodes else fit.network(scenario, standardised)
    places = network.matrix("lag", nodes, request.lag).T if temporal else network.matrix(network.undirected, nodes)

    method, lower = fit.method() if calibrated and network.has_errors else None, np.tril_indices(len(nodes), -1)

    def weights(found: np.ndarray) -> np.ndarray:
        if temporal:
            return found[places]
        half = np.zeros((*places.shape, *found.shape[1:]))
        half[lower] = (
            found[places[lower]] if network.has_partials else partial_correlations(found[places].T, ROUNDING).T
        )
        return half + half.swapaxes(0, 1)

    explained = None
    if predictability and temporal:
        explained = fit.predictability(scenario, method)
    elif predictability:
        explained = network.drawing(lambda found: explained_by_others(weights(found).T).T, method)
    return Source(
        nodes,
        temporal,
        f"{'standardised' if standardised else fit.scale_name} effects" if temporal else "partial correlations",
        _NOBODY if request.kind == "between" else fit.sample.people,
        network.codes,
        network.drawing(weights, method),
        network.has_errors,
        network.scored,
        explained,
        len(nodes) * network.order if temporal else len(nodes) - 1,
    )


def _given(frame: pd.DataFrame) -> Source:
    square = len(frame) == frame.shape[1]
    if square and isinstance(frame.index, pd.RangeIndex) and set(frame.index) != set(frame.columns):
        frame = frame.set_axis(frame.columns)
    if frame.empty or frame.index.has_duplicates or not square or set(frame.index) != set(frame.columns):
        raise InputError("A weight matrix has the same nodes, once each, in its rows (from) and its columns (to).")
    require_count("nodes", len(frame), 1, MOST_NODES)
    weights = np.stack([columns.numbers(frame[name]) for name in frame.index], 1)
    if np.isnan(weights[~np.eye(len(weights), dtype=bool)]).any():
        raise InputError("The weight matrix has empty cells. Write 0 where there is no edge.")
    directed = not np.array_equal(weights, weights.T, equal_nan=True)
    return Source(
        tuple(frame.index), directed, "weights as given", _NOBODY, EVERYONE, lambda *_: weights[..., None, None], False
    )
