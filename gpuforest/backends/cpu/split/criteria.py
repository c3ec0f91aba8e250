"""The gain of a split under each criterion. CUDA twin: kernels/split/criteria.cuh, operation for
operation.

Gains only compare the splits of one node, so factors and terms that are the same for all are left
out. Higher is better. No gain changes when the sides swap, so mirrored features tie exactly.

A new criterion needs its gain in _GAINS, and if it is for classes, its term in _TERMS.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.split.statistics import Scale
from gpuforest.core import criteria
from gpuforest.core.constants import CLASS_BITS, ENTROPY_SCALE
from gpuforest.core.criteria import Criterion, Function, Token, by_criterion, every_criterion
from gpuforest.core.intrinsics import bit_length, bits_float
from gpuforest.core.jit import inlined, inner
from gpuforest.core.logarithm import deviance


class Side(NamedTuple):
    """The fixed-point sums of one side of a split, as floats.

    `square` is meaningful only to a criterion whose statistic has squares.
    """

    weight: float
    sum: float
    square: float


class ClassSide(NamedTuple):
    """One side of a split under a class criterion."""

    weight: int
    purity: int  # The sum of the criterion's term over the weights of the side's classes.


@inlined
def real(value: int) -> float:
    """Return an int64 as the nearest float64, using only operations that AVX2 has for vectors.

    Each half of the integer is set in the mantissa of a float, and the two floats are added.
    """
    low = bits_float(value & 0xFFFFFFFF | 0x4330000000000000)
    high = bits_float((value >> 32 & 0xFFFFFFFF) ^ 0x4530000080000000)
    return high - (2.0**84 + 2.0**63 + 2.0**52) + low


@inlined
def class_shift(total: int) -> int:
    """Return how many low bits to drop from each class's weight, in a node of this total weight.

    What is left has at most CLASS_BITS bits, so that the terms of all classes add up within int64.
    """
    return max(0, bit_length(total) - CLASS_BITS)


@inlined
def _squared_error(left: Side, right: Side, scale: Scale) -> float:
    """Return left.weight * right.weight * (the gap between the sides' means)**2.

    That is proportional to the decrease in squared error. In this form it stays accurate when both
    means are far from the scale's centre.
    """
    gap = left.sum * right.weight - right.sum * left.weight
    return gap * gap / (left.weight * right.weight)


@inlined
def _std(left: Side, right: Side, scale: Scale) -> float:
    """Return minus the sum, over both sides, of the weight times the standard deviation."""
    ratio = scale.sum_scale * scale.sum_scale / scale.square_scale
    on_left = np.sqrt(max(left.weight * left.square * ratio - left.sum * left.sum, 0.0))
    on_right = np.sqrt(max(right.weight * right.square * ratio - right.sum * right.sum, 0.0))
    return -(on_left + on_right)


@inlined
def _poisson(left: Side, right: Side, scale: Scale) -> float:
    """Return the weighted Poisson deviance of the sides' means from the node's mean.

    As in scikit-learn, no side may be all zeros: such a split gets -inf.
    """
    mean = (left.sum + right.sum) / (left.weight + right.weight)
    on_left = left.weight * deviance(left.sum / (left.weight * mean))
    on_right = right.weight * deviance(right.sum / (right.weight * mean))
    return on_left + on_right if (left.sum > 0) & (right.sum > 0) else -np.inf


@inlined
def _newton(left: Side, right: Side, scale: Scale) -> float:
    """Return the gain of a split of gradients, given sides whose weights already include l2.

    It ranks splits as the sum of sum**2 / weight over both sides does, where a side of no weight
    counts as zero.
    """
    if (left.weight > 0) & (right.weight > 0):
        return _squared_error(left, right, scale)
    weighted = (left.sum if left.weight > 0 else 0.0) + (right.sum if right.weight > 0 else 0.0)
    whole = left.sum + right.sum if left.weight + right.weight > 0 else 0.0
    return weighted * weighted - whole * whole


@inlined
def _square(weight: int) -> int:
    return weight * weight


@inlined
def _gini(left: ClassSide, right: ClassSide, shift: int) -> float:
    """Return the sum of purity / weight over both sides, which rises as Gini impurity falls.

    A side's purity is the sum of the squares of its classes' weights.
    """
    w_left, w_right = real(left.weight), real(right.weight)
    return (real(left.purity) * w_right + real(right.purity) * w_left) / (w_left * w_right)


def _times_log(weight: int) -> int:
    """Return weight * log2(weight) in fixed point, with ENTROPY_SCALE for 1.

    Libraries' logarithms differ in the last bit, so this uses the series for atanh, on a mantissa
    between sqrt(1/2) and sqrt(2). It also works on a NumPy array of weights.
    """
    bits = np.float64(weight).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s, series = (mantissa - 1.0) / (mantissa + 1.0), 0.0
    for k in range(17, 0, -2):
        series = series * (s * s) + 1.0 / k
    scaled = np.int64((exponent + s * series * 2.8853900817779268) * weight * ENTROPY_SCALE)
    return scaled  # type: ignore[return-value]


# Without the table, a fit takes 2.7 times as long.
_TIMES_LOG: np.ndarray = _times_log(np.arange(2**14, dtype=np.int64))  # type: ignore[arg-type, assignment]
_compiled_times_log = inner(_times_log)


@inlined
def _entropy_term(weight: int) -> int:
    """Return weight * log2(weight) in fixed point, from a table if the weight is small."""
    if np.uint64(weight) < np.uint64(len(_TIMES_LOG)):
        return _TIMES_LOG[np.uint64(weight)]
    return _compiled_times_log(weight)


@inlined
def _entropy(left: ClassSide, right: ClassSide, shift: int) -> float:
    """Return minus the sum, over both sides, of the weight times the entropy, in fixed point.

    A side's purity is the sum of weight * log2(weight) over its classes, whose weights have lost
    `shift` low bits.
    """
    on_left = left.purity - _entropy_term(left.weight >> shift)
    return np.float64(on_left + right.purity - _entropy_term(right.weight >> shift))


_GAINS: dict[Criterion, Callable[..., float]] = {
    criteria.SQUARED_ERROR: _squared_error,
    criteria.STD: _std,
    criteria.GINI: _gini,
    criteria.ENTROPY: _entropy,
    criteria.POISSON: _poisson,
    criteria.NEWTON: _newton,
}
_TERMS = {criteria.GINI: _square, criteria.ENTROPY: _entropy_term}

# A criterion that is not listed above stops the import here.
gain_of = by_criterion({each: _GAINS[each] for each in every_criterion()})
term_of = by_criterion({each: _TERMS[each] for each in every_criterion() if each.is_for_classes})


def has_square_terms(criterion: Criterion) -> bool:
    """Return whether the criterion is for classes and sums their squared weights, as Gini does."""
    return _TERMS.get(criterion) is _square


def by_target(*, sums: Function, classes: Function) -> Callable[[Token], Function]:
    """Return a compiled function that chooses between two functions by a criterion's token, the
    value that stands for it in compiled code.

    It gives `classes` for a class criterion, and `sums` for any other.
    """
    return by_criterion({c: classes if c.is_for_classes else sums for c in every_criterion()})
