"""Finding the stored entries that a node's rows have for a feature of a sparse table.

The table numbers its stored entries column by column, and within a column by ascending value, with
missing values last. The scratch array `index_by_row` tells where each row lies in the tree's buffer
of rows, in which a node is a range. Take the node at 10 to 13, which holds rows 7, 2, 5 and 0, and
a column with five stored entries:

    number of the stored entry   20     21    22    23    24
    value                        -1.5   0.5   0.5   2.0   4.0
    row                          5      3     7     1     2
    where that row lies          12     4     10    15    11
    its index in the node        2      -     0     -     1

The node has the stored entries (20, 2), (22, 0) and (24, 1), in the order of their values, and its
row 0 is an implicit zero. Each such pair is *packed* into one word, as number << INDEX_BITS |
index. candidates.py goes on with this example.

A scan down the column reads the entries of other nodes too. Where it is cheaper, the node walks
along its own rows instead, once for many features, and links each stored entry into its feature's
*chain*. Sorting a chain's words then gives the same list.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.backends.cpu.split.workspace import Growth, Node
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseSplitter
from gpuforest.core.intrinsics import Pointer, as_int, at, lowest_bit, other_bits
from gpuforest.core.jit import inlined, inner

INDEX_BITS = 31
# Estimated costs, where passing over one stored entry of a column costs 1: of opening a column, of
# passing over a stored entry of a row, of linking one into a chain, and of sorting one. They change
# no result.
_COLUMN_COST, _ROW_ENTRY_COST, _CHAINED_COST, _SORTED_COST = 12, 2, 10, 32
_SHORT_CHAIN = 8  # A chain of at most this length is always sorted, however short its column.


class Window(NamedTuple):
    """A range of positions in a node's draw of features, which are listed and searched together."""

    positions: Pointer[int]  # By feature: its index in the shuffle that the node draws from.
    offset: int  # The index in that shuffle at which the node's draw begins. The draw wraps round.
    n_features: int
    start: int  # The first position of the range.
    stop: int  # One past its last position.


@inlined
def entry_number_of(packed: int) -> int:
    """Return a stored value's index in the sparse table's sorted columns, from a word that packs
    that index above its row's index in the node."""
    return packed >> INDEX_BITS


@inlined
def index_of(packed: int) -> int:
    """Return a row's index within its node, from the low INDEX_BITS bits of a word whose higher
    bits hold something else, such as the number of one of its stored values."""
    return packed & (1 << INDEX_BITS) - 1


