"""Gives arrays their labels back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.parameters import Label
from fmtsa_jax.estimation.penalised import Selection


def label_frame(labels: Sequence[Label]) -> pd.DataFrame:
    return pd.DataFrame(labels, columns=Label._fields).astype(dict.fromkeys(Label._fields, "str") | {"lag": "Int64"})


def person_column(people: pd.Index, codes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Code -1 is a row about everyone, which has no person."""
    names = pd.Series(people)
    return (names.convert_dtypes() if (codes < 0).any() and names.dtype != "str" else names).array.take(
        codes, allow_fill=True
    )


def long_table(
    people: pd.Index,
    labels: Sequence[Label],
    numbers: dict[str, Float[np.ndarray, "person row"]],
    shared: Bool[np.ndarray, " row"],
    representative: int,
) -> pd.DataFrame:
    """A row per person and label. `shared` labels come first and once, with the `representative` person's numbers."""
    common, own = np.flatnonzero(shared), np.flatnonzero(~shared)
    rows = np.concatenate([common, np.tile(own, len(people))])
    codes = np.concatenate([np.full(len(common), -1), np.arange(len(people)).repeat(len(own))])
    sources = np.where(codes < 0, representative, codes)
    table = label_frame(labels).take(rows).reset_index(drop=True)
    table.insert(0, "person", person_column(people, codes))
    return table.assign(**{name: values[sources, rows] for name, values in numbers.items()})


def values_from(table: pd.DataFrame, labels: Sequence[Label], people: pd.Index) -> Float[np.ndarray, "person row"]:
    """The inverse of `long_table` for the estimates. Rows without a person hold for everyone."""
    keys = _require_columns(table, Label._fields)
    wanted = label_frame(labels)
    given = table.astype(wanted.dtypes.to_dict()).merge(wanted.reset_index(names="row"), how="left", on=keys)
    if given["row"].isna().any():
        raise InputError(f"The model has no parameter {given[given['row'].isna()].iloc[0][keys].dropna().to_dict()}.")
    person = given["person"] if "person" in given else pd.Series(pd.NA, given.index)
    everyone, owner = person.isna().to_numpy(), people.get_indexer(person.dropna())
    rows, estimates = given["row"].to_numpy(int), given["estimate"].to_numpy(float)
    values, supplied = np.zeros((len(people), len(labels))), np.zeros((len(people), len(labels)), bool)
    own = owner[owner >= 0], rows[~everyone][owner >= 0]
    values[:, rows[everyone]], values[own] = estimates[everyone], estimates[~everyone][owner >= 0]
    supplied[:, rows[everyone]] = supplied[own] = True
    if not supplied.all():
        who, row = np.argwhere(~supplied)[0]
        raise InputError(
            f"The table has no value of {labels[row].name!r} for person {people[who]}. "
            "Drop its person column to give everyone the same values."
        )
    return values


def named_estimates(table: pd.DataFrame, kind: Any = Label) -> dict[str, float]:
    """The known estimates of the rows that have no person. `kind` is the class of their labels."""
    keys = _require_columns(table, kind._fields)
    rows = (table[table["person"].isna()] if "person" in table else table).dropna(subset="estimate")
    labels = rows[keys].astype({"lag": "Int64"}).astype(object).where(rows[keys].notna(), None).itertuples(index=False)
    return {kind(*label).name: value for label, value in zip(labels, rows["estimate"], strict=True)}


def _require_columns(table: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    if absent := {*keys, "estimate"} - set(table.columns):
        raise InputError(f"The table of parameters lacks the columns {sorted(absent)}; it should look like fit.tidy().")
    return list(keys)


def by_variable(
    keys: dict[str, Any], variables: Sequence[str], numbers: dict[str, Float[np.ndarray, "item entry"]]
) -> pd.DataFrame:
    """A row for each entry of `keys` and each variable."""
    table = pd.DataFrame({name: values.repeat(len(variables)) for name, values in keys.items()})
    names = pd.array(variables, dtype="str").take(np.arange(len(table)) % len(variables))
    return table.assign(variable=names, **{name: values.T.ravel() for name, values in numbers.items()})


def selection_path(people: pd.Index, selection: Selection) -> pd.DataFrame:
    numbers = {name: values.ravel() for name, values in selection._asdict().items() if name != "selected"}
    table = (
        pd.DataFrame({"person": people.repeat(selection.ebic.shape[1]), **numbers}).dropna().astype({"effects": int})
    )
    return table.assign(chosen=table.index.isin(table.groupby("person")["ebic"].idxmin())).reset_index(drop=True)
