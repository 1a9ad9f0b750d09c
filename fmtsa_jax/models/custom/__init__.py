"""Models that users write themselves, as a JAX function."""
