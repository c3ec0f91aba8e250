"""Recognize what the user passed as a table, check its shape, and hand out its columns."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from gpuforest.backends.cuda import driver
from gpuforest.core import arrays, constants
from gpuforest.core.sparse import SparseMatrix
from gpuforest.tables import native, sparse
from gpuforest.tables.categories import Category, categories_of
from gpuforest.tables.matrix import FEW_CELLS, CudfFrame
from gpuforest.tables.messages import ColumnError, blame
from gpuforest.tables.native import is_a
from gpuforest.tables.values import (
    CATEGORY,
    EMPTY,
    KIND_OF_DTYPE,
    NUMBER,
    Cells,
    HostArray,
    read_array,
    read_objects,
)

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

UnlabelledRows = Sequence[Iterable[object]]
Record = Mapping[Hashable, object]  # A row with labels.

_FORMS = "Pass a 2D array, a list of rows or a data frame."


@dataclass
class InputTable:
    """A user's table of any library, behind one interface.

    Every table has a shape and a reader. The other fields are shortcuts that only some have.
    """

    shape: tuple[int, ...]  # Of one dimension for a single column.
    reader: Callable[[int], Cells]  # Reads the column at a position.
    labels: tuple[Category, ...] | None = None  # Of the columns, if they have any.
    numbers: arrays.Array | None = None  # The table, if it is one array of real numbers.
    stored: SparseMatrix | None = None  # The table, if it is a sparse matrix.
    kind: str = ""  # The kind of every column, if `numbers` or `stored` is set.
    # Returns the columns as one array if all are plain numbers, and otherwise None.
    stack: Callable[[], HostArray | None] = lambda: None
    on_gpu: CudfFrame | None = None  # The table, if it is a cuDF frame on a usable GPU.
    rows: UnlabelledRows = ()  # The table, if it is a list of rows without labels.
    records: Sequence[Record] = ()  # The table, if it is a list of rows with labels.
    find_sparse: Callable[[], dict[int, sparse.SparseColumn]] = dict
    _cache: dict[int, Cells] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Set `n_rows` and `n_columns`. Raise ValueError for a shape that no fit can take."""
        if len(self.shape) not in (1, 2):
            raise ValueError(f"X must be a table, not of {len(self.shape)} dimensions. {_FORMS}")
        self.n_rows, self.n_columns = self.shape if len(self.shape) == 2 else (*self.shape, 1)
        _check_limits(self.n_rows, self.n_columns)

    def read(self, position: int) -> Cells:
        """Return the values of the column at `position`, on the host.

        A column of categories is cached, since it is slow to read but small.
        """
        if position in self._cache:
            return self._cache[position]
        try:
            cells = self.reader(position)
        except ColumnError as error:
            raise blame(self.labels, position, error) from None
        if cells.kind == CATEGORY:
            self._cache[position] = cells
        return cells

    @cached_property
    def sparse_columns(self) -> dict[int, sparse.SparseColumn]:
        """A pandas frame's sparse columns, by position. It is empty for a small table."""
        return self.find_sparse() if self.n_rows * self.n_columns > FEW_CELLS else {}

    @cached_property
    def holds_only_floats(self) -> bool:
        """Whether all values are floats or missing, as in a matrix turned into a list or frame."""
        if self.rows:  # Their array has made floats of any integers.
            cells = itertools.chain.from_iterable(self.rows)
            return all(cell is None or isinstance(cell, float | np.floating) for cell in cells)
        return all(self.read(j).kind in (NUMBER, EMPTY) for j in range(self.n_columns))


def require_nonempty(n_rows: int, n_columns: int) -> None:
    """Raise scikit-learn's ValueError if a table has no rows or no columns."""
    if not n_rows or not n_columns:
        raise ValueError(
            f"Found array with 0 {'feature' if n_rows else 'sample'}(s) "
            f"(shape={(n_rows, n_columns)}) while a minimum of 1 is required."
        )


