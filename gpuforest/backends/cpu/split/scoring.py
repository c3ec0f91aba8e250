"""Scoring candidate splits, and choosing the best. CUDA twins: kernels/split/scoring.cuh and
kernels/split/best_split.cuh.

A gain is kept as the integer that `ordered` makes of its float, so that gains compare as integers.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import ordered
from gpuforest.backends.cpu.simd import load_words, minus, store
from gpuforest.backends.cpu.split.candidates import MAX_CANDIDATES, PADDING, Candidates
from gpuforest.backends.cpu.split.classes import Purity
from gpuforest.backends.cpu.split.criteria import ClassSide, Side, class_shift, gain_of, real
from gpuforest.backends.cpu.split.statistics import Moments, Scale, Stat, unpacked
from gpuforest.backends.growth import Plan
from gpuforest.core.criteria import Statistic, Token, by_statistic
from gpuforest.core.jit import inlined, stage

NO_GAIN = -(2**63)  # The gain of a candidate that is not allowed. It is below every other.


class Scorer(NamedTuple):
    """The criterion that scores a split, and the least that a split must leave on each side."""

    criterion: Token
    min_rows: int  # Distinct rows.
    min_weight: float  # Before the node's fixed-point scale is applied.
    l2: float = 0.0  # The penalty that is added to each side's weight, for gradients only.


class Choice(NamedTuple):
    """The best candidate split that a node's search has found so far."""

    gain: int  # As an `ordered` integer, or NO_GAIN if none has been found.
    tag: int  # Which split it is: see candidates.py.
    n_left: int  # The number of distinct rows on its left.


NO_CHOICE = Choice(NO_GAIN, 0, 0)


def scorer_of(plan: Plan) -> Scorer:
    """Return what the compiled search needs to score the splits of this plan."""
    rules = plan.rules
    return Scorer(plan.criterion.token, int(rules.min_samples_leaf), float(rules.min_weight_leaf))


@inlined
def _gain_of_sums(scorer: Scorer, left: Moments, right: Moments, scale: Scale) -> int:
    """Return a split's gain, from the sums of targets on its two sides.

    The gain is encoded as an int64 that sorts as the float does.
    """
    on_left = Side(real(left.weight), real(left.sum), real(left.square))
    on_right = Side(real(right.weight), real(right.sum), real(right.square))
    return ordered(gain_of(scorer.criterion)(on_left, on_right, scale))


@inlined
def _gain_if_any(scorer: Scorer, left: Moments, right: Moments, scale: Scale) -> int:
    """Return a split's gain from its sides' sums, or NO_GAIN if the criterion rules it out."""
    gain = _gain_of_sums(scorer, left, right, scale)
    return NO_GAIN if gain == ordered(-np.inf) else gain


@inlined
def _gain_of_gradients(scorer: Scorer, left: Moments, right: Moments, scale: Scale) -> int:
    """Return the gain of a split of gradients, with the penalty `l2` added to each side's weight.

    The gain is encoded as an int64 that sorts as the float does.
    """
    l2 = scorer.l2 * scale.weight_scale
    on_left = Side(real(left.weight) + l2, real(left.sum), 0.0)
    on_right = Side(real(right.weight) + l2, real(right.sum), 0.0)
    return ordered(gain_of(scorer.criterion)(on_left, on_right, scale))


@inlined
def _gain_of_classes(scorer: Scorer, left: Moments, right: Moments, scale: Scale) -> int:
    """Return a split's gain under a class criterion, as an int64 that sorts as the float does.

    The words of `left` are really a `Purity`. It holds the purities of both sides, each of which is
    the sum of the criterion's term, such as the square, of the side's class weights.
    """
    purity, shift = Purity(*left), class_shift(left.weight + right.weight)
    on_left, on_right = ClassSide(left.weight, purity.left), ClassSide(right.weight, purity.right)
    return ordered(gain_of(scorer.criterion)(on_left, on_right, shift))


_gain = by_statistic(
    {
        Statistic.SUM: _gain_of_sums,
        Statistic.SQUARES: _gain_of_sums,
        Statistic.DEVIANCE: _gain_if_any,
        Statistic.GRADIENTS: _gain_of_gradients,
        Statistic.CLASSES: _gain_of_classes,
    }
)


@inlined
def _fill_gains(scorer: Scorer, scale: Scale, total: Stat, out: Candidates, n: int) -> int:
    """Fill in the gains of the first n candidate splits in `out`, and return the highest.

    A gain is an int64 that sorts as its float does. `total` is the sums of the whole node. A
    candidate that leaves too few rows or too little weight on a side gets NO_GAIN.
    """
    for i in range(PADDING):  # Pad to whole vectors with splits that have nothing on the left.
        store(out.stats, n + i, minus(total, total))
    top, min_weight = NO_GAIN, scorer.min_weight * scale.weight_scale
    for i in range((n + PADDING - 1) & -PADDING):
        stat = load_words(total, out.stats, i)
        left, right = unpacked(stat), unpacked(minus(total, stat))
        gain = _gain(scorer.criterion)(scorer, left, right, scale)
        has_rows = (left.n_rows >= scorer.min_rows) & (right.n_rows >= scorer.min_rows)
        has_weight = (real(left.weight) >= min_weight) & (real(right.weight) >= min_weight)
        out.gains[i] = gain = gain if has_rows & has_weight else NO_GAIN
        top = max(top, gain)
    return top


@stage
def score(scorer: Scorer, scale: Scale, total: Stat, out: Candidates, n: int) -> int:
    """Fill in the gains of the first n candidate splits in `out`, and return the highest."""
    return _fill_gains(scorer, scale, total, out, n)


@stage
def improve(
    best: Choice, scorer: Scorer, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    """Score the first n candidate splits in `out`, and return the best of them and `best`.

    This is `_improve` as a stage, which is compiled once for all its callers.
    """
    return _improve(best, scorer, scale, total, out, n)


@inlined
def _improve(
    best: Choice, scorer: Scorer, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    """Score the first n candidate splits in `out`, and return the best of them and `best`.

    `total` is the sums of the whole node. Among equal gains the lowest tag wins, which means the
    feature that was drawn first, and then the lowest bin.
    """
    top = _fill_gains(scorer, scale, total, out, n)
    if top < best.gain or top == NO_GAIN:
        return best
    first = 2**62  # The lowest tag and its index, in one word so that the loop runs on vectors.
    for i in range((n + PADDING - 1) & -PADDING):
        first = min(first, out.tags[i] * MAX_CANDIDATES + i if out.gains[i] == top else 2**62)
    tag, i = first // MAX_CANDIDATES, first % MAX_CANDIDATES
    if top == best.gain and best.tag < tag:
        return best
    return Choice(top, tag, unpacked(load_words(total, out.stats, i)).n_rows)


# `improve` for small nodes, which are so many that calls would add a twentieth to a full tree under
# squared error. The other gains cost more, so a copy would save little, and be slow to compile.
improve_small = by_statistic(dict.fromkeys(Statistic, improve) | {Statistic.SUM: _improve})
