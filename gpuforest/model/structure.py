"""A read-only picture of one tree under scikit-learn's names: an estimator's `tree_`."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.criteria import Criterion
from gpuforest.model.nodes import NO_NODE, node_table, node_values
from gpuforest.model.tree import Tree

UNDEFINED = -2  # The feature and threshold of a leaf.


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


class TreeStructure:
    """Arrays with one entry a node, in preorder. `x <= threshold` goes left."""

    def __init__(self, tree: Tree, criterion: Criterion, n_features: int, n_classes: int) -> None:
        self._tree, self._n_classes = tree, n_classes
        self._table = table = node_table(tree, criterion)
        is_leaf = table.layout.is_leaf

        def at_branches(values: NDArray[Any], at_leaves: int, dtype: type) -> NDArray[Any]:
            array: NDArray[Any] = np.full(len(is_leaf), at_leaves, dtype)
            array[~is_leaf] = values
            return _read_only(array)

        self.node_count = self.capacity = len(is_leaf)
        self.n_leaves = tree.n_leaves
        self.max_depth = int(table.layout.depth.max())
        self.n_features = n_features
        self.n_outputs = 1
        self.max_n_classes = max(1, n_classes)
        self.n_classes = _read_only(np.array([self.max_n_classes], np.intp))
        self.children_left = at_branches(np.flatnonzero(~is_leaf) + 1, NO_NODE, np.intp)
        self.children_right = _read_only(table.layout.right.astype(np.intp))
        self.feature = at_branches(tree.branches["test"] >> 1, UNDEFINED, np.intp)
        self.threshold = at_branches(tree.branches["threshold"], UNDEFINED, np.float64)
        self.missing_go_to_left = at_branches(tree.branches["test"] & 1, 0, np.uint8)
        self.n_node_samples = _read_only(table.n_rows.astype(np.intp))
        self.weighted_n_node_samples = _read_only(table.weight.view())
        self.impurity = _read_only(table.impurity.view())

    @cached_property
    def value(self) -> NDArray[np.float64]:
        """Each node's mean or class shares: (node_count, 1, max_n_classes)."""
        return _read_only(node_values(self._tree, self._table, self._n_classes)[:, None, :])
