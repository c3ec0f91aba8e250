"""The arrays of a fitted tree, and a forest as a sequence of them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.constants import BRANCH


class Tree(NamedTuple):
    """One tree, as contiguous arrays that are never changed once made.

    Leaves are numbered from left to right. `branches` holds the n_leaves - 1 internal nodes in
    preorder, each with the number of leaves L on its left, which is all the shape there is.
    A walk starts at branch 0 and leaf 0 with all n leaves in reach, and ends when n is 1:

        left  (x <= threshold, or missing and missing_left):  branch += 1, n = L
        right:                                                branch += L, leaf += L, n -= L

    A regression leaf has one `value` and a `variance`; `first` and `label` are empty. A variance
    that might underflow is negative, and is that of the targets times TINY_SCALE.
    A classification leaf lists only the classes that it holds, in ascending order: entries
    first[leaf] to first[leaf + 1] of `label` and of `value`, each class's share of the leaf's
    weight. `variance` is empty.
    """

    branches: NDArray[np.void]
    n_rows: NDArray[np.uint32]  # Distinct training rows in each leaf.
    weight: NDArray[np.float64]
    value: NDArray[np.float64]
    variance: NDArray[np.float64]
    first: NDArray[np.uint32]
    label: NDArray[np.uint16]

    @property
    def n_leaves(self) -> int:
        return len(self.n_rows)

    @property
    def arrays(self) -> "TreeArrays":
        return TreeArrays._make(self)


class TreeArrays(NamedTuple):
    """A tree as back ends write and read it: flat, with empty arrays for what it does not have."""

    branches: NDArray[np.void]
    n_rows: NDArray[np.uint32]
    weight: NDArray[np.float64]
    value: NDArray[np.float64]
    variance: NDArray[np.float64]
    first: NDArray[np.uint32]
    label: NDArray[np.uint16]

    def as_tree(self) -> Tree:
        return Tree._make(self)


_DTYPES: list[np.dtype[Any]] = [BRANCH, *map(np.dtype, ("u4", "f8", "f8", "f8", "u4", "u2"))]
TREE_DTYPES = dict(zip(Tree._fields, _DTYPES, strict=True))

# What compiled loops know of a tree: its size, and the address of each of its arrays.
TREE_ADDRESSES = np.dtype([(name, "i8") for name in ("n_leaves", *Tree._fields)], align=True)


class Forest:
    """Trees over the same features and classes. `n_classes` is 0 for regression."""

    def __init__(self, trees: Iterable[Tree], n_features: int, n_classes: int) -> None:
        self.trees = tuple(trees)
        self.n_features = n_features
        self.n_classes = n_classes

    @property
    def n_outputs(self) -> int:
        return max(1, self.n_classes)

    @cached_property
    def addresses(self) -> NDArray[np.void]:
        """Lets one compiled call walk every tree, with no concatenated copy of the model."""
        rows = [(tree.n_leaves, *(array.ctypes.data for array in tree)) for tree in self.trees]
        return np.array(rows, TREE_ADDRESSES)

    def __reduce__(self) -> tuple[Any, ...]:
        from gpuforest.io.trees import reduce_forest

        return reduce_forest(self)
