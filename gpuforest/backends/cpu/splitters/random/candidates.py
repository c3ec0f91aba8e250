"""Listing one random candidate split for each feature of a batch. CUDA twin:
kernels/splitters/random/candidates.cuh.

This code reads values, not bins, in *groups* of SIMD_LANES features, with one feature in each lane
of a vector. A first pass over the node's rows finds each feature's min and max, between which its
threshold is drawn. A second pass adds up the left side of each split, and notes each row's side.
Features that do not lie side by side in the table are first gathered into a buffer, the *tile*.
So is a group that has a categorical feature, whose lane there is overwritten with shuffled values.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.data.matrix import Bins, TableView
from gpuforest.backends.cpu.simd import SIMD_LANES, load_words, store_words
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_ALONE, TAG_MISSING_LEFT
from gpuforest.backends.cpu.split.classes import Purity
from gpuforest.backends.cpu.split.criteria import by_target, term_of
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE, ONE_CLASS, clear
from gpuforest.backends.cpu.split.random_thresholds import (
    draw_float32_split,
    draw_split,
    feature_hash,
    shuffled_value,
)
from gpuforest.backends.cpu.split.workspace import Growth, Node, Workspace
from gpuforest.backends.cpu.splitters.random.scratch import (
    RUN_SHIFT,
    TILE_VALUES,
    LaneBatch,
    LaneValues,
    RandomSplitter,
    lane_values_of,
)
from gpuforest.core.intrinsics import Pointer, as_int, at, if_present, lowest_bit, prefetch
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import Entry

_BLOCK = 256  # Rows that all groups read in turn, while they are in the cache.
_AHEAD = 24  # Rows between a prefetch and its use; at most SPARE_ENTRIES.
# Where a constrained feature's missing values are tried, in turn: see cpu/split/monotonic.py.
_MISSING_RIGHT, _MISSING_LEFT, _MISSING_ALONE, _N_PLACEMENTS = range(4)


class _Shuffle(NamedTuple):
    """What gives the categories of one node their shuffled values."""

    bins: Bins  # The table's.
    key: np.uint64  # The node's.


class _Reader(NamedTuple):
    """Everything that is needed to read a batch's values in the rows of one node."""

    floats: LaneValues
    random_splitter: RandomSplitter
    batch: LaneBatch
    entries: Pointer[Entry]
    n_rows: int
    shuffle: _Shuffle | None  # None if the fit has no categorical feature.


class LaneSplit(NamedTuple):
    """The random split that was tried in one lane."""

    threshold: float
    missing_left: bool  # Whether missing values go left.
    has_missing: bool  # Whether any of the node's rows lacks the feature.


@inlined
def _fits_tile(reader: _Reader) -> bool:
    """Return whether the tile, the buffer into which a batch of features' values are gathered, can
    hold them for all of the node's rows at once."""
    return reader.n_rows * reader.batch.n_groups * SIMD_LANES <= TILE_VALUES


@inlined
def _tile_at(reader: _Reader, group: int, start: int) -> Pointer[float]:
    """Return where the tile holds a group's values for the block of rows that begins at `start`.

    The tile is the buffer into which values are gathered, and a group is SIMD_LANES features. If
    the whole node does not fit, each block overwrites the one before.
    """
    first = group * reader.n_rows + start if _fits_tile(reader) else group * _BLOCK
    return at(reader.floats.tile, first * SIMD_LANES)


@inlined
def _is_in_place(batch: LaneBatch, group: int) -> bool:
    """Return whether a group of SIMD_LANES features is read in the table, and not gathered."""
    return batch.is_adjacent and batch.shuffled >> group * SIMD_LANES & 2**SIMD_LANES - 1 == 0


@inlined
def _lanes_of(
    reader: _Reader, first: Pointer[float], is_in_place: bool, start: int, i: int
) -> Pointer[float]:
    """Return a pointer to the values that the node's row `start + i` has for a group of SIMD_LANES
    features: in the table if they are read in place, and else in the buffer of gathered values.

    `first` is the pointer that `_first_of` returned for the same group and `start`.
    """
    if not is_in_place:
        return at(first, i * SIMD_LANES)
    prefetch(first, reader.entries[start + i + _AHEAD].row * reader.floats.stride + SIMD_LANES - 1)
    return at(first, reader.entries[start + i].row * reader.floats.stride)


@inlined
def _first_of(reader: _Reader, group: int, start: int) -> Pointer[float]:
    """Return the base pointer for reading a group of SIMD_LANES features in the block of rows at
    `start`.

    It points into the table's first row if the group is read in place, and otherwise into the
    buffer of gathered values.
    """
    if _is_in_place(reader.batch, group):
        return at(reader.floats.data, reader.random_splitter.features[group * SIMD_LANES])
    return _tile_at(reader, group, start)


