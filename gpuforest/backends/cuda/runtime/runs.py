"""Runs of equal keys on the device. Kernels: common/runs.cu."""

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import blocks


def last_of(gpu: Gpu, sums: Buffer) -> int:
    """Return the last item of a buffer of running sums, which is their total."""
    return int(gpu.download(sums[len(sums) - 1 :])[0])


def run_starts(gpu: Gpu, sorted_keys: Buffer) -> Buffer:
    """Return the index at which each run of equal keys starts, and then the keys' length."""
    n = len(sorted_keys)
    is_first = gpu.empty(n, np.uint8)
    gpu.launch("mark_runs", blocks(n), sorted_keys, n, is_first)
    sums = gpu.cumsum(is_first)
    starts = gpu.empty(last_of(gpu, sums) + 1, np.int32)
    gpu.launch("list_runs", blocks(n), sums, n, starts)
    return starts


def gather(gpu: Gpu, items: Buffer, indices: Buffer) -> Buffer:
    """Return items[indices] on the device. An item's size must be a multiple of four bytes."""
    out = gpu.empty(len(indices), items.dtype)
    gpu.launch("gather", blocks(len(out)), items, items.dtype.itemsize // 4, indices, len(out), out)
    return out
