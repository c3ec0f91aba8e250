"""What a back end needs, beside the trees, to divide a prediction among the features."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.model.tree import Forest

OfTree = TypeVar("OfTree", bound=NamedTuple)


def record_dtype(kind: type[NamedTuple]) -> np.dtype[np.void]:
    """Return a record dtype with an int64 for each field of a named tuple's class."""
    return np.dtype([(name, "i8") for name in kind._fields], align=True)


def records_of(trees: Sequence[NamedTuple], address_of: Callable[[np.ndarray], int]) -> Records:
    """Return a record for each tree's named tuple, in the form that loops and kernels read.

    Integers are copied, and each array is replaced by the address that `address_of` gives for it.
    """
    rows = [
        tuple(address_of(field) if isinstance(field, np.ndarray) else field for field in tree)
        for tree in trees
    ]
    return np.array(rows, record_dtype(type(trees[0])))


def credits_of(features: np.ndarray, forest: Forest, index: int) -> Integers:
    """Return the credit that each feature's effects go to, in the forest's tree number `index`."""
    return features.astype(np.int64) * forest.trees_per_round + index % forest.trees_per_round


class Explainer(Generic[OfTree]):
    """The tables that explain a forest: a `TreeCovers` or a `TreeSteps` for each tree.

    `bias` is the prediction before any feature is known, by output.

    Back ends add up a row's effects by *credit*, and then by the outputs of a leaf. A credit is a
    feature, or in a booster, a feature and a raw score. So a booster's tree does no work for the
    other scores, and the sums are still laid out by feature and output.

    A feature's effects on the class probabilities add up to zero. With `is_first_implied`, the
    tables therefore leave out the first class, which gets minus the sum of the others.
    """

    def __init__(
        self, forest: Forest, trees: Iterable[tuple[OfTree, Floats]], is_first_implied: bool
    ) -> None:
        """Keep the tables, and combine the biases as the forest does its leaves, given a (table,
        bias) pair for each of its trees. There must be a tree."""
        own, biases = zip(*trees, strict=True)
        self.trees: tuple[OfTree, ...] = own
        total = np.zeros(forest.n_outputs) if forest.base is None else forest.base.copy()
        for index, bias in enumerate(biases):
            total.reshape(-1, forest.leaf_width)[index % forest.trees_per_round] += bias
        self.bias: Floats = total / forest.divisor
        self.is_first_implied = is_first_implied

    @cached_property
    def records(self) -> Records:
        """A record for each tree's table, with the host addresses of its arrays."""
        return records_of(self.trees, lambda array: array.ctypes.data)
