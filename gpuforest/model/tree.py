"""The arrays of a fitted tree, and a forest as a sequence of them."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Flags, Floats, Integers, Records, Signs
from gpuforest.core.constants import IS_CATEGORICAL, N_BINS
from gpuforest.core.records import INTERNAL_NODE
from gpuforest.model.leaves.means import Means
from gpuforest.model.leaves.medians import Medians
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.nodes import NodeTable

# What a tree's leaves hold. All kinds have each leaf's distinct training rows and its weight, and
#   impurities(nodes, criterion)   what the criterion makes of every node;
#   node_values(nodes, width)      every node's means or shares, as a dense table;
#   merged(nodes, kept, criterion) the leaves of the tree that ends at those nodes.
Leaves = Means | Medians | Probabilities

_SPARE = np.zeros(
    1, INTERNAL_NODE
)  # Stands for every empty array, since addresses are slow to get.


class Clipping(NamedTuple):
    """How a tree came to be monotonic: see monotonic.py."""

    signs: Signs
    observed: Leaves  # As its training rows made them.


class Tree(NamedTuple):
    """One tree, as contiguous arrays that are never changed once made.

    Leaves are numbered from left to right. `internal_nodes` holds the n_leaves - 1 internal nodes
    in
    preorder, each with the number of leaves L on its left, which is all the shape there is.
    A walk starts at branch 0 and leaf 0 with all n leaves in reach, and ends when n is 1:

        left  (x <= threshold, or missing and missing_left):  branch += 1, n = L
        right:                                                branch += L, leaf += L, n -= L

    A branch with IS_CATEGORICAL has an ascending run of `members`, and N_BINS * start + count for
    its
    threshold. Those values go the other way than missing ones, and all others go with them.
    """

    internal_nodes: Records
    leaves: Leaves
    # Whether all thresholds are plain midpoints, as in format 1 and from a partition. In any
    # other tree, a midpoint shows that float32 merges the values beside it.
    has_midpoints: bool = False
    members: Floats = np.empty(0)
    clipping: Clipping | None = None

    @property
    def observed(self) -> Leaves:
        """The leaves that impurities follow from."""
        return self.clipping.observed if self.clipping else self.leaves

    @property
    def n_leaves(self) -> int:
        return len(self.leaves.n_rows)

    @property
    def features(self) -> NDArray[np.uint32]:
        """The one that each branch tests."""
        return (self.internal_nodes["test"] % IS_CATEGORICAL) >> 1

    @property
    def missing_left(self) -> NDArray[np.uint32]:
        return self.internal_nodes["test"] & 1

    @property
    def is_categorical(self) -> Flags:
        return self.internal_nodes["test"] >= IS_CATEGORICAL

    @property
    def category_runs(self) -> tuple[Integers, Integers]:
        """The start and count of the members of each branch that has IS_CATEGORICAL."""
        return np.divmod(
            self.internal_nodes["threshold"][self.is_categorical].astype(np.int64), N_BINS
        )

    def with_categories(self, counts: Integers, members: Floats) -> "Tree":
        """Whose members lie end to end."""
        internal_nodes = self.internal_nodes.copy()
        internal_nodes["threshold"][self.is_categorical] = (
            N_BINS * (counts.cumsum() - counts) + counts
        )
        return self._replace(internal_nodes=internal_nodes, members=members)

    def listed(self, width: int) -> "TreeArrays":
        """As `arrays`, with the means of several outputs listed as if they were class shares."""
        arrays = self.arrays
        if len(arrays.first) or width == 1:
            return arrays
        first = np.arange(self.n_leaves + 1, dtype=np.uint32) * np.uint32(width)
        return arrays._replace(
            first=first, label=np.tile(np.arange(width, dtype=np.uint16), self.n_leaves)
        )

    @property
    def arrays(self) -> "TreeArrays":
        if isinstance(self.leaves, Probabilities):
            n_rows, weight, first, label, share = self.leaves
            return TreeArrays(
                self.internal_nodes,
                n_rows,
                weight,
                share,
                first=first,
                label=label,
                members=self.members,
            )
        n_rows, weight, value, spread, *_ = self.leaves
        return TreeArrays(self.internal_nodes, n_rows, weight, value, spread, members=self.members)


class TreeArrays(NamedTuple):
    """A tree as back ends write and read it: flat, with empty arrays for what it does not have."""

    internal_nodes: Records
    n_rows: NDArray[np.uint32]
    weight: Floats
    value: Floats  # Means or shares.
    variance: Floats = np.empty(0)
    first: NDArray[np.uint32] = np.empty(0, np.uint32)
    label: NDArray[np.uint16] = np.empty(0, np.uint16)
    members: Floats = np.empty(0)

    def as_tree(self) -> Tree:
        """Of a tree as it was grown."""
        internal_nodes, n_rows, weight, value, variance, first, label, _ = self
        if len(first):
            return Tree(internal_nodes, Probabilities(n_rows, weight, first, label, value))
        return Tree(internal_nodes, Means(n_rows, weight, value, variance))


_DTYPES: list[np.dtype] = [
    INTERNAL_NODE,
    *map(np.dtype, ("u4", "f8", "f8", "f8", "u4", "u2", "f8")),
]
TREE_DTYPES = dict(zip(TreeArrays._fields, _DTYPES, strict=True))
_ADDRESSES = np.dtype([(name, "i8") for name in ("n_leaves", *TreeArrays._fields)], align=True)


class Extent(NamedTuple):
    """How large a forest's trees are."""

    first_leaves: Integers  # The leaves before each tree, and those of all.
    first_nodes: Integers  # Likewise.
    most_leaves: int
    mean_leaves: float
    n_steps: float  # Of a row through all the trees, if they are balanced.


