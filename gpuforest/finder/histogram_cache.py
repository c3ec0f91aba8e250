"""Which nodes of a partition keep their histograms, so that a child's can be had by subtraction.

The back end has a pool of slots, each of which holds one node's histograms. A split node hands its
slot to its larger child. That child's next search sums only its sibling's rows, and subtracts those
sums from the parent's:

    node      rows   source        its histograms
    parent    9000   FROM_SLOT     are in slot 3 since it was searched
    left      2000   FROM_ROWS     are summed from its 2000 rows
    right     7000   FROM_PARENT   are slot 3 less the left's, and stay in slot 3

`owners` has the number of the node that owns each slot. No result depends on any of this.
"""

import numpy as np

from gpuforest.core.arrays import Features, Integers, Records
from gpuforest.core.constants import FROM_PARENT, FROM_ROWS, FROM_SLOT, N_BINS, NO_SLOT
from gpuforest.core.intrinsics import pointers
from gpuforest.core.jit import allocating, compiled, inlined
from gpuforest.core.records import TOTALS, PartitionNode

POOL_BYTES = 30 * 2**20  # Under 32 MiB, glibc reuses freed memory for the next partition.
_FREE = -1


def count_slots(features: Features, n_rows: int, least_cached: int) -> int:
    """Return how many slots the histogram cache should have. A slot holds one node's histograms of
    all the `features`.

    Only nodes of at least `least_cached` rows get a slot, which bounds how many can be of use for
    `n_rows` rows. Together they must also fit in POOL_BYTES.
    """
    slot_bytes = len(features) * N_BINS * TOTALS.itemsize
    return min(POOL_BYTES // slot_bytes, 2 * n_rows // least_cached)


def new_owners(nodes: Records, n_slots: int) -> Integers:
    """Empty the histogram cache: mark all `nodes` as having no cached histograms, and return a
    table of `n_slots` free slots.

    A slot holds one node's histograms, and the table has the number of that node, or _FREE.
    """
    nodes["slot"], nodes["source"] = NO_SLOT, FROM_ROWS
    return np.full(n_slots, _FREE)


@inlined
def _sibling_of(node: int) -> int:
    """Return the number of a node's sibling. Siblings are consecutive, and the left one is odd."""
    return node + 1 if node % 2 else node - 1


@inlined
def _free_slots(owners: Integers, batch_index: Integers, out: Integers) -> int:
    """Write to `out` the slots of the histogram cache that a batch of nodes may take, and return
    their number.

    `owners` has the node whose histograms each slot holds. Free slots come first, and then those of
    nodes outside the batch, whose `batch_index` is negative.
    """
    n = 0
    for slot in range(len(owners)):
        if owners[slot] == _FREE:
            out[n], n = slot, n + 1
    for slot in range(len(owners)):
        if owners[slot] != _FREE and batch_index[owners[slot]] < 0:
            out[n], n = slot, n + 1
    return n


@allocating
def plan_batch(
    nodes: Records, ids: Integers, owners: Integers, least_cached: int, batch: Records
) -> int:
    """Copy the records of the nodes `ids` to `batch` for a search, and return the batch's length.

    Siblings that histogram subtraction needs are added after them. A node of at least
    `least_cached` rows is given a slot of the histogram cache, to keep its histograms in, while
    there are any: if need be, that of a node outside the batch. `owners` has the node that holds
    each slot, and is updated.
    """
    batch_index, n = np.empty(len(nodes), np.int64), len(ids)
    for i in range(len(nodes)):
        batch_index[i] = -1
    nodes, batch = pointers(nodes), pointers(batch)  # Records are then quicker to copy.
    for i in range(len(ids)):
        batch[i], batch_index[ids[i]] = nodes[ids[i]], i
    for i in range(len(ids)):
        if batch[i].source == FROM_PARENT:
            other = _sibling_of(ids[i])
            if batch_index[other] < 0:
                batch[n], batch_index[other], n = nodes[other], n, n + 1
            batch[i].sibling, batch[batch_index[other]].sibling = batch_index[other], i
    free, n_taken = np.empty(len(owners), np.int64), 0
    n_free = _free_slots(owners, batch_index, free)
    for i in range(len(ids)):
        node: PartitionNode = batch[i]
        if node.slot == NO_SLOT and node.stop - node.start >= least_cached and n_taken < n_free:
            node.slot, n_taken = free[n_taken], n_taken + 1
            if owners[node.slot] != _FREE:
                nodes[owners[node.slot]].slot, nodes[owners[node.slot]].source = NO_SLOT, FROM_ROWS
            owners[node.slot] = ids[i]
    return n


@compiled
def keep_batch(nodes: Records, ids: Integers, batch: Records) -> None:
    """Copy the records of the searched nodes `ids` back from `batch` to `nodes`.

    Each is marked as having its fixed-point scale and, if it holds a slot of the histogram cache,
    as having its histograms there.
    """
    nodes = pointers(nodes)
    for i in range(len(ids)):
        nodes[ids[i]] = batch[i]
        node: PartitionNode = nodes[ids[i]]
        node.needs_scale, node.sibling = 0, -1
        node.source = FROM_ROWS if node.slot == NO_SLOT else FROM_SLOT


@inlined
def hand_down(nodes: Records, parent: int, left: int, owners: Integers, least_cached: int) -> None:
    """Pass a split node's cached histograms to its larger child, which can then get its own by
    subtracting its sibling's. If it cannot, free their slot in the cache.

    The children are `left` and `left + 1`. Both must keep the parent's fixed-point scale, and the
    parent must have at least `least_cached` rows. `owners` has the node that holds each slot.
    """
    node, slot = nodes[parent], nodes[parent].slot
    if slot == NO_SLOT:
        return
    owners[slot] = _FREE
    is_usable = node.source == FROM_SLOT and node.stop - node.start >= least_cached
    if is_usable and not (nodes[left].needs_scale or nodes[left + 1].needs_scale):
        larger = owners[slot] = left + (nodes[left].total.count < nodes[left + 1].total.count)
        nodes[larger].slot, nodes[larger].source = slot, FROM_PARENT
    node.slot, node.source = NO_SLOT, FROM_ROWS
