"""Regressions whose coefficients are constant, piecewise constant or random walks. Rows are numbered from 0."""
