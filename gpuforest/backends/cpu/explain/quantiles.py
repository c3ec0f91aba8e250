"""Quantiles of the targets in a row's leaves. CUDA twin: kernels/explain/paths_and_quantiles.cu.

Weights are integers, as `KeptTargets` defines them, so every method of search gives one result.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.predict.visits import Visits
from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.constants import SUM_BITS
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
from gpuforest.core.records import dtype_of
from gpuforest.model.explain.kept_targets import KeptTargets

_SEARCH_COST = 64  # Tallying this many entries takes as long as one tree's part in a search.
_MAX_TALLY = 2**20
_N_BUCKETS = 256
_LOW = 0xFFFFFFFF
_ALL = 2.0**SUM_BITS  # The weight of a row's leaves together.


class _Leaf(Protocol):
    """A row's leaf in one tree, during a search."""

    rank: int  # This and the next are addresses.
    running: int
    origin: int
    unit: float
    start: int  # Of the entries that are still in question.
    stop: int
    split: int
    weight: int  # Up to the cut.


_LEAF = dtype_of(_Leaf)


class _Buckets(NamedTuple):
    """A row's entries by the high bits of their ranks: a linked list for each bucket."""

    sums: Pointer  # The weight up to the end of each bucket.
    heads: Pointer  # The place of a bucket's latest entry. Places start at 1.
    links: Pointer  # The place of the entry before, above the entry's rank.
    weights: Pointer


def quantiles(visits: Visits, targets: KeptTargets, goals: Integers) -> Floats:
    out = np.empty((visits.matrix.shape[0], len(goals)))
    visits.run(_find_quantiles, targets.addresses, targets.values, goals, out)
    return out


@inlined
def _unit(running: Pointer, start: int, stop: int, n_trees: int) -> float:
    return _ALL / n_trees / ((as_int(running[stop]) - as_int(running[start])) & _LOW)


@inlined
def _weight(running: Pointer, stop: int, origin: int, unit: float) -> int:
    """Of a leaf's entries up to `stop`. `origin` is what `running` has at its start."""
    return as_int(unit * ((as_int(running[stop]) - origin) & _LOW))


@inlined
def _tally(
    trees: Records, ends: Integers, shift: int, buckets: _Buckets, ahead: np.ndarray
) -> None:
    """Put the leaves' entries in buckets by rank >> shift, and fetch those of the next row."""
    sums, heads, links, weights = buckets
    for i in range(_N_BUCKETS):
        sums[i], heads[i] = 0, 0
    place = 0
    for t in range(len(trees)):
        ranks = pointer_to(trees[t].rank, np.uint32)
        running = pointer_to(trees[t].running, np.uint32)
        first = at(pointer_to(trees[t].first, np.uint32), ahead[t])
        for entry in (first[0], first[1]):
            prefetch(ranks, entry)
            prefetch(running, entry)
        start, stop, before = ends[t, 0], ends[t, 1], 0
        origin, unit = as_int(running[start]), _unit(running, start, stop, len(trees))
        for entry in range(start, stop):
            through = _weight(running, entry + 1, origin, unit)
            rank, weight, before = np.int64(ranks[entry]), through - before, through
            place, bucket = place + 1, rank >> shift
            links[place], weights[place] = heads[bucket] << 32 | rank, weight
            heads[bucket] = place
            sums[bucket] += weight
    total = 0
    for i in range(_N_BUCKETS):
        sums[i] = total = total + sums[i]


