"""What a back end needs, beside the trees, to share a prediction out among the features."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gpuforest.core.arrays import Floats, Records

OfTree = TypeVar("OfTree", bound=NamedTuple)


def record_dtype(kind: type[NamedTuple]) -> np.dtype[np.void]:
    return np.dtype([(name, "i8") for name in kind._fields], align=True)


def records_of(trees: Sequence[NamedTuple], address_of: Callable[[np.ndarray], int]) -> Records:
    """A record for each tree: its integers as they are, and for each of its arrays an address."""
    rows = [
        tuple(address_of(field) if isinstance(field, np.ndarray) else field for field in tree)
        for tree in trees
    ]
    return np.array(rows, record_dtype(type(trees[0])))


class Explainer(Generic[OfTree]):
    """The covers or the steps of each tree, and the mean of the trees' biases.

    The changes in class shares add up to zero. With `is_first_implied`, the trees leave the first
    class out, and it gets minus the sum of the others.
    """

    def __init__(self, trees: Iterable[tuple[OfTree, Floats]], is_first_implied: bool) -> None:
        own, biases = zip(*trees, strict=True)
        self.trees: tuple[OfTree, ...] = own
        self.bias: Floats = sum(biases, np.zeros(len(biases[0]))) / len(biases)
        self.is_first_implied = is_first_implied

    @cached_property
    def records(self) -> Records:
        return records_of(self.trees, lambda array: array.ctypes.data)
