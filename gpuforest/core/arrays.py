"""Type aliases for arrays, and functions that lay out arrays as the compiled loops need them."""

import math
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuforest.core.sparse import SparseMatrix

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Features = NDArray[np.int32]  # Column numbers.
Rows = NDArray[np.uint32]  # Row numbers.
Signs = NDArray[np.int8]  # By feature: 1 if values may only rise with it, -1 if only fall, else 0.
Seeds = NDArray[np.uint64]
Records = NDArray[np.void]  # Of one of the record types in records.py.

Element = TypeVar("Element", bound=np.generic)


class DevicePointer(Protocol):
    """A `cupy.cuda.MemoryPointer`, which keeps its allocation alive."""

    ptr: int
    device_id: int

    def __add__(self, n_bytes: int) -> Self: ...
    def memset_async(self, value: int, n_bytes: int) -> None: ...


class DeviceArray(Protocol):
    """A CuPy array, as far as code outside the driver may use it."""

    data: DevicePointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    ndim: int
    size: int

    @property
    def T(self) -> Self: ...
    def __len__(self) -> int: ...
    def __getitem__(self, key: slice | tuple[int | slice, ...]) -> Self: ...
    def reshape(self, shape: int | tuple[int, ...], /) -> Self: ...


Array = np.ndarray | DeviceArray
# Rows by features, float32 or float64, NaN for missing. A NumPy array is aligned, of native byte
# order, and has any strides.
Matrix = Array | SparseMatrix
ON_HOST = np.ndarray, SparseMatrix  # For isinstance.


def dense(matrix: Matrix, purpose: str) -> Array:
    """Return a sparse matrix as a dense copy, and any other matrix as it is.

    If the copy would not fit in memory, raise a ValueError that names `purpose`.
    """
    return matrix.dense(purpose) if isinstance(matrix, SparseMatrix) else matrix


def unit_for(size: float) -> float:
    """Return the power of two that scales `size` into [0.5, 1), so that squares stay in range.

    It is at most 2**1000, and is 1 for a size of 0.
    """
    return math.ldexp(1.0, min(-math.frexp(size)[1], 1000))


def aligned_empty(size: int, dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialized vector that starts on a 64-byte cache line, so that rows and SIMD
    vectors in it straddle as few lines as possible."""
    n_bytes = size * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + n_bytes].view(dtype)


def plain(array: NDArray[Element]) -> NDArray[Element]:
    """Return the array, or a copy if it is not C-contiguous and writable.

    Numba would compile a loop again for each other kind of array.
    """
    return np.require(array, requirements=["C", "W"])


def with_plain_arrays(value: Any) -> Any:
    """Return a value with `plain` applied to it if it is an array, or to the arrays in it if it is
    a named tuple. Ray, Dask and joblib unpickle arrays as read-only."""
    if isinstance(value, np.ndarray):
        return plain(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(with_plain_arrays, value))
    return value


def aligned_zeros(n_words: int) -> Integers:
    """Return a vector of int64 zeros that starts on a 64-byte cache line."""
    words = aligned_empty(n_words, np.int64)
    words[:] = 0
    return words
