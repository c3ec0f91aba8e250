"""Reading a node's rows, and turning them into integers. CUDA twin: kernels/split/statistics.cuh.

A *statistic* is the integer sums of some rows. A function that serves several kinds takes the zero
of one as `kind`, and is compiled for each: Numba settles `len(kind) == 2` while compiling.

Rows come in two types. A forest copies each sampled row into an entry (`RowSet`). The split finder
lists row numbers, and leaves the targets where its caller has them (`IndexedRows`). A stage that
takes `AnyRows` reads them through `entry_at`, and so is written once for both.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.simd import minus, plus
from gpuforest.core.arrays import Floats, plain
from gpuforest.core.constants import SUM_BITS
from gpuforest.core.criteria import Statistic, Token, by_statistic
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    bit_length,
    bits_float,
    float_bits,
    nearest,
    prefetch,
)
from gpuforest.core.jit import by_class_of, inlined, inner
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


Stat = Moments | Packed
WIDE, PACKED = Moments(0, 0, 0, 0), Packed(0, 0)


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


class IndexedRows(NamedTuple):
    """Rows that are known by their numbers, with all that turns them into integers.

    Row i has the number `numbers[start + i]`, or `start + i` if the rows are not listed.
    """

    numbers: Pointer[int]
    is_listed: bool
    start: int
    n: int
    y: Pointer[float]  # By row number.
    weights: Weights
    scale: Scale
    criterion: Token  # It tells what is summed, such as gradients or deviances.


class IndexedEntry(NamedTuple):
    """One of some IndexedRows, with the fields of an Entry."""

    row: int
    count: int  # type: ignore[assignment]
    y: float


AnyRows = RowSet | IndexedRows
ByType = Callable[[object], Callable[..., Any]]  # It chooses a function by the type of a value.


class Extremes(NamedTuple):
    """The min and max of some rows' targets, and of their weights."""

    low: float
    high: float
    lightest: float
    heaviest: float


def weights_of(by_row: Floats | None) -> Weights:
    return Weights(BY_COUNT, np.empty(0)) if by_row is None else Weights(BY_ROW, plain(by_row))


@inlined
def unpacked(stat: Stat) -> Moments:
    if len(stat) == 2:
        return Moments(stat.counts & _LOW_HALF, stat.sum, stat.counts >> 32 & _LOW_HALF, 0)
    return stat


@inlined
def _stored_entry(rows: RowSet, i: int) -> Entry:
    return rows.entries[i]


@inlined
def _indexed_entry(rows: IndexedRows, i: int) -> IndexedEntry:
    row = as_int(rows.numbers[rows.start + i]) if rows.is_listed else rows.start + i
    return IndexedEntry(row, 1, rows.y[row])


_entry_at: ByType = by_class_of({RowSet: _stored_entry, IndexedRows: _indexed_entry})


@inlined
def entry_at(rows: AnyRows, i: int) -> Entry:
    """Return the number, the draw count and the target of row i."""
    return _entry_at(rows)(rows, i)


@inlined
def _stored_part(rows: RowSet, start: int, stop: int) -> RowSet:
    return RowSet(at(rows.entries, start), stop - start, rows.weights, rows.scale)


@inlined
def _indexed_part(rows: IndexedRows, start: int, stop: int) -> IndexedRows:
    numbers, is_listed, offset, _, y, weights, scale, criterion = rows
    return IndexedRows(
        numbers, is_listed, offset + start, stop - start, y, weights, scale, criterion
    )


_part_of: ByType = by_class_of({RowSet: _stored_part, IndexedRows: _indexed_part})


@inlined
def part_of(rows: AnyRows, start: int, stop: int) -> Any:
    """Return the rows from index `start` up to `stop`, of the same type and scale."""
    return _part_of(rows)(rows, start, stop)


@inlined
def _prefetch_indexed(rows: IndexedRows, i: int) -> None:
    row = _indexed_entry(rows, min(i, rows.n - 1)).row
    prefetch(rows.y, row)
    prefetch(rows.weights.values, row if rows.weights.by == BY_ROW else 0)


# `prefetcher(rows)(rows, i)` asks the cache for the target and weight of row i, which may lie past
# the last row. Entries need no such help, since they are consecutive.
prefetcher = by_class_of({RowSet: inlined(lambda rows, i: None), IndexedRows: _prefetch_indexed})


@inlined
def weight_of(weights: Weights, entry: Entry) -> float:
    if weights.by == BY_COUNT:
        return np.float64(entry.count)
    if weights.by == BY_ROW:
        return weights.values[entry.row]
    return entry.count * weights.values[as_int(entry.y)]


