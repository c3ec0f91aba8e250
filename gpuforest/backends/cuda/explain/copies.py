"""Copying the arrays that explain a forest to the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.core.arrays import Floats
from gpuforest.model.explain.explainer import records_of


class ExplainerCopy(NamedTuple):
    """An `Explainer` or `KeptTargets` on the device."""

    records: Buffer  # A record for each tree, which holds the device addresses of its arrays.
    common: Buffer  # The bias, or the values of the targets.
    buffers: list[Buffer]  # Every buffer of the copy. Holding them keeps those addresses valid.
    nbytes: int


def upload_copy(gpu: Gpu, trees: Sequence[NamedTuple], common: Floats) -> ExplainerCopy:
    """Upload a named tuple of arrays for each tree, and the array that they have in common.

    Return the device buffers, among which is one with a record for each tree that holds the
    addresses of its arrays. An array that several trees share is uploaded once.
    """
    arrays: dict[int, Buffer] = {}  # By id, since trees share some arrays.

    def address_of(array: np.ndarray) -> int:
        """Upload an array unless that is done, and return its device address, or 0 if empty."""
        if array.size and id(array) not in arrays:
            arrays[id(array)] = gpu.upload(array)
        return arrays[id(array)].pointer.ptr if array.size else 0

    buffers = [gpu.upload(records_of(trees, address_of)), gpu.upload(common), *arrays.values()]
    return ExplainerCopy(buffers[0], buffers[1], buffers, sum(buffer.nbytes for buffer in buffers))
