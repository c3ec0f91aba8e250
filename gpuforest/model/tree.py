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
from gpuforest.model.pools import NO_POOLS, Pools

# What a tree's leaves hold. All kinds have `n_rows` and `weight`: each leaf's count of distinct
# training rows, and their weight. All have these methods, which return:
#   impurities(nodes, criterion)     every node's impurity, and the decrease by its split;
#   node_values(nodes, width)        every node's prediction, as a dense table;
#   merged(nodes, kept, criterion)   the leaves of the pruned tree that ends at the nodes `kept`.
Leaves = Means | Medians | Probabilities

# A categorical split's threshold field has the start of its run of members times this: see Tree.
MEMBER_STEP = 2 * N_BINS
# Its address stands for that of every empty array, since addresses are slow to get.
_SPARE = np.zeros(1, INTERNAL_NODE)


class Clipping(NamedTuple):
    """The constraints that a tree's values were clipped to obey: see model/monotonic.py."""

    signs: Signs
    observed: Leaves  # The leaves before clipping, as the training rows made them.


class Tree(NamedTuple):
    """One tree, as contiguous arrays that are never changed once made.

    Leaves are numbered from left to right. `internal_nodes` holds the n_leaves - 1 internal nodes
    in preorder, each with the number of leaves L on its left, which is all the shape there is. A
    walk starts at internal node 0 and leaf 0 with all n leaves in reach, and ends when n is 1:

        left  (x <= threshold, or missing and missing_left):  node += 1, n = L
        right:                                                node += L, leaf += L, n -= L

    A node whose `test` has IS_CATEGORICAL is a categorical split. Its categories are an ascending
    run of `members`, and its threshold field holds MEMBER_STEP * start + count of that run. If one
    of them represents the feature's pool, N_BINS is added, and the whole pool counts as listed. The
    listed categories go the opposite way to missing values, and all others go with those.
    """

    internal_nodes: Records
    leaves: Leaves
    # Whether all thresholds are plain midpoints, as in format 1 and from a partition. In any
    # other tree, a midpoint shows that the values beside it collide in float32.
    has_midpoints: bool = False
    members: Floats = np.empty(0)  # The categories that the categorical splits list.
    clipping: Clipping | None = None
    pools: Pools = NO_POOLS  # Shared by the trees that grew on one table.

    @property
    def observed(self) -> Leaves:
        """The leaves before any monotonic clipping, from which impurities are computed."""
        return self.clipping.observed if self.clipping else self.leaves

    @property
    def n_leaves(self) -> int:
        return len(self.leaves.n_rows)

    @property
    def features(self) -> NDArray[np.uint32]:
        """The feature that each internal node tests."""
        return (self.internal_nodes["test"] % IS_CATEGORICAL) >> 1

    @property
    def missing_left(self) -> NDArray[np.uint32]:
        """For each internal node, 1 if missing values go left, and else 0."""
        return self.internal_nodes["test"] & 1

    @property
    def is_categorical(self) -> Flags:
        """For each internal node, whether it is a categorical split."""
        return self.internal_nodes["test"] >= IS_CATEGORICAL

    @property
    def category_runs(self) -> tuple[Integers, Integers]:
        """For each categorical split, where its categories start in `members`, and their count."""
        runs = self.internal_nodes["threshold"][self.is_categorical].astype(np.int64)
        return runs // MEMBER_STEP, runs % N_BINS

    def with_categories(self, counts: Integers, members: Floats) -> "Tree":
        """Return the tree with these categories for its categorical splits.

        `members` lists them split after split, and `counts` says how many each split has.
        """
        # As plain bytes, which NumPy copies far faster than records.
        records, is_categorical = np.ascontiguousarray(self.internal_nodes), self.is_categorical
        internal_nodes = records.view(np.uint8).copy().view(records.dtype)
        runs = MEMBER_STEP * (counts.cumsum() - counts) + counts
        if self.pools:
            representatives = self.pools.representatives(self.features[is_categorical])
            (listed,) = (members == representatives.repeat(counts)).nonzero()
            runs[np.searchsorted(counts.cumsum(), listed, side="right")] += N_BINS
        internal_nodes["threshold"][is_categorical] = runs
        return self._replace(internal_nodes=internal_nodes, members=members)

    def listed(self, width: int) -> "TreeArrays":
        """Return the tree's flat arrays, with the means of `width` outputs in the sparse form of
        class probabilities, so that the same code can read both.

        In that form, a leaf's values are those from first[leaf] to first[leaf + 1], and `label` has
        the output of each. For regression with one output, `first` and `label` stay empty.
        """
        arrays = self.arrays
        if len(arrays.first) or width == 1:
            return arrays
        first = np.arange(self.n_leaves + 1, dtype=np.uint32) * np.uint32(width)
        return arrays._replace(
            first=first, label=np.tile(np.arange(width, dtype=np.uint16), self.n_leaves)
        )

    @property
    def arrays(self) -> "TreeArrays":
        """The tree in the flat form that back ends read. It shares this tree's arrays."""
        if isinstance(self.leaves, Probabilities):
            n_rows, weight, first, label, probability = self.leaves
            return TreeArrays(
                self.internal_nodes,
                n_rows,
                weight,
                probability,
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
    value: Floats  # The leaves' means, medians or class probabilities.
    variance: Floats = np.empty(0)
    first: NDArray[np.uint32] = np.empty(0, np.uint32)  # This and `label`: see Probabilities.
    label: NDArray[np.uint16] = np.empty(0, np.uint16)
    members: Floats = np.empty(0)

    def as_tree(self) -> Tree:
        """Return a newly grown tree's arrays as a Tree. Categories are not carried over."""
        internal_nodes, n_rows, weight, value, variance, first, label, _ = self
        if len(first):
            return Tree(internal_nodes, Probabilities(n_rows, weight, first, label, value))
        return Tree(internal_nodes, Means(n_rows, weight, value, variance))


_DTYPES: list[np.dtype] = [
    INTERNAL_NODE,
    *map(np.dtype, ("u4", "f8", "f8", "f8", "u4", "u2", "f8")),
]
TREE_DTYPES = dict(zip(TreeArrays._fields, _DTYPES, strict=True))
_ADDRESSES = np.dtype(
    [(name, "i8") for name in ("n_leaves", *TreeArrays._fields, "pools")], align=True
)


class Extent(NamedTuple):
    """How large a forest's trees are."""

    first_leaves: Integers  # The number of leaves before each tree, and last, the total.
    first_nodes: Integers  # The number of nodes before each tree, and last, the total.
    most_leaves: int
    mean_leaves: float
    n_steps: float  # The steps that a row would take through all the trees, if they were balanced.


class Forest:
    """Trees over the same features and outputs. `n_classes` is 0 for regression.

    `sizes` says how many numbers a leaf predicts for each column of y: its count of classes, or 1.
    `n_outputs` is their sum, so for a classifier it counts classes. A row's outputs are the mean
    of its leaves.

    A booster's forest has a `base` instead, and is *additive*. Its outputs are *raw scores*, one
    for each item of `base`. Each leaf holds one number, and the trees take the scores in turn:

        score 0 = base[0] + tree 0 + tree 3 + ...
        score 1 = base[1] + tree 1 + tree 4 + ...
        score 2 = base[2] + tree 2 + tree 5 + ...
                           round 0  round 1

    Such a forest may have no trees. Its `n_classes` is 0, since no leaf holds probabilities.
    """

    def __init__(
        self,
        trees: Iterable[Tree],
        n_features: int,
        n_classes: int = 0,
        sizes: tuple[int, ...] = (),
        base: Floats | None = None,
    ) -> None:
        """Keep the trees. By default y has one column. `base` overrides `n_classes` and `sizes`."""
        self.trees, self.n_features = tuple(trees), n_features
        self.base = None if base is None else np.array(base, np.float64)
        self.n_classes = n_classes if base is None else 0
        self.sizes = (sizes or (max(1, n_classes),)) if base is None else (len(base),)
        self.n_outputs = sum(self.sizes)
        self.leaf_width = self.n_outputs if base is None else 1  # The outputs of one tree.
        self.trees_per_round = self.n_outputs // self.leaf_width
        self.divisor = len(self.trees) if base is None else 1  # Of the sum of a row's leaves.

    @property
    def n_rounds(self) -> int:
        """The number of trees that add to each output."""
        return len(self.trees) // self.trees_per_round

    @cached_property
    def has_categorical(self) -> bool:
        """Whether any tree has a categorical split."""
        return any(len(tree.members) for tree in self.trees)

    @cached_property
    def pools(self) -> tuple[Pools, ...]:
        """The distinct pools of the trees that have any. A warm start or Dask can make several."""
        return tuple(filter(None, dict.fromkeys(tree.pools for tree in self.trees)))

    @cached_property
    def addresses(self) -> Records:
        """A record for each tree: its count of leaves, and the addresses of its arrays and pools.

        With this, one compiled call walks every tree, and needs no concatenated copy of the model.
        """
        spare = _SPARE.ctypes.data
        pools = {own: own.runs.ctypes.data for own in (NO_POOLS, *self.pools)}
        rows = [
            (
                tree.n_leaves,
                *[own.ctypes.data if len(own) else spare for own in tree.arrays],
                pools[tree.pools],
            )
            for tree in self.trees
        ]
        return np.array(rows, _ADDRESSES)

    @cached_property
    def extent(self) -> Extent:
        """The sizes of the trees, and the offsets of their leaves and nodes in the whole forest."""
        sizes = self.n_leaves
        first_leaves, n_steps = np.cumsum([0, *sizes]), sum(map(math.log2, sizes))
        first_nodes = 2 * first_leaves - np.arange(len(first_leaves))
        mean_leaves = sum(sizes) / max(1, len(sizes))
        return Extent(first_leaves, first_nodes, max(sizes, default=1), mean_leaves, n_steps)

    @cached_property
    def depth(self) -> float:
        """The mean depth of the first tree's leaves, as an estimate for all the trees."""
        nodes = NodeTable(self.trees[0].internal_nodes)
        return float(nodes.depth[nodes.leaves].mean())

    @property
    def n_leaves(self) -> list[int]:
        """The number of leaves of each tree."""
        return [tree.n_leaves for tree in self.trees]

    @property
    def signs(self) -> Signs | None:
        """Each feature's monotonic constraint, which all trees share, or None if there is none."""
        clipping = self.trees[0].clipping if self.trees else None
        return clipping.signs if clipping else None

    def part(self, start: int, stop: int) -> "Forest":
        """Return a forest of the trees from `start` to `stop`, which shares their arrays.

        It keeps the base, if there is one, and its first tree adds to the first score.
        """
        trees = self.trees[start:stop]
        return Forest(trees, self.n_features, self.n_classes, self.sizes, self.base)

    def __reduce__(self) -> tuple[object, ...]:
        """Return how to pickle the forest, without cached values such as its arrays' addresses."""
        return Forest, (self.trees, self.n_features, self.n_classes, self.sizes, self.base)


def likeliest_classes(outputs: Floats, are_raw_scores: bool) -> Integers:
    """Return each row's most probable class, given a forest's outputs. A tie goes to the first.

    A single raw score is the log-odds of the second of two classes.
    """
    if are_raw_scores and outputs.shape[1] == 1:
        return (outputs[:, 0] > 0).astype(np.intp)
    return outputs.argmax(axis=1)
