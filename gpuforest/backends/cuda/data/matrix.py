"""Putting the caller's matrix on the device, and reading the kernels' ordered keys."""

from typing import TypeVar

import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import blocks
from gpuforest.backends.cuda.runtime.structs import DeviceMatrix
from gpuforest.core.arrays import ON_HOST, Array, DeviceArray, Floats, Integers, Matrix
from gpuforest.core.sparse import SparseMatrix

_UPLOAD_BYTES = 2**26  # The most that is made contiguous on the host at a time.
MAX_KEY = 2**63 - 1
Placed = TypeVar("Placed", Array, Matrix)


def brought_to(gpu: Gpu, array: Placed) -> Placed | np.ndarray:
    """Return a host copy of an array that is on another GPU, and any other array as it is."""
    if not isinstance(array, (*ON_HOST, DeviceMatrix)) and driver.device_index(array) != gpu.index:
        return driver.to_host(array)
    return array


def on_device(gpu: Gpu, matrix: Matrix | DeviceMatrix) -> DeviceMatrix:
    """Return a matrix as kernels on this GPU read it.

    One that is on this GPU already is read in place. Any other is uploaded, in dense form.
    """
    if isinstance(matrix, DeviceMatrix):
        return matrix
    matrix = brought_to(gpu, matrix)
    (n_rows, n_features), is_double = matrix.shape, int(matrix.dtype.itemsize == 8)
    if not isinstance(matrix, ON_HOST):
        data, offset, (row_stride, feature_stride) = gpu.view(matrix)
        return DeviceMatrix(data, offset, row_stride, feature_stride, n_rows, n_features, is_double)
    if isinstance(matrix, np.ndarray) and matrix.flags.f_contiguous:
        return DeviceMatrix(gpu.upload(matrix.T), 0, 1, n_rows, n_rows, n_features, is_double)
    data = gpu.empty(matrix.size, matrix.dtype)
    step = max(1, _UPLOAD_BYTES // (n_features * matrix.itemsize))
    for start in range(0, n_rows, step):
        rows = matrix[start : start + step]
        rows = rows.dense() if isinstance(rows, SparseMatrix) else rows
        gpu.write(data[start * n_features : start * n_features + rows.size], rows)
    return DeviceMatrix(data, 0, n_features, 1, n_rows, n_features, is_double)


def gather_columns(gpu: Gpu, values: DeviceMatrix, rows: Integers, features: range) -> Buffer:
    """Return the listed rows' values of consecutive features, as float64 and feature by feature."""
    n = len(rows) * len(features)
    cells, listed = gpu.empty(n, np.float64), gpu.upload(rows)
    gpu.launch("sample_rows", blocks(n), values, listed, len(rows), features.start, n, cells)
    return cells


def mark_left(
    matrix: DeviceArray, feature: int, test: float | Floats, missing_left: bool
) -> DeviceArray:
    """Return a mask of the rows that a split sends left, on the matrix's GPU.

    `test` is a threshold, or the ascending categories that go the other way than missing values.
    """
    gpu, n_rows = Gpu(driver.device_index(matrix)), matrix.shape[0]
    marks, column = gpu.empty(n_rows, np.uint8), (on_device(gpu, matrix), feature)
    if isinstance(test, np.ndarray):
        listed = gpu.upload(test), len(test)
        gpu.launch("mark_categories", blocks(n_rows), *column, *listed, missing_left, marks)
    else:
        gpu.launch("mark_left", blocks(n_rows), *column, test, missing_left, marks)
    return gpu.export(Buffer(marks.pointer, n_rows, np.dtype(bool)), (n_rows,))


def flip_keys(bits: np.ndarray) -> Integers:
    """Turn the bits of float64 values into ordered keys, or such keys back into those bits.

    An ordered key is an int64 that compares as its float does.
    """
    bits = bits.view(np.int64)
    return np.where(bits < 0, bits ^ MAX_KEY, bits)
