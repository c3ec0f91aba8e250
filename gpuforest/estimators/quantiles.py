"""Quantiles of the training targets in the leaves that a row reaches (Meinshausen's forest).

Each tree's leaf gives a total weight of 1, shared among its targets. Quantile q is the least
target at which the running weight reaches q times the number of trees.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.intrinsics import pointer_to, pointers, prefetch
from gpuforest.estimators.leaves import Query
from gpuforest.jit import compiled, inlined, inner
from gpuforest.model.targets import KeptTargets

_ROUNDING = 1e-12  # A running weight this close to its goal has reached it.
_SEARCH_COST = 64  # Tallying this many entries takes as long as one tree's part in a search.


def checked_levels(quantiles: Any) -> NDArray[np.float64]:
    levels = np.asarray(quantiles)
    is_numbers = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size
    if not (is_numbers and ((levels >= 0) & (levels <= 1)).all()):
        raise ValueError(
            "quantiles must be a number from 0 to 1 or a list of them, such as [0.05, 0.5, 0.95]. "
            f"Got {quantiles!r}."
        )
    return levels.astype(np.float64).reshape(-1)


def quantiles_of(query: Query, targets: KeptTargets, levels: NDArray[np.float64]) -> NDArray[Any]:
    out = np.empty((query.n_rows, len(levels)))
    goals = np.maximum(levels * len(targets.trees) * (1 - _ROUNDING), np.finfo(float).tiny)
    goals[levels == 1] = np.inf
    bits = max(1, -(-len(targets.values).bit_length() // 3))
    query.visit(_find_quantiles, targets.addresses, targets.values, bits, goals, out)
    return out


@inlined
def _weight(running: Any, start: int, stop: int) -> int:
    return (np.int64(running[stop]) - np.int64(running[start])) & 0xFFFFFFFF


@inlined
def _tally(trees: Any, ends: Any, bits: int, tiers: Any, clear: bool) -> None:
    """Add the leaves' weights by rank, by rank >> bits and by rank >> 2 * bits, or zero those."""
    coarse, middle, fine = tiers
    for t in range(len(trees)):
        ranks = pointer_to(trees[t].rank, np.uint32)
        running = pointer_to(trees[t].running, np.uint32)
        unit = 1.0 / _weight(running, ends[t, 0], ends[t, 1])
        for entry in range(ends[t, 0], ends[t, 1]):
            rank, weight = np.int64(ranks[entry]), unit * _weight(running, entry, entry + 1)
            if clear:
                fine[rank] = middle[rank >> bits] = coarse[rank >> 2 * bits] = 0.0
            else:
                fine[rank] += weight
                middle[rank >> bits] += weight
                coarse[rank >> 2 * bits] += weight


@inlined
def _descend(tiers: Any, bits: int, goal: float) -> int:
    """The rank at which the tallied weight reaches the goal, or else the last."""
    cell, below = 0, 0.0
    for tier in tiers:
        start = cell << bits
        cell, stop = start, start + (1 << bits)
        while cell < stop and below + tier[cell] < goal:
            below += tier[cell]
            cell += 1
        if cell == stop:
            cell -= 1
            while cell > start and tier[cell] == 0:
                cell -= 1
            below -= tier[cell]
    return cell


@inner
def _search(trees: Any, ends: Any, n_values: int, goal: float, bounds: Any) -> int:
    """As `_descend`, by bisection: its time hardly grows with the size of the leaves."""
    for t in range(len(trees)):
        bounds[t, 0], bounds[t, 1] = ends[t, 0], ends[t, 1]
    low, high = 0, n_values - 1
    while low < high:
        middle, reached, n_above = (low + high) >> 1, 0.0, 0
        for t in range(len(trees)):
            ranks = pointer_to(trees[t].rank, np.uint32)
            running = pointer_to(trees[t].running, np.uint32)
            a, b = bounds[t, 0], bounds[t, 1]
            while a < b:
                half = (a + b) >> 1
                a, b = (half + 1, b) if ranks[half] <= middle else (a, half)
            bounds[t, 2] = a
            n_above += ends[t, 1] - a
            reached += _weight(running, ends[t, 0], a) / _weight(running, ends[t, 0], ends[t, 1])
        is_enough = reached >= goal or n_above == 0
        low, high = (low, middle) if is_enough else (middle + 1, high)
        for t in range(len(trees)):
            bounds[t, np.int64(is_enough)] = bounds[t, 2]
    return low


@compiled
def _find_quantiles(
    leaves: NDArray,
    start: int,
    stop: int,
    offset: int,
    trees: Any,
    values: NDArray,
    bits: int,
    goals: NDArray,
    out: NDArray,
) -> None:
    n_trees, width = len(trees), 1 << bits
    ends, bounds = np.empty((n_trees, 2), np.int64), np.empty((n_trees, 3), np.int64)
    # Tallying needs a zeroed cell for every target, which a few rows do not repay.
    may_tally = (stop - start) * n_trees * len(goals) * _SEARCH_COST * 8 > len(values)
    cells = np.zeros(2 * width + (len(values) >> bits) + len(values) + width if may_tally else 0)
    fine = cells[2 * width + (len(values) >> bits) :]
    tiers = pointers(cells), pointers(cells[width:]), pointers(fine)
    for i in range(start, stop):
        n_entries = 0
        for t in range(n_trees):
            first, leaf = pointer_to(trees[t].first, np.uint32), leaves[t, i]
            ends[t, 0], ends[t, 1] = first[leaf], first[leaf + 1]
            n_entries += ends[t, 1] - ends[t, 0]
            prefetch(pointer_to(trees[t].rank, np.uint32), ends[t, 0])
            prefetch(pointer_to(trees[t].running, np.uint32), ends[t, 0])
            prefetch(first, leaves[t, min(i + 1, stop - 1)])
        if may_tally and n_entries <= _SEARCH_COST * n_trees * len(goals):
            _tally(trees, ends, bits, tiers, False)
            for q in range(len(goals)):
                out[offset + i, q] = values[_descend(tiers, bits, goals[q])]
            _tally(trees, ends, bits, tiers, True)
        else:
            for q in range(len(goals)):
                out[offset + i, q] = values[_search(trees, ends, len(values), goals[q], bounds)]
    cells[:0] = 0  # Keeps the memory behind `tiers` alive until here.
