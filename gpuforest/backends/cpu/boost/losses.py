"""The gradients, hessians and losses of a block of rows. CUDA twin: kernels/boost/losses.cuh.

Each loop is for one loss, and has no jump, so that it runs on vectors. A tree passes over the rows
three times. Only exponentials are kept from one pass to the next, since the rest of a gradient
costs no more to work out again than to read.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.boosting.constants import LOSS_BITS, LOSS_ROWS
from gpuforest.backends.boosting.plan import BoostingPlan, weighing_of
from gpuforest.backends.cpu.split.criteria import real
from gpuforest.backends.cpu.split.statistics import scale_for
from gpuforest.core.arrays import Floats, aligned_empty, plain
from gpuforest.core.exponential import exponential
from gpuforest.core.intrinsics import Pointer, at, bits_float, float_bits
from gpuforest.core.jit import by_reference, inlined, stage
from gpuforest.core.logarithm import natural_log
from gpuforest.core.losses import Loss, LossKind

BLOCK = LOSS_ROWS  # Rows whose floats are in the first-level cache together.
_SQUARED_ERROR, _QUANTILE, _POISSON, _GAMMA, _TWEEDIE, _BINARY, _MULTICLASS = (
    int(kind) for kind in LossKind if kind is not LossKind.ABSOLUTE_ERROR
)
_ROUNDER = 1.5 * 2.0**52  # A sum with this is rounded to an integer, which its low bits hold.
_ROUNDER_BITS, _INFINITY_BITS = 0x4338000000000000, 0x7FF0000000000000
_TINY = 2.0**-1000  # Stands for zero under a logarithm.


@by_reference
class ScoredRows(NamedTuple):
    """Some rows' labels and raw scores, and their loss."""

    n: int
    y: Pointer[float]
    weights: Pointer[float]  # Empty unless `is_weighted`.
    is_weighted: bool
    weight_unit: float
    scores: Floats  # By score and row.
    n_scores: int
    # By score and row, for the losses that have one: see `_renew_exponentials`. They are those of
    # the round's start, so that a class's tree does not affect the next one's.
    exponentials: Pointer[float]
    reciprocals: Pointer[float]  # For softmax, by row: 1 over the sum of its exponentials.
    loss_sums: Floats  # The weighted loss of each BLOCK of rows.
    kind: int  # A LossKind. Absolute error is a quantile loss here.
    power: float
    above: float  # This and the next are as in BoostingPlan.
    below: float


class FloatBlock(NamedTuple):
    """One thread's scratch for a float or two of each row in a block."""

    gradients: Pointer[float]
    hessians: Pointer[float]
    weights: Pointer[float]  # Filled by `weigh`.


