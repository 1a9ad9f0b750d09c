"""From a file or a data frame to a `Diary`: reading, the time grid and moderators."""

from fmtsa_jax.data.diary import Diary

__all__ = ["Diary"]
