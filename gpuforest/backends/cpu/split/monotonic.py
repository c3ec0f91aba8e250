"""Growing under monotonic constraints. CUDA twin: kernels/split/monotonic.cuh.

Each node has *bounds* on the values of its leaves. A cut on a constrained feature is allowed only
if its sides' means are in order and within the bounds, and the middle of those means then bounds
each child on one side. Other cuts pass the bounds on. model/monotonic.py later clips the leaves.

A missing value is neither above nor below a present one. So a split that has only missing values on
its right, and hence an infinite threshold, counts as one on a feature with no constraint.

A random split of a constrained feature has only its threshold by chance. Its missing values are
tried on the right, on the left and alone: on a random side, they could put the means out of order,
and the node would stay a leaf. Ties go to the first of those three.
"""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from gpuforest.backends.cpu.simd import load_words, minus, store_words
from gpuforest.backends.cpu.split.candidates import TAG_MISSING_ALONE, TAG_POSITION, Candidates
from gpuforest.backends.cpu.split.classes import Purity
from gpuforest.backends.cpu.split.criteria import by_target, class_shift, real, term_of
from gpuforest.backends.cpu.split.scoring import Choice, Scorer, improve, scorer_of
from gpuforest.backends.cpu.split.statistics import (
    Moments,
    RowSet,
    Scale,
    Stat,
    part_of,
    total_of,
    unpacked,
)
from gpuforest.backends.growth import Plan
from gpuforest.core.intrinsics import Pointer, as_int, nearest
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import InternalNode


class Constraints(NamedTuple):
    signs: Pointer[int]  # By feature.
    scorer: Scorer  # By the user's criterion, though two classes are summed as numbers.


class Bounds(Protocol):
    """Of a node that waits to be grown."""

    lower: float
    upper: float


Waiting = TypeVar("Waiting", bound=Bounds)


class Bounded(NamedTuple):
    """What scores the cuts of one node under constraints."""

    constraints: Constraints
    order: Pointer[int]  # The node's features, as drawn.
    lower: float
    upper: float


def constraints_of(plan: Plan) -> Constraints | None:
    return None if plan.rules.signs is None else Constraints(plan.rules.signs, scorer_of(plan))


@inlined
def _sign_of(of: Bounded, tag: int) -> int:
    """Return the constraint that the candidate with this tag must obey: 1, -1, or 0 for none."""
    return (
        0
        if tag & TAG_MISSING_ALONE
        else as_int(of.constraints.signs[of.order[tag // TAG_POSITION]])
    )


@inlined
def sign_of_internal_node(signs: Pointer[int], feature: int, internal_node: InternalNode) -> int:
    """Return the constraint that orders the children of a branch on this feature, or 0."""
    return as_int(signs[feature]) if internal_node.threshold < np.inf else 0


@inlined
def _are_in_order(lower: float, low: Moments, high: Moments, upper: float) -> bool:
    """Whether the means of two sides are, between bounds that are in the steps of their sums."""
    low_sum, low_weight = np.float64(low.sum), np.float64(low.weight)
    high_sum, high_weight = np.float64(high.sum), np.float64(high.weight)
    is_within = (low_sum >= lower * low_weight) & (high_sum <= upper * high_weight)
    return bool(is_within & (low_sum * high_weight <= high_sum * low_weight))


@inlined
def _strike_out(of: Bounded, scale: Scale, total: Stat, out: Candidates, n: int) -> None:
    """Leave no rows on the left of each candidate that is not allowed."""
    lower = (of.lower - scale.centre) * scale.unit * scale.sum_scale
    upper = (of.upper - scale.centre) * scale.unit * scale.sum_scale
    for i in range(n):
        sign, left = _sign_of(of, out.tags[i]), load_words(total, out.stats, i)
        if sign != 0:
            low = left if sign > 0 else minus(total, left)
            is_allowed = _are_in_order(lower, unpacked(low), unpacked(minus(total, low)), upper)
            out.stats[i * len(total)] *= as_int(is_allowed)  # Every kind starts with its rows.


@inlined
def _improve_sums(
    best: Choice, of: Bounded, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    """Candidates are looked at one by one only if a constrained one would win."""
    found = improve(best, of.constraints.scorer, scale, total, out, n)
    if (found.gain == best.gain and found.tag == best.tag) or not _sign_of(of, found.tag):
        return found
    _strike_out(of, scale, total, out, n)
    return improve(best, of.constraints.scorer, scale, total, out, n)


@inlined
def _purity(of: Bounded, side: Moments, scale: Scale, shift: int) -> int:
    """Of two classes, whose labels have been summed as -0.5 and 0.5."""
    term = term_of(of.constraints.scorer.criterion)
    second = nearest(0.5 * real(side.weight) + real(side.sum) / scale.sum_scale)
    second = min(max(second, 0), side.weight)
    return term(second >> shift) + term(side.weight - second >> shift)


@inlined
def _improve_classes(
    best: Choice, of: Bounded, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    _strike_out(of, scale, total, out, n)
    total = unpacked(total)  # It is never packed.
    shift = class_shift(total.weight)
    for i in range(n):
        left = load_words(total, out.stats, i)
        on_left = _purity(of, left, scale, shift)
        on_right = _purity(of, minus(total, left), scale, shift)
        store_words(out.stats, i, Purity(left.n_rows, on_left, left.weight, on_right))
    whole = Moments(total.n_rows, 0, total.weight, 0)
    return improve(best, of.constraints.scorer, scale, whole, out, n)


_improve = by_target(sums=_improve_sums, classes=_improve_classes)


@inner
def improve_within(
    best: Choice, of: Bounded, scale: Scale, total: Stat, out: Candidates, n: int
) -> Choice:
    """As `improve`, among the candidates that are allowed."""
    return _improve(of.constraints.scorer.criterion)(best, of, scale, total, out, n)


@inlined
def _mean_steps(kind: Stat, rows: RowSet, start: int, stop: int) -> float:
    total = unpacked(total_of(kind, part_of(rows, start, stop)))
    return np.float64(total.sum) / np.float64(total.weight)


@inlined
def bound_children(stack: Pointer[Waiting], place: int, sign: int, middle: float) -> None:
    """Of the node at that place, where its right child will be, with the left child above it."""
    right, left = stack[place], stack[place + 1]
    left.lower, left.upper = right.lower, right.upper
    if sign > 0:
        left.upper = right.lower = middle
    elif sign < 0:
        left.lower = right.upper = middle


@inner
def middle_of(kind: Stat, rows: RowSet, n_left: int) -> float:
    """Halfway between the means of the sides of a node whose rows have been partitioned."""
    steps = (_mean_steps(kind, rows, 0, n_left) + _mean_steps(kind, rows, n_left, rows.n)) * 0.5
    return rows.scale.centre + steps / rows.scale.sum_scale / rows.scale.unit
