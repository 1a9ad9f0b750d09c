"""Which of a family's covariance matrices may be singular at the estimates, and the words for one that is."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import block_diag

from fmtsa_jax.errors import listing
from fmtsa_jax.estimation.boundary import SINGULAR, ZERO
from fmtsa_jax.estimation.model import Boundary
from fmtsa_jax.models.series import links
from fmtsa_jax.models.series.layout import Layout


def boundary(layout: Layout) -> Boundary:
    """The innovations, unless their link keeps them positive definite; and beside them the errors that correlate."""
    matrices, acting = _matrices(layout), layout.acting["innovation"]
    linear = [index + 1 for name, index in matrices.items() if layout.blocks[name].link == "linear"]
    cells = block_diag(np.zeros((0, 0), int), *linear) - 1
    index = np.where(cells < 0, -1, cells + len(layout.cells) * (1 + np.array([-1, *acting]))[:, None, None])
    return Boundary(index, acting, partial(_words, layout))


def _matrices(layout: Layout) -> dict[str, Int[np.ndarray, "size size"]]:
    found = {"innovation": layout.index["innovation"]}
    for name, index in layout.index.items():
        if layout.blocks[name].bounded and (related := (index >= 0).sum(1) > 1).any():
            found[name] = index[np.ix_(related, related)]
    return found


def _words(layout: Layout, internal: np.ndarray, sites: Float[np.ndarray, "site term"]) -> list[str]:
    cells = internal.reshape(layout.present.shape)[1 + np.array([-1, *layout.acting["innovation"]])].T @ sites.T
    sentences: list[str] = []
    for block, index in _matrices(layout).items():
        cov = links.covariance(layout.blocks[block].link, cells[index] * (index >= 0)[..., None]).T
        sentences += _of_matrix(block, [repr(layout.cells[cell].outcome) for cell in index.diagonal()], cov)
    return sentences


def _of_matrix(kind: str, names: list[str], cov: Float[np.ndarray, "site size size"]) -> Iterator[str]:
    def where(found: np.ndarray) -> str:
        return "" if found.all() else " at some values of the moderators"

    variances = cov.diagonal(axis1=1, axis2=2)
    zero = variances < ZERO
    for own in np.flatnonzero(zero.any(0)):
        yield f"The {kind} variance of {names[own]} is zero{where(zero[:, own])}."
    sd, apart = np.sqrt(np.maximum(variances, ZERO))[..., None], zero[:, None] | zero[..., None]
    sizes, vectors = np.linalg.eigh(np.where(apart, np.eye(len(names)), cov / sd / sd.mT))
    if (singular := sizes[:, 0] < SINGULAR).any():
        weights = abs(vectors * (sizes < SINGULAR)[:, None]).max((0, 2))
        involved = [name for name, weight in zip(names, weights, strict=True) if weight > 0.05]
        if len(involved) == 2:
            yield f"The {kind}s of {' and '.join(involved)} correlate perfectly{where(singular)}."
        else:
            yield f"Of the {kind}s of {listing(involved)}, one follows exactly from the others{where(singular)}."
