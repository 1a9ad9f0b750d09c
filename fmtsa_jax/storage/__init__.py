"""Saves and loads fits. `docs/saving.md` defines the format."""
