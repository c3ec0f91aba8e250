"""The split finder's search of a sparse table, whose columns are already sorted by value.

One pass down a column hands its stored entries out to all nodes of a batch. Each node's entries
stay in order, and so are ready for a sweep.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.sparse_table import SparseBins
from gpuforest.backends.cpu.finder.category_search import is_categorical, search_sparse_categories
from gpuforest.backends.cpu.finder.class_search import NodeClasses, swept_node
from gpuforest.backends.cpu.finder.scored_splits import Search, is_allowed, keep_splits
from gpuforest.backends.cpu.finder.view import PartitionView, row_at
from gpuforest.backends.cpu.split.candidates import Candidates, new_candidates
from gpuforest.backends.cpu.split.sweep import SortedRows, bin_in, sort_key, sweep
from gpuforest.core.arrays import Records
from gpuforest.core.constants import MISSING_WIDE_BIN
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import compiled, inlined


class NodesOfRows(NamedTuple):
    """Which node of a batch each row of the table is in. All threads read this."""

    node_of: Pointer[int]  # By row: its node's index in the batch.
    repeats: Pointer[int]  # By row: how often it occurs in that node, or 0 if it is in none.


class SparseFinderScratch(NamedTuple):
    """The buffers that one thread needs to search a sparse table."""

    out: Candidates
    keys: Pointer[int]  # The sort keys of one feature's stored entries, node after node.
    active: Pointer[int]  # The nodes that have a stored entry of that feature.
    stops: Pointer[int]  # By node: where its keys end. Zero between uses.
    moved: Pointer[int]  # As in SweptClasses.


def new_sparse_finder_scratch(
    n_entries: int, n_keys: int, n_nodes: int, n_classes: int
) -> SparseFinderScratch:
    """Return a thread's scratch for searching sparse columns of at most `n_entries` stored values.

    A stored value needs a sort key for each time that its row occurs in a node, which may be more
    than once. So the most keys for a column, `n_keys`, is given separately.
    """
    active, stops = np.zeros((2, n_nodes), np.int64)
    out, keys = new_candidates(2 * n_entries + 2), np.empty(n_keys, np.int64)
    return SparseFinderScratch(out, keys, active, stops, np.zeros(n_classes, np.int64))


@compiled
def mark_nodes(view: PartitionView, nodes: Records, row_nodes: NodesOfRows) -> None:
    """Write to `row_nodes`, which comes as zeros, each row's node and how often it occurs there."""
    for index in range(len(nodes)):
        for offset in range(nodes[index].start, nodes[index].stop):
            row_nodes.node_of[row_at(view, offset)] = index
            row_nodes.repeats[row_at(view, offset)] += 1


@compiled
def fill_column(view: PartitionView, table: SparseBins, nodes: Records) -> None:
    """Write each row's bin of its node's split feature to `view.bins`, which is a single column.

    Loops that are written for dense tables can then route the rows.
    """
    column = pointers(view.bins)
    for index in range(len(nodes)):
        for offset in range(nodes[index].start, nodes[index].stop):
            row, feature = row_at(view, offset), nodes[index].feature
            end = table.row_starts[row + 1]
            start, stop = table.row_starts[row], end
            while start < stop:  # Bisect the row's stored entries, which ascend.
                middle = start + stop >> 1
                is_before = table.entry_number_of[middle] < table.starts[feature]
                start, stop = (middle + 1, stop) if is_before else (start, middle)
            column[row] = table.zero_bins[feature]
            if start < end and table.entry_number_of[start] < table.starts[feature + 1]:
                column[row] = table.bins[table.entry_number_of[start]]


@inlined
def _group_by_node(
    table: SparseBins, row_nodes: NodesOfRows, feature: int, scratch: SparseFinderScratch
) -> int:
    """Group the values that a sparse column stores by their rows' nodes. Return how many have any.

    Those nodes are listed in `scratch.active`. Each value becomes a key that packs its bin and its
    row. The nodes' keys lie end to end in `scratch.keys`, in that order and each node's sorted by
    bin, and `scratch.stops` has where each node's end.
    """
    entries, n_active, n_keys = range(table.starts[feature], table.starts[feature + 1]), 0, 0
    node_of, repeats = pointers(row_nodes.node_of), pointers(row_nodes.repeats)
    for entry in entries:
        if repeats[table.rows[entry]]:
            index = node_of[table.rows[entry]]
            if scratch.stops[index] == 0:
                scratch.active[n_active], n_active = index, n_active + 1
            scratch.stops[index] += repeats[table.rows[entry]]
    for k in range(n_active):
        scratch.stops[scratch.active[k]], n_keys = n_keys, n_keys + scratch.stops[scratch.active[k]]
    for entry in entries:
        row = as_int(table.rows[entry])
        for _ in range(repeats[row]):
            scratch.keys[scratch.stops[node_of[row]]] = sort_key(table.bins[entry], row)
            scratch.stops[node_of[row]] += 1
    return n_active


@inlined
def _as_sorted(keys: Pointer[int], n: int) -> SortedRows:
    """Return as `SortedRows` n keys, each a bin and a row, that are sorted by bin already.

    Rows whose value is missing come last, and the result has the number of the others.
    """
    n_present = n
    while n_present and bin_in(keys[n_present - 1]) == MISSING_WIDE_BIN:
        n_present -= 1
    return SortedRows(keys, n_present, n)


@compiled
def search_sparse_nodes(
    view: PartitionView,
    table: SparseBins,
    search: Search,
    nodes: Records,
    row_nodes: NodesOfRows,
    positions: tuple[int, int],
    classes: NodeClasses,
    buffers: SparseFinderScratch,
) -> None:
    """Search each node for splits in a sparse table, with one pass down each column for all nodes.

    `positions` is the range of `search.features` to try, and `row_nodes` has the node of each row.
    A node's best split goes to its record, or all splits to `search.every` if `search.keeps_all` is
    set.
    """
    view, table, search, scratch = (
        pointers(view),
        pointers(table),
        pointers(search),
        pointers(buffers),
    )
    criterion, classes = search.scorer.criterion, pointers(classes)
    for position in range(positions[0], positions[1]):
        feature, start = as_int(search.features[position]), 0
        for k in range(_group_by_node(table, row_nodes, feature, scratch)):
            index = scratch.active[k]
            node, stop, scratch.stops[index] = nodes[index], scratch.stops[index], 0
            stored, start = _as_sorted(at(scratch.keys, start), stop - start), stop
            if not is_allowed(search, index, position):
                continue
            zero_bin, out = as_int(table.zero_bins[feature]), scratch.out
            if is_categorical(search.rules, feature):
                search_sparse_categories(
                    search.rules, view, search, node, stored, zero_bin, out, position
                )
            else:
                swept = swept_node(criterion, view, node, classes, index, scratch.moved)
                n = sweep(swept, stored, zero_bin, 0, out, 0)
                keep_splits(search, node, swept.total, out, n, position)
