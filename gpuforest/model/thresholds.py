"""Where a tree's thresholds lie. kernels/split/thresholds.cuh has the same rules for the GPU.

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
def last_rounding_to(single: np.float32, below: int | np.int64) -> float:
    """Return the greatest float64 that rounds to a certain float32: the one that is `below`
    representable values under `single`."""
    bits = np.int64(np.float32(single).view(np.int32))
    rank = (bits ^ (bits >> 31 & 0x7FFFFFFF)) - (bits >> 31) - below  # Its signed index from zero.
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
    """Return the threshold of a split, from the greatest value on its left and the least on its
    right.

    It is their midpoint, adjusted for float32. If only missing values go right, `right_min` is NaN
    and the result is infinity.
    """
    return _threshold_near(left_max * 0.5 + right_min * 0.5, left_max, right_min)


@inlined
def _point_at(fraction: float, low: float, high: float) -> float:
    """Return the point at a fraction of the way from `low` to `high`.

    An infinite `high` counts as the largest float64, so an infinite min or max is split off alone.
    """
    return low * (1.0 - fraction) + min(high, _LARGEST) * fraction


@inlined
def threshold_at(fraction: float, low: float, high: float) -> float:
    """Return the threshold of a random split, at a fraction of the way from a feature's min to its
    max."""
    point = _point_at(fraction, low, high)
    is_past = np.float32(low) < np.float32(high) <= min(np.float32(point), _LARGEST_SINGLE)
    return _threshold_near(low if is_past else point, low, high)


@inlined
def float32_threshold_at(fraction: float, low: np.float32, high: np.float32) -> np.float32:
    """Return a float32 threshold for a random split, at a fraction of the way from `low` to `high`.

    It divides float32 values exactly as `threshold_at` does, and takes fewer steps.
    """
    point = min(np.float32(_point_at(fraction, np.float64(low), np.float64(high))), _LARGEST_SINGLE)
    return point if (point < high) & (low < high) else low


@inlined
def _threshold_near(middle: float, left_max: float, right_min: float) -> float:
    """Return a threshold near `middle` that sends `left_max` left and `right_min` right.

    If float32 tells the two apart, it is the greatest float64 that rounds to a float32 between
    them. If not, it is `middle` itself, or `left_max` if `middle` is out of range. If the two are
    not in ascending order, it is infinity.
    """
    middle = middle if left_max <= middle < right_min else left_max
    single, right = np.float32(middle), np.float32(right_min)
    if np.float32(left_max) < right:
        return last_rounding_to(single, np.int64(single == right))
    # The values may also be out of order or NaN because X was changed during the fit.
    return middle + 0.0 if left_max < right_min else np.inf


def survive_float32(thresholds: Floats) -> Flags:
    """Return whether each threshold sends every float64 the way that it sends its float32."""
    return widened(thresholds) == thresholds


def widened(values: Floats) -> Floats:
    """Return, for each value, the greatest float64 that rounds to the same float32."""
    result = np.array(values, np.float64)
    _widen(result)
    return result


@compiled
def _widen(values: Floats) -> None:
    """Replace each value by the greatest float64 that rounds to the same float32."""
    for i in range(len(values)):
        values[i] = last_rounding_to(np.float32(values[i]), 0)
