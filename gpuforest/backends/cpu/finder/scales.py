"""Giving a node of the split finder its fixed-point scale and its totals.

CUDA twin: kernels/finder/scales.cu.

A forest centres a node on its midrange. The finder reports scores, so it spends two more passes: it
centres on the mean and scales each sum by its actual size, which keeps a score exact to about 1e-12
of the node's error even beside a far outlier. PASSES says which of these a criterion needs:

    BOUNDS         finds the min and max of the targets and weights, which give a first scale
    ROUGH_TOTALS   sums the rows at that scale, which gives the mean and the final scale
    FINAL_TOTALS   sums the rows at the final scale
"""

from collections.abc import Callable

import numpy as np

from gpuforest.backends.cpu.data.matrix import ordered, unordered
from gpuforest.backends.cpu.finder.view import (
    WHOLE,
    PartitionRange,
    PartitionView,
    range_at,
    rows_of,
)
from gpuforest.backends.cpu.split.statistics import (
    WIDE,
    centre_and_unit,
    deviance_bound,
    extremes_of,
    scale_for,
    total_of,
    unpacked,
)
from gpuforest.backends.protocol import PASSES
from gpuforest.core.arrays import Records
from gpuforest.core.constants import BOUNDS, ROUGH_TOTALS, SUM_BITS
from gpuforest.core.criteria import Statistic, Token, by_statistic
from gpuforest.core.intrinsics import bits_float, pointers
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import PartitionNode


@inlined
def _open_weights(node: PartitionNode, is_weighted: bool) -> None:
    """Set provisional factors that turn a node's weights and sums into fixed point.

    They come from its row count and heaviest weight, so that no total can overflow.
    """
    scale, n = node.scale, np.float64(node.stop - node.start)
    scale.weight_scale = scale_for(n * bits_float(node.heaviest), SUM_BITS) if is_weighted else 1.0
    scale.sum_scale = scale.square_scale = 1.0 if is_weighted else scale_for(n, SUM_BITS)


@inlined
def _refine_weights(node: PartitionNode, is_weighted: bool) -> float:
    """Enlarge the weight scale so that the node's actual total weight fills SUM_BITS bits.

    Return a bound on the total weight at the new scale.
    """
    if not is_weighted:
        return np.float64(node.total.weight)
    weight = np.float64(node.total.weight) + 2.0 * node.total.count
    factor = min(scale_for(weight, SUM_BITS), 2.0**1023 / node.scale.weight_scale)
    node.scale.weight_scale *= factor
    return weight * factor


@inlined
def _open_sums(node: PartitionNode, is_weighted: bool, l2: float) -> None:
    """Set a node's provisional fixed-point scale from its least and greatest targets.

    Targets are centred halfway between those. `l2` is used only by `_open_gradients`, which shares
    this signature.
    """
    node.scale.centre, node.scale.unit = centre_and_unit(unordered(node.low), unordered(node.high))
    _open_weights(node, is_weighted)


@inlined
def _refine_sums(node: PartitionNode, is_weighted: bool) -> None:
    """Set a node's final fixed-point scale, from its totals at the provisional scale.

    Targets are centred on their mean, and the sums are sized by their spread.
    """
    scale, total, midrange = node.scale, node.total, node.scale.centre
    mean = total.sum / scale.sum_scale / total.weight
    # A round centre keeps the sums of round targets exact.
    scale.centre = midrange + np.rint(mean * 2.0**20) / 2.0**20 / scale.unit
    shift = (scale.centre - midrange) * scale.unit - mean
    rounding = 2.0**-40 + 4.0 * total.count / (total.weight * scale.square_scale)
    spread = (
        total.square / scale.square_scale / total.weight - mean * mean + shift * shift + rounding
    )
    weight = _refine_weights(node, is_weighted)
    scale.sum_scale = scale_for(weight * np.sqrt(spread), SUM_BITS)
    scale.square_scale = scale_for(weight * spread, SUM_BITS)


@inlined
def _open_deviance(node: PartitionNode, is_weighted: bool, l2: float) -> None:
    """Set a node's provisional fixed-point scale under the Poisson criterion.

    It serves one pass over the rows, which finds their mean. `l2` is used only by
    `_open_gradients`, which shares this signature.
    """
    _open_weights(node, is_weighted)
    node.scale.unit = scale_for(unordered(node.high), 0)
    node.scale.centre, node.scale.square_scale = 1.0 / node.scale.unit, 0.0


@inlined
def _refine_deviance(node: PartitionNode, is_weighted: bool) -> None:
    """Set a node's final fixed-point scale for Poisson, from its totals at the provisional scale.

    Deviances are taken from the mean.
    """
    scale, total, low, high = node.scale, node.total, unordered(node.low), unordered(node.high)
    mean = total.sum / scale.sum_scale / total.weight
    most = (np.float64(total.sum) + 2.0 * total.count) / scale.sum_scale / total.weight
    centre = scale.centre = max(low if low == high else mean / scale.unit, 2.0**-1022)
    weight = _refine_weights(node, is_weighted)
    scale.sum_scale = scale_for(weight * most, SUM_BITS)
    scale.square_scale = scale_for(weight * deviance_bound(low, high, centre), SUM_BITS)


