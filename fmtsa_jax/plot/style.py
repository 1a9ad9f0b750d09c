"""What all figures share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib as mpl
import numpy as np

from fmtsa_jax.errors import InputError
from fmtsa_jax.results.fit import Fit, require_fit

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


def styled[**Arguments, Result](draw: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(draw)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with mpl.rc_context(_STYLE):
            result, interactive = draw(*arguments, **options), mpl.is_interactive()
        # A notebook's first figure turns this on. Leaving the context undoes that, which would hide all later figures.
        mpl.interactive(interactive)
        return result

    return wrapper


def one_person(fit: Fit, person: Any) -> int:
    people = fit.sample.people
    if not len(people):
        raise InputError("Nobody has estimates of their own in this fit. Leave person= out.")
    if person is None and len(people) > 1:
        raise InputError(f"This figure shows one person. Choose one, as in person={people.tolist()[0]!r}.")
    return 0 if person is None else int(fit.sample.indices([person])[0])


def chosen_people(fit: Fit, person: Any, several: bool, fitted: bool = True) -> np.ndarray:
    """The code of `person`; or, if none is named, those of the overview, if the figure can show `several`."""
    if require_fit(fit) and several and person is None:
        fit.require_estimates()
        return fit.overview_codes
    if (who := one_person(fit, person)) not in fit.fitted and fitted:
        raise InputError(
            f"There are no estimates to show for person {fit.sample.people[who]}. {fit.outcome_of(who).message}"
        )
    return np.array([who])
