"""Leaves that hold class shares: those of classification."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.constants import MAX_CLASSES
from gpuforest.core.criteria import Criterion, Parting, Token
from gpuforest.core.jit import compiled, inlined
from gpuforest.model.nodes import NO_NODE, Impurities, NodeTable, decrease_of, impurity_of, sides


class Gaps(NamedTuple):
    """For each branch, its right child's shares less its left child's, of the classes it holds.

    A list of most classes is made one of all, in order, which can be added without its labels.
    """

    root: Floats  # The root's shares.
    factor: Floats  # By node: the step from its parent adds this times the parent's gaps.
    ends: Integers  # By node: the start and stop of its list.
    label: NDArray[np.uint16]
    gap: Floats


class Probabilities(NamedTuple):
    """A leaf lists only the classes that it holds, in ascending order.

    Entries first[leaf] to first[leaf + 1] of `label` and `share` are its classes, and each one's
    share of its weight. With several outputs, labels count through all their classes in turn.
    """

    n_rows: NDArray[np.uint32]
    weight: Floats
    first: NDArray[np.uint32]
    label: NDArray[np.uint16]
    share: Floats

    @classmethod
    def of_table(cls, n_rows: NDArray[np.uint32], weight: Floats, table: Floats) -> "Probabilities":
        """From each leaf's share of every class."""
        leaf, label = table.nonzero()
        first = np.append(0, np.count_nonzero(table, axis=1).cumsum()).astype(np.uint32)
        return cls(n_rows, weight, first, label.astype(np.uint16), table[leaf, label])

    @property
    def n_outputs(self) -> int:
        return max(1, round(self.share[: self.first[1]].sum()))

    def impurities(self, nodes: NodeTable, criterion: Criterion) -> Impurities:
        weight, (impurity, decrease) = nodes.add_up(self.weight), np.zeros((2, len(nodes.right)))
        _rate(_stack_for(self), nodes.right, weight, criterion.token, impurity, decrease)
        impurity, decrease = impurity / self.n_outputs, decrease / self.n_outputs
        share = weight / weight[0]
        return Impurities(impurity, impurity * share, decrease * share, exponent=0)

    def node_values(self, nodes: NodeTable, width: int) -> Floats:
        leaf, weight = self._class_weights()
        values, places = np.zeros((len(nodes.right), width)), (nodes.leaves[leaf], self.label)
        values[places] = weight
        nodes.fill_internal_nodes(values)
        values /= nodes.add_up(self.weight)[:, None]
        values[places] = self.share
        return values

    def merged(self, nodes: NodeTable, kept: Integers, criterion: Criterion) -> "Probabilities":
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
        """What `node_values` tells, with no table of nodes by classes."""
        weight, n_nodes = nodes.add_up(self.weight), len(nodes.right)
        root = np.bincount(self.label, self._class_weights()[1], width) / weight[0]
        factor, ends = np.zeros(n_nodes), np.zeros((n_nodes, 2), np.int64)
        label, gap = _list_gaps(_stack_for(self), nodes.right, weight, width, factor, ends)
        return Gaps(root, factor, ends, label, gap)

    def _class_weights(self) -> tuple[Integers, Floats]:
        """The leaf and the weight of each entry."""
        leaf = np.repeat(np.arange(len(self.weight)), np.diff(self.first))
        weight = self.share * self.weight[leaf]
        # Undo the rounding of count / total * total, so that classes which tie do so exactly.
        whole = np.rint(weight)
        return leaf, np.where(np.abs(weight - whole) <= 2 * np.spacing(whole), whole, weight)


class _Stack(NamedTuple):
    """The class lists of nodes whose parents are yet to come, in reverse preorder.

    A branch finds its left child's list on top and its right child's below, and its own takes
    their place. So the stack never outgrows the leaves' own lists.
    """

    leaves: Probabilities
    start: Integers  # Of each node's list.
    stop: Integers
    label: NDArray[np.uint16]
    share: Floats
    held: NDArray[np.uint16]  # The latest branch's classes, and their shares of its children.
    on_left: Floats
    on_right: Floats


