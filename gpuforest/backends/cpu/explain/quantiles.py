"""Quantiles of the targets in a row's leaves. CUDA twin: kernels/explain/paths_and_quantiles.cu.

A quantile is the least target at which the cumulative weight of the row's leaves reaches a *goal*.
If the leaves have few entries, those are put into buckets once, for all goals. Otherwise each goal
is found by bisection within the leaves. Weights are integers, as `KeptTargets` defines them, so
both methods give the same result. `TreeTargets` explains entries and ranks.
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
from gpuforest.core.jit import allocating, inlined, inner
from gpuforest.core.records import dtype_of
from gpuforest.model.explain.kept_targets import KeptTargets

# Putting so many entries into buckets takes as long as bisecting one tree's leaf for one goal.
_SEARCH_COST = 64
_MAX_BUCKETED = 2**20  # The most entries that are put into buckets for one row.
_N_BUCKETS = 256
_LOW = 0xFFFFFFFF
_ALL = 2.0**SUM_BITS  # The weight of a row's leaves together.


class _Leaf(Protocol):
    """A row's leaf in one tree, during a search."""

    rank: int  # The address of the tree's `rank`.
    running: int  # The address of the tree's `running`.
    origin: int  # The value of `running` at the leaf's first entry.
    unit: float  # What its integer weights are multiplied by: see `_unit`.
    start: int  # The entries from `start` to `stop` are still in question.
    stop: int
    split: int  # The first entry above the rank that is being tried.
    weight: int  # The weight of the leaf's entries before `split`.


_LEAF = dtype_of(_Leaf)


class _Buckets(NamedTuple):
    """A row's entries by the high bits of their ranks: a linked list for each bucket."""

    sums: Pointer  # The weight up to the end of each bucket.
    heads: Pointer  # The index of each bucket's latest entry. Indices start at 1, and 0 is none.
    links: Pointer  # By entry: the index of the bucket's previous entry << 32 | its own rank.
    weights: Pointer  # By entry.


def quantiles(visits: Visits, targets: KeptTargets, goals: Integers) -> Floats:
    """Return weighted quantiles of the training targets in each row's leaves: (n_rows, n_goals).

    A goal is a quantile as an integer weight, where a row's leaves together weigh 2**SUM_BITS. The
    result is the least target at which their cumulative weight reaches it.
    """
    out = np.empty((visits.matrix.shape[0], len(goals)))
    visits.run(_find_quantiles, targets.addresses, targets.values, goals, out)
    return out


@inlined
def _unit(running: Pointer, start: int, stop: int, n_trees: int) -> float:
    """Return the factor that scales a leaf's total weight to _ALL / n_trees, one tree's fraction.

    `running` has the cumulative integer weights of a tree's training targets, modulo 2**32. The
    leaf's targets are those from `start` to `stop`.
    """
    return _ALL / n_trees / ((as_int(running[stop]) - as_int(running[start])) & _LOW)


@inlined
def _weight(running: Pointer, stop: int, origin: int, unit: float) -> int:
    """Return the weight of a leaf's training targets before index `stop`, times `unit`, as an int.

    `running` has the cumulative integer weights of a tree's targets, modulo 2**32, and `origin` is
    its value at the leaf's first target.
    """
    return as_int(unit * ((as_int(running[stop]) - origin) & _LOW))


@inlined
def _fill_buckets(
    trees: Records, ranges: Integers, shift: int, buckets: _Buckets, ahead: np.ndarray
) -> None:
    """Put the training targets in one row's leaves into `buckets`, with their weights.

    A target is stored as its rank among the forest's distinct targets, and its bucket is rank >>
    shift. `buckets.sums` gets the cumulative weight to the end of each bucket. ranges[tree] holds
    the start and stop of the leaf's targets. `ahead` has the next row's leaf in each tree, whose
    targets are prefetched.
    """
    sums, heads, links, weights = buckets
    for i in range(_N_BUCKETS):
        sums[i], heads[i] = 0, 0
    index = 0
    for t in range(len(trees)):
        ranks = pointer_to(trees[t].rank, np.uint32)
        running = pointer_to(trees[t].running, np.uint32)
        first = at(pointer_to(trees[t].first, np.uint32), ahead[t])
        for entry in (first[0], first[1]):
            prefetch(ranks, entry)
            prefetch(running, entry)
        start, stop, before = ranges[t, 0], ranges[t, 1], 0
        origin, unit = as_int(running[start]), _unit(running, start, stop, len(trees))
        for entry in range(start, stop):
            through = _weight(running, entry + 1, origin, unit)
            rank, weight, before = np.int64(ranks[entry]), through - before, through
            index, bucket = index + 1, rank >> shift
            links[index], weights[index] = heads[bucket] << 32 | rank, weight
            heads[bucket] = index
            sums[bucket] += weight
    total = 0
    for i in range(_N_BUCKETS):
        sums[i] = total = total + sums[i]


