"""The reference rows that share most leaves with a row. CUDA twin: kernels/explain/similar.cu.

A *key* ranks a reference row in one integer. Its high half counts the trees in which the two rows
share a leaf. Its low half is the reference row's index, inverted, so that the earlier row wins a
tie.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.data.matrix import HostMatrix
from gpuforest.backends.cpu.predict.leaf_sums import apply
from gpuforest.core.arrays import Floats, Integers, Rows
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers, prefetch
from gpuforest.core.jit import allocating, compiled, inlined
from gpuforest.core.threads import even_ranges, run_all
from gpuforest.model.paths import MAX_VISITS
from gpuforest.model.tree import Forest

_LOW_WORD = 2**32 - 1
# A meeting is a row and a reference row in one leaf. So many take about a tenth of a second.
_TASK_MEETINGS = 2**25


class _LeafRows(NamedTuple):
    """The reference rows in each leaf."""

    rows: Rows  # [tree][i]: all reference rows, sorted by their leaf in that tree.
    starts: Rows  # Tree after tree: where each leaf's rows begin, and where the last leaf's end.
    tree_starts: Integers  # Where each tree begins in `starts`.


@compiled
def _sort_by_leaf(leaves: NDArray[np.int32], starts: Rows, rows: Rows) -> None:
    """Sort the reference rows by their leaf in one tree, with a counting sort.

    Their indices are written to `rows`, and where each leaf's begin to `starts`, which must be
    zero.
    """
    for leaf in leaves:
        starts[np.uint32(leaf)] += 1
    for leaf in range(1, len(starts)):
        starts[leaf] += starts[leaf - 1]
    for row in range(len(leaves)):
        leaf = np.uint32(leaves[row])
        starts[leaf] -= 1
        rows[starts[leaf]] = row


def _leaf_rows_of(forest: Forest, reference: HostMatrix, n_threads: int) -> _LeafRows:
    """Return the reference rows in each leaf of each tree."""
    rows = apply(forest, reference, n_threads).view(np.uint32)
    tree_starts = np.append(0, np.cumsum(forest.addresses["n_leaves"] + 1))
    starts = np.zeros(tree_starts[-1], np.uint32)

    def list_tree(t: int) -> None:
        """Replace rows[t], each row's leaf in tree t, with the row numbers sorted by leaf."""
        _sort_by_leaf(
            rows[t].astype(np.int32), starts[tree_starts[t] : tree_starts[t + 1]], rows[t]
        )

    run_all(list_tree, zip(range(len(rows))), n_threads if len(reference) > 2**13 else 1)
    return _LeafRows(rows, starts, tree_starts)


@inlined
def _replace_least(heap: Pointer[int], n: int, key: int) -> None:
    """Replace the least key of a min-heap of n keys by `key`, and restore the heap's order."""
    index = 0
    while 2 * index + 1 < n:
        child = 2 * index + 1
        child += child + 1 < n and heap[child + 1] < heap[child]
        if key < heap[child]:
            break
        heap[index], index = heap[child], child
    heap[index] = key


@allocating
def _find_keys(leaf_rows: _LeafRows, leaves: NDArray[np.int32], first: int, keys: Integers) -> None:
    """Write to each row of `keys` the k reference rows that share most leaves with a row, unsorted.

    keys[i] is for the row whose leaves are leaves[:, first + i], and k is the width of `keys`. A
    key has the number of shared leaves in its high half. Its low half is the reference row's index,
    inverted, so that the earlier row wins a tie. `leaf_rows` lists the reference rows in each leaf.
    """
    (n_trees, n_rows), k = leaf_rows.rows.shape, keys.shape[1]
    counts, listed = np.zeros(n_rows, np.uint32), np.empty(n_rows + 1, np.uint32)
    starts, stops, rows = np.empty(n_trees, np.int64), np.empty(n_trees, np.int64), leaf_rows.rows
    for row in range(len(keys)):
        for t in range(n_trees):  # Apart from the counting, so that these cache misses overlap.
            bounds = at(
                pointers(leaf_rows.starts), leaf_rows.tree_starts[t] + leaves[t, first + row]
            )
            starts[t], stops[t] = t * n_rows + as_int(bounds[0]), t * n_rows + as_int(bounds[1])
            prefetch(pointers(rows), starts[t])
        # The first k reference rows are always candidates, so that there are enough.
        for other in range(k):
            listed[other], keys[row, other] = other, -1
        n = k
        for t in range(n_trees):
            for index in range(starts[t], stops[t]):
                met = listed[np.uint64(n)] = pointers(rows)[index]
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
    """Return the k reference rows that share most leaves with each row, the most similar first.

    The result is two arrays of (n_rows, k): their indices, and the fraction of the trees in which
    they share the row's leaf.
    """
    leaf_rows, n_trees = _leaf_rows_of(forest, reference, n_threads), len(forest.trees)
    keys, chunk = np.empty((len(matrix), k), np.int64), max(1, MAX_VISITS // n_trees)
    n_meetings = k + n_trees + int((len(reference) // forest.addresses["n_leaves"]).sum())
    most = 1 + max(_TASK_MEETINGS, 8 * len(reference)) // n_meetings
    for offset in range(0, len(matrix), chunk):
        leaves, own = apply(forest, matrix[offset : offset + chunk], n_threads), keys[offset:]
        ranges = even_ranges(leaves.shape[1], n_threads, most // 256, most)
        run_all(_find_keys, [(leaf_rows, leaves, a, own[a:b]) for a, b in ranges], n_threads)
    keys.sort(axis=1)
    return _LOW_WORD - (keys[:, ::-1] & _LOW_WORD), (keys[:, ::-1] >> 32) / n_trees
