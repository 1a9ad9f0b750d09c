"""The reference answers of the latent and panel models."""

import json
from pathlib import Path

import pandas as pd
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parent / "reference"


def load(case):
    return json.loads((FOLDER / f"{case}.json").read_text())


def data(case):
    return pd.read_csv(FOLDER / f"{case}.csv")


def matched(table, records, keys=()):
    """Our rows beside the records', whose numbers get the suffix `_ref`."""
    keys = ["block", "outcome", "predictor", *keys]
    theirs = pd.DataFrame(records).rename(columns={"matrix": "block", "row": "outcome", "col": "predictor"})
    both = table.merge(theirs.astype(table.dtypes[keys].to_dict()), on=keys, suffixes=("", "_ref"), validate="1:1")
    assert len(both) == len(records)
    return both


def assert_agrees(both, se="se_ref"):
    assert_allclose((both["estimate"] - both["estimate_ref"]) / both[se], 0, atol=0.01)
    assert_allclose(both["se"], both[se], rtol=0.005)
