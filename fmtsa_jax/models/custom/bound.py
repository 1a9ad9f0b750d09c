"""A user's model as the estimation layer takes it. Each entry of each parameter is a row, whose block is its name."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.engine import Gaussian, Occasion
from fmtsa_jax.errors import InputError
from fmtsa_jax.estimation import device
from fmtsa_jax.estimation.filtered import Filtered
from fmtsa_jax.estimation.model import BOUNDARY, Failure, Guesses, Model, Quantities
from fmtsa_jax.estimation.parameters import Affine, Label
from fmtsa_jax.estimation.series import Series, Units
from fmtsa_jax.models import naming
from fmtsa_jax.models.custom.dynamics import CustomDynamics, reaches, traced
from fmtsa_jax.models.moderated_var import checks

if TYPE_CHECKING:
    from fmtsa_jax.models.custom.model import StateSpaceModel


class BoundCustom(Filtered):
    def __init__(self, options: "StateSpaceModel", moderators: Sequence[Moderator]) -> None:
        self.options, self.variables = options, tuple(options.variables)
        self.terms = tuple(term for moderator in moderators for term in moderator.terms)
        self.nodes: dict[str, int] = {}
        shapes = tuple((name, np.shape(one.start)) for name, one in options.parameters.items())
        self._start, lower, self._upper, self._scale = np.concatenate(
            [one.columns for one in options.parameters.values()], 1
        )
        naming.require_size(len(lower))
        labels = [
            Label(name + (str(list(index)) if shape else ""), None)
            for name, shape in shapes
            for index in np.ndindex(shape)
        ]
        tied = naming.parameter_table(labels, (), options.fixed, options.equal)
        if ((tied.source < 0) & ((tied.fixed < lower) | (tied.fixed > self._upper))).any():
            raise InputError("A fixed value lies outside its parameter's bounds.")
        self.table = replace(tied, lower=lower)
        example = {name: np.ones(shape) for name, shape in shapes}
        system = traced(options.system, Occasion, example, dict.fromkeys(self.terms, np.ones(())))
        initial = None if options.initial is None else traced(options.initial, Gaussian, example)
        self.dynamics = CustomDynamics(
            system, initial, shapes, tuple(self._scale.tolist()), len(self.variables), self.terms
        )
        assert self.dynamics.states, "so that a mistake in the function shows now"

    @property
    def description(self) -> str:
        moderation = f", given {', '.join(self.options.moderators)}" * bool(self.terms)
        return f"A user-defined state-space model of {', '.join(self.variables)}{moderation}."

    def methods(self) -> str:
        return self.description

    def rows(self, name: str) -> list[int]:
        return naming.Names(self.table.labels)[name]

    def plain(self) -> dict[str, Any]:
        return {"name": "StateSpaceModel", "options": None}

    def screen(self, series: Series) -> dict[int, Failure]:
        return checks.screen(0, series, self.variables, self.terms, np.append(3, np.ones(len(self.terms))))

    def to_internal(self, units: Units) -> Affine:
        people = units.answer_scale.shape[1]
        return Affine(np.tile(np.diag(1 / self._scale), (people, 1, 1)), np.zeros((people, len(self._scale))))

    def constants(
        self, standardised: Series, units: Units, proper: bool = False
    ) -> Float[np.ndarray, "person constant"]:
        stacked = np.concatenate(units).T
        return np.broadcast_to(stacked, (len(standardised), stacked.shape[1]))

    def guesses(self, standardised: Series) -> Guesses:
        points = np.tile(self._start / self._scale, (len(standardised), 2, 1))
        return Guesses(points, standardised.occasions_answered()[:, None, None] / 4 * np.eye(len(self._start)))

    def inspect(self, internal: Float[np.ndarray, "person internal"], standardised: Series) -> dict[int, Failure]:
        return {
            person: Failure(
                BOUNDARY,
                f"{self.table.labels[row].name!r} runs past its upper bound. Fix it there, or raise the bound.",
            )
            for person, row in np.argwhere((internal * self._scale > self._upper) & (self.table.source >= 0)).tolist()
        }

    def rescaling(self, answer_sd: np.ndarray, covariate_sd: np.ndarray) -> Affine:
        raise InputError("A user-defined model has no standardised estimates. Use standardised=False.")

    def quantities(self, kind: str, covariates: Float[np.ndarray, "term person"], steps: int = 0) -> Quantities:
        raise InputError("A user-defined model has no network. Its estimates are in fit.tidy().")

    @cached_property
    def slopes(self) -> Mapping[int, Label]:
        """The parameters that may be zero, and that do nothing while the moderators are."""
        if not self.terms:
            return {}
        # Away from the start, where a product of parameters may hide one of them.
        typical = np.minimum(self._start + 0.1 * self._scale, (self._start + self._upper) / 2) / self._scale
        reach = device.call(reaches, (self.dynamics,), typical)
        may_be_zero = (self.table.lower < 0) & (self._upper > 0)
        return {
            row: Label(naming.BLOCKS[np.flatnonzero(acts.any(0))[-1]], None, moderator=self.terms[acts.any(1).argmax()])
            for row, (at_zero, acts) in enumerate(zip(reach[:, 0], reach[:, 1:], strict=True))
            if may_be_zero[row] and acts.any() and not at_zero.any()
        }

    def meaning(self, label: Label) -> Hashable:
        return label

    def obstacle_to_nesting(self, wider: Model) -> str | None:
        if not isinstance(wider, BoundCustom) or (self.dynamics.system, self.dynamics.initial) != (
            wider.dynamics.system,
            wider.dynamics.initial,
        ):
            return "only one function under different fixed= or equal= is known to be nested"
        return None if self.table.lies_within(wider.table, self.meaning) else "neither model contains the other"
