"""Views through which compiled code reads the caller's matrix and its bins in place, whatever the
matrix's float width and strides."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Table
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.intrinsics import Pointer, bits_float, float_bits, pointer_to
from gpuforest.core.jit import by_reference, inlined
from gpuforest.core.sparse import SparseMatrix

DenseMatrix = NDArray[np.floating]
HostMatrix = DenseMatrix | SparseMatrix


class MatrixView(NamedTuple):
    """A dense matrix as an address and strides in bytes, so that one loop serves every layout."""

    address: int
    row_stride: int
    feature_stride: int
    is_double: bool  # Whether the values are float64, and not float32.


class Stored(NamedTuple):
    """A contiguous array of float32 or float64, such as a sparse matrix's stored values."""

    address: int
    is_double: bool


class SparseView(NamedTuple):
    """A `SparseMatrix`, in a form that compiled code can read."""

    starts: Pointer[int]
    features: Pointer[int]
    values: Stored


class Bins(NamedTuple):
    """A table's bins in either layout.

    A row's bin of a feature is data[row * stride + feature * feature_stride].
    """

    data: Pointer[int]
    stride: int
    feature_stride: int


class ByColumn(NamedTuple):
    """A copy of the bins by column, for nodes of at least `least_rows` rows: see
    bins_by_column.py."""

    bins: Bins
    least_rows: int


NO_COPY = ByColumn(Bins(np.empty((0, 0), np.uint8), 1, 0), 2**62)  # No node has that many rows.


@by_reference
class TableView(NamedTuple):
    """A dense `Table`, in a form that compiled code can read.

    A bin is *inexact* if it holds more than one distinct value.
    """

    matrix: MatrixView
    bins: Bins  # Row by row.
    by_column: ByColumn
    n_features: int
    low: Pointer[float]  # By feature * N_BINS + bin, as are the next two: the bin's min value.
    high: Pointer[float]  # The bin's max value.
    is_inexact: Pointer[int]
    # By feature: its number of inexact bins, or MISSING_BIN if the table has no bins.
    n_inexact: Pointer[int]
    widths: Pointer[int]  # By feature: its number of bins in use, the missing one aside.
    has_missing: Pointer[int]  # By feature: whether a value may be missing.
    features: Pointer[int]  # The numbers of all features, in order. Empty if the table has no bins.


def view_matrix(matrix: DenseMatrix) -> MatrixView:
    """Return a view of a dense matrix. It holds only the address, so the caller keeps `matrix`
    alive."""
    row_stride, feature_stride = matrix.strides
    return MatrixView(matrix.ctypes.data, row_stride, feature_stride, matrix.itemsize == 8)


def view_stored(values: DenseMatrix) -> Stored:
    """Return a view of contiguous floats. It holds only the address, so the caller keeps them
    alive."""
    return Stored(values.ctypes.data, values.itemsize == 8)


def view_sparse(matrix: SparseMatrix) -> SparseView:
    """Return a view of a sparse matrix for compiled code. The caller keeps `matrix` alive."""
    return SparseView(matrix.starts, matrix.features, view_stored(matrix.values))


def view_table(table: Table, by_column: ByColumn = NO_COPY) -> TableView:
    """Return a view of a dense table for compiled code. The caller keeps `table` alive.

    It also tells, for each feature, whether a value may be missing, and which bins are inexact:
    that is, hold more than one distinct value. `by_column` is an optional transposed copy of the
    bins.
    """
    is_inexact = table.low < table.high
    n_inexact, has_missing = is_inexact.sum(axis=1, dtype=np.uint8), table.low[:, MISSING_BIN] == 0
    if not len(table.low):  # It has no bins, so nothing is known: values are then ranked.
        has_missing = np.ones(table.n_features, np.bool_)
        n_inexact = np.full(table.n_features, MISSING_BIN, np.uint8)
    return TableView(
        view_matrix(table.values),
        Bins(table.bins, table.n_features, 1),
        by_column,
        table.n_features,
        table.low,
        table.high,
        is_inexact.view(np.uint8),
        n_inexact=n_inexact,
        widths=table.widths,
        has_missing=has_missing.view(np.uint8),
        features=np.arange(len(table.low), dtype=np.int32),
    )


@inlined
def bins_for(table: TableView, n_rows: int) -> Bins:
    """Return the copy of the bins, by column or by row, that a node of this size reads faster."""
    return table.by_column.bins if n_rows >= table.by_column.least_rows else table.bins


@inlined
def value_at(matrix: MatrixView, row: int, feature: int) -> float:
    """Return one value of a dense matrix, as float64."""
    address = matrix.address + row * matrix.row_stride + feature * matrix.feature_stride
    if matrix.is_double:
        return pointer_to(address, np.float64)[0]
    return np.float64(pointer_to(address, np.float32)[0])


@inlined
def stored_at(values: Stored, index: int) -> float:
    """Return item `index` of a contiguous array of float32 or float64, as float64."""
    if values.is_double:
        return pointer_to(values.address, np.float64)[index]
    return np.float64(pointer_to(values.address, np.float32)[index])


@inlined
def ordered(value: float) -> int:
    """Return an int64 that sorts among others as the float does. -0.0 and 0.0 get the same one."""
    bits = float_bits(value + 0.0)  # Adding zero turns -0.0 into 0.0.
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@inlined
def unordered(key: int) -> float:
    """Return the float that `ordered` turned into this integer."""
    return bits_float(key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF))
