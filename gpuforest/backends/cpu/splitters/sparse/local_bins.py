"""One-byte local bins for a sparse feature's stored entries in a node, and for its zeros.

They give the same splits that the table would give if it were dense. So they are ranks in a small
node, the table's bins in a large one, and the node's own bins if all present values share one of
the table's. A random split has two local bins, one for each side.

The functions here work on the stored entries that `gather` has just put into the scratch. Those are
sorted by value with the missing last, so their local bins ascend.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import ordered, stored_at
from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.partition import Boundary
from gpuforest.backends.cpu.split.random_thresholds import draw_split
from gpuforest.backends.cpu.split.workspace import Node
from gpuforest.backends.cpu.splitters.histogram.large import own_bin, own_shift
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseSplitter
from gpuforest.backends.cpu.splitters.sparse.stored_entries import entry_number_of
from gpuforest.core.constants import MISSING_BIN, SMALL_NODE
from gpuforest.core.intrinsics import as_int
from gpuforest.core.jit import inlined, inner
from gpuforest.model.thresholds import threshold_between

NO_ZEROS = MISSING_BIN  # The zeros' bin in a node that has none. Every present value lies below it.


class StoredBinning(NamedTuple):
    """A summary of the local bins that one feature's stored entries have been given in a node."""

    n_gathered: int  # The number of stored entries.
    n_present: int  # How many of those are not missing. They come first.
    zero: int  # The local bin of the rows that store nothing, or NO_ZEROS if there are none.
    are_bins: bool = False  # Whether the local bins are the table's bins.
    threshold: float = 0.0  # For a random split: its threshold.
    missing_left: int = 0  # For a random split: 1 if missing values were drawn to go left.


@inlined
def _value(table: SparseTable, scratch: SparseSplitter, j: int) -> float:
    """Return the j-th of the values that a sparse feature stores in the node, which `gather` has
    listed in the scratch in ascending order."""
    return stored_at(table.values, entry_number_of(scratch.packed_entries[j]))


@inlined
def _mark_missing(table: SparseTable, scratch: SparseSplitter, n: int) -> int:
    """Write MISSING_BIN to `scratch.local_bins` for the missing ones among the n stored values that
    the scratch lists, which come last. Return the number of the others.

    MISSING_BIN is also written at index n, as a sentinel.
    """
    scratch.local_bins[n] = MISSING_BIN
    while n and table.bins[entry_number_of(scratch.packed_entries[n - 1])] == MISSING_BIN:
        scratch.local_bins[n - 1], n = MISSING_BIN, n - 1
    return n


@inlined
def _min_and_max(
    table: SparseTable, scratch: SparseSplitter, n: int, has_zeros: bool
) -> tuple[float, float]:
    """Return the min and max of the first n stored values that the scratch lists, and of zero if
    the node has zeros. Those values are in ascending order, and none of them may be missing."""
    low, high = (
        (_value(table, scratch, 0), _value(table, scratch, n - 1)) if n else (np.inf, -np.inf)
    )
    return (min(low, 0.0), max(high, 0.0)) if has_zeros else (low, high)


@inlined
def _bin_by_rank(
    table: SparseTable, scratch: SparseSplitter, n_gathered: int, has_zeros: bool
) -> StoredBinning:
    """Number a sparse feature's distinct values in a node in ascending order, with zero among them
    if the node has zeros.

    The scratch lists the `n_gathered` stored values in order, and each one's number is written to
    `scratch.local_bins`. Return a summary, with the zeros' number and the count of present values.
    """
    n_present, n_values, zero, last = _mark_missing(table, scratch, n_gathered), 0, 0, np.nan
    for j in range(n_present):
        value = _value(table, scratch, j)
        n_values, last = n_values + (value != last), value
        scratch.local_bins[j] = n_values - 1 + (has_zeros & (value > 0))
        zero = n_values if value < 0 else zero
    return StoredBinning(n_gathered, n_present, zero if has_zeros else NO_ZEROS, False, 0.0, 0)


@inlined
def take_table_bins(
    table: SparseTable, scratch: SparseSplitter, feature: int, n_gathered: int, has_zeros: bool
) -> StoredBinning:
    """Write to `scratch.local_bins` the table's bin of each of the `n_gathered` values that the
    scratch lists, which a sparse feature stores in a node.

    Return a summary, with the zeros' bin and the number of those values that are not missing.
    """
    n_present = _mark_missing(table, scratch, n_gathered)
    for j in range(n_present):
        scratch.local_bins[j] = table.bins[entry_number_of(scratch.packed_entries[j])]
    zero = as_int(table.zero_bins[feature]) if has_zeros else NO_ZEROS
    return StoredBinning(n_gathered, n_present, zero, True, 0.0, 0)


