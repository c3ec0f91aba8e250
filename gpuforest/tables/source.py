"""Recognize what the user passed as a table, check its shape, and hand out its columns."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gpuforest import constants
from gpuforest.backends.cuda import driver
from gpuforest.tables.device import CudfFrame
from gpuforest.tables.levels import Level, levels_of, storable
from gpuforest.tables.messages import ColumnError, blame
from gpuforest.tables.series import read_arrow, read_pandas, read_polars, read_series
from gpuforest.tables.values import CATEGORY, EXACT_64, Values, read_array, read_objects

__all__ = ["Source", "as_array", "blame", "is_a", "is_sparse", "open_table", "to_host", "wrap"]


class Source:
    """A table of any library, with the `labels` of its columns if it has any.

    `numbers` is set where it is one array of real numbers, and `on_gpu` for a cuDF frame. `stack()`
    makes an array in one call from a frame of plain numbers, and otherwise gives None.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        read: Callable[[int], Values],
        labels: Sequence[Any] | None = None,
        *,
        numbers: Any = None,
        stack: Callable[[], NDArray[Any] | None] = lambda: None,
        on_gpu: CudfFrame | None = None,
    ) -> None:
        _check_limits(shape)
        self.n_rows, self.n_columns = shape
        self.labels = None if labels is None else _distinct_labels(labels)
        self.numbers, self.stack, self.on_gpu = numbers, stack, on_gpu
        self._read = read
        self._kept: dict[int, Values] = {}

    def read(self, position: int) -> Values:
        """One column, on the host. Codes of strings, slow to make and small, are kept."""
        if position in self._kept:
            return self._kept[position]
        try:
            values = self._read(position)
        except ColumnError as error:
            raise blame(self.labels, position, error) from None
        if values.kind == CATEGORY:
            self._kept[position] = values
        return values

    def require_cells(self) -> None:
        for count, noun in ((self.n_rows, "sample"), (self.n_columns, "feature")):
            if not count:
                raise ValueError(
                    f"Found array with 0 {noun}(s) (shape={(self.n_rows, self.n_columns)}) "
                    "while a minimum of 1 is required."
                )


def _distinct_labels(given: Sequence[Any]) -> tuple[Level, ...]:
    is_plain = set(map(type, given)) <= {str, int}
    labels = tuple(given if is_plain else storable(levels_of(given)))
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {repeated[:5]}. Rename or drop them.")
    return labels


def _check_limits(shape: tuple[int, ...]) -> None:
    limits = (constants.MAX_ROWS, "rows"), (constants.MAX_FEATURES, "columns")
    for count, (limit, noun) in zip(shape, limits, strict=True):
        if count > limit:
            raise ValueError(f"X has {count:,} {noun}, but the limit is {limit:,}. Pass fewer.")


def open_table(X: Any, one_column_ok: bool = False) -> Source:
    if isinstance(X, (np.ndarray, list, tuple)):
        if not isinstance(X, np.ndarray) and any(map(_has_labels, {*map(type, X)} - {list, tuple})):
            return _open_rows([_as_mapping(row) for row in X])
        return _open_array(as_array(X, "X"), one_column_ok)
    if is_a(X, "pandas", "DataFrame"):
        return _open_pandas(X)
    if is_a(X, "polars", "DataFrame"):
        return _open_polars(X)
    if is_a(X, "pyarrow", "Table") or is_a(X, "pyarrow", "RecordBatch"):
        return Source(X.shape, lambda j: read_arrow(X.column(j)), X.schema.names)
    if is_sparse(X):
        return _open_array(_densify(X), one_column_ok)
    if isinstance(X, Mapping):
        return _open_columns(X) if all(map(_is_column, X.values())) else _open_rows([X])
    if is_a(X, "cudf", "Series"):
        _two_dimensions(X.shape, one_column_ok)
        X = X.to_frame()
    if is_a(X, "cudf", "DataFrame"):
        frame = CudfFrame(X)
        on_gpu = None if driver.unusable_reason() else frame
        return Source(X.shape, frame.read, frame.labels, on_gpu=on_gpu)
    wrapped = wrap(X, "X")
    if isinstance(wrapped, nw.DataFrame):
        return Source(wrapped.shape, lambda j: read_series(wrapped[:, j]), wrapped.columns)
    if isinstance(wrapped, nw.Series):
        shape = _two_dimensions(wrapped.shape, one_column_ok)
        return Source(
            shape, lambda _: read_series(wrapped), [wrapped.name] if wrapped.name else None
        )
    if driver.is_device_array(X):
        return _open_device(driver.as_device_array(X), one_column_ok)
    return _open_array(as_array(X, "X"), one_column_ok)


def is_a(data: object, module: str, class_name: str) -> bool:
    """`isinstance` for a class of an optional library, which is not imported for it."""
    return isinstance(data, getattr(sys.modules.get(module), class_name, ()))


def to_host(data: Any) -> Any:
    """A device array as NumPy's, and a cuDF object as pandas'. Anything else stays as it is."""
    if (
        is_a(data, "cudf", "Series")
        or is_a(data, "cudf", "DataFrame")
        or is_a(data, "cudf", "Index")
    ):
        return data.to_pandas()
    return driver.to_host(driver.as_device_array(data)) if driver.is_device_array(data) else data


def wrap(data: Any, name: str) -> Any:
    """A narwhals frame or Series; or `data` itself, if it is neither."""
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
    return wrapped


