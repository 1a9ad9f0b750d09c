"""The VAR whose means, lagged effects and innovation covariances all change with moderators."""