@inlined
def _select(buckets: _Buckets, goal: int, ranks: Pointer, steps: Pointer) -> int:
    """The rank at which the tallied weight reaches the goal, or else the last."""
    sums, heads, links, weights = buckets
    bucket, least = 0, min(goal, sums[_N_BUCKETS - 1])
    for other in range(_N_BUCKETS):
        bucket += sums[other] < least
    needed = least - (sums[bucket - 1] if bucket else 0)  # From the bucket, which is bisected.
    n, low, high, place = 0, _LOW, 0, heads[bucket]
    while place:
        rank = links[place] & _LOW
        ranks[n], steps[n] = rank, weights[place]
        n, low, high, place = n + 1, min(low, rank), max(high, rank), links[place] >> 32
    while low < high:
        middle, reached = (low + high) >> 1, 0
        for i in range(n):
            reached += steps[i] * (ranks[i] <= middle)
        low, high = pick(reached < needed, middle + 1, low), pick(reached < needed, high, middle)
    return high


@inner
def _search(
    trees: Records, ends: Integers, n_values: int, goal: int, leaves: Pointer[_Leaf]
) -> int:
    """As `_select`, by bisection within the leaves: its time hardly grows with their size."""
    n, low, high, settled = len(trees), 0, n_values - 1, 0
    for t in range(n):
        leaf, running = leaves[t], pointer_to(trees[t].running, np.uint32)
        leaf.rank, leaf.running = trees[t].rank, trees[t].running
        leaf.start, leaf.stop = ends[t, 0], ends[t, 1]
        leaf.origin, leaf.unit = running[leaf.start], _unit(running, leaf.start, leaf.stop, n)
    while low < high:
        middle, reached, n_above = (low + high) >> 1, settled, 0
        for i in range(n):
            leaf = leaves[i]
            ranks, split, size = (
                pointer_to(leaf.rank, np.uint32),
                leaf.start,
                leaf.stop - leaf.start,
            )
            while size > 1:
                half = size >> 1
                split, size = pick(ranks[split + half] <= middle, split + half, split), size - half
            leaf.split = split = split + (ranks[split] <= middle)
            leaf.weight = _weight(
                pointer_to(leaf.running, np.uint32), split, leaf.origin, leaf.unit
            )
            reached, n_above = reached + leaf.weight, n_above + leaf.stop - split
        is_reached, n_open = reached >= goal or n_above == 0, 0
        low, high = (low, middle) if is_reached else (middle + 1, high)
        for i in range(n):
            leaf = leaves[i]
            start, stop = (leaf.start, leaf.split) if is_reached else (leaf.split, leaf.stop)
            settled += leaf.weight * (start == stop)
            leaves[n_open] = leaf
            leaves[n_open].start, leaves[n_open].stop = start, stop
            n_open += start < stop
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
    goals: Integers,
    out: Floats,
) -> None:
    n_trees, shift = len(trees), bit_length((len(values) - 1) // _N_BUCKETS)
    ends, searched = np.empty((n_trees, 2), np.int64), np.empty(n_trees, _LEAF)
    room = min(_SEARCH_COST * n_trees * len(goals), _MAX_TALLY)
    size = room + _N_BUCKETS + 1
    integers = np.empty((4, size), np.int64)
    for i in range(start, stop):
        n_entries = 0
        for t in range(n_trees):
            first, leaf = pointer_to(trees[t].first, np.uint32), leaves[t, i]
            ends[t, 0], ends[t, 1] = first[leaf], first[leaf + 1]
            n_entries += ends[t, 1] - ends[t, 0]
            prefetch(first, leaves[t, min(i + 1, stop - 1)])
        if n_entries > room:
            for q in range(len(goals)):
                rank = _search(trees, ends, len(values), goals[q], pointers(searched))
                out[offset + i, q] = values[rank]
            continue
        heads, sums = pointers(integers), at(pointers(integers), 3 * size)
        buckets = _Buckets(sums, heads, at(heads, _N_BUCKETS), at(sums, _N_BUCKETS))
        ranks, steps = at(heads, size), at(heads, 2 * size)
        _tally(trees, ends, shift, buckets, leaves[:, min(i + 1, stop - 1)])
        for q in range(len(goals)):
            out[offset + i, q] = values[_select(buckets, goals[q], ranks, steps)]