def is_sparse(data: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(data)


def as_array(data: Any, name: str) -> Any:
    """Host data as a NumPy array, masked if it was, with no value turned to text or rounded."""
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
    return Source(array.shape, lambda j: read_array(array[:, j]), numbers=array if plain else None)


def _read_field(field: Any) -> Values:
    return read_array(field) if field.ndim == 1 else read_array(np.fromiter(field, object))


def _open_pandas(frame: Any) -> Source:
    # The private call is 30 times faster than the public one, which builds a Series.
    array_of = getattr(frame, "_get_column_array", lambda j: frame.iloc[:, j].array)

    def stack() -> NDArray[Any] | None:
        plain = all(
            isinstance(x, np.dtype) and x.char in "fdlqihb" for x in set(frame.dtypes.values)
        )
        return frame.to_numpy(np.float64) if plain else None

    labels = frame.columns.tolist()
    return Source(frame.shape, lambda j: read_pandas(array_of(j)), labels, stack=stack)


def _open_polars(frame: Any) -> Source:
    def stack() -> NDArray[Any] | None:
        kinds = {cls.__name__ for cls in set(map(type, frame.dtypes))}
        return frame.to_numpy() if kinds <= {"Float64", "Float32", "Int64", "Int32"} else None

    return Source(
        frame.shape, lambda j: read_polars(frame.to_series(j)), frame.columns, stack=stack
    )


def _open_device(array: Any, one_column_ok: bool) -> Source:
    if array.ndim != 2:
        array = array.reshape(_two_dimensions(tuple(array.shape), one_column_ok))
    numbers = array if array.dtype.kind in "fiub" else None
    return Source(
        tuple(array.shape), lambda j: read_array(driver.to_host(array[:, j])), numbers=numbers
    )


def _has_labels(row_class: type) -> bool:
    fields = getattr(row_class, "_fields", None)
    if isinstance(fields, tuple):  # A named tuple makes up "_1" for a label that is no identifier.
        return not any(field.startswith("_") for field in fields)
    return fields is not None or hasattr(row_class, "keys")


def _as_mapping(row: Any) -> Mapping[Any, Any]:
    if isinstance(row, dict):
        return row
    if not _has_labels(type(row)):
        raise ValueError(
            f"Some rows of X have labels, but one is a plain {type(row).__name__}. Use one kind."
        )
    labels = list(row._fields if hasattr(type(row), "_fields") else row.keys())
    _distinct_labels(labels)
    return row if isinstance(row, Mapping) else dict(zip(labels, row, strict=True))


def _open_rows(rows: Sequence[Mapping[Any, Any]]) -> Source:
    """As in a frame, a label that only some rows have is missing in the others."""
    labels = list(dict.fromkeys(itertools.chain.from_iterable(rows)))

    def read(position: int) -> Values:
        label = labels[position]
        return read_objects([row.get(label) for row in rows])

    def stack() -> NDArray[Any] | None:
        cells = [row.get(label) for row in rows for label in labels]
        return _stack_cells(cells, (len(rows), len(labels)), "C")

    return Source((len(rows), len(labels)), read, labels, stack=stack)


def _stack_cells(cells: list[Any], shape: tuple[int, int], order: Any) -> NDArray[Any] | None:
    if not set(map(type, cells)) <= {float, int, bool, np.float64, np.int64, type(None)}:
        return None
    try:
        return np.array(cells, np.float64).reshape(shape, order=order)
    except OverflowError:
        return None


def _is_column(value: Any) -> bool:
    is_cell = isinstance(value, str | bytes) or getattr(value, "shape", None) == ()
    return hasattr(value, "__len__") and not is_cell


def _open_columns(table: Mapping[Any, Any]) -> Source:
    labels, columns = list(table), list(table.values())
    lengths = list(map(len, columns))
    n_rows = lengths[0] if lengths else 0
    if lengths.count(n_rows) < len(lengths):
        odd = next(j for j, length in enumerate(lengths) if length != n_rows)
        problem = (
            f"has {lengths[odd]} values, but {labels[0]!r} has {n_rows}. Make them equally long."
        )
        raise blame(labels, odd, problem)
    are_lists = set(map(type, columns)) == {list}
    if not are_lists:
        _require_one_index(labels, columns)

    def stack() -> NDArray[Any] | None:
        cells = itertools.chain.from_iterable(columns)
        return _stack_cells(list(cells), (n_rows, len(labels)), "F") if are_lists else None

    return Source((n_rows, len(labels)), lambda j: _read_column(columns[j]), labels, stack=stack)


def _require_one_index(labels: Sequence[Any], columns: Sequence[Any]) -> None:
    """Series and dicts label their rows too, and a frame of them would align those."""
    indexes: dict[int, Any] = {
        j: column.keys()
        for j, column in enumerate(columns)
        if isinstance(column, Mapping) or is_a(column, "pandas", "Series")
    }
    for (before, known), (j, index) in itertools.pairwise(indexes.items()):
        are_pandas = hasattr(index, "equals") and hasattr(known, "equals")
        if not (index.equals(known) if are_pandas else list(index) == list(known)):
            problem = f"has another index than {labels[before]!r}. Align them in a data frame."
            raise blame(labels, j, problem)


def _read_column(column: Any) -> Values:
    if isinstance(column, list | tuple | Mapping):
        return read_objects(list(column.values() if isinstance(column, Mapping) else column))
    if is_a(column, "cudf", "Series"):
        return read_arrow(column.to_arrow())
    if not isinstance(column, np.ndarray):
        column = wrap(to_host(column), "X")
    if isinstance(column, nw.Series):
        return read_series(column)
    array = as_array(column, "X")
    if array.ndim != 1:
        raise ColumnError(f"has shape {array.shape}. Pass a list or a 1D array for each column.")
    return read_array(array)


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
