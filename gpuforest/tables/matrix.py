"""Build the matrix, in float32 where that loses nothing: on the host, or on a cuDF frame's GPU."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.core.arrays import Array
from gpuforest.tables.values import (
    EMPTY,
    EXACT_32,
    EXACT_64,
    INTEGER,
    KIND_OF_DTYPE,
    NUMBER,
    HostArray,
)

# Turns the rows from `start` to `stop` of a column into matrix values, of any real type.
Encoder = Callable[[int, int], HostArray]

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

# A tile of 512 KiB, which stays in cache while it is transposed.
_TILE_ROWS = 8192
_TILE_COLUMNS = 8
FEW_CELLS = _TILE_ROWS * _TILE_COLUMNS  # A table of up to one tile is built in simpler ways.


def magnitude_bound(array: Array) -> int:
    """Return an upper bound on the magnitudes in an array of integers or booleans."""
    if array.dtype.itemsize <= 2 or not array.size:
        return 2**16
    if isinstance(array, np.ndarray):
        return max(-int(array.min()), int(array.max()))
    try:
        low, high = driver.extremes(array)
    except MemoryError:
        return magnitude_bound(driver.to_host(array))
    return max(-int(low), int(high))


def from_numbers(array: Array, reach: int | None = None) -> Array:
    """Return an array of numbers as a matrix of floats. One that is so already is not copied.

    Integers become float32 if that is exact, and otherwise float64. `reach` is an upper bound on
    their magnitudes, if the caller knows one. The result is on the array's device, or on the host
    if a GPU lacks the memory for it.
    """
    if array.dtype in _FLOATS and (not isinstance(array, np.ndarray) or array.flags.aligned):
        return array
    if array.dtype.kind == "f":
        small = array.dtype.itemsize <= 4
    else:
        small = (magnitude_bound(array) if reach is None else reach) <= EXACT_32
    dtype = np.float32 if small else np.float64
    if isinstance(array, np.ndarray):
        return array.astype(dtype, order="C")
    try:
        return driver.astype(array, dtype)
    except MemoryError:
        return driver.to_host(array).astype(dtype)


def from_columns(
    n_rows: int, n_columns: int, encoder: Callable[[int], Encoder], suspects: Sequence[int]
) -> HostArray:
    """Return a C-order matrix of encoded columns, in float32 if that loses nothing.

    `encoder(column)(start, stop)` gives the values of a range of one column's rows. `suspects` are
    the columns that may need float64.
    """
    if n_rows * n_columns <= FEW_CELLS:
        matrix = np.empty((n_rows, n_columns))
        for column in range(n_columns):
            matrix[:, column] = encoder(column)(0, n_rows)
        return narrowest(matrix)
    # The first rows nearly always show a need for float64, so the matrix is seldom filled twice.
    heads = (narrowest(encoder(column)(0, min(n_rows, 256))) for column in suspects)
    is_narrow = all(head.itemsize == 4 for head in heads)
    matrix = np.empty((n_rows, n_columns), np.float32 if is_narrow else np.float64)
    if not _fill(matrix, encoder):
        matrix = np.empty((n_rows, n_columns))
        _fill(matrix, encoder)
    return matrix


def narrowest(array: HostArray) -> HostArray:
    """Return the array in C order, as float32 if that changes no value, or else as float64."""
    wide = np.ascontiguousarray(array, np.float64)
    with np.errstate(over="ignore", under="ignore"):
        narrow = wide.astype(np.float32)
    return narrow if ((narrow == wide) | (wide != wide)).all() else wide


def _fits_float32(chunk: HostArray) -> bool:
    if np.can_cast(chunk.dtype, np.float32):
        return True
    return (chunk.dtype.kind in "iu" and magnitude_bound(chunk) <= EXACT_32) or narrowest(
        chunk
    ).itemsize == 4


def _fill(matrix: HostArray, encoder: Callable[[int], Encoder]) -> bool:
    """Write all encoded columns into the matrix, a cache-sized tile at a time, and return True.

    `encoder(column)(start, stop)` gives the values of a range of one column's rows. Stops and
    returns False if the matrix is float32 and a value needs float64.
    """
    n_rows, n_columns = matrix.shape
    tile = np.empty((_TILE_COLUMNS, _TILE_ROWS + 16), matrix.dtype)  # Padded against aliasing.
    for first in range(0, n_columns, _TILE_COLUMNS):
        last = min(first + _TILE_COLUMNS, n_columns)
        encoders = [encoder(column) for column in range(first, last)]
        for start in range(0, n_rows, _TILE_ROWS):
            stop = min(start + _TILE_ROWS, n_rows)
            for lane, encode in enumerate(encoders):
                chunk = encode(start, stop)
                if matrix.itemsize == 4 and not _fits_float32(chunk):
                    return False
                tile[lane, : stop - start] = chunk
            matrix[start:stop, first:last] = tile[: last - first, : stop - start].T
        encoders.clear()
    return True


class CudfFrame:
    """A cuDF frame, whose columns of plain numbers become a matrix without leaving the GPU."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._labels = frame, frame.columns.tolist()
        self._magnitudes: dict[int, int] = {}

    def _magnitude(self, position: int) -> int:
        """Return the largest magnitude in the column of integers at `position`."""
        if position not in self._magnitudes:
            column = self._frame[self._labels[position]]
            self._magnitudes[position] = max(-int(column.min()), int(column.max()))
        return self._magnitudes[position]

    def plain_kind(self, position: int) -> str | None:
        """Return a column's kind if float64 holds its values as they are, or else None.

        The kind is NUMBER for floats, INTEGER or BOOLEAN, or EMPTY if all such values are null.
        """
        column = self._frame[self._labels[position]]
        kind = KIND_OF_DTYPE.get(getattr(column.dtype, "kind", "O"))
        if kind is not None and not column.count():
            return EMPTY
        return None if kind == INTEGER and self._magnitude(position) > EXACT_64 else kind

    def fits_float32(self, position: int) -> bool:
        """Return whether float32 is sure to hold the column of numbers at `position` exactly.

        Floats are judged by their type, and integers by their largest magnitude.
        """
        kind = self.plain_kind(position)
        if kind == NUMBER:
            return self._frame[self._labels[position]].dtype.itemsize <= 4
        return kind != INTEGER or self._magnitude(position) <= EXACT_32

    def matrix(self, positions: Sequence[int], encoded: Mapping[int, HostArray]) -> Array:
        """Return a device matrix of the columns at `positions`.

        `encoded` maps some positions to host arrays, which replace those columns.
        """
        is_narrow = all(
            encoded[j].itemsize == 4 if j in encoded else self.fits_float32(j) for j in positions
        )
        dtype = np.dtype(np.float32 if is_narrow else np.float64)
        selected = self._frame[[self._labels[j] for j in positions]]
        for position, values in encoded.items():
            selected[self._labels[position]] = values
        # Floats first: cuDF may fill nulls before it converts, and an integer cannot be NaN.
        return driver.as_device_array(selected.astype(dtype).to_cupy(dtype=dtype, na_value=np.nan))
