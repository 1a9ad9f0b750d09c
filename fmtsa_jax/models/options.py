"""The options of every model that takes moderators, checked and stored in one spelling."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError
from fmtsa_jax.models.naming import BLOCKS, as_lists, as_names

_NEED_MODERATORS = ("moderate", "center", "fill")


class ModeratedOptions:
    variables: Sequence[str]
    moderators: Sequence[str]
    categorical: Sequence[str]
    center: bool
    fill: Any
    fixed: Mapping[str, float]
    equal: Sequence[Sequence[str]]

    def imputed(self, rules: Sequence[str] = ("multiple",)) -> list[str]:
        """The moderators that have one of these rules. One that a dict leaves out has `"auto"`."""
        given = self.fill if isinstance(self.fill, Mapping) else dict.fromkeys(self.moderators, self.fill)
        return [name for name in self.moderators if isinstance(rule := given.get(name, "auto"), str) and rule in rules]

    def _store(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check_shared_options(self) -> None:
        for name in ("variables", "moderators", "categorical"):
            self._store(name, as_names(getattr(self, name)))
        if not self.variables:
            raise InputError("Name at least one variable.")
        named = pd.Index([columns.fold(name) for name in (*self.variables, *self.moderators)])
        if named.has_duplicates:
            raise InputError(f"{named[named.duplicated()][0]!r} is named twice among the variables and moderators.")
        if not self.moderators and (unused := [name for name in _NEED_MODERATORS if self._is_given(name)]):
            raise InputError(f"{unused[0]}= needs moderators=.")
        if isinstance(self.fill, Mapping):
            self._store("fill", {self._moderator(key): rule for key, rule in self.fill.items()})
        self._store("categorical", tuple(map(self._moderator, self.categorical)))
        self._store("fixed", dict(self.fixed))
        self._store("equal", as_lists(self.equal))

    def _is_given(self, name: str) -> bool:
        value = getattr(self, name, None)
        if name == "moderate":
            return not isinstance(value, Mapping) and as_names(value) not in ((), BLOCKS)
        return bool(value) if name == "center" else not (isinstance(value, str) and value in ("auto", "expected"))

    def _selection(self, moderate: Any) -> Any:
        if isinstance(moderate, Mapping):
            return {self._moderator(key): as_names(chosen) for key, chosen in moderate.items()}
        return as_names(moderate)

    def _moderator(self, name: str) -> str:
        if columns.fold(name) not in map(columns.fold, self.moderators):
            raise InputError(f"{name!r} is not among moderators={list(self.moderators)}.")
        return columns.find(name, self.moderators)
