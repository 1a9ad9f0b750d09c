"""Dynamic structural equation models: the exact likelihood within people, and normal differences between them."""
