"""Where a tree's thresholds lie. CUDA twin: kernels/split/thresholds.cuh.

A decimal such as 0.24 falls on the midpoint of 0.23 and 0.25, where rounding it to float32 would
decide its side. So a threshold is the *last* float64 that rounds to some float32, and every value
goes the way that its float32 goes. Only between two values with one float32 is it the midpoint.
"""

import numpy as np

from gpuforest.core.arrays import Flags, Floats
from gpuforest.core.jit import compiled, inlined

_LEAST_NORMAL, _INFINITY = 0x00800000, 0x7F800000  # The bits of those float32 values.
_LARGEST, _LARGEST_SINGLE = float(np.finfo(np.float64).max), np.finfo(np.float32).max


@inlined
def last_alike(single: np.float32, below: int | np.int64) -> float:
    """The last float64 that rounds to the float32 which is `below` places under `single`."""
    bits = np.int64(np.float32(single).view(np.int32))
    rank = (bits ^ (bits >> 31 & 0x7FFFFFFF)) - (bits >> 31) - below  # Its place, from zero.
    sign = rank >> 63
    # The tie with the next float32, by the magnitude of the one nearer to zero.
    nearer = rank ^ sign
    tie = (nearer << 29) + (1 << 28) + (1023 - 127 << 52)
    if nearer < _LEAST_NORMAL:
        tie = np.float64(np.int32(2 * nearer + 1) * 2.0**-150).view(np.int64)
    last = tie - (rank & 1) * (sign | 1) | sign << 63  # A tie rounds to the even one.
    return np.int64(last).view(np.float64) if nearer < _INFINITY else np.inf


@inlined
def threshold_between(left_max: float, right_min: float) -> float:
    """`right_min` is NaN if only missing values go right."""
    return _threshold_near(left_max * 0.5 + right_min * 0.5, left_max, right_min)


@inlined
def _point_at(share: float, low: float, high: float) -> float:
    """An infinite end is thus cut off alone."""
    return low * (1.0 - share) + min(high, _LARGEST) * share


@inlined
def threshold_at(share: float, low: float, high: float) -> float:
    """That of a random cut, at a share of the way from the lowest value to the highest."""
    point = _point_at(share, low, high)
    is_past = np.float32(low) < np.float32(high) <= min(np.float32(point), _LARGEST_SINGLE)
    return _threshold_near(low if is_past else point, low, high)


@inlined
def single_at(share: float, low: np.float32, high: np.float32) -> np.float32:
    """Parts float32 values from `low` to `high` as `threshold_at` does, in fewer steps."""
    point = min(np.float32(_point_at(share, np.float64(low), np.float64(high))), _LARGEST_SINGLE)
    return point if (point < high) & (low < high) else low


@inlined
def _threshold_near(middle: float, left_max: float, right_min: float) -> float:
    middle = middle if left_max <= middle < right_min else left_max
    single, right = np.float32(middle), np.float32(right_min)
    if np.float32(left_max) < right:
        return last_alike(single, np.int64(single == right))
    # The values may also be out of order or NaN because X was changed during the fit.
    return middle + 0.0 if left_max < right_min else np.inf


def survive_float32(thresholds: Floats) -> Flags:
    """Which thresholds send every float64 the way that they send its float32."""
    return widened(thresholds) == thresholds


def widened(values: Floats) -> Floats:
    """For each value, the last float64 that rounds to the same float32."""
    result = np.array(values, np.float64)
    _widen(result)
    return result


@compiled
def _widen(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = last_alike(np.float32(values[i]), 0)
