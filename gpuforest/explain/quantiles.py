"""Quantiles of the training targets in the leaves that a row reaches (Meinshausen's forest).

Each tree's leaf gives a total weight of 1, shared among its targets. Quantile q is the least
target at which the running weight reaches q times the number of trees.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    bit_length,
    pick,
    pointer_to,
    pointers,
    prefetch,
)
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.explain.query import Query
from gpuforest.model.kept_targets import KeptTargets

_ROUNDING = 1e-12  # A running weight this close to its goal has reached it.
_SEARCH_COST = 64  # Tallying this many entries takes as long as one tree's part in a search.
_MAX_TALLY = 2**20
_N_BUCKETS = 256
_LOW = 0xFFFFFFFF


class _Buckets(NamedTuple):
    """A row's entries by the high bits of their ranks: a linked list for each bucket."""

    sums: Pointer  # The weight up to the end of each bucket.
    heads: Pointer  # The place of a bucket's latest entry. Places start at 1.
    links: Pointer  # The place of the entry before, above the entry's rank.
    weights: Pointer


def checked_levels(quantiles: ArrayLike) -> Floats:
    levels = np.asarray(quantiles)
    is_numbers = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size
    if not (is_numbers and ((levels >= 0) & (levels <= 1)).all()):
        raise ValueError(
            "quantiles must be a number from 0 to 1 or a list of them, such as [0.05, 0.5, 0.95]. "
            f"Got {quantiles!r}."
        )
    return levels.astype(np.float64).reshape(-1)


def quantiles_of(query: Query, targets: KeptTargets, levels: Floats) -> Floats:
    out = np.empty((query.matrix.shape[0], len(levels)))
    goals = np.maximum(levels * len(targets.trees) * (1 - _ROUNDING), np.finfo(float).tiny)
    goals[levels == 1] = np.inf
    query.visit(_find_quantiles, targets.addresses, targets.values, goals, out)
    return out


@inlined
def _weight(running: Pointer, start: int, stop: int) -> np.int64:
    return (np.int64(running[stop]) - np.int64(running[start])) & _LOW


@inlined
def _tally(
    trees: Records, ends: Integers, shift: int, buckets: _Buckets, ahead: np.ndarray
) -> None:
    """Put the leaves' entries in buckets by rank >> shift, and fetch those of the next row."""
    sums, heads, links, weights = buckets
    for i in range(_N_BUCKETS):
        sums[i], heads[i] = 0.0, 0
    place = 0
    for t in range(len(trees)):
        ranks = pointer_to(trees[t].rank, np.uint32)
        running = pointer_to(trees[t].running, np.uint32)
        first = at(pointer_to(trees[t].first, np.uint32), ahead[t])
        for entry in (first[0], first[1]):
            prefetch(ranks, entry)
            prefetch(running, entry)
        unit = 1.0 / _weight(running, ends[t, 0], ends[t, 1])
        for entry in range(ends[t, 0], ends[t, 1]):
            rank, weight = np.int64(ranks[entry]), unit * _weight(running, entry, entry + 1)
            place, bucket = place + 1, rank >> shift
            links[place], weights[place] = heads[bucket] << 32 | rank, weight
            heads[bucket] = place
            sums[bucket] += weight
    total = 0.0
    for i in range(_N_BUCKETS):
        sums[i] = total = total + sums[i]


@inlined
def _select(buckets: _Buckets, goal: float, ranks: Pointer, steps: Pointer) -> int:
    """The rank at which the tallied weight reaches the goal, or else the last."""
    sums, heads, links, weights = buckets
    bucket, least = 0, min(goal, sums[_N_BUCKETS - 1])
    for other in range(_N_BUCKETS):
        bucket += sums[other] < least
    # Within the bucket, bisect. Integer weights let those sums run in vector registers.
    scale = 2.0**61 / sums[_N_BUCKETS - 1]
    needed = as_int(np.ceil(min((goal - (sums[bucket - 1] if bucket else 0.0)) * scale, 2.0**62)))
    n, low, high, place = 0, _LOW, 0, heads[bucket]
    while place:
        rank = links[place] & _LOW
        ranks[n], steps[n] = rank, np.int64(weights[place] * scale) + 1
        n, low, high, place = n + 1, min(low, rank), max(high, rank), links[place] >> 32
    while low < high:
        middle, reached = (low + high) >> 1, 0
        for i in range(n):
            reached += steps[i] * (ranks[i] <= middle)
        low, high = pick(reached < needed, middle + 1, low), pick(reached < needed, high, middle)
    return high


