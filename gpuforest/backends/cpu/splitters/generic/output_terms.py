"""Turning a node's rows into vectors of their weight and outputs, and summing those by local bin.

`OutputScorer` describes the vectors. CUDA twin: kernels/splitters/generic/outputs.cuh.
"""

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
    lay_out_vectors,
    list_nonzero_indexes,
)
from gpuforest.backends.cpu.splitters.generic.scratch import (
    HIST_STRIDE,
    ROWS_AT_ONCE,
    LocalBinSearch,
    OutputScorer,
    width_of,
)
from gpuforest.core.constants import OUTPUT_SUM_BITS, SMALL_NODE, SUM_BITS
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, prefetch, word_at
from gpuforest.core.jit import inlined, inner

_AHEAD = 16  # Rows between a prefetch and its use; at most SPARE_ENTRIES.
# The size of the vectors that a large node makes at a time, so that they stay in the first-level
# cache.
_BLOCK_WORDS = 2**10
_MOST_AT_ONCE = 6  # The most features whose histograms stay in the cache together.


@inlined
def _targets_of(state: OutputScorer, rows: RowSet, i: int) -> Pointer[float]:
    """Return a pointer p to the targets of row i, such that p[1] is its first output. The targets
    thus line up with a vector, whose element 0 is the weight."""
    return at(state.targets, rows.entries[i].row * state.n_outputs)


@inlined
def n_listed_in(state: OutputScorer) -> int:
    """Return how many indexes each row of the current node lists, or 0 if rows have vectors.

    A row's vector is its weight and its term of each sum. With many classes that is mostly zeros,
    and the row lists the indexes of the nonzero elements instead.
    """
    return 0 if len(state.fixed_width) else state.shape[0].n_listed


@inlined
def _make_of_targets(state: OutputScorer, rows: RowSet, start: int, n: int) -> None:
    """Write a vector for each of the n rows from `start` to `state.vectors`: the row's weight, and
    then its weighted targets in fixed point.

    This serves regression. The weights must be in `state.row_weights`.
    """
    width, unit, sum_scale = width_of(state), state.shape[0].unit, state.shape[0].sum_scale
    for i in range(n):
        vector, targets = at(state.vectors, i * width), _targets_of(state, rows, start + i)
        row_weight = state.row_weights[i]
        prefetch(_targets_of(state, rows, start + i + _AHEAD), 1)
        scaled(vector, targets, state.centre, state.is_sum, width, unit, row_weight, sum_scale)
        if not state.is_centred:  # A positive Poisson count must not round to zero.
            for k in range(1, 1 + state.n_outputs):
                vector[k] = max(vector[k], np.float64(targets[k] > 0))
        vector[0] = row_weight


@inner
def make_vectors(state: OutputScorer, rows: RowSet, start: int, n: int) -> None:
    """Compute the whole-number weights and the vectors of the n rows from `start`, and keep them in
    `state` for the sums that follow.

    A row's vector is its weight, followed by its term of the sum of each output or class. Where
    vectors would be mostly zeros, the indexes of their nonzero elements are listed instead.
    """
    weight_scale = state.shape[0].weight_scale
    for i in range(n):
        weight = weight_of(rows.weights, rows.entries[start + i])
        state.row_weights[i] = (
            weight if rows.weights.by == BY_COUNT else max(np.rint(weight * weight_scale), 1.0)
        )
    if n_listed_in(state):
        list_nonzero_indexes(state, at(rows.entries, start), n)
    elif state.labels.n_words:
        fill_vectors(state, at(rows.entries, start), n)
    else:
        _make_of_targets(state, rows, start, n)


@inlined
def _greatest_distance(state: OutputScorer, rows: RowSet) -> float:
    """Return the greatest distance of any target of these rows from its output's centre."""
    most, width = simd.spread(0.0), width_of(state)
    for i in range(rows.n):
        prefetch(_targets_of(state, rows, i + _AHEAD), 1)
        most = farthest(most, _targets_of(state, rows, i), state.centre, state.is_sum, width)
    return largest(most)


@inlined
def _targets_differ(state: OutputScorer, rows: RowSet) -> bool:
    """Return whether any two of these rows differ in any output."""
    first = _targets_of(state, rows, 0)
    for i in range(1, rows.n):
        other = _targets_of(state, rows, rows.n - i)
        for k in range(1, 1 + state.n_outputs):
            if other[k] != first[k]:
                return True
    return False


