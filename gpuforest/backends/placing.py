"""Handing a result back where the user's input was."""

import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.core.arrays import ON_HOST, Array, Matrix


def placed_on(index: int | None, result: np.ndarray) -> Array:
    """Return a host array copied to GPU `index`, or as it is if the index is None."""
    if index is None:
        return result
    from gpuforest.backends.cuda.runtime.gpu import Gpu

    gpu = Gpu(index)
    return gpu.export(gpu.upload(result), result.shape)


def placed_like(other: Matrix, result: np.ndarray) -> Array:
    """Return a host array on the device that holds `other`: copied to its GPU, or as it is."""
    return placed_on(None if isinstance(other, ON_HOST) else driver.device_index(other), result)
