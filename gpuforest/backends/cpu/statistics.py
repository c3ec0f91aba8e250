"""How rows become integers. CUDA twin: kernels/statistics.cuh.

A statistic is PACKED, (count + weight * 2**32, sum), where weights are draw counts and the
criterion needs no squares, and otherwise WIDE, (count, sum, weight, square). Functions take the
zero statistic first, and are compiled once for each length. `entries` points to ENTRY records.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.core.constants import SUM_BITS
from gpuforest.core.intrinsics import (
    Pointer,
    Stat,
    accumulator,
    add_to,
    bit_length,
    bits_float,
    cut_to,
    float_bits,
    load,
    nearest,
)
from gpuforest.core.jit import inlined, inner

SUM_ALONE = (0,)  # The second word of PACKED, for when the counts are known.
PACKED = (0, 0)
WIDE = (0, 0, 0, 0)
LOW_WORD = 2**32 - 1
BY_COUNT, BY_ROW, BY_CLASS = range(3)


class Weights(NamedTuple):
    """A row weighs its draw count, or values[row], or its count times values[class]."""

    kind: int
    values: Any


class Frame(NamedTuple):
    """As constants.FRAME."""

    centre: float
    unit: float
    weight_scale: float
    sum_scale: float
    square_scale: float


@inlined
def row_of(entries: Pointer, i: int) -> int:
    return entries[2 * i] & LOW_WORD


@inlined
def y_of(entries: Pointer, i: int) -> float:
    return bits_float(entries[2 * i + 1])


@inlined
def weight_of(weights: Weights, entries: Pointer, i: int) -> float:
    count = np.float64(entries[2 * i] >> 32)
    if weights.kind == BY_COUNT:
        return count
    if weights.kind == BY_ROW:
        return weights.values[row_of(entries, i)]
    return count * weights.values[np.int64(y_of(entries, i))]


@inlined
def _steps(frame: Frame, weight: float) -> int:
    """A row's integer weight. However light, a row never weighs nothing."""
    steps = nearest(weight * frame.weight_scale)
    return steps + (steps == 0)  # `max` would become a jump, mispredicted on draw counts.


@inlined
def steps_of(weights: Weights, frame: Frame, entries: Pointer, i: int) -> int:
    return _steps(frame, weight_of(weights, entries, i))


@inlined
def wide_stat(frame: Frame, weight: float, y: float) -> Stat:
    u, steps = (y - frame.centre) * frame.unit, _steps(frame, weight)
    moment = steps * u
    return 1, nearest(moment * frame.sum_scale), steps, nearest(moment * u * frame.square_scale)


@inlined
def stat_of(zero: Stat, weights: Weights, frame: Frame, entries: Pointer, i: int) -> Stat:
    if len(zero) <= 2:
        count, u = entries[2 * i] >> 32, (y_of(entries, i) - frame.centre) * frame.unit
        sum = nearest(count * u * frame.sum_scale)
        return cut_to(zero, (sum if len(zero) == 1 else 1 + (count << 32), sum, 0, 0))
    return cut_to(zero, wide_stat(frame, weight_of(weights, entries, i), y_of(entries, i)))


@inlined
def stat_weight(stat: Stat) -> int:
    return stat[0] >> 32 & LOW_WORD if len(stat) == 2 else stat[-2]


@inner
def total_of(zero: Stat, weights: Weights, frame: Frame, entries: Pointer, n: int) -> Stat:
    total = accumulator(zero)
    for i in range(n):
        add_to(total, 0, stat_of(zero, weights, frame, entries, i))
    return load(zero, total, 0)


@inner
def extremes(weights: Weights, entries: Pointer, n: int) -> tuple[float, float, float]:
    """The lowest y, the highest y and the highest weight."""
    low, high, heaviest = np.inf, -np.inf, 0.0
    for i in range(n):
        y = y_of(entries, i)
        low, high = min(low, y), max(high, y)
        heaviest = max(heaviest, weight_of(weights, entries, i))
    return low, high, heaviest


@inlined
def power_of_two(exponent: int) -> float:
    return bits_float((exponent + 1023) << 52)


@inlined
def exponent_above(value: float) -> int:
    """The least e, from -1022, with value < 2**e."""
    return ((float_bits(value) >> 52) & 0x7FF) - 1022


@inlined
def fresh_frame(low: float, high: float, heaviest: float, n: int) -> Frame:
    """Brings targets within 1 of zero, and the total weight of n rows under 2**SUM_BITS."""
    centre = (low + high) * 0.5
    unit = power_of_two(-exponent_above(max(high - centre, centre - low)))
    weight_scale = power_of_two(min(SUM_BITS - bit_length(n) - exponent_above(heaviest), 1023))
    return Frame(centre, unit, weight_scale, 1.0, 1.0)
