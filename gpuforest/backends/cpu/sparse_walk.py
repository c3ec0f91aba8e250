"""Finding the leaves of sparse rows, a *block* of 64 at a time.

The rows at a branch are bits of a word. Only those that store its feature are tested, and the rest
go the way of zero together. So a long run of tests on features that a row lacks costs it little.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.matrix import SparseView, stored_at
from gpuforest.backends.cpu.records import Branch, TreeAddresses
from gpuforest.backends.cpu.walk import Sets, feature_of, goes_left
from gpuforest.core.constants import BRANCH
from gpuforest.core.intrinsics import Pointer, as_int, at, count_bits, lowest_bit, pointer_to
from gpuforest.core.jit import inlined, inner
from gpuforest.core.sparse import SparseMatrix

BLOCK_ROWS = 64


class Block(NamedTuple):
    """A block's cells, feature by feature."""

    masks: Pointer[int]  # By feature: the rows that store it. Zero between uses.
    firsts: Pointer[int]  # By feature: where its values begin.
    values: Pointer[float]
    stack: Pointer[int]  # Four words for each group of rows that waits at a branch.
    rows: Pointer[int]  # This and the next are the result of `find_leaves`.
    leaves: Pointer[int]


def new_block(matrix: SparseMatrix, start: int, stop: int) -> Block:
    """For the blocks from row `start` on."""
    ends = np.append(matrix.starts[start:stop:BLOCK_ROWS], matrix.starts[stop])
    return Block(
        masks=np.zeros(matrix.n_features, np.int64),
        firsts=np.empty(matrix.n_features, np.uint32),
        values=np.empty((ends[1:] - ends[:-1]).max()),
        stack=np.empty(4 * BLOCK_ROWS, np.int64),
        rows=np.empty(BLOCK_ROWS, np.int64),
        leaves=np.empty(BLOCK_ROWS, np.int64),
    )


@inner
def fill_block(block: Block, matrix: SparseView, start: int, n_rows: int) -> None:
    starts, n_values = at(matrix.starts, start), 0
    for i in range(n_rows):
        for cell in range(starts[i], starts[i + 1]):
            block.masks[matrix.features[cell]] |= 1 << i
    for i in range(n_rows):
        for cell in range(starts[i], starts[i + 1]):
            feature = matrix.features[cell]
            before = count_bits(block.masks[feature] & (1 << i) - 1)
            if before == 0:
                block.firsts[feature] = n_values
                n_values += count_bits(block.masks[feature])
            block.values[block.firsts[feature] + before] = stored_at(matrix.values, cell)


@inlined
def clear_block(block: Block, matrix: SparseView, start: int, n_rows: int) -> None:
    for cell in range(matrix.starts[start], matrix.starts[start + n_rows]):
        block.masks[matrix.features[cell]] = 0


@inlined
def _on_left(block: Block, branch: Branch, members: int, rows: int, sets: Sets) -> int:
    feature = feature_of(branch, sets)
    stored = block.masks[feature]
    left, waiting = rows & ~stored & -as_int(goes_left(branch, members, 0.0, sets)), rows & stored
    while waiting:
        bit = waiting & -waiting
        value = block.values[block.firsts[feature] + count_bits(stored & bit - 1)]
        left, waiting = left | bit & -as_int(goes_left(branch, members, value, sets)), waiting ^ bit
    return left


@inner
def find_leaves(block: Block, tree: TreeAddresses, rows: int, sets: Sets) -> int:
    """List the rows whose bits are set, and their leaves. Returns how many they are."""
    branches: Pointer[Branch] = pointer_to(tree.branches, BRANCH)
    branch, leaf, n_in_reach, n_waiting, n = 0, 0, tree.n_leaves, 0, 0
    while True:
        while n_in_reach > 1:
            left = _on_left(block, branches[branch], tree.members, rows, sets)
            n_left = as_int(branches[branch].left_leaves)
            if left == 0:
                branch, leaf, n_in_reach = branch + n_left, leaf + n_left, n_in_reach - n_left
                continue
            if left != rows:
                right, n_waiting = at(block.stack, 4 * n_waiting), n_waiting + 1
                right[0], right[1] = branch + n_left, leaf + n_left
                right[2], right[3] = n_in_reach - n_left, rows ^ left
            branch, n_in_reach, rows = branch + 1, n_left, left
        while rows:
            block.rows[n], block.leaves[n] = lowest_bit(rows), leaf
            n, rows = n + 1, rows & rows - 1
        if n_waiting == 0:
            return n
        n_waiting -= 1
        right = at(block.stack, 4 * n_waiting)
        branch, leaf, n_in_reach, rows = right[0], right[1], right[2], right[3]
