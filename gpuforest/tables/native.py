"""Recognize the arrays and columns of other libraries without importing those, and read them.

narwhals reads the types that Polars and Arrow share. The libraries' own calls read what it has no
call for (codes of strings, times of day, pandas' own types) and the commonest columns, where its
overhead would dominate a one-row prediction.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.tables import values
from gpuforest.tables.values import Cells, HostArray, categorical_cells, read_array, read_objects

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

Series = nw.Series[Any]
HostVector = HostArray | Series

_FEW_ROWS = 64  # Up to here, a Python dict numbers strings sooner than a library's hash table.
_HOST_TYPES = frozenset(
    [int, float, bool, str, type(None), np.ndarray]
)  # These need no conversion.
# A float64, since NumPy would round a Python number to the type of the array that it compares.
_EXACT = np.float64(values.EXACT_64)


def is_a(data: object, module: str, class_name: str) -> bool:
    """Return whether `data` is an instance of an optional library's class, without importing it."""
    return isinstance(data, getattr(sys.modules.get(module), class_name, ()))


def to_host(data: Any) -> Any:
    """Return a device array as NumPy's, a cuDF object as pandas', and anything else unchanged."""
    if any(is_a(data, "cudf", name) for name in ("Series", "DataFrame", "Index")):
        return data.to_pandas()
    return driver.to_host(driver.as_device_array(data)) if driver.is_device_array(data) else data


def argument_to_host(value: Any) -> Any:
    """Return a small argument, such as a number or a list of them, with nothing on a GPU.

    Where NumPy returns a number, as from `sum`, CuPy returns an array of no dimensions. Such an
    array becomes a scalar here.
    """
    if type(value) in _HOST_TYPES:
        return value
    if type(value) in (list, tuple):
        return type(value)(map(argument_to_host, value))
    on_host = to_host(value)
    return on_host[()] if on_host is not value and not on_host.shape else on_host


