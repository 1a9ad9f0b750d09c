"""Names for the model's cells, and the parameter table that the user's choices make of them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
from jaxtyping import Bool, Int

from fmtsa_jax.data import columns
from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.errors import InputError, suggestion
from fmtsa_jax.estimation.parameters import Label, ParameterTable
from fmtsa_jax.models.moderated_var.cells import Cells

BLOCKS = ("mean", "lag", "innovation")
Selection = Sequence[str] | Mapping[str, Sequence[str]]


def cell_labels(variables: Sequence[str], cells: Cells, form: str, link: str) -> list[Label]:
    labels = [Label(form, name) for name in variables]
    labels += [Label("lag", to, of, lag) for lag in range(1, cells.lags + 1) for to in variables for of in variables]
    for row, column in np.argwhere(np.tri(cells.items)):
        block = "innovation" if link == "linear" else "innovation_log_sd" if row == column else "innovation_z"
        labels.append(Label(block, variables[row], variables[column]))
    return labels + [Label("error", name, name) for name in variables if cells.measurement_error]


class Names:
    """Looks up what users write. Names are matched whole, never parsed, so any column name is safe in them."""

    def __init__(self, labels: Sequence[Label], moderators: Sequence[Moderator] = ()) -> None:
        self._rows: dict[str, set[int]] = defaultdict(set)
        self._shown = [label.name for label in labels]
        owner = {term: moderator.name for moderator in moderators for term in moderator.terms}
        for row, label in enumerate(labels):
            prefixes = [""] if label.moderator is None else [f"{label.moderator}:", f"{owner[label.moderator]}:"]
            for spelling in _spellings(label):
                for prefix in prefixes:
                    self._rows[_key(prefix + spelling)].add(row)

    def __getitem__(self, name: str) -> list[int]:
        if _key(name) not in self._rows:
            raise InputError(f"The model has no parameter {name!r}. {suggestion(name, [*BLOCKS, *self._shown])}")
        return sorted(self._rows[_key(name)])


def moderated_cells(
    labels: Sequence[Label], moderators: Sequence[Moderator], moderate: Selection
) -> Bool[np.ndarray, "term cell"]:
    """Which cells exist for the base and for each moderator term."""
    names = Names([label for label in labels if label.block != "error"])
    levels = [columns.fold(label.outcome) for label in labels if label.block in ("mean", "intercept")]
    rows = [np.ones(len(labels), bool)]
    for moderator in moderators:
        chosen = moderate.get(moderator.name, BLOCKS) if isinstance(moderate, Mapping) else moderate
        if moderator.name == "first_beep" and tuple(chosen) == BLOCKS:  # hardly anything carries over into a morning
            chosen = ("mean", "innovation")
        mask = np.isin(np.arange(len(labels)), [cell for name in chosen for cell in names[name]])
        if columns.fold(moderator.column) in levels and mask[: len(levels)].any():
            raise InputError(
                f"{moderator.name!r} is one of the variables, so its effect on the means is a lagged effect already. "
                "Let it act on the rest with moderate=['lag', 'innovation']."
            )
        rows += [mask] * len(moderator.terms)
    return np.array(rows)


def parameter_table(
    labels: Sequence[Label], moderators: Sequence[Moderator], fixed: Mapping[str, float], equal: Sequence[Sequence[str]]
) -> ParameterTable:
    names, group = Names(labels, moderators), np.arange(len(labels))
    for members in equal:
        rows = [row for name in members for row in names[name]]
        if len({(labels[row].block, labels[row].moderator is None) for row in rows}) != 1:
            raise InputError(f"equal={list(members)!r} must name base values of one block, or slopes of one block.")
        group[np.isin(group, group[rows])] = group[rows].min()
    values = np.full(len(labels), np.nan)
    lower = np.array([0.0 if label.block == "error" else -np.inf for label in labels])
    for name, value in fixed.items():
        tied = np.isin(group, group[names[name]])
        if not isinstance(value, Real) or not np.isfinite(float(value)) or (lower[tied] > value).any():
            raise InputError(f"{name!r} cannot be fixed at {value!r}.")
        if (~np.isnan(values[tied]) & (values[tied] != value)).any():
            raise InputError(f"{name!r} is fixed at two different values, directly or through equal=.")
        values[tied] = value
    free = np.isnan(values)
    source: Int[np.ndarray, "row"] = np.where(free, np.searchsorted(np.unique(group[free]), group), -1)
    personal = np.array([label.block in ("mean", "intercept") and label.moderator is None for label in labels])
    return ParameterTable(tuple(labels), source, np.nan_to_num(values), lower, personal)


def _spellings(label: Label) -> list[str]:
    to, of = label.outcome, label.predictor
    if label.block == "lag":
        return ["lag", f"{of} -> {to}", f"{of}[-{label.lag}] -> {to}"]
    if label.block.startswith("innovation"):
        return ["innovation", label.block, label._replace(moderator=None).name, f"{of} <-> {to}", f"{to} <-> {of}"]
    blocks = ["error"] if label.block == "error" else ["mean", "intercept"]
    return blocks + [f"{block}({to})" for block in blocks]


def _key(name: object) -> str:
    return re.sub(r"\s*(<->|->|[:()\[\]])\s*", r"\1", str(name).strip()).casefold()
