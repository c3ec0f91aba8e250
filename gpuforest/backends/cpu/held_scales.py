"""Giving a node of the split finder its scale and total. CUDA twin: kernels/held_scales.cu.

A tree centres a node on its midrange. The finder reports scores, so it spends two more passes:
it centres on the mean and scales each sum by its actual size, which keeps a score exact to
about 1e-12 of the node's error even beside a far outlier.
"""

from collections.abc import Callable

import numpy as np

from gpuforest.backends.cpu.held_view import (
    WHOLE,
    HeldView,
    Span,
    moments_at,
    row_at,
    scale_of,
    span_at,
    weight_at,
)
from gpuforest.backends.cpu.matrix import ordered, unordered
from gpuforest.backends.cpu.simd import load_words, store_words
from gpuforest.backends.cpu.statistics import WIDE, Moments, deviance_bound, room_for
from gpuforest.backends.protocol import PASSES
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.constants import BOUNDS, ROUGH_TOTALS, SUM_BITS
from gpuforest.core.criteria import Statistic, Token, by_statistic
from gpuforest.core.intrinsics import bits_float, float_bits, pointers
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import Held


@inlined
def _open_weights(node: Held, is_weighted: bool) -> None:
    scale, n = node.scale, np.float64(node.stop - node.start)
    scale.weight_scale = room_for(n * bits_float(node.heaviest), SUM_BITS) if is_weighted else 1.0
    scale.sum_scale = scale.square_scale = 1.0 if is_weighted else room_for(n, SUM_BITS)


@inlined
def _refine_weights(node: Held, is_weighted: bool) -> float:
    """Spend all bits on the weights that there are. Returns a bound on their new total."""
    if not is_weighted:
        return np.float64(node.total.weight)
    weight = np.float64(node.total.weight) + 2.0 * node.total.count
    room = min(room_for(weight, SUM_BITS), 2.0**1023 / node.scale.weight_scale)
    node.scale.weight_scale *= room
    return weight * room


@inlined
def _open_sums(node: Held, is_weighted: bool, l2: float) -> None:
    low, high = unordered(node.low), unordered(node.high)
    centre = node.scale.centre = (low + high) * 0.5
    node.scale.unit = room_for(max(high - centre, centre - low), 0)
    _open_weights(node, is_weighted)


@inlined
def _refine_sums(node: Held, is_weighted: bool) -> None:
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
    scale.sum_scale = room_for(weight * np.sqrt(spread), SUM_BITS)
    scale.square_scale = room_for(weight * spread, SUM_BITS)


@inlined
def _open_deviance(node: Held, is_weighted: bool, l2: float) -> None:
    _open_weights(node, is_weighted)
    node.scale.unit = room_for(unordered(node.high), 0)
    node.scale.centre, node.scale.square_scale = 1.0 / node.scale.unit, 0.0


@inlined
def _refine_deviance(node: Held, is_weighted: bool) -> None:
    scale, total, low, high = node.scale, node.total, unordered(node.low), unordered(node.high)
    mean = total.sum / scale.sum_scale / total.weight
    most = (np.float64(total.sum) + 2.0 * total.count) / scale.sum_scale / total.weight
    centre = scale.centre = max(low if low == high else mean / scale.unit, 2.0**-1022)
    weight = _refine_weights(node, is_weighted)
    scale.sum_scale = room_for(weight * most, SUM_BITS)
    scale.square_scale = room_for(weight * deviance_bound(low, high, centre), SUM_BITS)


@inlined
def _open_gradients(node: Held, is_weighted: bool, l2: float) -> None:
    scale, n = node.scale, np.float64(node.stop - node.start)
    scale.centre, scale.unit = 0.0, room_for(max(-unordered(node.low), unordered(node.high)), 0)
    weight = max(n * bits_float(node.heaviest), l2 * 2.0**-300)  # Lest a gain overflow.
    scale.weight_scale = room_for(weight, SUM_BITS)
    scale.sum_scale = scale.square_scale = room_for(n, SUM_BITS)


