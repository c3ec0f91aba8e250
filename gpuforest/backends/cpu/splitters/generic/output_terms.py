"""A node's rows as vectors, and their sums by code: see Columns. Twin:
kernels/splitters/generic/outputs.cuh."""

import numpy as np

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.simd import add, clear, farthest, largest, scaled
from gpuforest.backends.cpu.split.histogram import clear as clear_words
from gpuforest.backends.cpu.split.statistics import (
    BY_COUNT,
    RowSet,
    power_of_two,
    scale_for,
    weight_of,
)
from gpuforest.backends.cpu.splitters.generic.class_terms import (
    fill_vectors,
    find_columns,
    list_places,
)
from gpuforest.backends.cpu.splitters.generic.scratch import (
    HIST_STRIDE,
    ROWS_AT_ONCE,
    LocalBinSearch,
    OutputScorer,
    width_of,
)
from gpuforest.core.constants import COLUMN_BITS, SMALL_NODE, SUM_BITS
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, prefetch, word_at
from gpuforest.core.jit import inlined, inner

_AHEAD = 16  # Rows between a prefetch and its use; at most SPARE_ENTRIES.
_BLOCK_WORDS = 2**10  # Of a large node's rows at hand, which stay in the first-level cache.
_MOST_AT_ONCE = 6  # Features whose histograms stay in the cache together.


@inlined
def _targets_of(of: OutputScorer, rows: RowSet, i: int) -> Pointer[float]:
    """They follow the place that this points to, as columns follow the weight."""
    return at(of.targets, rows.entries[i].row * of.n_outputs)


@inlined
def n_listed_in(of: OutputScorer) -> int:
    return 0 if len(of.only_lanes) else of.shape[0].n_listed


@inlined
def _make_of_targets(of: OutputScorer, rows: RowSet, start: int, n: int) -> None:
    width, unit, sum_scale = width_of(of), of.shape[0].unit, of.shape[0].sum_scale
    for i in range(n):
        y, vector = rows.entries[start + i].y, at(of.vectors, i * width)
        steps, targets = of.steps[i], _targets_of(of, rows, start + i)
        if of.n_outputs > 1:
            prefetch(_targets_of(of, rows, start + i + _AHEAD), 1)
            scaled(vector, targets, of.centre, of.is_column, width, unit, steps, sum_scale)
        elif of.is_for_classes:
            vector[1], vector[2] = steps * (1.0 - y), steps * y
        else:
            vector[1] = np.rint(steps * ((y - of.centre[1]) * unit) * sum_scale)
        if not of.is_centred:  # A positive count stays so.
            for k in range(1, 1 + of.n_outputs):
                vector[k] = max(vector[k], np.float64(targets[k] > 0))
        vector[0] = steps


@inner
def make_vectors(of: OutputScorer, rows: RowSet, start: int, n: int) -> None:
    """Those of n rows, which are then the rows *at hand*."""
    weight_scale = of.shape[0].weight_scale
    for i in range(n):
        weight = weight_of(rows.weights, rows.entries[start + i])
        of.steps[i] = (
            weight if rows.weights.by == BY_COUNT else max(np.rint(weight * weight_scale), 1.0)
        )
    if n_listed_in(of):
        list_places(of, at(rows.entries, start), n)
    elif of.labels.n_words:
        fill_vectors(of, at(rows.entries, start), n)
    else:
        _make_of_targets(of, rows, start, n)


@inlined
def _reach(of: OutputScorer, rows: RowSet) -> float:
    """How far a target lies from the centre, at most."""
    reach, most, width = 0.0, simd.spread(0.0), width_of(of)
    if of.n_outputs == 1:
        for i in range(rows.n):
            own = abs(rows.entries[i].y - of.centre[1])
            reach = own if own > reach else reach
    else:
        for i in range(rows.n):
            prefetch(_targets_of(of, rows, i + _AHEAD), 1)
            most = farthest(most, _targets_of(of, rows, i), of.centre, of.is_column, width)
    return max(reach, largest(most))