class Forest:
    """Trees over the same features and outputs. `n_classes` is 0 for regression.

    `sizes` are the numbers that a leaf predicts for each output: its classes, or 1.
    """

    def __init__(
        self, trees: Iterable[Tree], n_features: int, n_classes: int, sizes: tuple[int, ...] = ()
    ) -> None:
        self.trees, self.n_features, self.n_classes = tuple(trees), n_features, n_classes
        self.sizes = sizes or (max(1, n_classes),)
        self.n_outputs = sum(self.sizes)

    @cached_property
    def has_categorical(self) -> bool:
        return any(len(tree.members) for tree in self.trees)

    @cached_property
    def addresses(self) -> Records:
        """A record for each tree: its count of leaves, and the address of each of its arrays.

        With this, one compiled call walks every tree, and needs no concatenated copy of the model.
        """
        spare = _SPARE.ctypes.data
        rows = [
            (tree.n_leaves, *[own.ctypes.data if len(own) else spare for own in tree.arrays])
            for tree in self.trees
        ]
        return np.array(rows, _ADDRESSES)

    @cached_property
    def extent(self) -> Extent:
        sizes = self.n_leaves
        first_leaves, n_steps = np.cumsum([0, *sizes]), sum(map(math.log2, sizes))
        first_nodes = 2 * first_leaves - np.arange(len(first_leaves))
        return Extent(first_leaves, first_nodes, max(sizes), sum(sizes) / len(sizes), n_steps)

    @cached_property
    def depth(self) -> float:
        """The mean of the first tree's leaves, which stands for the others'."""
        nodes = NodeTable(self.trees[0].internal_nodes)
        return float(nodes.depth[nodes.leaves].mean())

    @property
    def n_leaves(self) -> list[int]:
        return [tree.n_leaves for tree in self.trees]

    @property
    def signs(self) -> Signs | None:
        """Those of the monotonic constraints, which all its trees share."""
        clipping = self.trees[0].clipping
        return clipping.signs if clipping else None

    def part(self, start: int, stop: int) -> "Forest":
        return Forest(self.trees[start:stop], self.n_features, self.n_classes, self.sizes)

    def __reduce__(self) -> tuple[object, ...]:
        return Forest, (self.trees, self.n_features, self.n_classes, self.sizes)  # No addresses.
