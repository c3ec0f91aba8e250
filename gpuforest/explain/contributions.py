"""Contributions along decision paths: each step's change in value goes to the split's feature.

A row climbs from its leaf to the root through a table of *steps*, one for each node but the root:
leaves first, then branches. A step is a row of eight-byte words. The first is a link, which holds
the parent's step (0 for the root, never a parent otherwise) above the parent's feature. Then come

- for regression and up to `_DENSE_CLASSES` classes, the changes in value. The first class is left
  out, since the changes in the shares add up to zero;
- for more classes, a factor and the ends of a list of gaps: the right child's shares less the
  left child's, for only the classes that the parent holds.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends import select
from gpuforest.core.criteria import GINI, SQUARED_ERROR
from gpuforest.core.intrinsics import at, bits_float, pointer_to, pointers, prefetch
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.threads import run_all
from gpuforest.explain.query import Query
from gpuforest.model.nodes import NO_NODE, class_weights, node_table, node_values
from gpuforest.model.tree import Forest, Tree

_DENSE_CLASSES = 10
_BATCH = 128  # Rows that climb together, so that their cache misses overlap.
_LOW = 0xFFFFFFFF


class _Steps(NamedTuple):
    words: NDArray[np.int64]
    label: NDArray[np.uint16]
    gap: NDArray[np.float64]


_ADDRESSES = np.dtype([(name, "i8") for name in ("n_leaves", *_Steps._fields)], align=True)


class Explainer:
    """The steps of a forest's trees, and the mean value of their roots."""

    def __init__(self, forest: Forest, n_jobs: int | None) -> None:
        tasks = [(tree, forest.n_classes) for tree in forest.trees]
        self.bias, self.steps = np.zeros(forest.n_outputs), []
        for root, steps in run_all(_steps_of, tasks, select.count_threads(n_jobs)):
            self.bias += root
            self.steps.append(steps)
        self.bias /= len(forest.trees)
        rows = [
            (tree.n_leaves, *(array.ctypes.data for array in steps))
            for tree, steps in zip(forest.trees, self.steps, strict=True)
        ]
        self.addresses = np.array(rows, _ADDRESSES)

    def explain(self, query: Query) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        forest = query.forest
        out = np.zeros((query.n_rows, forest.n_features, forest.n_outputs))
        # The output stays in the cache while small trees pass, and large trees while it passes.
        n_bytes = min(max(8 * self.steps[0].words.nbytes, 2**17), 2**22)
        most = max(2 * _BATCH, n_bytes // out[0].nbytes)
        query.visit(_add_paths, self.addresses, forest.n_classes, out, most=most)
        bias = self.bias[None].repeat(query.n_rows, axis=0)
        return (bias, out) if forest.n_classes else (bias.reshape(-1), out.reshape(out.shape[:2]))


def _steps_of(tree: Tree, n_classes: int) -> tuple[NDArray[np.float64], _Steps]:
    """The root's value, and the steps up to it."""
    table = node_table(tree, GINI if n_classes else SQUARED_ERROR)
    right, parent, _ = table.layout
    is_leaf = table.layout.is_leaf
    branches = np.flatnonzero(~is_leaf)
    nodes = np.concatenate([np.flatnonzero(is_leaf), branches[1:]])
    above = parent[nodes]
    link = np.zeros(len(right), np.int64)
    link[branches[1:]] = np.arange(tree.n_leaves, len(nodes)) << 32
    link[branches] |= tree.branches["test"] >> 1
    label, gap = np.empty(0, np.uint16), np.empty(0)
    if n_classes <= _DENSE_CLASSES:
        values = node_values(tree, table, n_classes)
        root, changes = values[0].copy(), values[nodes] - values[above]
        rest = changes[:, int(n_classes > 1) :].view(np.int64)
    else:
        root = np.bincount(tree.label, class_weights(tree)[1], n_classes) / table.weight[0]
        factor, ends = np.zeros(len(right)), np.zeros((len(right), 2), np.int64)
        leaves = tree.first, tree.label, tree.value
        label, gap = _list_gaps(right, table.weight, *leaves, n_classes, factor, ends)
        rest = np.column_stack([factor[nodes].view(np.int64), ends[above]])
    return root, _Steps(np.ascontiguousarray(np.column_stack([link[above], rest])), label, gap)


@compiled
def _list_gaps(
    right: NDArray,
    weight: NDArray,
    first: NDArray,
    label: NDArray,
    value: NDArray,
    n_classes: int,
    factor: NDArray,
    ends: NDArray,
) -> tuple[NDArray, NDArray]:
    """In reverse preorder, a branch finds its children's class shares on top of a stack."""
    classes, shares = np.empty(len(label), np.uint16), np.empty(len(label))
    start, seen = np.empty(len(right), np.int64), np.full(n_classes, NO_NODE)
    sides = np.zeros((n_classes, 2))
    labels, gaps, n_gaps = np.empty(len(label), np.uint16), np.empty(len(label)), 0
    top, leaf = 0, len(first) - 1
    for node in range(len(right) - 1, -1, -1):
        a, b = node + 1, right[node]
        if b == NO_NODE:
            leaf, start[node] = leaf - 1, top
            for entry in range(first[leaf], first[leaf + 1]):
                classes[top], shares[top] = label[entry], value[entry]
                top += 1
            continue
        stop = start[node] = start[b]
        for entry in range(start[b], top):
            held = classes[entry]
            if seen[held] != node:
                seen[held], sides[held, 0], sides[held, 1] = node, 0.0, 0.0
                classes[stop] = held
                stop += 1
            sides[held, np.int64(entry < start[a])] = shares[entry]
        top = stop
        on_right = weight[b] / weight[node] if weight[node] else 0.5
        factor[a], factor[b] = -on_right, 1 - on_right
        # A list of most classes is made one of all, which is added without its labels.
        is_full = 2 * (top - start[node]) > n_classes
        ends[node, 0] = n_gaps
        ends[node, 1] = n_gaps = n_gaps + (n_classes if is_full else top - start[node])
        while n_gaps > len(gaps):
            labels, gaps = np.concatenate((labels, labels)), np.concatenate((gaps, gaps))
        gaps[ends[node, 0] : n_gaps] = 0.0
        for entry in range(start[node], top):
            held = classes[entry]
            place = ends[node, 0] + (held if is_full else entry - start[node])
            labels[place], gaps[place] = held, sides[held, 1] - sides[held, 0]
            shares[entry] = sides[held, 0] + on_right * gaps[place]
    return labels[:n_gaps].copy(), gaps[:n_gaps].copy()


@inlined
def _climb(tree: Any, climbers: Any, n: int, n_outputs: int, sums: Any) -> None:
    """Take n climbers to the root. Each is a step, and where its row starts in `sums`."""
    words = pointer_to(tree.words, np.int64)
    label, gap = pointer_to(tree.label, np.uint16), pointer_to(tree.gap, np.float64)
    width = max(2, n_outputs) if n_outputs <= _DENSE_CLASSES else 4
    while n:
        n_climbing = 0
        for i in range(n):
            step, row = at(words, width * climbers[2 * i]), climbers[2 * i + 1]
            link = step[0]
            cell = at(sums, row + (link & _LOW) * n_outputs)
            prefetch(words, width * (link >> 32))
            if n_outputs == 1:
                cell[0] += bits_float(step[1])
            elif n_outputs <= _DENSE_CLASSES:
                for k in range(1, _DENSE_CLASSES):  # A constant bound, so that it is unrolled.
                    if k >= n_outputs:
                        break
                    cell[k] += bits_float(step[k])
            elif step[3] - step[2] == n_outputs:
                factor, gaps = bits_float(step[1]), at(gap, step[2])
                for k in range(n_outputs):
                    cell[k] += factor * gaps[k]
            else:
                factor = bits_float(step[1])
                for entry in range(step[2], step[3]):
                    cell[label[entry]] += factor * gap[entry]
            climbers[2 * n_climbing], climbers[2 * n_climbing + 1] = link >> 32, row
            n_climbing += link > _LOW
        n = n_climbing


@compiled
def _add_paths(
    leaves: NDArray, start: int, stop: int, offset: int, trees: Any, n_classes: int, out: NDArray
) -> None:
    _, n_features, n_outputs = out.shape
    scratch = np.empty(2 * _BATCH, np.int64)
    climbers, sums = pointers(scratch), pointers(out)
    for t in range(len(trees)):
        for first in range(start, stop if trees[t].n_leaves > 1 else start, _BATCH):
            n = min(_BATCH, stop - first)
            for i in range(n):
                scratch[2 * i] = leaves[t, first + i]
                scratch[2 * i + 1] = (offset + first + i) * n_features * n_outputs
            # The common widths are constants, so that each gets a loop of its own.
            if n_outputs == 1:
                _climb(trees[t], climbers, n, 1, sums)
            elif n_outputs == 2:
                _climb(trees[t], climbers, n, 2, sums)
            else:
                _climb(trees[t], climbers, n, n_outputs, sums)
    for row in range(offset + start, offset + stop):
        for feature in range(n_features):
            cell = at(sums, (row * n_features + feature) * n_outputs)
            for k in range(n_outputs):
                cell[k] /= len(trees)
            for k in range(1, n_classes if n_classes <= _DENSE_CLASSES else 0):
                cell[0] -= cell[k]
