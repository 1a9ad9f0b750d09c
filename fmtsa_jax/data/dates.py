"""Reads dates. The order of day and month is decided from the whole column, and never guessed."""

import re
from datetime import datetime

import dateutil.parser
import numpy as np
import pandas as pd
from jaxtyping import Float

from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError

DATE_ORDERS = ("dmy", "mdy", "ymd")
_THREE_NUMBERS = re.compile(r"(\d{1,4})\s*[-/.\s]\s*(\d{1,2})\s*[-/.\s]\s*(\d{1,4})\.?")
_EPOCH = datetime(1970, 1, 1)


def day_numbers(texts: pd.Series, shown: pd.Series, order: str | None) -> Float[np.ndarray, " row"]:
    """Days since 1970 for date texts without a time. Messages quote the same rows of `shown`."""
    codes, distinct = pd.factorize(texts)
    if not len(distinct):
        return np.full(len(texts), np.nan)
    distinct = _unswapped(list(distinct), shown, codes, order)
    readings = {name: np.array([_day(text, name) for text in distinct]) for name in ([order] if order else DATE_ORDERS)}
    fitting = {name: days for name, days in readings.items() if not np.isnan(days).any()}
    # Two-digit years fit year-first too. That reading is a rival only if it makes the study shorter.
    if (
        len(fitting) > 1
        and "ymd" in fitting
        and np.ptp(fitting["ymd"]) >= min(np.ptp(fitting.get(name, [0, np.inf])) for name in ("dmy", "mdy"))
    ):
        del fitting["ymd"]

    def quote(wrong: np.ndarray) -> str:
        return columns.cell(shown, int((codes == wrong.argmax()).argmax()))

    if not fitting:
        name, days = min(readings.items(), key=lambda reading: np.isnan(reading[1]).sum())
        like_others = f" in the order {name!r}, as other rows are" if np.isnan(days).mean() < 1 else ""
        raise InputError(f"{quote(np.isnan(days))}, which is not a date{like_others}. Write it like 2024-03-31.")
    chosen, *rivals = fitting.values()
    for rival in rivals:
        if (rival != chosen).any():
            raise InputError(
                f"{quote(rival != chosen)}, and the column does not show whether the day or the month comes first. "
                f"Pass {' or '.join(f'date_order={name!r}' for name in fitting)}."
            )
    return np.append(chosen, np.nan)[codes]


def _unswapped(texts: list[str], shown: pd.Series, codes: np.ndarray, order: str | None) -> list[str]:
    """A spreadsheet that expects the other order makes wrong dates of days up to 12, and keeps later ones as text."""
    parts = [_THREE_NUMBERS.fullmatch(text.strip(" ,")) for text in texts]
    converted = {place: one for place, one in enumerate(parts) if one and len(one[1]) == 4}
    typed = [one for one in parts if one and len(one[1]) < 4]
    if not converted or not typed or any(int(one[3]) > 12 for one in converted.values()):
        return texts
    swapped = [
        f"{one[1]}-{one[3]}-{one[2]}" if (one := converted.get(place)) else text for place, text in enumerate(texts)
    ]
    own = "dmy" if any(int(one[1]) > 12 for one in typed) else "mdy"
    before, after = (np.diff(np.sort([_day(text, own) for text in version])) for version in (texts, swapped))
    if not (after**2).sum() < (before**2).sum():  # the right reading has the shorter gaps
        return texts
    if order != own:
        raise InputError(
            f"{columns.cell(shown, int((codes == min(converted)).argmax()))}, among dates that are text like "
            f"{typed[0][0]!r}: a spreadsheet has swapped day and month wherever it could. To swap them back, pass "
            f"date_order={own!r}."
        )
    return swapped


def compact_dates(values: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"] | None:
    """Days since 1970 if every number spells a date, like 20240331."""
    if not 19000101 <= np.fmin.reduce(values) <= np.fmax.reduce(values) <= 29991231:
        return None
    codes, distinct = pd.factorize(values)
    days = np.array([_day(f"{value:.0f}", "ymd") for value in distinct])
    return None if np.isnan(days).any() else np.append(days, np.nan)[codes]


def _day(text: str, order: str) -> float:
    text = text.strip(" ,")
    try:
        if parts := _THREE_NUMBERS.fullmatch(text):
            fields = dict(zip("ymd" if len(parts[1]) == 4 else order, parts.groups(), strict=True))
            year = "%Y" if len(fields["y"]) == 4 else "%y"
            return (datetime.strptime("{y} {m} {d}".format(**fields), f"{year} %m %d") - _EPOCH).days
        # Two different defaults expose a text that lacks its day, month or year.
        first, second = (
            dateutil.parser.parse(
                text, default=default, dayfirst=order == "dmy" and not text[:4].isdigit(), ignoretz=True
            )
            for default in (_EPOCH, datetime(1972, 3, 3))
        )
    except ValueError, OverflowError:
        return np.nan
    return (first - _EPOCH).days if first == second and first.time() == _EPOCH.time() else np.nan
