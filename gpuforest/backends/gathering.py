"""Copying some rows of a matrix, wherever it is."""

import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.core.arrays import Integers, Matrix
from gpuforest.core.sparse import SparseMatrix, from_scipy


def take_rows(matrix: Matrix, rows: Integers) -> Matrix:
    """Return a matrix of the listed rows, in the same place: the host, or the same GPU."""
    if isinstance(matrix, np.ndarray):
        return matrix[rows]
    if isinstance(matrix, SparseMatrix):
        return from_scipy(matrix.to_scipy()[rows])
    from gpuforest.backends.cuda.data.matrix import gather_columns, on_device
    from gpuforest.backends.cuda.runtime.gpu import Gpu

    gpu, n_features = Gpu(driver.device_index(matrix)), matrix.shape[1]
    columns = gather_columns(gpu, on_device(gpu, matrix), rows, range(n_features))
    return gpu.export(columns, (n_features, len(rows))).T
