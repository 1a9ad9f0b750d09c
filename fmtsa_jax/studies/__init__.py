"""Simulation studies and power analysis."""