@inner
def _search(
    trees: Records, ends: Integers, n_values: int, goal: float, parts: Integers, units: Floats
) -> int:
    """As `_select`, by bisection within the leaves: its time hardly grows with their size.

    A row of `parts` is a leaf's entries that are still in question, a cut in them, and its tree.
    """
    n, low, high, below = len(trees), 0, n_values - 1, 0.0
    for t in range(n):
        parts[t, 0], parts[t, 1], parts[t, 3] = ends[t, 0], ends[t, 1], t
        units[t] = 1.0 / _weight(pointer_to(trees[t].running, np.uint32), ends[t, 0], ends[t, 1])
    while low < high:
        middle, reached, n_above = (low + high) >> 1, below, 0
        for i in range(n):
            t, cut, size = parts[i, 3], parts[i, 0], parts[i, 1] - parts[i, 0]
            ranks = pointer_to(trees[t].rank, np.uint32)
            while size > 1:
                half = size >> 1
                cut, size = pick(ranks[cut + half] <= middle, cut + half, cut), size - half
            parts[i, 2] = cut = cut + (ranks[cut] <= middle)
            n_above += parts[i, 1] - cut
            reached += units[t] * _weight(pointer_to(trees[t].running, np.uint32), parts[i, 0], cut)
        if reached >= goal or n_above == 0:
            high, side = middle, 0
        else:
            low, below, side = middle + 1, reached, 1
        n_open = 0
        for i in range(n):
            parts[i, 1 - side] = parts[i, 2]
            a, b, t = parts[i, 0], parts[i, 1], parts[i, 3]
            parts[n_open, 0], parts[n_open, 1], parts[n_open, 3] = a, b, t
            n_open += a < b
        n = n_open
    return low


@compiled
def _find_quantiles(
    leaves: np.ndarray,
    offset: int,
    start: int,
    stop: int,
    trees: Records,
    values: Floats,
    goals: Floats,
    out: Floats,
) -> None:
    n_trees, shift = len(trees), bit_length((len(values) - 1) // _N_BUCKETS)
    ends, parts = np.empty((n_trees, 2), np.int64), np.empty((n_trees, 4), np.int64)
    units = np.empty(n_trees)
    room = min(_SEARCH_COST * n_trees * len(goals), _MAX_TALLY)
    size = room + _N_BUCKETS + 1
    integers, floats = np.empty((3, size), np.int64), np.empty(size)
    for i in range(start, stop):
        n_entries = 0
        for t in range(n_trees):
            first, leaf = pointer_to(trees[t].first, np.uint32), leaves[t, i]
            ends[t, 0], ends[t, 1] = first[leaf], first[leaf + 1]
            n_entries += ends[t, 1] - ends[t, 0]
            prefetch(first, leaves[t, min(i + 1, stop - 1)])
        if n_entries > room:
            for q in range(len(goals)):
                rank = _search(trees, ends, len(values), goals[q], parts, units)
                out[offset + i, q] = values[rank]
            continue
        sums, heads = pointers(floats), pointers(integers)
        buckets = _Buckets(sums, heads, at(heads, _N_BUCKETS), at(sums, _N_BUCKETS))
        ranks, steps = at(heads, size), at(heads, 2 * size)
        _tally(trees, ends, shift, buckets, leaves[:, min(i + 1, stop - 1)])
        for q in range(len(goals)):
            out[offset + i, q] = values[_select(buckets, goals[q], ranks, steps)]
