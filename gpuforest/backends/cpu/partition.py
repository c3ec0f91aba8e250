"""Applying a cut: moving a node's entries, in order, to the other buffer, and placing the
threshold. CUDA twins: kernels/partition.cu and branch.cuh."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.candidates import TAG_BIN, TAG_MISSING_LEFT, TAG_POSITION, TAG_REBINNED
from gpuforest.backends.cpu.large import rebin
from gpuforest.backends.cpu.matrix import Bins, TableView, bins_for, value_at
from gpuforest.backends.cpu.ranks import Subtree, ids_at
from gpuforest.backends.cpu.split import Choice
from gpuforest.backends.cpu.statistics import RowSet
from gpuforest.backends.cpu.workspace import Node
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at, pick, prefetch
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import Branch, Entry
from gpuforest.model.thresholds import threshold_between

SPARE_ENTRIES = 32  # After a buffer's last, so that loops can read ahead to prefetch.


class Route(NamedTuple):
    """Which rows go left: those up to a bin or code, and perhaps the missing."""

    feature: int
    bin: int
    missing_left: int
    is_rebinned: bool
    n_left: int


class Gap(NamedTuple):
    """The values on either side of a cut."""

    left_max: float
    right_min: float  # NaN if only missing values go right.
    has_missing: bool


@inlined
def route_of(choice: Choice, order: Pointer[int]) -> Route:
    feature, bin = as_int(order[choice.tag // TAG_POSITION]), choice.tag // TAG_BIN % N_BINS
    missing_left = as_int(choice.tag & TAG_MISSING_LEFT != 0)
    return Route(feature, bin, missing_left, choice.tag & TAG_REBINNED != 0, choice.n_left)


@inlined
def write_branch(branch: Branch, route: Route, gap: Gap, n_rows: int) -> None:
    missing_left = route.missing_left if gap.has_missing else as_int(2 * route.n_left > n_rows)
    branch.threshold = threshold_between(gap.left_max, gap.right_min)
    branch.test = 2 * route.feature + missing_left


@inlined
def goes_left(route: Route, bin: int) -> bool:
    """With no jump: if missing values go left, their bin wraps round to zero."""
    return (bin + route.missing_left) & 0xFF <= route.bin + route.missing_left


@inner
def _move_entries(
    bins: Bins, rows: RowSet, route: Route, to: Pointer[Entry], sides: Pointer[int]
) -> Pointer[int]:
    """Returns whether each bin is occupied."""
    is_left, is_occupied, n_moved = sides, at(sides, N_BINS), 0
    for bin in range(N_BINS):
        is_left[bin], is_occupied[bin] = bin <= route.bin, 0
    is_left[MISSING_BIN] = route.missing_left
    for i in range(rows.n):
        prefetch(bins.data, rows.entries[i + SPARE_ENTRIES - 1].row * bins.stride)
        bin = bins.data[rows.entries[i].row * bins.stride]
        step = as_int(is_left[bin])
        to[pick(step != 0, n_moved, route.n_left + i - n_moved)] = rows.entries[i]
        is_occupied[bin], n_moved = 1, n_moved + step
    return is_occupied


@inlined
def partition_large(
    table: TableView, rows: RowSet, route: Route, to: Pointer[Entry], sides: Pointer[int]
) -> Gap:
    data, stride, feature_stride = bins_for(table, rows.n)
    bins = Bins(at(data, route.feature * feature_stride), stride, 0)
    is_occupied, following = _move_entries(bins, rows, route, to, sides), route.bin + 1
    while following < MISSING_BIN and not is_occupied[following]:
        following += 1
    low, high = at(table.low, route.feature * N_BINS), at(table.high, route.feature * N_BINS)
    right_min = low[following] if following < MISSING_BIN else np.nan
    return Gap(high[route.bin], right_min, is_occupied[MISSING_BIN] != 0)


@inner
def partition_rebinned(
    table: TableView, rows: RowSet, route: Route, to: Pointer[Entry], bins: Pointer[int]
) -> Gap:
    """As `partition_large`, for a cut between bins of the node's own."""
    rebin(table.matrix, rows, route.feature, bins)
    left, right, left_max, right_min, has_missing = 0, route.n_left, -np.inf, np.nan, False
    for i in range(rows.n):
        entry = rows.entries[i]
        value = value_at(table.matrix, entry.row, route.feature)
        # X may have changed since the search, so keep each side within its room.
        if right == rows.n or (left < route.n_left and goes_left(route, as_int(bins[entry.row]))):
            to[left], left, left_max = entry, left + 1, value if value > left_max else left_max
        else:
            to[right], right = entry, right + 1
            right_min = value if value == value and not value >= right_min else right_min
        has_missing |= value != value
    return Gap(left_max, right_min, has_missing)


@inner
def partition_small(
    table: TableView, subtree: Subtree, node: Node, route: Route, to: Pointer[Entry]
) -> Gap:
    """The rows' ids move with them."""
    codes = at(subtree.codes, subtree.codings[route.feature].slot * subtree.stride)
    entries = node.rows.entries
    ids = ids_at(subtree, node.start, node.depth)
    to_ids = ids_at(subtree, node.start, node.depth + 1)
    left, right, last, highest = 0, route.n_left, 0, 0
    following = 2**32  # The least distance of a code past the cut, then its row in the low byte.
    for i in range(node.rows.n):
        code = as_int(codes[ids[i]])
        is_left = goes_left(route, code)
        place = pick(is_left, left, right)
        to[place], to_ids[place] = entries[i], ids[i]
        left, right = left + is_left, right + (not is_left)
        last, highest = pick(code == route.bin, i, last), max(highest, code)
        following = min(following, ((code - route.bin - 1) & 0xFFFF) << 8 | i)
    left_max, right_min = value_at(table.matrix, entries[last].row, route.feature), np.nan
    if route.bin + 1 + (following >> 8) < MISSING_BIN:
        right_min = value_at(table.matrix, entries[following & 0xFF].row, route.feature)
    return Gap(left_max, right_min, highest == MISSING_BIN)
