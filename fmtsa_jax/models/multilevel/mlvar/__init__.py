"""The estimator of R's mlVAR: a mixed regression for each variable, and another for each residual."""
