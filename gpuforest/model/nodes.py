"""The shape of a tree as arrays by node, and node statistics that are added up from the leaves.

Nodes are numbered in preorder, as scikit-learn numbers them. A node's number is thus the count of
internal nodes before it plus the count of leaves before it, and its left child is the next node.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.criteria import by_criterion, every_criterion
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import compiled, inner

NO_NODE = -1
impurity_of = by_criterion({criterion: criterion.impurity for criterion in every_criterion()})
decrease_of = by_criterion({criterion: criterion.decrease for criterion in every_criterion()})


class NodeTable:
    """The shape of a tree, as arrays with an entry for each node in preorder.

    right      The right child, or NO_NODE at a leaf. The left child is the next node.
    parent     The parent, or NO_NODE at the root.
    depth      The number of splits above the node.
    is_leaf    Masking by `~is_leaf` puts nodes in the order of `Tree.internal_nodes`.
    leaves     This one goes by leaf instead, and gives each leaf's node.
    """

    def __init__(self, internal_nodes: Records) -> None:
        """Work out each node's right child, parent and depth, in preorder, and which nodes are
        leaves, from a tree's internal nodes."""
        self.right, self.parent, self.depth = np.empty((3, 2 * len(internal_nodes) + 1), np.int64)
        lay_out(internal_nodes, self.right, self.parent, self.depth)
        self.is_leaf = self.right == NO_NODE
        (self.leaves,) = self.is_leaf.nonzero()

    def add_up(self, of_leaves: np.ndarray) -> Floats:
        """Return, for each node, the sum of `of_leaves` over the leaves under it."""
        totals = np.empty(len(self.right))
        totals[self.leaves] = of_leaves
        _add_up(self.right, totals.reshape(-1, 1))
        return totals

    def fill_internal_nodes(self, table: Floats) -> None:
        """In a table with a row for each node, set each internal node's row to the sum of the rows
        of the leaves under it."""
        _add_up(self.right, table)


class Impurities(NamedTuple):
    """The impurities of a tree under a criterion, with an entry for each node.

    Squares of tiny targets would underflow, so `error` and `decrease` are 2**exponent times as
    large as they would be in the units of `impurity`.
    """

    impurity: Floats
    error: Floats  # The impurity times the node's fraction of the root's weight.
    decrease: Floats  # How much the node's split lowers the error; 0 at a leaf.
    exponent: int

    def scaled(self, error: float) -> float:
        """Return an error times 2**exponent, which takes it from the units of `impurity` to those
        of `decrease`."""
        with np.errstate(over="ignore"):
            return np.ldexp(float(error), self.exponent)

    def unscaled(self, errors: Floats) -> Floats:
        """Return errors divided by 2**exponent, which takes them from the units of `decrease` to
        those of `impurity`."""
        with np.errstate(under="ignore"):
            return np.ldexp(errors, -self.exponent)


@inner
def child_fractions(weight: Floats, node: int, right: int) -> tuple[float, float]:
    """Return the fractions of a node's weight that go left and right, given its right child.

    `weight` goes by node. A node without weight is divided in halves.
    """
    if weight[node] == 0:
        return 0.5, 0.5
    return weight[node + 1] / weight[node], weight[right] / weight[node]


@compiled
def lay_out(
    internal_nodes: Pointer[np.record], right: Integers, parent: Integers, depth: Integers
) -> None:
    """Fill in each node's right child, parent and depth, in preorder, from the internal nodes."""
    # Until its turn comes, a node's `right` holds the number of leaves under it.
    right[0], parent[0], depth[0] = len(right) // 2 + 1, NO_NODE, 0
    internal_node = 0
    for node in range(len(right)):
        n_leaves = right[node]
        if n_leaves == 1:
            right[node] = NO_NODE
            continue
        on_left = np.int64(internal_nodes[internal_node].left_leaves)
        internal_node += 1
        child = right[node] = node + 2 * on_left
        right[node + 1], right[child] = on_left, n_leaves - on_left
        parent[node + 1] = parent[child] = node
        depth[node + 1] = depth[child] = depth[node] + 1


@compiled
def _add_up(right: Integers, totals: Floats) -> None:
    """Set each internal node's row of `totals` to the sum of its children's, from the bottom up."""
    for node in range(len(right) - 1, -1, -1):
        if right[node] != NO_NODE:
            for column in range(totals.shape[1]):
                totals[node, column] = totals[node + 1, column] + totals[right[node], column]
