"""Sparse input, which is never changed: SciPy's matrices and arrays in any format and state, and
the sparse columns of pandas."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from gpuforest.core.constants import MAX_STORED
from gpuforest.core.sparse import SparseMatrix, from_scipy, memory_bytes, require_dense_memory
from gpuforest.tables.matrix import from_numbers, magnitude_bound, narrowest
from gpuforest.tables.values import EXACT_64, HostArray

# With this fraction of its entries stored, a table fits faster if made dense. Measured on forests
# of 30,000 rows, random and one-hot: at 1/4 that halves the time, and at 1/20 it doubles it.
QUICKER_DENSE = 1 / 12
_MAY_REPEAT = ("coo", "csr", "csc", "bsr")  # The formats that can store an entry twice.


class SparseColumn(NamedTuple):
    """The stored values of one column, with their ascending rows. All other rows hold zero."""

    rows: HostArray
    values: HostArray


def is_quicker_dense(n_stored: int, shape: tuple[int, ...], cell_bytes: int) -> bool:
    """Return whether a table that stores so many values should be made dense.

    It should if enough of its entries are stored, and if at `cell_bytes` for each entry it would
    take under an eighth of the memory.
    """
    n_cells = shape[0] * shape[1]
    return n_stored >= QUICKER_DENSE * n_cells and cell_bytes * n_cells < memory_bytes() // 8


def _check_size(n_stored: int) -> None:
    if n_stored > MAX_STORED:
        raise ValueError(
            f"X stores {n_stored:,} values, but the limit is {MAX_STORED:,}. Pass fewer rows."
        )


def as_matrix(X: Any) -> SparseMatrix | None:
    """Return a SciPy matrix as a `SparseMatrix` of floats, or None if it should be made dense.

    It stays sparse if it is 2D, holds real numbers that float64 keeps exact, and is mostly zeros or
    too large to make dense.
    """
    if X.ndim != 2 or X.dtype.kind not in "fiub" or X.dtype.itemsize > 8:
        return None
    _check_size(X.nnz)
    rows = _canonical(X)
    if is_quicker_dense(rows.nnz, X.shape, _cell_bytes(X)):
        return None
    if X.dtype.kind in "iu" and magnitude_bound(rows.data) > EXACT_64:
        return None
    rows.data = from_numbers(rows.data)
    return from_scipy(rows)


def _canonical(X: Any) -> csr_array:
    """Return the matrix by rows, with ascending columns, no duplicate and no stored zero."""
    if X.format in ("csr", "csc"):
        # A new object has no stale flags. SciPy's loops and ours trust the indices alike.
        X = type(X)((X.data, X.indices, X.indptr), X.shape)
        X.check_format(full_check=True)
    rows = X.tocsr()
    if rows is X and rows.has_canonical_format and rows.data.all():
        return rows
    rows = rows.copy() if rows is X else rows
    rows.sum_duplicates()
    if rows.nnz < X.nnz and X.dtype.kind == "f" and X.format in _MAY_REPEAT:
        rows.data = _sums_in_stored_order(X, rows)
    rows.eliminate_zeros()
    return rows


def _sums_in_stored_order(X: Any, summed: csr_array) -> HostArray:
    """Return the stored values of `summed`, rounded as `X.toarray()` would round them.

    `summed` is the sparse matrix X with its duplicate entries added up. `toarray` adds them in the
    order in which they are stored, and in the matrix's own type. `sum_duplicates` adds them in the
    order that an unstable sort leaves.
    """
    given, distinct = X.tocoo(copy=False), summed.tocoo(copy=False)
    given_keys, keys = (
        each.row.astype(np.int64) * X.shape[1] + each.col for each in (given, distinct)
    )
    sums = np.zeros(summed.nnz, summed.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        np.add.at(sums, np.searchsorted(keys, given_keys), given.data)
    return sums


def columns_of_pandas(
    dtypes: list[object], array_of: Callable[[int], Any]
) -> dict[int, SparseColumn]:
    """Return by position a frame's sparse columns of real numbers, if their fill value is zero."""
    import pandas as pd

    columns = {}
    for position, dtype in enumerate(dtypes):
        if not isinstance(dtype, pd.SparseDtype):
            continue
        is_real = dtype.subtype.kind in "fiub" and dtype.subtype.itemsize <= 8
        if is_real and isinstance(dtype.fill_value, Real | np.bool_) and dtype.fill_value == 0:
            array = array_of(position)
            columns[position] = SparseColumn(array.sp_index.to_int_index().indices, array.sp_values)
    return columns


def from_dense_column(column: HostArray) -> SparseColumn:
    """Return the rows and the values of a column's nonzero entries, NaN included."""
    rows = np.flatnonzero(column)
    return SparseColumn(rows, column[rows])


def from_sparse_columns(n_rows: int, columns: Iterable[SparseColumn]) -> SparseMatrix:
    """Return the matrix of these columns, in float32 where that loses nothing."""
    rows, values = zip(*columns, strict=True)
    starts = np.cumsum([0, *map(len, rows)])
    _check_size(int(starts[-1]))
    data = narrowest(np.concatenate(values, dtype=np.float64))
    matrix = csc_array((data, np.concatenate(rows), starts), (n_rows, len(rows))).tocsr()
    matrix.eliminate_zeros()
    return from_scipy(matrix)


def _cell_bytes(X: Any) -> int:
    """Return the bytes for each entry that making X dense is expected to take.

    A type other than float32 or float64 is made dense as it is, and then copied to floats.
    """
    return X.dtype.itemsize + (0 if X.dtype.char in "fd" else np.dtype(np.float32).itemsize)


def densify(X: Any) -> HostArray:
    """Return a SciPy matrix as a dense array, after checking that memory suffices for it."""
    require_dense_memory(X.shape, _cell_bytes(X), "columns that are not plain numbers")
    return X.toarray(order="C")