@inlined
def integer_weight_of(weight: float, scale: Scale) -> int:
    """A row's integer weight. However light, a row never weighs nothing."""
    steps = nearest(weight * scale.weight_scale)
    return steps + (steps == 0)  # `max` would become a jump, mispredicted on draw counts.


@inlined
def moments_of(y: float, weight: float, scale: Scale) -> Moments:
    u, steps = (y - scale.centre) * scale.unit, integer_weight_of(weight, scale)
    moment = steps * u
    square = nearest(moment * u * scale.square_scale)
    return Moments(1, nearest(moment * scale.sum_scale), steps, square)


@inlined
def deviance_moments(y: float, weight: float, scale: Scale) -> Moments:
    """However small, a positive target never adds nothing."""
    steps = integer_weight_of(weight, scale)
    sum = nearest(steps * (y * scale.unit) * scale.sum_scale)
    square = nearest(steps * deviance(y / scale.centre) * scale.square_scale)
    return Moments(1, sum + ((sum == 0) & (y > 0)), steps, square)


@inlined
def _gradient_moments(y: float, weight: float, scale: Scale) -> Moments:
    sum, steps = nearest(y * scale.unit * scale.sum_scale), nearest(weight * scale.weight_scale)
    return Moments(1, sum, steps + ((steps == 0) & (weight > 0)), abs(sum) + (y != 0))


# A row's statistic under any criterion. That of classes counts only for its weight.
_moments_under = by_statistic(
    dict.fromkeys((Statistic.SUM, Statistic.SQUARES, Statistic.CLASSES), moments_of)
    | {Statistic.DEVIANCE: deviance_moments, Statistic.GRADIENTS: _gradient_moments}
)


@inlined
def _stored_moments(rows: RowSet, y: float, weight: float) -> Moments:
    """A forest sums targets and their squares under every criterion."""
    return moments_of(y, weight, rows.scale)


@inlined
def _indexed_moments(rows: IndexedRows, y: float, weight: float) -> Moments:
    """The split finder reports scores, so it sums the terms of its criterion's own error."""
    return _moments_under(rows.criterion)(y, weight, rows.scale)


_moments: ByType = by_class_of({RowSet: _stored_moments, IndexedRows: _indexed_moments})


@inlined
def stat_of(kind: Stat, rows: AnyRows, i: int) -> Stat:
    """Return the statistic of row i alone, of the same type as `kind`."""
    entry, scale = entry_at(rows, i), rows.scale
    if len(kind) == 4:
        return _moments(rows)(rows, entry.y, weight_of(rows.weights, entry))
    count, u = as_int(entry.count), (entry.y - scale.centre) * scale.unit
    return Packed(1 + (count << 32), nearest(count * u * scale.sum_scale))


@inlined
def total_of(kind: Stat, rows: AnyRows) -> Stat:
    """Return the statistic of all the rows together, of the same type as `kind`."""
    total = minus(kind, kind)
    for i in range(rows.n):
        total = plus(total, stat_of(kind, rows, i))
    return total


@inner
def extremes_of(rows: AnyRows) -> Extremes:
    """Return the min and max of the rows' targets, and of their weights."""
    low, high, lightest, heaviest = np.inf, -np.inf, np.inf, 0.0
    for i in range(rows.n):
        entry = entry_at(rows, i)
        y, weight = entry.y, weight_of(rows.weights, entry)
        low, high = y if y < low else low, y if y > high else high
        lightest = weight if weight < lightest else lightest
        heaviest = weight if weight > heaviest else heaviest
    return Extremes(low, high, lightest, heaviest)


@inlined
def power_of_two(exponent: int) -> float:
    return bits_float((exponent + 1023) << 52)


@inlined
def exponent_above(value: float) -> int:
    """The least e, from -1022, with value < 2**e."""
    return ((float_bits(value) >> 52) & 0x7FF) - 1022


@inlined
def scale_for(bound: float, bits: int) -> float:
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
    return Extremes(-ends.high, ends.high, ends.lightest, ends.heaviest)


@inlined
def centre_and_unit(low: float, high: float) -> tuple[float, float]:
    """Return the middle of a range, and the power of two that brings its ends within 1 of that."""
    centre = (low + high) * 0.5
    return centre, power_of_two(-exponent_above(max(high - centre, centre - low)))


@inlined
def new_scale(ends: Extremes, n: int) -> Scale:
    """Brings targets within 1 of zero, and the total weight of n rows under 2**SUM_BITS."""
    centre, unit = centre_and_unit(ends.low, ends.high)
    spare_bits = SUM_BITS - bit_length(n) - exponent_above(ends.heaviest)
    return Scale(centre, unit, power_of_two(min(spare_bits, 1023)), 1.0, 1.0)