def _check_limits(n_rows: int, n_columns: int) -> None:
    limits = (n_rows, constants.MAX_ROWS, "rows"), (n_columns, constants.MAX_FEATURES, "columns")
    for count, limit, noun in limits:
        if count > limit:
            raise ValueError(f"X has {count:,} {noun}, but the limit is {limit:,}. Pass fewer.")


def _distinct_labels(given: Sequence[Hashable]) -> tuple[Category, ...]:
    """Return column labels as plain, storable values, or raise ValueError if one is repeated."""
    labels = tuple(categories_of(given))
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {repeated[:5]}. Rename or drop them.")
    return labels


def open_table(X: object, one_column_ok: bool = False) -> InputTable:
    """Return X, of any library, as an `InputTable`: its shape, labels and a reader of columns.

    A vector raises ValueError unless `one_column_ok`.
    """
    table = _open(X)
    if len(table.shape) == 1 and not one_column_ok:
        raise ValueError(
            f"Expected 2D array, got 1D array of {table.n_rows} values instead. Reshape your data "
            "with array.reshape(-1, 1) if it is one feature, or array.reshape(1, -1) if it is one "
            "row."
        )
    return table


def open_training_table(X: object, one_column_ok: bool = False) -> InputTable:
    """Return the X of a first fit as an `InputTable`, refusing one without rows or columns."""
    table = open_table(X, one_column_ok)
    require_nonempty(table.n_rows, table.n_columns)
    return table


def _open(X: Any) -> InputTable:
    """Return X, of any supported library or container, as an `InputTable`."""
    if isinstance(X, InputTable):
        return X
    if isinstance(X, np.ndarray):
        return _open_array(native.as_array(X, "X"))
    if isinstance(X, list | tuple):
        if any(map(_has_labels, set(map(type, X)) - {list, tuple})):
            return _open_rows(X)
        return _open_array(native.as_array(X, "X"), rows=X)
    if is_a(X, "pandas", "DataFrame"):
        return _open_pandas(X)
    if is_a(X, "polars", "DataFrame"):
        return _open_polars(X)
    if issparse(X):
        return _open_sparse(X)
    if isinstance(X, Mapping):
        return _open_columns(X) if all(map(_is_column, X.values())) else _open_rows([X])
    if is_a(X, "pyarrow", "Table") or is_a(X, "pyarrow", "RecordBatch"):
        labels = _distinct_labels(X.schema.names)
        return InputTable(X.shape, lambda j: native.read_arrow(X.column(j)), labels)
    if is_a(X, "cudf", "Series") or is_a(X, "cudf", "DataFrame"):
        return _open_cudf(X)
    if driver.is_device_array(X):
        return _open_array(driver.as_device_array(X))
    data = native.unwrap(X, "X")
    if not data.shape:
        raise ValueError(f"X must be a table, not a {type(X).__name__}. {_FORMS}")
    if isinstance(data, np.ndarray):
        return _open_array(data)
    if isinstance(data, nw.Series):
        name = _distinct_labels([data.name]) if data.name else None
        return InputTable(data.shape, lambda _: native.read_vector(data), name)
    return InputTable(
        data.shape, lambda j: native.read_vector(data[:, j]), _distinct_labels(data.columns)
    )


def _open_array(array: arrays.Array, rows: UnlabelledRows = ()) -> InputTable:
    """Wrap a host or device array as an `InputTable`, which reads it a column at a time.

    The fields of a structured array are its columns. `rows` is the list that the array was made
    from, if any.
    """
    if isinstance(array, np.ndarray) and (names := array.dtype.names) and array.ndim == 1:
        fields = [array[name] for name in names]
        return InputTable((len(array), len(names)), lambda j: _read_column(fields[j]), names)
    shape, array = array.shape, array.reshape((*array.shape, 1)) if array.ndim == 1 else array
    fetch: Callable[..., HostArray] = (
        np.asanyarray if isinstance(array, np.ndarray) else driver.to_host
    )
    table = InputTable(shape, lambda j: read_array(fetch(array[:, j])), rows=rows)
    is_real = array.dtype.kind in "fiub" and array.dtype.itemsize <= 8
    if is_real and not isinstance(array, np.ma.MaskedArray):
        table.numbers, table.kind = array, KIND_OF_DTYPE[array.dtype.kind]
    return table


