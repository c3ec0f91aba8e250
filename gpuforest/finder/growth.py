"""The tree that a partition has grown so far, and its conversion to a `Tree`.

Nodes are numbered as they are made. Siblings have consecutive numbers, and the left one is odd.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.split.statistics import Moments
from gpuforest.backends.growth import with_listed_categories
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.constants import (
    CATEGORY_WORDS,
    FROM_ROWS,
    IS_CATEGORICAL,
    NO_SLOT,
    TINY_SCALE,
    TINY_TARGET,
)
from gpuforest.core.intrinsics import pointers
from gpuforest.core.jit import allocating, compiled, inlined
from gpuforest.core.records import (
    INTERNAL_NODE,
    CategoryMask,
    InternalNode,
    PartitionNode,
    ScaleRecord,
    dtype_of,
)
from gpuforest.finder.histogram_cache import hand_down
from gpuforest.finder.split_statistics import NEEDS_FLOAT64, Found
from gpuforest.finder.units import SearchSettings, sides_of, summary_of, unscaled, whole_of
from gpuforest.model.leaves.means import Means
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.tree import Leaves, Tree

NO_CHILD = 0


class Grown(Protocol):
    """The record of one node of a partition's tree, with all that a `Tree` needs of it."""

    left: int  # The number of its left child, or NO_CHILD.
    test: int  # This and the next are as in an INTERNAL_NODE.
    threshold: float
    categories: CategoryMask  # Zero unless its split is categorical.
    n_rows: int  # This and the next three are as in Means.
    weight: float
    value: float
    variance: float
    is_settled: bool  # Whether those are precise. If not, the node must be measured again.


GROWN = dtype_of(Grown)


@inlined
def _record(settings: SearchSettings, sums: Moments, scale: ScaleRecord, out: Grown) -> None:
    """Write the row count, weight, value and variance that some fixed-point sums give to `out`.

    `out.is_settled` is set to whether the fixed-point `scale` was fine enough for them to be
    precise.
    """
    value, spread, out.is_settled = summary_of(settings, sums, scale)
    out.n_rows, out.weight, out.value = sums.n_rows, sums.weight / scale.weight_scale, value
    mean_error = spread / sums.weight if spread else 0.0
    out.variance = (
        unscaled(settings, mean_error, scale)
        if settings.is_deviance
        else mean_error / scale.unit / scale.unit
    )
    if mean_error and not settings.is_deviance and out.variance < TINY_TARGET**2:
        # As in Means, a variance that might underflow is stored scaled up, and negative.
        out.variance = -mean_error * (TINY_SCALE / scale.unit) * (TINY_SCALE / scale.unit)


@compiled
def settle(settings: SearchSettings, measured: Records, ids: Integers, grown: Records) -> None:
    """Write the row count, weight, value and variance of the nodes `ids` to `grown`, and mark them
    as precise (`is_settled`).

    `measured[i]` holds the fixed-point sums of node `ids[i]`, newly added up at a scale of its own.
    """
    for i in range(len(ids)):
        _record(settings, whole_of(measured[i]), measured[i].scale, grown[ids[i]])
        grown[ids[i]].is_settled = True


@allocating
def first_taken(grown: Records, ids: Integers) -> int:
    """Return the first of the nodes `ids` that is split already or is listed twice, or else -1."""
    is_listed = np.zeros(len(grown), np.bool_)
    for node in ids:
        if is_listed[node] or grown[node].left != NO_CHILD:
            return node
        is_listed[node] = True
    return -1


@inlined
def _open_child(
    settings: SearchSettings,
    parent: PartitionNode,
    sums: Moments,
    start: int,
    child: PartitionNode,
    out: Grown,
) -> None:
    """Fill in a new leaf's records, from the fixed-point `sums` of its side of the parent's split.

    `out` gets its statistics. `child`, which comes as a copy of `parent`, gets its totals and its
    range of rows from `start` on, and has no cached histograms. It keeps the parent's fixed-point
    scale if that is fine enough, which allows histogram subtraction. A single row is never
    searched, so a coarse scale does it no harm.
    """
    _record(settings, sums, parent.scale, out)
    needs_float64 = parent.split.gain == NEEDS_FLOAT64  # Then the sums are not known.
    out.is_settled &= not needs_float64
    total, child.start, child.stop = child.total, start, start + sums.n_rows
    total.count, total.sum, total.weight, total.square = sums
    child.needs_scale = (
        settings.is_for_classes or needs_float64 or (not out.is_settled and sums.n_rows > 1)
    )
    child.slot, child.source, child.sibling, out.left = NO_SLOT, FROM_ROWS, -1, NO_CHILD


