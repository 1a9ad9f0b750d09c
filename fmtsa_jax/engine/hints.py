"""Hints to XLA. They change no result. All but `unrolling` are for a CPU, and do nothing except under `hinted`.

XLA runs a loop's body as many small kernels, and dispatching one costs more than its arithmetic when matrices are
tiny. With larger matrices the opposite hurts: it fuses whole formulas into a product, which then repeats them.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

OPTIONS: dict[str, Any] = {
    # These loops run no faster at a higher level, and take a quarter longer to compile.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # XLA's own code for small reductions, instead of library calls.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Our threads use every core already, so no kernel is split; and `stored` needs its barriers to outlive fusion.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
}
# The hints reach into XLA, so they are given only to the releases on which they were tested.
SUPPORTED = jax.__version_info__ < (0, 13)
# Smaller arrays may lie in a loop that XLA compiles as a whole, where it knows no barrier.
_LEAST_STORED = 128
_hinted, _whole = ContextVar("hinted", default=False), ContextVar("whole", default=False)
unrolled = ContextVar("unrolled", default=False)


def hinted(active: bool) -> AbstractContextManager[None]:
    """What is traced here must be compiled for a CPU with `OPTIONS`."""
    return setting(_hinted, active and SUPPORTED)


def whole_loops(active: bool = True) -> AbstractContextManager[None]:
    """Allows `one_kernel`, in code where JAX neither differentiates those loops nor splits them."""
    return setting(_whole, active)


def unrolling() -> AbstractContextManager[None]:
    """A GPU launches several kernels for each pass of a loop, and fuses passes only if they are spelled out."""
    return setting(unrolled, True)


def stored[Tree](array: Tree) -> Tree:
    """Has the array computed once, instead of wherever an entry is used."""
    wanted = _hinted.get() and isinstance(array, jax.core.Tracer) and array.size >= _LEAST_STORED
    return jax.lax.optimization_barrier(array) if wanted else array


def one_kernel[Tree](loop: Callable[..., Tree], *arguments: Any) -> Tree:
    """Compiles a loop of plain arithmetic (no scatter, no LAPACK) as a whole, as XLA itself does for tiny ones."""
    if not (_hinted.get() and _whole.get()):
        return loop(*arguments)
    with hinted(False):
        traced, shapes = jax.make_jaxpr(lambda: loop(*arguments), return_shape=True)()

    # XLA aborts if such a kernel has an input that it does not read, also one that it has itself simplified away. So
    # the inputs are hidden from it, none is empty, and one more result reads them all.
    @jax.jit
    def kernel(*filled: jax.Array) -> tuple[list[jax.Array], Any]:
        given = iter(filled)
        inputs = [next(given) if array.size else jnp.zeros_like(array) for array in traced.consts]
        read = sum(array[(0,) * array.ndim].astype(np.float32) for array in filled)
        return jax.core.eval_jaxpr(traced.jaxpr, inputs), read > 0

    filled = (jax.lax.optimization_barrier(jnp.asarray(array)) for array in traced.consts if array.size)
    results, read = set_xla_metadata(kernel(*filled), xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(shapes), [jnp.where(read, array, array) for array in results])


@contextmanager
def setting(flag: ContextVar[bool], value: bool) -> Iterator[None]:
    token = flag.set(value)
    try:
        yield
    finally:
        flag.reset(token)
