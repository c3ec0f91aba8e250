"""Which nodes of a partition keep their histograms, so that a child's can be had by subtraction.

A split node hands its slot to its larger child. That child's next search sums only its sibling's
rows, and takes those sums from the parent's. No result depends on any of this.
"""

import numpy as np

from gpuforest.core.arrays import Features, Integers, Records
from gpuforest.core.constants import FROM_PARENT, FROM_ROWS, FROM_SLOT, N_BINS, NO_SLOT
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.records import TOTALS, PartitionNode

POOL_BYTES = 2**25
_FREE = -1


def count_slots(features: Features, n_rows: int, least_cached: int) -> int:
    slot_bytes = len(features) * N_BINS * TOTALS.itemsize
    return min(POOL_BYTES // slot_bytes, 2 * n_rows // least_cached)


def new_owners(nodes: Records, n_slots: int) -> Integers:
    """Forget all histograms. Returns the node that has each slot."""
    nodes["slot"], nodes["source"] = NO_SLOT, FROM_ROWS
    return np.full(n_slots, _FREE)


@inlined
def _sibling_of(node: int) -> int:
    return node + 1 if node % 2 else node - 1


@inlined
def _free_slots(owners: Integers, places: Integers, out: Integers) -> int:
    """List those that are free, and then those of nodes outside the batch."""
    n = 0
    for slot in range(len(owners)):
        if owners[slot] == _FREE:
            out[n], n = slot, n + 1
    for slot in range(len(owners)):
        if owners[slot] != _FREE and places[owners[slot]] < 0:
            out[n], n = slot, n + 1
    return n


@compiled
def plan_batch(
    nodes: Records, ids: Integers, owners: Integers, least_cached: int, batch: Records
) -> int:
    """Fill in a batch: the nodes `ids`, then any siblings that they need. Returns its length."""
    places, n = np.full(len(nodes), -1), len(ids)
    for i in range(len(ids)):
        batch[i], places[ids[i]] = nodes[ids[i]], i
    for i in range(len(ids)):
        if batch[i].source == FROM_PARENT:
            other = _sibling_of(ids[i])
            if places[other] < 0:
                batch[n], places[other], n = nodes[other], n, n + 1
            batch[i].sibling, batch[places[other]].sibling = places[other], i
    free, n_taken = np.empty(len(owners), np.int64), 0
    n_free = _free_slots(owners, places, free)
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
    """After a search."""
    for i in range(len(ids)):
        nodes[ids[i]] = batch[i]
        node: PartitionNode = nodes[ids[i]]
        node.needs_scale, node.sibling = 0, -1
        node.source = FROM_ROWS if node.slot == NO_SLOT else FROM_SLOT


@inlined
def hand_down(nodes: Records, parent: int, left: int, owners: Integers, least_cached: int) -> None:
    """Children that have no slot yet get the parent's, if it is of use."""
    node, slot = nodes[parent], nodes[parent].slot
    if slot == NO_SLOT:
        return
    owners[slot] = _FREE
    is_whole = node.source == FROM_SLOT and node.stop - node.start >= least_cached
    if is_whole and not (nodes[left].needs_scale or nodes[left + 1].needs_scale):
        larger = owners[slot] = left + (nodes[left].total.count < nodes[left + 1].total.count)
        nodes[larger].slot, nodes[larger].source = slot, FROM_PARENT
    node.slot, node.source = NO_SLOT, FROM_ROWS