@inlined
def _differ(of: OutputScorer, rows: RowSet) -> bool:
    first = _targets_of(of, rows, 0)
    for i in range(1, rows.n):
        other = _targets_of(of, rows, rows.n - i)
        for k in range(1, 1 + of.n_outputs):
            if other[k] != first[k]:
                return True
    return False


@inner
def open_columns(coded: LocalBinSearch[OutputScorer], rows: RowSet, is_centred: bool) -> bool:
    """Scale a node, and if it is small, make its vectors. Returns whether its targets differ."""
    of, n_draws, is_counted = coded.scorer, 0, rows.weights.by == BY_COUNT
    if not (
        find_columns(of, rows) if of.labels.n_words else of.n_outputs == 1 or _differ(of, rows)
    ):
        return False
    shape = of.shape[0]
    if not of.is_for_classes:
        if is_centred:
            for k in range(1, 1 + of.n_outputs):
                of.centre[k] = (
                    _targets_of(of, rows, 0)[k] if of.n_outputs > 1 else rows.entries[0].y
                )
        shape.unit = scale_for(_reach(of, rows), 0)
        for i in range(rows.n):
            n_draws += rows.entries[i].count
    finer = rows.scale.weight_scale * 2.0 ** (COLUMN_BITS - SUM_BITS)
    shape.weight_scale = 1.0 if is_counted else finer
    shape.sum_scale = power_of_two(COLUMN_BITS - bit_length(n_draws)) if is_counted else 1.0
    clear(of.total, width_of(of))
    if rows.n <= SMALL_NODE:
        make_vectors(of, rows, 0, rows.n)
    return True


@inlined
def add_row(of: OutputScorer, width: int, n_listed: int, i: int, to: Pointer[float]) -> None:
    """One at hand. The caller reads the shape once, since any store might have changed it."""
    if n_listed == 0:
        add(to, at(of.vectors, i * width), width)
        return
    steps = of.steps[i]
    to[0] += steps
    for k in range(1, n_listed):
        to[of.labels.listed[i * n_listed + k]] += steps


@inlined
def add_rows(of: OutputScorer, codes: Pointer[int], n: int, hist: Pointer[float]) -> int:
    """Those at hand. Returns a bit for each of their codes, modulo 64."""
    width, n_listed, occupied = width_of(of), n_listed_in(of), 0
    for start in range(0, n, 8):
        word = word_at(codes, start)  # Or each would wait for the place of the row before it.
        for i in range(start, min(start + 8, n)):
            add_row(of, width, n_listed, i, at(hist, (word & 0xFF) * width))
            occupied, word = occupied | 1 << (word & 63), word >> 8
    return occupied


@inlined
def _add_to_each(of: OutputScorer, n: int, hists: Pointer[float], n_hists: int) -> None:
    """Each row at hand has its codes in the bytes of a word."""
    words, word, width, n_listed = of.counts, of.counts[0], width_of(of), n_listed_in(of)
    for i in range(n):
        codes, word = word, words[i + 1]
        for k in range(n_hists):
            place = k * HIST_STRIDE + (codes & 0xFF)
            add_row(of, width, n_listed, i, at(hists, place * width))
            codes >>= 8


@inner
def sum_batch(coded: LocalBinSearch[OutputScorer], rows: RowSet, n_features: int) -> None:
    """The histograms of a large node's batch of features.

    A few features at a time take half as long, since their sums need not wait for each other.
    """
    of, width = coded.scorer, width_of(coded.scorer)
    n_at_once = n_features if n_features <= _MOST_AT_ONCE else 4
    n_block = min(ROWS_AT_ONCE, max(16, _BLOCK_WORDS // (n_listed_in(of) or width)))
    for start in range(0, rows.n, n_block):
        n = min(n_block, rows.n - start)
        make_vectors(of, rows, start, n)
        for first in range(0, n_features, n_at_once):
            n_hists = min(n_at_once, n_features - first)
            hists = at(of.hists, first * HIST_STRIDE * width)
            clear_words(of.counts, n)
            for k in range(n_hists):
                codes = at(coded.codes, (first + k) * coded.stride + start)
                for i in range(n):
                    of.counts[i] |= as_int(codes[i]) << 8 * k
            _add_to_each(of, n, hists, n_hists)