def _open_sparse(X: Any) -> InputTable:
    """Return the table of a SciPy sparse matrix, kept sparse if `sparse.as_matrix` can read it."""
    if X.ndim == 2:
        _check_limits(*X.shape)
    if (stored := sparse.as_matrix(X)) is None:
        return _open_array(sparse.densify(X))
    kind, dense = KIND_OF_DTYPE[X.dtype.kind], cache(lambda: sparse.densify(X))  # Seldom needed.
    return InputTable(X.shape, lambda j: read_array(dense()[:, j]), stored=stored, kind=kind)


# Frames


def _open_pandas(frame: pd.DataFrame) -> InputTable:
    """Wrap a pandas frame as an `InputTable`, which reads it a column at a time."""
    # The private call is 30 times faster than the public one, which builds a Series.
    array_of = getattr(frame, "_get_column_array", lambda j: frame.iloc[:, j].array)

    def stack() -> HostArray | None:
        """Return the whole frame as one array if all columns are plain numbers, or else None."""
        dtypes = set(frame.dtypes.values)
        are_plain = all(isinstance(x, np.dtype) and x.char in "fdlqihb" for x in dtypes)
        return frame.to_numpy(np.float64) if are_plain else None

    labels = _distinct_labels(frame.columns.tolist())
    return InputTable(
        frame.shape,
        lambda j: native.read_pandas(array_of(j)),
        labels,
        stack=stack,
        find_sparse=lambda: sparse.columns_of_pandas(frame.dtypes.tolist(), array_of),
    )


def _open_polars(frame: pl.DataFrame) -> InputTable:
    """Wrap a Polars frame as an `InputTable`, which reads it a column at a time."""

    def read(position: int) -> Cells:
        return native.read_polars(frame.to_series(position))

    def stack() -> HostArray | None:
        """Return the whole frame as one array if all columns are plain numbers, or else None."""
        kinds = {cls.__name__ for cls in set(map(type, frame.dtypes))}
        return frame.to_numpy() if kinds <= {"Float64", "Float32", "Int64", "Int32"} else None

    return InputTable(frame.shape, read, tuple(frame.columns), stack=stack)


def _open_cudf(data: Any) -> InputTable:
    """Wrap a cuDF frame or Series as an `InputTable`, which reads its columns to the host.

    If the GPU is usable, the table also keeps the frame, so that plain numbers can stay there.
    """
    frame = data if len(data.shape) == 2 else data.to_frame()
    labels = frame.columns.tolist()
    # cuDF works on the current GPU.
    on_gpu = None if driver.unusable_reason(driver.current_index()) else CudfFrame(frame)
    return InputTable(
        data.shape,
        lambda j: _read_column(frame[labels[j]]),
        _distinct_labels(labels),
        on_gpu=on_gpu,
    )


# Python's containers


def _open_rows(rows: Sequence[object]) -> InputTable:
    """Return the table of labelled rows, such as dicts or named tuples.

    It has a column for every label in any row. A label that a row lacks is a missing value there.
    """
    records = [row if isinstance(row, dict) else _as_mapping(row) for row in rows]
    return open_records(records, list(dict.fromkeys(itertools.chain.from_iterable(records))))


def open_records(records: Sequence[Record], labels: Sequence[Hashable]) -> InputTable:
    """Return the table that has a column for each label, missing in the rows that lack it."""

    def read(position: int) -> Cells:
        label = labels[position]
        return read_objects([row.get(label) for row in records])

    def stack() -> HostArray | None:
        """Return all rows as one float64 array, or None unless all values are numbers or None."""
        return _as_floats(
            [row.get(label) for row in records for label in labels], len(records), "C"
        )

    return InputTable(
        (len(records), len(labels)), read, _distinct_labels(labels), stack=stack, records=records
    )


