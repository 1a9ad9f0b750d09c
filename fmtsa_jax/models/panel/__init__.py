"""Short panels: the random-intercept cross-lagged panel model, and the multilevel models it is compared with."""