_open = by_statistic(
    dict.fromkeys((Statistic.SUM, Statistic.SQUARES, Statistic.CLASSES), _open_sums)
    | {Statistic.DEVIANCE: _open_deviance, Statistic.GRADIENTS: _open_gradients}
)
_refine = by_statistic(
    dict.fromkeys(Statistic, _refine_sums) | {Statistic.DEVIANCE: _refine_deviance}
)


def _constant(value: int) -> Callable[[], int]:
    return inlined(lambda: value)


_passes = by_statistic({each: _constant(passes) for each, passes in PASSES.items()})


@inner
def _read(step: int, criterion: Token, held: HeldView, node: Held, piece: Span) -> Moments:
    """For BOUNDS, the four words are those of a HELD record, from `low` on."""
    if step == BOUNDS:
        low, high, lightest, heaviest = np.inf, -np.inf, 2**63 - 1, 0
        for place in range(piece.start, piece.stop):
            row = row_at(held, place)
            y, weight = held.y[row], float_bits(weight_at(held, row) + 0.0)
            low, high = y if y < low else low, y if y > high else high
            lightest, heaviest = min(lightest, weight), max(heaviest, weight)
        return Moments(ordered(low), ordered(high), lightest, heaviest)
    scale, sum, weight, square = scale_of(node.scale), 0, 0, 0
    for place in range(piece.start, piece.stop):
        own = moments_at(criterion, held, row_at(held, place), scale)
        sum, weight, square = sum + own.sum, weight + own.weight, square + own.square
    return Moments(piece.stop - piece.start, sum, weight, square)


@inner
def _take_in(
    step: int, criterion: Token, held: HeldView, node: Held, piece: Span, words: Moments
) -> None:
    """Add a piece's findings to its node's, and after the last piece draw the conclusion."""
    is_first, total = piece.start == node.start, node.total
    if step == BOUNDS:
        low, high, lightest, heaviest = words
        if not is_first:
            low, high = min(low, node.low), max(high, node.high)
            lightest, heaviest = min(lightest, node.lightest), max(heaviest, node.heaviest)
        node.low, node.high, node.lightest, node.heaviest = low, high, lightest, heaviest
    else:
        kept = 1 - is_first
        total.count, total.sum = kept * total.count + words.n_rows, kept * total.sum + words.sum
        total.weight = kept * total.weight + words.weight
        total.square = kept * total.square + words.square
    if piece.stop == node.stop and step == BOUNDS:
        _open(criterion)(node, held.is_weighted, held.l2)
    elif piece.stop == node.stop and step == ROUGH_TOTALS:
        _refine(criterion)(node, held.is_weighted)


@inner
def measure_whole(criterion: Token, held: HeldView, node: Held, span: Span) -> None:
    passes = _passes(criterion)() * (node.is_fresh != 0)
    while passes:
        step, passes = passes & -passes, passes & passes - 1
        _take_in(step, criterion, held, node, span, _read(step, criterion, held, node, span))


@compiled
def measure_pieces(
    criterion: Token,
    held: HeldView,
    nodes: Records,
    parts: Integers,
    step: int,
    pieces: Records,
    joins: bool,
) -> None:
    """Whole nodes have all their passes at the step BOUNDS. Pieces that are parts have one: read
    into `parts`, and once all are there, taken in by a call that `joins`."""
    held, found = pointers(held), pointers(parts)
    for i in range(len(pieces) if len(pieces) else len(nodes)):
        span = span_at(nodes, pieces, i)
        node = nodes[span.node]
        if span.part != WHOLE and joins:
            _take_in(step, criterion, held, node, span, load_words(WIDE, found, span.part))
        elif span.part != WHOLE:
            store_words(found, span.part, _read(step, criterion, held, node, span))
        elif step == BOUNDS and not joins:
            measure_whole(criterion, held, node, span)
