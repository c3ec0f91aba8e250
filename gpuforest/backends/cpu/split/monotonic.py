"""Growing under monotonic constraints. CUDA twin: kernels/split/monotonic.cuh.

Each node has *bounds* on the values of its leaves. A split on a constrained feature is allowed only
if its sides' means are in order and within the bounds, and the middle of those means then bounds
each child on one side. Other splits pass the bounds on. model/monotonic.py later clips the leaves.

A missing value is neither above nor below a present one. So a split that has only missing values on
its right, and hence an infinite threshold, counts as one on a feature with no constraint.

In a random split of a constrained feature, only the threshold is random. Its missing values are
tried on the right, on the left and alone: on a random side, they could put the means out of order,
and the node would stay a leaf. Ties go to the first of those three.
"""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from gpuforest.backends.cpu.simd import load_words, minus, store_words
from gpuforest.backends.cpu.split.candidates import TAG_MISSING_ALONE, TAG_POSITION, Candidates
from gpuforest.backends.cpu.split.classes import Purity
from gpuforest.backends.cpu.split.criteria import Side, by_target, class_shift, real, term_of
from gpuforest.backends.cpu.split.scoring import Choice, Scorer, improve, scorer_of
from gpuforest.backends.cpu.split.statistics import (
    Moments,
    RowSet,
    Scale,
    Stat,
    slice_rows,
    total_of,
    unpacked,
)
from gpuforest.backends.growth import Plan
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, nearest
from gpuforest.core.jit import inlined, stage
from gpuforest.core.records import InternalNode


class Constraints(NamedTuple):
    """A fit's monotonic constraints, and what scores splits under them."""

    signs: Pointer[int]  # By feature: 1 if predictions must rise with it, -1 if fall, and else 0.
    scorer: Scorer  # It keeps a class criterion, although the two classes are summed as numbers.


class Bounds(Protocol):
    """The least and greatest value that the leaves under a pending node may have."""

    lower: float
    upper: float


Waiting = TypeVar("Waiting", bound=Bounds)


class Bounded(NamedTuple):
    """All that is needed to score one node's splits under constraints, its bounds included."""

    constraints: Constraints
    order: Pointer[int]  # The node's features, as drawn.
    lower: float
    upper: float


def constraints_of(plan: Plan) -> Constraints | None:
    """Return a plan's monotonic constraints for compiled code, or None if it has none."""
    return None if plan.rules.signs is None else Constraints(plan.rules.signs, scorer_of(plan))


