"""Scoring a booster's candidate splits by Newton's gain, where steps may be bounded. CUDA twin:
kernels/boost/gain.cuh.

A side's best step is its sum of gradients over its *curvature*: its sum of hessians plus the
penalty l2. If that step lies outside the node's bounds, the side takes the bound instead, and gains
less. The part of its gradients that the bounded step leaves unanswered is its *excess*:

    gradients   curvature   bounds     step   excess   gain
    6           2           none       3      0        6**2 / 2            = 18
    6           2           -1 to 1    1      4        6**2 / 2 - 4**2 / 2 = 10

A *merit* orders the splits of one node, and `gain_of_merit` turns the best into a gain that can be
compared among nodes. Bounds, constraints and penalties only ever lower a merit. So all candidates
are first scored without them, and again with them only if the winner is affected.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import ordered
from gpuforest.backends.cpu.simd import load_words, minus, store
from gpuforest.backends.cpu.split.candidates import (
    MAX_CANDIDATES,
    PADDING,
    TAG_BIN,
    TAG_MISSING_ALONE,
    TAG_MISSING_LEFT,
    Candidates,
)
from gpuforest.backends.cpu.split.criteria import real
from gpuforest.backends.cpu.split.scoring import NO_GAIN
from gpuforest.backends.cpu.split.statistics import Moments, Stat
from gpuforest.core.intrinsics import as_int, float_bits
from gpuforest.core.jit import inlined, stage


class NewtonScorer(NamedTuple):
    """What scores the splits of one node. Floats are in the units of its integer sums."""

    count_bits: int  # The first of a bin's two words has its count in these low bits.
    min_rows: int
    min_hessian: float
    l2: float
    lower: float  # The bounds on the steps of the node's leaves.
    upper: float


class FeatureRules(NamedTuple):
    """What one feature adds to the scoring of its splits."""

    sign: float  # Its monotonic constraint: 1, -1 or 0.
    # What a split of its categories gains from noise alone, for each degree of freedom. It is 0 for
    # a feature of numbers.
    noise: float
    n_categories: int  # Those in the node, with one for the missing bin if that has rows.


class Winner(NamedTuple):
    """The best of some candidates."""

    merit: int  # As an `ordered` integer, or NO_GAIN if none is allowed.
    candidate: int  # Its index.


class _Sides(NamedTuple):
    """The two sides of a candidate split."""

    left_sum: float
    right_sum: float
    left_curvature: float
    right_curvature: float
    are_large_enough: bool


@inlined
def split_words(stat: Stat, count_bits: int) -> Moments:
    """Return a bin's sums as `Moments`, whose `weight` is the sum of hessians."""
    if len(stat) == 2:
        hessians = as_int(np.uint64(stat[0]) >> np.uint64(count_bits))
        return Moments(stat[0] & (1 << count_bits) - 1, stat[1], hessians, 0)
    return stat


@inlined
def clamped(value: float, lower: float, upper: float) -> float:
    """Return the number from `lower` to `upper` that is nearest to the value."""
    value = lower if value < lower else value
    return upper if value > upper else value


@inlined
def _excess(scorer: NewtonScorer, sum: float, curvature: float) -> float:
    """Return the part of a sum of gradients that a step within the node's bounds cannot answer."""
    return sum - clamped(sum, scorer.lower * curvature, scorer.upper * curvature)


@inlined
def _sides_of(scorer: NewtonScorer, total: Stat, out: Candidates, i: int) -> _Sides:
    """Return the sides of candidate i, in a node that has the sums `total`."""
    stat = load_words(total, out.stats, i)
    left = split_words(stat, scorer.count_bits)
    right = split_words(minus(total, stat), scorer.count_bits)
    on_left, on_right = real(left.weight), real(right.weight)
    has_rows = (left.n_rows >= scorer.min_rows) & (right.n_rows >= scorer.min_rows)
    has_hessians = (on_left >= scorer.min_hessian) & (on_right >= scorer.min_hessian)
    curvatures = on_left + scorer.l2, on_right + scorer.l2
    return _Sides(real(left.sum), real(right.sum), *curvatures, has_rows & has_hessians)


@inlined
def _gap(sides: _Sides) -> float:
    """Return the left side's step less the right side's, times both curvatures."""
    return sides.left_sum * sides.right_curvature - sides.right_sum * sides.left_curvature


