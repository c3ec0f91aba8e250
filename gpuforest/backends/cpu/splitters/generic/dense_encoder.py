"""The generic splitter's encoder for a dense table.

It gives each row of a node a one-byte local bin for a feature, and only splits between those are
tried. Ranks or the table's bins give every threshold, and two local bins give one random split.
search.py has an example.

CUDA twin: kernels/splitters/generic/encoders.cuh.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import Bins, TableView, value_at
from gpuforest.backends.cpu.split.partition import Route
from gpuforest.backends.cpu.split.random_thresholds import (
    RandomSplit,
    draw_split,
    feature_hash,
    shuffled_value,
)
from gpuforest.backends.cpu.split.ranks import (
    TINY_NODE,
    Subtree,
    assign_local_bins,
    enter,
    forget,
    ids_at,
)
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace
from gpuforest.backends.cpu.splitters.generic.encoding import (
    NONE_MISSING,
    NOT_SCORED,
    EncodedFeature,
    Located,
    move_by_best_bins,
    random_missing_bin,
)
from gpuforest.backends.cpu.splitters.generic.output_terms import sum_batch
from gpuforest.backends.cpu.splitters.generic.scratch import (
    DenseEncoder,
    GenericSplitter,
    LocalBinSearch,
    MedianScorer,
    OutputScorer,
)
from gpuforest.backends.cpu.splitters.histogram.large import rebin
from gpuforest.core.constants import MISSING_BIN, N_BINS, SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at, prefetch
from gpuforest.core.jit import by_class_of, inlined, inner
from gpuforest.core.records import Entry
from gpuforest.model.thresholds import threshold_between

# The rows whose bins are gathered for all features of a batch while they are in the cache.
_BLOCK = 64

_Work = Workspace[GenericSplitter[DenseEncoder]]


class DenseBatch(NamedTuple):
    """The n features from position `start` up to `stop`, all of which have been encoded."""

    n: int
    start: int
    stop: int


@inlined
def _value_in(table: TableView, node: Node, feature: int, is_categorical: bool, i: int) -> float:
    """Return the value of a node's i-th row for a random split: for a category, the shuffled."""
    row = node.rows.entries[i].row
    if is_categorical:
        bin = as_int(table.bins.data[row * table.bins.stride + feature])
        return shuffled_value(feature_hash(node.key, feature), bin)
    return value_at(table.matrix, row, feature)


@inner
def _random_split(table: TableView, node: Node, feature: int, is_categorical: bool) -> RandomSplit:
    """Return a feature's random split, drawn between its min and max in the node."""
    low, high = np.inf, -np.inf
    for i in range(node.rows.n):
        value = _value_in(table, node, feature, is_categorical, i)
        low, high = value if value < low else low, value if value > high else high
    return draw_split(node.key, feature, low, high)


@inlined
def _bin_at_random(
    table: TableView, bin_search: LocalBinSearch, node: Node, feature: int, local_bins: Pointer[int]
) -> None:
    """Draw a feature's random split, and write to `local_bins` 0 for each row that goes left of it,
    and 1 for each that goes right.

    Missing values take their drawn side, or MISSING_BIN if the feature has a monotonic constraint.
    """
    is_categorical = bin_search.is_categorical[feature] != 0
    threshold, missing_left = _random_split(table, node, feature, is_categorical)
    missing = random_missing_bin(as_int(bin_search.signs[feature]), as_int(missing_left))
    for i in range(node.rows.n):
        value = _value_in(table, node, feature, is_categorical, i)
        local_bins[i] = as_int(value > threshold) if value == value else missing


@inlined
def _bin_by_rank(
    table: TableView, subtree: Subtree, node: Node, feature: int, local_bins: Pointer[int]
) -> int:
    """Write to `local_bins`, for each row of a small node, a one-byte number that orders it exactly
    by a feature's value. Return a number that is above all of them but MISSING_BIN.

    The numbers are copied from those that the node's subtree keeps, which are made first if need
    be.
    """
    ids = ids_at(subtree, node.start, node.depth)
    known, start = subtree.feature_states[feature], node.start
    if start >= known.tiny_until and (node.rows.n <= TINY_NODE or start >= known.binned_until):
        assign_local_bins(table, subtree, node.rows, ids, start, feature)
    own = at(subtree.local_bins, known.slot * subtree.stride)
    for i in range(node.rows.n):
        local_bins[i] = own[ids[i]]
    return TINY_NODE if start < known.tiny_until else known.width


