"""The leaves of a classification tree, which hold class probabilities as sparse lists."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.constants import MAX_CLASSES
from gpuforest.core.criteria import Criterion, FittedSplit, Token
from gpuforest.core.jit import allocating, compiled, inlined
from gpuforest.model.nodes import (
    NO_NODE,
    Impurities,
    NodeTable,
    child_fractions,
    decrease_of,
    impurity_of,
)


class Gaps(NamedTuple):
    """How the class probabilities change along each edge of a tree, for path contributions.

    Each internal node has a list of *gaps*: its right child's probabilities minus its left child's,
    for the classes that it holds. If it holds over half of the classes, the list has all of them in
    order, so that it can be added up without reading its labels.
    """

    root: Floats  # The root's probabilities.
    factor: Floats  # By node: the step from its parent adds this times the parent's gaps.
    ends: Integers  # By node: the start and stop of its list in `label` and `gap`.
    label: NDArray[np.uint16]
    gap: Floats


class Probabilities(NamedTuple):
    """The leaves of a classification tree. Each lists only the classes it holds, in ascending
    order.

    Entries first[leaf] to first[leaf + 1] of `label` and `share` are the leaf's classes and their
    probabilities. With several outputs, the classes of each output are numbered after those of the
    one before.
    """

    n_rows: NDArray[np.uint32]
    weight: Floats
    first: NDArray[np.uint32]
    label: NDArray[np.uint16]
    share: Floats

    @classmethod
    def of_table(cls, n_rows: NDArray[np.uint32], weight: Floats, table: Floats) -> "Probabilities":
        """Return leaves from a dense table of probabilities, by leaf and class."""
        leaf, label = table.nonzero()
        first = np.append(0, np.count_nonzero(table, axis=1).cumsum()).astype(np.uint32)
        return cls(n_rows, weight, first, label.astype(np.uint16), table[leaf, label])

    @property
    def n_outputs(self) -> int:
        """The number of columns of y. A leaf's probabilities add up to 1 for each of them."""
        return max(1, round(self.share[: self.first[1]].sum()))

    def impurities(self, nodes: NodeTable, criterion: Criterion) -> Impurities:
        """Return every node's impurity and the decrease by its split, averaged over the outputs."""
        weight, (impurity, decrease) = nodes.add_up(self.weight), np.zeros((2, len(nodes.right)))
        _fill_impurities(_stack_for(self), nodes.right, weight, criterion.token, impurity, decrease)
        impurity, decrease = impurity / self.n_outputs, decrease / self.n_outputs
        fraction = weight / weight[0]
        return Impurities(impurity, impurity * fraction, decrease * fraction, exponent=0)

    def node_values(self, nodes: NodeTable, width: int) -> Floats:
        """Return every node's probabilities, as a dense table of nodes by `width` classes."""
        leaf, weight = self._class_weights()
        values, indices = np.zeros((len(nodes.right), width)), (nodes.leaves[leaf], self.label)
        values[indices] = weight
        nodes.fill_internal_nodes(values)
        values /= nodes.add_up(self.weight)[:, None]
        values[indices] = self.share
        return values

    def merged(self, nodes: NodeTable, kept: Integers, criterion: Criterion) -> "Probabilities":
        """Return the leaves of a pruned tree, in which each of the nodes `kept` is a leaf."""
        old_leaf, weight = self._class_weights()
        new_leaf = np.searchsorted(kept, nodes.leaves, "right") - 1
        keys, entry = np.unique(new_leaf[old_leaf] * MAX_CLASSES + self.label, return_inverse=True)
        (leaf, label), sums = np.divmod(keys, MAX_CLASSES), np.bincount(entry, weight)
        return Probabilities(
            n_rows=nodes.add_up(self.n_rows)[kept].astype(np.uint32),
            weight=nodes.add_up(self.weight)[kept],
            first=np.searchsorted(leaf, np.arange(len(kept) + 1)).astype(np.uint32),
            label=label.astype(np.uint16),
            share=np.minimum(sums / (np.bincount(leaf, sums) / self.n_outputs)[leaf], 1.0),
        )

    def gaps(self, nodes: NodeTable, width: int) -> Gaps:
        """Return how the probabilities of `width` classes change from each node to its children.

        This tells as much as `node_values`, and needs no dense table of nodes by classes.
        """
        weight, n_nodes = nodes.add_up(self.weight), len(nodes.right)
        root = np.bincount(self.label, self._class_weights()[1], width) / weight[0]
        factor, ends = np.zeros(n_nodes), np.zeros((n_nodes, 2), np.int64)
        label, gap = _list_gaps(_stack_for(self), nodes.right, weight, width, factor, ends)
        return Gaps(root, factor, ends, label, gap)

    def _class_weights(self) -> tuple[Integers, Floats]:
        """Return, for each entry of `label`, its leaf and the weight of its class in that leaf."""
        leaf = np.repeat(np.arange(len(self.weight)), np.diff(self.first))
        weight = self.share * self.weight[leaf]
        # Undo the rounding of count / total * total, so that classes which tie do so exactly.
        whole = np.rint(weight)
        return leaf, np.where(np.abs(weight - whole) <= 2 * np.spacing(whole), whole, weight)


class _Stack(NamedTuple):
    """Scratch for a pass from the leaves up: the class lists of nodes whose parents are yet to
    come.

    Nodes are visited in reverse preorder. So an internal node finds its left child's list on top
    and its right child's below, and its own replaces both. The stack never outgrows the leaves' own
    lists.
    """

    leaves: Probabilities
    start: Integers  # By node: where its list starts in `label` and `share`.
    stop: Integers
    label: NDArray[np.uint16]
    share: Floats
    # The classes of the latest internal node, and their probabilities in each of its children.
    merged_label: NDArray[np.uint16]
    on_left: Floats
    on_right: Floats


