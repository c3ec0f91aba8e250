"""The sparse splitter: it splits a node of any size as it would be split in a dense table.

For each feature, it finds the node's stored entries (stored_entries.py), gives them local bins
(local_bins.py) and sweeps them (candidates.py). Indicators may be scored from cached sums instead
(parent_sums.py).

A split moves only the rows that do not go the way of zero, by swapping them in place. So all rows
stay in one buffer, in no particular order.
"""

from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split import partition
from gpuforest.backends.cpu.split.candidates import TAG_MISSING_LEFT, TAG_POSITION
from gpuforest.backends.cpu.split.category_candidates import Categorical, is_categorical
from gpuforest.backends.cpu.split.node_search import better_split, search_features
from gpuforest.backends.cpu.split.partition import Boundary, Route
from gpuforest.backends.cpu.split.random_thresholds import make_categorical
from gpuforest.backends.cpu.split.scoring import NO_CHOICE, NO_GAIN, Choice
from gpuforest.backends.cpu.split.statistics import RowSet, Stat
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace
from gpuforest.backends.cpu.splitters.histogram.small import SCORE_AT
from gpuforest.backends.cpu.splitters.sparse.candidates import list_stored
from gpuforest.backends.cpu.splitters.sparse.categorical import (
    bin_by_side,
    bin_for_random_set,
    list_stored_categories,
)
from gpuforest.backends.cpu.splitters.sparse.local_bins import (
    StoredBinning,
    bin_for_best_split,
    bin_for_random_split,
    boundary_after,
)
from gpuforest.backends.cpu.splitters.sparse.parent_sums import (
    cache_sums_of,
    list_indicators,
    record_row_indexes,
)
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseSplitter
from gpuforest.backends.cpu.splitters.sparse.stored_entries import (
    INDEX_BITS,
    entry_number_of,
    gather,
    index_of,
    list_features,
    position_of,
    sort_words,
    window_at,
)
from gpuforest.core.intrinsics import Pointer, as_int, if_present
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import Entry, InternalNode


@inlined
def _bin_stored(
    growth: Growth,
    scratch: SparseSplitter,
    categorical: Categorical | None,
    node: Node,
    feature: int,
    n: int,
) -> StoredBinning:
    """Write to `scratch.local_bins` a one-byte bin for each of the n values that a sparse feature
    stores in the node, for a random split or for the best threshold as the fit asks.

    `gather` must have listed those values in the scratch. Return a summary, with the zeros' bin and
    the number of them that are not missing.
    """
    if growth.is_random:
        if categorical is not None and is_categorical(categorical, feature):
            return bin_for_random_set(growth.table, scratch, node, feature, n)
        return bin_for_random_split(growth.table, scratch, node, feature, n)
    return bin_for_best_split(growth.table, scratch, node, feature, n)


@inlined
def _is_constrained(node: Node, feature: int) -> bool:
    """Return whether the feature has a monotonic constraint, in a fit that has some."""
    return node.bounded.constraints.signs[feature] != 0


@inlined
def _is_never_constrained(node: Node, feature: int) -> bool:
    """Return False, since no feature has a monotonic constraint in a fit that has none."""
    return False


@inlined
def _list_feature(
    growth: Growth,
    work: Workspace[SparseSplitter],
    categorical: Categorical | None,
    node: Node,
    total: Stat,
    position: int,
    feature: int,
    n: int,
) -> int:
    """Append one feature's candidates to the n listed so far, and return their new number. A
    feature that is zero in all of the node's rows has none.

    `total` is the node's sums. `position` is the feature's index in the node's random order of
    features, which its candidate splits record.
    """
    n_gathered, first = gather(growth.table, work.splitter, node, feature), n
    if n_gathered == 0:
        return n
    if categorical is not None and not growth.is_random and is_categorical(categorical, feature):
        tag = position * TAG_POSITION
        return list_stored_categories(
            growth, work, categorical, node.rows, total, feature, n_gathered, tag, n
        )
    binning = _bin_stored(growth, work.splitter, categorical, node, feature, n_gathered)
    has_missing = binning.n_present < n_gathered
    is_constrained = if_present(node.bounded, _is_constrained, _is_never_constrained)(node, feature)
    # Under a constraint, even a random split tries missing values on each side, and alone: see
    # cpu/split/monotonic.py.
    has_one_split = growth.is_random and not (has_missing and is_constrained)
    first_side = last_side = 0  # Of the missing values: 0 is the right, and 1 the left.
    if has_missing and has_one_split:
        first_side = last_side = binning.missing_left
    elif has_missing:
        last_side = 1
    for side in range(first_side, last_side + 1):
        tag = position * TAG_POSITION + side * TAG_MISSING_LEFT
        n = list_stored(growth, work, node.rows, total, binning, tag, n)
    return min(n, first + 1) if has_one_split else n  # A random split is the one after bin 0.


@inlined
def _search_batch(
    growth: Growth,
    work: Workspace[SparseSplitter],
    node: Node,
    total: Stat,
    best: Choice,
    start: int,
    n_drawn: int,
) -> tuple[Choice, bool, int]:
    """Search the first `n_drawn` of a node's random order of features, or if `start` is past those,
    a range of further ones. Return the best split so far, whether there is any, and the position in
    that order to go on from.

    The features are visited in no order. Past `n_drawn`, the one at the lowest position that can
    split wins, whatever its gain.
    """
    scratch, is_drawn, n = work.splitter, start < n_drawn, 0
    window = window_at(growth, node, start, n_drawn, scratch.cached_node[0].n_stored_in_node)
    n_slots = scratch.cached_node[0].n_slots if is_drawn else 0
    for first in range(0, n_slots, SCORE_AT):
        stop = min(first + SCORE_AT, n_slots)
        list_indicators(growth, work, window, total, first, stop)
        best = better_split(best, growth, work, node, total, stop - first)
    n_listed = list_features(growth.table, scratch, node, window, n_slots > 0)
    for k in range(n_listed):
        feature = as_int(scratch.listing.features[k])
        position = position_of(window, feature)
        if is_drawn or best.gain == NO_GAIN or position * TAG_POSITION < best.tag:
            n = _list_feature(growth, work, work.categorical, node, total, position, feature, n)
        if n >= SCORE_AT or (n and (k + 1 == n_listed or not is_drawn)):
            found = better_split(best if is_drawn else NO_CHOICE, growth, work, node, total, n)
            best, n = best if found.gain == NO_GAIN else found, 0
    return best, best.gain != NO_GAIN, window.stop


