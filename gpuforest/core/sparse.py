"""The package's own sparse matrix, and the check of memory before one is made dense."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A matrix on the host in compressed sparse row (CSR) form. Within a row the features ascend,
    and no stored value is zero.

    The arrays are contiguous and writable, though they may be the caller's and are never written.
    """

    starts: NDArray[np.int64]  # Row r has the stored entries from starts[r] to starts[r + 1].
    features: NDArray[np.int32]  # The column of each stored entry.
    values: NDArray[np.floating]  # float32 or float64, NaN for missing.
    n_features: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_features

    @property
    def size(self) -> int:
        return len(self) * self.n_features

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def itemsize(self) -> int:
        return self.values.itemsize

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice) -> "SparseMatrix":
        """Return a range of consecutive rows, which shares this matrix's stored entries."""
        start, stop, step = rows.indices(len(self))
        assert step == 1
        entries, starts = (
            slice(self.starts[start], self.starts[stop]),
            self.starts[start : stop + 1],
        )
        own = self.features[entries], self.values[entries]
        return SparseMatrix(starts - starts[0], *own, self.n_features)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the arrays, so that loading makes them contiguous, aligned and writable again."""
        return _of_arrays, (self.starts, self.features, self.values, self.n_features)

    def to_scipy(self) -> csr_array:
        """Return the matrix as SciPy's. It shares the stored entries, unless they are too many for
        indices of four bytes."""
        starts = self.starts.astype(np.int32) if len(self.values) < 2**31 else self.starts
        return csr_array((self.values, self.features, starts), self.shape)

    def column(self, feature: int) -> NDArray[np.floating]:
        """Return one feature's values as a dense vector. This reads every stored entry."""
        column, entries = np.zeros(len(self), self.dtype), np.flatnonzero(self.features == feature)
        column[np.searchsorted(self.starts, entries, side="right") - 1] = self.values[entries]
        return column

    def dense(self, purpose: str = "this call") -> NDArray[np.floating]:
        """Return a dense copy, or raise a ValueError that names `purpose` if it is too large."""
        require_dense_memory(self.shape, self.itemsize, purpose)
        return self.to_scipy().toarray()


def _of_arrays(
    starts: np.ndarray, features: np.ndarray, values: np.ndarray, n_features: int
) -> SparseMatrix:
    """Return a SparseMatrix of these arrays, copying any that compiled loops could not use as it
    is.

    Arrays from a file or a message may be read-only, or begin at any byte.
    """
    return SparseMatrix(
        np.require(starts, np.int64, ["C", "A", "W"]),
        np.require(features, np.int32, ["C", "A", "W"]),
        np.require(values, None, ["C", "A", "W"]),
        n_features,
    )


def from_scipy(matrix: csr_array) -> SparseMatrix:
    """Return SciPy's matrix as a SparseMatrix. It must hold floats, be in canonical format, and
    have no stored zero."""
    return _of_arrays(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def require_dense_memory(shape: tuple[int, ...], item_bytes: int, purpose: str) -> None:
    """Raise a ValueError if a dense array of this shape would take over half of the host's memory.

    `purpose` names the call that needs the array, for the message.
    """
    needed, limit = item_bytes * int(np.prod(shape, dtype=object)), memory_bytes() // 2
    if needed > limit:
        raise ValueError(
            f"X is sparse, of shape {shape}, and making it dense for {purpose} needs {needed:,} "
            f"bytes. The limit is half of this machine's memory, {limit:,} bytes. "
            "Select fewer columns, or pass categories as they are instead of one-hot."
        )


def memory_bytes() -> int:
    """Return the size of this machine's physical memory, or 16 GiB if that cannot be asked."""
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return 2**34  # Windows has no sysconf.
