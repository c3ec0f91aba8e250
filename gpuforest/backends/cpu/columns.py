"""The best cut between codes, for a sum of errors over columns. Twin: kernels/columns.cuh."""

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils

from gpuforest.backends.cpu import chains
from gpuforest.backends.cpu.coded_room import LANES, NO_TRIAL, ROWS_AT_ONCE, Coded, Columns, Trial
from gpuforest.backends.cpu.criteria import Side, class_shift, gain_of, term_of
from gpuforest.backends.cpu.split import Scorer
from gpuforest.backends.cpu.statistics import (
    BY_COUNT,
    RowSet,
    Scale,
    power_of_two,
    room_for,
    weight_of,
)
from gpuforest.backends.cpu.vectors import broadcast
from gpuforest.core import criteria
from gpuforest.core.constants import COLUMN_BITS, MISSING_BIN, N_BINS, SMALL_NODE, SUM_BITS
from gpuforest.core.criteria import Token, by_criterion
from gpuforest.core.intrinsics import (
    F64,
    I32,
    Pointer,
    as_int,
    at,
    bit_length,
    bits_float,
    float_bits,
    operation,
    prefetch,
)
from gpuforest.core.jit import inlined, inner

_VECTOR = ir.VectorType(F64, LANES)
_UNIT, _WEIGHT_SCALE, _SUM_SCALE = range(3)


def _lanes_at(builder: IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.bitcast(pointer, _VECTOR.as_pointer()), [index])


@operation
def _add(builder: IRBuilder, to: Pointer[float], vector: Pointer[float], n_groups: int) -> None:
    with cgutils.for_range(builder, n_groups) as loop:
        slot, own = (_lanes_at(builder, pointer, loop.index) for pointer in (to, vector))
        builder.store(
            builder.fadd(builder.load(slot, align=8), builder.load(own, align=8)), slot, align=8
        )


@operation
def _squared_gaps(
    builder: IRBuilder,
    left: Pointer[float],
    total: Pointer[float],
    n_groups: int,
    w_left: float,
    w_right: float,
) -> float:
    """Each lane adds up its own columns in order; then (first + second) + (third + fourth)."""
    sums = cgutils.alloca_once_value(builder, _VECTOR(None))
    w_left, w_right = (broadcast(builder, weight, _VECTOR) for weight in (w_left, w_right))
    with cgutils.for_range(builder, n_groups) as loop:
        own, whole = (
            builder.load(_lanes_at(builder, p, loop.index), align=8) for p in (left, total)
        )
        gap = builder.fsub(
            builder.fmul(own, w_right), builder.fmul(builder.fsub(whole, own), w_left)
        )
        builder.store(builder.fadd(builder.load(sums), builder.fmul(gap, gap)), sums)
    a, b, c, d = (builder.extract_element(builder.load(sums), I32(i)) for i in range(LANES))
    return builder.fadd(builder.fadd(a, b), builder.fadd(c, d))


@inlined
def _squared_error(_: Token, of: Columns, w_left: float, w_right: float) -> float:
    """Of classes, that is their Gini impurity. The weight's own gap is zero."""
    return _squared_gaps(of.left, of.total, of.width >> 2, w_left, w_right) / (w_left * w_right)


@inlined
def _poisson(by: Token, of: Columns, w_left: float, w_right: float) -> float:
    gains, scale, gain = of.centre, Scale(0.0, 1.0, 1.0, 1.0, 1.0), 0.0  # It needs no centre.
    for c in range(1, 1 + of.n_columns):
        sides = Side(w_left, of.left[c], 0.0), Side(w_right, of.total[c] - of.left[c], 0.0)
        gains[c] = gain_of(by)(*sides, scale) * max(of.total[c], 1.0)
    for c in range(1, 1 + of.n_columns):
        gain += gains[c]
    return gain


@inlined
def _entropy(by: Token, of: Columns, w_left: float, w_right: float) -> float:
    term, shift, gain = term_of(by), class_shift(as_int(of.total[0])), 0.0
    for c in range(1, 1 + of.n_columns):
        gain += np.float64(
            term(as_int(of.left[c]) >> shift) + term(as_int(of.total[c] - of.left[c]) >> shift)
        )
    return gain - of.n_outputs * np.float64(
        term(as_int(w_left) >> shift) + term(as_int(w_right) >> shift)
    )


_gain = by_criterion(
    {criteria.SQUARED_ERROR: _squared_error, criteria.POISSON: _poisson, criteria.ENTROPY: _entropy}
)


@inner
def _make_vectors(of: Columns, rows: RowSet, is_centred: bool, start: int, n: int) -> None:
    unit, weight_scale, sum_scale = (
        of.scales[_UNIT],
        of.scales[_WEIGHT_SCALE],
        of.scales[_SUM_SCALE],
    )
    for i in range(n):
        entry, vector = rows.entries[start + i], at(of.vectors, i * of.width)
        prefetch(of.targets, rows.entries[start + i + 8].row * of.n_outputs)
        steps = vector[0] = max(np.rint(weight_of(rows.weights, entry) * weight_scale), 1.0)
        targets = at(of.targets, entry.row * of.n_outputs)
        for c in range(of.n_columns * of.is_for_classes):
            vector[1 + c] = 0.0
        for k in range(of.n_outputs * of.is_for_classes):
            vector[1 + as_int(targets[k])] = steps
        for k in range(0 if of.is_for_classes else of.n_outputs):
            target = targets[k] - of.centre[k] if is_centred else targets[k]
            vector[1 + k] = np.rint(steps * (target * unit) * sum_scale)


