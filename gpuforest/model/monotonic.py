"""Clipping a tree's values, so that it is monotonic in its constrained features.

At a branch on such a feature, the middle of the children's values becomes a bound on all values
under each. Every leaf on one side is then at most every leaf on the other, whatever the rounding
and however the tree was pruned. For two classes, the value is the share of the second.
"""

import numpy as np

from gpuforest.core.arrays import Floats, Integers, Signs
from gpuforest.core.jit import compiled
from gpuforest.model.means import Means
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.shares import Shares
from gpuforest.model.tree import Clipping, Tree


def clipped(tree: Tree, signs: Signs) -> Tree:
    nodes, leaves = NodeTable(tree.branches), tree.leaves
    of_nodes = _clipped_values(tree, nodes, clipping := Clipping(signs, leaves))
    values = of_nodes[nodes.leaves]
    if isinstance(leaves, Shares):
        leaves = Shares.of_table(leaves.n_rows, leaves.weight, values)
    elif isinstance(leaves, Means):
        leaves = leaves._replace(mean=values[:, 0])
    else:
        leaves = leaves._replace(median=values[:, 0], branch_median=of_nodes[~nodes.is_leaf, 0])
    return tree._replace(leaves=leaves, clipping=clipping)


def node_values(tree: Tree, nodes: NodeTable, width: int) -> Floats:
    """What each node would predict if it were a leaf."""
    values = tree.leaves.node_values(nodes, width)
    if tree.clipping:
        values[~nodes.is_leaf] = _clipped_values(tree, nodes, tree.clipping)[~nodes.is_leaf]
    return values


def _clipped_values(tree: Tree, nodes: NodeTable, clipping: Clipping) -> Floats:
    is_for_classes = isinstance(clipping.observed, Shares)
    values = clipping.observed.node_values(nodes, 1 + is_for_classes)[:, -1].copy()
    signs = np.zeros(len(values), np.int8)
    signs[~nodes.is_leaf] = clipping.signs[tree.features]
    _clip(nodes.right, signs, values)
    if not is_for_classes:
        return values[:, None]
    values = np.minimum(values, 1.0)
    return np.column_stack([1 - values, values])


@compiled
def _clip(right: Integers, signs: Signs, values: Floats) -> None:
    lower, upper = np.full(len(right), -np.inf), np.full(len(right), np.inf)
    for node in range(len(right)):
        if right[node] == NO_NODE:
            continue
        low, high = (node + 1, right[node]) if signs[node] >= 0 else (right[node], node + 1)
        for child in (low, high):
            lower[child], upper[child] = lower[node], upper[node]
            values[child] = min(max(values[child], lower[node]), upper[node])
        if signs[node]:
            middle = upper[low] = lower[high] = (values[low] + values[high]) * 0.5 + 0.0
            values[low], values[high] = min(values[low], middle), max(values[high], middle)
