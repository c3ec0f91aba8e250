"""Contributions along decision paths: each step's change in value goes to the split's feature.

A row climbs from its leaf to the root through a table of *steps*, one for each node but the root:
leaves first, then branches. A step is a row of eight-byte words. The first is a link, which holds
the parent's step (0 for the root, never a parent otherwise) above the parent's feature. Then come

- for regression and up to `_DENSE_CLASSES` classes, the changes in value. The first class is left
  out, since the changes in the shares add up to zero;
- for more classes, a factor and the ends of a list of gaps: the right child's shares less the
  left child's, for only the classes that the parent holds.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends import select
from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.intrinsics import Pointer, at, bits_float, pointer_to, pointers, prefetch
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.threads import run_all
from gpuforest.explain.query import Query
from gpuforest.model.means import Means
from gpuforest.model.nodes import NodeTable
from gpuforest.model.shares import Shares
from gpuforest.model.tree import Forest, Tree, address_table

_DENSE_CLASSES = 10
_BATCH = 128  # Rows that climb together, so that their cache misses overlap.
_LOW = 0xFFFFFFFF


class _Steps(NamedTuple):
    root: Floats  # Its values.
    words: Integers
    label: NDArray[np.uint16]
    gap: Floats


class _Climbs(NamedTuple):
    """The steps of a forest's trees, and the mean value of their roots."""

    steps: list[_Steps]
    addresses: Records
    bias: Floats


_climbs: WeakKeyDictionary[Forest, dict[int, _Climbs]] = WeakKeyDictionary()  # Made on first use.


def contributions_of(query: Query) -> tuple[Floats, Floats]:
    """Each row's bias (n_rows, n_outputs) and contributions (n_rows, n_features, n_outputs)."""
    forest = query.forest
    if forest.n_classes or forest.n_outputs == 1:
        return _contributions(query, forest, 0)
    # The changes in several means do not add up to zero, so each is taken alone.
    each = [_contributions(query, _only_output(forest, k), k) for k in range(forest.n_outputs)]
    bias, contributions = zip(*each, strict=True)
    return np.concatenate(bias, axis=-1), np.concatenate(contributions, axis=-1)


def _only_output(forest: Forest, k: int) -> Forest:
    own, trees = slice(k, None, forest.n_outputs), []
    for tree in forest.trees:
        _, n_rows, weight, mean, variance, *_ = tree.arrays
        trees.append(tree._replace(leaves=Means(n_rows, weight, mean[own], variance[own])))
    return Forest(trees, forest.n_features, 0)


def _contributions(query: Query, forest: Forest, key: int) -> tuple[Floats, Floats]:
    """`forest` has the branches of the query's."""
    known, n_rows = _climbs.setdefault(query.forest, {}), query.matrix.shape[0]
    if (climbs := known.get(key)) is None:
        tasks = [(tree, forest.n_outputs) for tree in forest.trees]
        steps = run_all(_steps_of, tasks, select.count_threads(query.n_jobs))
        bias = sum((own.root for own in steps), np.zeros(forest.n_outputs)) / len(steps)
        climbs = known[key] = _Climbs(steps, address_table(forest.n_leaves, steps), bias)
    out = np.zeros((n_rows, forest.n_features, forest.n_outputs))
    # The output stays in the cache while small trees pass, and large trees while it passes.
    n_bytes = min(max(8 * climbs.steps[0].words.nbytes, 2**17), 2**22)
    query.visit(_add_paths, climbs.addresses, out, most=max(2 * _BATCH, n_bytes // out[0].nbytes))
    return climbs.bias[None].repeat(n_rows, axis=0), out


def _steps_of(tree: Tree, n_outputs: int) -> _Steps:
    nodes = NodeTable(tree.branches)
    branches = np.flatnonzero(~nodes.is_leaf)
    below = np.concatenate([nodes.leaves, branches[1:]])
    above, link = nodes.parent[below], np.zeros(len(nodes.right), np.int64)
    link[branches[1:]] = np.arange(tree.n_leaves, len(below)) << 32
    link[branches] |= tree.features
    if isinstance(tree.leaves, Shares) and n_outputs > _DENSE_CLASSES:
        root, factor, ends, label, gap = tree.leaves.gaps(nodes, n_outputs)
        rest = np.column_stack([factor[below].view(np.int64), ends[above]])
    else:
        values = tree.leaves.node_values(nodes, n_outputs)
        root, label, gap = values[0].copy(), np.empty(0, np.uint16), np.empty(0)
        rest = (values[below] - values[above])[:, int(n_outputs > 1) :].view(np.int64)
    return _Steps(root, np.ascontiguousarray(np.column_stack([link[above], rest])), label, gap)


@inlined
def _climb(tree: np.void, climbers: Pointer, n: int, n_outputs: int, sums: Pointer) -> None:
    """Take n climbers to the root. Each is a step, and where its row starts in `sums`."""
    words = pointer_to(tree["words"], np.int64)
    label, gap = pointer_to(tree["label"], np.uint16), pointer_to(tree["gap"], np.float64)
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
    leaves: np.ndarray, offset: int, start: int, stop: int, trees: Records, out: Floats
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
            for k in range(1, n_outputs if n_outputs <= _DENSE_CLASSES else 0):
                cell[0] -= cell[k]