def _has_labels(row_class: type) -> bool:
    """Return whether rows of this class label their values, as dicts and named tuples do."""
    fields = getattr(row_class, "_fields", None)
    if isinstance(fields, tuple):  # A named tuple makes up "_1" for a label that is no identifier.
        return not any(name.startswith("_") for name in fields)
    return fields is not None or hasattr(row_class, "keys")


def _as_mapping(row: Any) -> Record:
    """Return a labelled row as a mapping from label to value, or raise ValueError."""
    if not _has_labels(type(row)):
        raise ValueError(
            f"Some rows of X have labels, but one is a plain {type(row).__name__}. Use one kind."
        )
    if getattr(row, "ndim", 1) == 2:
        raise ValueError(f"X is a list of {type(row).__name__}s. Concatenate them into one table.")
    labels = list(row._fields if hasattr(type(row), "_fields") else row.keys())
    _distinct_labels(labels)
    return row if isinstance(row, Mapping) else dict(zip(labels, row, strict=True))


def _open_columns(table: Mapping[Hashable, Collection[object]]) -> InputTable:
    """Return the table of a mapping from label to column. The columns must be equally long."""
    labels, columns = _distinct_labels(list(table)), list(table.values())
    n_rows = len(columns[0]) if columns else 0
    for position, length in enumerate(map(len, columns)):
        if length != n_rows:
            problem = f"has {length} values, but {labels[0]!r} has {n_rows}."
            raise blame(labels, position, f"{problem} Make them equally long.")
    are_lists = set(map(type, columns)) == {list}
    if not are_lists:
        _require_one_index(labels, columns)

    def stack() -> HostArray | None:
        """Return the columns as one float64 array if all are lists of numbers, or else None."""
        return _as_floats(list(itertools.chain(*columns)), n_rows, "F") if are_lists else None

    shape = n_rows, len(labels)
    return InputTable(shape, lambda j: _read_column(columns[j]), labels, stack=stack)


def _is_column(value: object) -> bool:
    """Return whether a dict's value is a column of values, and not one string or scalar."""
    is_cell = isinstance(value, str | bytes) or getattr(value, "shape", None) == ()
    return hasattr(value, "__len__") and not is_cell


def _require_one_index(labels: Sequence[Category], columns: Sequence[Any]) -> None:
    """Raise ColumnError unless all columns that are Series or dicts have the same row labels.

    Rows are read by position here, whereas a frame of these columns would align them by label.
    """
    indexes: dict[int, pd.Index] = {
        j: column.keys()
        for j, column in enumerate(columns)
        if isinstance(column, Mapping) or is_a(column, "pandas", "Series")
    }
    for (before, known), (j, index) in itertools.pairwise(indexes.items()):
        are_pandas = hasattr(index, "equals") and hasattr(known, "equals")
        if not (index.equals(known) if are_pandas else list(index) == list(known)):
            problem = f"has another index than {labels[before]!r}. Align them in a data frame."
            raise blame(labels, j, problem)


def _read_column(column: Any) -> Cells:
    """Return the values of one column given as a list, a dict, an array or a Series."""
    if isinstance(column, list | tuple | Mapping):
        return read_objects(list(column.values()) if isinstance(column, Mapping) else column)
    if is_a(column, "cudf", "Series"):  # Arrow keeps integers exact beside nulls; pandas would not.
        return native.read_arrow(column.to_arrow())
    data = native.unwrap(column, "X")
    if isinstance(data, nw.DataFrame) or len(data.shape) != 1:
        raise ColumnError(f"has shape {data.shape}. Pass a list or a 1D array for each column.")
    return native.read_vector(data)


def _as_floats(cells: list[object], n_rows: int, order: Literal["C", "F"]) -> HostArray | None:
    """Return a flat list of cells as float64 rows, or None unless all are numbers or None."""
    if not set(map(type, cells)) <= {float, int, bool, np.float64, np.int64, type(None)}:
        return None
    try:
        return np.array(cells, np.float64).reshape((n_rows, -1), order=order)
    except OverflowError:
        return None