@inlined
def _sign_of(bounded: Bounded, tag: int) -> int:
    """Return the monotonic constraint that a candidate split must obey: 1, -1, or 0 for none.

    The candidate's `tag` encodes its feature's index in the node's order of features, and whether
    only missing values go right, in which case no constraint applies.
    """
    return (
        0
        if tag & TAG_MISSING_ALONE
        else as_int(bounded.constraints.signs[bounded.order[tag // TAG_POSITION]])
    )


@inlined
def sign_of_internal_node(signs: Pointer[int], feature: int, internal_node: InternalNode) -> int:
    """Return the constraint that orders the children of a split on this feature: 1, -1 or 0.

    It is 0 if the threshold is infinite, since such a split only sets missing values apart.
    """
    return as_int(signs[feature]) if internal_node.threshold < np.inf else 0


@inlined
def are_in_order(lower: float, low: Moments | Side, high: Moments | Side, upper: float) -> bool:
    """Return whether lower <= the mean of `low` <= the mean of `high` <= upper.

    The bounds must be in the same fixed-point scale as the sums.
    """
    low_sum, low_weight = np.float64(low.sum), np.float64(low.weight)
    high_sum, high_weight = np.float64(high.sum), np.float64(high.weight)
    is_within = (low_sum >= lower * low_weight) & (high_sum <= upper * high_weight)
    return bool(is_within & (low_sum * high_weight <= high_sum * low_weight))


@inlined
def _strike_out(bounded: Bounded, scale: Scale, total: Stat, out: Candidates, n: int) -> None:
    """Disqualify each of the first n candidates whose sides' means break its feature's monotonic
    constraint, or the node's bounds on leaf values. Those of unconstrained features all pass.

    Its count of rows on the left is set to zero, so that scoring rejects it.
    """
    lower = (bounded.lower - scale.centre) * scale.unit * scale.sum_scale
    upper = (bounded.upper - scale.centre) * scale.unit * scale.sum_scale
    for i in range(n):
        sign, left = _sign_of(bounded, out.tags[i]), load_words(total, out.stats, i)
        if sign != 0:
            low = left if sign > 0 else minus(total, left)
            is_allowed = are_in_order(lower, unpacked(low), unpacked(minus(total, low)), upper)
            out.stats[i * len(total)] *= as_int(is_allowed)  # Every kind starts with its rows.


@inlined
def _improve_sums(
    best: Choice, bounded: Bounded, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    """Return the best of `best` and those of the n candidates in `out` that monotonic constraints
    allow, under a regression criterion.

    The candidates are first scored as if there were no constraints. They are checked one by one
    only if the winner is on a constrained feature.
    """
    found = improve(best, bounded.constraints.scorer, scale, total, out, n)
    if (found.gain == best.gain and found.tag == best.tag) or not _sign_of(bounded, found.tag):
        return found
    _strike_out(bounded, scale, total, out, n)
    return improve(best, bounded.constraints.scorer, scale, total, out, n)


@inlined
def _purity(criterion: Token, side: Moments, scale: Scale, shift: int) -> int:
    """Return the purity of one side of a split of two classes: the sum of the criterion's term,
    such as the square, of each class's weight less its `shift` low bits.

    The labels 0 and 1 were summed as numbers, so their uncentred sum is the second class's weight.
    """
    term, of_offsets = term_of(criterion), real(side.sum) / (scale.sum_scale * scale.unit)
    second = nearest(scale.centre * real(side.weight) + of_offsets)
    second = min(max(second, 0), side.weight)
    return term(second >> shift) + term(side.weight - second >> shift)


@inlined
def as_purities(criterion: Token, scale: Scale, total: Stat, out: Candidates, n: int) -> Moments:
    """Rewrite the sums of the first n candidates in `out` as a `Purity` each, which a class
    criterion can score. Return the node's `total` in the form that goes with those.

    The sums are of the labels of two classes, taken as numbers.
    """
    total = unpacked(total)  # It is never packed.
    shift = class_shift(total.weight)
    for i in range(n):
        left = load_words(total, out.stats, i)
        on_left = _purity(criterion, left, scale, shift)
        on_right = _purity(criterion, minus(total, left), scale, shift)
        store_words(out.stats, i, Purity(left.n_rows, on_left, left.weight, on_right))
    return Moments(total.n_rows, 0, total.weight, 0)


@inlined
def _improve_classes(
    best: Choice, bounded: Bounded, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    """Return the best of `best` and those of the n candidates in `out` that monotonic constraints
    allow, for two classes whose labels were summed as numbers."""
    _strike_out(bounded, scale, total, out, n)
    scorer = bounded.constraints.scorer
    return improve(best, scorer, scale, as_purities(scorer.criterion, scale, total, out, n), out, n)


_improve = by_target(sums=_improve_sums, classes=_improve_classes)


@stage
def improve_within(
    best: Choice, bounded: Bounded, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    """Score the first n candidates in `out`, and return the best of `best` and those allowed.

    A candidate on a constrained feature is allowed if its sides' means are in order, and within the
    node's bounds. The candidates' statistics may be overwritten.
    """
    return _improve(bounded.constraints.scorer.criterion)(best, bounded, scale, total, out, n)


@inlined
def _scaled_mean(kind: Stat, rows: RowSet, start: int, stop: int) -> float:
    """Return the weighted mean target of the rows from `start` to `stop`, in fixed-point scale."""
    total = unpacked(total_of(kind, slice_rows(rows, start, stop)))
    return np.float64(total.sum) / np.float64(total.weight)


@inlined
def bound_children(stack: Pointer[Waiting], stack_index: int, sign: int, middle: float) -> None:
    """Set the lower and upper bounds on leaf values, which monotonic constraints need, for both
    children of the node at `stack_index`, which has just been split.

    The right child takes the node's index on the stack, and the left child the next. Both inherit
    its bounds. If the split's constraint, `sign`, is not 0, `middle` becomes the bound between
    them.
    """
    right, left = stack[stack_index], stack[stack_index + 1]
    left.lower, left.upper = right.lower, right.upper
    if sign > 0:
        left.upper = right.lower = middle
    elif sign < 0:
        left.lower = right.upper = middle


@stage
def middle_of(kind: Stat, rows: RowSet, n_left: int) -> float:
    """Return the value halfway between the mean targets of a split's two sides.

    `rows` are the node's, already partitioned, so that the first `n_left` are on the left.
    """
    scaled = (_scaled_mean(kind, rows, 0, n_left) + _scaled_mean(kind, rows, n_left, rows.n)) * 0.5
    return rows.scale.centre + scaled / rows.scale.sum_scale / rows.scale.unit
