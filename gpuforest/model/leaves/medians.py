"""The leaves of a tree that was grown under absolute error, which hold medians."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.criteria import Criterion
from gpuforest.model.nodes import Impurities, NodeTable


class Medians(NamedTuple):
    """Each node's median, and its spread: the mean absolute error about that median.

    An internal node's median does not follow from those of its leaves, so the last two fields store
    the internal nodes' values, in preorder.
    """

    n_rows: NDArray[np.uint32]
    weight: Floats
    median: Floats
    spread: Floats
    branch_median: Floats
    branch_spread: Floats

    def impurities(self, nodes: NodeTable, criterion: Criterion) -> Impurities:
        """Return every node's mean absolute error, and the decrease by its split."""
        impurity = _by_node(nodes, self.spread, self.branch_spread)
        weight = nodes.add_up(self.weight)
        error, (internal_nodes,) = impurity * (weight / weight[0]), (~nodes.is_leaf).nonzero()
        gain = (
            error[internal_nodes] - error[internal_nodes + 1] - error[nodes.right[internal_nodes]]
        )
        # A split often gains exactly nothing, which rounding must not hide.
        gain[gain < 1e-14 * error[internal_nodes]] = 0.0
        return Impurities(impurity, error, _by_node(nodes, 0.0, gain), exponent=0)

    def node_values(self, nodes: NodeTable, width: int) -> Floats:
        """Return every node's median, as a table of one column."""
        return _by_node(nodes, self.median, self.branch_median)[:, None]

    def merged(self, nodes: NodeTable, kept: Integers, criterion: Criterion) -> "Medians":
        """Return the leaves of a pruned tree, in which each of the nodes `kept` is a leaf."""
        median = _by_node(nodes, self.median, self.branch_median)
        spread = _by_node(nodes, self.spread, self.branch_spread)
        (internal_nodes,) = (~nodes.is_leaf).nonzero()
        above = internal_nodes[
            kept.searchsorted(internal_nodes, "right")
            < kept.searchsorted(nodes.right[internal_nodes], "right")
        ]
        sizes = nodes.add_up(self.n_rows)[kept].astype(np.uint32), nodes.add_up(self.weight)[kept]
        return Medians(*sizes, median[kept], spread[kept], median[above], spread[above])


def _by_node(nodes: NodeTable, of_leaves: Floats | float, of_internal_nodes: Floats) -> Floats:
    """Return one array in preorder, from the values of the leaves and those of the internal
    nodes."""
    values = np.empty(len(nodes.right))
    values[nodes.leaves], values[~nodes.is_leaf] = of_leaves, of_internal_nodes
    return values