def unwrap(data: Any, name: str) -> HostVector | nw.DataFrame[Any]:
    """Return the user's data on the host, as a narwhals frame or Series, or else a NumPy array.

    `name` names the argument in errors. A lazy frame is refused.
    """
    if isinstance(data, np.ndarray | list | tuple):
        return as_array(data, name)
    data = to_host(data)
    if is_a(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    elif is_a(data, "pandas", "Index") or is_a(data, "pandas.api.extensions", "ExtensionArray"):
        data = sys.modules["pandas"].Series(data, copy=False)
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(
            f"{name} is a lazy {type(data).__name__}. Collect or compute it first; "
            "for a Dask collection that does not fit in memory, use gpuforest.dask."
        )
    return wrapped if isinstance(wrapped, nw.Series | nw.DataFrame) else as_array(data, name)


def as_array(data: Any, name: str) -> HostArray:
    """Return host data as a NumPy array, with no value turned to text or rounded.

    A masked array stays masked, unless it holds floats: those get NaN. `name` is for errors.
    """
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        masked = np.ma.MaskedArray(np.asarray(data.data), data.mask)
        return masked.filled(np.nan) if masked.dtype.kind == "f" else masked
    if not isinstance(data, list | tuple):
        only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
        return np.from_dlpack(data) if only_dlpack else np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError:  # Ragged: either the rows, or a cell that its column's error will name.
        array = np.array(data, object)
        if array.ndim == 1:
            remedy = " Pad them with None." * (name == "X")
            raise ValueError(f"The rows of {name} differ in length.{remedy}") from None
    code = array.dtype.kind
    if code in "US" or (code == "f" and np.count_nonzero(np.abs(array) >= _EXACT)):
        return np.array(data, object)
    return array


def read_vector(vector: HostVector) -> Cells:
    """Return a NumPy vector or narwhals Series as `Cells`, the form that all libraries share."""
    if isinstance(vector, np.ndarray):
        return read_array(vector)
    library, column = vector.implementation, vector.to_native()
    if library.is_pandas():
        return read_pandas(column.array)
    if library.is_polars():
        return read_polars(column)
    return read_arrow(column if library.is_pyarrow() else vector.to_arrow())


def read_pandas(array: pd.api.extensions.ExtensionArray) -> Cells:
    """Return the array behind a pandas column as `Cells`, the form that all libraries share."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return read_array(np.asarray(array))
    import pandas as pd

    if isinstance(dtype, pd.CategoricalDtype):
        return categorical_cells(array.codes, dtype.categories.tolist(), bool(dtype.ordered))
    if isinstance(dtype, pd.StringDtype):
        if len(array) <= _FEW_ROWS:
            return read_objects(array.tolist())
        codes, categories = array.factorize()
        return categorical_cells(codes, categories.tolist(), is_text=True)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return read_pandas(array.tz_convert(None))._replace(zone=str(dtype.tz))
    if isinstance(dtype, pd.ArrowDtype):
        return read_arrow(array.__arrow_array__())
    if isinstance(dtype, pd.SparseDtype) or type(array) is pd.arrays.NumpyExtensionArray:
        return read_array(np.asarray(array))
    if isinstance(dtype, pd.PeriodDtype):
        return read_pandas(array.to_timestamp())
    if dtype.kind == "f":
        return read_array(array.to_numpy(dtype.type, na_value=np.nan))
    if dtype.kind in "biu":
        cells, missing = read_array(array.to_numpy(dtype.type, na_value=0)), array.isna()
        return cells._replace(missing=np.asarray(missing)) if missing.any() else cells
    return read_objects(array.tolist())


def read_polars(column: pl.Series) -> Cells:
    """Return the values of a Polars column as `Cells`, the form that all libraries share."""
    import polars as pl

    dtype = column.dtype
    cls = type(dtype)
    if cls in (pl.Float64, pl.Float32) or (cls in (pl.Int64, pl.Int32) and not column.null_count()):
        return read_array(column.to_numpy())
    if cls in (pl.String, pl.Categorical):
        if len(column) <= _FEW_ROWS:
            cells = read_objects(column.to_list())
            return cells if cls is pl.String else cells._replace(is_text=False)
        categories = column.unique().drop_nulls().cast(pl.String)
        codes = _enum_codes(column.cast(pl.Enum(categories)))
        return categorical_cells(codes, categories.to_list(), is_text=cls is pl.String)
    if cls is pl.Enum and isinstance(dtype, pl.Enum):
        return categorical_cells(_enum_codes(column), dtype.categories.to_list(), ordered=True)
    if cls is pl.Time:
        return read_polars(column.to_physical())._replace(kind=values.TIME)
    return _read_typed(nw.from_native(column, series_only=True))


def _enum_codes(column: pl.Series) -> HostArray:
    """Return the codes of a Polars Enum column, with -1 for a null."""
    codes = column.to_physical()
    return (codes.cast(int).fill_null(-1) if codes.null_count() else codes).to_numpy()


def read_arrow(column: pa.Array | pa.ChunkedArray) -> Cells:
    """Return the values of an Arrow column as `Cells`, the form that all libraries share."""
    import pyarrow as pa

    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    dtype = column.type
    if column.null_count == len(column) and not pa.types.is_nested(dtype):
        return values.empty(len(column))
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
        return read_arrow(column.cast(pa.time64("ns")).cast(pa.int64()))._replace(kind=values.TIME)
    return _read_typed(nw.from_native(column, series_only=True))


def _is_from_pandas(dtype: pa.DataType) -> bool:
    """Return whether an Arrow type is pandas' period or interval, which only pandas can read.

    Arrow itself would give them as integers and dicts.
    """
    return getattr(dtype, "extension_name", "").startswith("pandas.")


def _read_dictionary(column: pa.ChunkedArray) -> Cells:
    """Return a dictionary-encoded Arrow column as categories, numbered across its chunks.

    Each chunk may have a dictionary of its own, which may hold nulls and repeats.
    """
    index: dict[Hashable, int] = {}
    parts, dictionary, recode = [], None, np.empty(0, np.int32)
    for chunk in column.chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            is_own = _is_from_pandas(dictionary.type)
            found = [
                -1
                if category is None or category != category
                else index.setdefault(category, len(index))
                for category in (dictionary.to_pandas() if is_own else dictionary.to_pylist())
            ]
            recode = np.array([*found, -1], np.int32)
        indices = chunk.indices
        if indices.null_count:
            indices = indices.cast("int64").fill_null(-1)
        parts.append(recode.take(indices.to_numpy()))
    return categorical_cells(np.concatenate(parts), list(index), column.type.ordered)


def _read_typed(series: Series) -> Cells:
    """Return a Polars or Arrow column as `Cells`, the form that all libraries share.

    It is read through narwhals, by its type. Raises ColumnError for nested values.
    """
    dtype = series.dtype
    if dtype.is_nested():
        raise values.unusable(f"nested values of type {dtype}")
    if series.null_count() == len(series):
        return values.empty(len(series))
    if dtype.is_float() or dtype == nw.Date:
        return read_array(series.to_numpy())
    if dtype == nw.Boolean:
        return _with_mask(values.BOOLEAN, series, False)
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128):
        return _with_mask(values.INTEGER, series, 0)
    if isinstance(dtype, nw.Datetime | nw.Duration):
        kind = values.DATETIME if dtype == nw.Datetime else values.DURATION
        tick, zone = values.NANOSECONDS[dtype.time_unit], getattr(dtype, "time_zone", None)
        return _with_mask(kind, series.cast(nw.Int64), 0)._replace(tick=tick, zone=zone)
    if isinstance(dtype, nw.Decimal) and dtype.scale > 0:
        # Through text, because the libraries' direct casts do not all round to the nearest float.
        text = series.cast(nw.String)
        rounded = text.cast(nw.Float64)
        collides = text.str.len_chars().max() > 15 and rounded.n_unique() < text.n_unique()
        return Cells(
            values.NUMBER, rounded.to_numpy(), flaw=values.FLOAT64_COLLISIONS if collides else None
        )
    return read_objects(series.to_list())


def _with_mask(kind: str, series: Series, filler: int) -> Cells:
    """Return a Series as values of `kind`, with its nulls masked and replaced by `filler`."""
    if not series.null_count():
        return Cells(kind, series.to_numpy())
    return Cells(kind, series.fill_null(filler).to_numpy(), series.is_null().to_numpy())