@inlined
def _select(buckets: _Buckets, goal: int, ranks: Pointer, steps: Pointer) -> int:
    """Return the rank of the least target at which the cumulative weight reaches `goal`.

    A rank is an index among the sorted distinct targets, and `buckets` has those in one row's
    leaves, grouped by their high bits. If the goal is never reached, return the last rank that has
    weight. `ranks` and `steps` are scratch for the ranks and weights of one bucket.
    """
    sums, heads, links, weights = buckets
    bucket, least = 0, min(goal, sums[_N_BUCKETS - 1])
    for other in range(_N_BUCKETS):
        bucket += sums[other] < least
    needed = least - (sums[bucket - 1] if bucket else 0)  # From the bucket, which is bisected.
    n, low, high, index = 0, _LOW, 0, heads[bucket]
    while index:
        rank = links[index] & _LOW
        ranks[n], steps[n] = rank, weights[index]
        n, low, high, index = n + 1, min(low, rank), max(high, rank), links[index] >> 32
    while low < high:
        middle, reached = (low + high) >> 1, 0
        for i in range(n):
            reached += steps[i] * (ranks[i] <= middle)
        low, high = pick(reached < needed, middle + 1, low), pick(reached < needed, high, middle)
    return high


@inner
def _search(
    trees: Records, ranges: Integers, n_values: int, goal: int, leaves: Pointer[_Leaf]
) -> int:
    """Return the rank of the least target at which the weight in a row's leaves reaches `goal`.

    A rank is an index among the `n_values` sorted distinct targets, and the weight is cumulative.
    If it never reaches the goal, return the leaves' greatest rank. ranges[tree] holds the start and
    stop of the leaf's targets, and `leaves` is scratch.

    Each rank that is tried is looked up in every leaf by bisection, so the time hardly grows with
    the size of the leaves. A leaf that has no targets left in question is dropped, and its weight
    goes into `settled`.
    """
    n, low, high, settled = len(trees), 0, n_values - 1, 0
    for t in range(n):
        leaf, running = leaves[t], pointer_to(trees[t].running, np.uint32)
        leaf.rank, leaf.running = trees[t].rank, trees[t].running
        leaf.start, leaf.stop = ranges[t, 0], ranges[t, 1]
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


@allocating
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
    """Write to out[row, q] the quantiles of rows offset + start to offset + stop.

    Each is the least training target at which the cumulative integer weight in the row's leaves
    reaches goals[q]. leaves[tree, i] is the leaf of row offset + i. `values` has the sorted
    distinct targets, and `trees` the addresses of each tree's `TreeTargets`, which lists them by
    leaf.
    """
    n_trees, shift = len(trees), bit_length((len(values) - 1) // _N_BUCKETS)
    ranges, searched = np.empty((n_trees, 2), np.int64), np.empty(n_trees, _LEAF)
    capacity = min(_SEARCH_COST * n_trees * len(goals), _MAX_BUCKETED)
    size = capacity + _N_BUCKETS + 1
    integers = np.empty((4, size), np.int64)
    for i in range(start, stop):
        n_entries = 0
        for t in range(n_trees):
            first, leaf = pointer_to(trees[t].first, np.uint32), leaves[t, i]
            ranges[t, 0], ranges[t, 1] = first[leaf], first[leaf + 1]
            n_entries += ranges[t, 1] - ranges[t, 0]
            prefetch(first, leaves[t, min(i + 1, stop - 1)])
        if n_entries > capacity:
            for q in range(len(goals)):
                rank = _search(trees, ranges, len(values), goals[q], pointers(searched))
                out[offset + i, q] = values[rank]
            continue
        heads, sums = pointers(integers), at(pointers(integers), 3 * size)
        buckets = _Buckets(sums, heads, at(heads, _N_BUCKETS), at(sums, _N_BUCKETS))
        ranks, steps = at(heads, size), at(heads, 2 * size)
        _fill_buckets(trees, ranges, shift, buckets, leaves[:, min(i + 1, stop - 1)])
        for q in range(len(goals)):
            out[offset + i, q] = values[_select(buckets, goals[q], ranks, steps)]
