"""Reading the caller's matrix, whatever its float width and strides, and its bins, in place."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Table
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.intrinsics import Pointer, bits_float, float_bits, pointer_to
from gpuforest.core.jit import inlined
from gpuforest.core.sparse import SparseMatrix

DenseMatrix = NDArray[np.floating]
HostMatrix = DenseMatrix | SparseMatrix


class MatrixView(NamedTuple):
    """A matrix by address, so that one compiled loop serves every layout. Strides in bytes."""

    address: int
    row_stride: int
    feature_stride: int
    is_double: bool


class Stored(NamedTuple):
    """Floats of either width, end to end."""

    address: int
    is_double: bool


class SparseView(NamedTuple):
    """A SparseMatrix for compiled code."""

    starts: Pointer[int]
    features: Pointer[int]
    values: Stored


class Bins(NamedTuple):
    """Row `row` has bin data[row * stride + feature * feature_stride]."""

    data: Pointer[int]
    stride: int
    feature_stride: int


class ByColumn(NamedTuple):
    """A copy of the bins, for nodes of at least `least_rows`: see bins_by_column.py."""

    bins: Bins
    least_rows: int


NO_COPY = ByColumn(Bins(np.empty((0, 0), np.uint8), 1, 0), 2**62)


class TableView(NamedTuple):
    """A Table for compiled code. A bin is *mixed* if it holds more than one value."""

    matrix: MatrixView
    bins: Bins  # Row by row.
    by_column: ByColumn
    n_features: int
    low: Pointer[float]  # This and the next two go by feature * N_BINS + bin.
    high: Pointer[float]
    is_inexact: Pointer[int]
    n_inexact: Pointer[int]  # MISSING_BIN if all are, or if the table has no bins.
    widths: Pointer[int]  # Bins in use, the missing one aside.
    has_missing: Pointer[int]
    features: Pointer[int]  # All that have bins, in order.


def view_matrix(matrix: DenseMatrix) -> MatrixView:
    """The caller keeps `matrix` alive."""
    row_stride, feature_stride = matrix.strides
    return MatrixView(matrix.ctypes.data, row_stride, feature_stride, matrix.itemsize == 8)


def view_stored(values: DenseMatrix) -> Stored:
    """The caller keeps `values` alive."""
    return Stored(values.ctypes.data, values.itemsize == 8)


def view_sparse(matrix: SparseMatrix) -> SparseView:
    return SparseView(matrix.starts, matrix.features, view_stored(matrix.values))


def view_table(table: Table, by_column: ByColumn = NO_COPY) -> TableView:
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
    """Those that a node of this size reads faster."""
    return table.by_column.bins if n_rows >= table.by_column.least_rows else table.bins


@inlined
def value_at(matrix: MatrixView, row: int, feature: int) -> float:
    address = matrix.address + row * matrix.row_stride + feature * matrix.feature_stride
    if matrix.is_double:
        return pointer_to(address, np.float64)[0]
    return np.float64(pointer_to(address, np.float32)[0])


@inlined
def stored_at(values: Stored, index: int) -> float:
    if values.is_double:
        return pointer_to(values.address, np.float64)[index]
    return np.float64(pointer_to(values.address, np.float32)[index])


@inlined
def ordered(value: float) -> int:
    """An integer that sorts as the value does. Adding zero turns -0.0 into 0.0."""
    bits = float_bits(value + 0.0)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@inlined
def unordered(key: int) -> float:
    return bits_float(key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF))
