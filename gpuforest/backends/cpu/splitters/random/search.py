"""The random splitter: it splits a node of any size at the best of its features' random splits.

A candidate's tag holds its lane where other splitters have a bin. CUDA twins:
kernels/splitters/random/large.cu and small.cuh.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import value_at
from gpuforest.backends.cpu.simd import SIMD_LANES, store_words
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_ALONE, TAG_POSITION
from gpuforest.backends.cpu.split.category_candidates import Categorical, is_categorical
from gpuforest.backends.cpu.split.criteria import by_target, class_shift
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE, ClassWeight
from gpuforest.backends.cpu.split.node_search import better_split, search_features
from gpuforest.backends.cpu.split.partition import (
    Boundary,
    Cursor,
    Route,
    move_rows,
    write_internal_node,
)
from gpuforest.backends.cpu.split.random_thresholds import make_categorical
from gpuforest.backends.cpu.split.scoring import NO_CHOICE, NO_GAIN, Choice
from gpuforest.backends.cpu.split.statistics import (
    Moments,
    RowSet,
    Stat,
    integer_weight_of,
    weight_of,
)
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace
from gpuforest.backends.cpu.splitters.histogram.small import note_stats
from gpuforest.backends.cpu.splitters.random.candidates import LaneSplit, list_splits, split_in
from gpuforest.backends.cpu.splitters.random.scratch import (
    N_GROUPS,
    RUN_SHIFT,
    LaneBatch,
    RandomSplitter,
)
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import inlined
from gpuforest.core.records import Entry, InternalNode

_NO_SPLIT = LaneSplit(0.0, False, False)


class _Best(NamedTuple):
    """The best split so far, with what it takes to apply it once later batches have been listed."""

    choice: Choice
    feature: int
    split: LaneSplit
    sides: Pointer[int]  # The `LaneBatch.sides` of its batch.
    spare: Pointer[int]  # Where the next batch may write its own.


class _LaneReader(NamedTuple):
    """Reads the sides of a node's rows from one bit of a byte for each."""

    sides: Pointer[int]
    bit: int


@inlined
def _open_classes(
    growth: Growth, work: Workspace[RandomSplitter], rows: RowSet, stats: Pointer[int]
) -> Stat:
    """Write each row's class and integer weight into `stats`, and return the node's number of rows
    and weight as `Moments`.

    The rows are sorted by class, and a class is given as its index among those present. Each
    class's weight is recorded in `work.classes.runs` cumulatively, so it includes those of the
    classes before it.
    """
    runs, totals, run, label, total = work.classes.runs, work.classes.totals[0], -1, -1.0, 0
    for i in range(rows.n):
        entry = rows.entries[i]
        weight = as_int(entry.count)
        if growth.rescale:
            weight = integer_weight_of(weight_of(rows.weights, entry), rows.scale)
        run, label, total = run + (entry.y > label), entry.y, total + weight
        store_words(stats, i, ClassWeight(1 + (run << RUN_SHIFT), weight))
        runs[run].weight = total
    totals.n_runs, totals.shift = run + 1, class_shift(total)
    return Moments(rows.n, 0, total, 0)


# Both functions write the statistic of each row, and return the node's total.
_open = by_target(sums=note_stats, classes=_open_classes)


@inlined
def _fill_drawn(work: Workspace[RandomSplitter], node: Node, first: int, n: int) -> int:
    """Assign a SIMD lane to each of the n features from position `first` of the node's random order
    of features, and return the number of candidate splits, n.

    Each candidate's tag, the integer that identifies it, encodes the position and the lane. Spare
    lanes of the last vector repeat the first feature.
    """
    for k in range((n + SIMD_LANES - 1) & -SIMD_LANES):
        work.splitter.features[k] = node.order[first + k] if k < n else node.order[first]
        work.candidates.tags[k] = (first + k) * TAG_POSITION + k * TAG_BIN
    return n


@inlined
def _fill_adjacent(
    work: Workspace[RandomSplitter], positions: Pointer[int], first: int, n: int
) -> int:
    """Assign a SIMD lane to each of the n features from number `first` on, in the table's order,
    and return the number of candidate splits.

    Each candidate's tag, the integer that identifies it, encodes its lane and its item of
    `positions`: the feature's index in the node's random order. If the features fill several
    vectors, the last is moved back so that it ends with the n-th feature. The features that it then
    repeats count as candidates twice.
    """
    n_lanes, last = (n + SIMD_LANES - 1) & -SIMD_LANES, max(0, n - SIMD_LANES)
    for group in range(0, n_lanes, SIMD_LANES):
        for k in range(group, group + SIMD_LANES):
            feature = work.splitter.features[k] = first + min(group, last) + k - group
            work.candidates.tags[k] = positions[feature] * TAG_POSITION + k * TAG_BIN
    return n_lanes if last else n


@inlined
def _categorical_lanes(categorical: Categorical | None, features: Pointer[int], n: int) -> int:
    """Return a bit for each of the first n lanes whose item of `features` is categorical."""
    lanes = 0
    if categorical is not None:
        for k in range(n):
            lanes |= as_int(is_categorical(categorical, features[k])) << k
    return lanes


