"""Predicts a yes-or-no outcome from people's networks, and says honestly how well."""
