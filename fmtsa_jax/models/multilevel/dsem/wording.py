"""The model in words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fmtsa_jax.models.multilevel.dsem.model import DSEM

_NOUNS = {"mean": "means", "lag": "lagged effects", "slope": "covariates' slopes", "innovation": "innovations' log SDs"}


def description(options: "DSEM") -> str:
    nodes = ", ".join(
        name if items == (name,) else f"{name} ({', '.join(items)})" for name, items in options.factors.items()
    )
    kinds = {"covariates": options.covariates, "moderators": options.moderators, "predictors": options.predictors}
    extras = "".join(f"; {kind} {', '.join(names)}" for kind, names in kinds.items() if names)
    return f"{'Residual ' * (options.form == 'residual')}DSEM of {nodes}, lag order {options.lags}{extras}."


def methods(options: "DSEM") -> str:
    random, correlated = (
        [_NOUNS.get(name, name) for name in names if name != "slope" or options.covariates]
        for names in (options.random, () if isinstance(options.correlated, bool) else options.correlated)
    )
    sentences = [
        f"We fitted a dynamic structural equation model with latent person means: {description(options)}",
        "The likelihood within people was computed exactly by a Kalman filter, from a stationary start.",
        f"These varied between people, with normal distributions: {', '.join(random) or 'nothing'}.",
        "All random effects were correlated."
        if options.correlated is True
        else f"Correlations were estimated among: {', '.join(correlated)}."
        if correlated
        else "The random effects were uncorrelated.",
    ]
    if options.covariates:
        carry = "did not carry" if options.form == "residual" else "carried"
        sentences.append(f"The covariates had latent means and their own autoregression; their effects {carry} over.")
    if isinstance(options.predictors, Mapping):
        sentences += [f"{name} predicted: {', '.join(chosen)}." for name, chosen in options.predictors.items()]
    sentences += [f"{name} was fixed at {value:g}." for name, value in options.fixed.items()]
    return " ".join(sentences + [f"{' and '.join(names)} were held equal." for names in options.equal])
