"""Moderated time-series networks for diary and panel data, on one fast Kalman filter in JAX."""

import lazy_loader

# The stub lists the public names. Each is imported on first use, so `fmtsa --help` waits for neither JAX nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
