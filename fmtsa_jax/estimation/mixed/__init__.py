"""Models in which each person's parameters are drawn from a normal population."""
