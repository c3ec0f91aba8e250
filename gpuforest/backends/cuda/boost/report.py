"""The device memory that the host reads after each batch of a booster's trees.

Its buffers lie end to end, so that one copy, and one wait, brings them all.
"""

import numpy as np

from gpuforest.backends.cuda.boost.sizes import Arrays
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import blocks

_ALIGNMENT = 16  # That of the widest load.


class Report:
    """Some named buffers in one allocation."""

    def __init__(self, gpu: Gpu, arrays: Arrays) -> None:
        """Allocate buffers with these sizes and dtypes, in the order given."""
        self._gpu, self._offsets, n_bytes = gpu, {}, 0
        for name, (size, dtype) in arrays.items():
            self._offsets[name] = n_bytes
            n_bytes += blocks(size * np.dtype(dtype).itemsize, _ALIGNMENT) * _ALIGNMENT
        self._whole = gpu.empty(n_bytes, np.uint8)
        self.buffers = {
            name: Buffer(self._whole.pointer + self._offsets[name], size, np.dtype(dtype))
            for name, (size, dtype) in arrays.items()
        }

    def download(self) -> dict[str, np.ndarray]:
        """Return a host copy of each buffer, by name, once the work queued so far is done."""
        raw = self._gpu.download(self._whole)
        return {
            name: np.frombuffer(raw.data, buffer.dtype, buffer.size, self._offsets[name])
            for name, buffer in self.buffers.items()
        }
