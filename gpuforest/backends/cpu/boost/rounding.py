"""Rounding a tree's gradients and hessians to integers. CUDA twin: kernels/boost/rounding.cuh.

A first pass measures them: the largest, and the sum of the others' logarithms. That gives their
*spread*, from which the tree gets one of three forms. A second pass rounds them.

    form      a row's gradient and hessian       a histogram's bin
    NARROW    16 bits each, stochastically       2 words: count and hessians in one, and gradients
    PACKED    wide, and what a count leaves      the same
    WIDE      wide, both                         4 words
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.boosting.constants import (
    LEAST_TOP,
    LOG_SHIFT,
    MOST_PENALTY,
    MOST_RATIO,
    NARROW_GRADIENT,
    NARROW_HESSIAN,
    NARROW_SPREAD,
    SPARE_BITS,
)
from gpuforest.backends.boosting.plan import BoostingPlan
from gpuforest.backends.cpu.boost.losses import (
    FloatBlock,
    ScoredRows,
    fill_gradients,
    greater,
    is_finite_size,
    rounded,
    size_bits,
    weigh,
)
from gpuforest.backends.cpu.split.statistics import scale_for
from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, bits_float, float_bits
from gpuforest.core.jit import inlined, stage
from gpuforest.core.records import dtype_of

NARROW, PACKED, WIDE = range(3)
ALL_SEEN = 2**32  # The `seen_below` of a plan whose rounds see every row.


class Sizes(Protocol):
    """How large some gradients, or hessians, are."""

    top: int  # The `size_bits` of the largest.
    n_nonzero: int
    log_sum: int  # Of those that are not zero.


class Measures(Protocol):
    """The sizes of one score's gradients and hessians."""

    gradients: Sizes
    hessians: Sizes


class RoundedSums(Protocol):
    """The sums of some seen rows' integers."""

    sum: int
    weight: int  # Of hessians.
    square: int  # Of the gradients' top 16 bits.


class TreeScales(Protocol):
    """How the tree that is growing rounds its rows."""

    score: int  # Which of a row's scores the tree is for.
    form: int
    count_bits: int  # A bin's first word has its count in these low bits, unless the form is WIDE.
    has_outliers: int  # Whether the gradients' spread is over NARROW_SPREAD.
    noise_key: np.uint64
    sample_key: np.uint64
    gradient_scale: float  # This and the next make the integers that are searched.
    hessian_scale: float
    wide_gradient_scale: float  # This and the next make those of leaf values.
    wide_hessian_scale: float


class RowIntegers(NamedTuple):
    """Each row's rounded gradient and hessian. Only the array of the tree's form is written."""

    narrow: Pointer[int]  # Of int32: the gradient times 2**16, plus the hessian.
    wide: Pointer[int]  # Two words: the hessian, with a count of 1 if it is PACKED; the gradient.


MEASURES, ROUNDED_SUMS, TREE_SCALES = map(dtype_of, (Measures, RoundedSums, TreeScales))


@inlined
def is_seen(plan: BoostingPlan, sample_key: np.uint64, row: int) -> bool:
    """Return whether the round with this key sees a row."""
    return as_int(hashed(sample_key, row) >> np.uint64(32)) < plan.seen_below


@inlined
def penalty_in(plan: BoostingPlan, hessian_scale: float) -> float:
    """Return the penalty l2 in the units of hessians that have this scale."""
    return min(plan.l2 * hessian_scale, MOST_PENALTY)


@inlined
def step_unit(gradient_scale: float, hessian_scale: float) -> float:
    """Return the factor from a ratio of integer gradients and hessians to the true ratio."""
    return min(hessian_scale / gradient_scale, MOST_RATIO)


@inlined
def _measure(values: Pointer[float], least: float, block: FloatBlock, n: int, sizes: Sizes) -> None:
    """Add n values to `sizes`. In its sums, each is at least `least` times its row's weight."""
    top, n_nonzero, log_sum = 0, 0, 0
    for i in range(n):
        size = float_bits(greater(abs(values[i]), block.weights[i] * least))
        top = max(top, size_bits(values[i]))
        n_nonzero, log_sum = n_nonzero + (size != 0), log_sum + (size >> LOG_SHIFT)
    add_sizes(sizes, top, n_nonzero, log_sum)


@inlined
def add_sizes(sizes: Sizes, top: int, n_nonzero: int, log_sum: int) -> None:
    """Add those of some more values to `sizes`."""
    sizes.top = max(sizes.top, top)
    sizes.n_nonzero += n_nonzero
    sizes.log_sum += log_sum


