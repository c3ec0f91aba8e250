"""The gain of a cut, from integers. CUDA twin: kernels/criteria.cuh, operation for operation.

Gains compare cuts of one node; factors and terms that are the same for all are left out. Each
is unchanged when the sides swap, so mirrored features tie exactly.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.intrinsics import Stat, as_int, bits_float, float_bits
from gpuforest.backends.cpu.statistics import LOW_WORD, stat_weight
from gpuforest.constants import ENTROPY_SCALE, GINI, SQUARED_ERROR, STD
from gpuforest.jit import inlined, inner


class Judge(NamedTuple):
    """What scoring needs to know of a node, besides its total statistic."""

    criterion: int
    min_rows: int
    min_weight: float  # In the node's integer steps.
    square_ratio: float  # sum_scale**2 / square_scale.


@inlined
def is_allowed(judge: Judge, left: Stat, total: Stat) -> bool:
    n_left, weight = left[0] & LOW_WORD, stat_weight(left)
    fewest = min(n_left, (total[0] & LOW_WORD) - n_left)
    lightest = min(weight, stat_weight(total) - weight)
    return (fewest >= judge.min_rows) & (lightest >= judge.min_weight)


@inlined
def _deviation(judge: Judge, weight: float, sum: float, square: float) -> float:
    return np.sqrt(max(weight * square * judge.square_ratio - sum * sum, 0.0))


@inlined
def gain(criterion: int, judge: Judge, left: Stat, total: Stat) -> float:
    """For classes, `left` is (count, left purity, weight, right purity): sums of `class_term`,
    for entropy less the term of that side's whole weight."""
    w_left = np.float64(stat_weight(left))
    w_right = np.float64(stat_weight(total) - stat_weight(left))
    s_left, s_right = np.float64(left[1]), np.float64(total[1] - left[1])
    if criterion == SQUARED_ERROR:
        # w_left * w_right * (mean_left - mean_right)**2, which stays exact far from the centre.
        gap = s_left * w_right - s_right * w_left
        return gap * gap / (w_left * w_right)
    if criterion == STD:
        q_left, q_right = np.float64(left[-1]), np.float64(total[-1] - left[-1])
        on_left = _deviation(judge, w_left, s_left, q_left)
        return -(on_left + _deviation(judge, w_right, s_right, q_right))
    if criterion == GINI:
        return (s_left * w_right + np.float64(left[-1]) * w_left) / (w_left * w_right)
    return np.float64(left[1] + left[-1])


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
