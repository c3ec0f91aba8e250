"""Clipping a tree's values, so that it is monotonic in its constrained features.

At a split on such a feature, the midpoint of the children's values becomes a bound on all values
under each. Every leaf on one side is then at most every leaf on the other, whatever the rounding
and however the tree was pruned. For two classes, the value is the probability of the second.

A missing value is neither above nor below present ones. So a split that has only missing values on
its right sets no bound, and frees that side from the bounds that earlier splits on its feature set.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Flags, Floats, Integers, Signs
from gpuforest.core.intrinsics import pointers
from gpuforest.core.jit import compiled, inner
from gpuforest.model.leaves.means import Means
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.tree import Clipping, Tree


class _Bounds(NamedTuple):
    """The scratch of clipping. The first three are by node."""

    lower: Floats
    upper: Floats
    middles: Floats  # The bound that a split on a constrained feature sets between its sides.
    missing_at: Integers  # By feature: see `_bounds_of_missing`.


class _Splits(NamedTuple):
    """What clipping needs to know of a tree, by node in preorder."""

    right: Integers  # The right child, or NO_NODE for a leaf. The left child is the next node.
    parent: Integers
    features: Integers
    is_missing_alone: Flags  # Whether only missing values go right.


def clipped(tree: Tree, signs: Signs) -> Tree:
    """Return the tree with its values clipped, so that it is monotonic in each feature whose sign
    is 1 (increasing) or -1 (decreasing). The unclipped leaves are kept in its `clipping`."""
    nodes, leaves = NodeTable(tree.internal_nodes), tree.leaves
    of_nodes = _clipped_values(tree, nodes, clipping := Clipping(signs, leaves))
    values = of_nodes[nodes.leaves]
    if isinstance(leaves, Probabilities):
        leaves = Probabilities.of_table(leaves.n_rows, leaves.weight, values)
    elif isinstance(leaves, Means):
        leaves = leaves._replace(mean=values[:, 0])
    else:
        leaves = leaves._replace(median=values[:, 0], branch_median=of_nodes[~nodes.is_leaf, 0])
    return tree._replace(leaves=leaves, clipping=clipping)


def node_values(tree: Tree, nodes: NodeTable, width: int) -> Floats:
    """Return what each node would predict if it were a leaf, as a table of `width` columns.

    In a monotonic tree, the values are clipped.
    """
    values = tree.leaves.node_values(nodes, width)
    if tree.clipping:
        # Release 0.2.0 bounded missing values as it did present ones. Its files hold no mark of
        # that, but their leaves show it.
        rules = (_clipped_values(tree, nodes, tree.clipping, frees) for frees in (True, False))
        of_nodes = min(rules, key=lambda own: np.abs(own - values)[nodes.is_leaf].max())
        values[~nodes.is_leaf] = of_nodes[~nodes.is_leaf]
    return values


def _clipped_values(
    tree: Tree, nodes: NodeTable, clipping: Clipping, frees_missing: bool = True
) -> Floats:
    """Return every node's value, clipped to obey the monotonic constraints of `clipping`: one
    column, or for two classes, both probabilities.

    Without `frees_missing`, a split of missing values alone sets bounds as any other split does,
    which was the rule of release 0.2.0.
    """
    is_for_classes = isinstance(clipping.observed, Probabilities)
    values = clipping.observed.node_values(nodes, 1 + is_for_classes)[:, -1].copy()
    splits = _Splits(
        nodes.right, nodes.parent, np.zeros_like(nodes.right), np.zeros_like(nodes.is_leaf)
    )
    splits.features[~nodes.is_leaf] = tree.features
    if frees_missing:
        splits.is_missing_alone[~nodes.is_leaf] = tree.internal_nodes["threshold"] == np.inf
    bounds = _Bounds(
        np.full(len(values), -np.inf),
        np.full(len(values), np.inf),
        np.empty(len(values)),
        np.full(len(clipping.signs), NO_NODE),
    )
    _clip(splits, clipping.signs, values, bounds)
    if not is_for_classes:
        return values[:, None]
    values = np.minimum(values, 1.0)
    return np.column_stack([1 - values, values])


@compiled
def _clip(splits: _Splits, signs: Signs, values: Floats, bounds: _Bounds) -> None:
    """Clip the nodes' `values` in place, so that the tree obeys each feature's monotonic sign.

    At a split on a constrained feature, the midpoint of the children's values becomes an upper
    bound under one child and a lower bound under the other. A split that has only missing values on
    its right sets no bound, and frees that side from earlier bounds on its feature.
    """
    n, values = len(values), pointers(values)
    lower, upper, middles, missing_at = pointers(bounds)
    for node in range(n):
        left, right, sign = node + 1, splits.right[node], signs[splits.features[node]]
        if right == NO_NODE:
            continue
        for child in (left, right):
            lower[child], upper[child] = lower[node], upper[node]
        if sign and splits.is_missing_alone[node]:
            lower[right], upper[right] = _bounds_of_missing(
                splits, signs, middles, right, missing_at
            )
        for child in (left, right):
            values[child] = min(max(values[child], lower[child]), upper[child])
        if sign and not splits.is_missing_alone[node]:
            low, high = (left, right) if sign > 0 else (right, left)
            middle = (values[low] + values[high]) * 0.5 + 0.0
            middles[node] = upper[low] = lower[high] = middle
            values[low], values[high] = min(values[low], middle), max(values[high], middle)


@inner
def _bounds_of_missing(
    splits: _Splits, signs: Signs, middles: Floats, node: int, missing_at: Integers
) -> tuple[float, float]:
    """Return the lower and upper bound that monotonic constraints put on the value of a node which
    holds only the missing values of a feature.

    They are the bounds that its ancestors set, each at `middles[ancestor]`, except on features that
    all of its rows lack. On the way up, `missing_at[feature] = node` marks each such feature.
    """
    lower, upper, child = -np.inf, np.inf, node
    while splits.parent[child] != NO_NODE:
        parent = splits.parent[child]
        feature, is_right = splits.features[parent], child == splits.right[parent]
        if splits.is_missing_alone[parent]:
            if is_right:
                missing_at[feature] = node
        elif signs[feature] and missing_at[feature] != node:
            if is_right == (signs[feature] > 0):
                lower = max(lower, middles[parent])
            else:
                upper = min(upper, middles[parent])
        child = parent
    return lower, upper