@stage
def measure_block(
    rows: ScoredRows, least: float, start: int, n: int, block: FloatBlock, out: Pointer[Measures]
) -> None:
    """Add the n rows from `start` to `out`, which has the measures of each score."""
    weigh(rows, start, n, block)
    for score in range(rows.n_scores):
        fill_gradients(rows, score, start, n, block)
        _measure(block.gradients, least, block, n, out[score].gradients)
        _measure(block.hessians, least, block, n, out[score].hessians)


@inlined
def _resolves(sizes: Sizes, spread: int) -> bool:
    """Return whether the values' geometric mean is within `spread` bits of the largest."""
    least = (sizes.top >> LOG_SHIFT) - (spread << 52 - LOG_SHIFT)
    return sizes.n_nonzero * least <= sizes.log_sum


@inlined
def choose_scales(plan: BoostingPlan, measures: Measures, scales: TreeScales) -> bool:
    """Write a tree's form and scales, from the measures of all rows.

    Return False if a gradient or hessian is not finite.
    """
    gradients, hessians = measures.gradients, measures.hessians
    top_gradient = greater(bits_float(gradients.top), LEAST_TOP)
    top_hessian = greater(bits_float(hessians.top), LEAST_TOP)
    scales.wide_gradient_scale = scales.gradient_scale = scale_for(top_gradient, plan.wide_bits)
    scales.wide_hessian_scale = scales.hessian_scale = scale_for(top_hessian, plan.wide_bits)
    scales.has_outliers, scales.form = not _resolves(gradients, NARROW_SPREAD), WIDE
    scales.count_bits = bit_length(plan.n_rows)
    if plan.may_narrow and not scales.has_outliers and _resolves(hessians, NARROW_SPREAD):
        scales.gradient_scale = NARROW_GRADIENT / top_gradient
        scales.hessian_scale, scales.form = NARROW_HESSIAN / top_hessian, NARROW
    elif _resolves(hessians, plan.packed_bits - SPARE_BITS):
        scales.hessian_scale, scales.form = scale_for(top_hessian, plan.packed_bits), PACKED
    return is_finite_size(gradients.top) and is_finite_size(hessians.top)


@inlined
def has_two_words(plan: BoostingPlan, scales: TreeScales) -> bool:
    """Return whether a tree's bins have two words. Narrow hessians fit up to 2**24 rows."""
    return scales.form == PACKED or (scales.form == NARROW and plan.packed_bits >= 16)


@inlined
def _stochastic(value: float, noise: int) -> int:
    """Return a value rounded up with the chance of its fraction, given 16 random bits."""
    return rounded(np.floor(value + (np.int32(noise & 0xFFFF) + 0.5) * 2.0**-16))


@inlined
def _square_of_short(value: int) -> int:
    """Return the square of an integer of at most 32 bits, in a way that AVX2 has for vectors."""
    return as_int(np.int32(value) * np.int32(value))


@inlined
def drop_unseen(
    plan: BoostingPlan, scales: TreeScales, start: int, n: int, block: FloatBlock
) -> None:
    """Zero the gradients and hessians of those of a block's rows that the round does not see."""
    if plan.seen_below < ALL_SEEN:
        key, g, h = scales.sample_key, block.gradients, block.hessians
        for i in range(n):
            factor = 1.0 if is_seen(plan, key, start + i) else 0.0
            g[i], h[i] = g[i] * factor, h[i] * factor


@stage
def round_block(
    plan: BoostingPlan,
    scales: TreeScales,
    start: int,
    n: int,
    block: FloatBlock,
    out: RowIntegers,
    sums: RoundedSums,
) -> None:
    """Round a block's gradients and hessians, which are those of the n rows from `start`.

    The integers go to `out`, and those of the rows that the round sees are added to `sums`.
    """
    drop_unseen(plan, scales, start, n, block)
    g, h, key = block.gradients, block.hessians, scales.noise_key
    g_scale, h_scale, sum, weight, square = scales.gradient_scale, scales.hessian_scale, 0, 0, 0
    if scales.form == NARROW:
        pairs = at(out.narrow, start)
        for i in range(n):
            noise = as_int(hashed(key, start + i))
            gradient = _stochastic(g[i] * g_scale, noise)
            hessian = _stochastic(h[i] * h_scale, noise >> 16)
            pairs[i] = (gradient << 16) + hessian
            sum, weight = sum + gradient, weight + hessian
            square += _square_of_short(gradient)
    else:
        pairs, is_packed = at(out.wide, 2 * start), as_int(scales.form == PACKED)
        shift, dropped = scales.count_bits * is_packed, plan.wide_bits - 15
        for i in range(n):
            gradient, hessian = rounded(g[i] * g_scale), rounded(h[i] * h_scale)
            pairs[2 * i], pairs[2 * i + 1] = hessian << shift | is_packed, gradient
            sum, weight = sum + gradient, weight + hessian
            square += _square_of_short(gradient >> dropped)
    sums.sum += sum
    sums.weight += weight
    sums.square += square
