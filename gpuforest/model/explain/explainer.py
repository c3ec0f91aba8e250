"""What a back end needs, beside the trees, to divide a prediction among the features."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gpuforest.core.arrays import Floats, Records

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


class Explainer(Generic[OfTree]):
    """The tables that explain a forest: a `TreeCovers` or a `TreeSteps` for each tree.

    It is made from pairs of a tree's table and its bias. `bias` is their mean, by output: the
    prediction before any feature is known.

    A feature's effects on the class probabilities add up to zero. With `is_first_implied`, the
    tables therefore leave out the first class, which gets minus the sum of the others.
    """

    def __init__(self, trees: Iterable[tuple[OfTree, Floats]], is_first_implied: bool) -> None:
        """Keep each tree's table, and average the trees' biases, given a (table, bias) pair for
        each.

        `is_first_implied` says that the tables leave out the first class, whose effects are minus
        the sum of the others'.
        """
        own, biases = zip(*trees, strict=True)
        self.trees: tuple[OfTree, ...] = own
        self.bias: Floats = sum(biases, np.zeros(len(biases[0]))) / len(biases)
        self.is_first_implied = is_first_implied

    @cached_property
    def records(self) -> Records:
        """A record for each tree's table, with the host addresses of its arrays."""
        return records_of(self.trees, lambda array: array.ctypes.data)
