"""Recognize what the user passed as a table, check its shape, and hand out its columns."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies

from gpuforest import constants
from gpuforest.backends.cuda import driver
from gpuforest.tables.series import read_arrow, read_pandas, read_polars, read_series
from gpuforest.tables.values import CATEGORY, EXACT_64, ColumnError, Values, read_array

_KEPT_BYTES_PER_ROW = 32  # Four columns of float64.


class Source:
    """A table of any library.

    `numbers` is set where it is one plain array of real numbers. `stack()` makes such an array in
    one call from a frame whose columns are all plain numbers, and otherwise gives None.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        read: Callable[[int], Values],
        labels: Sequence[Any] | None = None,
        numbers: Any = None,
        stack: Callable[[], Any] = lambda: None,
    ) -> None:
        _check_limits(shape)
        self.n_rows, self.n_columns = shape
        self.numbers = numbers
        self.stack = stack
        self.names = None if labels is None else _names(labels)
        self._read = read
        self._kept: dict[int, Values] = {}
        self._room = max(_KEPT_BYTES_PER_ROW * self.n_rows, 2**24)

    def read(self, position: int) -> Values:
        """One column. Codes of strings are slow to make and small, so some are kept."""
        if position in self._kept:
            return self._kept[position]
        try:
            values = self._read(position)
        except ColumnError as error:
            raise blame(self.names, position, error) from None
        if values.kind == CATEGORY and values.data.nbytes <= self._room:
            self._room -= values.data.nbytes
            self._kept[position] = values
        return values

    def require_cells(self) -> None:
        for count, noun in ((self.n_rows, "sample"), (self.n_columns, "feature")):
            if not count:
                raise ValueError(
                    f"Found array with 0 {noun}(s) (shape={(self.n_rows, self.n_columns)}) "
                    "while a minimum of 1 is required."
                )


def blame(names: Sequence[str] | None, position: int, problem: object) -> ColumnError:
    return ColumnError(f"Column {position if names is None else names[position]!r} {problem}")


def _names(labels: Sequence[Any]) -> tuple[str, ...] | None:
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {repeated[:5]}. Rename or drop them.")
    if all(issubclass(cls, str) for cls in set(map(type, labels))):
        return tuple(map(str, labels))
    return None


def _check_limits(shape: tuple[int, ...]) -> None:
    limits = (constants.MAX_ROWS, "rows"), (constants.MAX_FEATURES, "columns")
    for count, (limit, noun) in zip(shape, limits, strict=True):
        if count > limit:
            raise ValueError(f"X has {count:,} {noun}, but the limit is {limit:,}. Pass fewer.")


def open_table(X: Any, one_column_ok: bool = False) -> Source:
    if isinstance(X, np.ndarray | list | tuple):
        return _open_array(as_array(X, "X"), one_column_ok)
    if dependencies.is_pandas_dataframe(X):
        return _open_pandas(X)
    if dependencies.is_polars_dataframe(X):
        return _open_polars(X)
    if dependencies.is_pyarrow_table(X) or _is_arrow(X, "RecordBatch"):
        return Source(X.shape, lambda j: read_arrow(X.column(j)), X.schema.names)
    if is_sparse(X):
        return _open_array(_densify(X), one_column_ok)
    wrapped = wrap(X, "X")
    if isinstance(wrapped, nw.DataFrame):
        return Source(wrapped.shape, lambda j: read_series(wrapped[:, j]), wrapped.columns)
    if isinstance(wrapped, nw.Series):
        shape = _two_dimensions(wrapped.shape, one_column_ok)
        return Source(shape, lambda _: read_series(wrapped), [wrapped.name or None])
    if driver.is_device_array(X):
        return _open_device(driver.as_device_array(X), one_column_ok)
    return _open_array(as_array(X, "X"), one_column_ok)


