"""Turning a back end's fixed-point splits into the thresholds, scores and values that users get."""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.core.arrays import Features, Floats, Integers, Records
from gpuforest.core.constants import CLASS_BITS, LEAST_WEIGHT, MIN_RESOLVED_WEIGHT, MISSING_WIDE_BIN
from gpuforest.core.criteria import (
    FittedSplit,
    GainAndTotals,
    SplitOutcome,
    by_criterion,
    every_criterion,
)
from gpuforest.core.intrinsics import as_int, bit_length, bits_float
from gpuforest.core.jit import allocating, compiled, inlined
from gpuforest.core.records import PartitionNode, ScoredSplit, dtype_of
from gpuforest.finder.midpoints import midpoint
from gpuforest.finder.units import (
    SearchSettings,
    is_coarse,
    sides_of,
    summary_of,
    unscaled,
    whole_of,
)
from gpuforest.model.nodes import decrease_of, impurity_of

# As the gain of a SCORED_SPLIT, this marks a node that float64_scoring.py must score again.
NEEDS_FLOAT64 = np.inf
# Splits are scored to CLASS_BITS bits of a node's weight. If all classes but the heaviest have this
# fraction of the weight, the rounding is a thousandth of the node's error.
_NEARLY_PURE = 2.0 ** (11 - CLASS_BITS)
_ROUNDING = 2.0**-49  # The relative error of a few operations in float64.
_outcome = by_criterion({criterion: criterion.outcome for criterion in every_criterion()})


class BinLimits(NamedTuple):
    """The min and max of every bin: `low[i]` and `high[i]`, with i = first[feature] + bin."""

    low: Floats
    high: Floats
    first: Integers
    float_widths: Integers  # By feature: the bytes of the float type that it is compared in.


class Found(Protocol):
    """The record of a split as users see it: the fields of `Split`, in their order."""

    feature: int
    threshold: float
    left_max: float
    right_min: float
    score: float
    n_left: int
    n_right: int
    missing_left: bool
    gain: float  # -inf if the node has no split.
    weight_left: float
    weight_right: float
    value_left: float
    value_right: float


FOUND = dtype_of(Found)


@inlined
def _locate(
    bin_limits: BinLimits, node: PartitionNode, split: ScoredSplit, feature: int, out: Found
) -> None:
    """Write a split's feature, threshold, neighbouring values, row counts and missing side to
    `out`.

    If the node has no missing values, they are sent to the side with more rows.
    """
    first = bin_limits.first[feature]
    out.feature, out.left_max, out.right_min = feature, bin_limits.high[first + split.bin], np.nan
    if split.next_bin != MISSING_WIDE_BIN:
        out.right_min = bin_limits.low[first + split.next_bin]
    out.threshold = midpoint(out.left_max, out.right_min, bin_limits.float_widths[feature])
    out.n_left, out.n_right = split.count, node.stop - node.start - split.count
    out.missing_left = (
        out.n_left > out.n_right if split.missing_left < 0 else split.missing_left == 1
    )


@inlined
def _scored(
    settings: SearchSettings, node: PartitionNode, spread: float, gain: float, sum_scale: float
) -> SplitOutcome:
    """Return a split's score and gain in the user's units.

    `gain` is the back end's gain for the split, and `spread` is the node's scaled error.
    """
    scale, total = node.scale, node.total
    sums = np.float64(total.weight), total.sum / sum_scale, spread
    of = GainAndTotals(gain, *sums, settings.l2 * scale.weight_scale, scale.weight_scale, sum_scale)
    score, gain = _outcome(settings.criterion)(of)
    return SplitOutcome(unscaled(settings, score, scale), unscaled(settings, gain, scale))


@inlined
def _lightest_steps(node: PartitionNode) -> float:
    """Return the node's smallest row weight in fixed-point units, before rounding."""
    return bits_float(node.lightest) * node.scale.weight_scale


@inlined
def _is_faint(node: PartitionNode, sum: int, n_rows: int) -> bool:
    """Return whether a fixed-point sum of `n_rows` weighted Poisson targets is positive, but so
    small that the rounding of the weights to integers could distort it."""
    return 0 < sum < float(n_rows * MIN_RESOLVED_WEIGHT) * max(1.0, node.scale.sum_scale)


