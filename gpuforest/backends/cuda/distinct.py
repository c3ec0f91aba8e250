"""Counting a column's distinct values where it lies. Kernels: quantize.cu, runs.cu."""

import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.layout import blocks
from gpuforest.backends.cuda.matrix import on_device
from gpuforest.backends.cuda.runs import last_of, run_starts
from gpuforest.backends.cuda.runtime import Gpu

_MISSING_KEY = 2**64 - 1


def count_distinct(column: driver.DeviceArray) -> int:
    """Of a float array of shape (n_rows, 1). Missing values do not count."""
    gpu, n_rows = Gpu(driver.device_index(column)), column.shape[0]
    keys = gpu.empty(n_rows, np.uint64)
    gpu.launch("column_keys", blocks(n_rows), on_device(gpu, column), 0, keys)
    keys = gpu.sort(keys)
    return len(run_starts(gpu, keys)) - 1 - (last_of(gpu, keys) == _MISSING_KEY)
