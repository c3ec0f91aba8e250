"""Reading the caller's matrix in place, whatever its float width and strides."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.core.intrinsics import bits_float, float_bits, pointer_to
from gpuforest.core.jit import inlined


class Values(NamedTuple):
    """A matrix by address, so that one compiled loop serves every layout. Strides in bytes."""

    address: int
    row_stride: int
    feature_stride: int
    is_double: bool


def values_of(matrix: Any) -> Values:
    """The caller keeps `matrix` alive."""
    row_stride, feature_stride = matrix.strides
    return Values(matrix.ctypes.data, row_stride, feature_stride, matrix.itemsize == 8)


@inlined
def value_at(values: Values, row: int, feature: int) -> float:
    address = values.address + row * values.row_stride + feature * values.feature_stride
    if values.is_double:
        return pointer_to(address, np.float64)[0]
    return np.float64(pointer_to(address, np.float32)[0])


@inlined
def ordered(value: float) -> int:
    """An integer that sorts as the value does. Adding zero turns -0.0 into 0.0."""
    bits = float_bits(value + 0.0)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@inlined
def unordered(key: int) -> float:
    return bits_float(key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF))
