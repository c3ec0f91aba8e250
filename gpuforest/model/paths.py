"""From the leaves that rows reach to node numbers and decision paths."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.core.arrays import Integers, Records
from gpuforest.core.constants import BRANCH
from gpuforest.core.intrinsics import as_int, at, lowest_bit, other_bits, pick, pointer_to, pointers
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.threads import run_all, spans
from gpuforest.model.nodes import NodeTable
from gpuforest.model.tree import Forest

MAX_VISITS = 2**24  # The most leaf numbers, of four bytes, that a caller holds at a time.
_TYPICAL_DEPTH = 8  # Laying out a whole tree pays once the rows' walks would cover it.
_TASK_VISITS = 2**18
_ROWS_FOR_THREADS = 2**13  # That each take whole trees.


Marks = TypeVar("Marks", sparse.csr_array, sparse.csr_matrix)


class _Found(NamedTuple):
    """By tree and row. With a `path` to fill, `depths` gives each walk's start in it instead."""

    nodes: Integers
    depths: Integers
    first_columns: Integers  # By tree.
    path: NDArray[np.signedinteger]


def leaf_nodes(forest: Forest, leaves: NDArray[np.int32], n_threads: int = 1) -> Integers:
    """Node numbers (n_rows, n_trees) for leaf numbers (n_trees, n_rows)."""
    if _is_walked(forest, leaves):
        _descend_all(forest, leaves, found := _new_found(forest, leaves), n_threads)
        return found.nodes.T
    nodes = np.empty(leaves.shape, np.int64)

    def look_up(t: int) -> None:
        NodeTable(forest.trees[t].branches).leaves.take(leaves[t], out=nodes[t], mode="clip")

    _for_each_tree(look_up, leaves, n_threads)
    return nodes.T


def decision_paths(
    forest: Forest, leaves: NDArray[np.int32], kind: type[Marks], n_threads: int = 1
) -> tuple[Marks, Integers]:
    """The nodes on each row's paths, marked, and each tree's first column."""
    is_walked, found = _is_walked(forest, leaves), _new_found(forest, leaves)
    (_descend_all if is_walked else _look_up_all)(forest, leaves, found, n_threads)
    columns, starts = found.first_columns, np.zeros(leaves.size + 1, np.int64)
    np.cumsum(found.depths.T + 1, out=starts[1:])
    path = np.empty(starts[-1], np.int32 if max(starts[-1], columns[-1]) < 2**31 else np.int64)
    found.depths[:] = starts[:-1].reshape(found.depths.T.shape).T
    is_copied = not is_walked and leaves.shape[1] > min(_ROWS_FOR_THREADS, 256 * len(leaves))
    (_copy_all if is_copied else _descend_all)(forest, leaves, found._replace(path=path), n_threads)
    arrays = np.ones(len(path), np.intp), path, starts[:: len(leaves)].astype(path.dtype)
    return kind(arrays, (leaves.shape[1], int(columns[-1]))), columns


def _is_walked(forest: Forest, leaves: NDArray[np.int32]) -> bool:
    return leaves.shape[1] * _TYPICAL_DEPTH < forest.extent.mean_leaves + 2**10


def _new_found(forest: Forest, leaves: NDArray[np.int32]) -> _Found:
    nodes, depths = np.empty(leaves.shape, np.int64), np.empty(leaves.shape, np.int64)
    first_columns = 2 * forest.extent.first_leaves - np.arange(len(leaves) + 1)
    return _Found(nodes, depths, first_columns, np.empty(0, np.int32))


def _for_each_tree(work: Callable[[int], None], leaves: NDArray[np.int32], n_threads: int) -> None:
    run_all(work, zip(range(len(leaves))), n_threads if leaves.shape[1] > _ROWS_FOR_THREADS else 1)


def _look_up_all(forest: Forest, leaves: NDArray[np.int32], found: _Found, n_threads: int) -> None:
    def look_up(t: int) -> None:
        table = NodeTable(forest.trees[t].branches)
        table.leaves.take(leaves[t], out=found.nodes[t], mode="clip")
        table.depth.take(found.nodes[t], out=found.depths[t], mode="clip")

    _for_each_tree(look_up, leaves, n_threads)


def _copy_all(forest: Forest, leaves: NDArray[np.int32], found: _Found, n_threads: int) -> None:
    def copy(t: int) -> None:
        depth, column = NodeTable(forest.trees[t].branches).depth, found.first_columns[t]
        _copy_paths(depth, found.nodes[t], found.depths[t], column, found.path)

    _for_each_tree(copy, leaves, n_threads)


@compiled
def _copy_paths(
    depth: Integers, ends: Integers, starts: Integers, column: int, path: NDArray[np.signedinteger]
) -> None:
    """Go through the nodes in preorder, and give the path at hand to the rows that end there."""
    last_row, earlier = np.full(len(depth), -1, np.int32), np.empty(len(ends), np.int32)
    for row in range(len(ends)):
        earlier[row], last_row[ends[row]] = last_row[ends[row]], row
    above = np.empty(len(depth), path.dtype)
    for node in range(len(depth)):
        above[depth[node]], row = column + node, last_row[node]
        while row >= 0:
            own = at(pointers(path), starts[row])
            for level in range(depth[node] + 1):
                own[level] = above[level]
            row = earlier[row]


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