def _stack_for(leaves: Probabilities) -> _Stack:
    """Return an empty stack for a pass from these leaves up to the root. It holds the lists of
    classes and probabilities of the nodes whose parents are yet to be visited."""
    ends, n = np.zeros((2, 2 * len(leaves.weight)), np.int64), len(leaves.label)
    labels, probabilities = np.empty((2, n), np.uint16), np.empty((3, n))
    return _Stack(
        leaves,
        ends[0],
        ends[1],
        labels[0],
        probabilities[0],
        labels[1],
        probabilities[1],
        probabilities[2],
    )


@inlined
def _push_leaf(stack: _Stack, node: int, leaf: int) -> None:
    """Copy a leaf's classes and probabilities to the top of the stack, as the list of `node`."""
    top = stack.start[node] = stack.stop[node + 1]
    for entry in range(stack.leaves.first[leaf], stack.leaves.first[leaf + 1]):
        stack.label[top], stack.share[top] = stack.leaves.label[entry], stack.leaves.share[entry]
        top += 1
    stack.stop[node] = top


@inlined
def _merge_children(stack: _Stack, node: int, right: int) -> int:
    """Replace the sorted class lists of a node's two children, which are on top of the stack, by
    one list of all their classes, and return its length. `right` is the right child.

    The children's probabilities go to `on_left` and `on_right`, from which the caller must fill in
    the node's own.
    """
    label, share, start, middle = stack.label, stack.share, stack.start[right], stack.stop[right]
    i, j, top, n = middle, start, stack.stop[node + 1], 0
    while i < top or j < middle:
        in_left = i < top and (j == middle or label[i] <= label[j])
        in_right = j < middle and (i == top or label[j] <= label[i])
        stack.merged_label[n] = label[i if in_left else j]
        stack.on_left[n] = share[i] if in_left else 0.0
        stack.on_right[n] = share[j] if in_right else 0.0
        i, j, n = i + in_left, j + in_right, n + 1
    for k in range(n):
        label[start + k] = stack.merged_label[k]
    stack.start[node], stack.stop[node] = start, start + n
    return n


@compiled
def _fill_impurities(
    stack: _Stack, right: Integers, weight: Floats, by: Token, impurity: Floats, decrease: Floats
) -> None:
    """Fill in every node's impurity under the criterion `by`, and the decrease by its split.

    Both arrays must start as zeros, and get sums over the classes of all outputs.

    `right` and `weight` give each node's right child and weight. `stack` has the leaves' class
    probabilities, and scratch for merging them upwards.
    """
    leaf = len(stack.leaves.weight)
    for node in range(len(right) - 1, -1, -1):
        a, b = node + 1, right[node]
        if b == NO_NODE:
            _push_leaf(stack, node, leaf := leaf - 1)
            for entry in range(stack.start[node], stack.stop[node]):
                impurity[node] += impurity_of(by)(stack.share[entry])
            continue
        (fraction_a, fraction_b), gain = child_fractions(weight, node, b), 0.0
        for k in range(_merge_children(stack, node, b)):
            p_a, p_b = stack.on_left[k], stack.on_right[k]
            p = stack.share[stack.start[node] + k] = fraction_a * p_a + fraction_b * p_b
            gain += decrease_of(by)(FittedSplit(fraction_a, fraction_b, p_a, p_b, p, 0.0))
        decrease[node] = max(gain, 0.0)
        impurity[node] = fraction_a * impurity[a] + fraction_b * impurity[b] + decrease[node]


@allocating
def _list_gaps(
    stack: _Stack, right: Integers, weight: Floats, width: int, factor: Floats, ends: Integers
) -> tuple[NDArray[np.uint16], Floats]:
    """Return the classes and the values of a tree's gaps, and fill in `factor` and `ends` by node.

    An internal node's gaps are its right child's class probabilities minus its left child's, and
    `ends` gets their start and stop in the results. A node's probabilities are its parent's plus
    its `factor` times the parent's gaps. A node with over half of the `width` classes has a gap for
    every class, in order, and its labels are not to be read.
    """
    labels, gaps = np.empty(len(stack.label), np.uint16), np.empty(len(stack.label))
    leaf, n_gaps = len(stack.leaves.weight), 0
    for node in range(len(right) - 1, -1, -1):
        if right[node] == NO_NODE:
            _push_leaf(stack, node, leaf := leaf - 1)
            continue
        n, on_right = (
            _merge_children(stack, node, right[node]),
            child_fractions(weight, node, right[node])[1],
        )
        factor[node + 1], factor[right[node]] = -on_right, 1 - on_right
        is_full, start = 2 * n > width, n_gaps
        n_gaps += width if is_full else n
        ends[node, 0], ends[node, 1] = start, n_gaps
        while n_gaps > len(gaps):
            labels, gaps = np.concatenate((labels, labels)), np.concatenate((gaps, gaps))
        gaps[start:n_gaps] = 0.0
        for k in range(n):
            index = start + (stack.merged_label[k] if is_full else k)
            labels[index], gaps[index] = stack.merged_label[k], stack.on_right[k] - stack.on_left[k]
            stack.share[stack.start[node] + k] = stack.on_left[k] + on_right * gaps[index]
    return labels[:n_gaps].copy(), gaps[:n_gaps].copy()