@compiled
def add_children(
    settings: SearchSettings,
    ids: Integers,
    searched: Records,
    found: Records,
    first: int,
    nodes: Records,
    grown: Records,
    owners: Integers,
    least_cached: int,
) -> None:
    """Record the splits of the nodes `ids`, and make their children, numbered from `first`.

    `searched` and `found` have the search's results for each of `ids`. `nodes` (the back end's
    records) and `grown` (the tree's) are indexed by node number, and are updated. So is `owners`,
    the node that holds each slot of the histogram cache: a parent of at least `least_cached` rows
    may pass its slot to its larger child.
    """
    nodes, grown, owners = pointers(nodes), pointers(grown), pointers(owners)
    for i in range(len(ids)):
        split: Found = found[i]
        parent, left, (on_left, on_right) = searched[i], first + 2 * i, sides_of(searched[i])
        nodes[left] = nodes[left + 1] = parent
        _open_child(settings, parent, on_left, parent.start, nodes[left], grown[left])
        middle = parent.start + on_left.n_rows
        _open_child(settings, parent, on_right, middle, nodes[left + 1], grown[left + 1])
        internal_node: Grown = grown[ids[i]]
        internal_node.left, internal_node.threshold = left, split.threshold
        internal_node.test = 2 * split.feature + split.missing_left
        for word in range(CATEGORY_WORDS):
            internal_node.categories[word] = parent.categories[word]
            internal_node.test |= IS_CATEGORICAL if parent.categories[word] else 0
        hand_down(nodes, ids[i], left, owners, least_cached)


@allocating
def _lay_out(grown: Records, internal_nodes: Records, numbers: Integers) -> None:
    """Fill `internal_nodes` with a tree's splits in preorder, and `numbers` with the partition's
    numbers of all its nodes, also in preorder.

    `grown` has a record for each node. Children come after their parent, at `left` and `left + 1`.
    """
    n_leaves = np.ones(len(grown), np.int64)  # The leaves under each node.
    for node in range(len(grown) - 1, -1, -1):
        if grown[node].left != NO_CHILD:
            n_leaves[node] = n_leaves[grown[node].left] + n_leaves[grown[node].left + 1]
    first_internal_node, first_leaf = np.zeros(len(grown), np.int64), np.zeros(len(grown), np.int64)
    for node in range(len(grown)):
        left, index, leaf = grown[node].left, first_internal_node[node], first_leaf[node]
        numbers[index + leaf] = node
        if left == NO_CHILD:
            continue
        internal_node: InternalNode = internal_nodes[index]
        internal_node.threshold, internal_node.test = grown[node].threshold, grown[node].test
        internal_node.left_leaves = n_leaves[left]
        first_internal_node[left], first_internal_node[left + 1] = index + 1, index + n_leaves[left]
        first_leaf[left], first_leaf[left + 1] = leaf, leaf + n_leaves[left]


class Shape(NamedTuple):
    """A partition's tree in the order of a `Tree`, without what its leaves predict."""

    grown: Records  # By the partition's node number.
    internal_nodes: Records
    numbers: Integers  # For each node in preorder: its number in the partition.
    leaves: Integers  # Likewise for each leaf, from left to right.

    def leaves_with(self, values: Floats, variances: Floats, l2: float) -> Leaves:
        """Return leaves that predict `values`, which is by node number and for classes has a row of
        probabilities. `l2` is added to each leaf's weight."""
        n_rows = self.grown["n_rows"][self.leaves].astype(np.uint32)
        # Hessians may all be zero.
        weight = np.maximum(self.grown["weight"][self.leaves] + l2, 2.0**-1022)
        if values.ndim > 1:
            return Probabilities.of_table(n_rows, weight, values[self.leaves])
        return Means(n_rows, weight, values[self.leaves], variances[self.leaves])

    def tree_with(self, leaves: Leaves, table: Table) -> Tree:
        """Return the `Tree` that has these leaves. `table` tells the categories of its masks.

        The tree keeps the splits' own thresholds, so that it routes every row as they do.
        """
        tree = Tree(self.internal_nodes, leaves, has_midpoints=True)
        if not tree.is_categorical.any():
            return tree
        masks = self.grown["categories"][self.numbers]
        return with_listed_categories(tree, masks[masks.any(axis=1)], table)


def shape_of(grown: Records) -> Shape:
    """Return the shape of the tree that has these records, one for each node of a partition."""
    internal_nodes, numbers = (
        np.empty(len(grown) // 2, INTERNAL_NODE),
        np.empty(len(grown), np.int64),
    )
    _lay_out(grown, internal_nodes, numbers)
    return Shape(grown, internal_nodes, numbers, numbers[grown["left"][numbers] == NO_CHILD])