@inlined
def _open_gradients(node: PartitionNode, is_weighted: bool, l2: float) -> None:
    """Set a node's fixed-point scale under the Newton criterion, for uncentred gradients.

    Unlike the scales of other criteria, it is not refined later.
    """
    scale, n = node.scale, np.float64(node.stop - node.start)
    scale.centre, scale.unit = 0.0, scale_for(max(-unordered(node.low), unordered(node.high)), 0)
    weight = max(n * bits_float(node.heaviest), l2 * 2.0**-300)  # Lest a gain overflow.
    scale.weight_scale = scale_for(weight, SUM_BITS)
    scale.sum_scale = scale.square_scale = scale_for(n, SUM_BITS)


_open = by_statistic(
    dict.fromkeys((Statistic.SUM, Statistic.SQUARES, Statistic.CLASSES), _open_sums)
    | {Statistic.DEVIANCE: _open_deviance, Statistic.GRADIENTS: _open_gradients}
)
_refine = by_statistic(
    dict.fromkeys(Statistic, _refine_sums) | {Statistic.DEVIANCE: _refine_deviance}
)


def _constant(value: int) -> Callable[[], int]:
    """Return a compiled function that returns this value."""
    return inlined(lambda: value)


_passes = by_statistic({each: _constant(passes) for each, passes in PASSES.items()})


@inner
def _measure(
    step: int,
    criterion: Token,
    view: PartitionView,
    node: PartitionNode,
    row_range: PartitionRange,
    found: PartitionNode,
) -> None:
    """Make one pass over a range of a node's rows, and write the result to the record `found`.

    If `step` is BOUNDS, that is the min and max of the targets and of the weights, as integers that
    sort as the floats do. Otherwise it is the rows' fixed-point totals at the node's current scale.
    """
    rows = rows_of(criterion, view, node, row_range.start, row_range.stop)
    if step == BOUNDS:
        low, high, lightest, heaviest = extremes_of(rows)
        found.low, found.high = ordered(low), ordered(high)
        found.lightest, found.heaviest = ordered(lightest), ordered(heaviest)
    else:
        total = found.total
        total.count, total.sum, total.weight, total.square = unpacked(total_of(WIDE, rows))


@inlined
def _join(step: int, node: PartitionNode, found: PartitionNode, is_first: bool) -> None:
    """Merge into a node's record what a pass `found` in one range of its rows.

    If `step` is BOUNDS, that is the min and max of the targets and of the weights, and otherwise
    the fixed-point totals. With `is_first`, it replaces what the record held.
    """
    total, own = node.total, found.total
    if step == BOUNDS:
        before = found if is_first else node
        node.low, node.high = min(before.low, found.low), max(before.high, found.high)
        node.lightest = min(before.lightest, found.lightest)
        node.heaviest = max(before.heaviest, found.heaviest)
    else:
        if is_first:
            total.count = total.sum = total.weight = total.square = 0
        total.count, total.sum = total.count + own.count, total.sum + own.sum
        total.weight, total.square = total.weight + own.weight, total.square + own.square


@inner
def _update_scale(step: int, criterion: Token, view: PartitionView, node: PartitionNode) -> None:
    """Set a node's fixed-point scale from what the pass `step` over its rows left in its record.

    After BOUNDS, which finds the min and max, it gets a first scale. After ROUGH_TOTALS, which sums
    the rows at that scale, it gets the final one. The last pass changes nothing.
    """
    if step == BOUNDS:
        _open(criterion)(node, view.is_weighted, view.l2)
    elif step == ROUGH_TOTALS:
        _refine(criterion)(node, view.is_weighted)


@inner
def _measure_whole(
    criterion: Token, view: PartitionView, node: PartitionNode, row_range: PartitionRange
) -> None:
    """Write a fixed-point scale and totals to a node's record, if it `needs_scale`.

    `row_range` covers all its rows. They are read up to three times, as the criterion needs: for
    their min and max, for their totals at a first scale, and for their totals at the final one.
    """
    passes = _passes(criterion)() if node.needs_scale else 0
    while passes:
        step, passes = passes & -passes, passes & passes - 1
        _measure(step, criterion, view, node, row_range, node)
        _update_scale(step, criterion, view, node)


@compiled
def measure_ranges(
    criterion: Token,
    view: PartitionView,
    nodes: Records,
    partials: Records,
    step: int,
    ranges: Records,
    joins: bool,
) -> None:
    """Write fixed-point scales and totals to the records of the nodes that need a scale.

    That takes up to three passes, of which `step` names one: BOUNDS for the min and max,
    ROUGH_TOTALS for sums at a first scale, and FINAL_TOTALS. `ranges` are the ranges of the nodes'
    rows to work on, or empty for all. One that covers its whole node gets all its passes at the
    step BOUNDS. Any other gets only this pass, whose result goes to a record in `partials`, and a
    last call with `joins` set combines those.
    """
    view = pointers(view)
    for i in range(len(ranges) if len(ranges) else len(nodes)):
        row_range = range_at(nodes, ranges, i)
        node = nodes[row_range.node]
        if row_range.partial_index == WHOLE:
            if step == BOUNDS and not joins:
                _measure_whole(criterion, view, node, row_range)
        elif joins:
            _join(step, node, partials[row_range.partial_index], row_range.start == node.start)
            if row_range.stop == node.stop:
                _update_scale(step, criterion, view, node)
        else:
            _measure(step, criterion, view, node, row_range, partials[row_range.partial_index])
