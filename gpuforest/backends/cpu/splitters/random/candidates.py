"""Listing a random cut for each of a batch of features. CUDA twin:
kernels/splitters/random/candidates.cuh.

It works on values, in *groups* of LANES features. One pass over the node's rows finds their ends,
and a second adds up the left side of each cut, and notes where each row goes. Features that do not
lie side by side are first gathered into a *tile*.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import simd
from gpuforest.backends.cpu.data.matrix import TableView
from gpuforest.backends.cpu.simd import LANES, load_words, store_words
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_ALONE, TAG_MISSING_LEFT
from gpuforest.backends.cpu.split.classes import Purity
from gpuforest.backends.cpu.split.criteria import by_target, term_of
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE, ONE_CLASS, clear
from gpuforest.backends.cpu.split.random_thresholds import draw_float32_split, draw_split
from gpuforest.backends.cpu.split.workspace import Growth, Node, Workspace
from gpuforest.backends.cpu.splitters.random.scratch import (
    RUN_SHIFT,
    TILE_CELLS,
    Batch,
    Cells,
    Trials,
    cells_of,
)
from gpuforest.core.intrinsics import Pointer, at, if_present, prefetch
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import Entry

_BLOCK = 256  # Rows that all groups read in turn, while they are in the cache.
_AHEAD = 24  # Rows between a prefetch and its use; at most SPARE_ENTRIES.
# Where a constrained feature's missing values are tried, in turn: see cpu/split/monotonic.py.
_MISSING_RIGHT, _MISSING_LEFT, _MISSING_ALONE, _N_PLACEMENTS = range(4)


class _Reader(NamedTuple):
    """All that it takes to read a batch's values in a node."""

    cells: Cells
    trials: Trials
    batch: Batch
    entries: Pointer[Entry]
    n_rows: int


class LaneSplit(NamedTuple):
    threshold: float
    missing_left: bool
    has_missing: bool


@inlined
def _fits_tile(of: _Reader) -> bool:
    return of.n_rows * of.batch.n_groups * LANES <= TILE_CELLS


@inlined
def _tile_at(of: _Reader, group: int, start: int) -> Pointer[float]:
    """Where the group has its lanes of the node's rows from `start` on."""
    first = group * of.n_rows + start if _fits_tile(of) else group * _BLOCK
    return at(of.cells.tile, first * LANES)


@inlined
def _lanes_of(of: _Reader, first: Pointer[float], start: int, i: int) -> Pointer[float]:
    """A group's values in the i-th row from `start`. `first` is what `_first_of` gave."""
    if not of.batch.is_adjacent:
        return at(first, i * LANES)
    prefetch(first, of.entries[start + i + _AHEAD].row * of.cells.stride + LANES - 1)
    return at(first, of.entries[start + i].row * of.cells.stride)


@inlined
def _first_of(of: _Reader, group: int, start: int) -> Pointer[float]:
    if of.batch.is_adjacent:
        return at(of.cells.data, of.trials.features[group * LANES])
    return _tile_at(of, group, start)


@inlined
def _read_group(of: _Reader, group: int, features: tuple[int, ...] | None, start: int) -> None:
    """Take a block of rows into the ends. `features` are first gathered into the tile."""
    cells, k, first = of.cells, group * LANES, _first_of(of, group, start)
    low, high = simd.in_registers(at(cells.low, k)), simd.in_registers(at(cells.high, k))
    missing, entries = simd.in_registers(at(cells.missing, k)), at(of.entries, start)
    for i in range(min(_BLOCK, of.n_rows - start)):
        values = _lanes_of(of, first, start, i) if features is None else at(first, i * LANES)
        if features is not None:
            if of.trials.is_far:
                ahead = at(cells.data, entries[i + _AHEAD].row * cells.stride)
                for j in range(len(features) // 2):  # Enough to reach most lines of a short row.
                    prefetch(ahead, features[j])
            simd.gather(values, at(cells.data, entries[i].row * cells.stride), features)
        simd.widen(low, high, missing, values)
    simd.copy_lanes(at(cells.low, k), low)
    simd.copy_lanes(at(cells.high, k), high)
    simd.copy_lanes(at(cells.missing, k), missing)


@inner
def _read_block(of: _Reader, start: int) -> None:
    for group in range(of.batch.n_groups):
        f = at(of.trials.features, group * LANES)
        if of.batch.is_adjacent:
            _read_group(of, group, None, start)
        elif of.batch.n - group * LANES <= 4:
            _read_group(of, group, (f[0], f[1], f[2], f[3]), start)
        else:
            _read_group(of, group, (f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]), start)


