"""A node's rows as vectors, and their sums by code: see Columns. Twin: kernels/columns.cuh."""

import numpy as np

from gpuforest.backends.cpu.coded_room import (
    ROWS_AT_ONCE,
    SUM_SCALE,
    UNIT,
    WEIGHT_SCALE,
    Coded,
    Columns,
)
from gpuforest.backends.cpu.float_vectors import add, add_to_four, clear, farthest, scaled
from gpuforest.backends.cpu.statistics import BY_COUNT, RowSet, power_of_two, room_for, weight_of
from gpuforest.core.constants import COLUMN_BITS, N_BINS, SMALL_NODE, SUM_BITS
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, prefetch
from gpuforest.core.jit import inlined, inner


@inlined
def _targets_of(of: Columns, rows: RowSet, i: int) -> Pointer[float]:
    """They follow the place that this points to, as columns follow the weight."""
    return at(of.targets, rows.entries[i].row * of.n_outputs)


@inner
def _make_vectors(of: Columns, rows: RowSet, start: int, n: int) -> None:
    weight_scale, unit, sum_scale = of.scales[WEIGHT_SCALE], of.scales[UNIT], of.scales[SUM_SCALE]
    for i in range(n):
        entry, vector = rows.entries[start + i], at(of.vectors, i * of.width)
        steps = max(np.rint(weight_of(rows.weights, entry) * weight_scale), 1.0)
        if of.n_columns == 1:
            vector[1] = np.rint(steps * ((entry.y - of.centre[1]) * unit) * sum_scale)
        elif of.n_outputs == 1 and of.n_columns == 2:
            vector[1], vector[2] = steps * (1.0 - entry.y), steps * entry.y
        elif of.is_for_classes:
            targets = _targets_of(of, rows, start + i)
            clear(vector, of.width)
            for k in range(1, 1 + of.n_outputs):
                vector[1 + as_int(targets[k])] = steps
        else:
            targets = _targets_of(of, rows, start + i)
            scaled(vector, targets, of.centre, of.is_column, of.width, unit, steps, sum_scale)
        for k in range(1, 1 if of.is_centred else 1 + of.n_outputs):  # A positive count stays so.
            vector[k] = max(vector[k], np.float64(_targets_of(of, rows, start + i)[k] > 0))
        vector[0] = steps


@inlined
def _reach(of: Columns, rows: RowSet) -> float:
    """How far a target lies from the centre, at most."""
    reach = 0.0
    for i in range(rows.n):
        if of.n_outputs == 1:
            own = abs(rows.entries[i].y - of.centre[1])
        else:
            prefetch(_targets_of(of, rows, i + 8), 1)
            own = farthest(_targets_of(of, rows, i), of.centre, of.is_column, of.width)
        reach = own if own > reach else reach
    return reach


@inlined
def _differ(of: Columns, rows: RowSet) -> bool:
    first = _targets_of(of, rows, 0)
    for i in range(1, rows.n):
        other = _targets_of(of, rows, rows.n - i)
        for k in range(1, 1 + of.n_outputs):
            if other[k] != first[k]:
                return True
    return False


@inner
def open_columns(coded: Coded[Columns], rows: RowSet, is_centred: bool) -> bool:
    """Scale a node, and if it is small, add it up. Returns whether its rows' targets differ."""
    of, n_draws, is_counted = coded.scorer, 0, rows.weights.by == BY_COUNT
    if of.n_outputs > 1 and not _differ(of, rows):
        return False
    if not of.is_for_classes:
        for k in range(1, 1 + of.n_outputs * is_centred):
            of.centre[k] = _targets_of(of, rows, 0)[k] if of.n_outputs > 1 else rows.entries[0].y
        of.scales[UNIT] = room_for(_reach(of, rows), 0)
        for i in range(rows.n):
            n_draws += rows.entries[i].count
    finer = rows.scale.weight_scale * 2.0 ** (COLUMN_BITS - SUM_BITS)
    of.scales[WEIGHT_SCALE] = 1.0 if is_counted else finer
    of.scales[SUM_SCALE] = power_of_two(COLUMN_BITS - bit_length(n_draws)) if is_counted else 1.0
    clear(of.total, of.width)
    if rows.n <= SMALL_NODE:
        _make_vectors(of, rows, 0, rows.n)
        for i in range(rows.n):
            add(of.total, at(of.vectors, i * of.width), of.width)
    return True


@inlined
def add_rows(of: Columns, codes: Pointer[int], n: int, hist: Pointer[float]) -> int:
    """The vectors that are at hand. Returns a bit for each of their codes, modulo 64."""
    occupied = 0
    for i in range(n):
        code = as_int(codes[i])
        add(at(hist, code * of.width), at(of.vectors, i * of.width), of.width)
        occupied |= 1 << (code & 63)
    return occupied


@inlined
def add_row(of: Columns, rows: RowSet, i: int, to: Pointer[float]) -> None:
    """Of a large node. Its vector is then the first."""
    _make_vectors(of, rows, i, 1)
    add(to, of.vectors, of.width)


@inner
def sum_batch(coded: Coded[Columns], rows: RowSet, n_features: int) -> None:
    """The histograms of a large node's batch of features, and its total if that is not known.

    Four features at a time take half as long, since their sums need not wait for each other.
    """
    of, stride, size = coded.scorer, coded.stride, N_BINS * coded.scorer.width
    for start in range(0, rows.n, ROWS_AT_ONCE):
        n, k = min(ROWS_AT_ONCE, rows.n - start), 0
        _make_vectors(of, rows, start, n)
        while k + 1 < n_features:
            codes, hist = at(coded.codes, k * stride + start), at(of.hists, k * size)
            for i in range(n):  # Features beyond the batch add to bins that are never read.
                a, b = as_int(codes[i]), N_BINS + as_int(codes[stride + i])
                c = (
                    2 * N_BINS + as_int(codes[2 * stride + i])
                    if k + 2 < n_features
                    else -1 - k * N_BINS
                )
                d = (
                    3 * N_BINS + as_int(codes[3 * stride + i])
                    if k + 3 < n_features
                    else -2 - k * N_BINS
                )
                add_to_four(hist, (a, b, c, d), at(of.vectors, i * of.width), of.width)
            k += 4
        if k < n_features:
            add_rows(of, at(coded.codes, k * stride + start), n, at(of.hists, k * size))
    for code in range(N_BINS if of.total[0] == 0 else 0):
        add(of.total, at(of.hists, code * of.width), of.width)
