"""From the leaves that rows reach to node numbers and decision paths."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.core.arrays import Integers, Records
from gpuforest.core.intrinsics import as_int
from gpuforest.core.jit import compiled
from gpuforest.model.nodes import NodeTable
from gpuforest.model.tree import Forest, Tree

MAX_VISITS = 2**24  # The most leaf numbers, of four bytes, that a caller holds at a time.
_TYPICAL_DEPTH = 16  # Laying out a whole tree pays once the rows' walks would cover it.


def leaf_nodes(forest: Forest, leaves: NDArray[np.int32]) -> Integers:
    """Node numbers (n_rows, n_trees) for leaf numbers (n_trees, n_rows)."""
    nodes = np.empty(leaves.shape, np.intp)
    for tree, reached, out in zip(forest.trees, leaves, nodes, strict=True):
        if len(reached) * _TYPICAL_DEPTH >= tree.n_leaves:
            out[:] = NodeTable(tree.branches).leaves[reached]
        else:
            path, offsets = _paths(tree, reached)
            out[:] = path[offsets[1:] - 1]
    return nodes.T


def decision_paths(forest: Forest, leaves: NDArray[np.int32]) -> tuple[sparse.csr_array, Integers]:
    """A CSR array that marks the nodes on each row's paths, and each tree's first column."""
    blocks = []
    for tree, reached in zip(forest.trees, leaves, strict=True):
        path, offsets = _paths(tree, reached)
        shape = len(reached), 2 * tree.n_leaves - 1
        blocks.append(sparse.csr_array((np.ones(len(path), np.intp), path, offsets), shape))
    return sparse.hstack(blocks, "csr"), np.cumsum([0, *(block.shape[1] for block in blocks)])


def _paths(tree: Tree, leaves: NDArray[np.int32]) -> tuple[Integers, Integers]:
    offsets = np.zeros(len(leaves) + 1, np.int64)
    _walk(tree.branches, leaves, offsets, np.empty(0, np.int64))
    path = np.empty(offsets[-1], np.int64)
    _walk(tree.branches, leaves, offsets, path)
    return path, offsets


@compiled
def _walk(branches: Records, leaves: NDArray[np.int32], offsets: Integers, path: Integers) -> None:
    """Set each row's offset, and fill `path` unless it is empty."""
    step = 0
    for row in range(len(leaves)):
        branch, leaf, n_leaves = 0, 0, len(branches) + 1
        while True:
            if len(path):
                path[step] = branch + leaf
            step += 1
            if n_leaves == 1:
                break
            on_left = as_int(branches[branch].left_leaves)
            if leaves[row] < leaf + on_left:
                branch, n_leaves = branch + 1, on_left
            else:
                branch, leaf, n_leaves = branch + on_left, leaf + on_left, n_leaves - on_left
        offsets[row + 1] = step