@inlined
def window_at(growth: Growth, node: Node, start: int, n_drawn: int, n_stored: int) -> Window:
    """Return the `Window`, or range of positions in a node's random order of features, to search
    together from `start` on: up to `n_drawn`, or if `start` is past that, some further ones.

    A window past `n_drawn` is wider the fewer values the node's rows store (`n_stored`), since it
    then takes more features to meet one that is not all zeros.
    """
    n = growth.table.n_features
    shuffle, offset = divmod(node.draw, 2 * n)
    stop = n_drawn if start < n_drawn else min(n, 4 * start + 4 * n // (n_stored + 1) + 4)
    return Window(at(growth.positions, shuffle * n), offset, n, start, stop)


@inlined
def position_of(window: Window, feature: int) -> int:
    """Return a feature's index in the node's random order of features, whether or not that lies in
    the window's range. The order is a shuffle, read from `window.offset` and wrapping round."""
    position = window.positions[feature] - window.offset
    return position + (position >> 63 & window.n_features)


@inlined
def is_within(window: Window, position: int) -> bool:
    """Return whether window.start <= position < window.stop, by one unsigned comparison."""
    return bool(np.uint64(position - window.start) < np.uint64(window.stop - window.start))


@inlined
def count_stored_entries(table: SparseTable, rows: RowSet) -> int:
    """Return the number of stored entries that these rows have, over all features."""
    n = 0
    for i in range(rows.n):
        n += table.row_starts[rows.entries[i].row + 1] - table.row_starts[rows.entries[i].row]
    return n


@inlined
def _chain_rows(
    table: SparseTable, scratch: SparseSplitter, rows: RowSet, window: Window, only_varied: bool
) -> int:
    """Read the values that a node's rows store, and put each in a linked list for its feature, in
    `scratch.listing`. List the features that are met there, and return their number.

    Only features in `window`, a range of the node's random order of features, are taken. With
    `only_varied`, those whose stored values are all equal are left out too.
    """
    listing, n, n_links = scratch.listing, 0, 0
    for i in range(rows.n):
        row = rows.entries[i].row
        for stored in range(table.row_starts[row], table.row_starts[row + 1]):
            feature = table.features[stored]
            if not is_within(window, position_of(window, feature)):
                continue
            if not (only_varied and table.is_indicator[feature]):
                if listing.counts[feature] == 0:
                    listing.features[n], n = feature, n + 1
                listing.packed_entries[n_links] = (
                    as_int(table.entry_number_of[stored]) << INDEX_BITS | i
                )
                listing.following[n_links], listing.heads[feature] = listing.heads[feature], n_links
                listing.counts[feature], n_links = listing.counts[feature] + 1, n_links + 1
    return n


@inner
def list_features(
    table: SparseTable, scratch: SparseSplitter, node: Node, window: Window, only_varied: bool
) -> int:
    """Write to `scratch.listing` the features that may be nonzero in a node, in any order, and
    return their number.

    Only features in `window`, a range of the node's random order of features, are taken. With
    `only_varied`, those whose stored values are all equal are left out too.

    If reading the node's rows is estimated to be cheaper than scanning columns, exactly the
    features that the node stores are listed, each with a linked list of its stored values.
    Otherwise features are listed unseen, and `gather` scans their columns. The node's count of
    stored values must be in the scratch already.
    """
    listing, n, size = scratch.listing, 0, window.stop - window.start
    for k in range(listing.n[0]):
        listing.counts[listing.features[k]] = 0
    n_columns = table.n_varied if only_varied else table.n_features
    n_stored = table.n_varied_entries if only_varied else table.starts[table.n_features]
    fraction = size / table.n_features
    cost_by_rows = scratch.cached_node[0].n_stored_in_node * (
        _ROW_ENTRY_COST + fraction * _CHAINED_COST
    )
    if cost_by_rows < fraction * (n_stored + n_columns * _COLUMN_COST):
        n = _chain_rows(table, scratch, node.rows, window, only_varied)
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
    """Sort the first n words in place, in ascending order, by Shell's sort."""
    gap = 1
    while 9 * gap < n:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, n):
            word, hole = words[i], i
            while hole >= gap and words[hole - gap] > word:
                words[hole], hole = words[hole - gap], hole - gap
            words[hole] = word
        gap //= 3


@inlined
def _scan_column(
    table: SparseTable, scratch: SparseSplitter, node: Node, start: int, stop: int
) -> int:
    """Collect those of the sparse table's stored values, numbered from `start` to `stop`, whose
    rows are in the node, and return how many there are. Each goes to `scratch.packed_entries` as
    one word: its number above its row's index in the node.

    Each 64 are first marked in a bit mask and only then written, so that no load has to wait for
    the address of a store.
    """
    n = 0
    for first in range(start, stop, 64):
        rows, found = at(table.rows, first), 0
        for k in range(min(64, stop - first)):
            index = as_int(scratch.index_by_row[rows[k]]) - node.start
            found |= as_int(np.uint64(index) < np.uint64(node.rows.n)) << k
        while found:
            k, found = lowest_bit(found), other_bits(found)
            scratch.packed_entries[n] = (
                first + k << INDEX_BITS | as_int(scratch.index_by_row[rows[k]]) - node.start
            )
            n += 1
    return n


@inlined
def gather(table: SparseTable, scratch: SparseSplitter, node: Node, feature: int) -> int:
    """List the values that a sparse feature stores in a node, in ascending order with the missing
    last, and return how many there are.

    Each goes to `scratch.packed_entries` as one word: its number in the table above its row's index
    in the node. They come from the feature's linked list, if `list_features` has just made one and
    sorting it is cheap. Otherwise the feature's column is scanned.
    """
    listing, start, stop = scratch.listing, table.starts[feature], table.starts[feature + 1]
    n, link = as_int(listing.counts[feature]), listing.heads[feature]
    if n == 0 or (n > _SHORT_CHAIN and n * _SORTED_COST > stop - start):
        return _scan_column(table, scratch, node, start, stop)
    for j in range(n):
        scratch.packed_entries[j], link = listing.packed_entries[link], listing.following[link]
    if n > 1:
        sort_words(scratch.packed_entries, n)
    return n
