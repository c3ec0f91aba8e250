"""Reading a node's rows, and turning them into fixed-point sums. CUDA twin:
kernels/split/statistics.cuh.

A sum of floats depends on the order of its terms, and a sum of integers does not. So each row is
rounded to integers once, and any number of threads, or a GPU, then finds the same sums. The node's
`Scale` says how. Take three rows with targets from 10 to 16. Their `centre` is 13, and a `unit` of
1/4 brings them all within 1 of it. With a `sum_scale` of 256:

    target y                      10      10.3     16
    weight                         1       2        1       total    4
    u = (y - centre) * unit     -0.75   -0.675    0.75
    weight * u * sum_scale      -192    -345.6    192
    rounded                     -192    -346      192       total -346

The totals give a mean of 13 + (-346 / 4) / 256 / (1/4) = 11.648, where the true one is 11.65. The
real `sum_scale` is as large as int64 allows, 2**58 for these rows, so far less is lost.

A *statistic* is the integer sums of some rows, and its *kind* is its class, `Moments` or `Packed`.
A function that serves both takes an all-zero statistic as `kind`, and is compiled for each: Numba
settles `len(kind) == 2` while compiling.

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

BY_COUNT, BY_ROW, BY_CLASS = range(3)  # The values of `Weights.by`.
_LOW_HALF = 2**32 - 1


class Moments(NamedTuple):
    """The fixed-point sums of some rows, in four words. This kind serves any weights and
    criterion."""

    n_rows: int  # Distinct rows, however often each was drawn.
    sum: int  # Of the weighted targets.
    weight: int
    square: int  # Of their squares, or the criterion's own term, such as their deviances.


class Packed(NamedTuple):
    """The fixed-point sums of some rows, in two words, which halves the size of a histogram.

    This kind serves if each row weighs its draw count, and the criterion needs no squares.
    """

    counts: int  # n_rows + weight * 2**32.
    sum: int


Stat = Moments | Packed
WIDE, PACKED = Moments(0, 0, 0, 0), Packed(0, 0)  # The zero of each kind, to pass as `kind`.


class Weights(NamedTuple):
    """How to find a row's weight. By the value of `by`, it is:

    BY_COUNT   the number of times that the row was drawn
    BY_ROW     values[row]
    BY_CLASS   the number of times that it was drawn, times values[class]
    """

    by: int
    values: Pointer[float]


class Scale(NamedTuple):
    """A node's fixed-point scale, which turns its rows' targets and weights into integers.

    With u = (y - centre) * unit and W = weight * weight_scale, a row adds W to the weight, W * u *
    sum_scale to the sum and W * u * u * square_scale to the square, each rounded.
    """

    centre: float
    unit: float
    weight_scale: float
    sum_scale: float
    square_scale: float


class RowSet(NamedTuple):
    """A forest's rows, such as a node's: n consecutive entries, with their weights and scale."""

    entries: Pointer[Entry]
    n: int
    weights: Weights
    scale: Scale


class IndexedRows(NamedTuple):
    """The split finder's rows, such as a node's: n row numbers, with their weights and scale.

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
    """One row of an `IndexedRows`, with the same fields as an `Entry`."""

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
    """Return the `Weights` for an array of weights by row, or for draw counts if it is None."""
    return Weights(BY_COUNT, np.empty(0)) if by_row is None else Weights(BY_ROW, plain(by_row))


@inlined
def unpacked(stat: Stat) -> Moments:
    """Return a tuple of fixed-point sums as `Moments`, whether it is one already or is `Packed`.

    `Packed` holds the number of rows and their weight in one word, and gives a `square` of zero.
    """
    if len(stat) == 2:
        return Moments(stat.counts & _LOW_HALF, stat.sum, stat.counts >> 32 & _LOW_HALF, 0)
    return stat


@inlined
def _stored_entry(rows: RowSet, i: int) -> Entry:
    """Return the i-th row's entry (row number, count and target), which a `RowSet` stores."""
    return rows.entries[i]


