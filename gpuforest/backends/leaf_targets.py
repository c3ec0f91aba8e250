"""Listing the training targets in each leaf on the host, from the leaves that rows reach."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import RankedRows
from gpuforest.backends.sampling.bootstrap import Sampler, count_rows
from gpuforest.core.arrays import Seeds
from gpuforest.core.threads import run_all
from gpuforest.model.explain.kept_targets import TreeTargets, list_targets
from gpuforest.model.paths import MAX_VISITS


def list_on_host(
    apply: Callable[[range], NDArray[np.int32]],
    n_leaves: Sequence[int],
    rows: RankedRows,
    seeds: Seeds,
    trees: range,
    n_threads: int,
) -> list[TreeTargets]:
    """Return for each tree in `trees` the training targets in its leaves, with their weights.

    `apply` gives the leaves that the training rows reach in some of the trees. `rows` has those
    rows in the order of their targets. `n_leaves` and `seeds` are those of the whole forest.
    """
    order, ranks = rows.order, rows.ranks
    sampler = Sampler(rows.bootstrap) if rows.bootstrap else None
    weights = np.ones(len(order)) if rows.weights is None else rows.weights[order]

    def list_one(tree: int, leaves: NDArray[np.int32]) -> TreeTargets:
        """Return the training targets in each leaf of one tree, given each row's leaf."""
        if sampler is None:
            return list_targets(leaves[order], n_leaves[tree], ranks, weights)
        counts = np.zeros(len(leaves), np.uint32)
        count_rows(sampler.draw(seeds[tree]), 0, counts)
        counts = counts[order]
        drawn = np.flatnonzero(counts > 0)
        draws = counts[drawn].astype(np.float64)
        return list_targets(leaves[order[drawn]], n_leaves[tree], ranks[drawn], draws)

    n_rows = len(order if rows.weights is None else rows.weights)
    listed, batch = [], max(n_threads, MAX_VISITS // n_rows)
    for start in range(0, len(trees), batch):
        some = trees[start : start + batch]
        listed += run_all(list_one, zip(some, apply(some), strict=True), n_threads)
    return listed
