"""Moderated time-series networks for diary and panel data, on one fast Kalman filter in JAX."""

import os

import lazy_loader

# JAX would take 75% of a card when it starts, and leave nothing for other workers.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# The stub lists the public names. Each is imported on first use, so `fmtsa --help` waits for neither JAX nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
