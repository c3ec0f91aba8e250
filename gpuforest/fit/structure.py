"""`tree_`: a tree's nodes, and the methods of scikit-learn's that send encoded rows down them."""

from typing import Any

import numpy as np
from scipy import sparse

from gpuforest import tables
from gpuforest.backends import select
from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.criteria import Criterion
from gpuforest.core.summation import pairwise_sum
from gpuforest.model import paths
from gpuforest.model.nodes import NO_NODE
from gpuforest.model.structure import TreeStructure, importances
from gpuforest.model.tree import Forest
from gpuforest.tables.column import Column
from gpuforest.tables.values import NUMBER


class RoutingStructure(TreeStructure):
    __doc__ = TreeStructure.__doc__

    def __init__(self, forest: Forest, criterion: Criterion) -> None:
        """Build the node arrays of the forest's first tree, and keep that tree to route rows."""
        super().__init__(forest, 0, criterion)
        self._forest, self._criterion = forest.part(0, 1), criterion

    def apply(self, X: Any) -> Integers:
        """Return the number of the leaf node in which each row ends. X is what `encode` returns."""
        return paths.leaf_nodes(self._forest, self._leaves_of(X))[:, 0]

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """Return a matrix with a 1 at each node on each row's path. X is what `encode` returns."""
        return paths.decision_paths(self._forest, self._leaves_of(X), sparse.csr_matrix)[0]

    def predict(self, X: Any) -> Floats:
        """Return the `value` of each row's leaf, without the axis of outputs if there is only
        one."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def compute_feature_importances(self, normalize: bool = True) -> Floats:
        """Return each feature's decrease in impurity, as a fraction of the total decrease.

        Without `normalize`, return the weighted decrease itself, divided by the weight of the root.
        """
        fractions = importances(self._forest, self._criterion)
        if normalize:
            return fractions
        errors = self.impurity * self.weighted_n_node_samples / self.weighted_n_node_samples[0]
        return fractions * max(errors[0] - pairwise_sum(errors[self.children_left == NO_NODE]), 0.0)

    def _leaves_of(self, X: object) -> np.ndarray:
        """Return the leaf that each encoded row reaches, as an array of shape (1, n_rows)."""
        numbers = tables.Schema((Column(NUMBER),) * self.n_features)
        matrix = numbers.encode(X, owner="tree_")
        return select.for_predict("cpu", 1, matrix, self._forest).apply(matrix)
