"""The training targets in each leaf, which a quantile regression forest needs."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Records
from gpuforest.core.jit import allocating, compiled
from gpuforest.model.explain.explainer import records_of


class TreeTargets(NamedTuple):
    """The training targets in the leaves of one tree, with their weights.

    An *entry* is a distinct target in a leaf, stored as its *rank*: its index in
    `KeptTargets.values`. A leaf holds entries first[leaf] to first[leaf + 1], in ascending order of
    rank.

    Entries a to b of one leaf weigh running[b] - running[a], modulo 2**32. These integer weights
    are draw counts, whole sample weights, or fractions of the leaf's weight in units of 2**-31.
    """

    first: NDArray[np.uint32]
    rank: NDArray[np.uint32]
    running: NDArray[np.uint32]


_LEAF_WEIGHT = 2**31  # The total integer weight of a leaf whose weights are stored as fractions.


class KeptTargets:
    """A forest's distinct training targets in ascending order, and each tree's `TreeTargets`.

    For quantiles, any prefix of a leaf's entries weighs int(2**SUM_BITS / n_trees / b * a), where a
    is its integer weight and b the leaf's. The sum over the trees is then the same in any order.
    """

    def __init__(self, values: Floats, trees: Iterable[TreeTargets]) -> None:
        """Keep the sorted, distinct training targets, and each tree's lists of those in
        its leaves."""
        self.values, self.trees = values, tuple(trees)

    @cached_property
    def addresses(self) -> Records:
        """A record for each tree, with the host addresses of its arrays."""
        return records_of(self.trees, lambda array: array.ctypes.data)

    @property
    def n_leaves(self) -> list[int]:
        """The number of leaves of each tree."""
        return [len(tree.first) - 1 for tree in self.trees]

    def part(self, start: int, stop: int) -> "KeptTargets":
        """Return the targets of the trees from `start` to `stop`."""
        return KeptTargets(self.values, self.trees[start:stop])

    def including(self, y: Floats) -> "KeptTargets":
        """Return the same leaves' targets, with those of y added to the sorted, distinct `values`.

        The leaves store ranks, or indices into `values`, and these are renumbered to match.
        """
        values = np.unique(np.concatenate([self.values, y + 0.0]))  # Adding zero unsigns -0.0.
        if len(values) == len(self.values):
            return self
        moved = np.searchsorted(values, self.values).astype(np.uint32)
        return KeptTargets(values, (tree._replace(rank=moved[tree.rank]) for tree in self.trees))

    def __reduce__(self) -> tuple[object, ...]:
        """Return how to pickle the targets, without the cached addresses of their arrays."""
        return KeptTargets, (self.values, self.trees)  # Without the addresses.


def list_targets(
    leaves: NDArray[np.int32], n_leaves: int, rank: NDArray[np.uint32], weight: Floats
) -> TreeTargets:
    """Return the distinct targets in each leaf of a tree, with their weights.

    Each row has a leaf, a positive weight, and a `rank`: its target's index among the distinct
    targets. The rows must come in ascending order of rank.
    """
    first, ranks, weights = _group(leaves, n_leaves, rank, weight)
    require_rows_in_every_leaf(first)
    if not (weight.sum() < _LEAF_WEIGHT and (weight == np.rint(weight)).all()):
        _round_weights(first, weights)
    running = np.zeros(len(ranks) + 1, np.uint32)
    np.cumsum(weights.astype(np.uint32), out=running[1:])
    return TreeTargets(first, ranks, running)


def require_rows_in_every_leaf(first: np.ndarray) -> None:
    """Raise ValueError if some leaf has no training targets, which means that X was changed.

    A leaf's targets are those from first[leaf] to first[leaf + 1].
    """
    if (first[1:] <= first[:-1]).any():
        raise ValueError(
            "X was changed during the fit, so that a leaf has lost its rows. "
            "Leave X as it is until fit returns, or pass a copy."
        )


@allocating
def _group(
    leaves: NDArray[np.int32], n_leaves: int, rank: NDArray[np.uint32], weight: Floats
) -> tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]:
    """Sort rows by leaf, with a counting sort, and merge those of a leaf that have equal targets.

    `rank` is each row's index among the distinct targets, and must ascend. Return where each leaf's
    merged rows start, followed by the count of all, and the rank and total weight of each.
    """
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
def _round_weights(first: NDArray[np.uint32], weights: Floats) -> None:
    """Replace each leaf's weights, which are weights[first[leaf] : first[leaf + 1]], by
    proportional whole numbers of at least 1.

    They add up to _LEAF_WEIGHT. It is the cumulative fraction that is rounded, so errors do not add
    up. And it is rounded up, so a fraction that just reaches a quantile still does, whatever the
    scale of the weights.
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
            through = max(reached + 1, np.ceil(weights[entry] / total * _LEAF_WEIGHT))
            through = min(_LEAF_WEIGHT - (stop - 1.0 - entry), through)
            weights[entry], reached = through - reached, through
