"""Gives arrays their labels back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation.labels import Label
from fmtsa_jax.estimation.penalised import Selection

_KEYS = ["block", "outcome", "predictor", "lag", "moderator"]
_TYPES = dict.fromkeys(_KEYS, "str") | {"lag": "Int64"}
Numbers = dict[str, np.ndarray]
COLUMNS = ("estimate", "se", "lower", "upper", "p")
# Among people's codes, -1 stands for everyone.
EVERYONE = np.array([-1])


class Rows(NamedTuple):
    """Labelled estimates with their uncertainty: each of `numbers` has a row per code and a column per label."""

    labels: Sequence[Label]
    codes: Int[np.ndarray, " code"]
    numbers: Numbers

    def where(self, wanted: Any) -> "Rows":
        """Some labels, by mask or by place."""
        places = np.arange(len(self.labels))[wanted]
        numbers = {name: values[:, places] for name, values in self.numbers.items()}
        return Rows([self.labels[place] for place in places], self.codes, numbers)

    def of(self, codes: Any) -> "Rows":
        places = np.searchsorted(self.codes, codes)
        return Rows(self.labels, self.codes[places], {name: values[places] for name, values in self.numbers.items()})


def label_frame(labels: Sequence[Label]) -> pd.DataFrame:
    return pd.DataFrame([label[: len(_KEYS)] for label in labels], columns=_KEYS).astype(_TYPES)


def person_column(people: pd.Index, codes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Code -1 is a row about everyone, which has no person."""
    names = pd.Series(people)
    return (names.convert_dtypes() if (codes < 0).any() and names.dtype != "str" else names).array.take(
        codes, allow_fill=True
    )


def long_table(people: pd.Index, parts: Sequence[Rows], label_columns: Callable[..., pd.DataFrame]) -> pd.DataFrame:
    """A row per code and label, part after part."""
    firsts = np.cumsum([0, *(len(part.labels) for part in parts)])
    rows = [
        np.tile(first + np.arange(len(part.labels)), len(part.codes))
        for first, part in zip(firsts, parts, strict=False)
    ]
    table = (
        label_columns([label for part in parts for label in part.labels])
        .take(np.concatenate(rows))
        .reset_index(drop=True)
    )
    table.insert(
        0, "person", person_column(people, np.concatenate([part.codes.repeat(len(part.labels)) for part in parts]))
    )
    return table.assign(
        **{name: np.concatenate([part.numbers[name].ravel() for part in parts]) for name in parts[0].numbers}
    )


def values_from(table: pd.DataFrame, labels: Sequence[Label], people: pd.Index) -> Float[np.ndarray, "person row"]:
    """The inverse of `long_table` for the estimates. Rows without a person hold for everyone."""
    keys = _require_columns(table, _KEYS)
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


def named_estimates(table: pd.DataFrame, more_keys: Sequence[str] = ()) -> dict[str, float]:
    """The known estimates of the rows that have no person."""
    keys = _require_columns(table, [*_KEYS, *more_keys])
    rows = (table[table["person"].isna()] if "person" in table else table).dropna(subset="estimate")
    labels = rows[keys].astype({"lag": "Int64"}).astype(object).where(rows[keys].notna(), None).itertuples(index=False)
    return {Label(*label).name: value for label, value in zip(labels, rows["estimate"], strict=True)}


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


def criteria(loglik: Any, n_params: Any, n_obs: Any) -> dict[str, Any]:
    aic, bic = (price * n_params - 2 * loglik for price in (2, np.log(np.maximum(n_obs, 1))))
    return {"loglik": loglik, "n_params": n_params, "n_obs": n_obs, "aic": aic, "bic": bic}