def _stack_for(leaves: Probabilities) -> _Stack:
    ends, n = np.zeros((2, 2 * len(leaves.weight)), np.int64), len(leaves.label)
    labels, shares = np.empty((2, n), np.uint16), np.empty((3, n))
    return _Stack(leaves, ends[0], ends[1], labels[0], shares[0], labels[1], shares[1], shares[2])


@inlined
def _push_leaf(stack: _Stack, node: int, leaf: int) -> None:
    top = stack.start[node] = stack.stop[node + 1]
    for entry in range(stack.leaves.first[leaf], stack.leaves.first[leaf + 1]):
        stack.label[top], stack.share[top] = stack.leaves.label[entry], stack.leaves.share[entry]
        top += 1
    stack.stop[node] = top


@inlined
def _merge_children(stack: _Stack, node: int, right: int) -> int:
    """Give a branch its list, but for the shares, and count its classes."""
    label, share, start, middle = stack.label, stack.share, stack.start[right], stack.stop[right]
    i, j, top, n = middle, start, stack.stop[node + 1], 0
    while i < top or j < middle:
        in_left = i < top and (j == middle or label[i] <= label[j])
        in_right = j < middle and (i == top or label[j] <= label[i])
        stack.held[n] = label[i if in_left else j]
        stack.on_left[n] = share[i] if in_left else 0.0
        stack.on_right[n] = share[j] if in_right else 0.0
        i, j, n = i + in_left, j + in_right, n + 1
    for k in range(n):
        label[start + k] = stack.held[k]
    stack.start[node], stack.stop[node] = start, start + n
    return n


@compiled
def _rate(
    stack: _Stack, right: Integers, weight: Floats, by: Token, impurity: Floats, decrease: Floats
) -> None:
    leaf = len(stack.leaves.weight)
    for node in range(len(right) - 1, -1, -1):
        a, b = node + 1, right[node]
        if b == NO_NODE:
            _push_leaf(stack, node, leaf := leaf - 1)
            for entry in range(stack.start[node], stack.stop[node]):
                impurity[node] += impurity_of(by)(stack.share[entry])
            continue
        (share_a, share_b), gain = sides(weight, node, b), 0.0
        for k in range(_merge_children(stack, node, b)):
            p_a, p_b = stack.on_left[k], stack.on_right[k]
            p = stack.share[stack.start[node] + k] = share_a * p_a + share_b * p_b
            gain += decrease_of(by)(Parting(share_a, share_b, p_a, p_b, p, 0.0))
        decrease[node] = max(gain, 0.0)
        impurity[node] = share_a * impurity[a] + share_b * impurity[b] + decrease[node]


@compiled
def _list_gaps(
    stack: _Stack, right: Integers, weight: Floats, width: int, factor: Floats, ends: Integers
) -> tuple[NDArray[np.uint16], Floats]:
    labels, gaps = np.empty(len(stack.label), np.uint16), np.empty(len(stack.label))
    leaf, n_gaps = len(stack.leaves.weight), 0
    for node in range(len(right) - 1, -1, -1):
        if right[node] == NO_NODE:
            _push_leaf(stack, node, leaf := leaf - 1)
            continue
        n, on_right = _merge_children(stack, node, right[node]), sides(weight, node, right[node])[1]
        factor[node + 1], factor[right[node]] = -on_right, 1 - on_right
        is_full, start = 2 * n > width, n_gaps
        n_gaps += width if is_full else n
        ends[node, 0], ends[node, 1] = start, n_gaps
        while n_gaps > len(gaps):
            labels, gaps = np.concatenate((labels, labels)), np.concatenate((gaps, gaps))
        gaps[start:n_gaps] = 0.0
        for k in range(n):
            place = start + (stack.held[k] if is_full else k)
            labels[place], gaps[place] = stack.held[k], stack.on_right[k] - stack.on_left[k]
            stack.share[stack.start[node] + k] = stack.on_left[k] + on_right * gaps[place]
    return labels[:n_gaps].copy(), gaps[:n_gaps].copy()