@inlined
def _rebin_if_single_bin(
    table: TableView, work: Workspace, rows: RowSet, feature: int, local_bins: Pointer[int]
) -> int:
    """Replace the rows' bins of a feature, in `local_bins`, by finer ones if they cannot split the
    rows. Either way, return a number that is above all bins but MISSING_BIN.

    That is done if all present values share one bin of the table, and it holds several distinct
    values. The new bins lie between the rows' own min and max.
    """
    if not table.n_inexact[feature]:
        return table.widths[feature]
    only = MISSING_BIN
    for i in range(rows.n):
        if local_bins[i] != only and local_bins[i] != MISSING_BIN:
            if only != MISSING_BIN:
                return table.widths[feature]
            only = as_int(local_bins[i])
    is_inexact = only != MISSING_BIN and table.is_inexact[feature * N_BINS + only] != 0
    if not (is_inexact and rebin(table.matrix, rows, feature, work.own_bins)):
        return table.widths[feature]
    for i in range(rows.n):
        local_bins[i] = work.own_bins[rows.entries[i].row]
    return MISSING_BIN


@inner
def _gather_bins(
    bins: Bins, rows: RowSet, features: Pointer[int], n: int, bin_search: LocalBinSearch
) -> None:
    """Copy the table's bins of n features, for these rows, into `bin_search.local_bins`. Those of
    the k-th feature start at `k * bin_search.stride`.

    It takes a block of rows at a time, so that their bins are fetched once for all the features.
    """
    for start in range(0, rows.n, _BLOCK):
        stop = min(start + _BLOCK, rows.n)
        for i in range(stop, min(stop + _BLOCK, rows.n)):
            prefetch(bins.data, rows.entries[i].row * bins.stride + features[0])
        for k in range(0, n, 2):
            other = min(k + 1, n - 1)
            first, second = at(bins.data, features[k]), at(bins.data, features[other])
            to_first = at(bin_search.local_bins, k * bin_search.stride)
            to_second = at(bin_search.local_bins, other * bin_search.stride)
            for i in range(start, stop):
                offset = rows.entries[i].row * bins.stride
                to_first[i], to_second[i] = first[offset], second[offset]


@inlined
def open_tree(growth: Growth, work: _Work, _: Pointer[Entry], root: Pending) -> None:
    """Prepare for a new tree: forget the ranks and constant features noted in small subtrees."""
    forget(work.splitter.encoder.subtree, growth.table.n_features)


@inlined
def open_node(growth: Growth, work: _Work, node: Node) -> None:
    """If a node is small and lies past the current small subtree, make it the root of a new one.

    Its rows then get ids, their indexes in it, by which the nodes below look up their values'
    ranks.
    """
    if node.rows.n <= SMALL_NODE:
        enter(growth.table, work.splitter.encoder.subtree, node.rows, node.start, node.depth)


@inlined
def _sum_nothing(bin_search: LocalBinSearch, rows: RowSet, n_features: int) -> None:
    """Do nothing, since the scorer for absolute error uses no histograms."""
    pass


_sum_batch = by_class_of({OutputScorer: sum_batch, MedianScorer: _sum_nothing})


@inlined
def open_batch(growth: Growth, work: _Work, node: Node, start: int, n_drawn: int) -> DenseBatch:
    """Give each of a node's rows a one-byte local bin for each of a batch of features, and return
    the batch. Splits are then tried between those bins.

    The batch begins at index `start` of the node's random order of features. It has as many of the
    first `n_drawn` as the scratch holds, or a single feature if `start` is past them. The k-th
    feature's bins go to row k of `bin_search.local_bins`, and `n_local_bins[k]` is 0 if it is known
    to be constant. A large node's histograms are summed too, if the scorer uses any.
    """
    bin_search, subtree, table = (
        work.splitter.bin_search,
        work.splitter.encoder.subtree,
        growth.table,
    )
    n, features = max(1, min(bin_search.n_together, n_drawn - start)), at(node.order, start)
    rows, bins, is_large = node.rows, table.bins, node.rows.n > SMALL_NODE
    if is_large and not bin_search.is_random:
        _gather_bins(bins, rows, features, n, bin_search)
    for k in range(n):
        feature, local_bins = as_int(features[k]), at(bin_search.local_bins, k * bin_search.stride)
        if not is_large and node.start < subtree.feature_states[feature].constant_until:
            bin_search.n_local_bins[k] = 0
        elif bin_search.is_random:
            _bin_at_random(table, bin_search, node, feature, local_bins)
            bin_search.n_local_bins[k] = 2
        elif is_large:
            bin_search.n_local_bins[k] = max(
                1, _rebin_if_single_bin(table, work, rows, feature, local_bins)
            )
        else:
            bin_search.n_local_bins[k] = max(
                1, _bin_by_rank(table, subtree, node, feature, local_bins)
            )
    if is_large:
        _sum_batch(bin_search.scorer)(bin_search, rows, n)
    return DenseBatch(n, start, start + n)