@inlined
def _needs_float64(
    settings: SearchSettings, node: PartitionNode, split: ScoredSplit, spread: float
) -> bool:
    """Return whether a split must be scored again in float64, because some rows' weights are too
    small for the node's fixed-point scale to resolve.

    `spread` is the node's squared error or deviance, at that scale.
    """
    if settings.has_hessians or not settings.is_weighted:
        # The back end marks such splits: see backends/cpu/finder/scored_splits.py.
        return split.gain == NEEDS_FLOAT64
    total, n_right = node.total, node.total.count - split.count
    if (
        split.weight < split.count * MIN_RESOLVED_WEIGHT
        or total.weight - split.weight < n_right * MIN_RESOLVED_WEIGHT
    ):
        return True
    if settings.is_for_classes or node.low == node.high or _lightest_steps(node) >= 2**20:
        return False
    if settings.is_deviance:
        if _is_faint(node, split.sum, split.count) or _is_faint(
            node, total.sum - split.sum, n_right
        ):
            return True
    elif settings.degree == 1 and _lightest_steps(node) < 16:  # A square root magnifies errors.
        spread *= 1e-6
    return is_coarse(total.count, spread)


@inlined
def _newton_gain(settings: SearchSettings, node: PartitionNode) -> float:
    """Return the gain of the node's Newton split, or 0 if its sides' values differ only by
    rounding.
    """
    (left, right), l2 = sides_of(node), settings.l2 * node.scale.weight_scale
    gap = left.sum * (right.weight + l2) - right.sum * (left.weight + l2)
    rounding = (right.weight + l2) * (left.square * _ROUNDING + left.n_rows)
    rounding += (left.weight + l2) * (right.square * _ROUNDING + right.n_rows)
    if left.weight + l2 > 0 and right.weight + l2 > 0:  # A hessian of zero is not rounded.
        rounding += float(left.n_rows) * abs(right.sum) + float(right.n_rows) * abs(left.sum)
    return node.split.gain if abs(gap) > rounding else 0.0


@inlined
def _penalty(settings: SearchSettings, node: PartitionNode, score: float) -> float:
    """Return about how much a Newton gain loses because l2 is added on both sides of the split.

    The estimate holds if the gain is small beside the score.
    """
    return abs(score) * (
        settings.l2 / (node.total.weight / node.scale.weight_scale + 2 * settings.l2)
    )


@compiled
def describe_best(
    settings_fields: tuple, bin_limits_fields: tuple, nodes: Records, out: Records
) -> bool:
    """Write the threshold, row counts, score, gain, weights and values of each node's best split to
    `out`, in the user's units. Return whether any node must be scored again in float64.

    That is so if its weights are too small for its fixed-point scale. Its split then gets the gain
    NEEDS_FLOAT64, and only the threshold and row counts in `out` can be trusted. A node without a
    split gets the gain -inf in `out`. For classes, `describe_classes` must be called next.

    The first two arguments are a `SearchSettings` and a `BinLimits` as plain tuples, which are
    quicker to pass.
    """
    settings, bin_limits, any_needs_float64 = (
        SearchSettings(*settings_fields),
        BinLimits(*bin_limits_fields),
        False,
    )
    for i in range(len(nodes)):
        node, found = nodes[i], out[i]
        found.gain, scale = -np.inf, node.scale
        if node.split.gain > -np.inf:
            _locate(bin_limits, node, node.split, as_int(node.feature), found)
            spread, (left, right) = (
                summary_of(settings, whole_of(node), scale).spread,
                sides_of(node),
            )
            gain = _newton_gain(settings, node) if settings.has_hessians else node.split.gain
            found.score, found.gain = _scored(settings, node, spread, gain, scale.sum_scale)
            if settings.l2 and abs(found.gain) < _ROUNDING * _penalty(settings, node, found.score):
                found.gain = 0.0
            found.weight_left = left.weight / scale.weight_scale
            found.weight_right = right.weight / scale.weight_scale
            found.value_left = summary_of(settings, left, scale).value
            found.value_right = summary_of(settings, right, scale).value
            if _needs_float64(settings, node, node.split, spread):
                node.split.gain, any_needs_float64 = NEEDS_FLOAT64, True
    return any_needs_float64