@inlined
def _find_ends(of: _Reader) -> None:
    for k in range(FEATURES_AT_ONCE):
        of.cells.low[k], of.cells.high[k], of.cells.missing[k] = np.inf, -np.inf, 0.0
    for start in range(0, of.n_rows, _BLOCK):
        _read_block(of, start)


@inlined
def _draw_splits(of: _Reader, key: np.uint64, is_double: bool) -> None:
    """Give each lane its threshold, and the value that stands in for a missing one."""
    cells = of.cells
    for k in range(of.batch.n_groups * LANES):
        feature, low, high = of.trials.features[k], cells.low[k], cells.high[k]
        if is_double:
            split = draw_split(key, feature, np.float64(low), np.float64(high))
        else:
            split = draw_float32_split(key, feature, np.float32(low), np.float32(high))
        cells.thresholds[k] = split.threshold
        cells.stand_ins[k] = -np.inf if split.missing_left else np.nan


@inlined
def _place_missing(of: _Reader, node: Node, tags: Pointer[int], placement: int) -> int:
    """Put the missing values of constrained features in one of their places, and tag that.

    Returns the number of placements that the batch needs. The other lanes repeat their splits.
    """
    cells, n_placements = of.cells, 1
    for k in range(of.batch.n_groups * LANES):
        if not node.bounded.constraints.signs[of.trials.features[k]] or cells.missing[k] == 0:
            continue
        has_range = cells.low[k] < cells.high[k]
        n_placements = _N_PLACEMENTS if has_range else n_placements
        tags[k] &= -TAG_BIN
        cells.stand_ins[k] = np.nan
        if placement == _MISSING_ALONE or not has_range:
            cells.thresholds[k] = np.inf
            tags[k] |= TAG_MISSING_LEFT | TAG_MISSING_ALONE  # Both, so that it loses ties.
        elif placement == _MISSING_LEFT:
            cells.stand_ins[k] = -np.inf
            tags[k] |= TAG_MISSING_LEFT
    return n_placements


@inlined
def _leave_missing(of: _Reader, node: Node, tags: Pointer[int], placement: int) -> int:
    return 1


@inlined
def _add_rows(
    kind: tuple[int, ...], of: _Reader, by_run: Pointer[int] | None, group: int, start: int
) -> None:
    k, first = group * LANES, _first_of(of, group, start)
    sums, sides = at(of.trials.sums, k * len(kind)), at(of.batch.sides, group * of.n_rows + start)
    own = simd.sums_in_registers(kind, sums)
    splits = simd.in_registers(at(of.cells.thresholds, k))
    stand_ins = simd.in_registers(at(of.cells.stand_ins, k))
    for i in range(min(_BLOCK, of.n_rows - start)):
        stat, values = load_words(kind, of.trials.stats, start + i), _lanes_of(of, first, start, i)
        sides[i] = simd.add_on_left(own, stat, values, splits, stand_ins)
        if by_run is not None:  # At each row, since a jump at a run's end would be mispredicted.
            through = at(by_run, (stat[0] >> RUN_SHIFT) * FEATURES_AT_ONCE + k)
            simd.sums_by_lane(through, (0,), at(own, LANES), of.cells.data)
    simd.copy_sums(kind, sums, own)


