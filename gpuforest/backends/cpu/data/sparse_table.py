"""Quantizing a sparse matrix: its columns sorted by value, and the bins that they would have dense.

A *stored entry* is a value that the matrix holds explicitly. Entries are numbered by their index in
the sorted columns, laid end to end. Nothing is kept for each bin, since a bin's min and max can be
looked up among the entries. Rows of weight zero have no entries here, and do not count as zeros
either.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning.categories import pool_sparse
from gpuforest.backends.binning.edges import choose_edges, distinct_with_zeros
from gpuforest.backends.binning.quantize import NO_BIN_LIMITS, edges_of_column, sample_rows
from gpuforest.backends.cpu.data.matrix import Stored, stored_at, view_stored
from gpuforest.backends.protocol import Table, is_wide
from gpuforest.core.arrays import Features, Flags, Floats, Integers, Rows
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import compiled
from gpuforest.core.sparse import SparseMatrix
from gpuforest.core.threads import run_all

# Stored entries to a task, whose columns can then be numbered in two bytes.
_SORTED_TOGETHER = 2**15


class SortedColumns(NamedTuple):
    """A sparse matrix by column, with each feature's stored entries in order of value, NaN last."""

    n_rows: int  # The number of rows that have a positive weight.
    starts: Integers  # By feature: the index of its first entry. One more item ends the last.
    rows: Rows  # By entry, as are the next two.
    values: NDArray[np.floating]
    bins: np.ndarray  # Of one byte or four. The missing bin is the type's largest number.
    zero_bins: np.ndarray  # By feature: the bin of zero, if some row stores nothing for it.
    is_indicator: Flags  # By feature: whether all its entries hold one value, which is not NaN.
    row_starts: Integers  # This and the next two list the same entries row by row.
    features: Features
    entry_number_of: NDArray[
        np.uint32
    ]  # For each entry in that order, its index in the sorted columns.

    def entry_range(self, feature: int) -> slice:
        """Return the range of one feature's stored entries."""
        return slice(self.starts[feature], self.starts[feature + 1])

    def bin_limits(self, features: Features) -> tuple[Floats, Floats]:
        """Return the min and the max of the values in each bin of these features, by feature and
        bin.

        An empty bin has inf and -inf. The missing bin, if it is occupied, has 0 for both.
        """
        low, high = (np.full((len(features), N_BINS), end) for end in (np.inf, -np.inf))
        for index, feature in enumerate(features):
            bins, values = (
                self.bins[self.entry_range(feature)],
                self.values[self.entry_range(feature)],
            )
            if len(bins) < self.n_rows:
                bins, values = np.append(bins, self.zero_bins[feature]), np.append(values, 0)
            values = np.where(bins == MISSING_BIN, 0, values)
            np.minimum.at(low[index], bins, values)
            np.maximum.at(high[index], bins, values)
        return low, high


class SparseBins(NamedTuple):
    """The split finder's `Table.bins` for a sparse matrix.

    Its fields are those of `SortedColumns`, with bins of four bytes, and without the values.
    """

    starts: Integers
    rows: Rows
    bins: NDArray[np.uint32]
    zero_bins: NDArray[np.uint32]
    row_starts: Integers
    entry_number_of: NDArray[np.uint32]

    def column(self, feature: int) -> NDArray[np.uint32]:
        """Return the bin of every row for one feature, its zeros included."""
        column = np.full(len(self.row_starts) - 1, self.zero_bins[feature])
        entries = slice(self.starts[feature], self.starts[feature + 1])
        column[self.rows[entries]] = self.bins[entries]
        return column


class SparseTable(NamedTuple):
    """A sparse table's `SortedColumns`, in a form that compiled code can read."""

    n_rows: int
    n_weighted_rows: int
    n_features: int
    row_starts: Pointer[int]  # This and the next two go through the matrix row by row.
    features: Pointer[int]
    entry_number_of: Pointer[int]
    starts: Pointer[int]  # This and the next five are as in `SortedColumns`.
    rows: Pointer[int]
    values: Stored
    bins: Pointer[int]
    zero_bins: Pointer[int]
    is_indicator: Pointer[int]
    varied: Pointer[int]  # The features that have stored entries and are not indicators.
    n_varied: int
    n_varied_entries: int  # The number of stored entries that those features have.


def view_sparse_table(table: Table) -> SparseTable:
    """Return a view of a sparse table for compiled code. The caller keeps `table` alive."""
    columns = table.bins
    lengths = np.diff(columns.starts)
    varied = np.flatnonzero(~columns.is_indicator & (lengths > 0)).astype(np.int32)
    return SparseTable(
        table.n_rows,
        columns.n_rows,
        table.n_features,
        columns.row_starts,
        columns.features,
        columns.entry_number_of,
        columns.starts,
        columns.rows,
        view_stored(columns.values),
        columns.bins,
        columns.zero_bins,
        columns.is_indicator.view(np.uint8),
        varied,
        n_varied=len(varied),
        n_varied_entries=int(lengths[varied].sum()),
    )


