"""A person's network at given moderator values, raw or in that person's own SDs."""

import numpy as np
from jaxtyping import Float

from fmtsa_jax.engine.lanes import diagonal, matmul, outer, sandwich
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.models.moderated_var.derived import Process, settled_cov
from fmtsa_jax.models.multilevel import spreads
from fmtsa_jax.models.multilevel.dsem.within import Within


def labels(within: Within, standardised: bool) -> list[Label]:
    nodes, lags = list(within.nodes), range(1, 1 + within.dynamics.latent.cells.lags)
    rows = [Label("lag", to, of, lag) for to in nodes for lag in lags for of in nodes]
    rows += [Label("slope", to, of) for to in nodes for of in within.latent_names[len(nodes) :]]
    rows += spreads.pair_labels("contemporaneous", nodes)
    if standardised:
        return rows + spreads.pair_labels("innovation_correlation", nodes)
    innovations = [Label("innovation", nodes[to], nodes[of]) for to, of in np.argwhere(np.tri(len(nodes)))]
    return [*(Label("mean", name) for name in within.variables), *rows, *innovations]


@np.errstate(all="ignore")
def network(
    within: Within, reported: Float[np.ndarray, "row lane"], covariates: Float[np.ndarray, " term"], standardised: bool
) -> Float[np.ndarray, "label lane"]:
    """Standardised effects are missing where the process is not stationary."""
    dynamics, lanes = within.dynamics, reported.shape[1]
    vector, terms, nodes = np.zeros((dynamics.size, lanes)), np.append(1, covariates), dynamics.nodes
    vector[within.positions] = reported
    process, slope = (
        Process(dynamics.latent, np.tensordot(terms, vector[dynamics.index.latent], 1)),
        vector[dynamics.index.slope],
    )
    lag, cov = (
        process.lag.reshape(process.items, -1, process.items, lanes)[:nodes, :, :nodes],
        process.cov[:nodes, :nodes],
    )
    partials = spreads.partial_correlations(cov.T).T
    if not standardised:
        means = np.tensordot(terms, vector[dynamics.index.mean], 1)
        return np.concatenate(
            [means, lag.reshape(-1, lanes), slope.reshape(-1, lanes), partials, cov[np.tril_indices(nodes)]]
        )
    mixing = dynamics.mixing(slope)
    now = mixing[: process.items, : process.items]
    if dynamics.residual or not dynamics.covariates:
        carried = settled_cov(process.companion, process.cov)
        whole = sandwich(now, carried) if dynamics.covariates else carried
    else:
        whole = carried = settled_cov(matmul(mixing, process.companion), sandwich(now, process.cov))
    own, sd, shock = (np.sqrt(diagonal(one)) for one in (carried[:nodes, :nodes], whole, cov))
    lag, slope = lag * outer(1 / own, own)[:, None], slope * outer(1 / sd[:nodes], sd[nodes:])
    correlations = (cov / outer(shock, shock))[np.tril_indices(nodes, -1)]
    return np.concatenate([lag.reshape(-1, lanes), slope.reshape(-1, lanes), partials, correlations])