def wrap(data: Any, name: str) -> Any:
    """A narwhals frame or Series; or `data` itself, if it is neither."""
    if _is_arrow(data, "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    elif dependencies.is_pandas_index(data):
        data = data.to_series()
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(
            f"{name} is a lazy {type(data).__name__}. Collect or compute it first; "
            "for a Dask collection that does not fit in memory, use gpuforest.dask."
        )
    return wrapped


def _is_arrow(data: Any, class_name: str) -> bool:
    return isinstance(data, getattr(sys.modules.get("pyarrow"), class_name, ()))


def is_sparse(data: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(data)


def as_array(data: Any, name: str) -> Any:
    """Host data as a NumPy array, masked if it was, with no value turned to text or rounded."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return np.ma.MaskedArray(np.asarray(data.data), data.mask)
    if not isinstance(data, list | tuple):
        only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
        return np.from_dlpack(data) if only_dlpack else np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError:  # Ragged: either the rows, or a cell that its column's error will name.
        array = np.array(data, object)
        if array.ndim == 1:
            raise ValueError(f"The rows of {name} differ in length. Pad them with None.") from None
    code = array.dtype.kind
    if code in "US" or (code == "f" and (np.abs(array) >= np.float64(EXACT_64)).any()):
        return np.array(data, object)
    return array


def _two_dimensions(shape: tuple[int, ...], one_column_ok: bool) -> tuple[int, ...]:
    if len(shape) == 1 and one_column_ok:
        return (shape[0], 1)
    if len(shape) == 1:
        raise ValueError(
            f"Expected 2D array, got 1D array of {shape[0]} values instead. Reshape your data with "
            "array.reshape(-1, 1) if it is one feature, or array.reshape(1, -1) if it is one row."
        )
    if len(shape) != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but it has {len(shape)} dimensions. "
            "Pass a 2D array, a list of rows or a data frame."
        )
    return shape


def _open_array(array: Any, one_column_ok: bool) -> Source:
    if array.dtype.names and array.ndim == 1:
        fields = array.dtype.names
        return Source((len(array), len(fields)), lambda j: _read_field(array[fields[j]]), fields)
    if array.ndim != 2:
        array = array.reshape(_two_dimensions(array.shape, one_column_ok))
    plain = type(array) is np.ndarray and array.dtype.kind in "fiub" and array.itemsize <= 8
    return Source(array.shape, lambda j: read_array(array[:, j]), None, array if plain else None)


def _read_field(field: Any) -> Values:
    return read_array(field) if field.ndim == 1 else read_array(np.fromiter(field, object))


def _open_pandas(frame: Any) -> Source:
    # The private call is 30 times faster than the public one, which builds a Series.
    array_of = getattr(frame, "_get_column_array", lambda j: frame.iloc[:, j].array)

    def stack() -> Any:
        plain = all(
            isinstance(x, np.dtype) and x.char in "fdlqihb" for x in set(frame.dtypes.values)
        )
        return frame.to_numpy(np.float64) if plain else None

    labels = frame.columns.tolist()
    return Source(frame.shape, lambda j: read_pandas(array_of(j)), labels, stack=stack)


def _open_polars(frame: Any) -> Source:
    def stack() -> Any:
        kinds = {cls.__name__ for cls in set(map(type, frame.dtypes))}
        return frame.to_numpy() if kinds <= {"Float64", "Float32", "Int64", "Int32"} else None

    return Source(
        frame.shape, lambda j: read_polars(frame.to_series(j)), frame.columns, stack=stack
    )


def _open_device(array: Any, one_column_ok: bool) -> Source:
    if array.ndim != 2:
        array = array.reshape(_two_dimensions(tuple(array.shape), one_column_ok))
    host: list[Any] = []

    def read(position: int) -> Values:
        if not host:
            host.append(driver.to_host(array))
        return read_array(host[0][:, position])

    return Source(tuple(array.shape), read, None, array if array.dtype.kind in "fiub" else None)


def _memory_bytes() -> int:
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return 2**34  # Windows has no sysconf.


def _densify(sparse: Any) -> Any:
    if sparse.ndim != 2:
        sparse = sparse.reshape(_two_dimensions(sparse.shape, one_column_ok=True))
    _check_limits(sparse.shape)
    # Other types are made dense as they are, and then converted to floats.
    cell = sparse.dtype.itemsize + (0 if sparse.dtype.char in "fd" else 4)
    needed, limit = sparse.shape[0] * sparse.shape[1] * cell, _memory_bytes() // 2
    if needed > limit:
        raise ValueError(
            f"X is sparse, of shape {sparse.shape}, and making it dense needs {needed:,} bytes. "
            f"The limit is half of this machine's memory, {limit:,} bytes. "
            "Select fewer columns, or pass categories as they are instead of one-hot."
        )
    return sparse.toarray(order="C")
