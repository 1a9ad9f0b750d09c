"""One effect in plain words. A moderator is never said to cause anything."""

from collections.abc import Sequence

from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.estimation.labels import Label, Role


def of(label: Label, term: str | None, rises: bool, codings: Sequence[Moderator], qualifier: str) -> str:
    if term is None:
        where = label.name.removeprefix(label._replace(wave=None, group=None).name)
        return (
            f"Higher {label.predictor} predicts {'higher' if rises else 'lower'} "
            f"{label.outcome}{_later(label)}{where}{qualifier}"
        )
    moderator = next((one for one in codings if term in one.terms), None)
    if label.outcome is None or moderator is None:
        return f"The parameter {label.name}, through which {term} acts, is {'above' if rises else 'below'} zero"
    if moderator.kind == "continuous":
        return f"Higher {moderator.name} is associated with {_change(label, rises)}"
    levels = [f"{level:g}" if isinstance(level, float) else level for level in moderator.levels]
    subject = f"{moderator.name} = {levels[1 + moderator.terms.index(term)]}, compared with {levels[0]},"
    return f"{subject} is associated with {_change(label, rises)}"


def _change(label: Label, rises: bool) -> str:
    to, of = label.outcome, label.predictor
    height, direction = ("a higher", "a more positive") if rises else ("a lower", "a more negative")
    if label.role is Role.EFFECT and to == of:
        return f"{height} carry-over of {to} to itself{_later(label)}"
    if label.role is Role.EFFECT:
        return f"{direction} relation between {of} and {to}{_later(label)}"
    if not label.role.is_symmetric:
        return f"{height} {label.block} of {to}"
    if of in (to, None):
        return f"{'larger' if rises else 'smaller'} unpredicted fluctuations in {to}"
    return f"{direction} relation between the unpredicted parts of {of} and {to}"


def _later(label: Label) -> str:
    return {None: " at the same occasion", 0: "", 1: " at the next occasion"}.get(
        label.lag, f" {label.lag} occasions later"
    )