@inlined
def _indexed_entry(rows: IndexedRows, i: int) -> IndexedEntry:
    """Return the i-th row's entry (row number, a count of 1 and target), made on the spot."""
    row = as_int(rows.numbers[rows.start + i]) if rows.is_listed else rows.start + i
    return IndexedEntry(row, 1, rows.y[row])


_entry_at: ByType = by_class_of({RowSet: _stored_entry, IndexedRows: _indexed_entry})


@inlined
def entry_at(rows: AnyRows, i: int) -> Entry:
    """Return the number, the draw count and the target of row i."""
    return _entry_at(rows)(rows, i)


@inlined
def _slice_stored(rows: RowSet, start: int, stop: int) -> RowSet:
    """Return a view of a forest's rows from index `start` up to `stop`."""
    return RowSet(at(rows.entries, start), stop - start, rows.weights, rows.scale)


@inlined
def _slice_indexed(rows: IndexedRows, start: int, stop: int) -> IndexedRows:
    """Return a view of the split finder's rows from index `start` up to `stop`."""
    numbers, is_listed, offset, _, y, weights, scale, criterion = rows
    return IndexedRows(
        numbers, is_listed, offset + start, stop - start, y, weights, scale, criterion
    )


_slicer: ByType = by_class_of({RowSet: _slice_stored, IndexedRows: _slice_indexed})


@inlined
def slice_rows(rows: AnyRows, start: int, stop: int) -> Any:
    """Return the rows from index `start` up to `stop`, of the same type and scale."""
    return _slicer(rows)(rows, start, stop)


@inlined
def _prefetch_indexed(rows: IndexedRows, i: int) -> None:
    """Ask the cache for the target and weight of row i, or of the last row if i is past it."""
    row = _indexed_entry(rows, min(i, rows.n - 1)).row
    prefetch(rows.y, row)
    prefetch(rows.weights.values, row if rows.weights.by == BY_ROW else 0)


# `prefetcher(rows)(rows, i)` asks the cache for the target and weight of row i, which may lie past
# the last row. Entries need no such help, since they are consecutive.
prefetcher = by_class_of({RowSet: inlined(lambda rows, i: None), IndexedRows: _prefetch_indexed})


@inlined
def weight_of(weights: Weights, entry: Entry) -> float:
    """Return the weight of a row as a float, before any scale is applied."""
    if weights.by == BY_COUNT:
        return np.float64(entry.count)
    if weights.by == BY_ROW:
        return weights.values[entry.row]
    return entry.count * weights.values[as_int(entry.y)]


@inlined
def integer_weight_of(weight: float, scale: Scale) -> int:
    """Return a row's weight in fixed point. It is at least 1, however small the weight."""
    rounded = nearest(weight * scale.weight_scale)
    return rounded + (rounded == 0)  # `max` would become a jump, mispredicted on draw counts.


@inlined
def moments_of(y: float, weight: float, scale: Scale) -> Moments:
    """Return one row's fixed-point sums: a count of 1, its weighted target, its weight and its
    weighted squared target. The target is first centred and scaled as `scale` says."""
    u, integer_weight = (y - scale.centre) * scale.unit, integer_weight_of(weight, scale)
    moment = integer_weight * u
    square = nearest(moment * u * scale.square_scale)
    return Moments(1, nearest(moment * scale.sum_scale), integer_weight, square)


@inlined
def deviance_moments(y: float, weight: float, scale: Scale) -> Moments:
    """Return one row's fixed-point sums under the Poisson criterion.

    The target is not centred in `sum`, to which a positive target adds at least 1, however small it
    is. `square` holds the weighted deviance of the target from the scale's centre.
    """
    integer_weight = integer_weight_of(weight, scale)
    sum = nearest(integer_weight * (y * scale.unit) * scale.sum_scale)
    square = nearest(integer_weight * deviance(y / scale.centre) * scale.square_scale)
    return Moments(1, sum + ((sum == 0) & (y > 0)), integer_weight, square)


@inlined
def _gradient_moments(y: float, weight: float, scale: Scale) -> Moments:
    """Return the fixed-point sums of one row whose target is a gradient.

    The gradient is neither centred nor weighted. The integer weight is zero only if the weight is.
    `square` holds the size of the integer gradient, plus 1 unless the gradient is zero.
    """
    sum, rounded = nearest(y * scale.unit * scale.sum_scale), nearest(weight * scale.weight_scale)
    return Moments(1, sum, rounded + ((rounded == 0) & (weight > 0)), abs(sum) + (y != 0))


