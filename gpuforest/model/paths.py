"""From the leaves that rows reach to node numbers and decision paths."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.core.arrays import Integers, Records
from gpuforest.core.constants import BRANCH
from gpuforest.core.intrinsics import as_int, lowest_bit, other_bits, pick, pointer_to, pointers
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.threads import run_all, spans
from gpuforest.model.nodes import NodeTable
from gpuforest.model.tree import Forest

MAX_VISITS = 2**24  # The most leaf numbers, of four bytes, that a caller holds at a time.
_TYPICAL_DEPTH = 8  # Laying out a whole tree pays once the rows' walks would cover it.
_TASK_VISITS = 2**18


class _Found(NamedTuple):
    """By tree and row. With a `path` to fill, `depths` gives each walk's start in it instead."""

    nodes: Integers
    depths: Integers
    first_columns: Integers  # By tree.
    path: NDArray[np.signedinteger]


def leaf_nodes(forest: Forest, leaves: NDArray[np.int32], n_threads: int = 1) -> Integers:
    """Node numbers (n_rows, n_trees) for leaf numbers (n_trees, n_rows)."""
    return _ends(forest, leaves, n_threads, with_depths=False).nodes.T


def decision_paths(
    forest: Forest, leaves: NDArray[np.int32], n_threads: int = 1
) -> tuple[sparse.csr_array, Integers]:
    """A CSR array that marks the nodes on each row's paths, and each tree's first column."""
    found = _ends(forest, leaves, n_threads, with_depths=True)
    starts = np.append(0, np.cumsum(found.depths.T + 1))
    columns, n_marks = found.first_columns, starts[-1]
    path = np.empty(n_marks, np.int32 if max(n_marks, columns[-1]) < 2**31 else np.int64)
    found.depths[:] = starts[:-1].reshape(found.depths.T.shape).T
    _descend_all(forest, leaves, found._replace(path=path), n_threads)
    arrays = np.ones(n_marks, np.intp), path, starts[:: len(leaves)].astype(path.dtype)
    return sparse.csr_array(arrays, (leaves.shape[1], columns[-1])), columns


def _ends(forest: Forest, leaves: NDArray[np.int32], n_threads: int, with_depths: bool) -> _Found:
    sizes, nodes = forest.addresses["n_leaves"], np.empty(leaves.shape, np.int64)
    is_walked = leaves.shape[1] * _TYPICAL_DEPTH < sizes.mean() + 2**10
    depths = np.empty(leaves.shape if with_depths or is_walked else (len(leaves), 0), np.int64)
    found = _Found(nodes, depths, np.append(0, np.cumsum(2 * sizes - 1)), np.empty(0, np.int32))

    def look_up(t: int) -> None:
        table = NodeTable(forest.trees[t].branches)
        table.leaves.take(leaves[t], out=nodes[t], mode="clip")
        if with_depths:
            table.depth.take(nodes[t], out=depths[t], mode="clip")

    if is_walked:
        _descend_all(forest, leaves, found, n_threads)
    else:
        run_all(look_up, zip(range(len(leaves))), n_threads if leaves.shape[1] > 2**13 else 1)
    return found


def _descend_all(forest: Forest, leaves: NDArray[np.int32], found: _Found, n_threads: int) -> None:
    most = max(256, _TASK_VISITS // len(leaves))
    parts = spans(leaves.shape[1], n_threads, most // 8, most)
    run_all(_descend, [(forest.addresses, leaves, *span, found) for span in parts], n_threads)


@inlined
def _step(branches: int, goal: int, walks: Integers, i: int) -> bool:
    """A walk is its branch, its first leaf and its count of leaves. Returns whether it goes on."""
    branch: np.record = pointer_to(branches, BRANCH)[walks[0, i]]
    on_left = as_int(branch.left_leaves)
    is_left = goal < walks[1, i] + on_left
    walks[0, i] += pick(is_left, 1, on_left)
    walks[1, i] += pick(is_left, 0, on_left)
    walks[2, i] = pick(is_left, on_left, walks[2, i] - on_left)
    return walks[2, i] > 1


@compiled
def _descend(trees: Records, leaves: NDArray[np.int32], start: int, stop: int, out: _Found) -> None:
    """64 rows take a step each in turn, so that their cache misses overlap."""
    walks, path = np.empty((3, 64), np.int64), pointers(out.path)
    for t in range(len(trees)):
        tree, column = trees[t], out.first_columns[t]
        for first in range(start, stop, 64):
            goals, depths, walking, depth = leaves[t, first:], out.depths[t, first:], 0, 0
            n = min(64, stop - first)
            for i in range(n):
                walks[0, i], walks[1, i], walks[2, i] = 0, 0, tree.n_leaves
                walking |= (tree.n_leaves > 1) << i
                if len(out.path):
                    path[depths[i]] = column
                else:
                    depths[i] = 0
            while walking:
                waiting, walking, depth = walking, 0, depth + 1
                while waiting:
                    i, waiting = lowest_bit(waiting), other_bits(waiting)
                    walking |= _step(tree.branches, goals[i], walks, i) << i
                    if len(out.path):
                        path[depths[i] + depth] = column + walks[0, i] + walks[1, i]
                    else:
                        depths[i] = depth
            for i in range(n):
                out.nodes[t, first + i] = walks[0, i] + walks[1, i]
