"""Applying a cut: moving a node's entries, in order, to the other buffer, and placing the
threshold. CUDA twin: kernels/partition.cu."""

from typing import Any

import numpy as np

from gpuforest.backends.cpu.histogram import Bins
from gpuforest.backends.cpu.large import Node, rebin
from gpuforest.backends.cpu.matrix import value_at
from gpuforest.backends.cpu.split import TAG_BIN, TAG_MISSING_LEFT, TAG_POSITION, TAG_REBINNED
from gpuforest.backends.cpu.statistics import PACKED, row_of
from gpuforest.backends.cpu.workspace import SPARE_ENTRIES, Columns, Workspace
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at, load, pick, prefetch, store
from gpuforest.core.jit import inlined, inner
from gpuforest.model.thresholds import threshold_between


@inlined
def _read_tag(node: Node, tag: int) -> tuple[int, int, int]:
    missing_left = as_int(tag & TAG_MISSING_LEFT != 0)
    return node.order[tag // TAG_POSITION], tag // TAG_BIN % N_BINS, missing_left


@inlined
def _branch(node: Node, best: Any, left_max: float, right_min: float, has_missing: bool) -> Any:
    """The threshold and test of a BRANCH. `right_min` is NaN if only missing values go right."""
    feature, _, missing_left = _read_tag(node, best[1])
    if not has_missing:
        missing_left = as_int(2 * best[2] > node.n)
    return threshold_between(left_max, right_min), 2 * feature + missing_left


@inner
def _move_entries(
    bins: Bins, entries: Pointer, n: int, sides: Any, to: Pointer, n_left: int
) -> None:
    """steps[bin] is the words of an entry if that bin goes left, else 0."""
    (steps, is_occupied), left = sides, 0
    for i in range(n):
        prefetch(bins.data, row_of(entries, i + SPARE_ENTRIES - 1) * bins.stride)
        entry, bin = load(PACKED, entries, i), bins.data[row_of(entries, i) * bins.stride]
        step, is_occupied[bin] = as_int(steps[bin]), 1
        store(at(to, pick(step != 0, left, 2 * (n_left + i) - left)), 0, entry)
        left += step


@inner
def partition_large(columns: Columns, work: Workspace, node: Node, best: Any, to: Pointer) -> Any:
    feature, cut, missing_left = _read_tag(node, best[1])
    entries, n, is_own = node.entries, node.n, best[1] & TAG_REBINNED
    bins = Bins(at(columns.bins.data, feature), columns.bins.stride)
    if is_own:
        rebin(columns, entries, n, feature, work.own_bins)
        bins, n_left = Bins(work.own_bins, 1), 0
        for i in range(n):
            bin = as_int(work.own_bins[row_of(entries, i)])
            n_left += (bin + missing_left) & 0xFF <= cut + missing_left
        if n_left != best[2]:  # X has changed since the search. Keep each side within its room.
            missing_left = 0
            for i in range(n):
                work.own_bins[row_of(entries, i)] = cut + (i >= best[2])
    steps, is_occupied = work.sides, at(work.sides, N_BINS)
    for bin in range(N_BINS):
        steps[bin], is_occupied[bin] = 2 * (bin <= cut), 0
    steps[MISSING_BIN] = 2 * missing_left
    _move_entries(bins, entries, n, (steps, is_occupied), to, best[2])
    following = cut + 1
    while following < MISSING_BIN and not is_occupied[following]:
        following += 1
    left_max, right_min = columns.high[feature * N_BINS + cut], np.nan
    if following < MISSING_BIN:
        right_min = columns.low[feature * N_BINS + following]
    if is_own:
        left_max, right_min = -np.inf, np.nan
        for i in range(n):
            value = value_at(columns.values, row_of(to, i), feature)
            if i < best[2]:
                left_max = value if value > left_max else left_max
            elif value == value and not value >= right_min:
                right_min = value
    return _branch(node, best, left_max, right_min, is_occupied[MISSING_BIN] != 0)


@inlined
def _exact_value(columns: Columns, row: int, feature: int) -> float:
    if columns.n_mixed[feature]:
        return value_at(columns.values, row, feature)
    return columns.low[feature * N_BINS + columns.bins.data[row * columns.bins.stride + feature]]


@inner
def partition_small(
    columns: Columns, codes: Pointer, node: Node, best: Any, ids: Pointer, to: Any
) -> Any:
    """`to` is where the entries and the ids go."""
    feature, cut, missing_left = _read_tag(node, best[1])
    codes, entries = at(codes, feature * N_BINS), node.entries
    left, right, last, following, highest = 0, best[2], 0, 2**32, 0
    for i in range(node.n):
        code = as_int(codes[ids[i]])
        goes_left = (code + missing_left) & 0xFF <= cut + missing_left
        place = pick(goes_left, left, right)
        store(to[0], place, load(PACKED, entries, i))
        to[1][place] = ids[i]
        left, right = left + goes_left, right + (not goes_left)
        last, highest = pick(code == cut, i, last), max(highest, code)
        following = min(following, ((code - cut - 1) & 0xFFFF) << 8 | i)
    left_max, right_min = _exact_value(columns, row_of(entries, last), feature), np.nan
    if cut + 1 + (following >> 8) < MISSING_BIN:
        right_min = _exact_value(columns, row_of(entries, following & 0xFF), feature)
    return _branch(node, best, left_max, right_min, highest == MISSING_BIN)
