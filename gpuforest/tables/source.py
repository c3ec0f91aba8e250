"""Recognize what the user passed as a table, check its shape, and hand out its columns."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda import driver
from gpuforest.core import constants
from gpuforest.tables import records
from gpuforest.tables.device import CudfFrame
from gpuforest.tables.labels import distinct_labels
from gpuforest.tables.messages import ColumnError, blame
from gpuforest.tables.native import as_array, is_a, is_sparse, wrap
from gpuforest.tables.series import read_arrow, read_pandas, read_polars, read_series
from gpuforest.tables.values import CATEGORY, Values, read_array

__all__ = ["Source", "blame", "open_table"]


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
        self.labels = None if labels is None else distinct_labels(labels)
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


def _check_limits(shape: tuple[int, ...]) -> None:
    limits = (constants.MAX_ROWS, "rows"), (constants.MAX_FEATURES, "columns")
    for count, (limit, noun) in zip(shape, limits, strict=True):
        if count > limit:
            raise ValueError(f"X has {count:,} {noun}, but the limit is {limit:,}. Pass fewer.")


def open_table(X: Any, one_column_ok: bool = False) -> Source:
    if isinstance(X, (np.ndarray, list, tuple)):
        if not isinstance(X, np.ndarray) and records.have_labels(X):
            return _open_records(records.Rows(X))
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
        return _open_records(records.Columns(X) if records.are_columns(X) else records.Rows([X]))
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


def _open_records(table: records.Rows | records.Columns) -> Source:
    return Source((table.n_rows, len(table.labels)), table.read, table.labels, stack=table.stack)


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