@inner
def open_outputs(bin_search: LocalBinSearch[OutputScorer], rows: RowSet, is_centred: bool) -> bool:
    """Prepare the scorer for a node, and return whether the node is worth searching.

    Each row is to be summed as a vector of its weight and its term of each output or class. This
    chooses the vectors' fixed-point scale and layout, and in a small node makes them for all rows.

    Return False if the rows' targets are all equal, so that the node is a leaf.
    """
    state, n_draws, is_counted = bin_search.scorer, 0, rows.weights.by == BY_COUNT
    is_for_classes = state.labels.n_words > 0
    if not (lay_out_vectors(state, rows) if is_for_classes else _targets_differ(state, rows)):
        return False
    shape = state.shape[0]
    if not is_for_classes:
        if is_centred:
            for k in range(1, 1 + state.n_outputs):
                state.centre[k] = _targets_of(state, rows, 0)[k]
        shape.unit = scale_for(_greatest_distance(state, rows), 0)
        for i in range(rows.n):
            n_draws += rows.entries[i].count
    finer = rows.scale.weight_scale * 2.0 ** (OUTPUT_SUM_BITS - SUM_BITS)
    shape.weight_scale = 1.0 if is_counted else finer
    shape.sum_scale = power_of_two(OUTPUT_SUM_BITS - bit_length(n_draws)) if is_counted else 1.0
    clear(state.total, width_of(state))
    if rows.n <= SMALL_NODE:
        make_vectors(state, rows, 0, rows.n)
    return True


@inlined
def add_row(state: OutputScorer, width: int, n_listed: int, i: int, to: Pointer[float]) -> None:
    """Add one row's vector, its weight and its term of each sum, to the `width` floats at `to`.

    The row is the i-th of those that `make_vectors` last prepared. If `n_listed` is not 0, it has
    that many indexes in place of a vector, and adds its weight at each.

    The caller passes the node's `width` and `n_listed`. Read here, they would be loaded again for
    each row, since the compiler must assume that any store has changed them.
    """
    if n_listed == 0:
        add(to, at(state.vectors, i * width), width)
        return
    row_weight = state.row_weights[i]
    to[0] += row_weight
    for k in range(1, n_listed):
        to[state.labels.listed[i * n_listed + k]] += row_weight


@inlined
def add_rows(state: OutputScorer, local_bins: Pointer[int], n: int, hist: Pointer[float]) -> int:
    """Add the n rows that `make_vectors` last prepared to a histogram, each at its item of
    `local_bins`. Return a mask with a bit for each occupied bin, modulo 64.

    A bin holds a vector: the weight of its rows, and their sum for each output or class.
    """
    width, n_listed, occupied = width_of(state), n_listed_in(state), 0
    for start in range(0, n, 8):
        # Eight bins are loaded at once, or each load would wait for the store of the row before it.
        word = word_at(local_bins, start)
        for i in range(start, min(start + 8, n)):
            add_row(state, width, n_listed, i, at(hist, (word & 0xFF) * width))
            occupied, word = occupied | 1 << (word & 63), word >> 8
    return occupied


@inlined
def _add_to_each(state: OutputScorer, n: int, hists: Pointer[float], n_hists: int) -> None:
    """Add the n rows that `make_vectors` last prepared to `n_hists` consecutive histograms.

    A bin holds a vector of the weight and the output sums. Byte k of `state.counts[i]` is the bin
    of row i in the k-th histogram.
    """
    words, word, width, n_listed = (
        state.counts,
        state.counts[0],
        width_of(state),
        n_listed_in(state),
    )
    for i in range(n):
        local_bins, word = word, words[i + 1]
        for k in range(n_hists):
            offset = k * HIST_STRIDE + (local_bins & 0xFF)
            add_row(state, width, n_listed, i, at(hists, offset * width))
            local_bins >>= 8


@inner
def sum_batch(bin_search: LocalBinSearch[OutputScorer], rows: RowSet, n_features: int) -> None:
    """Sum a large node's weights and outputs into the scorer's histograms, for the first
    `n_features` features whose bins are in `bin_search.local_bins`.

    Each row is added to a few histograms at a time. That takes half as long as one at a time, since
    those sums need not wait for each other.
    """
    state, width = bin_search.scorer, width_of(bin_search.scorer)
    n_at_once = n_features if n_features <= _MOST_AT_ONCE else 4
    n_block = min(ROWS_AT_ONCE, max(16, _BLOCK_WORDS // (n_listed_in(state) or width)))
    for start in range(0, rows.n, n_block):
        n = min(n_block, rows.n - start)
        make_vectors(state, rows, start, n)
        for first in range(0, n_features, n_at_once):
            n_hists = min(n_at_once, n_features - first)
            hists = at(state.hists, first * HIST_STRIDE * width)
            clear_words(state.counts, n)
            for k in range(n_hists):
                local_bins = at(bin_search.local_bins, (first + k) * bin_search.stride + start)
                for i in range(n):
                    state.counts[i] |= as_int(local_bins[i]) << 8 * k
            _add_to_each(state, n, hists, n_hists)
