"""What explains a forest, copied to the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.core.arrays import Floats
from gpuforest.model.explain.explainer import records_of


class Copy(NamedTuple):
    """An `Explainer` or `KeptTargets` on the device."""

    records: Buffer  # By tree, with addresses on the device.
    common: Buffer  # The bias, or the values of the targets.
    buffers: list[Buffer]  # All of them, which keeps those addresses valid.
    nbytes: int


def upload_copy(gpu: Gpu, trees: Sequence[NamedTuple], common: Floats) -> Copy:
    arrays: dict[int, Buffer] = {}  # Trees share some.

    def address_of(array: np.ndarray) -> int:
        if array.size and id(array) not in arrays:
            arrays[id(array)] = gpu.upload(array)
        return arrays[id(array)].pointer.ptr if array.size else 0

    buffers = [gpu.upload(records_of(trees, address_of)), gpu.upload(common), *arrays.values()]
    return Copy(buffers[0], buffers[1], buffers, sum(buffer.nbytes for buffer in buffers))
