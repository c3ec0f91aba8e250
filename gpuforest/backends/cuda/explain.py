"""Explanations of rows that are on the device. Kernels: shap.cu and explain.cu."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.layout import FORK, blocks
from gpuforest.backends.cuda.parts import MAX_PART_BYTES
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import DeviceMatrix, DeviceTrees, Parts, Stacks
from gpuforest.core.arrays import Floats, Records
from gpuforest.core.constants import QUAD
from gpuforest.model.explainer import records_of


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


class StackShape(NamedTuple):
    """The most that a thread needs in any of a forest's trees."""

    depth: int
    n_quads: int
    n_slots: int

    @classmethod
    def of(cls, covered: Records) -> "StackShape":
        return cls._make(int(covered[name].max()) for name in cls._fields)

    @property
    def bytes_per_row(self) -> int:
        """Of one walk."""
        return QUAD * ((self.depth + 1) * (FORK.itemsize + 16 * self.n_quads) + 8 * self.n_slots)

    def allocate(self, gpu: Gpu, n_threads: int) -> Stacks:
        n_forks = (self.depth + 1) * n_threads
        reach, expected = (gpu.empty(n_forks * self.n_quads, np.float64) for _ in range(2))
        sums = gpu.zeros(self.n_slots * n_threads, np.float64)
        return Stacks(gpu.empty(n_forks, FORK), reach, expected, sums, self.n_quads, n_threads)


def add_shap_values(
    gpu: Gpu, trees: DeviceTrees, covered: Buffer, shape: StackShape, rows: DeviceMatrix, out: Parts
) -> None:
    """Add each tree's values. As many walks run at once as there is room for."""
    room = min(gpu.free_bytes() // 3, MAX_PART_BYTES)
    n_walks, step = trees.n_trees * out.n_outputs, room // (shape.bytes_per_row * out.n_rows) or 1
    for first in range(0, n_walks, step):
        n = min(step, n_walks - first)
        stacks = shape.allocate(gpu, n * out.n_rows * QUAD)
        gpu.launch("walk_covers", blocks(stacks.n_threads), trees, covered, rows, first, stacks)
        n_adding = min(n, out.n_outputs) * out.n_rows
        gpu.launch("add_walks", blocks(n_adding), covered, first, stacks, out)
        gpu.wait()  # Or all would be queued, and Ctrl-C could not stop it.
        del stacks
