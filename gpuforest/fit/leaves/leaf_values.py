"""The leaf values that back ends do not compute: those of several outputs, and medians.

They are worked out on the host, once for all back ends, from the leaf that each row reaches.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Targets
from gpuforest.core.arrays import Floats, Integers, Rows, plain
from gpuforest.core.intrinsics import as_int, at, bits_float, float_bits, pick, pointers, prefetch
from gpuforest.core.jit import allocating, compiled, inlined
from gpuforest.core.logarithm import deviance
from gpuforest.model.leaves.means import Means
from gpuforest.model.leaves.medians import Medians
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.tree import Tree


class LeafAssignment(NamedTuple):
    """For each row of the table, the leaf that it reaches in one tree, and its weight in that
    tree."""

    leaves: NDArray[np.int32]
    weights: Floats  # Zero for a row that is not in the tree's sample.


def with_outputs(tree: Tree, reached: LeafAssignment, targets: Targets, is_centred: bool) -> Tree:
    """Return the tree with the leaf values of several outputs: class probabilities, or means and
    variances. Unless `is_centred`, the variances are halves of mean Poisson deviances instead.

    `reached` has each training row's leaf, and its weight in this tree.
    """
    (rows, starts), (n_rows, weight, *_) = _by_leaf(reached, tree.n_leaves), tree.leaves
    common, n_outputs = (rows, starts, reached.weights, targets.y), targets.y.shape[1]
    if targets.sizes:
        first, capacity = np.zeros(tree.n_leaves + 1, np.uint32), len(rows) * n_outputs
        label, fraction = np.empty(capacity, np.uint16), np.empty(capacity)
        _list_probabilities(*common, sum(targets.sizes), first, label, fraction)
        return tree._replace(
            leaves=Probabilities(
                n_rows, weight, first, label[: first[-1]].copy(), fraction[: first[-1]].copy()
            )
        )
    mean, variance = np.zeros((2, tree.n_leaves, n_outputs))
    _find_means(*common, is_centred, mean, variance)
    return tree._replace(leaves=Means(n_rows, weight, mean.ravel(), variance.ravel()))


def with_medians(tree: Tree, reached: LeafAssignment, y: Floats, order: Rows) -> Tree:
    """Return the tree with every node's weighted median of y, and the mean absolute error about it.

    `reached` has each training row's leaf, and its weight in this tree. `order` lists the rows in
    ascending order of y.
    """
    nodes, (n_rows, weight, *_) = NodeTable(tree.internal_nodes), tree.leaves
    median, spread = np.zeros((2, len(nodes.right)))
    rows = order[reached.weights[order] > 0]
    _find_medians(nodes.right, rows, reached, plain(y), median, spread)
    at_leaves = median[nodes.leaves], spread[nodes.leaves]
    return tree._replace(
        leaves=Medians(n_rows, weight, *at_leaves, median[~nodes.is_leaf], spread[~nodes.is_leaf])
    )


@allocating
def _by_leaf(reached: LeafAssignment, n_leaves: int) -> tuple[Integers, Integers]:
    """Return the rows of the tree's sample, grouped by leaf, and the offsets of the groups.

    A leaf's rows are rows[starts[leaf] : starts[leaf + 1]].
    """
    starts = np.zeros(n_leaves + 2, np.int64)
    for row in range(len(reached.leaves)):
        starts[reached.leaves[row] + 2] += reached.weights[row] > 0
    for leaf in range(n_leaves):
        starts[leaf + 2] += starts[leaf + 1]
    rows = np.zeros(len(reached.leaves), np.int64)
    for row in range(len(reached.leaves)):
        if reached.weights[row] > 0:
            index = min(starts[reached.leaves[row] + 1], len(rows) - 1)
            rows[index], starts[reached.leaves[row] + 1] = row, index + 1
    return rows[: starts[n_leaves]], starts[:-1]


@compiled
def _find_means(
    rows: Integers,
    starts: Integers,
    weights: Floats,
    y: Floats,
    is_centred: bool,
    means: Floats,
    spreads: Floats,
) -> None:
    """Fill in each leaf's weighted mean and spread of every output. Both must start as zeros.

    A leaf's rows are rows[starts[leaf] : starts[leaf + 1]]. The spread is the variance if
    `is_centred`, and otherwise half the mean Poisson deviance.
    """
    width = y.shape[1]
    for leaf in range(len(means)):
        start, stop, total = starts[leaf], starts[leaf + 1], 0.0
        mean, spread = at(pointers(means), leaf * width), at(pointers(spreads), leaf * width)
        heaviest = rows[start] if start < stop else 0
        prefetch(pointers(y), rows[min(start + 8, len(rows) - 1)] * width)
        for i in range(start, stop):
            total += weights[rows[i]]
            heaviest = pick(weights[rows[i]] > weights[heaviest], rows[i], heaviest)
        # Add up differences from the heaviest row's targets, so that equal targets stay exact.
        base = at(pointers(y), heaviest * width)
        if stop - start <= 1:
            for k in range(width):
                mean[k] += base[k]
            continue
        for i in range(start, stop):
            own, fraction = at(pointers(y), rows[i] * width), weights[rows[i]] / total
            for k in range(width):
                mean[k] += fraction * (own[k] - base[k])
        for k in range(width):
            mean[k] += base[k]
        for i in range(start, stop):
            own, fraction = at(pointers(y), rows[i] * width), weights[rows[i]] / total
            for k in range(width):
                if is_centred:
                    spread[k] += fraction * (own[k] - mean[k]) ** 2
                elif mean[k] > 0:
                    spread[k] += fraction * mean[k] * deviance(own[k] / mean[k])


@inlined
def _have_same_labels(rows: Integers, start: int, stop: int, labels: Floats) -> bool:
    """Return whether rows[start:stop] is not empty, and all its rows have the same labels."""
    width, differs = labels.shape[1], False
    for i in range(start + 1, stop):
        own = at(pointers(labels), rows[i] * width)
        other = at(pointers(labels), rows[i - 1] * width)
        for k in range(width):
            differs |= own[k] != other[k]
        if differs:
            break
    return start < stop and not differs


@allocating
def _list_probabilities(
    rows: Integers,
    starts: Integers,
    weights: Floats,
    labels: Floats,
    n_classes: int,
    first: Rows,
    label: NDArray[np.uint16],
    fraction: Floats,
) -> None:
    """Fill in the arrays of `Probabilities`: each leaf's classes, and their fractions of its
    weight.

    A leaf's rows are rows[starts[leaf] : starts[leaf + 1]], and `labels` has each row's class in
    every output. A leaf's results go to entries first[leaf] to first[leaf + 1] of `label` and
    `fraction`.
    """
    by_class, n, width = np.zeros(n_classes), 0, labels.shape[1]
    for leaf in range(len(first) - 1):
        start, stop, total = starts[leaf], starts[leaf + 1], 0.0
        if _have_same_labels(rows, start, stop, labels):
            own = at(pointers(labels), rows[start] * width)
            for k in range(width):
                pointers(label)[n + k], pointers(fraction)[n + k] = np.uint16(own[k]), 1.0
            n = first[leaf + 1] = n + width
            continue
        for i in range(start, stop):
            own, weight = at(pointers(labels), rows[i] * width), weights[rows[i]]
            total += weight
            for k in range(width):
                code = as_int(own[k])
                if pointers(by_class)[code] == 0:
                    label[n], n = code, n + 1
                pointers(by_class)[code] += weight
        label[first[leaf] : n].sort()
        for item in range(first[leaf], n):
            fraction[item], by_class[label[item]] = by_class[label[item]] / total, 0.0
        first[leaf + 1] = n


@inlined
def _median_and_spread(rows: Rows, weights: Floats, y: Floats) -> tuple[float, float]:
    """Return the weighted median of these rows' targets, and the mean absolute error about it.

    The rows must be in ascending order of y. As in scikit-learn, if half of the weight is reached
    exactly, the median is midway to the next row's target.
    """
    total = through = error = 0.0
    for row in rows:
        total += weights[row]
    for i in range(len(rows)):
        through += weights[rows[i]]
        if 2 * through >= total:
            is_even = 2 * through == total and i + 1 < len(rows)
            median = y[rows[i]] * 0.5 + y[rows[i + 1]] * 0.5 if is_even else y[rows[i]]
            unit = bits_float(float_bits(total) & 0x7FF << 52)  # So that no product underflows.
            for row in rows:
                error += weights[row] / (unit or total) * abs(y[row] - median)
            return median + 0.0, error / (total / (unit or total))
    return 0.0, 0.0


@allocating
def _find_medians(
    right: Integers, rows: Rows, reached: LeafAssignment, y: Floats, median: Floats, spread: Floats
) -> None:
    """Fill in every node's weighted median, and the mean absolute error about it.

    `rows` is the tree's sample in ascending order of y, and is rearranged. Nodes are visited in
    preorder, and each partitions its rows stably, so that its children's rows stay sorted.

    `right` has each node's right child, and `reached` each row's leaf and weight.
    """
    stops, spare = np.zeros(len(right), np.int64), np.empty(len(rows), np.uint32)
    start = n_leaves = 0
    stops[0] = len(rows)
    for node in range(len(right)):
        own = rows[start : stops[node]]
        median[node], spread[node] = _median_and_spread(own, reached.weights, y)
        if right[node] == NO_NODE:
            start, n_leaves = stops[node], n_leaves + 1
            continue
        first_on_right, n_left = n_leaves + (right[node] - node) // 2, 0
        for i in range(len(own)):
            row = own[n_left] = spare[i - n_left] = own[i]
            n_left += reached.leaves[row] < first_on_right
        for i in range(n_left, len(own)):
            own[i] = spare[i - n_left]
        stops[node + 1], stops[right[node]] = start + n_left, stops[node]
