"""The reference rows that share most leaves with a row. CUDA twin: kernels/explain/similar.cu.

A *key* ranks a reference row: the trees in which it shares the leaf, then its number inverted.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.data.matrix import HostMatrix
from gpuforest.backends.cpu.predict.leaf_sums import apply
from gpuforest.core.arrays import Floats, Integers, Rows
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers, prefetch
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.threads import run_all, spans
from gpuforest.model.paths import MAX_VISITS
from gpuforest.model.tree import Forest

_LOW_WORD = 2**32 - 1
_TASK_MEETINGS = 2**25  # Of a row and a reference row in a leaf: about a tenth of a second.


class _Members(NamedTuple):
    """The reference rows in each leaf."""

    rows: Rows  # [tree], leaf by leaf.
    starts: Rows  # Where each leaf's begin, and after each tree's leaves, where they end.
    tree_starts: Integers  # In those.


@compiled
def _list_members(leaves: NDArray[np.int32], starts: Rows, rows: Rows) -> None:
    for leaf in leaves:
        starts[np.uint32(leaf)] += 1
    for leaf in range(1, len(starts)):
        starts[leaf] += starts[leaf - 1]
    for row in range(len(leaves)):
        leaf = np.uint32(leaves[row])
        starts[leaf] -= 1
        rows[starts[leaf]] = row


def _members_of(forest: Forest, reference: HostMatrix, n_threads: int) -> _Members:
    rows = apply(forest, reference, n_threads).view(np.uint32)
    tree_starts = np.append(0, np.cumsum(forest.addresses["n_leaves"] + 1))
    starts = np.zeros(tree_starts[-1], np.uint32)

    def list_tree(t: int) -> None:
        _list_members(
            rows[t].astype(np.int32), starts[tree_starts[t] : tree_starts[t + 1]], rows[t]
        )

    run_all(list_tree, zip(range(len(rows))), n_threads if len(reference) > 2**13 else 1)
    return _Members(rows, starts, tree_starts)


@inlined
def _replace_least(heap: Pointer[int], n: int, key: int) -> None:
    place = 0
    while 2 * place + 1 < n:
        child = 2 * place + 1
        child += child + 1 < n and heap[child + 1] < heap[child]
        if key < heap[child]:
            break
        heap[place], place = heap[child], child
    heap[place] = key


@compiled
def _find_keys(members: _Members, leaves: NDArray[np.int32], first: int, keys: Integers) -> None:
    """The highest ones, in any order, for the rows whose leaves are leaves[tree, first:]."""
    (n_trees, n_rows), k = members.rows.shape, keys.shape[1]
    counts, listed = np.zeros(n_rows, np.uint32), np.empty(n_rows + 1, np.uint32)
    starts, stops, rows = np.empty(n_trees, np.int64), np.empty(n_trees, np.int64), members.rows
    for row in range(len(keys)):
        for t in range(n_trees):  # Apart from the counting, so that these cache misses overlap.
            ends = at(pointers(members.starts), members.tree_starts[t] + leaves[t, first + row])
            starts[t], stops[t] = t * n_rows + as_int(ends[0]), t * n_rows + as_int(ends[1])
            prefetch(pointers(rows), starts[t])
        for other in range(k):  # Always candidates, so that there are enough.
            listed[other], keys[row, other] = other, -1
        n = k
        for t in range(n_trees):
            for place in range(starts[t], stops[t]):
                met = listed[np.uint64(n)] = pointers(rows)[place]
                n += (counts[met] == 0) & (met >= k)
                counts[met] += 1
        heap = at(pointers(keys), row * k)
        for met in listed[:n]:
            key, counts[met] = as_int(counts[met]) << 32 | _LOW_WORD - as_int(met), 0
            if key > heap[0]:
                _replace_least(heap, k, key)


def similar_rows(
    forest: Forest, matrix: HostMatrix, reference: HostMatrix, k: int, n_threads: int
) -> tuple[Integers, Floats]:
    members, n_trees = _members_of(forest, reference, n_threads), len(forest.trees)
    keys, chunk = np.empty((len(matrix), k), np.int64), max(1, MAX_VISITS // n_trees)
    n_meetings = k + n_trees + int((len(reference) // forest.addresses["n_leaves"]).sum())
    most = 1 + max(_TASK_MEETINGS, 8 * len(reference)) // n_meetings
    for offset in range(0, len(matrix), chunk):
        leaves, own = apply(forest, matrix[offset : offset + chunk], n_threads), keys[offset:]
        parts = spans(leaves.shape[1], n_threads, most // 256, most)
        run_all(_find_keys, [(members, leaves, a, own[a:b]) for a, b in parts], n_threads)
    keys.sort(axis=1)
    return _LOW_WORD - (keys[:, ::-1] & _LOW_WORD), (keys[:, ::-1] >> 32) / n_trees
