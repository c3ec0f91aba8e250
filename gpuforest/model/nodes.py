"""A table of every node of a tree, worked out bottom-up from its leaves.

Nodes are numbered in preorder, as scikit-learn numbers them. A node's number is thus the count
of branches before it plus the count of leaves before it, and its left child is the next node.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.constants import TINY_SCALE, TINY_TARGET
from gpuforest.core.criteria import Criterion, Parting, Token, by_criterion, every_criterion
from gpuforest.core.jit import compiled, inner
from gpuforest.model.tree import Tree

NO_NODE = -1
_TARGET_BITS = 330  # Targets are scaled up to about MAX_MAGNITUDE, whose squares are still finite.
_impurity = by_criterion({criterion: criterion.impurity for criterion in every_criterion()})
_decrease = by_criterion({criterion: criterion.decrease for criterion in every_criterion()})


class Layout(NamedTuple):
    """The shape of a tree, one entry a node."""

    right: NDArray[np.int64]  # NO_NODE at a leaf.
    parent: NDArray[np.int64]  # NO_NODE at the root.
    depth: NDArray[np.int64]

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        """Masking by this puts nodes in the order of leaves; by its inverse, of `branches`."""
        return self.right == NO_NODE


class NodeTable(NamedTuple):
    """The training statistics of a tree, one entry a node.

    Squares of tiny targets would underflow, so `error` and `decrease` are 2**exponent times as
    large as they would be in the units of `impurity`.
    """

    layout: Layout
    n_rows: NDArray[np.float64]
    weight: NDArray[np.float64]
    impurity: NDArray[np.float64]
    error: NDArray[np.float64]  # The impurity times the node's share of the weight.
    decrease: NDArray[np.float64]  # Of the error, by the node's split.
    exponent: int
    mean: NDArray[np.float64]  # This and `variance` are empty for classification.
    variance: NDArray[np.float64]  # As in a Tree: negative if it is tiny.

    def scaled(self, error: float) -> float:
        """An error in the units of `impurity`, brought to those of `decrease`."""
        with np.errstate(over="ignore"):
            return np.ldexp(float(error), self.exponent)

    def unscaled(self, errors: NDArray[np.float64]) -> NDArray[np.float64]:
        with np.errstate(under="ignore"):
            return np.ldexp(errors, -self.exponent)


def layout_of(tree: Tree) -> Layout:
    layout = Layout(*np.empty((3, 2 * tree.n_leaves - 1), np.int64))
    _lay_out(tree.branches, *layout)
    return layout


def node_table(tree: Tree, criterion: Criterion) -> NodeTable:
    layout = layout_of(tree)
    right, is_leaf = layout.right, layout.is_leaf
    totals = np.zeros((len(right), 2))
    totals[is_leaf, 0], totals[is_leaf, 1] = tree.n_rows, tree.weight
    _add_up(right, totals)
    n_rows, weight = totals.T.copy()
    impurity, error, decrease = np.zeros((3, len(right)))
    mean, variance = np.zeros((2, 0 if len(tree.first) else len(right)))
    if len(tree.first):
        leaves = tree.first, tree.label, tree.value
        _merge_classes(right, weight, *leaves, criterion.token, impurity, decrease)
        error[:], exponent = impurity, 0
    else:
        mean[is_leaf], variance[is_leaf] = tree.value, tree.variance
        low, high = np.sqrt(np.abs([tree.variance.min(), tree.variance.max(initial=0)]))
        largest = max(np.abs(tree.value).max(), low / TINY_SCALE, high)
        bits = min(_TARGET_BITS - math.frexp(largest)[1], 1000)
        scaling = criterion.token, criterion.degree, 2.0**bits
        _merge_moments(right, weight, *scaling, mean, variance, impurity, error, decrease)
        exponent = criterion.degree * bits
    share = weight / weight[0]
    error *= share
    decrease *= share
    return NodeTable(layout, n_rows, weight, impurity, error, decrease, exponent, mean, variance)


def rows_in_branches(tree: Tree) -> NDArray[np.float64]:
    """The distinct training rows under each of `branches`."""
    layout = layout_of(tree)
    totals = np.zeros((len(layout.right), 1))
    totals[layout.is_leaf, 0] = tree.n_rows
    _add_up(layout.right, totals)
    return totals[~layout.is_leaf, 0]


def class_weights(tree: Tree) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The leaf and the weight of each entry of a classification tree's `label`."""
    leaf = np.repeat(np.arange(tree.n_leaves), np.diff(tree.first))
    weight = tree.value * tree.weight[leaf]
    # Undo the rounding of count / total * total, so that classes which tie in a node tie exactly.
    whole = np.rint(weight)
    return leaf, np.where(np.abs(weight - whole) <= 2 * np.spacing(whole), whole, weight)


def node_values(tree: Tree, table: NodeTable, n_classes: int) -> NDArray[np.float64]:
    """Each node's mean or class shares: (n_nodes, n_outputs). Dense, so made only on request."""
    if not n_classes:
        return table.mean[:, None]
    leaf, weight = class_weights(tree)
    node = np.flatnonzero(table.layout.is_leaf)[leaf]
    values = np.zeros((len(table.weight), n_classes))
    values[node, tree.label] = weight
    _add_up(table.layout.right, values)
    values /= table.weight[:, None]
    values[node, tree.label] = tree.value
    return values


