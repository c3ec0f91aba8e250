"""Handing a result back where the user's input was."""

import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.core.arrays import Array


def placed_on(index: int | None, result: np.ndarray) -> Array:
    """The result on that GPU, or for None on the host."""
    if index is None:
        return result
    from gpuforest.backends.cuda.runtime import Gpu

    gpu = Gpu(index)
    return gpu.export(gpu.upload(result), result.shape)


def placed_like(other: Array, result: np.ndarray) -> Array:
    return placed_on(None if isinstance(other, np.ndarray) else driver.device_index(other), result)
