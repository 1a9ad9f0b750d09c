"""A panel fit as plain data and arrays, and back. These names are the format: change them only with a migration."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.models import RICLPM, LaggedMLM
from fmtsa_jax.models.panel.data import Structure
from fmtsa_jax.results import PanelFit
from fmtsa_jax.results.panel import PanelSample
from fmtsa_jax.storage import networks
from fmtsa_jax.storage.samples import Arrays, check_shapes


def take_apart(fit: PanelFit, with_data: bool) -> tuple[dict[str, Any], Arrays]:
    arrays, sample, with_data = Arrays(), fit.sample._asdict(), with_data and fit.series is not None
    arrays["overview/covariate_cov"] = sample.pop("covariate_cov")
    arrays.put("data", fit.series, ("answers", "covariates") * with_data)
    indices = {name: value if np.isfinite(value) else None for name, value in fit.indices.items()}
    manifest = {"holds_data": with_data, "model": fit.model.plain(), "rows": fit.model.table.labels, "indices": indices}
    return manifest | sample | {"outcomes": [networks.put_estimates(arrays, "estimates", fit.estimates)]}, arrays


def put_together(manifest: Mapping[str, Any], arrays: Arrays, options: RICLPM | LaggedMLM) -> PanelFit:
    waves, terms, groups, empty = manifest["model"]["structure"]
    model, series = options.bind(Structure(tuple(waves), tuple(terms), tuple(groups), tuple(map(tuple, empty)))), None
    networks.check_rows(manifest, model.table)
    sample = PanelSample(
        tuple(manifest["notes"]),
        manifest["people"],
        manifest["missing"],
        arrays["overview/covariate_cov"],
        manifest["fingerprint"],
    )
    if manifest["holds_data"]:
        rows, answers, covariates = sum(sample.people) * len(waves), arrays["data/answers"], arrays["data/covariates"]
        check_shapes([(answers, (model.layout.items, rows)), (covariates, (len(terms) + len(groups) - 1, rows))])
        series = Series(
            answers, covariates, np.arange(rows) % len(waves) == 0, np.ones(rows, bool), Ragged(np.array([rows]))
        )
    indices = {name: np.nan if value is None else value for name, value in manifest["indices"].items()}
    return PanelFit(
        model,
        sample,
        networks.get_estimates(arrays, "estimates", manifest["outcomes"][0], model.table, 1),
        series,
        indices,
    )
