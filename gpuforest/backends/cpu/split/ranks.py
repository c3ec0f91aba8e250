"""Local bins: one-byte numbers that stand for a feature's values within a small subtree.

Local bins are in the order of the values, and different values never share one, so a search on them
is exact. They are the table's own bins if each of those that the rows use holds a single value,
which saves 5 to 25% of a fit on real tables. Otherwise they are ranks: a row's is the number of the
node's rows that have a smaller value.

    value       2.5   0.1   NaN           2.5   7.0
    local bin   1     0     MISSING_BIN   1     3

Local bins that are made for a node serve all nodes below it. So a feature gets them when it is
first drawn, and at most once more, when a node is *tiny*: so small that a mask of its occupied bins
fits one word.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.data.matrix import TableView, value_at
from gpuforest.backends.cpu.simd import count_smaller
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, T, at, pointer_to, prefetch
from gpuforest.core.jit import by_reference, inlined, stage
from gpuforest.core.records import dtype_of

TINY_NODE = 63  # The most rows of a tiny node. Bit 63 of a mask is where the missing bin falls.


class RootRange(Protocol):
    """The range of entries that the current subtree's root covers."""

    start: int
    stop: int
    n_slots: int  # The number of features that have had local bins in this tree so far.


class FeatureState(Protocol):
    """What is known of one feature's local bins.

    Nodes are visited depth first, from left to right. So what is found for a node holds for each
    later node that starts before its `stop`, which is what the first three fields record.
    """

    binned_until: int  # Nodes that start before this have local bins.
    tiny_until: int  # Nodes that start before this have local bins under TINY_NODE.
    constant_until: int  # Nodes that start before this cannot be split on the feature.
    width: int  # The local bins are under this, the missing one aside.
    slot: int  # Which row of `Subtree.local_bins` holds them, once the feature has any.


@by_reference
class Subtree(NamedTuple):
    """One thread's state for the small subtree that it is growing, and its scratch.

    Each row gets an *id*, its index in the subtree's root. Ids move with the rows when they are
    partitioned, so local bins, which are stored by id, never have to move.
    """

    root: Pointer[RootRange]  # A single record.
    # The rows' ids, in their current order: one copy for even depths, one for odd.
    ids: Pointer[int]
    # The local bins, by slot * stride + id. Features that are never drawn touch no page.
    local_bins: Pointer[int]
    stride: int
    feature_states: Pointer[FeatureState]  # By feature.
    stats: Pointer[int]  # The statistic of each row of the current node. The rest is scratch.
    hist: Pointer[int]  # Zero between uses.
    doubles: Pointer[float]  # By row of the node: the value that is being ranked.
    singles: Pointer[float]  # The same values, in float32.
    by_rank: Pointer[float]  # A value of each rank, to detect float32 collisions.
    keys: Pointer[int]  # By row of the node: its bin, or its local bin so far.
    ranks: Pointer[int]  # By row of the node: the result of ranking.


def new_subtree(n_rows: int, n_features: int) -> Subtree:
    """Allocate one thread's `Subtree`, for a table of this shape."""
    stride = min(n_rows, N_BINS)
    return Subtree(
        root=np.empty(1, dtype_of(RootRange)),
        ids=np.zeros(2 * N_BINS, np.uint8),
        local_bins=np.empty(n_features * stride, np.uint8),
        stride=stride,
        feature_states=np.empty(n_features, dtype_of(FeatureState, np.int32)),
        stats=aligned_zeros(4 * N_BINS),
        hist=aligned_zeros(4 * N_BINS),
        doubles=np.zeros(N_BINS),
        singles=np.zeros(N_BINS, np.float32),
        by_rank=np.zeros(N_BINS),
        keys=np.zeros(N_BINS, np.uint8),
        ranks=np.zeros(N_BINS, np.uint8),
    )


@inlined
def forget(subtree: Subtree, n_features: int) -> None:
    """Reset a thread's state for small subtrees, before a new tree is grown.

    Afterwards no subtree is being grown, and no feature has local bins, the one-byte numbers that
    stand for its values within one.
    """
    subtree.root[0].stop = subtree.root[0].n_slots = 0
    for feature in range(n_features):
        state = subtree.feature_states[feature]
        state.binned_until = state.tiny_until = state.constant_until = state.width = 0


@inlined
def ids_at(subtree: Subtree, start: int, depth: int) -> Pointer[int]:
    """Return a pointer to the ids of the rows of one node in the small subtree being grown.

    A row's id is its index in the subtree's root. `start` is the index of the node's first row in
    the tree's buffer of rows, and `depth` selects one of two alternating copies of the ids.
    """
    return at(subtree.ids, (depth & 1) * N_BINS + start - subtree.root[0].start)