@inlined
def _next_to_vary(growth: Growth, node: Node, first: int) -> int:
    """Return the first index in the node's random order of features, from `first` on, whose feature
    is not constant in the node, or the number of features if there is none. Missing counts as a
    value."""
    matrix, entries = growth.table.matrix, node.rows.entries
    for position in range(first, growth.table.n_features):
        feature = node.order[position]
        one = value_at(matrix, entries[0].row, feature)
        for i in range(1, node.rows.n):
            other = value_at(matrix, entries[i].row, feature)
            if one != other and (one == one or other == other):
                return position
    return growth.table.n_features


@inlined
def _search_batch(
    growth: Growth,
    work: Workspace[RandomSplitter],
    node: Node,
    total: Stat,
    best: _Best,
    start: int,
    n_drawn: int,
) -> tuple[_Best, bool, int]:
    """Try a random split of each of a node's next features, from position `start` of its random
    order of features.

    It takes up to FEATURES_AT_ONCE of the first `n_drawn`, or past those, the next feature that is
    not constant. If all features are drawn, they are taken in the table's order, so that their
    values can be read in place.

    Return the best split so far, whether there is any, and the position to go on from.
    """
    random_splitter, n_features = work.splitter, growth.table.n_features
    is_adjacent, n = n_drawn == n_features, min(FEATURES_AT_ONCE, n_drawn - start)
    if n <= 0:
        start, n = _next_to_vary(growth, node, start), 1
        if start == n_features:
            return best, False, start
    if is_adjacent:
        if start == 0:
            for position in range(n_features):
                random_splitter.positions[node.order[position]] = position
        n = max(n, min(SIMD_LANES, n_features))
        start = min(start, n_features - n)
        n_listed = _fill_adjacent(work, random_splitter.positions, start, n)
    else:
        n_listed = _fill_drawn(work, node, start, n)
    shuffled = _categorical_lanes(work.categorical, random_splitter.features, n_listed)
    placement, n_placements = 0, 1
    while placement < n_placements:  # Constraints may try missing values in several places.
        batch = LaneBatch(n, (n + SIMD_LANES - 1) // SIMD_LANES, is_adjacent, shuffled, best.spare)
        n_placements = list_splits(growth, work, node, batch, placement)
        found = better_split(best.choice, growth, work, node, total, n_listed)
        if found.gain != best.choice.gain or found.tag != best.choice.tag:
            lane = _lane_of(found)
            split = split_in(growth.table, random_splitter, node.key, lane)
            best = _Best(
                found, random_splitter.features[lane], split, sides=best.spare, spare=best.sides
            )
        placement += 1
    return best, best.choice.gain != NO_GAIN, start + n


@inlined
def _lane_of(choice: Choice) -> int:
    """Return the index, within its batch of features, of the feature of a chosen split."""
    return choice.tag // TAG_BIN % FEATURES_AT_ONCE


@inlined
def _read_lane(reader: _LaneReader, i: int) -> tuple[bool, _LaneReader]:
    """Return whether row i goes left, and the unchanged reader."""
    return reader.sides[i] & reader.bit != 0, reader


@inlined
def _mark_if_categorical(
    categorical: Categorical | None, node: Node, feature: int, internal_node: InternalNode
) -> None:
    """If the feature of a node's split is categorical, turn its threshold into a category mask."""
    if categorical is not None and is_categorical(categorical, feature):
        width = as_int(categorical.widths[feature])
        make_categorical(internal_node, node.key, width, node.category_words)


@inlined
def open_tree(
    growth: Growth, work: Workspace[RandomSplitter], _: Pointer[Entry], root: Pending
) -> None:
    """Do nothing, since this splitter keeps nothing from one node to the next."""


@inlined
def split_node(
    growth: Growth,
    work: Workspace[RandomSplitter],
    node: Node,
    to: Pointer[Entry],
    internal_node: InternalNode,
    _: Pointer[Pending],
) -> int:
    """Find the best of a node's random splits, move its rows and write it into the tree. Return
    the number of rows that go left, or 0 if there is no split."""
    random_splitter, rows = work.splitter, node.rows
    total = _open(growth.scorer.criterion)(growth, work, rows, random_splitter.stats)
    best = _Best(
        NO_CHOICE,
        0,
        _NO_SPLIT,
        random_splitter.sides,
        at(random_splitter.sides, N_GROUPS * random_splitter.n_rows),
    )
    best = search_features(_search_batch, growth, work, node, total, best)
    n_left, lane = best.choice.n_left, _lane_of(best.choice)
    if n_left == 0:
        return 0
    threshold = np.inf if best.choice.tag & TAG_MISSING_ALONE else best.split.threshold
    route = Route(best.feature, 0, as_int(best.split.missing_left), False, n_left)
    write_internal_node(internal_node, route, Boundary(threshold, best.split.has_missing), rows.n)
    _mark_if_categorical(work.categorical, node, best.feature, internal_node)
    reader = _LaneReader(at(best.sides, lane // SIMD_LANES * rows.n), 1 << lane % SIMD_LANES)
    move_rows(_read_lane, reader, rows.n, rows.entries, to, Cursor(0, n_left), None, None)
    return n_left
