"""Reads the files that store types with their values: Parquet, Stata, SPSS and R."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fmtsa_jax.data.header import FileOptions
from fmtsa_jax.errors import InputError, listing, suggestion
from fmtsa_jax.text import Aside

# For each nominal column, the label of each code.
Levels = Mapping[str, Mapping[float, str]]
R_FILES = (".rds", ".rdata", ".rda")
# Stata's %tC counts leap seconds: 21 up to 1999, and one more from each of these days on.
_LEAP_DAYS = np.array(["1999-01-01", "2006-01-01", "2009-01-01", "2012-07-01", "2015-07-01", "2017-01-01"], "M8[ms]")


class Typed(NamedTuple):
    table: pd.DataFrame
    levels: Levels = MappingProxyType({})


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """pandas would turn whole numbers with a gap into floats, which cannot tell long ids apart."""
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get)


def parquet(path: Path, options: FileOptions, notes: list[str]) -> Typed:
    import pyarrow.parquet

    return Typed(from_arrow(pyarrow.parquet.read_table(path)))


def stata(path: Path, options: FileOptions, notes: list[str]) -> Typed:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Encountered %tC format")
        table = pd.read_stata(path, convert_categoricals=False)
    for name, column in table.items():  # pandas leaves only those as objects that hold numbers
        if column.dtype == object and pd.api.types.infer_dtype(column.dropna()) in ("integer", "floating"):
            counted = pd.Timestamp("1960-01-01") + pd.to_timedelta(pd.to_numeric(column.mask(column.isna())), "ms")
            leaps = 21 + np.searchsorted(_LEAP_DAYS, counted.to_numpy("M8[ms]") - np.timedelta64(21, "s"))
            table[name] = counted - pd.to_timedelta(leaps, "s")
    return Typed(table)


def spss(path: Path, options: FileOptions, notes: list[str]) -> Typed:
    import pyreadstat  # not through pandas, which would copy all labels at every later step

    table, about = pyreadstat.read_sav(str(path), dates_as_pandas_datetime=True)
    labelled = about.variable_value_labels.items()
    return Typed(table, {name.strip(): own for name, own in labelled if about.variable_measure.get(name) == "nominal"})


def r_data(path: Path, options: FileOptions, notes: list[str]) -> Typed:
    """A workspace's functions and models are parsed as bytes, and never converted or run."""
    import rdata

    single = path.suffix.lower() == ".rds"
    source = f'readRDS("{path.name}")' if single else options.table or "YOUR_TABLE"
    export = f'load("{path.name}"); ' * (not single) + f'write.csv({source}, "{path.stem}.csv", row.names = FALSE)'
    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, "Date": _r_dates, "POSIXct": _r_times, "hms": _r_clock}
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about classes that hold plain values
            parsed = rdata.parser.parse_file(path)
            frames = {
                name: rdata.conversion.convert(value, classes, default_encoding=parsed.extra.encoding or "utf-8")
                for name, value in ([(path.stem, parsed.object)] if single else _pairs(parsed.object))
                if _is_frame(value) and (single or options.table in (None, name))
            }
    except Exception as error:  # the library raises many kinds on what it does not know
        raise InputError(
            f"it holds something that only R can read ({type(error).__name__}). In R, run: {export}"
        ) from error
    if not frames:
        known = [] if single else [name for name, value in _pairs(parsed.object) if _is_frame(value)]
        advice = suggestion(options.table, known) if known else f"If it is a matrix or a list, run in R: {export}"
        raise InputError(f"it has no data frame{f' {options.table!r}' * bool(options.table)}. {advice}")
    scores = {name: options.found_in(list(map(str, frame.columns))) for name, frame in frames.items()}
    name, *rivals = (name for name, score in scores.items() if score == max(scores.values()))
    if rivals:
        raise InputError(f"it has the tables {listing(map(repr, [name, *rivals]), 12)}. Choose one with table=.")
    notes += [Aside(f"Read the table {name!r}.")] * (not single)
    return Typed(frames[name].reset_index(drop=True))


def _pairs(node: Any) -> Iterator[tuple[str, Any]]:
    """The names and values of one of R's linked lists."""
    while node is not None and node.tag is not None:
        yield _text((node.tag.referenced_object or node.tag).value), node.value[0]
        node = node.value[1]


def _text(characters: Any) -> str:
    return (characters.value or b"").decode(errors="replace")


def _is_frame(value: Any) -> bool:
    classes = dict(_pairs(value.attributes)).get("class")
    return classes is not None and "data.frame" in map(_text, classes.value)


def _floats(values: Any) -> np.ndarray:
    return np.ma.filled(np.ma.array(values, float), np.nan)


def _r_dates(days: Any, _: Any) -> Any:
    return pd.to_datetime(_floats(days), unit="D").array


def _r_times(seconds: Any, attributes: Mapping[str, Any]) -> Any:
    """Without a zone they are Unix times, shown on whichever computer opens them."""
    values, zone = _floats(seconds), str(attributes.get("tzone", [""])[0])
    return pd.to_datetime(values.round(3), unit="s", utc=True).tz_convert(zone).array if zone else values


def _r_clock(seconds: Any, _: Any) -> Any:
    return pd.to_timedelta(_floats(seconds), "s").array
