"""How rows become integers. CUDA twin: kernels/statistics.cuh.

A *statistic* is the integer sums of some rows. A function that serves several kinds takes the zero
of one as `kind`, and is compiled for each: Numba settles `len(kind) == 2` while compiling.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Floats, plain
from gpuforest.core.constants import SUM_BITS
from gpuforest.core.criteria import Statistic, by_statistic
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    bit_length,
    bits_float,
    float_bits,
    nearest,
)
from gpuforest.core.jit import inlined, inner
from gpuforest.core.logarithm import deviance
from gpuforest.core.records import Entry

BY_COUNT, BY_ROW, BY_CLASS = range(3)
_LOW_HALF = 2**32 - 1


class Moments(NamedTuple):
    """The statistic of any rows."""

    n_rows: int
    sum: int
    weight: int
    square: int


class Packed(NamedTuple):
    """That of rows which weigh their draw counts, if the criterion needs no squares."""

    counts: int  # n_rows + weight * 2**32.
    sum: int


class SumAlone(NamedTuple):
    """The rest of a Packed whose counts are known."""

    sum: int


Stat = Moments | Packed
WIDE, PACKED, SUM_ALONE = Moments(0, 0, 0, 0), Packed(0, 0), SumAlone(0)


class Weights(NamedTuple):
    """A row weighs its draw count, or values[row], or its count times values[class]."""

    by: int
    values: Pointer[float]


class Scale(NamedTuple):
    """How a node turns rows into integers: see its record type in core/records.py."""

    centre: float
    unit: float
    weight_scale: float
    sum_scale: float
    square_scale: float


class RowSet(NamedTuple):
    """Consecutive entries, such as a node's, with all that turns them into integers."""

    entries: Pointer[Entry]
    n: int
    weights: Weights
    scale: Scale


class Extremes(NamedTuple):
    low: float  # Of y.
    high: float
    heaviest: float


def weights_of(by_row: Floats | None) -> Weights:
    return Weights(BY_COUNT, np.empty(0)) if by_row is None else Weights(BY_ROW, plain(by_row))


@inlined
def unpacked(stat: Stat) -> Moments:
    if len(stat) == 2:
        return Moments(stat.counts & _LOW_HALF, stat.sum, stat.counts >> 32 & _LOW_HALF, 0)
    return stat


@inlined
def part_of(rows: RowSet, start: int, stop: int) -> RowSet:
    return RowSet(at(rows.entries, start), stop - start, rows.weights, rows.scale)


@inlined
def weight_of(weights: Weights, entry: Entry) -> float:
    if weights.by == BY_COUNT:
        return np.float64(entry.count)
    if weights.by == BY_ROW:
        return weights.values[entry.row]
    return entry.count * weights.values[as_int(entry.y)]


@inlined
def steps_of(weight: float, scale: Scale) -> int:
    """A row's integer weight. However light, a row never weighs nothing."""
    steps = nearest(weight * scale.weight_scale)
    return steps + (steps == 0)  # `max` would become a jump, mispredicted on draw counts.


@inlined
def moments_of(y: float, weight: float, scale: Scale) -> Moments:
    u, steps = (y - scale.centre) * scale.unit, steps_of(weight, scale)
    moment = steps * u
    square = nearest(moment * u * scale.square_scale)
    return Moments(1, nearest(moment * scale.sum_scale), steps, square)


@inlined
def deviance_moments(y: float, weight: float, scale: Scale) -> Moments:
    """However small, a positive target never adds nothing."""
    steps = steps_of(weight, scale)
    sum = nearest(steps * (y * scale.unit) * scale.sum_scale)
    square = nearest(steps * deviance(y / scale.centre) * scale.square_scale)
    return Moments(1, sum + ((sum == 0) & (y > 0)), steps, square)


@inlined
def _gradient_moments(y: float, weight: float, scale: Scale) -> Moments:
    sum, steps = nearest(y * scale.unit * scale.sum_scale), nearest(weight * scale.weight_scale)
    return Moments(1, sum, steps + ((steps == 0) & (weight > 0)), abs(sum) + (y != 0))


# A row's statistic under any criterion. That of classes counts only for its weight.
moments_under = by_statistic(
    dict.fromkeys((Statistic.SUM, Statistic.SQUARES, Statistic.CLASSES), moments_of)
    | {Statistic.DEVIANCE: deviance_moments, Statistic.GRADIENTS: _gradient_moments}
)


@inlined
def stat_of(kind: Stat | SumAlone, rows: RowSet, i: int) -> Stat | SumAlone:
    entry, scale = rows.entries[i], rows.scale
    if len(kind) == 4:
        return moments_of(entry.y, weight_of(rows.weights, entry), scale)
    count, u = as_int(entry.count), (entry.y - scale.centre) * scale.unit
    if len(kind) == 1:
        return SumAlone(nearest(count * u * scale.sum_scale))
    return Packed(1 + (count << 32), nearest(count * u * scale.sum_scale))


@inner
def extremes_of(rows: RowSet) -> Extremes:
    low, high, heaviest = np.inf, -np.inf, 0.0
    for i in range(rows.n):
        entry = rows.entries[i]
        low, high = min(low, entry.y), max(high, entry.y)
        heaviest = max(heaviest, weight_of(rows.weights, entry))
    return Extremes(low, high, heaviest)


@inlined
def power_of_two(exponent: int) -> float:
    return bits_float((exponent + 1023) << 52)


@inlined
def exponent_above(value: float) -> int:
    """The least e, from -1022, with value < 2**e."""
    return ((float_bits(value) >> 52) & 0x7FF) - 1022


@inlined
def room_for(bound: float, bits: int) -> float:
    """The power of two that brings `bound` just under 2**bits."""
    return power_of_two(min(bits - exponent_above(bound), 1023))


@inlined
def deviance_bound(low: float, high: float, mean: float) -> float:
    """On the mean deviance of ratios to the mean: that of a ratio r is under (r - 1)**2."""
    reach = max(high - mean, mean - low) / mean
    return min(reach * reach + 2.0**-50, 128.0)


@inlined
def uncentred(ends: Extremes) -> Extremes:
    """Those of targets that are not negative, widened so that their scale's centre is zero."""
    return Extremes(-ends.high, ends.high, ends.heaviest)


@inlined
def fresh_scale(ends: Extremes, n: int) -> Scale:
    """Brings targets within 1 of zero, and the total weight of n rows under 2**SUM_BITS."""
    centre = (ends.low + ends.high) * 0.5
    unit = power_of_two(-exponent_above(max(ends.high - centre, centre - ends.low)))
    spare_bits = SUM_BITS - bit_length(n) - exponent_above(ends.heaviest)
    return Scale(centre, unit, power_of_two(min(spare_bits, 1023)), 1.0, 1.0)