@inner
def open_columns(coded: Coded[Columns], rows: RowSet, is_centred: bool) -> bool:
    """Scale a node and add it up. Returns whether its rows' targets differ."""
    of, n_draws, reach, highest = coded.scorer, 0, 0, 0
    for k in range(of.n_outputs):
        of.centre[k] = of.targets[rows.entries[0].row * of.n_outputs + k]
    for i in range(rows.n):
        targets, n_draws = (
            at(of.targets, rows.entries[i].row * of.n_outputs),
            n_draws + rows.entries[i].count,
        )
        for k in range(of.n_outputs):  # As bits, so that the loop runs on vectors.
            reach = max(reach, float_bits(abs(targets[k] - of.centre[k])))
            highest = max(highest, float_bits(abs(targets[k])))
    is_counted = rows.weights.by == BY_COUNT
    of.scales[_UNIT] = room_for(bits_float(reach if is_centred else highest), 0)
    of.scales[_WEIGHT_SCALE] = (
        1.0 if is_counted else rows.scale.weight_scale * 2.0 ** (COLUMN_BITS - SUM_BITS)
    )
    of.scales[_SUM_SCALE] = power_of_two(COLUMN_BITS - bit_length(n_draws)) if is_counted else 1.0
    for c in range(of.width):
        of.total[c] = 0.0
    for start in range(0, rows.n if reach else 0, ROWS_AT_ONCE):
        n = min(ROWS_AT_ONCE, rows.n - start)
        _make_vectors(of, rows, is_centred, start, n)
        for i in range(n):
            _add(of.total, at(of.vectors, i * of.width), of.width >> 2)
    return reach != 0


@inner
def sum_batch(coded: Coded[Columns], rows: RowSet, is_centred: bool, n_features: int) -> None:
    """The histograms of a large node's batch of features."""
    of = coded.scorer
    for start in range(0, rows.n if rows.n > SMALL_NODE else 0, ROWS_AT_ONCE):
        n = min(ROWS_AT_ONCE, rows.n - start)
        _make_vectors(of, rows, is_centred, start, n)
        for k in range(n_features):
            codes, hist = (
                at(coded.codes, k * coded.stride + start),
                at(of.hists, k * N_BINS * of.width),
            )
            for i in range(n):
                _add(at(hist, codes[i] * of.width), at(of.vectors, i * of.width), of.width >> 2)
                of.counts[k * N_BINS + codes[i]] += 1


@inlined
def add_row(of: Columns, rows: RowSet, is_centred: bool, i: int, code: int) -> None:
    """To a large node's first histogram. `left` adds up such rows, and must start at zero."""
    _make_vectors(of, rows, is_centred, i, 1)
    _add(at(of.hists, code * of.width), of.vectors, of.width >> 2)
    _add(of.left, of.vectors, of.width >> 2)
    of.counts[code] += 1


@inlined
def add_rest(of: Columns, n_rows: int, code: int) -> None:
    """After `add_row`: the node's other rows, which share a code."""
    for c in range(of.width):
        of.hists[code * of.width + c] += of.total[c] - of.left[c]
    of.counts[code] += n_rows


@inlined
def _take(
    coded: Coded[Columns], items: Pointer[float], counts: Pointer[int], is_large: bool, code: int
) -> int:
    """Add a code's rows to the left side, and count them."""
    of, item, n = coded.scorer, coded.chains.first[code], 0
    while item:
        _add(of.left, at(items, (item - 1) * of.width), of.width >> 2)
        n, item = n + (counts[code] if is_large else 1), as_int(coded.chains.following[item - 1])
    return n


@inner
def best_columns_cut(coded: Coded[Columns], scorer: Scorer, rows: RowSet, k: int) -> Trial:
    """Of the batch's k-th feature. Its items are bins in a large node, and rows in a small one."""
    of, is_large, best = coded.scorer, rows.n > SMALL_NODE, NO_TRIAL
    items, counts = (
        at(of.hists, k * N_BINS * of.width) if is_large else of.vectors,
        at(of.counts, k * N_BINS),
    )
    for code in range(N_BINS if is_large else 0):
        if counts[code]:
            chains.link(coded.chains, code, code)
    n_codes = chains.link_rows(
        coded.chains, at(coded.codes, k * coded.stride), 0 if is_large else rows.n
    )
    min_weight, has_missing = (
        scorer.min_weight * of.scales[_WEIGHT_SCALE],
        coded.chains.first[MISSING_BIN] != 0,
    )
    for side in range(1 + has_missing):
        for c in range(of.width):
            of.left[c] = 0.0
        n_left = _take(coded, items, counts, is_large, MISSING_BIN) if side else 0
        for j in range(n_codes - (side or not has_missing)):
            code = coded.chains.codes[j]
            n_left += _take(coded, items, counts, is_large, code)
            w_left, w_right = of.left[0], of.total[0] - of.left[0]
            if (
                min(n_left, rows.n - n_left) >= scorer.min_rows
                and min(w_left, w_right) >= min_weight
            ):
                gain = _gain(scorer.criterion)(scorer.criterion, of, w_left, w_right)
                if gain > best.gain or (gain == best.gain and code < best.code):
                    best = Trial(gain, code, side, n_left)
    chains.unlink(coded.chains, n_codes)
    for code in range(N_BINS if is_large else 0):
        for c in range(of.width if counts[code] else 0):
            items[code * of.width + c] = 0.0
        counts[code] = 0
    return best
