"""Read one column of pandas, Polars or Arrow.

narwhals reads the types that Polars and Arrow share. The libraries' own calls read what it has no
call for (codes of strings, times of day, pandas' own types) and the commonest columns, where its
overhead would dominate a one-row prediction.
"""

from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gpuforest.tables.values import (
    BOOLEAN,
    DATETIME,
    DURATION,
    INTEGER,
    NANOSECONDS,
    NUMBER,
    TIME,
    Values,
    categories,
    empty,
    read_array,
    read_objects,
    unusable,
)

_FEW_ROWS = 64  # Up to here, a Python dict codes strings sooner than a library's hash table.


def read_series(series: Any) -> Values:
    """Read a narwhals Series of any library."""
    native = series.to_native()
    if series.implementation.is_pandas():
        return read_pandas(native.array)
    if series.implementation.is_polars():
        return read_polars(native)
    return read_arrow(native if series.implementation.is_pyarrow() else series.to_arrow())


def read_pandas(array: Any) -> Values:
    """Read the array behind a pandas column."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return read_array(np.asarray(array))
    import pandas as pd

    if isinstance(dtype, pd.CategoricalDtype):
        return categories(array.codes, dtype.categories.tolist(), bool(dtype.ordered))
    if isinstance(dtype, pd.StringDtype):
        if len(array) <= _FEW_ROWS:
            return read_objects(array.tolist())
        codes, levels = array.factorize()
        return categories(codes, levels.tolist(), is_text=True)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return read_pandas(array.tz_convert(None))._replace(zone=str(dtype.tz))
    if isinstance(dtype, pd.ArrowDtype):
        return read_arrow(array.__arrow_array__())
    if isinstance(dtype, pd.SparseDtype) or type(array) is pd.arrays.NumpyExtensionArray:
        return read_array(np.asarray(array))
    if isinstance(dtype, pd.PeriodDtype):
        return read_pandas(array.to_timestamp())
    if dtype.kind in "biuf":
        missing = np.asarray(array.isna())
        values = read_array(array.to_numpy(dtype.type, na_value=np.nan if dtype.kind == "f" else 0))
        return values._replace(missing=missing) if dtype.kind != "f" and missing.any() else values
    return read_objects(array.tolist())


def read_polars(column: Any) -> Values:
    import polars as pl

    dtype = type(column.dtype)
    if dtype in (pl.Float64, pl.Float32):
        return Values(NUMBER, column.to_numpy())
    if dtype in (pl.Int64, pl.Int32) and not column.null_count():
        return Values(INTEGER, column.to_numpy())
    if dtype in (pl.String, pl.Categorical):
        if len(column) <= _FEW_ROWS:
            values = read_objects(column.to_list())
            return values if dtype is pl.String else values._replace(is_text=False)
        levels = column.unique().drop_nulls().cast(pl.String)
        codes = _enum_codes(column.cast(pl.Enum(levels)))
        return categories(codes, levels.to_list(), is_text=dtype is pl.String)
    if dtype is pl.Enum:
        return categories(_enum_codes(column), column.dtype.categories.to_list(), ordered=True)
    if dtype is pl.Time:
        return read_polars(column.to_physical())._replace(kind=TIME)
    return _read_typed(nw.from_native(column, series_only=True))


def _enum_codes(column: Any) -> NDArray[Any]:
    codes = column.to_physical()
    return (codes.cast(int).fill_null(-1) if codes.null_count() else codes).to_numpy()


def read_arrow(column: Any) -> Values:
    import pyarrow as pa

    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    dtype = column.type
    if column.null_count == len(column) and not pa.types.is_nested(dtype):
        return empty(len(column))
    if pa.types.is_floating(dtype) or (pa.types.is_integer(dtype) and not column.null_count):
        return read_array(column.to_numpy())
    if dtype in (pa.string(), pa.large_string(), pa.string_view()):
        if len(column) <= _FEW_ROWS:
            return read_objects(column.to_pylist())
        return _read_dictionary(column.dictionary_encode())._replace(is_text=True)
    if _is_from_pandas(dtype):
        return read_pandas(column.to_pandas().array)
    if pa.types.is_dictionary(dtype):
        return _read_dictionary(column)
    if pa.types.is_time(dtype):
        return read_arrow(column.cast(pa.time64("ns")).cast(pa.int64()))._replace(kind=TIME)
    return _read_typed(nw.from_native(column, series_only=True))


def _is_from_pandas(dtype: Any) -> bool:
    """Periods and intervals, which Arrow itself would give as integers and dicts."""
    return getattr(dtype, "extension_name", "").startswith("pandas.")


def _read_dictionary(column: Any) -> Values:
    """Each chunk may have a dictionary of its own, which may hold nulls and repeats."""
    index: dict[Any, int] = {}
    parts, dictionary, recode = [], None, np.empty(0, np.int32)
    for chunk in column.chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            is_own = _is_from_pandas(dictionary.type)
            found = [
                -1 if level is None or level != level else index.setdefault(level, len(index))
                for level in (dictionary.to_pandas() if is_own else dictionary.to_pylist())
            ]
            recode = np.array([*found, -1], np.int32)
        indices = chunk.indices
        if indices.null_count:
            indices = indices.cast("int64").fill_null(-1)
        parts.append(recode.take(indices.to_numpy()))
    return categories(np.concatenate(parts), list(index), column.type.ordered)


def _read_typed(series: Any) -> Values:
    dtype = series.dtype
    if dtype.is_nested():
        raise unusable(f"nested values of type {dtype}")
    if series.null_count() == len(series):
        return empty(len(series))
    if dtype.is_float():
        return Values(NUMBER, series.to_numpy())
    if dtype == nw.Boolean:
        return _with_mask(BOOLEAN, series, False)
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128):
        return _with_mask(INTEGER, series, 0)
    if dtype == nw.Date:
        return read_array(series.to_numpy())
    if dtype in (nw.Datetime, nw.Duration):
        counts = _with_mask(
            DATETIME if dtype == nw.Datetime else DURATION, series.cast(nw.Int64), 0
        )
        zone = getattr(dtype, "time_zone", None)
        return counts._replace(tick=NANOSECONDS[dtype.time_unit], zone=zone)
    if dtype == nw.Decimal and dtype.scale > 0:
        # Through text, because the libraries' direct casts do not all round to the nearest float.
        text = series.cast(nw.String)
        rounded = text.cast(nw.Float64)
        merged = text.str.len_chars().max() > 15 and rounded.n_unique() < text.n_unique()
        return Values(NUMBER, rounded.to_numpy(), merged=merged)
    return read_objects(series.to_list())


def _with_mask(kind: str, series: Any, filler: Any) -> Values:
    if not series.null_count():
        return Values(kind, series.to_numpy())
    return Values(kind, series.fill_null(filler).to_numpy(), series.is_null().to_numpy())
