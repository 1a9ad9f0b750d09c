"""Moderated time-series networks for diary and panel data, on one fast Kalman filter in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fmtsa_jax.errors import FitWarning, InputError

if TYPE_CHECKING:
    from fmtsa_jax import engine
    from fmtsa_jax.data import Diary
    from fmtsa_jax.models import ModeratedVAR, example_diary
    from fmtsa_jax.results import Fit

__all__ = ["Diary", "Fit", "FitWarning", "InputError", "ModeratedVAR", "engine", "example_diary"]

# Imported on first use, so that `fmtsa --help` does not wait for JAX and pandas.
_HOMES = {"Diary": "data", "Fit": "results", "ModeratedVAR": "models", "example_diary": "models"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