@inlined
def _sum_left(
    kind: tuple[int, ...], of: _Reader, by_run: Pointer[int] | None, out: Pointer[int]
) -> None:
    """Write, by lane, what the node has on the left of each cut."""
    n_words = LANES * len(kind)
    for group in range(of.batch.n_groups):
        clear(at(of.trials.sums, group * n_words), n_words)
    for start in range(0, of.n_rows, _BLOCK):
        if not (of.batch.is_adjacent or _fits_tile(of)):
            _read_block(of, start)
        for group in range(of.batch.n_groups):
            _add_rows(kind, of, by_run, group, start)
    for group in range(of.batch.n_groups):
        sums = at(of.trials.sums, group * n_words)
        simd.sums_by_lane(at(out, group * n_words), kind, sums, of.cells.data)


@inlined
def _list_sums(growth: Growth, work: Workspace[Trials], of: _Reader) -> None:
    _sum_left(growth.kind, of, None, work.candidates.stats)


@inlined
def _list_classes(growth: Growth, work: Workspace[Trials], of: _Reader) -> None:
    term, totals, runs = term_of(growth.scorer.criterion), work.classes.totals[0], work.classes.runs
    _sum_left(ONE_CLASS, of, of.trials.by_run, of.trials.on_left)
    for k in range(of.batch.n_groups * LANES if of.batch.is_adjacent else of.batch.n):
        left = right = weight = before = 0
        for run in range(totals.n_runs):
            through = of.trials.by_run[run * FEATURES_AT_ONCE + k]
            own, whole = through - weight, runs[run].weight - before
            left += term(own >> totals.shift)
            right += term(whole - own >> totals.shift)
            weight, before = through, runs[run].weight
        n_rows = load_words(ONE_CLASS, of.trials.on_left, k).n_rows & (1 << RUN_SHIFT) - 1
        store_words(work.candidates.stats, k, Purity(n_rows, left, weight, right))


_list = by_target(sums=_list_sums, classes=_list_classes)


@inlined
def _list_in(
    growth: Growth, work: Workspace[Trials], node: Node, cells: Cells, batch: Batch, placement: int
) -> int:
    of = _Reader(cells, work.splitter, batch, node.rows.entries, node.rows.n)
    if placement == 0:
        _find_ends(of)
        _draw_splits(of, node.key, growth.table.matrix.is_double)
    place = if_present(node.bounded, _place_missing, _leave_missing)
    n_placements = place(of, node, work.candidates.tags, placement)
    _list(growth.scorer.criterion)(growth, work, of)
    return n_placements


@inlined
def list_splits(
    growth: Growth, work: Workspace[Trials], node: Node, batch: Batch, placement: int
) -> int:
    """Give the candidates the statistic on the left of each lane's cut.

    Returns how many placements of missing values there are to list, in order from 0. Without
    constraints there is one.
    """
    table, trials = growth.table, work.splitter
    if table.matrix.is_double:
        return _list_in(growth, work, node, cells_of(table, trials, np.float64), batch, placement)
    return _list_in(growth, work, node, cells_of(table, trials, np.float32), batch, placement)


@inlined
def _split_in(cells: Cells, k: int, key: np.uint64, feature: int) -> LaneSplit:
    split = draw_split(key, feature, np.float64(cells.low[k]), np.float64(cells.high[k]))
    return LaneSplit(split.threshold, cells.stand_ins[k] < 0, cells.missing[k] != 0)


@inlined
def split_in(table: TableView, trials: Trials, key: np.uint64, k: int) -> LaneSplit:
    """The cut that was last listed in a lane."""
    feature = trials.features[k]
    if table.matrix.is_double:
        return _split_in(cells_of(table, trials, np.float64), k, key, feature)
    return _split_in(cells_of(table, trials, np.float32), k, key, feature)
