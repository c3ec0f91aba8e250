"""The gain of a cut, from integers. CUDA twin: kernels/criteria.cuh, operation for operation.

Gains compare cuts of one node; factors and terms that are the same for all are left out. Each
is unchanged when the sides swap, so mirrored features tie exactly.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.codes import GINI, SQUARED_ERROR, STD
from gpuforest.backends.cpu.statistics import LOW_WORD, stat_weight
from gpuforest.core.constants import ENTROPY_SCALE
from gpuforest.core.intrinsics import Stat, as_int, bits_float, cut_to, float_bits, real
from gpuforest.core.jit import inlined, inner


class Judge(NamedTuple):
    """What scoring needs to know of a node, besides its total statistic."""

    criterion: int
    min_rows: int
    min_weight: float  # In the node's integer steps.
    square_ratio: float  # sum_scale**2 / square_scale.


@inlined
def _rest(left: Stat, total: Stat) -> Stat:
    words = total[0] - left[0], total[1] - left[1], total[-2] - left[-2], total[-1] - left[-1]
    return cut_to(total, words)


@inlined
def is_allowed(judge: Judge, left: Stat, total: Stat) -> bool:
    right, rows, weight = _rest(left, total), judge.min_rows, judge.min_weight
    has_rows = (left[0] & LOW_WORD >= rows) & (right[0] & LOW_WORD >= rows)
    return has_rows & (real(stat_weight(left)) >= weight) & (real(stat_weight(right)) >= weight)


@inlined
def _deviation(judge: Judge, weight: float, sum: float, square: float) -> float:
    return np.sqrt(max(weight * square * judge.square_ratio - sum * sum, 0.0))


@inlined
def gain(criterion: int, judge: Judge, left: Stat, total: Stat) -> float:
    """For classes, `left` is (count, left purity, weight, right purity): sums of `class_term`,
    for entropy less the term of that side's whole weight."""
    right = _rest(left, total)
    w_left, w_right = real(stat_weight(left)), real(stat_weight(right))
    s_left, s_right = real(left[1]), real(right[1])
    if criterion == SQUARED_ERROR:
        # w_left * w_right * (mean_left - mean_right)**2, which stays exact far from the centre.
        gap = s_left * w_right - s_right * w_left
        return gap * gap / (w_left * w_right)
    if criterion == STD:
        q_left, q_right = real(left[-1]), real(right[-1])
        on_left = _deviation(judge, w_left, s_left, q_left)
        return -(on_left + _deviation(judge, w_right, s_right, q_right))
    if criterion == GINI:
        return (s_left * w_right + real(left[-1]) * w_left) / (w_left * w_right)
    return real(left[1] + left[-1])


@inner
def entropy_term(weight: int) -> int:
    """weight * log2(weight) in integer steps. Libraries' logarithms differ in the last bit, so
    this is the series for atanh, on a mantissa between sqrt(1/2) and sqrt(2)."""
    if weight < 2:
        return 0
    bits = float_bits(np.float64(weight))
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = bits_float(bits - (exponent << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for k in range(17, 0, -2):
        series = series * (s * s) + 1.0 / k
    return as_int((exponent + s * series * 2.8853900817779268) * weight * ENTROPY_SCALE)
