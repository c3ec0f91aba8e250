"""Tables made of Python's containers: lists of labelled rows, and dicts of columns."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gpuforest.tables.labels import distinct_labels
from gpuforest.tables.messages import ColumnError, blame
from gpuforest.tables.native import as_array, is_a, to_host, wrap
from gpuforest.tables.series import read_arrow, read_series
from gpuforest.tables.values import Values, read_array, read_objects


class Rows:
    """As in a frame, a label that only some rows have is missing in the others."""

    def __init__(self, rows: Sequence[Any]) -> None:
        self._rows, self.n_rows = [_as_mapping(row) for row in rows], len(rows)
        self.labels = list(dict.fromkeys(itertools.chain.from_iterable(self._rows)))

    def read(self, position: int) -> Values:
        label = self.labels[position]
        return read_objects([row.get(label) for row in self._rows])

    def stack(self) -> NDArray[np.float64] | None:
        cells = _as_floats([row.get(label) for row in self._rows for label in self.labels])
        return None if cells is None else cells.reshape(self.n_rows, -1)


class Columns:
    def __init__(self, table: Mapping[Any, Any]) -> None:
        self.labels, self._columns = list(table), list(table.values())
        self.n_rows = len(self._columns[0]) if table else 0
        for position, length in enumerate(map(len, self._columns)):
            if length != self.n_rows:
                problem = f"has {length} values, but {self.labels[0]!r} has {self.n_rows}."
                raise blame(self.labels, position, f"{problem} Make them equally long.")
        self._are_lists = set(map(type, self._columns)) == {list}
        if not self._are_lists:
            _require_one_index(self.labels, self._columns)

    def read(self, position: int) -> Values:
        return _read_column(self._columns[position])

    def stack(self) -> NDArray[np.float64] | None:
        cells = _as_floats(list(itertools.chain(*self._columns))) if self._are_lists else None
        return None if cells is None else cells.reshape(-1, self.n_rows).T


def have_labels(rows: Sequence[Any]) -> bool:
    return any(map(_has_labels, set(map(type, rows)) - {list, tuple}))


def are_columns(table: Mapping[Any, Any]) -> bool:
    """Whether a dict holds columns, and not the cells of one row."""
    return all(map(_is_column, table.values()))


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
    distinct_labels(labels)
    return row if isinstance(row, Mapping) else dict(zip(labels, row, strict=True))


def _as_floats(cells: list[Any]) -> NDArray[np.float64] | None:
    if not set(map(type, cells)) <= {float, int, bool, np.float64, np.int64, type(None)}:
        return None
    try:
        return np.array(cells, np.float64)
    except OverflowError:
        return None


def _is_column(value: Any) -> bool:
    is_cell = isinstance(value, str | bytes) or getattr(value, "shape", None) == ()
    return hasattr(value, "__len__") and not is_cell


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
