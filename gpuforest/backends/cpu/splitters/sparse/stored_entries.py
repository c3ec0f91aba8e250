"""Finding a node's cells in a sparse table, down the drawn columns or along the node's rows.

A *member* is a cell in one of the node's rows, with that row's index in the node, in one word. A
feature's members are gathered in the order of their values.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.backends.cpu.split.workspace import Growth, Node
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseRoom
from gpuforest.core.intrinsics import Pointer, as_int, at, lowest_bit, other_bits
from gpuforest.core.jit import inlined, inner

INDEX_BITS = 31
# Costs, in cells of a column that are passed over. They are estimates, and change no result.
_COLUMN_COST, _ROW_CELL_COST, _CHAINED_COST, _SORTED_COST = 12, 2, 10, 32
_SHORT_CHAIN = 8


class Window(NamedTuple):
    """Some positions of a node's draw."""

    positions: Pointer[int]  # By feature: its place in the node's shuffle.
    offset: int  # Of the draw in that shuffle.
    n_features: int
    start: int
    stop: int


@inlined
def cell_of(member: int) -> int:
    return member >> INDEX_BITS


@inlined
def index_of(member: int) -> int:
    return member & (1 << INDEX_BITS) - 1


@inlined
def window_at(growth: Growth, node: Node, start: int, n_drawn: int, n_cells: int) -> Window:
    """Return the positions to search together from `start` on: all the drawn ones, or further ones.

    The fewer values the node stores, the more further features it takes to meet one that it has.
    """
    n = growth.table.n_features
    shuffle, offset = divmod(node.draw, 2 * n)
    stop = n_drawn if start < n_drawn else min(n, 4 * start + 4 * n // (n_cells + 1) + 4)
    return Window(at(growth.positions, shuffle * n), offset, n, start, stop)


@inlined
def position_of(window: Window, feature: int) -> int:
    position = window.positions[feature] - window.offset
    return position + (position >> 63 & window.n_features)


@inlined
def is_within(window: Window, position: int) -> bool:
    return bool(np.uint64(position - window.start) < np.uint64(window.stop - window.start))


@inlined
def count_cells(table: SparseTable, rows: RowSet) -> int:
    n = 0
    for i in range(rows.n):
        n += table.row_starts[rows.entries[i].row + 1] - table.row_starts[rows.entries[i].row]
    return n


@inlined
def _chain_rows(
    table: SparseTable, room: SparseRoom, rows: RowSet, window: Window, only_varied: bool
) -> int:
    listing, n, n_links = room.listing, 0, 0
    for i in range(rows.n):
        row = rows.entries[i].row
        for place in range(table.row_starts[row], table.row_starts[row + 1]):
            feature = table.features[place]
            if not is_within(window, position_of(window, feature)):
                continue
            if not (only_varied and table.is_indicator[feature]):
                if listing.counts[feature] == 0:
                    listing.features[n], n = feature, n + 1
                listing.members[n_links] = as_int(table.cell_of[place]) << INDEX_BITS | i
                listing.following[n_links], listing.heads[feature] = listing.heads[feature], n_links
                listing.counts[feature], n_links = listing.counts[feature] + 1, n_links + 1
    return n


@inner
def list_features(
    table: SparseTable, room: SparseRoom, node: Node, window: Window, only_varied: bool
) -> int:
    """At least those of the window that the focus stores, in any order. Returns how many."""
    listing, n, size = room.listing, 0, window.stop - window.start
    for k in range(listing.n[0]):
        listing.counts[listing.features[k]] = 0
    n_columns = table.n_varied if only_varied else table.n_features
    n_cells = table.n_varied_cells if only_varied else table.starts[table.n_features]
    share = size / table.n_features
    by_rows = room.focus[0].n_cells * (_ROW_CELL_COST + share * _CHAINED_COST)
    if by_rows < share * (n_cells + n_columns * _COLUMN_COST):
        n = _chain_rows(table, room, node.rows, window, only_varied)
    elif only_varied:
        for k in range(table.n_varied):
            if is_within(window, position_of(window, table.varied[k])):
                listing.features[n], n = table.varied[k], n + 1
    else:
        n = size
        for k in range(n):
            listing.features[k] = node.order[window.start + k]
    listing.n[0] = n
    return n


@inner
def sort_words(words: Pointer[int], n: int) -> None:
    """Shell's sort."""
    gap = 1
    while 9 * gap < n:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, n):
            word, place = words[i], i
            while place >= gap and words[place - gap] > word:
                words[place], place = words[place - gap], place - gap
            words[place] = word
        gap //= 3


@inlined
def _scan_column(table: SparseTable, room: SparseRoom, node: Node, start: int, stop: int) -> int:
    """Members are marked in a word first, so that no load waits for the place of a store."""
    n = 0
    for first in range(start, stop, 64):
        rows, found = at(table.rows, first), 0
        for k in range(min(64, stop - first)):
            index = as_int(room.places[rows[k]]) - node.start
            found |= as_int(np.uint64(index) < np.uint64(node.rows.n)) << k
        while found:
            k, found = lowest_bit(found), other_bits(found)
            room.members[n] = first + k << INDEX_BITS | as_int(room.places[rows[k]]) - node.start
            n += 1
    return n


@inlined
def gather(table: SparseTable, room: SparseRoom, node: Node, feature: int) -> int:
    """Fill in the members of a feature of the last window, and count them."""
    listing, start, stop = room.listing, table.starts[feature], table.starts[feature + 1]
    n, link = as_int(listing.counts[feature]), listing.heads[feature]
    if n == 0 or (n > _SHORT_CHAIN and n * _SORTED_COST > stop - start):
        return _scan_column(table, room, node, start, stop)
    for j in range(n):
        room.members[j], link = listing.members[link], listing.following[link]
    if n > 1:
        sort_words(room.members, n)
    return n
