"""How a fit can end, in the words that users read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

CONVERGED = "converged"
BOUNDARY = "boundary"
IMPROPER = "improper"
NOT_IDENTIFIED = "not_identified"
NOT_CONVERGED = "not_converged"
TOO_LITTLE_DATA = "too_little_data"
NO_VARIATION = "no_variation"
POOR_MIXING = "poor_mixing"


class Failure(NamedTuple):
    status: str
    message: str


class Fault(NamedTuple):
    """One way in which values can be degenerate. The solver reads only `found`; each subject has its message."""

    found: Bool[np.ndarray, "subject row"]
    messages: Sequence[str]
    status: str = BOUNDARY


def first_failure(faults: Sequence[Fault]) -> Failure:
    """Of the first row, which must have one."""
    fault = next(one for one in faults if one.found[:, 0].any())
    return Failure(fault.status, fault.messages[int(fault.found[:, 0].argmax())])
