"""The one kind of fit, and its tables."""
