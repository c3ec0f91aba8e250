"""Arrays as the compiled loops like them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def aligned_empty(size: int, dtype: Any) -> NDArray[Any]:
    """An array that starts on a cache line, so that rows and vectors straddle as few as can be."""
    n_bytes = size * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + n_bytes].view(dtype)


def plain(array: NDArray[Any]) -> NDArray[Any]:
    """The array, copied if it is strided or read-only: each such kind would compile anew."""
    return np.require(array, requirements=["C", "W"])


def aligned_zeros(n_words: int) -> NDArray[np.int64]:
    words = aligned_empty(n_words, np.int64)
    words[:] = 0
    return words