def quantize_for_trees(
    matrix: SparseMatrix,
    max_bins: int,
    n_threads: int,
    has_weight: Flags | None,
    categorical: tuple[int, ...],
) -> Table:
    """Return the `Table` on which trees grow for a sparse matrix. Its `bins` are `SortedColumns`.

    `has_weight` marks the rows of positive weight, or is None if all have. No others shape a bin.
    The rare categories of the `categorical` features are pooled.
    """
    n_rows = len(matrix) if has_weight is None else int(np.count_nonzero(has_weight))
    weighted = matrix if has_weight is None else _only_rows(matrix, has_weight)
    pooled, pools = pool_sparse(weighted, categorical, max_bins, n_rows)
    columns = _sorted_columns(pooled, np.uint8, n_threads)._replace(n_rows=n_rows)
    widths, float32_collisions = _fill_bins(columns, max_bins, has_weight)
    return Table(
        matrix,
        columns,
        len(matrix),
        False,
        NO_BIN_LIMITS,
        NO_BIN_LIMITS,
        widths,
        float32_collisions,
        True,
        pools,
    )


def _only_rows(matrix: SparseMatrix, is_wanted: Flags) -> SparseMatrix:
    """Return a matrix of the same shape, in which the rows that are not wanted store nothing."""
    lengths = np.diff(matrix.starts)
    starts, entries = np.append(0, (lengths * is_wanted).cumsum()), is_wanted.repeat(lengths)
    return SparseMatrix(starts, matrix.features[entries], matrix.values[entries], matrix.n_features)


def quantize_for_finder(
    matrix: SparseMatrix, max_bins: int | None, n_threads: int, categorical: tuple[int, ...]
) -> Table:
    """Bin a sparse matrix, and return the split finder's `Table`. Its `bins` are `SparseBins`.

    However few its bins, it is laid out as a table of more than 255: a bin takes four bytes, and
    `low` and `high`, the min and max value in each bin, have the features end to end. The rare
    categories of the `categorical` features are pooled.
    """
    matrix, pools = pool_sparse(matrix, categorical, max_bins, len(matrix))
    columns = _sorted_columns(matrix, np.uint32, n_threads)
    widths, float32_collisions = _fill_bins(columns, max_bins, None)
    n_rows, starts, rows, values, bins, zero_bins, *_, entry_number_of = columns
    firsts, lengths = widths.cumsum() - widths, np.diff(starts)
    is_present, zeros = bins != MISSING_WIDE_BIN, (firsts + zero_bins)[lengths < n_rows]
    indexes = (firsts.repeat(lengths) + bins)[is_present]
    low, high = (np.full(widths.sum(), end) for end in (np.inf, -np.inf))
    low[zeros] = high[zeros] = 0
    present = values[is_present].astype(np.float64, copy=False)
    np.minimum.at(low, indexes, present)
    np.maximum.at(high, indexes, present)
    own = SparseBins(starts, rows, bins, zero_bins, matrix.starts.copy(), entry_number_of)
    return Table(None, own, n_rows, True, low, high, widths, float32_collisions, True, pools)


def _fill_bins(
    columns: SortedColumns, max_bins: int | None, has_weight: Flags | None
) -> tuple[Integers, frozenset[int]]:
    """Fill in `bins`, `zero_bins`, `is_indicator` and `entry_number_of` of newly sorted columns.

    Each distinct value first gets a bin of its own. A feature with more than `max_bins` values is
    then binned again, by the edges that it would have in a dense table. Return each feature's
    number of bins, and the features with float32 collisions: those of which float32 would merge
    many distinct values.
    """
    n_rows, n_features = columns.n_rows, len(columns.zero_bins)
    missing_bin = int(np.iinfo(columns.bins.dtype).max)
    widths, has_float32_collision = np.empty(n_features, np.int64), np.empty(n_features, np.bool_)
    _rank(
        columns._replace(values=view_stored(columns.values)),  # type: ignore[arg-type]
        missing_bin,
        widths,
        has_float32_collision,
    )  # type: ignore[arg-type]
    _link_entries(columns.rows, columns.row_starts[:-1].astype(np.uint32), columns.entry_number_of)
    is_crowded, float32_collisions = widths > (max_bins or n_rows), set()
    in_doubt = np.flatnonzero(is_crowded | has_float32_collision & (not is_wide(max_bins))).tolist()
    if not in_doubt:
        return widths, frozenset()
    is_sampled = np.zeros(len(columns.row_starts) - 1, np.bool_)
    sampled = sample_rows(len(is_sampled), has_weight).rows
    is_sampled[sampled] = True
    for feature in in_doubt:
        entries = columns.entry_range(feature)
        values = columns.values[entries]
        whole = sample = distinct_with_zeros(values, n_rows)
        if max_bins is None or is_wide(max_bins):
            edges = choose_edges(whole.values, whole.counts, max_bins)
        else:
            if len(sampled) < n_rows:
                sample = distinct_with_zeros(
                    values[is_sampled[columns.rows[entries]]], len(sampled)
                )
            edges, collides = edges_of_column(sample, whole, n_rows, max_bins)
            float32_collisions |= {feature} if collides else set()
        if is_crowded[feature]:
            bins = np.searchsorted(edges, values.astype(np.float64))
            columns.bins[entries] = np.where(np.isnan(values), missing_bin, bins)
            columns.zero_bins[feature] = np.searchsorted(edges, 0.0)
            widths[feature] = np.searchsorted(edges, whole.values[-1]) + 1
    return widths, frozenset(float32_collisions)


