"""The one kind of device array that kernels see."""

from dataclasses import dataclass

import numpy as np

from gpuforest.core.arrays import DevicePointer


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """A contiguous 1-D array of any dtype in device memory. A slice shares that memory."""

    pointer: DevicePointer
    size: int
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, key: slice) -> "Buffer":
        """Return a contiguous range of the items, as a buffer that shares this one's memory."""
        if not isinstance(key, slice) or key.step not in (None, 1):
            raise TypeError(f"A buffer takes only contiguous slices, not {key!r}.")
        start, stop, _ = key.indices(self.size)
        return Buffer(self.pointer + start * self.dtype.itemsize, max(0, stop - start), self.dtype)
