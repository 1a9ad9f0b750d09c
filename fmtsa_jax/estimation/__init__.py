"""Batched maximum likelihood on arrays. Every repeated fit is a row in one batch."""