# `_moments_under(criterion)(y, weight, scale)` returns a row's statistic under that criterion. A
# class criterion uses only the count and the weight in it.
_moments_under = by_statistic(
    dict.fromkeys((Statistic.SUM, Statistic.SQUARES, Statistic.CLASSES), moments_of)
    | {Statistic.DEVIANCE: deviance_moments, Statistic.GRADIENTS: _gradient_moments}
)


@inlined
def _stored_moments(rows: RowSet, y: float, weight: float) -> Moments:
    """Return the fixed-point sums of a forest's row, which are the same under every criterion."""
    return moments_of(y, weight, rows.scale)


@inlined
def _indexed_moments(rows: IndexedRows, y: float, weight: float) -> Moments:
    """Return the fixed-point sums of a split finder's row, which depend on the criterion.

    The split finder reports scores, so it sums the terms of the criterion's own error.
    """
    return _moments_under(rows.criterion)(y, weight, rows.scale)


_moments: ByType = by_class_of({RowSet: _stored_moments, IndexedRows: _indexed_moments})


@inlined
def stat_of(kind: Stat, rows: AnyRows, i: int) -> Stat:
    """Return the fixed-point sums of row i alone, as a tuple of the same type as `kind`.

    That is `Moments`, of four words, or `Packed`, of two, in which a row weighs its draw count.
    """
    entry, scale = entry_at(rows, i), rows.scale
    if len(kind) == 4:
        return _moments(rows)(rows, entry.y, weight_of(rows.weights, entry))
    count, u = as_int(entry.count), (entry.y - scale.centre) * scale.unit
    return Packed(1 + (count << 32), nearest(count * u * scale.sum_scale))


@inlined
def total_of(kind: Stat, rows: AnyRows) -> Stat:
    """Return the fixed-point sums of all the rows together, as a tuple of the type of `kind`."""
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
    """Return 2.0**exponent, for an exponent from -1022 to 1023."""
    return bits_float((exponent + 1023) << 52)


@inlined
def exponent_above(value: float) -> int:
    """Return the least exponent e, from -1022 up, for which abs(value) < 2**e."""
    return ((float_bits(value) >> 52) & 0x7FF) - 1022


@inlined
def scale_for(bound: float, bits: int) -> float:
    """Return the power of two that brings `bound` just under 2**bits, or 2**1023 if that is
    less."""
    return power_of_two(min(bits - exponent_above(bound), 1023))


@inlined
def deviance_bound(low: float, high: float, mean: float) -> float:
    """Return an upper bound on the mean of `deviance(y / mean)`, for targets from `low` to `high`.

    It rests on the deviance of a ratio r being at most (r - 1)**2.
    """
    reach = max(high - mean, mean - low) / mean
    return min(reach * reach + 2.0**-50, 128.0)


@inlined
def uncentred(extremes: Extremes) -> Extremes:
    """Return the extremes of non-negative targets, widened so that zero lies in their middle.

    A scale that is made from the result has a centre of zero, and so does not shift the targets.
    """
    return Extremes(-extremes.high, extremes.high, extremes.lightest, extremes.heaviest)


@inlined
def centre_and_unit(low: float, high: float) -> tuple[float, float]:
    """Return the middle of a range, and the power of two that scales half its width to under 1."""
    centre = (low + high) * 0.5
    return centre, power_of_two(-exponent_above(max(high - centre, centre - low)))


@inlined
def new_scale(extremes: Extremes, n: int) -> Scale:
    """Return a fixed-point scale for n rows with these extremes.

    It brings their targets within 1 of zero, and their total weight under 2**SUM_BITS.
    """
    centre, unit = centre_and_unit(extremes.low, extremes.high)
    spare_bits = SUM_BITS - bit_length(n) - exponent_above(extremes.heaviest)
    return Scale(centre, unit, power_of_two(min(spare_bits, 1023)), 1.0, 1.0)
