"""The records in which a back end grows a booster's trees, and their conversion to `Tree`."""

import itertools
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.growth import with_listed_categories
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.constants import IS_CATEGORICAL
from gpuforest.core.jit import allocating
from gpuforest.core.records import INTERNAL_NODE, Int32, UInt32, dtype_of
from gpuforest.model.leaves.means import Means
from gpuforest.model.tree import Tree


class BoostedNode(Protocol):
    """A node of a grown tree. A tree's root comes first, and the other nodes have any order.

    Nodes that the root does not lead to are ignored.
    """

    threshold: float  # This and the next are read for an internal node, as is `test`.
    gain: float  # The decrease in loss that its split promised.
    value: float  # This and the next two are read for a leaf. It is NaN if the scores overflowed.
    weight: float
    n_rows: UInt32
    test: UInt32  # As in `InternalNode`.
    left: Int32  # The indices of its children, counted from the root. A leaf has 0 for `left`.
    right: Int32


BOOSTED_NODE = dtype_of(BoostedNode)


class _Flat(NamedTuple):
    """Trees end to end. Each has as many items in every array as it has leaves."""

    internal_nodes: Records
    gains: Floats
    sources: Integers  # The index of each internal node's BOOSTED_NODE.
    n_rows: NDArray[np.uint32]
    weight: Floats
    value: Floats


def trees_of(
    nodes: Records, roots: Integers, masks: Integers, table: Table
) -> tuple[list[Tree], list[Floats]]:
    """Return the trees whose roots have these indices among `nodes`, and the gains of their splits.

    `masks` has CATEGORY_WORDS for each of `nodes`, and is read only at categorical splits. Raise a
    ValueError if a leaf's value is not finite.
    """
    n = (len(nodes) + len(roots)) // 2
    flat = _Flat(
        np.zeros(n, INTERNAL_NODE),
        np.empty(n),
        np.empty(n, np.int64),
        np.empty(n, np.uint32),
        np.empty(n),
        np.zeros(n),
    )
    first_leaves = _flatten(nodes, roots, flat).tolist()
    if not np.isfinite(flat.value).all():
        raise ValueError(
            "Boosting diverged: the raw scores have left the range of float64. Lower "
            "learning_rate, or bring y to a more moderate scale."
        )
    has_categorical = flat.internal_nodes["test"].max() >= IS_CATEGORICAL
    trees, gains, zeros = [], [], np.zeros(n)
    for start, stop in itertools.pairwise(first_leaves):
        own, splits = slice(start, stop), slice(start, stop - 1)
        leaves = Means(flat.n_rows[own], flat.weight[own], flat.value[own], zeros[own])
        tree = Tree(flat.internal_nodes[splits], leaves)
        if has_categorical and (is_categorical := tree.is_categorical).any():
            words = masks[flat.sources[splits][is_categorical]]
            tree = with_listed_categories(tree, words, table)
        trees.append(tree)
        gains.append(flat.gains[splits])
    return trees, gains


@allocating
def _flatten(nodes: Records, roots: Integers, flat: _Flat) -> Integers:
    """Write each tree to `flat` in preorder. Return each one's first leaf, and last the total."""
    first_leaves, leaf = np.zeros(len(roots) + 1, np.int64), 0
    # The splits whose left side is being written: the index in `flat` of each, and its first leaf.
    waiting = np.empty((len(flat.gains), 2), np.int64)
    for tree in range(len(roots)):
        index, split, depth = roots[tree], leaf, 0
        while True:
            node = nodes[index]
            if node.left:
                own = flat.internal_nodes[split]
                own.threshold, own.test = node.threshold, node.test
                flat.gains[split], flat.sources[split] = node.gain, index
                waiting[depth, 0], waiting[depth, 1] = split, leaf
                index, split, depth = roots[tree] + node.left, split + 1, depth + 1
                continue
            flat.n_rows[leaf], flat.weight[leaf] = node.n_rows, node.weight
            flat.value[leaf], leaf, depth = node.value, leaf + 1, depth - 1
            if depth < 0:
                break
            flat.internal_nodes[waiting[depth, 0]].left_leaves = leaf - waiting[depth, 1]
            index = roots[tree] + nodes[flat.sources[waiting[depth, 0]]].right
        first_leaves[tree + 1] = leaf
    return first_leaves
