"""One person's coefficients and variances, as columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.estimation import wald
from fmtsa_jax.estimation.time_varying import posterior
from fmtsa_jax.estimation.time_varying.design import NOISE
from fmtsa_jax.models.causal.fitting import PersonFit
from fmtsa_jax.results.tables import criteria

Columns = dict[str, Any]


def stacked(people: pd.Index, parts: Sequence[Sequence[Columns]], blank: Sequence[str] = ()) -> pd.DataFrame:
    """Each person has several blocks of columns, in which a single value stands for the whole block."""
    blocks = [
        (who, block, max(np.size(value) if np.ndim(value) else -1 for value in block.values()))
        for who, own in enumerate(parts)
        for block in own
    ]
    sizes = [abs(size) for _, _, size in blocks]
    columns: Columns = {
        name: np.concatenate(
            [
                np.broadcast_to(np.asarray(block[name], object if isinstance(block[name], str | None) else None), size)
                for (_, block, _), size in zip(blocks, sizes, strict=True)
            ]
        )
        for name in (blocks[0][1] if blocks else ())
    }
    owners = np.repeat([who for who, _, _ in blocks], sizes).astype(int)
    return pd.DataFrame({"person": people.take(owners), **(columns or dict.fromkeys(blank, ()))})


def coefficients(fit: PersonFit, level: float, draws: Sequence[np.ndarray] | None) -> Iterator[Columns]:
    first, occasions = fit.model.lags, fit.person.occasions
    for which, (equation, own, path) in enumerate(zip(fit.model.equations, fit.fits, fit.paths(), strict=True)):
        estimate, se = path[:, :-1, first:]
        limits = wald.limits(estimate, se, level)
        if draws is not None:
            drawn = draws[which][:-1, first:]
            se = drawn.std(2)
            limits = dict(zip(limits, np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=2), strict=True))
        for index, term in enumerate(equation.terms):
            if own.left_out(index):
                continue
            labels = {
                "equation": equation.name,
                "term": term.name,
                "occasion": occasions[first:],
                "kind": None if own.paths is None else own.structure.kind(index),
            }
            yield (
                labels
                | {"estimate": estimate[index], "se": se[index]}
                | {side: values[index] for side, values in limits.items()}
            )


def parameters(fit: PersonFit, level: float) -> Iterator[Columns]:
    occasions = fit.person.occasions
    for equation, own, path in zip(fit.model.equations, fit.fits, fit.paths(), strict=True):
        if own.paths is None or own.variances is None:
            continue
        structure = own.structure
        for term in (*range(len(equation.terms)), NOISE):
            if own.left_out(term):
                continue
            rows, is_variance = np.array([0, *structure.points(term)]), term in structure.walks or term == NOISE
            estimate, se = (
                own.variances[:, [sorted(structure.walks).index(term)]]
                if term in structure.walks
                else path[:, term, rows]
            )
            limits = wald.limits(estimate, se, level)
            if is_variance:  # on the scale of the SD, so that limits cannot be negative
                with np.errstate(invalid="ignore"):
                    limits = {
                        side: np.maximum(sd, 0) ** 2
                        for side, sd in wald.limits(estimate**0.5, se / 2 / estimate**0.5, level).items()
                    }
            labels = {
                "equation": equation.name,
                "term": equation.names[term],
                "kind": structure.kind(term),
                "parameter": "variance" if is_variance else "coefficient",
            }
            span = {"first": occasions[rows], "last": occasions[np.append(rows[1:], 0) - 1]}
            p = np.nan * se if is_variance else wald.p_values(estimate, se)
            yield labels | span | {"estimate": estimate, "se": se, **limits, "p": p}


def outcomes(fit: PersonFit) -> Iterator[Columns]:
    """The diffuse levels count as parameters, as in statsmodels."""
    for equation, own in zip(fit.model.equations, fit.fits, strict=True):
        size = len(equation.terms) + 1 + len(own.structure.walks) + len(own.structure.changes)
        size -= sum(map(own.left_out, equation.adjusting))
        yield {
            "equation": equation.name,
            "status": own.status,
            "message": own.message,
            **criteria(own.loglik, size, own.n_obs),
        }


def change_points(fit: PersonFit, level: float) -> Iterator[Columns]:
    occasions = fit.person.occasions
    for which, (equation, own) in enumerate(zip(fit.model.equations, fit.fits, strict=True)):
        chances = {}
        if own.points is not None and fit.has_data:
            chances = posterior.locations(fit.solutions(which)[0].candidate, fit.model.requests[which].open_terms)
        for term, row in sorted(own.structure.changes):
            limits = np.full(2, np.nan)
            if (term, row) in chances:
                limits = (
                    1.0 * occasions[np.searchsorted(chances[term, row].cumsum(), [(1 - level) / 2, (1 + level) / 2])]
                )
            yield {
                "equation": equation.name,
                "term": equation.names[term],
                "occasion": occasions[row],
                "lower": limits[0],
                "upper": limits[1],
            }