def scored_rows(
    y: Floats, weights: Floats | None, scores: Floats, loss: Loss, plan: BoostingPlan
) -> ScoredRows:
    """Return rows for compiled code, with a copy of `scores`: a row for each, or one for all."""
    own_scores = np.empty((plan.n_scores, len(y)))
    own_scores[:] = scores.T
    keeps_exponentials = loss.kind in (_POISSON, _GAMMA, _BINARY, _MULTICLASS)
    return ScoredRows(
        len(y),
        plain(y),
        np.empty(0) if weights is None else plain(weights),
        weights is not None,
        weighing_of(weights, len(y)).unit,
        own_scores,
        plan.n_scores,
        exponentials=np.empty(own_scores.size if keeps_exponentials else 0),
        reciprocals=np.empty(len(y) if loss.kind == _MULTICLASS else 0),
        loss_sums=np.zeros(-(-len(y) // BLOCK)),
        kind=_QUANTILE if plan.refits else int(loss.kind),
        power=float(loss.power),
        above=plan.above,
        below=plan.below,
    )


def new_float_blocks(n_threads: int) -> Floats:
    """Allocate the memory of a `FloatBlock` for each thread."""
    return aligned_empty(n_threads * len(FloatBlock._fields) * BLOCK, np.float64)


@inlined
def float_block(memory: Pointer[float], thread: int) -> FloatBlock:
    """Return one thread's part of the memory from `new_float_blocks`."""
    own = at(memory, thread * 3 * BLOCK)
    return FloatBlock(own, at(own, BLOCK), at(own, 2 * BLOCK))


@inlined
def rounded(value: float) -> int:
    """Return the integer nearest to a float under 2**51, in a way that AVX2 has for vectors."""
    return float_bits(value + _ROUNDER) - _ROUNDER_BITS


@inlined
def size_bits(value: float) -> int:
    """Return the bits of abs(value). They sort as it does, with NaN above infinity."""
    return float_bits(value) & 0x7FFFFFFFFFFFFFFF


@inlined
def is_finite_size(bits: int) -> bool:
    """Return whether a result of `size_bits` is that of a finite number."""
    return bits < _INFINITY_BITS


@inlined
def greater(a: float, b: float) -> float:
    """Return the greater of two floats, or `a` if that is NaN."""
    return b if a < b else a


@inlined
def _log(value: float) -> float:
    """Return the natural logarithm of a number that may be zero, which counts as a tiny one."""
    return natural_log(greater(value, _TINY))


@inlined
def weigh(rows: ScoredRows, start: int, n: int, block: FloatBlock) -> None:
    """Write the weights of the n rows from `start`, times their unit, to the block."""
    if rows.is_weighted:
        for i in range(n):
            block.weights[i] = rows.weights[start + i] * rows.weight_unit
    else:
        for i in range(n):
            block.weights[i] = 1.0


@inlined
def _slope(rows: ScoredRows, residual: float) -> float:
    """Return the gradient of a quantile loss. It is 0 at a tie, which favours neither side."""
    return rows.above if residual > 0 else rows.below if residual < 0 else 0.0


@inlined
def _tweedie_terms(rows: ScoredRows, y: float, score: float) -> tuple[float, float]:
    """Return y * mean**(1 - power) and mean**(2 - power), where the mean is exp(score)."""
    return y * exponential(-(rows.power - 1.0) * score), exponential((2.0 - rows.power) * score)


@stage
def fill_gradients(rows: ScoredRows, score: int, start: int, n: int, block: FloatBlock) -> None:
    """Write the weighted gradients and hessians of one score, for the n rows from `start`."""
    y, s = at(rows.y, start), at(rows.scores, score * rows.n + start)
    g, h, kept = block.gradients, block.hessians, at(rows.exponentials, score * rows.n + start)
    if rows.kind == _SQUARED_ERROR:
        for i in range(n):
            g[i], h[i] = y[i] - s[i], 1.0
    elif rows.kind == _QUANTILE:
        for i in range(n):
            g[i], h[i] = _slope(rows, y[i] - s[i]), 1.0
    elif rows.kind == _POISSON:
        for i in range(n):
            mean = kept[i]
            g[i], h[i] = y[i] - mean, mean
    elif rows.kind == _GAMMA:
        for i in range(n):
            ratio = y[i] * kept[i]
            g[i], h[i] = ratio - 1.0, ratio
    elif rows.kind == _TWEEDIE:
        for i in range(n):
            a, b = _tweedie_terms(rows, y[i], s[i])
            g[i], h[i] = a - b, (rows.power - 1.0) * a + (2.0 - rows.power) * b
    elif rows.kind == _BINARY:
        for i in range(n):
            odds = kept[i]
            likely = 1.0 / (1.0 + odds)
            miss = likely if (y[i] > 0) != (s[i] >= 0) else odds * likely
            g[i], h[i] = miss if y[i] > 0 else -miss, likely * (odds * likely)
    else:
        reciprocals = at(rows.reciprocals, start)
        for i in range(n):
            probability = kept[i] * reciprocals[i]
            g[i] = (1.0 if y[i] == score else 0.0) - probability
            h[i] = probability * (1.0 - probability)
    if rows.is_weighted:
        for i in range(n):
            weight = rows.weights[start + i] * rows.weight_unit
            g[i], h[i] = weight * g[i], weight * h[i]


@stage
def settle(rows: ScoredRows, start: int, n: int, block: FloatBlock, tracks_loss: bool) -> None:
    """Take note of the present scores of a block's n rows, as a round begins or ends.

    That renews their exponentials, and if `tracks_loss`, the block's sum of losses.
    """
    _renew_exponentials(rows, start, n, block)
    if tracks_loss:
        _fill_losses(rows, start, n, block)
        weigh(rows, start, n, block)
        for i in range(n):
            block.gradients[i] = block.weights[i] * greater(block.gradients[i], 0.0)
        rows.loss_sums[start // BLOCK] = _fixed_point_sum(block.gradients, n)


@inlined
def _renew_exponentials(rows: ScoredRows, start: int, n: int, block: FloatBlock) -> None:
    """Write the exponentials of n rows' scores, if their loss keeps any.

    For Poisson that is the mean, and for gamma its reciprocal. For two classes it is the odds of
    the less likely one, which cannot overflow.
    """
    s, kept = at(rows.scores, start), at(rows.exponentials, start)
    if rows.kind == _MULTICLASS:
        _normalize(rows, start, n, block.gradients, block.hessians)
    elif rows.kind in (_POISSON, _GAMMA, _BINARY):
        is_binary, sign = rows.kind == _BINARY, 1.0 if rows.kind == _POISSON else -1.0
        for i in range(n):
            kept[i] = exponential(sign * (abs(s[i]) if is_binary else s[i]))


@inlined
def _normalize(
    rows: ScoredRows, start: int, n: int, highest: Pointer[float], totals: Pointer[float]
) -> None:
    """Renew what softmax keeps of n rows, whose exponentials are exp(score - highest score).

    Each row's highest score and its sum of exponentials are written to the last two arguments.
    """
    reciprocals = at(rows.reciprocals, start)
    for i in range(n):
        highest[i], totals[i] = rows.scores[start + i], 0.0
    for score in range(1, rows.n_scores):
        s = at(rows.scores, score * rows.n + start)
        for i in range(n):
            highest[i] = greater(highest[i], s[i])
    for score in range(rows.n_scores):
        s = at(rows.scores, score * rows.n + start)
        kept = at(rows.exponentials, score * rows.n + start)
        for i in range(n):
            kept[i] = exponential(s[i] - highest[i])
        for i in range(n):
            totals[i] += kept[i]
    for i in range(n):
        reciprocals[i] = 1.0 / totals[i]


@inlined
def _fill_losses(rows: ScoredRows, start: int, n: int, block: FloatBlock) -> None:
    """Write the losses of n rows to `block.gradients`.

    It must follow `_renew_exponentials`, which for softmax leaves its results in the block.
    """
    y, s, losses = at(rows.y, start), at(rows.scores, start), block.gradients
    kept = at(rows.exponentials, start)
    if rows.kind == _SQUARED_ERROR:
        for i in range(n):
            losses[i] = 0.5 * (y[i] - s[i]) * (y[i] - s[i])
    elif rows.kind == _QUANTILE:
        for i in range(n):
            losses[i] = _slope(rows, y[i] - s[i]) * (y[i] - s[i])
    elif rows.kind == _POISSON:
        for i in range(n):
            losses[i] = y[i] * (_log(y[i]) - s[i]) - (y[i] - kept[i])
    elif rows.kind == _GAMMA:
        for i in range(n):
            ratio = y[i] * kept[i]
            losses[i] = (ratio - 1.0) - _log(ratio)
    elif rows.kind == _TWEEDIE:
        u, v = rows.power - 1.0, 2.0 - rows.power
        for i in range(n):
            a, b = _tweedie_terms(rows, y[i], s[i])
            perfect = exponential(v * _log(y[i]))
            losses[i] = (a / u + b / v) - (perfect if y[i] > 0 else 0.0) / (u * v)
    elif rows.kind == _BINARY:
        for i in range(n):
            margin = abs(s[i]) if (y[i] > 0) != (s[i] >= 0) else 0.0
            losses[i] = natural_log(1.0 + kept[i]) + margin
    else:
        for i in range(n):
            losses[i] -= s[np.int64(y[i]) * rows.n + i]
        for i in range(n):
            losses[i] = natural_log(block.hessians[i]) + losses[i]


@inlined
def _fixed_point_sum(values: Pointer[float], n: int) -> float:
    """Return the sum of at most BLOCK floats, which are rounded to the scale of the largest."""
    top, total = 0, 0
    for i in range(n):
        top = max(top, size_bits(values[i]))
    scale = scale_for(bits_float(top), LOSS_BITS)
    for i in range(n):
        total += rounded(values[i] * scale)
    return real(total) / scale if is_finite_size(top) else np.inf
