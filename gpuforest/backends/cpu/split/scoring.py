"""Scoring candidates, and choosing the best. CUDA twins: kernels/split/scoring.cuh and
split/best_split.cuh."""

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
from gpuforest.core.jit import inlined, inner

NO_GAIN = -(2**63)


class Scorer(NamedTuple):
    """What scores a cut, and the least that it must leave on each side."""

    criterion: Token
    min_rows: int
    min_weight: float
    l2: float = 0.0


class Choice(NamedTuple):
    """The best candidate so far."""

    gain: int
    tag: int
    n_left: int


NO_CHOICE = Choice(NO_GAIN, 0, 0)


def scorer_of(plan: Plan) -> Scorer:
    """Return what the compiled search needs to score the splits of this plan."""
    rules = plan.rules
    return Scorer(plan.criterion.token, int(rules.min_samples_leaf), float(rules.min_weight_leaf))


@inlined
def _gain_of_sums(scorer: Scorer, left: Moments, right: Moments, scale: Scale) -> int:
    on_left = Side(real(left.weight), real(left.sum), real(left.square))
    on_right = Side(real(right.weight), real(right.sum), real(right.square))
    return ordered(gain_of(scorer.criterion)(on_left, on_right, scale))


@inlined
def _gain_if_any(scorer: Scorer, left: Moments, right: Moments, scale: Scale) -> int:
    gain = _gain_of_sums(scorer, left, right, scale)
    return NO_GAIN if gain == ordered(-np.inf) else gain


@inlined
def _gain_of_gradients(scorer: Scorer, left: Moments, right: Moments, scale: Scale) -> int:
    l2 = scorer.l2 * scale.weight_scale
    on_left = Side(real(left.weight) + l2, real(left.sum), 0.0)
    on_right = Side(real(right.weight) + l2, real(right.sum), 0.0)
    return ordered(gain_of(scorer.criterion)(on_left, on_right, scale))


@inlined
def _gain_of_classes(scorer: Scorer, left: Moments, right: Moments, scale: Scale) -> int:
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


@inner
def score(scorer: Scorer, scale: Scale, total: Stat, out: Candidates, n: int) -> int:
    """Fill in the gains of n candidates of a node, and return the highest."""
    for i in range(PADDING):  # Cuts that have nothing on the left.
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


@inner
def improve(
    best: Choice, scorer: Scorer, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    """The better of `best` and the best of n candidates."""
    top = score(scorer, scale, total, out, n)
    if top < best.gain or top == NO_GAIN:
        return best
    first = 2**62  # The lowest tag and its index, in one word so that the loop runs on vectors.
    for i in range((n + PADDING - 1) & -PADDING):
        first = min(first, out.tags[i] * MAX_CANDIDATES + i if out.gains[i] == top else 2**62)
    tag, i = first // MAX_CANDIDATES, first % MAX_CANDIDATES
    if top == best.gain and best.tag < tag:
        return best
    return Choice(top, tag, unpacked(load_words(total, out.stats, i)).n_rows)
