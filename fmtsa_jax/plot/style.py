"""What all figures share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np

from fmtsa_jax.errors import InputError
from fmtsa_jax.results import Fit
from fmtsa_jax.results.fit import require_fit
from fmtsa_jax.results.multilevel import MultilevelFit
from fmtsa_jax.results.sample import Sample

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

GREY = "#8A8A8A"
# Okabe and Ito's palette.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # Column names are text, whatever dollar signs they hold.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


def styled(draw: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(draw)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with mpl.rc_context(_STYLE):
            result, interactive = draw(*arguments, **options), mpl.is_interactive()
        # A notebook's first figure turns this on. Leaving the context undoes that, which would hide all later figures.
        mpl.interactive(interactive)
        return result

    return wrapper


def one_person(sample: Sample, person: Any) -> int:
    if person is None and len(sample.people) > 1:
        raise InputError(f"This figure shows one person. Choose one, as in person={sample.people.tolist()[0]!r}.")
    return 0 if person is None else int(sample.indices([person])[0])


def fitted_person(fit: MultilevelFit, person: Any) -> int | None:
    """None stands for the population."""
    fit.require_estimates()
    index = None if person is None else one_person(fit.sample, person)
    if index is not None and index in fit.left_out:
        raise InputError(f"Person {fit.sample.people[index]} was left out. {fit.left_out[index].message}")
    return index


def chosen_people(fit: Fit, person: Any, several: bool, fitted: bool = True) -> np.ndarray:
    """The index of `person`; or, if none is named, of everyone, provided that the figure can show `several`."""
    sample, estimates = require_fit(fit).sample, fit.estimates
    people = np.arange(len(sample.people)) if several and person is None else np.array([one_person(sample, person)])
    if fitted and not np.isfinite(estimates.loglik[people]).any():
        raise InputError(
            f"There are no estimates to show for person {sample.people[people[0]]}. {estimates.message[people[0]]}"
        )
    return people[np.isfinite(estimates.loglik[people])] if fitted else people


def whose(fit: Fit, people: np.ndarray) -> str:
    return f"Person {fit.sample.people[people[0]]}" if len(people) == 1 < len(fit.sample.people) else ""
