"""The model in words."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fmtsa_jax.models.moderated_var.model import ModeratedVAR

_FORMS = {
    "mean": "The means were estimated directly, so a moderator's effect on a mean holds at its own occasion only.",
    "intercept": "The model had intercepts, so a moderator's effect on a level carries over through the lags.",
}
_LINKS = {
    "linear": "Innovation variances and covariances were linear in the moderators.",
    "log": "The innovations' log SDs and transformed correlations were linear in the moderators.",
}
_STARTS = {
    "data": "The state before the first occasion had the covariance of the data.",
    "stationary": "The first state was drawn from the stationary distribution.",
    "diffuse": "The likelihood was conditional on the first complete occasions.",
}


def description(options: "ModeratedVAR", link: str) -> str:
    error = ", with measurement error" if options.measurement_error else ""
    moderation = f"moderated by {', '.join(options.moderators)}" if options.moderators else "unmoderated"
    kind = f"{options.form} form, {link} innovation link{error}"
    return f"VAR({options.lags}) of {', '.join(options.variables)}, {moderation}; {kind}."


def methods(options: "ModeratedVAR", link: str, moderated: list[str], has_breaks: bool) -> str:
    nouns = {"level": f"{options.form}s", "lag": "lagged effects", "innovation": "innovation (co)variances"}
    sentences = [f"We fitted a vector autoregression of order {options.lags} to {', '.join(options.variables)}."]
    if moderated:
        targets = " and the ".join(nouns[block] for block in moderated)
        sentences.append(f"The moderators ({', '.join(options.moderators)}) could act on the {targets}.")
        sentences += ["Continuous ones were centred within persons."] * options.center + [_FORMS[options.form]]
    if "innovation" in moderated:
        sentences.append(_LINKS[link])
    if options.measurement_error:
        sentences.append("Each variable had its own measurement error variance.")
    return " ".join(sentences + constraints(options, has_breaks))


def constraints(options: Any, has_breaks: bool) -> list[str]:
    sentences = [f"{name} was fixed at {value:g}." for name, value in options.fixed.items()]
    sentences += [f"{' and '.join(names)} were held equal." for names in options.equal]
    sentences.append(_STARTS[options.initial] if isinstance(options.initial, str) else "The initial state was given.")
    if has_breaks:
        sentences.append("After each break, the state restarted from the stationary distribution.")
    return sentences
