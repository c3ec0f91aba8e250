"""Each criterion's gain of a cut. CUDA twin: kernels/split/criteria.cuh, operation for operation.

Gains compare cuts of one node, so factors and terms that are the same for all are left out. Higher
is better, and none changes when the sides swap, so mirrored features tie exactly.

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
    """One side of a cut. `square` is given only to a criterion whose statistic has squares."""

    weight: float
    sum: float
    square: float


class ClassSide(NamedTuple):
    """The same for classes: `purity` is the sum of the criterion's term over the side's classes."""

    weight: int
    purity: int


@inlined
def real(value: int) -> float:
    """float64(value), in operations that AVX2 has for vectors: each half is set in a mantissa."""
    low = bits_float(value & 0xFFFFFFFF | 0x4330000000000000)
    high = bits_float((value >> 32 & 0xFFFFFFFF) ^ 0x4530000080000000)
    return high - (2.0**84 + 2.0**63 + 2.0**52) + low


@inlined
def class_shift(total: int) -> int:
    """In a node of this weight, a class's is cut by so many bits before its term is taken."""
    return max(0, bit_length(total) - CLASS_BITS)


@inlined
def _squared_error(left: Side, right: Side, scale: Scale) -> float:
    """left.weight * right.weight * (the gap between the means)**2, exact far from the centre."""
    gap = left.sum * right.weight - right.sum * left.weight
    return gap * gap / (left.weight * right.weight)


@inlined
def _std(left: Side, right: Side, scale: Scale) -> float:
    ratio = scale.sum_scale * scale.sum_scale / scale.square_scale
    on_left = np.sqrt(max(left.weight * left.square * ratio - left.sum * left.sum, 0.0))
    on_right = np.sqrt(max(right.weight * right.square * ratio - right.sum * right.sum, 0.0))
    return -(on_left + on_right)


@inlined
def _poisson(left: Side, right: Side, scale: Scale) -> float:
    """As in scikit-learn, no side may be all zeros."""
    mean = (left.sum + right.sum) / (left.weight + right.weight)
    on_left = left.weight * deviance(left.sum / (left.weight * mean))
    on_right = right.weight * deviance(right.sum / (right.weight * mean))
    return on_left + on_right if (left.sum > 0) & (right.sum > 0) else -np.inf


@inlined
def _newton(left: Side, right: Side, scale: Scale) -> float:
    """Each weight holds l2. A side of no weight has no error."""
    if (left.weight > 0) & (right.weight > 0):
        return _squared_error(left, right, scale)
    kept = (left.sum if left.weight > 0 else 0.0) + (right.sum if right.weight > 0 else 0.0)
    whole = left.sum + right.sum if left.weight + right.weight > 0 else 0.0
    return kept * kept - whole * whole


@inlined
def _square(weight: int) -> int:
    return weight * weight


@inlined
def _gini(left: ClassSide, right: ClassSide, shift: int) -> float:
    w_left, w_right = real(left.weight), real(right.weight)
    return (real(left.purity) * w_right + real(right.purity) * w_left) / (w_left * w_right)


def _times_log(weight: int) -> int:
    """weight * log2(weight) in integer steps. Libraries' logarithms differ in the last bit, so
    this is the series for atanh, on a mantissa between sqrt(1/2) and sqrt(2)."""
    bits = np.float64(weight).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s, series = (mantissa - 1.0) / (mantissa + 1.0), 0.0
    for k in range(17, 0, -2):
        series = series * (s * s) + 1.0 / k
    steps = np.int64((exponent + s * series * 2.8853900817779268) * weight * ENTROPY_SCALE)
    return steps  # type: ignore[return-value]


# Without the table, a fit takes 2.7 times as long.
_TIMES_LOG: np.ndarray = _times_log(np.arange(2**14, dtype=np.int64))  # type: ignore[arg-type, assignment]
_compiled_times_log = inner(_times_log)


@inlined
def _entropy_term(weight: int) -> int:
    if np.uint64(weight) < np.uint64(len(_TIMES_LOG)):
        return _TIMES_LOG[np.uint64(weight)]
    return _compiled_times_log(weight)


@inlined
def _entropy(left: ClassSide, right: ClassSide, shift: int) -> float:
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
    return _TERMS.get(criterion) is _square


def by_target(*, sums: Function, classes: Function) -> Callable[[Token], Function]:
    """As `by_criterion`, for a step that has one form for sums of targets and one for classes."""
    return by_criterion({c: classes if c.is_for_classes else sums for c in every_criterion()})