@inlined
def _exchange(one: Entry, other: Entry) -> None:
    """Swap two items of the buffer of sampled rows: their row numbers, draw counts and targets."""
    one.row, other.row = other.row, one.row
    one.count, other.count = other.count, one.count
    one.y, other.y = other.y, one.y


@inlined
def _partition_in_place(
    table: SparseTable, scratch: SparseSplitter, node: Node, binning: StoredBinning, route: Route
) -> None:
    """Partition a node's rows in place by a split of a sparse feature, whose stored values in the
    node have just been listed and binned in the scratch.

    Only the rows that go the other way than the zeros are visited. Each is swapped to the front of
    the node if it goes left, or to the back if it goes right, and the index of every row is kept up
    to date.
    """
    entries, zeros_go_left = node.rows.entries, binning.zero <= route.bin
    index, step = (node.rows.n - 1, -1) if zeros_go_left else (0, 1)
    for j in range(binning.n_gathered):
        if partition.goes_left(route, as_int(scratch.local_bins[j])) != zeros_go_left:
            row = table.rows[entry_number_of(scratch.packed_entries[j])]
            origin = as_int(scratch.index_by_row[row]) - node.start
            scratch.index_by_row[entries[index].row] = node.start + origin
            scratch.index_by_row[row] = node.start + index
            _exchange(entries[index], entries[origin])
            index += step


@inner
def _apply(
    growth: Growth,
    scratch: SparseSplitter,
    categorical: Categorical | None,
    node: Node,
    route: Route,
    internal_node: InternalNode,
) -> None:
    """Write the chosen split into `internal_node`, and partition the node's rows in place. The
    feature is gathered and binned again, since later features have overwritten the scratch."""
    table, feature = growth.table, route.feature
    n_gathered = gather(table, scratch, node, feature)
    if categorical is not None and not growth.is_random and is_categorical(categorical, feature):
        binning = bin_by_side(table, scratch, categorical, node, route, n_gathered, internal_node)
        route = Route(feature, 0, 0, False, route.n_left)
    else:
        binning = _bin_stored(growth, scratch, categorical, node, feature, n_gathered)
        if growth.is_random and route.bin == 0:  # After local bin 1 lie only missing values.
            boundary = Boundary(binning.threshold, binning.n_present < binning.n_gathered)
        else:
            boundary = boundary_after(table, scratch, binning, feature, route.bin, binning.are_bins)
        partition.write_internal_node(internal_node, route, boundary, node.rows.n)
        if categorical is not None and is_categorical(categorical, feature):
            width = as_int(categorical.widths[feature])
            make_categorical(internal_node, node.key, width, node.category_words)
    _partition_in_place(table, scratch, node, binning, route)


@inlined
def open_tree(
    growth: Growth, work: Workspace[SparseSplitter], entries: Pointer[Entry], root: Pending
) -> None:
    """Record where each of a root's rows lies, and forget the cached sums of the last tree."""
    scratch = work.splitter
    record_row_indexes(growth.table.n_rows, scratch, entries, root)
    for label in range(growth.n_classes):
        work.classes.runs[label].weight = 0
    scratch.cached_node[0].start = scratch.cached_node[0].stop = 0


@inlined
def split_node(
    growth: Growth,
    work: Workspace[SparseSplitter],
    node: Node,
    to: Pointer[Entry],
    internal_node: InternalNode,
    _: Pointer[Pending],
) -> int:
    """Find a node's split, move its rows and write it into the tree. Return the number of rows
    that go left, or 0 if there is no split. The rows move in place, so `to` is where they are."""
    total = cache_sums_of(growth, work, node)
    best = search_features(_search_batch, growth, work, node, total, NO_CHOICE)
    if best.n_left:
        route = partition.route_of(best, node.order)
        _apply(growth, work.splitter, work.categorical, node, route, internal_node)
    return best.n_left


@inlined
def arrange_leaf(
    growth: Growth, work: Workspace[SparseSplitter], rows: RowSet, home: Pointer[Entry], depth: int
) -> None:
    """Sort a classifier's leaf's rows by class, in place, since partitioning has lost that order
    and the classes are counted in it. It does nothing in regression."""
    if growth.n_classes:
        _sort_by_class(work.splitter, rows)


@inner
def _sort_by_class(scratch: SparseSplitter, rows: RowSet) -> None:
    """Sort rows by class, in place and stably."""
    is_sorted = True
    for i in range(1, rows.n):
        is_sorted &= rows.entries[i - 1].y <= rows.entries[i].y
    if is_sorted:
        return
    for i in range(rows.n):
        scratch.packed_entries[i] = as_int(rows.entries[i].y) << INDEX_BITS | i
        scratch.spare[i] = rows.entries[i]
    sort_words(scratch.packed_entries, rows.n)
    for i in range(rows.n):
        rows.entries[i] = scratch.spare[index_of(scratch.packed_entries[i])]
