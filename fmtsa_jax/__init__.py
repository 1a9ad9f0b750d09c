"""Moderated time-series networks for diary and panel data, on one fast Kalman filter in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fmtsa_jax.errors import FitWarning, InputError

if TYPE_CHECKING:
    from fmtsa_jax import engine, plot
    from fmtsa_jax.data import Diary
    from fmtsa_jax.estimation.caching import enable_cache
    from fmtsa_jax.models import (
        DSEM,
        RICLPM,
        CausalFit,
        CausalModel,
        DSEMFit,
        DynamicFactor,
        LaggedMLM,
        ModeratedVAR,
        MultilevelVAR,
        MultilevelVARFit,
        Parameter,
        StateSpaceModel,
        compare_cross_lagged,
        example_diary,
        fill_sensitivity,
        forecast_error,
        select_moderation,
    )
    from fmtsa_jax.networks import (
        GroupComparison,
        OutcomeFit,
        OutcomeModel,
        centrality,
        centrality_ranks,
        compare_groups,
        edges,
        graph,
        network,
        stationarity,
    )
    from fmtsa_jax.reporting import report
    from fmtsa_jax.results import Fit, PanelFit, adjust, compare, pool, pool_estimates, pool_test
    from fmtsa_jax.storage import load, save
    from fmtsa_jax.studies import Design, Power, Study, StudyResults, power

__all__ = [
    "DSEM",
    "RICLPM",
    "CausalFit",
    "CausalModel",
    "DSEMFit",
    "Design",
    "Diary",
    "DynamicFactor",
    "Fit",
    "FitWarning",
    "GroupComparison",
    "InputError",
    "LaggedMLM",
    "ModeratedVAR",
    "MultilevelVAR",
    "MultilevelVARFit",
    "OutcomeFit",
    "OutcomeModel",
    "PanelFit",
    "Parameter",
    "Power",
    "StateSpaceModel",
    "Study",
    "StudyResults",
    "adjust",
    "centrality",
    "centrality_ranks",
    "compare",
    "compare_cross_lagged",
    "compare_groups",
    "edges",
    "enable_cache",
    "engine",
    "example_diary",
    "fill_sensitivity",
    "forecast_error",
    "graph",
    "load",
    "network",
    "plot",
    "pool",
    "pool_estimates",
    "pool_test",
    "power",
    "report",
    "save",
    "select_moderation",
    "stationarity",
]

# Imported on first use, so that `fmtsa --help` does not wait for JAX and pandas.
_LAYERS = {
    "data": ["Diary"],
    "models": [
        "DynamicFactor",
        "LaggedMLM",
        "Parameter",
        "RICLPM",
        "DSEM",
        "DSEMFit",
        "MultilevelVAR",
        "MultilevelVARFit",
        "StateSpaceModel",
        "compare_cross_lagged",
        "CausalFit",
        "CausalModel",
        "ModeratedVAR",
        "example_diary",
        "fill_sensitivity",
        "forecast_error",
        "select_moderation",
    ],
    "networks": [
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
    ],
    "studies": ["Design", "Power", "Study", "StudyResults", "power"],
    "estimation.caching": ["enable_cache"],
    "reporting": ["report"],
    "results": ["Fit", "PanelFit", "adjust", "compare", "pool", "pool_estimates", "pool_test"],
    "storage": ["load", "save"],
}
_HOMES = {name: layer for layer, names in _LAYERS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
