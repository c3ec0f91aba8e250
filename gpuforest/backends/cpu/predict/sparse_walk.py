"""Finding the leaves of sparse rows, a *block* of 64 at a time.

The rows at a node are bits of a word. Only those that store its feature are tested, and the rest
go the way of zero together. So a long run of tests on features that a row lacks costs it little.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.data.matrix import SparseView, stored_at
from gpuforest.backends.cpu.predict.walk import (
    CategoricalSplits,
    CategoryLists,
    feature_of,
    goes_left,
)
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    lowest_bit,
    other_bits,
    pick,
    pointer_to,
)
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import INTERNAL_NODE, InternalNode, TreeAddresses, dtype_of
from gpuforest.model.walks import WalkPosition, child_of

SPARSE_BLOCK_ROWS = 64


class Waiting(Protocol):
    """Rows that went right at a split, and wait at that `WalkPosition` until the left one is
    done."""

    internal_node: int
    first_leaf: int
    n_leaves: int
    rows: int  # As bits.


_WAITING = dtype_of(Waiting)


class SparseRowBlock(NamedTuple):
    """Scratch for a block of rows."""

    masks: Pointer[int]  # By feature: the rows that store it. Zero between uses.
    # Each row's first stored entry in the matrix, and then the end of the last row.
    starts: Pointer[int]
    stack: Pointer[Waiting]
    rows: Pointer[int]  # This and the next are the result of `find_leaves`.
    leaves: Pointer[int]


def new_block(n_features: int) -> SparseRowBlock:
    """Return one thread's scratch for sending SPARSE_BLOCK_ROWS sparse rows down trees together."""
    return SparseRowBlock(
        masks=np.zeros(n_features, np.int64),
        starts=np.empty(SPARSE_BLOCK_ROWS + 1, np.int64),
        stack=np.empty(SPARSE_BLOCK_ROWS, _WAITING),
        rows=np.empty(SPARSE_BLOCK_ROWS, np.int64),
        leaves=np.empty(SPARSE_BLOCK_ROWS, np.int64),
    )


@inlined
def fill_block(block: SparseRowBlock, matrix: SparseView, start: int, n_rows: int) -> None:
    """Note in `block` what n_rows rows of a sparse matrix store, from row `start` on.

    `block.starts` gets where each row's stored values begin. In `block.masks`, which must be zero,
    bit i of a feature's word is set if row start + i stores that feature.
    """
    for i in range(n_rows + 1):
        block.starts[i] = matrix.starts[start + i]
    for i in range(n_rows):
        for entry in range(block.starts[i], block.starts[i + 1]):
            block.masks[matrix.features[entry]] |= 1 << i


@inlined
def clear_block(block: SparseRowBlock, matrix: SparseView, n_rows: int) -> None:
    """Zero `block.masks` again: the bits that tell which of its n_rows rows store each feature."""
    for entry in range(block.starts[0], block.starts[n_rows]):
        block.masks[matrix.features[entry]] = 0


@inlined
def _value_in(block: SparseRowBlock, matrix: SparseView, i: int, feature: int) -> float:
    """Return the value of a feature in the block's row i, which must store it.

    It is found by bisection. Few splits need a value, so that is cheaper than unpacking the rows.
    """
    entry, n = block.starts[i], block.starts[i + 1] - block.starts[i]
    while n > 1:
        entry, n = (
            entry + pick(matrix.features[entry + (n >> 1)] <= feature, n >> 1, 0),
            n - (n >> 1),
        )
    return stored_at(matrix.values, entry)


@inlined
def _on_left(
    block: SparseRowBlock,
    matrix: SparseView,
    internal_node: InternalNode,
    lists: CategoryLists,
    rows: int,
    has_categorical: CategoricalSplits,
) -> int:
    """Return, as bits, those of `rows` that go to the left child of an internal node.

    Bit i stands for row i of the sparse rows in `block`. Those that store nothing for the node's
    feature all go the way of zero.
    """
    feature = feature_of(internal_node, has_categorical)
    waiting = rows & block.masks[feature]
    left = (rows ^ waiting) & -as_int(goes_left(internal_node, lists, 0.0, has_categorical))
    while waiting:
        i, waiting = lowest_bit(waiting), other_bits(waiting)
        left |= (
            as_int(
                goes_left(
                    internal_node, lists, _value_in(block, matrix, i, feature), has_categorical
                )
            )
            << i
        )
    return left


@inner
def find_leaves(
    block: SparseRowBlock,
    matrix: SparseView,
    tree: TreeAddresses,
    rows: int,
    has_categorical: CategoricalSplits,
) -> int:
    """Send the block's rows whose bits are set in `rows` down a tree, and return their number.

    Their indices in the block are written to `block.rows`, and their leaves to `block.leaves`.
    """
    internal_nodes: Pointer[InternalNode] = pointer_to(tree.internal_nodes, INTERNAL_NODE)
    here, n_waiting, n = WalkPosition(0, 0, tree.n_leaves), 0, 0
    while True:
        while here.n_leaves > 1:
            left = _on_left(
                block,
                matrix,
                internal_nodes[here.internal_node],
                CategoryLists(tree.members, tree.pools),
                rows,
                has_categorical,
            )
            left_leaves = as_int(internal_nodes[here.internal_node].left_leaves)
            right = child_of(here, left_leaves, False)
            if left == 0:
                here = right
                continue
            if left != rows:
                waiting, n_waiting = block.stack[n_waiting], n_waiting + 1
                waiting.internal_node, waiting.first_leaf, waiting.n_leaves = right
                waiting.rows = rows ^ left
            here, rows = child_of(here, left_leaves, True), left
        while rows:
            block.rows[n], block.leaves[n] = lowest_bit(rows), here.first_leaf
            n, rows = n + 1, other_bits(rows)
        if n_waiting == 0:
            return n
        n_waiting -= 1
        waiting = block.stack[n_waiting]
        here, rows = (
            WalkPosition(waiting.internal_node, waiting.first_leaf, waiting.n_leaves),
            waiting.rows,
        )
