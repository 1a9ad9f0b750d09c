"""Many people at once: the estimator of R's mlVAR, and dynamic structural equation models."""