def importances(
    trees: tuple[Tree, ...], criterion: Criterion, n_features: int
) -> NDArray[np.float64]:
    """Each feature's share of a tree's decrease in impurity, as a mean over the trees."""
    total = np.zeros(n_features)
    for tree in trees:
        table = node_table(tree, criterion)
        decrease = table.decrease[~table.layout.is_leaf]
        if decrease.any():
            total += np.bincount(tree.branches["test"] >> 1, decrease, n_features) / decrease.sum()
    return total / total.sum() if total.any() else total


@compiled
def _lay_out(branches: NDArray, right: NDArray, parent: NDArray, depth: NDArray) -> None:
    # Until its turn comes, a node's `right` holds the number of leaves under it.
    right[0], parent[0], depth[0] = len(branches) + 1, NO_NODE, 0
    branch = 0
    for node in range(len(right)):
        n_leaves = right[node]
        if n_leaves == 1:
            right[node] = NO_NODE
            continue
        on_left = np.int64(branches[branch].left_leaves)
        branch += 1
        child = right[node] = node + 2 * on_left
        right[node + 1], right[child] = on_left, n_leaves - on_left
        parent[node + 1] = parent[child] = node
        depth[node + 1] = depth[child] = depth[node] + 1


@compiled
def _add_up(right: NDArray, totals: NDArray) -> None:
    for node in range(len(right) - 1, -1, -1):
        if right[node] != NO_NODE:
            for column in range(totals.shape[1]):
                totals[node, column] = totals[node + 1, column] + totals[right[node], column]


@inner
def _shares(weight: NDArray, node: int, right: int) -> tuple[float, float]:
    """The parts of a node's weight that go left and right."""
    if weight[node] == 0:
        return 0.5, 0.5
    return weight[node + 1] / weight[node], weight[right] / weight[node]


@compiled
def _merge_moments(
    right: NDArray,
    weight: NDArray,
    criterion: Token,
    degree: int,
    scale: float,
    mean: NDArray,
    variance: NDArray,
    impurity: NDArray,
    error: NDArray,
    decrease: NDArray,
) -> None:
    """`error` and `decrease` are those of the targets times `scale`, a power of two."""
    for node in range(len(right) - 1, -1, -1):
        a, b = node + 1, right[node]
        if b == NO_NODE:
            own = scale / TINY_SCALE if variance[node] < 0 else scale
            variance[node] = abs(variance[node]) * own * own
            error[node] = _impurity(criterion)(mean[node] * scale, variance[node])
            continue
        share_a, share_b = _shares(weight, node, b)
        gap = mean[b] - mean[a]
        mean[node] = mean[a] + share_b * gap if share_b < share_a else mean[b] - share_a * gap
        # Only differences of means are squared, so targets far from zero lose nothing.
        between = share_a * share_b * (gap * scale) * (gap * scale)
        variance[node] = share_a * variance[a] + share_b * variance[b] + between
        error[node] = _impurity(criterion)(mean[node] * scale, variance[node])
        parting = Parting(share_a, share_b, error[a], error[b], error[node], between)
        decrease[node] = _decrease(criterion)(parting)
    back = 1 / scale
    for node in range(len(right)):
        plain = variance[node] * back * back
        impurity[node] = error[node]
        for _ in range(degree):
            impurity[node] *= back
        if variance[node] > 0 and plain < TINY_TARGET**2:
            plain = -variance[node] * (back * TINY_SCALE) * (back * TINY_SCALE)
        variance[node] = plain


@compiled
def _merge_classes(
    right: NDArray,
    weight: NDArray,
    first: NDArray,
    label: NDArray,
    value: NDArray,
    criterion: Token,
    impurity: NDArray,
    decrease: NDArray,
) -> None:
    """Merge sparse lists of class shares on a stack, which never outgrows the leaves' own lists.

    In reverse preorder, a branch finds its left child's list on top and its right child's below.
    """
    labels = np.empty(2 * len(label), np.int64)
    shares = np.empty(2 * len(label))
    start = np.empty(len(right), np.int64)
    top, leaf = 0, len(first) - 1
    for node in range(len(right) - 1, -1, -1):
        a, b = node + 1, right[node]
        if b == NO_NODE:
            leaf -= 1
            start[node] = top
            for entry in range(first[leaf], first[leaf + 1]):
                p = value[entry]
                labels[top], shares[top] = label[entry], p
                impurity[node] += _impurity(criterion)(p)
                top += 1
            continue
        share_a, share_b = _shares(weight, node, b)
        i, j, stop, gain = start[a], start[b], top, 0.0
        while i < top or j < start[a]:
            in_a = i < top and (j == start[a] or labels[i] <= labels[j])
            in_b = j < start[a] and (i == top or labels[j] <= labels[i])
            p_a, p_b = shares[i] if in_a else 0.0, shares[j] if in_b else 0.0
            p = share_a * p_a + share_b * p_b
            labels[stop], shares[stop] = labels[i if in_a else j], p
            gain += _decrease(criterion)(Parting(share_a, share_b, p_a, p_b, p, 0.0))
            i, j, stop = i + in_a, j + in_b, stop + 1
        decrease[node] = max(gain, 0.0)
        impurity[node] = share_a * impurity[a] + share_b * impurity[b] + decrease[node]
        start[node] = start[b]
        for entry in range(stop - top):
            labels[start[b] + entry] = labels[top + entry]
            shares[start[b] + entry] = shares[top + entry]
        top = start[b] + stop - top
