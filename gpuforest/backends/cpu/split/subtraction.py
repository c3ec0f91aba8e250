"""Sibling subtraction: getting the larger child's histograms without reading its rows.

A node keeps its histograms of all features in a cache. Once it is split, only the smaller child is
summed from its rows, and the larger is the difference. The sums are integers, so that is exact.
Without this, trees of depth 10 take 1.75 times as long. With the rows in each bin of one feature:

    bin             0   1   2   3
    parent          5   2   7   1     15 rows, from the cache
    smaller child   1   0   4   1      6 rows, which are read
    larger child    4   2   3   0      9 rows, which are not

The cache follows the stack of nodes that wait to be grown. A node's right child takes its index on
the stack, and its left child the next index.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import TableView
from gpuforest.backends.cpu.split.histogram import (
    STRIDE,
    RowBlock,
    Selection,
    build_histograms,
    subtract_histograms,
)
from gpuforest.backends.cpu.split.statistics import PACKED, RowSet, Stat, slice_rows
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Integers, aligned_empty
from gpuforest.core.intrinsics import Pointer, at
from gpuforest.core.jit import inlined, stage

_CACHE_BYTES = 2**25  # The largest size of one thread's cache.


class CachedHistograms(NamedTuple):
    """One thread's histogram cache, for the nodes nearest to the top of its stack.

    Stack indexes share the slots in a ring, so a deep path takes over the slots of the nodes that
    have longest to wait. Those then sum their own rows again.
    """

    hists: Integers  # By slot and word. A slot holds one node's histograms of all features.
    slots: Pointer[int]  # By stack index % n_slots: the slot in `hists`.
    owners: Pointer[int]  # By stack index % n_slots: the stack index that last claimed it.
    n_slots: int  # 0 if the fit does not use subtraction.
    n_words: int  # In one slot.


def count_slots(plan: Plan, table: Table) -> int:
    """Return how many nodes' histograms a thread is to cache, or 0 if subtraction would not pay.

    Subtraction gets a larger child's histograms as its parent's less its sibling's. It sums all
    features of the smaller child, which has about a third of the rows. So it pays only if nodes
    draw more than half of the features. It also needs packed (two-word) sums, under which children
    can keep their parent's fixed-point scale.
    """
    if table.is_sparse:
        return 0
    n_features = table.n_features
    n_slots = min(64, _CACHE_BYTES // (8 * n_features * STRIDE * len(PACKED)))
    pays = plan.packed and not plan.rules.is_random and 2 * plan.rules.max_features > n_features
    return n_slots if pays and n_slots > 2 else 0


def new_cached_histograms(plan: Plan, table: Table) -> CachedHistograms:
    """Allocate and return one thread's cache of nodes' histograms, from which a child's are found
    by subtracting its sibling's. It has no capacity if that would not pay."""
    n_slots, n_words = count_slots(plan, table), table.n_features * STRIDE * len(PACKED)
    hists = aligned_empty(n_slots * n_words, np.int64).reshape(n_slots, n_words)
    return CachedHistograms(hists, np.arange(n_slots), np.arange(n_slots), n_slots, n_words)


@inlined
def claim_histograms(cache: CachedHistograms, stack_index: int) -> Pointer[int]:
    """Claim a slot of the cache for the node at this index of the stack of pending nodes, and
    return a pointer to it.

    A slot holds one node's histograms of all features, and its contents are left as they are. Any
    other node that had the slot loses it.
    """
    cache.owners[stack_index % cache.n_slots] = stack_index
    return at(cache.hists, cache.slots[stack_index % cache.n_slots] * cache.n_words)


@inlined
def is_still_cached(cache: CachedHistograms, stack_index: int) -> bool:
    """Return whether the cache still holds the histograms of the pending node at this stack index,
    or False if another node has since claimed their memory."""
    return cache.owners[stack_index % cache.n_slots] == stack_index


@stage
def build_all(
    kind: Stat, table: TableView, rows: RowSet, block: RowBlock, out: Pointer[int]
) -> None:
    """Overwrite `out` with the rows' histograms of every feature.

    It does nothing unless `kind`, the all-zero tuple of a bin's sums, is the two-word `Packed`.
    """
    if len(kind) == 2:  # No other kind is cached, and this test spares compiling for it.
        every_feature = Selection(table.bins, table.features, table.n_features)
        build_histograms(kind, rows, every_feature, block, out)


@stage
def pass_down(
    kind: Stat,
    table: TableView,
    rows: RowSet,
    n_left: int,
    block: RowBlock,
    cache: CachedHistograms,
    stack_index: int,
) -> None:
    """Replace a split node's cached histograms with those of its two children.

    The right child's end up at the node's `stack_index`, and the left child's at the next. `rows`
    are the node's, already partitioned, so that the first `n_left` are the left child's.

    Only the smaller child's rows are read. The larger child's histograms are the parent's less
    those.
    """
    left_is_smaller = 2 * n_left < rows.n
    larger, smaller = claim_histograms(cache, stack_index), claim_histograms(cache, stack_index + 1)
    start, stop = (0, n_left) if left_is_smaller else (n_left, rows.n)
    build_all(kind, table, slice_rows(rows, start, stop), block, smaller)
    subtract_histograms(kind, larger, smaller, table.n_features)
    if not left_is_smaller:
        right, left = stack_index % cache.n_slots, (stack_index + 1) % cache.n_slots
        cache.slots[right], cache.slots[left] = cache.slots[left], cache.slots[right]