@inlined
def enter(table: TableView, subtree: Subtree, rows: RowSet, start: int, depth: int) -> Pointer[int]:
    """Return a pointer to the ids of a small node's rows, and begin a new subtree if need be.

    A row's id is its index in the root of the small subtree being grown. `start` is the index of
    the node's first row in the tree's buffer of rows. If that lies past the current subtree, the
    node becomes the root of a new one. Its rows are then numbered from 0, and if they take at most
    512 bytes each, their values are prefetched.
    """
    root = subtree.root[0]
    if start >= root.stop:
        root.start, root.stop = start, start + rows.n
        ids = ids_at(subtree, start, depth)
        for i in range(rows.n):
            ids[i] = i
        matrix, n_bytes = table.matrix, table.n_features * table.matrix.feature_stride
        if 0 < n_bytes <= 512:
            for i in range(rows.n):
                row = pointer_to(matrix.address + rows.entries[i].row * matrix.row_stride, np.uint8)
                for offset in range(0, n_bytes, 64):
                    prefetch(row, offset)
                prefetch(row, n_bytes - 1)
    return ids_at(subtree, start, depth)


@inlined
def _rank(keys: Pointer[T], n: int, ranks: Pointer[int]) -> None:
    """Write to `ranks`, for each of the first n keys, how many of those keys are smaller."""
    for start in range(0, n, 32):
        count_smaller(keys, n, start, ranks)


@inlined
def _mark_missing(subtree: Subtree, n: int) -> None:
    """Set the rank of each of the first n rows whose value is NaN to MISSING_BIN."""
    for i in range(n):
        is_present = subtree.doubles[i] == subtree.doubles[i]
        subtree.ranks[i] = subtree.ranks[i] if is_present else MISSING_BIN


@inlined
def _has_collisions(subtree: Subtree, n: int) -> bool:
    """Return whether two different values among the first n were given the same rank."""
    doubles, ranks, by_rank, collides = subtree.doubles, subtree.ranks, subtree.by_rank, False
    for i in range(n):
        by_rank[ranks[i]] = doubles[i]
    for i in range(n):
        collides |= (by_rank[ranks[i]] < doubles[i]) | (by_rank[ranks[i]] > doubles[i])
    return collides


@inlined
def _rank_values(table: TableView, subtree: Subtree, rows: RowSet, feature: int) -> None:
    """Write each row's rank by its value of a feature to `subtree.ranks`, or MISSING_BIN for NaN.

    Values are ranked in float32, of which twice as many fit a vector. That saves 3 to 13%. They are
    ranked again in float64 only if float32 made two of them equal.
    """
    for i in range(rows.n):
        value = value_at(table.matrix, rows.entries[i].row, feature)
        subtree.doubles[i] = subtree.singles[i] = value
    _rank(subtree.singles, rows.n, subtree.ranks)
    if table.has_missing[feature]:
        _mark_missing(subtree, rows.n)
    if table.matrix.is_double and _has_collisions(subtree, rows.n):
        _rank(subtree.doubles, rows.n, subtree.ranks)
        _mark_missing(subtree, rows.n)


@inlined
def _take_bins(table: TableView, rows: RowSet, feature: int, keys: Pointer[int]) -> bool:
    """Copy the rows' bins of a feature to `keys`, and return whether each holds a single value.

    Only then can an exact search use the bins in place of the values. If over 64 of the feature's
    bins are inexact, which means that they hold several values, False is returned without copying
    or looking.
    """
    if table.n_inexact[feature] > 64:
        return False
    for i in range(rows.n):
        keys[i] = table.bins.data[rows.entries[i].row * table.bins.stride + feature]
    is_inexact, found = at(table.is_inexact, feature * N_BINS), False
    if table.n_inexact[feature]:
        for i in range(rows.n):
            found |= is_inexact[keys[i]] != 0
    return not found


@stage
def assign_local_bins(
    table: TableView, subtree: Subtree, rows: RowSet, ids: Pointer[int], start: int, feature: int
) -> None:
    """Give a small node's rows local bins for a feature: one-byte numbers that are in the order of
    the values, and differ wherever those do.

    The rows keep any that they have from a node above. Otherwise they get the table's bins if each
    of those holds one value, or else their values' ranks. In a node of up to TINY_NODE rows, local
    bins that may not fit a one-word mask are then replaced by their own ranks.

    They are stored in `subtree.local_bins` by the rows' `ids`, and `subtree.feature_states` records
    which nodes they serve. `start` is the index of the node's first row in the tree's buffer.
    """
    state, root, keys, n = subtree.feature_states[feature], subtree.root[0], subtree.keys, rows.n
    if state.binned_until == 0:
        state.slot, root.n_slots = root.n_slots, root.n_slots + 1
    local_bins = at(subtree.local_bins, state.slot * subtree.stride)
    if start < state.binned_until:
        for i in range(n):
            keys[i] = local_bins[ids[i]]
    elif _take_bins(table, rows, feature, keys):
        state.binned_until, state.width = start + n, table.widths[feature]
    else:
        _rank_values(table, subtree, rows, feature)
        state.binned_until, state.width, keys = start + n, n, subtree.ranks
    if state.width > TINY_NODE >= n:
        _rank(keys, n, subtree.ranks)
        if table.has_missing[feature]:
            for i in range(n):
                subtree.ranks[i] = MISSING_BIN if keys[i] == MISSING_BIN else subtree.ranks[i]
        keys = subtree.ranks
    if min(state.width, n) <= TINY_NODE:
        state.tiny_until = start + n
    for i in range(n):
        local_bins[ids[i]] = keys[i]
