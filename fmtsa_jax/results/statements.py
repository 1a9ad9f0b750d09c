"""One effect in plain words. A moderator is never said to cause anything."""

from typing import TYPE_CHECKING

from fmtsa_jax.estimation.parameters import Label

if TYPE_CHECKING:
    from fmtsa_jax.results.fit import Fit


def of(fit: "Fit", row: int, rises: bool) -> str:
    label = fit.model.table.labels[row]
    if row not in fit.model.slopes:
        average = ", on average over the moderators" if fit.model.terms else ""
        height = "higher" if rises else "lower"
        return f"Higher {label.predictor} predicts {height} {label.outcome} {_later(label)}{average}"
    term = str(fit.model.slopes[row].moderator)
    moderator = next(one for one in fit.sample.moderators if term in one.terms)
    if label.outcome is None:
        return f"The parameter {label.name}, through which {term} acts, is {'above' if rises else 'below'} zero"
    if moderator.kind == "continuous":
        return f"Higher {moderator.name} is associated with {_change(label, rises)}"
    levels = [f"{level:g}" if isinstance(level, float) else level for level in moderator.levels]
    subject = f"{moderator.name} = {levels[1 + moderator.terms.index(term)]}, compared with {levels[0]},"
    return f"{subject} is associated with {_change(label, rises)}"


def _change(label: Label, rises: bool) -> str:
    to, of = label.outcome, label.predictor
    height, direction = ("a higher", "a more positive") if rises else ("a lower", "a more negative")
    if label.block == "lag" and to == of:
        return f"{height} carry-over of {to} to itself {_later(label)}"
    if label.block == "lag":
        return f"{direction} relation between {of} and {to} {_later(label)}"
    if not label.block.startswith("innovation"):
        return f"{height} {label.block} of {to}"
    if to == of:
        return f"{'larger' if rises else 'smaller'} unpredicted fluctuations in {to}"
    return f"{direction} relation between the unpredicted parts of {of} and {to}"


def _later(label: Label) -> str:
    return "at the next occasion" if label.lag == 1 else f"{label.lag} occasions later"