@allocating  # Numba's `max` of an array can allocate.
def describe_classes(
    settings_fields: tuple, class_weights: Integers, nodes: Records, out: Records, sides: Floats
) -> bool:
    """Write each split's score and gain to `out`, and its sides' class probabilities to `sides`.

    They come from `class_weights`, which are more precise than a back end's gain: `[i, 0]` has the
    weight of each class in node i, and `[i, 1]` that on its left. A weighted node that is nearly
    pure gets the gain NEEDS_FLOAT64, to be scored again in float64. Return whether there is any
    such node.
    """
    settings, any_needs_float64 = SearchSettings(*settings_fields), False
    impurity, decrease = impurity_of(settings.criterion), decrease_of(settings.criterion)
    for i in range(len(out)):
        found, n_steps, n_left = out[i], class_weights[i, 0].sum(), class_weights[i, 1].sum()
        if found.gain == -np.inf:
            continue
        fractions, gain, score = (n_left / n_steps, (n_steps - n_left) / n_steps), 0.0, 0.0
        if (
            settings.is_weighted
            and 0 < n_steps - class_weights[i, 0].max() < n_steps * _NEARLY_PURE
        ):
            nodes[i].split.gain, any_needs_float64 = NEEDS_FLOAT64, True
        for k in range(class_weights.shape[2]):
            whole, left = class_weights[i, 0, k], class_weights[i, 1, k]
            on_left, on_right = left / n_left, (whole - left) / (n_steps - n_left)
            sides[i, 0, k], sides[i, 1, k] = on_left, on_right
            gain += decrease(FittedSplit(*fractions, on_left, on_right, whole / n_steps, 0.0))
            score += found.weight_left * impurity(on_left) + found.weight_right * impurity(on_right)
        found.score, found.gain = score, max(gain, 0.0) * (found.weight_left + found.weight_right)
    return any_needs_float64


@compiled
def describe_all(
    settings: SearchSettings,
    bin_limits: BinLimits,
    nodes: Records,
    features: Features,
    splits: Records,
    out: Records,
) -> bool:
    """Write the threshold, row counts and score of each candidate split of `nodes[0]` to `out`.

    Return whether any of the candidates must be scored again in float64, because its rows' weights
    are too small for the node's fixed-point scale.
    """
    node: PartitionNode = nodes[0]
    any_needs_float64 = False
    spread, sum_scale = (
        summary_of(settings, whole_of(node), node.scale).spread,
        node.scale.sum_scale,
    )
    if settings.is_for_classes:
        sum_scale = 1.0 / (1 << max(0, bit_length(node.total.weight) - CLASS_BITS))
    for i in range(len(splits)):
        _locate(bin_limits, node, splits[i], as_int(features[splits[i].position]), out[i])
        score = _scored(settings, node, spread, splits[i].gain, sum_scale).score
        out[i].score = score if splits[i].gain > -np.inf else np.inf
        any_needs_float64 |= _needs_float64(settings, node, splits[i], spread)
    return any_needs_float64


@allocating
def float64_leaves(settings: SearchSettings, nodes: Records) -> Integers:
    """Return the indices of the nodes whose values must be computed in float64, since their weights
    or weighted Poisson targets are too small even for a fixed-point scale of their own.

    Each node's record must hold its own scale and totals.
    """
    indices, n = np.empty(len(nodes), np.int64), 0
    for i in range(len(nodes)):
        node: PartitionNode = nodes[i]
        is_faint = settings.is_deviance and _is_faint(node, node.total.sum, node.total.count)
        needs_float64 = is_faint and settings.is_weighted and _lightest_steps(node) < 2**20
        indices[n], n = i, n + (needs_float64 or 0 < bits_float(node.heaviest) < LEAST_WEIGHT)
    return indices[:n]


@compiled
def total_classes(class_weights: Integers, nodes: Records) -> None:
    """Set each node's total row count, and its total weight as the sum of its class weights."""
    for i in range(len(nodes)):
        node: PartitionNode = nodes[i]
        node.total.count, node.total.weight = node.stop - node.start, class_weights[i, 0].sum()
