"""A cuDF frame, whose plain numbers become a matrix without leaving their GPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda import driver
from gpuforest.core.arrays import Matrix
from gpuforest.tables.series import read_arrow
from gpuforest.tables.values import (
    EMPTY,
    EXACT_32,
    EXACT_64,
    INTEGER,
    KIND_OF_DTYPE,
    NUMBER,
    Values,
)


class CudfFrame:
    def __init__(self, frame: Any) -> None:
        self._frame, self.labels = frame, frame.columns.tolist()
        self._reaches: dict[int, int] = {}

    def _column(self, position: int) -> Any:
        return self._frame[self.labels[position]]

    def read(self, position: int) -> Values:
        """One column, on the host. Arrow keeps integers exact beside nulls; pandas would not."""
        return read_arrow(self._column(position).to_arrow())

    def _reach(self, position: int) -> int:
        if position not in self._reaches:
            column = self._column(position)
            self._reaches[position] = max(-int(column.min()), int(column.max()))
        return self._reaches[position]

    def plain_kind(self, position: int) -> str | None:
        """The kind of a column of numbers that float64 holds as they are, or else None."""
        column = self._column(position)
        kind = KIND_OF_DTYPE.get(getattr(column.dtype, "kind", "O"))
        if kind is not None and not column.count():
            return EMPTY
        return None if kind == INTEGER and self._reach(position) > EXACT_64 else kind

    def fits_float32(self, position: int) -> bool:
        kind = self.plain_kind(position)
        if kind == NUMBER:
            return self._column(position).dtype.itemsize <= 4
        return kind != INTEGER or self._reach(position) <= EXACT_32

    def matrix(self, positions: Sequence[int], encoded: Mapping[int, NDArray[Any]]) -> Matrix:
        """These columns side by side. `encoded` replaces some, by position, with host arrays."""
        is_narrow = all(
            encoded[j].itemsize == 4 if j in encoded else self.fits_float32(j) for j in positions
        )
        dtype = np.dtype(np.float32 if is_narrow else np.float64)
        selected = self._frame[[self.labels[j] for j in positions]]
        for position, values in encoded.items():
            selected[self.labels[position]] = values
        # Floats first: cuDF may fill nulls before it converts, and an integer cannot be NaN.
        return driver.as_device_array(selected.astype(dtype).to_cupy(dtype=dtype, na_value=np.nan))