def _sorted_columns(matrix: SparseMatrix, bin_type: type, n_threads: int) -> SortedColumns:
    """Return a sparse matrix by column, with each column sorted by value.

    `bins`, `zero_bins`, `is_indicator` and `entry_number_of` are only allocated: `_fill_bins` fills
    them.
    """
    by_column, (n_rows, n_features) = matrix.to_scipy().tocsc(), matrix.shape
    starts, values = by_column.indptr.astype(np.int64), by_column.data
    rows = by_column.indices.astype(np.int32, copy=False).view(np.uint32)

    def sort(first: int, stop: int) -> None:
        """Sort the stored entries of each column from `first` to `stop` by value, in place."""
        lengths, entries = np.diff(starts[first : stop + 1]), slice(starts[first], starts[stop])
        lengths, order = lengths[lengths > 0], np.argsort(values[entries])
        owners = np.arange(len(lengths), dtype=np.uint16).repeat(lengths)
        order = order[np.argsort(owners[order], kind="stable")]  # A radix sort.
        rows[entries], values[entries] = rows[entries][order], values[entries][order]

    if len(values) and values.min() != values.max():
        firsts = np.unique(np.searchsorted(starts, np.arange(0, len(values), _SORTED_TOGETHER)))
        run_all(sort, zip(firsts, [*firsts[1:], n_features], strict=True), n_threads)
    return SortedColumns(
        n_rows,
        starts,
        rows,
        values,
        bins=np.empty(len(values), bin_type),
        zero_bins=np.zeros(n_features, bin_type),
        is_indicator=np.empty(n_features, np.bool_),
        row_starts=matrix.starts,
        features=matrix.features,
        entry_number_of=np.empty(len(values), np.uint32),
    )


@compiled
def _rank(
    columns: SortedColumns, missing_bin: int, widths: Integers, has_float32_collision: Flags
) -> None:
    """Give each distinct value of each feature its own bin, counting the zeros that are not stored.

    Each stored entry's bin goes to `columns.bins`, and each feature's number of bins to `widths`.
    If that is too large for a bin's type, the bins are wrong, and the caller must replace them.
    `has_float32_collision` is set for a feature if float32 makes two of its values equal. This also
    fills in `zero_bins`, the bin of the zeros that are not stored, and `is_indicator`, which tells
    whether all of a feature's stored values are equal.
    """
    values: Stored = columns.values  # type: ignore[assignment]
    for feature in range(len(widths)):
        start, stop = columns.starts[feature], columns.starts[feature + 1]
        n, last, twins, lacks_zero = 0, np.nan, False, stop - start < columns.n_rows
        for entry in range(start, stop + 1):
            value = stored_at(values, entry) if entry < stop else np.nan
            if lacks_zero and not value < 0:
                twins |= np.float32(last) == 0
                columns.zero_bins[feature], n, last, lacks_zero = n, n + 1, 0.0, False
            if value == value and value != last:
                twins |= np.float32(value) == np.float32(last)
                n, last = n + 1, value
            if entry < stop:
                columns.bins[entry] = n - 1 if value == value else missing_bin
        widths[feature], has_float32_collision[feature] = n, twins
        is_alike = start < stop and stored_at(values, start) == stored_at(values, stop - 1)
        columns.is_indicator[feature] = is_alike


@compiled
def _link_entries(rows: Rows, following: Rows, sorted_indexes: NDArray[np.uint32]) -> None:
    """Write to `sorted_indexes` where each of a sparse matrix's stored values lies in column order.

    `sorted_indexes` is in row order, as in CSR, and `rows` has the row of each value in column
    order. `following` starts as the offset of each row's first value, and is used up. The columns
    are visited in order, so each row's values are met in the order in which the matrix has them.
    """
    for entry in range(len(rows)):
        sorted_indexes[following[rows[entry]]] = entry
        following[rows[entry]] += 1
