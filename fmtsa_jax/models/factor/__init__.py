"""Dynamic factor models: a moderated VAR of latent factors, measured by items."""
