"""Rewrites the rarer spellings of a timestamp as a date, a time with colons, and perhaps a zone."""

import re

import pandas as pd

_DATE = r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2} ?\w{3,9} ?\d{4})"
_REWRITES = [
    (r"^(\d\d?)[.hu]?([0-5]\d)$", r"\1:\2"),  # a time alone: 730, 14.30, 14h30
    (r"^(\d{8})T?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),  # 20240304T090000
    (r"^(\d{8})T?(\d\d)(\d\d)", r"\1 \2:\3"),
    (rf"^{_DATE}[ T](\d\d?)(\d\d)\b", r"\1 \2:\3"),  # 2024-03-04 0900
    (rf"^{_DATE},? (\d\d?)\.(\d\d)\.(\d\d)", r"\1 \2:\3:\4"),  # 04.03.2024 09.00.00
    (rf"^{_DATE},? (\d\d?)[.hu](\d\d)", r"\1 \2:\3"),  # 04.03.2024 09h00
    (rf"^{_DATE},? (\d\d?) ?([AaPp][Mm])", r"\1 \2:00 \3"),  # 04 Mar 2024 9AM
    (r"^(\d\d[A-Za-z]{3}\d{2,4}):", r"\1 "),  # SAS: 04Mar2024:09:00:00
    (r"^(\D+\d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$", r"\1 \3 \2"),  # Mon Mar 04 09:00:00 CET 2024
    (rf"^(\d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?),? {_DATE}$", r"\2 \1"),  # 09:00 04/03/2024
]
_PEEK = 20


def regularised(texts: pd.Series) -> pd.Series:
    """The first few cells tell which rewrite the column needs."""
    sample = texts[:1000].dropna()[:_PEEK].tolist()
    for pattern, replacement in _REWRITES:
        if any(re.search(pattern, text) for text in sample):
            return texts.str.replace(pattern, replacement, regex=True)
    return texts
