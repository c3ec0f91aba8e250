"""Build the matrix, in float32 where that loses nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda import driver
from gpuforest.core.arrays import Matrix
from gpuforest.tables.column import Encoder
from gpuforest.tables.values import EXACT_32

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

# A tile of 512 KiB, which stays in cache while it is transposed.
_TILE_ROWS = 8192
_TILE_COLUMNS = 8
FEW_CELLS = _TILE_ROWS * _TILE_COLUMNS


def reach_of(array: Matrix) -> int:
    """A bound on the magnitudes in an array of whole numbers."""
    if array.dtype.itemsize <= 2 or not array.size:
        return 2**16
    low, high = (
        (array.min(), array.max()) if isinstance(array, np.ndarray) else driver.extremes(array)
    )
    return max(-int(low), int(high))


def from_numbers(array: Matrix, reach: int | None = None) -> Matrix:
    """A plain array as a matrix, where it is; one that is a matrix already is not touched."""
    if array.dtype in FLOATS and (not isinstance(array, np.ndarray) or array.flags.aligned):
        return array
    if array.dtype.kind == "f":
        small = array.dtype.itemsize <= 4
    else:
        small = (reach_of(array) if reach is None else reach) <= EXACT_32
    dtype = np.float32 if small else np.float64
    return (
        array.astype(dtype, order="C")
        if isinstance(array, np.ndarray)
        else driver.astype(array, dtype)
    )


def from_columns(
    n_rows: int, n_columns: int, encoder: Callable[[int], Encoder], suspects: Sequence[int]
) -> NDArray[Any]:
    """A C-order matrix. `suspects` are the columns that may need float64."""
    if n_rows * n_columns <= FEW_CELLS:
        wide = np.empty((n_rows, n_columns))
        for column in range(n_columns):
            wide[:, column] = encoder(column)(0, n_rows)
        return narrowest(wide)
    # The first rows nearly always tell, so float32 is seldom begun in vain.
    heads = (encoder(column)(0, min(n_rows, 256)).astype(np.float64) for column in suspects)
    matrix = None
    if all(_narrowed(head) is not None for head in heads):
        matrix = _fill(np.empty((n_rows, n_columns), np.float32), encoder)
    if matrix is None:
        matrix = _fill(np.empty((n_rows, n_columns)), encoder)
    assert matrix is not None
    return matrix


def narrowest(array: NDArray[Any]) -> NDArray[Any]:
    wide = np.ascontiguousarray(array, np.float64)
    narrow = _narrowed(wide)
    return wide if narrow is None else narrow


def _narrowed(wide: NDArray[Any]) -> NDArray[Any] | None:
    with np.errstate(over="ignore", under="ignore"):
        narrow = wide.astype(np.float32)
    return narrow if ((narrow == wide) | (wide != wide)).all() else None


def _fill(matrix: NDArray[Any], encoder: Callable[[int], Encoder]) -> NDArray[Any] | None:
    """None if a value does not fit the matrix's type."""
    n_rows, n_columns = matrix.shape
    tile = np.empty((_TILE_COLUMNS, _TILE_ROWS + 16), matrix.dtype)  # Padded against aliasing.
    for first in range(0, n_columns, _TILE_COLUMNS):
        last = min(first + _TILE_COLUMNS, n_columns)
        encoders = [encoder(column) for column in range(first, last)]
        for start in range(0, n_rows, _TILE_ROWS):
            stop = min(start + _TILE_ROWS, n_rows)
            for lane, encode in enumerate(encoders):
                part: Any = encode(start, stop)
                if matrix.itemsize == 4 and not np.can_cast(part.dtype, np.float32):
                    part = _narrowed(part.astype(np.float64, copy=False))
                    if part is None:
                        return None
                tile[lane, : stop - start] = part
            matrix[start:stop, first:last] = tile[: last - first, : stop - start].T
        encoders.clear()
    return matrix
