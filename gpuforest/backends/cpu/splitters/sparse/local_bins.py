"""One-byte codes for a feature's members, and for its zeros, that cut as those of a dense table do.

As there, they are ranks in a small node, bins in a large one, and the node's own bins if the
feature is lone. A random cut has two codes. They ascend with the members, the missing last.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import ordered, stored_at
from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.partition import Boundary
from gpuforest.backends.cpu.split.random_thresholds import draw_split
from gpuforest.backends.cpu.split.workspace import Node
from gpuforest.backends.cpu.splitters.histogram.large import own_bin, own_shift
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseRoom
from gpuforest.backends.cpu.splitters.sparse.stored_entries import cell_of
from gpuforest.core.constants import MISSING_BIN, SMALL_NODE
from gpuforest.core.intrinsics import as_int
from gpuforest.core.jit import inlined, inner
from gpuforest.model.thresholds import threshold_between

NO_ZEROS = MISSING_BIN  # So that every present value is below them.


class Coding(NamedTuple):
    """Of the members at hand."""

    n_members: int
    n_present: int
    zero: int  # The code of the rows that are no members, or NO_ZEROS.
    are_bins: bool = False  # Those of the table.
    threshold: float = 0.0  # This and the next are of a random cut.
    missing_left: int = 0


@inlined
def _value(table: SparseTable, room: SparseRoom, j: int) -> float:
    return stored_at(table.values, cell_of(room.members[j]))


@inlined
def _mark_missing(table: SparseTable, room: SparseRoom, n: int) -> int:
    """Returns how many are present. The code after the last is like none of theirs."""
    room.codes[n] = MISSING_BIN
    while n and table.bins[cell_of(room.members[n - 1])] == MISSING_BIN:
        room.codes[n - 1], n = MISSING_BIN, n - 1
    return n


@inlined
def _ends(table: SparseTable, room: SparseRoom, n: int, has_zeros: bool) -> tuple[float, float]:
    """The lowest value and the highest, of n present members and the zeros."""
    low, high = (_value(table, room, 0), _value(table, room, n - 1)) if n else (np.inf, -np.inf)
    return (min(low, 0.0), max(high, 0.0)) if has_zeros else (low, high)


@inlined
def _code_by_rank(table: SparseTable, room: SparseRoom, n_members: int, has_zeros: bool) -> Coding:
    n_present, n_values, zero, last = _mark_missing(table, room, n_members), 0, 0, np.nan
    for j in range(n_present):
        value = _value(table, room, j)
        n_values, last = n_values + (value != last), value
        room.codes[j] = n_values - 1 + (has_zeros & (value > 0))
        zero = n_values if value < 0 else zero
    return Coding(n_members, n_present, zero if has_zeros else NO_ZEROS, False, 0.0, 0)


@inlined
def code_by_bin(
    table: SparseTable, room: SparseRoom, feature: int, n_members: int, has_zeros: bool
) -> Coding:
    n_present = _mark_missing(table, room, n_members)
    for j in range(n_present):
        room.codes[j] = table.bins[cell_of(room.members[j])]
    zero = as_int(table.zero_bins[feature]) if has_zeros else NO_ZEROS
    return Coding(n_members, n_present, zero, True, 0.0, 0)


@inner
def _code_afresh(table: SparseTable, room: SparseRoom, bins: Coding) -> Coding:
    """As `rebin`. If the one bin is not mixed, that changes nothing."""
    low, high = _ends(table, room, bins.n_present, bins.zero != NO_ZEROS)
    least = ordered(low)
    shift = own_shift(least, ordered(high))
    for j in range(bins.n_present):
        room.codes[j] = own_bin(_value(table, room, j), least, shift)
    zero = NO_ZEROS if bins.zero == NO_ZEROS else own_bin(0.0, least, shift)
    return Coding(bins.n_members, bins.n_present, zero, False, 0.0, 0)


@inlined
def code_every_split(
    table: SparseTable, room: SparseRoom, node: Node, feature: int, n: int
) -> Coding:
    has_zeros = n < node.rows.n
    if node.rows.n <= SMALL_NODE:
        return _code_by_rank(table, room, n, has_zeros)
    bins = code_by_bin(table, room, feature, n, has_zeros)
    is_alike = bins.n_present > 0 and room.codes[0] == room.codes[bins.n_present - 1]
    if is_alike and (room.codes[0] == bins.zero or not has_zeros):
        return _code_afresh(table, room, bins)
    return bins


@inlined
def code_at_random(
    table: SparseTable, room: SparseRoom, node: Node, feature: int, n: int
) -> Coding:
    n_present, has_zeros = _mark_missing(table, room, n), n < node.rows.n
    low, high = _ends(table, room, n_present, has_zeros)
    threshold, missing_left = draw_split(node.key, feature, low, high)
    for j in range(n_present):
        room.codes[j] = _value(table, room, j) > threshold
    zero = as_int(threshold < 0) if has_zeros else NO_ZEROS
    return Coding(n, n_present, zero, False, threshold, as_int(missing_left))


@inlined
def _first_past(table: SparseTable, feature: int, bin: int) -> int:
    """The feature's first cell in a later bin, or its end."""
    start, stop = table.starts[feature], table.starts[feature + 1]
    while start < stop:
        middle = start + stop >> 1
        start, stop = (middle + 1, stop) if table.bins[middle] <= bin else (start, middle)
    return start


@inlined
def _ends_of_bin(table: SparseTable, feature: int, bin: int) -> tuple[float, float]:
    """Among all rows of the table that have weight."""
    start, stop = _first_past(table, feature, bin - 1), _first_past(table, feature, bin)
    if start == stop:
        return 0.0, 0.0
    low, high = stored_at(table.values, start), stored_at(table.values, stop - 1)
    has_zeros = table.starts[feature + 1] - table.starts[feature] < table.n_weighted_rows
    is_with_zeros = has_zeros and table.zero_bins[feature] == bin
    return (min(low, 0.0), max(high, 0.0)) if is_with_zeros else (low, high)


@inner
def boundary_after(
    table: SparseTable, room: SparseRoom, coding: Coding, feature: int, code: int, by_bins: bool
) -> Boundary:
    """Return the boundary of the split after a code. It lies between the node's own values, or if
    `by_bins`, between the ends of their bins."""
    j, zero = 0, coding.zero
    while j < coding.n_present and room.codes[j] <= code:
        j += 1
    left_max, following = _value(table, room, j - 1) if j else -np.inf, as_int(room.codes[j])
    right_min = _value(table, room, j) if j < coding.n_present else np.nan
    if zero <= code:
        left_max = max(left_max, 0.0)
    elif zero != NO_ZEROS and not right_min < 0:
        right_min, following = 0.0, zero
    if by_bins:
        left_max = _ends_of_bin(table, feature, code)[1]
        if following != MISSING_BIN:
            right_min = _ends_of_bin(table, feature, following)[0]
    return Boundary(threshold_between(left_max, right_min), coding.n_present < coding.n_members)
