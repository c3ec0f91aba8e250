"""The histogram splitter: it searches a node with large.py or small.py, according to the node's
size, and applies the best split."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import Bins, TableView, bins_for, value_at
from gpuforest.backends.cpu.split import ranks, subtraction
from gpuforest.backends.cpu.split.node_search import search_features
from gpuforest.backends.cpu.split.partition import (
    SPARE_ENTRIES,
    Boundary,
    Cursor,
    Route,
    goes_left,
    move_rows,
    route_of,
    write_internal_node,
)
from gpuforest.backends.cpu.split.scoring import NO_CHOICE
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace, may_split
from gpuforest.backends.cpu.splitters.histogram import large, small
from gpuforest.backends.cpu.splitters.histogram.categorical import apply_if_categorical
from gpuforest.backends.cpu.splitters.histogram.scratch import HistogramSplitter
from gpuforest.core.constants import MISSING_BIN, N_BINS, SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at, if_present, pick, prefetch
from gpuforest.core.jit import inlined, stage
from gpuforest.core.records import Entry, InternalNode
from gpuforest.model.thresholds import threshold_between


class _RankReader(NamedTuple):
    """The state of a small node's partition. It tells each row's side from its local bin, and on
    the way finds the two rows between whose values the threshold lies."""

    route: Route
    by_id: Pointer[int]  # The local bin of each id, for the split's feature.
    ids: Pointer[int]  # The id of each of the node's rows.
    last_left: int  # The index of a row in the last bin on the left.
    following: int  # The nearest row on the right: (its bin - route.bin - 1) << 8 | its index.
    highest: int  # The highest bin seen, which is MISSING_BIN if a value is missing.


class _ColumnReader(NamedTuple):
    """The state of a large node's partition. It tells each row's side from a column of bins, and on
    the way marks the bins that have rows."""

    column: Bins
    entries: Pointer[Entry]
    is_left: Pointer[int]  # By bin: whether its rows go left.
    is_occupied: Pointer[int]  # By bin: whether a row has been seen in it.


@inlined
def open_tree(
    growth: Growth, work: Workspace[HistogramSplitter], _: Pointer[Entry], root: Pending
) -> None:
    """Prepare for a new tree: forget the ranks and constant features noted in small subtrees."""
    ranks.forget(work.splitter.subtree, growth.table.n_features)


@inlined
def _read_rank(reader: _RankReader, i: int) -> tuple[bool, _RankReader]:
    """Return whether row i of a small node goes left, and the reader updated with that row.

    The reader keeps a row in the last bin on the left, the nearest row on the right, and the
    highest bin seen. The first two later give the threshold, and the last tells whether a value is
    missing.
    """
    route, by_id, ids, last_left, following, highest = reader
    bin = as_int(by_id[ids[i]])
    last_left, highest = pick(bin == route.bin, i, last_left), max(highest, bin)
    distance = (bin - route.bin - 1) & 0xFFFF  # A bin on the left wraps round, and lies far off.
    following = min(following, distance << 8 | i)
    return goes_left(route, bin), _RankReader(route, by_id, ids, last_left, following, highest)


@inlined
def _read_column(reader: _ColumnReader, i: int) -> tuple[bool, _ColumnReader]:
    """Return whether row i of a large node goes left, and the reader. Mark its bin as occupied.

    Two lookups by bin are quicker than `goes_left` with a running min and max, with which trees of
    depth 8 on 300,000 rows take 1.18 times as long.
    """
    column, entries = reader.column, reader.entries
    prefetch(column.data, entries[i + SPARE_ENTRIES - 1].row * column.stride)
    bin = column.data[entries[i].row * column.stride]
    is_left = reader.is_left[bin] != 0
    reader.is_occupied[bin] = 1
    return is_left, reader


@stage
def _partition_small(
    table: TableView,
    subtree: ranks.Subtree,
    entries: Pointer[Entry],
    n_rows: int,
    start: int,
    depth: int,
    route: Route,
    to: Pointer[Entry],
) -> Boundary:
    """Copy a small node's rows to their sides in `to`, and move with them the ids by which the
    subtree knows them.

    Return the split's threshold, which lies between the two nearest values of the node's own rows,
    and whether any row lacks the feature.
    """
    feature = route.feature
    by_id = at(subtree.local_bins, subtree.feature_states[feature].slot * subtree.stride)
    ids = ranks.ids_at(subtree, start, depth)
    to_ids = ranks.ids_at(subtree, start, depth + 1)
    reader, cursor = _RankReader(route, by_id, ids, 0, 2**32, 0), Cursor(0, route.n_left)
    _, seen = move_rows(_read_rank, reader, n_rows, entries, to, cursor, ids, to_ids)
    left_max, right_min = value_at(table.matrix, entries[seen.last_left].row, feature), np.nan
    if route.bin + 1 + (seen.following >> 8) < MISSING_BIN:
        right_min = value_at(table.matrix, entries[seen.following & 0xFF].row, feature)
    return Boundary(threshold_between(left_max, right_min), seen.highest == MISSING_BIN)


@stage
def _move_by_column(
    column: Bins, rows: RowSet, route: Route, to: Pointer[Entry], by_bin: Pointer[int]
) -> Pointer[int]:
    """Move rows to their sides in `to`, according to one column of bins. Return an array, within
    the scratch `by_bin`, that tells for each bin whether it has a row."""
    reader = _ColumnReader(column, rows.entries, by_bin, at(by_bin, N_BINS))
    for bin in range(N_BINS):
        reader.is_left[bin], reader.is_occupied[bin] = bin <= route.bin, 0
    reader.is_left[MISSING_BIN] = route.missing_left
    cursor = Cursor(0, route.n_left)
    move_rows(_read_column, reader, rows.n, rows.entries, to, cursor, None, None)
    return reader.is_occupied


@inlined
def _partition_large(
    table: TableView, rows: RowSet, route: Route, to: Pointer[Entry], by_bin: Pointer[int]
) -> Boundary:
    """Copy a large node's rows to their sides in `to`, and return the split's threshold and whether
    any row lacks the feature.

    The threshold lies between the max of the last bin on the left and the min of the next bin that
    has a row. `by_bin` is scratch.
    """
    data, stride, feature_stride = bins_for(table, rows.n)
    column = Bins(at(data, route.feature * feature_stride), stride, 0)
    is_occupied, following = _move_by_column(column, rows, route, to, by_bin), route.bin + 1
    while following < MISSING_BIN and not is_occupied[following]:
        following += 1
    low, high = at(table.low, route.feature * N_BINS), at(table.high, route.feature * N_BINS)
    right_min = low[following] if following < MISSING_BIN else np.nan
    return Boundary(threshold_between(high[route.bin], right_min), is_occupied[MISSING_BIN] != 0)


@stage
def _boundary_of_values(
    table: TableView, rows: RowSet, route: Route, own_bins: Pointer[int]
) -> tuple[Boundary, int]:
    """Bin the split's feature between the node's own min and max into `own_bins`, as the search
    did.

    Return the split's `Boundary` and the number of rows that go left. The boundary is a threshold
    between the node's two nearest values, and whether any row lacks the feature.
    """
    large.rebin(table.matrix, rows, route.feature, own_bins)
    left_max, right_min, has_missing, n_left = -np.inf, np.nan, False, 0
    for i in range(rows.n):
        row = rows.entries[i].row
        value = value_at(table.matrix, row, route.feature)
        if goes_left(route, as_int(own_bins[row])):
            left_max, n_left = value if value > left_max else left_max, n_left + 1
        elif value == value and not value >= right_min:
            right_min = value
        has_missing |= value != value
    return Boundary(threshold_between(left_max, right_min), has_missing), n_left


@inlined
def _pass_histograms_down(
    growth: Growth, work: Workspace[HistogramSplitter], node: Node, to: Pointer[Entry], n_left: int
) -> bool:
    """Put the histograms of a node's children into the cache if that pays, and return whether it
    did. The node's rows must have been moved to `to`.

    It pays if the fit has a cache, and the larger child is a large node that may be split.
    """
    rows, cache = node.rows, work.splitter.kept
    n_larger = max(n_left, rows.n - n_left)
    pays = (
        cache.n_slots > 0 and n_larger > SMALL_NODE and may_split(growth, n_larger, node.depth + 1)
    )
    if pays:
        moved = RowSet(to, rows.n, rows.weights, rows.scale)
        subtraction.pass_down(
            growth.kind, growth.table, moved, n_left, work.block, cache, node.stack_index
        )
    return pays


@inlined
def _never(*_: object) -> bool:
    """Return False, since no split is categorical in a fit that has no such feature."""
    return False


@inlined
def split_node(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    node: Node,
    to: Pointer[Entry],
    internal_node: InternalNode,
    stack: Pointer[Pending],
) -> int:
    """Find a node's best split, move its rows and write it into the tree. Return the number of
    rows that go left, or 0 if there is no split."""
    table, rows = growth.table, node.rows
    if rows.n <= SMALL_NODE:
        opened = small.open_node(growth, work, node)
        best = search_features(small.search_batch, growth, work, node, opened, NO_CHOICE)
    else:
        bins = large.open_node(growth, work, node)
        best = search_features(large.search_batch, growth, work, node, bins, NO_CHOICE)
    route = route_of(best, node.order)
    if route.n_left == 0:
        return 0
    subtree, apply = (
        work.splitter.subtree,
        if_present(work.categorical, apply_if_categorical, _never),
    )
    if not apply(work.categorical, table, subtree, node, route, to, internal_node):
        if rows.n <= SMALL_NODE:
            boundary = _partition_small(
                table, subtree, rows.entries, rows.n, node.start, node.depth, route, to
            )
        elif route.is_rebinned:
            boundary, n_left = _boundary_of_values(table, rows, route, work.own_bins)
            if n_left != route.n_left:  # X has changed since the search, and a side would overflow.
                return 0
            _move_by_column(Bins(work.own_bins, 1, 0), rows, route, to, work.splitter.by_bin)
        else:
            boundary = _partition_large(table, rows, route, to, work.splitter.by_bin)
        write_internal_node(internal_node, route, boundary, rows.n)
    stack[node.stack_index].has_cached_histograms = _pass_histograms_down(
        growth, work, node, to, route.n_left
    )
    return route.n_left
