"""What estimators show of their trees: the arrays of `tree_`, and the feature importances."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.criteria import Criterion
from gpuforest.core.summation import pairwise_sum
from gpuforest.model.monotonic import node_values
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.tree import Forest, Tree

UNDEFINED = -2  # The feature and threshold of a leaf.


def _read_only(values: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return the values as an array of this dtype that cannot be written to."""
    array = np.asarray(values, dtype).view()
    array.flags.writeable = False
    return array


class _Levels(Mapping[int, Floats]):
    """The categories that each categorical split of a tree lists, by node.

    A pool is spelled out only when a node is looked up, since thousands of splits may list it.
    """

    def __init__(self, tree: Tree, nodes: Integers) -> None:
        """Note each split's feature and run of members. `nodes` has the splits' node numbers."""
        splits = np.column_stack([tree.features[tree.is_categorical], *tree.category_runs])
        self._tree, self._splits = tree, dict(zip(nodes.tolist(), splits.tolist(), strict=True))

    def __getitem__(self, node: int) -> Floats:
        feature, start, count = self._splits[node]
        members, pools = self._tree.members[start : start + count], self._tree.pools
        return _read_only(pools.expanded(feature, members) if pools else members)

    def __contains__(self, node: object) -> bool:
        return node in self._splits

    def __iter__(self) -> Iterator[int]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        return f"<the categories of {len(self)} splits, by node>"


class TreeStructure:
    """A tree's nodes under scikit-learn's names: read-only arrays, in preorder.

    Attributes
    ----------
    children_left, children_right : ndarray of shape (node_count,)
        The children's numbers, or -1 at a leaf.
    feature, threshold : ndarray of shape (node_count,)
        A row goes left if `encode(X)[row, feature] <= threshold`. Both are -2 at a leaf.
    split_kind : ndarray of shape (node_count,)
        -1 at a leaf, 0 for a threshold and 1 for a categorical split.
    levels : mapping
        For each node with a categorical split, the encoded values that go the opposite way to
        missing values. All others go with the missing values. The node's `threshold` is NaN.
    missing_go_to_left : ndarray of shape (node_count,)
        1 where missing values go left.
    n_node_samples, weighted_n_node_samples, impurity : ndarray of shape (node_count,)
        The node's distinct training rows, their weight, and their impurity by the criterion.
    value : ndarray of shape (node_count, n_outputs, max_n_classes)
        The node's mean, median or class probabilities. Under `monotonic_cst`, it is clipped.
    node_count, capacity, n_leaves, max_depth, n_features, n_outputs, max_n_classes : int
        The tree's sizes. `capacity` is `node_count`, and a regressor has one class.
    n_classes : ndarray of shape (n_outputs,)
        The classes of each output.
    """

    def __init__(self, forest: Forest, index: int, criterion: Criterion) -> None:
        """Build scikit-learn's node arrays for the forest's tree `index`, with its impurities under
        `criterion`."""
        tree = forest.trees[index]
        leaves, nodes = tree.observed, NodeTable(tree.internal_nodes)
        self._tree, self._nodes = tree, nodes
        internal_nodes = np.flatnonzero(~nodes.is_leaf)

        def at_internal_nodes(values: np.ndarray, at_leaves: int, dtype: DTypeLike) -> np.ndarray:
            """Return a read-only array by node, with `values` at the internal nodes and `at_leaves`
            at every leaf."""
            array = np.full(self.node_count, at_leaves, dtype)
            array[internal_nodes] = values
            return _read_only(array, dtype)

        self.node_count = self.capacity = len(nodes.right)
        self.n_leaves, self.max_depth = tree.n_leaves, int(nodes.depth.max())
        self.n_features, self.n_outputs = forest.n_features, len(forest.sizes)
        self.max_n_classes = max(forest.sizes)
        self.n_classes = _read_only(forest.sizes, np.intp)
        self.children_left = at_internal_nodes(internal_nodes + 1, NO_NODE, np.intp)
        self.children_right = _read_only(nodes.right, np.intp)
        self.feature = at_internal_nodes(tree.features, UNDEFINED, np.intp)
        thresholds = np.where(tree.is_categorical, np.nan, tree.internal_nodes["threshold"])
        self.threshold = at_internal_nodes(thresholds, UNDEFINED, np.float64)
        self.split_kind = at_internal_nodes(tree.is_categorical, -1, np.int8)
        levels = _Levels(tree, internal_nodes[tree.is_categorical])
        self.levels: Mapping[int, Floats] = levels if tree.pools else dict(levels)
        self.missing_go_to_left = at_internal_nodes(tree.missing_left, 0, np.uint8)
        self.n_node_samples = _read_only(nodes.add_up(leaves.n_rows), np.intp)
        self.weighted_n_node_samples = _read_only(nodes.add_up(leaves.weight))
        self.impurity = _read_only(leaves.impurities(nodes, criterion).impurity)

    @cached_property
    def value(self) -> Floats:
        """Each node's mean, median or class probabilities. It is dense, so it is made on
        request."""
        values = node_values(self._tree, self._nodes, int(self.n_classes.sum()))
        if self.n_classes.min() < self.max_n_classes:
            listed, values = values, np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
            values[:, np.arange(self.max_n_classes) < self.n_classes[:, None]] = listed
        return _read_only(values.reshape(self.node_count, self.n_outputs, self.max_n_classes))


def importances(forest: Forest, criterion: Criterion) -> Floats:
    """Return each feature's fraction of a tree's decrease in impurity, averaged over the trees.

    The result adds up to 1, or is all zero if no split decreased the impurity.
    """
    total = np.zeros(forest.n_features)
    for tree in forest.trees:
        nodes = NodeTable(tree.internal_nodes)
        decrease = tree.observed.impurities(nodes, criterion).decrease[~nodes.is_leaf]
        if decrease.any():
            by_feature = np.bincount(tree.features, decrease, forest.n_features)
            total += by_feature / pairwise_sum(decrease)
    return total / pairwise_sum(total) if total.any() else total