@inlined
def _read_group(reader: _Reader, group: int, features: tuple[int, ...] | None, start: int) -> None:
    """Update the min, max and mark of missing values of a group of SIMD_LANES features, with the
    block of rows at `start`.

    If `features` is given, their values are first gathered into a buffer, the tile. If it is None,
    the values are read in place.
    """
    floats, k, first = reader.floats, group * SIMD_LANES, _first_of(reader, group, start)
    low, high = simd.in_registers(at(floats.low, k)), simd.in_registers(at(floats.high, k))
    missing, entries = simd.in_registers(at(floats.missing, k)), at(reader.entries, start)
    for i in range(min(_BLOCK, reader.n_rows - start)):
        values = _lanes_of(reader, first, features is None, start, i)
        if features is not None:
            if reader.random_splitter.is_far:
                ahead = at(floats.data, entries[i + _AHEAD].row * floats.stride)
                for j in range(len(features) // 2):  # This reaches most cache lines of a short row.
                    prefetch(ahead, features[j])
            simd.gather(values, at(floats.data, entries[i].row * floats.stride), features)
        simd.widen(low, high, missing, values)
    simd.copy_lanes(at(floats.low, k), low)
    simd.copy_lanes(at(floats.high, k), high)
    simd.copy_lanes(at(floats.missing, k), missing)


@inlined
def _shuffle_lane(reader: _Reader, shuffle: _Shuffle, k: int, start: int) -> None:
    """Overwrite the gathered values of the categorical feature in lane k, for the block of rows at
    `start`, with its shuffled values. Their min and max so far replace those of the lane."""
    own, bins, entries = reader.random_splitter, shuffle.bins, at(reader.entries, start)
    bits, column = feature_hash(shuffle.key, own.features[k]), at(bins.data, own.features[k])
    lane = at(_tile_at(reader, k // SIMD_LANES, start), k % SIMD_LANES)
    low, high = (own.shuffled_low[k], own.shuffled_high[k]) if start else (np.inf, -np.inf)
    for i in range(min(_BLOCK, reader.n_rows - start)):
        prefetch(column, entries[i + _AHEAD].row * bins.stride)
        value = shuffled_value(bits, as_int(column[entries[i].row * bins.stride]))
        lane[i * SIMD_LANES] = value
        low, high = value if value < low else low, value if value > high else high
    reader.floats.low[k] = own.shuffled_low[k] = low
    reader.floats.high[k] = own.shuffled_high[k] = high


@inner
def _read_block(reader: _Reader, shuffle: _Shuffle | None, start: int) -> None:
    """Update the min, max and mark of missing values of each of the batch's features, with the
    block of rows at `start`.

    The values of each group that is not read in place are also gathered into a buffer.
    """
    for group in range(reader.batch.n_groups):
        f = at(reader.random_splitter.features, group * SIMD_LANES)
        if _is_in_place(reader.batch, group):
            _read_group(reader, group, None, start)
        elif shuffle is not None and reader.batch.is_adjacent:
            j = f[0]  # Written so, the gather becomes one load.
            _read_group(reader, group, (j, j + 1, j + 2, j + 3, j + 4, j + 5, j + 6, j + 7), start)
        elif reader.batch.n - group * SIMD_LANES <= 4:
            _read_group(reader, group, (f[0], f[1], f[2], f[3]), start)
        else:
            _read_group(reader, group, (f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]), start)
    if shuffle is not None:
        lanes = reader.batch.shuffled
        while lanes:
            _shuffle_lane(reader, shuffle, lowest_bit(lanes), start)
            lanes &= lanes - 1


@inlined
def _find_min_and_max(reader: _Reader) -> None:
    """Write to `reader.floats` the min and max of each of the batch's features over all of the
    node's rows, and whether any value is missing."""
    for k in range(FEATURES_AT_ONCE):
        reader.floats.low[k], reader.floats.high[k], reader.floats.missing[k] = np.inf, -np.inf, 0.0
    for start in range(0, reader.n_rows, _BLOCK):
        _read_block(reader, reader.shuffle, start)


@inlined
def _draw_splits(reader: _Reader, key: np.uint64, is_double: bool) -> None:
    """Draw a threshold for each of the batch's features, between its min and max, from the node's
    random `key`.

    Also set each feature's stand-in, the value that missing ones are compared as: -inf if they were
    drawn to go left, and else NaN.
    """
    floats = reader.floats
    for k in range(reader.batch.n_groups * SIMD_LANES):
        feature, low, high = reader.random_splitter.features[k], floats.low[k], floats.high[k]
        if is_double:
            split = draw_split(key, feature, np.float64(low), np.float64(high))
        else:
            split = draw_float32_split(key, feature, np.float32(low), np.float32(high))
        floats.thresholds[k] = split.threshold
        floats.stand_ins[k] = -np.inf if split.missing_left else np.nan


@inlined
def _place_missing(reader: _Reader, node: Node, tags: Pointer[int], placement: int) -> int:
    """Send the missing values of the batch's features that have a monotonic constraint to the
    right, to the left, or alone to the right, as `placement` says.

    That is recorded in `tags`, which identify the features' candidate splits. Other features keep
    their splits. Return the number of placements that the batch needs: three if such a feature has
    both missing values and differing present ones, and otherwise one.
    """
    floats, batch, n_placements = reader.floats, reader.batch, 1
    # In a table of fewer features than lanes, the spare lanes stand for no feature.
    for k in range(batch.n if batch.n < SIMD_LANES else batch.n_groups * SIMD_LANES):
        if (
            not node.bounded.constraints.signs[reader.random_splitter.features[k]]
            or floats.missing[k] == 0
        ):
            continue
        has_range = floats.low[k] < floats.high[k]
        n_placements = _N_PLACEMENTS if has_range else n_placements
        tags[k] &= -TAG_BIN
        floats.stand_ins[k] = np.nan
        if placement == _MISSING_ALONE or not has_range:
            floats.thresholds[k] = np.inf
            tags[k] |= TAG_MISSING_LEFT | TAG_MISSING_ALONE  # Both, so that it loses ties.
        elif placement == _MISSING_LEFT:
            floats.stand_ins[k] = -np.inf
            tags[k] |= TAG_MISSING_LEFT
    return n_placements


@inlined
def _leave_missing(reader: _Reader, node: Node, tags: Pointer[int], placement: int) -> int:
    """Leave missing values on their drawn sides, as a fit without monotonic constraints does, and
    return 1, the number of ways to place them that must be tried."""
    return 1


@inlined
def _add_rows(
    kind: tuple[int, ...], reader: _Reader, by_run: Pointer[int] | None, group: int, start: int
) -> None:
    """Add the block of rows at `start` to the left sums of the random splits of a group of
    SIMD_LANES features.

    Each row gets a byte in `reader.batch.sides`, with a bit for each split in which it goes left.
    The rows are sorted by class if `by_run` is given, which then receives, for each class and
    feature, the weight on the left in the classes up to and including that one.
    """
    k, first = group * SIMD_LANES, _first_of(reader, group, start)
    is_in_place = _is_in_place(reader.batch, group)
    sums, sides = (
        at(reader.random_splitter.sums, k * len(kind)),
        at(reader.batch.sides, group * reader.n_rows + start),
    )
    left_sums = simd.sums_in_registers(kind, sums)
    thresholds = simd.in_registers(at(reader.floats.thresholds, k))
    stand_ins = simd.in_registers(at(reader.floats.stand_ins, k))
    for i in range(min(_BLOCK, reader.n_rows - start)):
        stat, values = (
            load_words(kind, reader.random_splitter.stats, start + i),
            _lanes_of(reader, first, is_in_place, start, i),
        )
        sides[i] = simd.add_on_left(left_sums, stat, values, thresholds, stand_ins)
        if by_run is not None:  # At each row, since a jump at a run's end would be mispredicted.
            through = at(by_run, (stat[0] >> RUN_SHIFT) * FEATURES_AT_ONCE + k)
            simd.sums_by_lane(through, (0,), at(left_sums, SIMD_LANES), reader.floats.data)
    simd.copy_sums(kind, sums, left_sums)


@inlined
def _sum_left(
    kind: tuple[int, ...], reader: _Reader, by_run: Pointer[int] | None, out: Pointer[int]
) -> None:
    """Write into `out`, for each of the batch's features, the sums of the node's rows on the left
    of its random split, as a tuple like `kind`.

    Each row's sides are noted as bits in `reader.batch.sides`. If `by_run` is given, it receives,
    for each class and feature, the weight on the left in the classes up to and including that one.
    """
    n_words = SIMD_LANES * len(kind)
    for group in range(reader.batch.n_groups):
        clear(at(reader.random_splitter.sums, group * n_words), n_words)
    uses_tile = not reader.batch.is_adjacent or reader.batch.shuffled != 0
    for start in range(0, reader.n_rows, _BLOCK):
        if uses_tile and not _fits_tile(reader):
            _read_block(reader, reader.shuffle, start)
        for group in range(reader.batch.n_groups):
            _add_rows(kind, reader, by_run, group, start)
    for group in range(reader.batch.n_groups):
        sums = at(reader.random_splitter.sums, group * n_words)
        simd.sums_by_lane(at(out, group * n_words), kind, sums, reader.floats.data)


@inlined
def _list_sums(growth: Growth, work: Workspace[RandomSplitter], reader: _Reader) -> None:
    """Write a candidate for each of the batch's features, under a criterion that sums targets: the
    sums of the rows on the left of its random split."""
    _sum_left(growth.kind, reader, None, work.candidates.stats)


@inlined
def _list_classes(growth: Growth, work: Workspace[RandomSplitter], reader: _Reader) -> None:
    """Write a candidate for the random split of each of the batch's features, under a class
    criterion: the rows and weight on its left, and the purities of both sides.

    A side's purity is the sum of the criterion's term, such as the square, of each class's weight.
    """
    term, totals, runs = term_of(growth.scorer.criterion), work.classes.totals[0], work.classes.runs
    _sum_left(ONE_CLASS, reader, reader.random_splitter.by_run, reader.random_splitter.on_left)
    for k in range(
        reader.batch.n_groups * SIMD_LANES if reader.batch.is_adjacent else reader.batch.n
    ):
        left = right = weight = before = 0
        for run in range(totals.n_runs):
            through = reader.random_splitter.by_run[run * FEATURES_AT_ONCE + k]
            class_on_left, class_weight = through - weight, runs[run].weight - before
            left += term(class_on_left >> totals.shift)
            right += term(class_weight - class_on_left >> totals.shift)
            weight, before = through, runs[run].weight
        n_rows = (
            load_words(ONE_CLASS, reader.random_splitter.on_left, k).n_rows & (1 << RUN_SHIFT) - 1
        )
        store_words(work.candidates.stats, k, Purity(n_rows, left, weight, right))


_list = by_target(sums=_list_sums, classes=_list_classes)


@inlined
def _list_in(
    growth: Growth,
    work: Workspace[RandomSplitter],
    node: Node,
    floats: LaneValues,
    batch: LaneBatch,
    placement: int,
) -> int:
    """Write a candidate for the random split of each of a batch's features, whose values `floats`
    gives in the table's float type. Return the number of placements that the batch needs.

    A placement is where the missing values of features with a monotonic constraint go: right, left
    or alone. Placement 0 comes first, and also draws the thresholds.
    """
    shuffle = if_present(work.categorical, _Shuffle(growth.table.bins, node.key), None)
    reader = _Reader(floats, work.splitter, batch, node.rows.entries, node.rows.n, shuffle)
    if placement == 0:
        _find_min_and_max(reader)
        _draw_splits(reader, node.key, growth.table.matrix.is_double)
    place_missing = if_present(node.bounded, _place_missing, _leave_missing)
    n_placements = place_missing(reader, node, work.candidates.tags, placement)
    _list(growth.scorer.criterion)(growth, work, reader)
    return n_placements


@inlined
def list_splits(
    growth: Growth, work: Workspace[RandomSplitter], node: Node, batch: LaneBatch, placement: int
) -> int:
    """Write one candidate for each feature of a batch: the sums on the left of its random split.

    Return the number of placements to try, which are where the missing values of features with a
    monotonic constraint go: right, left or alone. The caller calls this once for each, in order
    from 0. Without constraints there is one.
    """
    table, random_splitter = growth.table, work.splitter
    if table.matrix.is_double:
        return _list_in(
            growth, work, node, lane_values_of(table, random_splitter, np.float64), batch, placement
        )
    return _list_in(
        growth, work, node, lane_values_of(table, random_splitter, np.float32), batch, placement
    )


@inlined
def _split_in(floats: LaneValues, k: int, key: np.uint64, feature: int) -> LaneSplit:
    """Return the random split of the batch's k-th feature: its threshold, drawn again in float64
    from the node's `key`, whether missing values go left, and whether there are any."""
    split = draw_split(key, feature, np.float64(floats.low[k]), np.float64(floats.high[k]))
    return LaneSplit(split.threshold, floats.stand_ins[k] < 0, floats.missing[k] != 0)


@inlined
def split_in(
    table: TableView, random_splitter: RandomSplitter, key: np.uint64, k: int
) -> LaneSplit:
    """Return the random split of the k-th feature of the batch that was listed last, for the node
    with this random key: its threshold, whether missing values go left, and whether there are any.
    """
    feature = random_splitter.features[k]
    if table.matrix.is_double:
        return _split_in(lane_values_of(table, random_splitter, np.float64), k, key, feature)
    return _split_in(lane_values_of(table, random_splitter, np.float32), k, key, feature)
