"""A user's function as it is at one moment, with every value that it reads from outside."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


class Traced:
    """Two are equal if they compute the same, so compiled code is reused exactly when it still applies."""

    def __init__(self, function: Callable[..., Any], *example: Any) -> None:
        self._remake = function, *example
        with jax.enable_x64(True):
            # JAX remembers traces by function, so it gets a new one.
            program, self.shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*example)
            self._jaxpr, self._constants = program.jaxpr, [np.array(constant) for constant in program.consts]
            text = jax.jit(self.__call__).lower(*example).as_text()
        self._digest = hashlib.sha256(f"{self._jaxpr} {text}".encode()).digest()

    def __call__(self, *given: Any) -> Any:
        results = jax.core.eval_jaxpr(self._jaxpr, self._constants, *jax.tree.leaves(given))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), results)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Traced, self._remake
