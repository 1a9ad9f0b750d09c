"""Saves and loads fits. `docs/saving.md` defines the format."""

from fmtsa_jax.storage.archive import load, save

__all__ = ["load", "save"]
