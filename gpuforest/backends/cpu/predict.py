"""Sending rows down trees. CUDA twin: kernels/predict.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.bootstrap import Sampler, count_rows
from gpuforest.backends.cpu.intrinsics import Pointer, bits_float, pick, pointer_to, pointers
from gpuforest.backends.cpu.matrix import Values, value_at, values_of
from gpuforest.backends.cpu.statistics import LOW_WORD
from gpuforest.backends.cpu.threads import run_all, spans
from gpuforest.backends.protocol import Bootstrap
from gpuforest.jit import compiled, inlined, inner
from gpuforest.model.tree import Forest

_BATCH = 256  # Rows that walk a tree together, so that their cache misses overlap.
_ALL = np.empty((0, 0), np.uint8)


@inner
def _find_leaves(tree: Any, values: Values, walkers: Pointer, n: int, leaves: Pointer) -> None:
    """Walk the rows in walkers[3 * i] for i < n, and set leaves[row % _BATCH]."""
    branches = pointer_to(tree.branches, np.int64)
    for i in range(n):
        walkers[3 * i + 1], walkers[3 * i + 2] = 0, tree.n_leaves
        leaves[walkers[3 * i] % _BATCH] = 0
    n = n if tree.n_leaves > 1 else 0
    while n:
        n_walking = 0
        for i in range(n):
            row, place, reach = walkers[3 * i], walkers[3 * i + 1], walkers[3 * i + 2]
            branch = place & LOW_WORD
            threshold, word = bits_float(branches[2 * branch]), branches[2 * branch + 1]
            value, left_leaves = value_at(values, row, (word & LOW_WORD) >> 1), word >> 32
            goes_left = (value <= threshold) | ((value != value) & (word & 1 != 0))
            place += pick(goes_left, 1, left_leaves << 32 | left_leaves)
            reach = pick(goes_left, left_leaves, reach - left_leaves)
            leaves[row & (_BATCH - 1)] = place >> 32
            walkers[3 * n_walking], walkers[3 * n_walking + 1] = row, place
            walkers[3 * n_walking + 2] = reach
            n_walking += reach > 1
        n = n_walking


@inlined
def _add_leaf(tree: Any, leaf: int, n_classes: int, sums: Pointer, row: int) -> None:
    value = pointer_to(tree.value, np.float64)
    if n_classes == 0:
        sums[row] += value[leaf]
        return
    first, label = pointer_to(tree.first, np.uint32), pointer_to(tree.label, np.uint16)
    for item in range(first[leaf], first[leaf + 1]):
        sums[row * n_classes + label[item]] += value[item]


@compiled
def _add_trees(
    trees: Any, n_classes: int, values: Values, start: int, stop: int, drawn: Any, sums: Any
) -> None:
    """Add each tree's leaves to sums[start:stop], except where drawn[tree, row] is set."""
    scratch = np.empty(5 * _BATCH, np.int64)
    walkers, leaves = pointers(scratch), pointers(scratch[3 * _BATCH :])
    rows = scratch[4 * _BATCH :]
    for t in range(len(trees)):
        for first in range(start, stop, _BATCH):
            n = 0
            for row in range(first, min(first + _BATCH, stop)):
                walkers[3 * n] = rows[n] = row
                n += len(drawn) == 0 or drawn[t, row] == 0
            _find_leaves(trees[t], values, walkers, n, leaves)
            for row in rows[:n]:
                _add_leaf(trees[t], leaves[row % _BATCH], n_classes, pointers(sums), row)


@compiled
def _list_leaves(trees: Any, values: Values, start: int, stop: int, out: Any) -> None:
    scratch = np.empty(4 * _BATCH, np.int64)
    walkers, leaves = pointers(scratch), scratch[3 * _BATCH :]
    for t in range(len(trees)):
        for first in range(start, stop, _BATCH):
            n = min(_BATCH, stop - first)
            for i in range(n):
                walkers[3 * i] = first + i
            _find_leaves(trees[t], values, walkers, n, pointers(leaves))
            for row in range(first, first + n):
                out[t, row] = leaves[row % _BATCH]


def _spans(forest: Forest, matrix: Any, n_threads: int) -> list[tuple[int, int]]:
    most = max(4 * _BATCH, 2**23 // (matrix.shape[1] * matrix.itemsize))
    return spans(len(matrix), n_threads, 1 + 2**13 // len(forest.trees), most)


def predict(forest: Forest, matrix: Any, n_threads: int) -> NDArray[np.float64]:
    sums, values = np.zeros((len(matrix), forest.n_outputs)), values_of(matrix)
    tasks = [
        (forest.addresses, forest.n_classes, values, *span, _ALL, sums)
        for span in _spans(forest, matrix, n_threads)
    ]
    run_all(_add_trees, tasks, n_threads)
    sums /= len(forest.trees)
    return sums


def apply(forest: Forest, matrix: Any, n_threads: int) -> NDArray[np.int32]:
    out, values = np.empty((len(forest.trees), len(matrix)), np.int32), values_of(matrix)
    tasks = [(forest.addresses, values, *span, out) for span in _spans(forest, matrix, n_threads)]
    run_all(_list_leaves, tasks, n_threads)
    return out


def out_of_bag(
    forest: Forest, matrix: Any, bootstrap: Bootstrap, seeds: Any, first_row: int, n_threads: int
) -> NDArray[np.float64]:
    n_rows, sampler, values = len(matrix), Sampler(bootstrap), values_of(matrix)
    sums, n_trees = np.zeros((n_rows, forest.n_outputs)), np.zeros(n_rows, np.int32)

    def mark(seed: np.uint64, drawn: Any) -> None:
        counts = np.zeros(n_rows, np.uint32)
        count_rows(sampler.draw(seed), first_row, counts)
        np.not_equal(counts, 0, out=drawn.view(bool))

    batch = max(n_threads, 2**23 // n_rows)
    for start in range(0, len(seeds), batch):
        trees = forest.addresses[start : start + batch]
        drawn = np.empty((len(trees), n_rows), np.uint8)
        run_all(mark, zip(seeds[start:], drawn, strict=False), n_threads)
        tasks = [
            (trees, forest.n_classes, values, *span, drawn, sums)
            for span in _spans(forest, matrix, n_threads)
        ]
        run_all(_add_trees, tasks, n_threads)
        n_trees += len(trees) - drawn.sum(axis=0, dtype=np.int32)
    return np.divide(sums, np.where(n_trees, n_trees, np.nan)[:, None], out=sums)
