"""Uncertainty that holds when the model is somewhat wrong: from the scores of blocks of consecutive answers."""