@inlined
def _free_merit(scorer: NewtonScorer, rules: FeatureRules, sides: _Sides, tag: int) -> int:
    """Return a split's merit if there were no bounds, constraints or penalties."""
    merit = _gap(sides) * _gap(sides) / (sides.left_curvature * sides.right_curvature)
    return float_bits(merit) if sides.are_large_enough else NO_GAIN  # It is not negative.


@inlined
def _true_merit(scorer: NewtonScorer, rules: FeatureRules, sides: _Sides, tag: int) -> int:
    """Return a split's merit, or NO_GAIN if it is not allowed."""
    a, b, gap = sides.left_curvature, sides.right_curvature, _gap(sides)
    left, right = _excess(scorer, sides.left_sum, a), _excess(scorer, sides.right_sum, b)
    merit = gap * gap / (a * b) - (a + b) * (left * left / a + right * right / b)
    n_left = np.int32(tag // TAG_BIN + 1 + (tag & TAG_MISSING_LEFT != 0))
    n_pairs = np.float64(n_left * (np.int32(rules.n_categories) - n_left))
    freedom = np.sqrt(n_pairs if n_pairs > 1 else 1.0) - 1.0
    merit -= (a + b) * (rules.noise * freedom)
    share_a_bound = ((left > 0) & (right > 0)) | ((left < 0) & (right < 0))
    is_reversed = (rules.sign * gap > 0) & (tag & TAG_MISSING_ALONE == 0)
    is_allowed = sides.are_large_enough & (not share_a_bound) & (not is_reversed)
    return ordered(merit) if is_allowed else NO_GAIN


@inlined
def _score_all(
    merit_of: Callable[[NewtonScorer, FeatureRules, _Sides, int], int],
    scorer: NewtonScorer,
    rules: FeatureRules,
    total: Stat,
    out: Candidates,
    n: int,
) -> int:
    """Write the merits of the first n candidates to `out.gains`, and return the highest."""
    top = NO_GAIN
    for i in range(n):
        merit = merit_of(scorer, rules, _sides_of(scorer, total, out, i), out.tags[i])
        out.gains[i], top = merit, max(top, merit)
    return top


@inlined
def _first_with(merit: int, out: Candidates, n: int) -> int:
    """Return the index of the candidate of the lowest tag among those that have this merit."""
    first = 2**62  # The tag and the index share a word, so that the loop runs on vectors.
    for i in range(n):
        first = min(first, out.tags[i] * MAX_CANDIDATES + i if out.gains[i] == merit else 2**62)
    return first % MAX_CANDIDATES


@stage
def best_newton(
    scorer: NewtonScorer, rules: FeatureRules, total: Stat, out: Candidates, n: int, to_beat: int
) -> Winner:
    """Return the best of one feature's n candidates, if its merit is above `to_beat`.

    Otherwise the result has some merit that is not. Among equal merits the lowest tag wins.
    """
    for i in range(PADDING):  # Pad to whole vectors with splits that have nothing on the left.
        store(out.stats, n + i, minus(total, total))
    n = (n + PADDING - 1) & -PADDING
    top = _score_all(_free_merit, scorer, rules, total, out, n)
    if top <= to_beat:
        return Winner(top, 0)
    index = _first_with(top, out, n)
    if _true_merit(scorer, rules, _sides_of(scorer, total, out, index), out.tags[index]) == top:
        return Winner(top, index)
    top = _score_all(_true_merit, scorer, rules, total, out, n)
    return Winner(top, _first_with(top, out, n) if top > to_beat else 0)


@inlined
def step_of(scorer: NewtonScorer, sum: int, hessians: int) -> float:
    """Return the best step within the node's bounds, for rows that have these sums."""
    return clamped(real(sum) / (real(hessians) + scorer.l2), scorer.lower, scorer.upper)


@inlined
def gain_of_merit(scorer: NewtonScorer, total: Moments, merit: float, noise_gain: float) -> float:
    """Return twice the decrease in loss that a node's split of this merit promises.

    The result is 0 unless it is above `noise_gain` times what rounding each row could explain.
    """
    sum, curvature = real(total.sum), real(total.weight) + scorer.l2
    both, excess = curvature + scorer.l2, _excess(scorer, sum, curvature)
    gain = merit / both - sum * sum * scorer.l2 / (both * curvature) + excess * excess / curvature
    step = (sum - excess) / curvature
    return gain if gain > noise_gain * total.n_rows * (1.0 + step * step) / curvature else 0.0
