"""Shortcuts for sparse rows, through trees that are far deeper than a row has stored entries.

A *chain* is a sequence of internal nodes in which each is the child that a zero goes to. On one-hot
columns a chain has a node for nearly every category. A row follows it as far as the first node that
tests one of its stored entries, so it can go straight there:

    chain    a - b - c - d - e - f      A row that stores only the feature of e skips from a to e.
             |   |   |   |   |   |      One that stores none of them skips to f.

Internal nodes are numbered chain by chain, and that number is a node's *rank*. Each feature lists
the ranks of the nodes that test it. The walkers are those of diverging_paths.py.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import SparseView
from gpuforest.core.arrays import Features, Integers
from gpuforest.core.jit import inlined, inner


class Shortcuts(NamedTuple):
    """The chains of one tree, and the rows that are walking down it."""

    matrix: SparseView
    slots: Features  # By feature: its number among those that the tree tests, from 1 on; or 0.
    pairs: Integers  # By walker: the indices of its row and of its permuted row.
    rank: Integers  # By internal node; -1 until it is ranked.
    last_rank: Integers  # By internal node: the rank of the last one in its chain.
    internal_node_at: Integers  # By rank.
    starts: Integers  # By slot: where its range of `ranks` begins; and where the last one ends.
    ranks: Integers  # The ranks of the nodes that test each slot, in ascending order.
    period: int  # Walkers look for a shortcut once in so many rounds of steps.
    n_rounds: Integers  # One number: the rounds so far.


def new_shortcuts(
    matrix: SparseView, slots: Features, n_internal_nodes: int, n_walkers: int, row_length: float
) -> Shortcuts:
    """Return empty tables for `find_chains`, with which sparse rows can skip nodes of one tree.

    `slots` numbers the features that the tree tests, from 1 on. `n_walkers` rows go down it
    together, and they have `row_length` stored entries on average. The more they have, the more a
    search for a shortcut costs and the less it gains, so the period between searches grows as their
    square. At 30 entries a row, a period that grew linearly took 1.35 times as long.
    """
    return Shortcuts(
        matrix=matrix,
        slots=slots,
        pairs=np.empty((n_walkers, 2), np.int64),
        rank=np.full(n_internal_nodes, -1, np.int64),
        last_rank=np.empty(n_internal_nodes, np.int64),
        internal_node_at=np.empty(n_internal_nodes, np.int64),
        starts=np.zeros(int(slots.max()) + 2, np.int64),
        ranks=np.empty(n_internal_nodes, np.int64),
        period=int(2 * (row_length + 1) ** 2),
        n_rounds=np.zeros(1, np.int64),
    )


@inner
def find_chains(chains: Shortcuts, zero_child: Integers, slot_of: Integers) -> None:
    """Fill in `chains`: number a tree's internal nodes chain by chain, and list them by feature.

    A chain is a sequence of nodes in which each is the child that a zero goes to, and a node's new
    number is its rank. For each internal node, in preorder, `zero_child` is that child (negative
    for a leaf), and `slot_of` is its feature's number among those that the tree tests.
    """
    n_ranked = 0
    for head in range(len(zero_child)):
        first, internal_node = n_ranked, head
        while internal_node >= 0 and chains.rank[internal_node] < 0:
            chains.rank[internal_node], chains.internal_node_at[n_ranked] = n_ranked, internal_node
            internal_node, n_ranked = zero_child[internal_node], n_ranked + 1
        for rank in range(first, n_ranked):
            chains.last_rank[chains.internal_node_at[rank]] = n_ranked - 1
        chains.starts[slot_of[head]] += 1
    for slot in range(1, len(chains.starts)):
        chains.starts[slot] += chains.starts[slot - 1]
    for rank in range(n_ranked - 1, -1, -1):  # Each slot's range is filled from its end.
        slot = slot_of[chains.internal_node_at[rank]]
        chains.starts[slot] -= 1
        chains.ranks[chains.starts[slot]] = rank


@inlined
def is_due(chains: Shortcuts) -> bool:
    """Count a round of steps down the tree, and return True once in `chains.period` rounds.

    Those are the rounds in which sparse rows look for nodes that they can skip.
    """
    chains.n_rounds[0] += 1
    return chains.n_rounds[0] % chains.period == 0


@inner
def skip(chains: Shortcuts, internal_node: int, walker: int) -> int:
    """Return the internal node to which a sparse row can skip from `internal_node`.

    `chains.pairs[walker]` has the row and the one that it is permuted with. Along the chain of
    children that a zero goes to, the result is the first node, from this one on, that tests a value
    stored by either row, or else the last. If too little of the chain is left to repay the search,
    it is `internal_node` itself.
    """
    here, nearest = chains.rank[internal_node], chains.last_rank[internal_node]
    if nearest - here < chains.period:
        return internal_node
    for whose in range(2):
        row = chains.pairs[walker, whose]
        for entry in range(chains.matrix.starts[row], chains.matrix.starts[row + 1]):
            slot = chains.slots[chains.matrix.features[entry]]
            low, high = chains.starts[slot], chains.starts[slot + 1]
            while low < high:
                middle = (low + high) // 2
                if chains.ranks[middle] < here:
                    low = middle + 1
                else:
                    high, nearest = middle, min(nearest, chains.ranks[middle])
    return chains.internal_node_at[nearest]
