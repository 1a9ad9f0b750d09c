"""Time-varying causal effects of exposures in single-person series."""
