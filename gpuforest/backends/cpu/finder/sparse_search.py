"""The split finder's search of a sparse table, whose cells are sorted already.

One pass down a column hands its stored entries out to all nodes of a batch. Each node's stay in
order, and so are ready for a sweep.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.sparse_table import SparseBins
from gpuforest.backends.cpu.finder.class_search import NodeClasses, swept_node
from gpuforest.backends.cpu.finder.scored_splits import Search, is_allowed, keep_splits
from gpuforest.backends.cpu.finder.view import PartitionView, row_at
from gpuforest.backends.cpu.split.candidates import Candidates, new_candidates
from gpuforest.backends.cpu.split.sweep import SortedRows, bin_in, sort_key, sweep
from gpuforest.core.arrays import Records
from gpuforest.core.constants import MISSING_WIDE_BIN
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import compiled, inlined


class Dealing(NamedTuple):
    """What all threads read of a batch."""

    node_of: Pointer[int]  # By row: its node's place in the batch.
    repeats: Pointer[int]  # By row: how often it is there, which is 0 if it is in none.


class Room(NamedTuple):
    out: Candidates
    keys: Pointer[int]
    dealt: Pointer[int]  # The nodes that have a cell of the feature at hand.
    stops: Pointer[int]  # By node: where its keys end. Zero between uses.
    moved: Pointer[int]  # As in SweptClasses.


def new_room(n_cells: int, n_keys: int, n_nodes: int, n_classes: int) -> Room:
    """For columns of at most so many cells, which with their repeats give so many keys."""
    dealt, stops = np.zeros((2, n_nodes), np.int64)
    out, keys = new_candidates(2 * n_cells + 2), np.empty(n_keys, np.int64)
    return Room(out, keys, dealt, stops, np.zeros(n_classes, np.int64))


@compiled
def mark_nodes(held: PartitionView, nodes: Records, dealing: Dealing) -> None:
    for index in range(len(nodes)):
        for place in range(nodes[index].start, nodes[index].stop):
            dealing.node_of[row_at(held, place)] = index
            dealing.repeats[row_at(held, place)] += 1


@compiled
def fill_column(held: PartitionView, table: SparseBins, nodes: Records) -> None:
    """Write each row's bin of its node's feature to `held.bins`, which is one column."""
    column = pointers(held.bins)
    for index in range(len(nodes)):
        for place in range(nodes[index].start, nodes[index].stop):
            row, feature = row_at(held, place), nodes[index].feature
            end = table.row_starts[row + 1]
            start, stop = table.row_starts[row], end
            while start < stop:  # A row's cells ascend.
                middle = start + stop >> 1
                is_before = table.cell_of[middle] < table.starts[feature]
                start, stop = (middle + 1, stop) if is_before else (start, middle)
            column[row] = table.zero_bins[feature]
            if start < end and table.cell_of[start] < table.starts[feature + 1]:
                column[row] = table.bins[table.cell_of[start]]


@inlined
def _deal(table: SparseBins, dealing: Dealing, feature: int, room: Room) -> int:
    """Returns the number of nodes that get a key. Their keys lie end to end."""
    cells, n_dealt, n_keys = range(table.starts[feature], table.starts[feature + 1]), 0, 0
    node_of, repeats = pointers(dealing.node_of), pointers(dealing.repeats)
    for cell in cells:
        if repeats[table.rows[cell]]:
            index = node_of[table.rows[cell]]
            if room.stops[index] == 0:
                room.dealt[n_dealt], n_dealt = index, n_dealt + 1
            room.stops[index] += repeats[table.rows[cell]]
    for k in range(n_dealt):
        room.stops[room.dealt[k]], n_keys = n_keys, n_keys + room.stops[room.dealt[k]]
    for cell in cells:
        row = as_int(table.rows[cell])
        for _ in range(repeats[row]):
            room.keys[room.stops[node_of[row]]] = sort_key(table.bins[cell], row)
            room.stops[node_of[row]] += 1
    return n_dealt


@inlined
def _as_sorted(keys: Pointer[int], n: int) -> SortedRows:
    """Return n keys that are in order already, with the number of those that are not missing."""
    n_present = n
    while n_present and bin_in(keys[n_present - 1]) == MISSING_WIDE_BIN:
        n_present -= 1
    return SortedRows(keys, n_present, n)


@compiled
def search_sparse_nodes(
    held: PartitionView,
    table: SparseBins,
    search: Search,
    nodes: Records,
    dealing: Dealing,
    positions: tuple[int, int],
    classes: NodeClasses,
    scratch: Room,
) -> None:
    """Search a range of positions in each node, for a sparse table."""
    held, table, search, room = pointers(held), pointers(table), pointers(search), pointers(scratch)
    criterion, classes = search.scorer.criterion, pointers(classes)
    for position in range(positions[0], positions[1]):
        feature, start = as_int(search.features[position]), 0
        for k in range(_deal(table, dealing, feature, room)):
            index = room.dealt[k]
            node, stop, room.stops[index] = nodes[index], room.stops[index], 0
            if is_allowed(search, index, position):
                swept = swept_node(criterion, held, node, classes, index, room.moved)
                stored = _as_sorted(at(room.keys, start), stop - start)
                n = sweep(swept, stored, as_int(table.zero_bins[feature]), 0, room.out, 0)
                keep_splits(search, node, swept.total, room.out, n, position)
            start = stop
