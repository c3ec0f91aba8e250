"""From the leaves that rows reach to node numbers and decision paths."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.core.arrays import Integers, Records
from gpuforest.core.intrinsics import (
    as_int,
    at,
    keep_alive,
    lowest_bit,
    other_bits,
    pick,
    pointer_to,
    pointers,
)
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.records import BRANCH
from gpuforest.core.threads import run_all, spans
from gpuforest.model.nodes import NO_NODE, lay_out
from gpuforest.model.tree import Forest

MAX_VISITS = 2**24  # The most leaf numbers, of four bytes, that a caller holds at a time.
_TYPICAL_DEPTH = 8  # Laying out a whole tree pays once the rows' walks would cover it.
_TASK_VISITS = 2**18
_ROWS_FOR_THREADS = 2**13  # That each take whole trees.
_NO_DEPTHS, _NO_PATH = np.empty((0, 0), np.int64), np.empty(0, np.int32)

Marks = TypeVar("Marks", sparse.csr_array, sparse.csr_matrix)


class _Found(NamedTuple):
    """By tree and row. With a `path` to fill, `depths` gives each walk's start in it instead."""

    nodes: Integers
    depths: Integers
    path: NDArray[np.signedinteger]


def leaf_nodes(forest: Forest, leaves: NDArray[np.int32], n_threads: int = 1) -> Integers:
    """Node numbers (n_rows, n_trees) for leaf numbers (n_trees, n_rows)."""
    nodes, is_walked = np.empty(leaves.shape, np.int64), _is_walked(forest, leaves)
    found = _Found(nodes, np.empty_like(nodes) if is_walked else _NO_DEPTHS, _NO_PATH)
    (_descend_all if is_walked else _look_up_all)(forest, leaves, found, n_threads)
    return found.nodes.T


def decision_paths(
    forest: Forest, leaves: NDArray[np.int32], kind: type[Marks], n_threads: int = 1
) -> tuple[Marks, Integers]:
    """The nodes on each row's paths, marked, and each tree's first column."""
    (n_trees, n_rows), columns = leaves.shape, forest.extent.first_nodes
    is_walked = _is_walked(forest, leaves)
    found = _Found(np.empty(leaves.shape, np.int64), np.empty(leaves.shape, np.int64), _NO_PATH)
    (_descend_all if is_walked else _look_up_all)(forest, leaves, found, n_threads)
    n_marks = _place_walks(found.depths, starts := np.empty(n_rows + 1, np.int64))
    shape = n_rows, int(columns[-1])
    index: type[np.signedinteger] = np.int32 if max(n_marks, shape[1]) < 2**31 else np.int64
    path = np.empty(n_marks, index)
    is_copied = not is_walked and n_rows > min(_ROWS_FOR_THREADS, 256 * n_trees)
    found = _Found(found.nodes, found.depths, path)
    (_look_up_all if is_copied else _descend_all)(forest, leaves, found, n_threads)
    return kind((np.ones(n_marks, np.intp), path, starts.astype(index)), shape), columns.copy()


@compiled
def _place_walks(depths: Integers, starts: Integers) -> int:
    """Turn each depth into the walk's start, write each row's, and return the length of all."""
    n = starts[0] = 0
    for row in range(depths.shape[1]):
        for t in range(len(depths)):
            depths[t, row], n = n, n + depths[t, row] + 1
        starts[row + 1] = n
    return n


def _is_walked(forest: Forest, leaves: NDArray[np.int32]) -> bool:
    return leaves.shape[1] * _TYPICAL_DEPTH < forest.extent.mean_leaves + 2**10


def _look_up_all(forest: Forest, leaves: NDArray[np.int32], found: _Found, n_threads: int) -> None:
    addresses, columns = forest.addresses, forest.extent.first_nodes
    n_threads = n_threads if leaves.shape[1] > _ROWS_FOR_THREADS else 1
    parts = spans(len(leaves), n_threads, 1, 1 + _TASK_VISITS // leaves.shape[1])
    run_all(_look_up, [(addresses, columns, leaves, *span, found) for span in parts], n_threads)


@compiled
def _look_up(
    trees: Records, columns: Integers, leaves: NDArray[np.int32], start: int, stop: int, out: _Found
) -> None:
    """Lay out trees start to stop, each as a whole."""
    for t in range(start, stop):
        table, n_leaves = np.empty((3, 2 * trees[t].n_leaves - 1), np.int64), 0
        right, by_leaf, depth = table[0], table[1], table[2]  # `by_leaf` first takes the parents.
        lay_out(pointer_to(trees[t].branches, BRANCH), right, by_leaf, depth)
        if len(out.path):
            _copy_paths(depth, out.nodes[t], out.depths[t], columns[t], out.path)
            continue
        for node in range(len(right)):
            by_leaf[n_leaves], n_leaves = node, n_leaves + (right[node] == NO_NODE)
        for row in range(leaves.shape[1]):
            node = out.nodes[t, row] = pointers(by_leaf)[leaves[t, row]]
            if len(out.depths):
                out.depths[t, row] = pointers(depth)[node]
        keep_alive(table)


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
    addresses, columns = forest.addresses, forest.extent.first_nodes
    most = max(256, _TASK_VISITS // len(leaves))
    parts = spans(leaves.shape[1], n_threads, most // 8, most)
    run_all(_descend, [(addresses, columns, leaves, *span, found) for span in parts], n_threads)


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
def _descend(
    trees: Records, columns: Integers, leaves: NDArray[np.int32], start: int, stop: int, out: _Found
) -> None:
    """64 rows take a step each in turn, so that their cache misses overlap."""
    walks, path = np.empty((3, 64), np.int64), pointers(out.path)
    for t in range(len(trees)):
        tree, column = trees[t], columns[t]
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
