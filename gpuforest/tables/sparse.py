"""SciPy's sparse matrices and arrays, in any format and state, which are never changed."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuforest.core.constants import MAX_STORED
from gpuforest.core.sparse import SparseMatrix, from_scipy, memory_bytes, require_dense_room
from gpuforest.tables.matrix import from_numbers, reach_of
from gpuforest.tables.values import EXACT_64, Array

# With this share of its cells stored, a table is quicker made dense. Measured on forests of 30,000
# rows, random and one-hot: at 1/4 that halves the time, and at 1/20 it doubles it.
QUICKER_DENSE = 1 / 12


def as_matrix(X: Any) -> SparseMatrix | None:
    """None unless it is a table of real numbers that floats hold as they are, mostly zeros."""
    if X.ndim != 2 or X.dtype.kind not in "fiub" or X.dtype.itemsize > 8:
        return None
    if X.nnz > MAX_STORED:
        raise ValueError(
            f"X stores {X.nnz:,} values, but the limit is {MAX_STORED:,}. Pass fewer rows."
        )
    rows = _canonical(X)
    n_cells = X.shape[0] * X.shape[1]
    if rows.nnz >= QUICKER_DENSE * n_cells and _cell_bytes(X) * n_cells < memory_bytes() // 8:
        return None
    if X.dtype.kind in "iu" and reach_of(rows.data) > EXACT_64:
        return None
    rows.data = from_numbers(rows.data)
    return from_scipy(rows)


def _canonical(X: Any) -> csr_array:
    """Duplicates are added in the matrix's own type, as in `toarray`."""
    if X.format in ("csr", "csc"):
        # A new object has no stale flags. SciPy's loops and ours trust the indices alike.
        X = type(X)((X.data, X.indices, X.indptr), X.shape)
        X.check_format(full_check=True)
    rows = X.tocsr()
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy() if rows is X else rows
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows


def _cell_bytes(X: Any) -> int:
    """Other types are made dense as they are, and then converted to floats."""
    return X.dtype.itemsize + (0 if X.dtype.char in "fd" else np.dtype(np.float32).itemsize)


def densify(X: Any) -> Array:
    require_dense_room(X.shape, _cell_bytes(X), "columns that are not plain numbers")
    return X.toarray(order="C")