@inner
def _rebin_stored(
    table: SparseTable, scratch: SparseSplitter, bins: StoredBinning
) -> StoredBinning:
    """Replace the one bin that all of a sparse feature's present values share, in
    `scratch.local_bins`, by bins between the node's own min and max. Return the summary `bins`,
    updated with the zeros' new bin.

    If that bin holds only one distinct value, the values still share a bin afterwards.
    """
    low, high = _min_and_max(table, scratch, bins.n_present, bins.zero != NO_ZEROS)
    least = ordered(low)
    shift = own_shift(least, ordered(high))
    for j in range(bins.n_present):
        scratch.local_bins[j] = own_bin(_value(table, scratch, j), least, shift)
    zero = NO_ZEROS if bins.zero == NO_ZEROS else own_bin(0.0, least, shift)
    return StoredBinning(bins.n_gathered, bins.n_present, zero, False, 0.0, 0)


@inlined
def bin_for_best_split(
    table: SparseTable, scratch: SparseSplitter, node: Node, feature: int, n: int
) -> StoredBinning:
    """Write to `scratch.local_bins` a one-byte bin for each of the n values that a sparse feature
    stores in the node, which the scratch lists, for a search of the best threshold.

    These are ranks in a small node. In a large node they are the table's bins, or bins between the
    node's own min and max if all present values, zeros included, share one of the table's. Return a
    summary, with the zeros' bin and the number of stored values that are not missing.
    """
    has_zeros = n < node.rows.n
    if node.rows.n <= SMALL_NODE:
        return _bin_by_rank(table, scratch, n, has_zeros)
    bins = take_table_bins(table, scratch, feature, n, has_zeros)
    is_alike = (
        bins.n_present > 0 and scratch.local_bins[0] == scratch.local_bins[bins.n_present - 1]
    )
    if is_alike and (scratch.local_bins[0] == bins.zero or not has_zeros):
        return _rebin_stored(table, scratch, bins)
    return bins


@inlined
def bin_for_random_split(
    table: SparseTable, scratch: SparseSplitter, node: Node, feature: int, n: int
) -> StoredBinning:
    """Draw a sparse feature's random split in the node, and bin by it the n stored values that the
    scratch lists.

    Each gets 0 in `scratch.local_bins` if it goes left, 1 if it goes right, or MISSING_BIN. Return
    a summary, with the zeros' bin, the threshold and the side of missing values.
    """
    n_present, has_zeros = _mark_missing(table, scratch, n), n < node.rows.n
    low, high = _min_and_max(table, scratch, n_present, has_zeros)
    threshold, missing_left = draw_split(node.key, feature, low, high)
    for j in range(n_present):
        scratch.local_bins[j] = _value(table, scratch, j) > threshold
    zero = as_int(threshold < 0) if has_zeros else NO_ZEROS
    return StoredBinning(n, n_present, zero, False, threshold, as_int(missing_left))


@inlined
def _first_past(table: SparseTable, feature: int, bin: int) -> int:
    """Return the number of the feature's first stored entry whose bin is above `bin`, or the end of
    its column if there is none. It is found by binary search."""
    start, stop = table.starts[feature], table.starts[feature + 1]
    while start < stop:
        middle = start + stop >> 1
        start, stop = (middle + 1, stop) if table.bins[middle] <= bin else (start, middle)
    return start


@inlined
def _min_and_max_of_bin(table: SparseTable, feature: int, bin: int) -> tuple[float, float]:
    """Return the min and max of the values in one bin of a feature, zeros included, over all rows
    of the table that have weight."""
    start, stop = _first_past(table, feature, bin - 1), _first_past(table, feature, bin)
    if start == stop:
        return 0.0, 0.0
    low, high = stored_at(table.values, start), stored_at(table.values, stop - 1)
    has_zeros = table.starts[feature + 1] - table.starts[feature] < table.n_weighted_rows
    is_with_zeros = has_zeros and table.zero_bins[feature] == bin
    return (min(low, 0.0), max(high, 0.0)) if is_with_zeros else (low, high)


@inner
def boundary_after(
    table: SparseTable,
    scratch: SparseSplitter,
    binning: StoredBinning,
    feature: int,
    last_left: int,
    by_bins: bool,
) -> Boundary:
    """Return the threshold of a sparse feature's split after bin `last_left`, and whether any of
    the node's rows lacks the feature.

    The scratch must hold the feature's stored values in the node and their bins, as `binning` sums
    up. The threshold lies between the node's nearest values on either side. With `by_bins`, it lies
    between the max and the min that their bins have in the whole table.
    """
    j, zero = 0, binning.zero
    while j < binning.n_present and scratch.local_bins[j] <= last_left:
        j += 1
    left_max, following = (
        _value(table, scratch, j - 1) if j else -np.inf,
        as_int(scratch.local_bins[j]),
    )
    right_min = _value(table, scratch, j) if j < binning.n_present else np.nan
    if zero <= last_left:
        left_max = max(left_max, 0.0)
    elif zero != NO_ZEROS and not right_min < 0:
        right_min, following = 0.0, zero
    if by_bins:
        left_max = _min_and_max_of_bin(table, feature, last_left)[1]
        if following != MISSING_BIN:
            right_min = _min_and_max_of_bin(table, feature, following)[0]
    return Boundary(threshold_between(left_max, right_min), binning.n_present < binning.n_gathered)
