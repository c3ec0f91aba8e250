"""The training targets in each leaf, which a quantile regression forest needs."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.jit import compiled
from gpuforest.io import trees as storage
from gpuforest.io.packing import FORMAT, Reader, check_format, pack, require


class TreeTargets(NamedTuple):
    """A leaf holds entries first[leaf] to first[leaf + 1], in ascending order of rank.

    Entries a to b of one leaf weigh running[b] - running[a], modulo 2**32. These integer weights
    are draw counts, whole sample weights, or shares of the leaf in steps of 2**-31.
    """

    first: NDArray[np.uint32]
    rank: NDArray[np.uint32]
    running: NDArray[np.uint32]


_ADDRESSES = np.dtype([(name, "i8") for name in TreeTargets._fields], align=True)
_STEPS = 2**31  # Of a leaf whose weights are not whole numbers.


class KeptTargets:
    """The distinct targets in ascending order, and each tree's ranks into them."""

    def __init__(self, values: NDArray[np.float64], trees: Iterable[TreeTargets]) -> None:
        self.values, self.trees = values, tuple(trees)

    @cached_property
    def addresses(self) -> NDArray[np.void]:
        return np.array([tuple(a.ctypes.data for a in tree) for tree in self.trees], _ADDRESSES)

    @property
    def n_leaves(self) -> NDArray[np.int64]:
        return np.array([len(tree.first) - 1 for tree in self.trees], np.int64)

    def including(self, y: NDArray[np.float64]) -> "KeptTargets":
        """The same leaves, ranked among these targets too."""
        values = np.unique(np.concatenate([self.values, y + 0.0]))  # Adding zero unsigns -0.0.
        if len(values) == len(self.values):
            return self
        moved = np.searchsorted(values, self.values).astype(np.uint32)
        return KeptTargets(values, (tree._replace(rank=moved[tree.rank]) for tree in self.trees))

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle_targets, (FORMAT, b"".join([pack(self.n_leaves), *pack_targets(self)]))


def list_targets(
    leaves: NDArray[np.int32], n_leaves: int, rank: NDArray[np.uint32], weight: NDArray[np.float64]
) -> TreeTargets:
    """Group rows by leaf. They come in ascending order of rank, and all have some weight."""
    first, ranks, weights = _group(leaves, n_leaves, rank, weight)
    if (first[1:] == first[:-1]).any():
        raise ValueError(
            "X was changed during the fit, so that a leaf has lost its rows. "
            "Leave X as it is until fit returns, or pass a copy."
        )
    if not (weight.sum() < _STEPS and (weight == np.rint(weight)).all()):
        _share_out(first, weights)
    running = np.zeros(len(ranks) + 1, np.uint32)
    np.cumsum(weights.astype(np.uint32), out=running[1:])
    return TreeTargets(first, ranks, running)


def pack_targets(targets: KeptTargets) -> Iterator[bytes]:
    yield storage.pack_floats([targets.values], "targets")
    for group in storage.groups(targets.n_leaves):
        first, rank, running = zip(*targets.trees[group], strict=True)
        yield storage.pack_steps(first)
        yield storage.pack_joined(rank)
        yield storage.pack_steps(running)


def take_targets(reader: Reader, n_leaves: NDArray[np.int64]) -> KeptTargets:
    values = storage.take_floats(reader, "targets", None)
    require((values[1:] > values[:-1]).all(), "the targets are out of order")
    trees: list[TreeTargets] = []
    for group in storage.groups(n_leaves):
        first, rank, sizes = storage.take_lists(
            reader, "ranks", n_leaves[group], len(values), np.uint32
        )
        steps = reader.take(np.uint32, "target weights", len(rank))
        require(steps.all(), "a target has no weight")
        for offsets, part in zip(first, storage.cut(steps, sizes), strict=True):
            fits = part.sum() < 2**32 or np.add.reduceat(part, offsets[:-1]).max() < 2**32
            require(fits, "a leaf's targets weigh too much")
        running = storage.running_sums(steps, sizes)
        trees += map(TreeTargets, first, storage.cut(rank, sizes), running)
    return KeptTargets(values, trees)


def unpickle_targets(version: int, data: bytes) -> KeptTargets:
    """Pickles name this function, so it keeps its name and place."""
    check_format(version, "This pickled model")
    reader = Reader(data, version)
    return take_targets(reader, reader.take(np.int64, "tree sizes"))


@compiled
def _group(
    leaves: NDArray, n_leaves: int, rank: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """A counting sort that merges equal targets within a leaf."""
    first, last = np.zeros(n_leaves + 1, np.uint32), np.full(n_leaves, -1, np.int64)
    for i in range(len(leaves)):
        leaf = leaves[i]
        first[leaf + 1] += last[leaf] != rank[i]
        last[leaf] = rank[i]
    for leaf in range(n_leaves):
        first[leaf + 1] += first[leaf]
        last[leaf] = np.int64(first[leaf]) - 1
    ranks, weights = np.empty(first[-1], np.uint32), np.zeros(first[-1])
    for i in range(len(leaves)):
        leaf = leaves[i]
        last[leaf] += last[leaf] < first[leaf] or ranks[last[leaf]] != rank[i]
        ranks[last[leaf]] = rank[i]
        weights[last[leaf]] += weight[i]
    return first, ranks, weights


@compiled
def _share_out(first: NDArray, weights: NDArray) -> None:
    """Replace each leaf's weights by whole numbers of at least 1 that add up to _STEPS.

    It is the running share that is rounded, so errors do not add up. And it is rounded up, so a
    share that just reaches a quantile still does, whatever the scale of the weights.
    """
    for leaf in range(len(first) - 1):
        start, stop = np.int64(first[leaf]), np.int64(first[leaf + 1])
        total = lost = 0.0
        for entry in range(start, stop):  # Kahan's sum, as a long one would drift.
            term = weights[entry] - lost
            lost = (total + term - total) - term
            weights[entry] = total = total + term
        reached = 0.0
        for entry in range(start, stop):
            steps = max(reached + 1, np.ceil(weights[entry] / total * _STEPS))
            steps = min(_STEPS - (stop - 1.0 - entry), steps)
            weights[entry], reached = steps - reached, steps
