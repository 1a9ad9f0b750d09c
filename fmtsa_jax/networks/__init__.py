"""What is done with fitted networks: centrality, comparing groups, and predicting an outcome."""

from fmtsa_jax.networks.central_nodes import centrality, centrality_ranks
from fmtsa_jax.networks.groups import GroupComparison, compare_groups
from fmtsa_jax.networks.outcome.fit import OutcomeFit
from fmtsa_jax.networks.outcome.model import OutcomeModel
from fmtsa_jax.networks.trends import stationarity
from fmtsa_jax.networks.weights import edges, graph, network

__all__ = [
    "GroupComparison",
    "OutcomeFit",
    "OutcomeModel",
    "centrality",
    "centrality_ranks",
    "compare_groups",
    "edges",
    "graph",
    "network",
    "stationarity",
]