@inlined
def encode(
    growth: Growth, work: _Work, node: Node, batch: DenseBatch, k: int, _: int
) -> EncodedFeature:
    """Return the k-th feature of a batch, whose rows `open_batch` has binned already.

    The result has its number, its index in the node's order of features, and its slot: k, the row
    of the scratch that holds its bins, or NOT_SCORED if it is known to be constant.
    """
    position, slot = batch.start + k, k if work.splitter.bin_search.n_local_bins[k] else NOT_SCORED
    return EncodedFeature(as_int(node.order[position]), position, slot, True)


@inlined
def note_constant(encoder: DenseEncoder, node: Node, feature: int) -> None:
    """Remember that a feature is constant in a small node, so that its subtree skips it."""
    if node.rows.n <= SMALL_NODE:
        encoder.subtree.feature_states[feature].constant_until = node.start + node.rows.n


@inlined
def _extreme_in_bin(
    table: TableView,
    bin_search: LocalBinSearch,
    rows: RowSet,
    feature: int,
    local_bin: int,
    sign: int,
) -> float:
    """Return the max of a feature's values among the rows whose item of `bin_search.best_bins` is
    `local_bin`, or for a `sign` of -1 their min.

    If the bin holds only one distinct value, its first row settles that.
    """
    extreme = -np.inf
    for i in range(rows.n):
        if bin_search.best_bins[i] == local_bin:
            row = rows.entries[i].row
            if table.n_inexact[feature] < MISSING_BIN:  # Otherwise the table may have no bins.
                bin = feature * N_BINS + table.bins.data[row * table.bins.stride + feature]
                if not table.is_inexact[bin]:
                    return table.low[bin]
            extreme = max(extreme, sign * value_at(table.matrix, row, feature))
            if rows.n <= SMALL_NODE:
                break
    return sign * extreme


@inlined
def _next_and_highest(bins: Pointer[int], n: int, bin: int) -> tuple[int, int]:
    """Return the least of the first n `bins` that lies above `bin`, and the highest of them all.
    The first is at least MISSING_BIN if no present value lies above.

    It computes in bytes, so that a SIMD vector holds many.
    """
    step, highest = np.uint8(MISSING_BIN), np.uint8(0)
    for i in range(n):
        step, highest = min(step, np.uint8(bins[i] - bin - 1)), max(highest, np.uint8(bins[i]))
    return bin + 1 + as_int(step), as_int(highest)


@inlined
def locate(growth: Growth, work: _Work, node: Node, feature: int, last_left: int) -> Located:
    """Translate the winning split from local bins back into the feature's values.

    Local bins are the one-byte numbers that stood for the rows' values in the search, and
    `last_left` is the last on the left. Return the threshold, and the local bin of missing values
    or NONE_MISSING.
    """
    table, bin_search, rows = growth.table, work.splitter.bin_search, node.rows
    following, highest = _next_and_highest(bin_search.best_bins, rows.n, last_left)
    missing_bin = MISSING_BIN if highest == MISSING_BIN else NONE_MISSING
    if bin_search.is_random and table.has_missing[feature] and highest != MISSING_BIN:
        for i in range(rows.n):
            if np.isnan(value_at(table.matrix, rows.entries[i].row, feature)):
                missing_bin = as_int(bin_search.best_bins[i])
                break
    if following >= MISSING_BIN:  # Only missing values go right.
        threshold = np.inf
    elif bin_search.is_random:
        is_categorical = bin_search.is_categorical[feature] != 0
        threshold = _random_split(table, node, feature, is_categorical).threshold
    else:
        left_max = _extreme_in_bin(table, bin_search, rows, feature, last_left, 1)
        right_min = _extreme_in_bin(table, bin_search, rows, feature, following, -1)
        threshold = threshold_between(left_max, right_min)
    return Located(threshold, missing_bin)


@inlined
def move_node(work: _Work, node: Node, route: Route, to: Pointer[Entry]) -> None:
    """Copy a node's rows to their sides of the winning split, in `to`.

    In a small node, the ids by which its subtree knows the rows move with them.
    """
    bin_search, subtree = work.splitter.bin_search, work.splitter.encoder.subtree
    if node.rows.n <= SMALL_NODE:
        ids = ids_at(subtree, node.start, node.depth)
        move_by_best_bins(
            bin_search, node.rows, route, to, ids, ids_at(subtree, node.start, node.depth + 1)
        )
    else:
        move_by_best_bins(bin_search, node.rows, route, to, None, None)
