"""A fit's sample as plain data and arrays, and back. These names are the format: change them only with a migration."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from fmtsa_jax.data.grid import Grid
from fmtsa_jax.data.moderators import Moderator
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.results.sample import Observed, Overview, Sample, Spread

SERIES = ("answers", "covariates", "counted")
_GRID = ("lengths", "opens_period", "begins", "scheduled", "occasion", "day", "beep")
_SPREAD = ("low", "high", "mean", "sd")
_ATTENDANCE = ("occasions", "answered", "compliance", "usable_pairs", "complete_pairs", "longest_gap")


class Arrays(dict[str, np.ndarray]):
    """Keyed by `folder/name`."""

    def put(self, folder: str, source: Any, names: Iterable[str]) -> None:
        self.update(
            {f"{folder}/{name}": np.asarray(value) for name in names if (value := getattr(source, name)) is not None}
        )

    def put_record(self, name: str, value: Any) -> None:
        """A named tuple of arrays, or of more named tuples."""
        if isinstance(value, tuple):
            for field, part in value._asdict().items():  # type: ignore[attr-defined]
                self.put_record(f"{name}/{field}", part)
        elif value is not None:
            self[name] = np.asarray(value)

    def record(self, name: str, kind: Any, inner: Mapping[str, Any]) -> Any:
        """The inverse. `inner` has the classes of the fields that are records themselves."""
        if name in self or not any(key.startswith(f"{name}/") for key in self):
            return self.get(name)
        parts = {field: self.record(f"{name}/{field}", inner.get(field), inner) for field in kind._fields}
        if lacking := [field for field, part in parts.items() if part is None and field not in inner]:
            raise ValueError(f"it lacks {name}/{lacking[0]}.npy")
        return kind(**parts)

    def within(self, folder: str, names: Iterable[str]) -> Any:
        return {name: self[f"{folder}/{name}"] for name in names if f"{folder}/{name}" in self}


def take_apart(sample: Sample, with_data: bool) -> tuple[dict[str, Any], Arrays]:
    manifest = {
        "holds_data": with_data,
        "people": sample.people.tolist(),
        "variables": sample.variables,
        "moderators": list(map(asdict, sample.moderators)),
        "has_breaks": sample.has_breaks,
        "notes": sample.notes,
        "method_notes": sample.method_notes,
    }
    arrays = Arrays()
    if with_data:
        series, grid, known = sample.observed
        manifest["dated"], arrays["data/known"] = grid.dated, known
        arrays.put("data", series, SERIES)
        arrays.put("grid", grid, _GRID)
    else:
        overview = sample.overview
        manifest["fingerprint"] = overview.fingerprint
        arrays.put("overview/answers", overview.answers, _SPREAD)
        arrays.put("overview/covariates", overview.covariates, _SPREAD)
        arrays.put("overview/attendance", overview.attendance, _ATTENDANCE)
    return manifest, arrays


def put_together(manifest: Mapping[str, Any], arrays: Arrays) -> Sample:
    people = pd.Index(manifest["people"])
    source: Observed | Overview
    if manifest["holds_data"]:
        grid = Grid(people, dated=manifest["dated"], **arrays.within("grid", _GRID))
        series = Series(begins=grid.begins, people=Ragged(grid.lengths), **arrays.within("data", SERIES))
        source = Observed(series, grid, arrays["data/known"])
    else:
        answers, covariates = (
            Spread(**arrays.within(f"overview/{name}", _SPREAD)) for name in ("answers", "covariates")
        )
        attendance = pd.DataFrame({"person": people, **arrays.within("overview/attendance", _ATTENDANCE)})
        source = Overview(answers, covariates, attendance, manifest["fingerprint"])
    moderators = codings(manifest["moderators"])
    notes = tuple(manifest["notes"]), tuple(manifest["method_notes"])
    sample = Sample(people, tuple(manifest["variables"]), moderators, *notes, manifest["has_breaks"], source)
    if sample.has_data:
        check_series(sample.series, sample)
    return sample


def codings(plain: Iterable[Mapping[str, Any]]) -> tuple[Moderator, ...]:
    return tuple(Moderator(**{**one, "levels": tuple(one["levels"])}) for one in plain)


def check_series(series: Series, sample: Sample) -> None:
    rows, terms = series.people.counts.sum(), sum(len(one.terms) for one in sample.moderators)
    shapes = [(series.answers, (len(sample.variables), rows)), (series.covariates, (terms, rows))]
    check_shapes(
        [*shapes, (series.begins, (rows,)), (series.counted, (rows,)), (series.people.counts, (len(sample.people),))]
    )


def check_shapes(shapes: Iterable[tuple[np.ndarray, tuple[int, ...]]]) -> None:
    """The compiled code trusts these, so a damaged file must not get that far."""
    if any(array.shape != shape for array, shape in shapes):
        raise ValueError("its arrays do not fit together")
