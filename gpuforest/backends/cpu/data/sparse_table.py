"""Quantizing a sparse matrix: its columns sorted by value, and the bins that they would have dense.

A *cell* is a stored value, numbered by its place in those columns. Nothing is kept for each bin,
since the ends of a bin can be looked up among the cells. Rows of weight zero have no cells here,
and do not count as zeros either.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning.edges import Distinct, choose_edges, distinct
from gpuforest.backends.binning.quantize import NO_ENDS, edges_of_column, sample_rows
from gpuforest.backends.cpu.data.matrix import Stored, stored_at, view_stored
from gpuforest.backends.protocol import Table, is_wide
from gpuforest.core.arrays import Features, Flags, Floats, Integers, Rows
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import compiled
from gpuforest.core.sparse import SparseMatrix
from gpuforest.core.threads import run_all

_SORTED_TOGETHER = 2**15  # Cells. Their columns can be numbered in two bytes.


class SortedColumns(NamedTuple):
    """Each feature's cells in the order of their values, the missing last."""

    n_rows: int  # Of positive weight.
    starts: Integers  # By feature, and after the last.
    rows: Rows
    values: NDArray[np.floating]
    bins: np.ndarray  # Of one byte or four. The missing bin is the last.
    zero_bins: np.ndarray  # By feature, if a row lacks it.
    is_indicator: Flags  # By feature: whether all its cells hold one value, which is not missing.
    row_starts: Integers  # This and the next two list the same cells row by row.
    features: Features
    cell_of: NDArray[np.uint32]

    def cells(self, feature: int) -> slice:
        return slice(self.starts[feature], self.starts[feature + 1])

    def ends(self, features: Features) -> tuple[Floats, Floats]:
        """As `Table.ends`."""
        low, high = (np.full((len(features), N_BINS), end) for end in (np.inf, -np.inf))
        for place, feature in enumerate(features):
            bins, values = self.bins[self.cells(feature)], self.values[self.cells(feature)]
            if len(bins) < self.n_rows:
                bins, values = np.append(bins, self.zero_bins[feature]), np.append(values, 0)
            values = np.where(bins == MISSING_BIN, 0, values)
            np.minimum.at(low[place], bins, values)
            np.maximum.at(high[place], bins, values)
        return low, high


class SparseBins(NamedTuple):
    """The split finder's `Table.bins`: those of SortedColumns in four bytes, without the values."""

    starts: Integers
    rows: Rows
    bins: NDArray[np.uint32]
    zero_bins: NDArray[np.uint32]
    row_starts: Integers
    cell_of: NDArray[np.uint32]

    def column(self, feature: int) -> NDArray[np.uint32]:
        column = np.full(len(self.row_starts) - 1, self.zero_bins[feature])
        cells = slice(self.starts[feature], self.starts[feature + 1])
        column[self.rows[cells]] = self.bins[cells]
        return column


class SparseTable(NamedTuple):
    """A matrix and its sorted columns, for compiled code."""

    n_rows: int
    n_weighted_rows: int
    n_features: int
    row_starts: Pointer[int]  # This and the next two go through the matrix row by row.
    features: Pointer[int]
    cell_of: Pointer[int]
    starts: Pointer[int]  # The rest is as in SortedColumns.
    rows: Pointer[int]
    values: Stored
    bins: Pointer[int]
    zero_bins: Pointer[int]
    is_indicator: Pointer[int]
    varied: Pointer[int]  # The features that have cells and are no indicators.
    n_varied: int
    n_varied_cells: int


def view_sparse_table(table: Table) -> SparseTable:
    columns = table.bins
    lengths = np.diff(columns.starts)
    varied = np.flatnonzero(~columns.is_indicator & (lengths > 0)).astype(np.int32)
    return SparseTable(
        table.n_rows,
        columns.n_rows,
        table.n_features,
        columns.row_starts,
        columns.features,
        columns.cell_of,
        columns.starts,
        columns.rows,
        view_stored(columns.values),
        columns.bins,
        columns.zero_bins,
        columns.is_indicator.view(np.uint8),
        varied,
        n_varied=len(varied),
        n_varied_cells=int(lengths[varied].sum()),
    )


def quantize_for_trees(
    matrix: SparseMatrix, max_bins: int, n_threads: int, has_weight: Flags | None
) -> Table:
    if has_weight is None:
        columns = _sorted_columns(matrix, np.uint8, n_threads)
    else:
        columns = _sorted_columns(_only_rows(matrix, has_weight), np.uint8, n_threads)
        columns = columns._replace(n_rows=int(np.count_nonzero(has_weight)))
    widths, float32_collisions = _fill_bins(columns, max_bins, has_weight)
    return Table(
        matrix, columns, len(matrix), False, NO_ENDS, NO_ENDS, widths, float32_collisions, True
    )


def _only_rows(matrix: SparseMatrix, is_kept: Flags) -> SparseMatrix:
    """Return a matrix of the same shape, in which the rows that are not kept store nothing."""
    lengths = np.diff(matrix.starts)
    starts, cells = np.append(0, (lengths * is_kept).cumsum()), is_kept.repeat(lengths)
    return SparseMatrix(starts, matrix.features[cells], matrix.values[cells], matrix.n_features)


def quantize_for_finder(matrix: SparseMatrix, max_bins: int | None, n_threads: int) -> Table:
    """It is laid out as a wide table is, however few its bins."""
    columns = _sorted_columns(matrix, np.uint32, n_threads)
    widths, float32_collisions = _fill_bins(columns, max_bins, None)
    n_rows, starts, rows, values, bins, zero_bins, *_, cell_of = columns
    firsts, lengths = widths.cumsum() - widths, np.diff(starts)
    is_present, zeros = bins != MISSING_WIDE_BIN, (firsts + zero_bins)[lengths < n_rows]
    places = (firsts.repeat(lengths) + bins)[is_present]
    low, high = (np.full(widths.sum(), end) for end in (np.inf, -np.inf))
    low[zeros] = high[zeros] = 0
    present = values[is_present].astype(np.float64, copy=False)
    np.minimum.at(low, places, present)
    np.maximum.at(high, places, present)
    own = SparseBins(starts, rows, bins, zero_bins, matrix.starts.copy(), cell_of)
    return Table(None, own, n_rows, True, low, high, widths, float32_collisions, True)


def _fill_bins(
    columns: SortedColumns, max_bins: int | None, has_weight: Flags | None
) -> tuple[Integers, frozenset[int]]:
    """Fill in the rest of the columns. Returns the widths, and the features that are merging."""
    n_rows, n_features = columns.n_rows, len(columns.zero_bins)
    missing_bin = int(np.iinfo(columns.bins.dtype).max)
    widths, has_twins = np.empty(n_features, np.int64), np.empty(n_features, np.bool_)
    _rank(columns._replace(values=view_stored(columns.values)), missing_bin, widths, has_twins)  # type: ignore[arg-type]
    _link_cells(columns.rows, columns.row_starts[:-1].astype(np.uint32), columns.cell_of)
    is_crowded, float32_collisions = widths > (max_bins or n_rows), set()
    in_doubt = np.flatnonzero(is_crowded | has_twins & (not is_wide(max_bins))).tolist()
    if not in_doubt:
        return widths, frozenset()
    is_sampled = np.zeros(len(columns.row_starts) - 1, np.bool_)
    sampled = sample_rows(len(is_sampled), has_weight).rows
    is_sampled[sampled] = True
    for feature in in_doubt:
        cells = columns.cells(feature)
        values = columns.values[cells]
        whole = sample = _distinct(values, n_rows)
        if max_bins is None or is_wide(max_bins):
            edges = choose_edges(whole.values, whole.counts, max_bins)
        else:
            if len(sampled) < n_rows:
                sample = _distinct(values[is_sampled[columns.rows[cells]]], len(sampled))
            edges, merges = edges_of_column(sample, whole, n_rows, max_bins)
            float32_collisions |= {feature} if merges else set()
        if is_crowded[feature]:
            bins = np.searchsorted(edges, values.astype(np.float64))
            columns.bins[cells] = np.where(np.isnan(values), missing_bin, bins)
            columns.zero_bins[feature] = np.searchsorted(edges, 0.0)
            widths[feature] = np.searchsorted(edges, whole.values[-1]) + 1
    return widths, frozenset(float32_collisions)


def _distinct(stored: NDArray[np.floating], n_rows: int) -> Distinct:
    """Of a column of so many rows, the others of which are zero."""
    n_zeros = n_rows - len(stored)
    found = distinct(np.append(stored, np.zeros(min(n_zeros, 1), stored.dtype)))
    found.counts[found.values == 0] = n_zeros
    return found


def _sorted_columns(matrix: SparseMatrix, bin_type: type, n_threads: int) -> SortedColumns:
    """Their bins, indicators and `cell_of` are left to `_fill_bins`."""
    by_column, (n_rows, n_features) = matrix.to_scipy().tocsc(), matrix.shape
    starts, values = by_column.indptr.astype(np.int64), by_column.data
    rows = by_column.indices.astype(np.int32, copy=False).view(np.uint32)

    def sort(first: int, stop: int) -> None:
        lengths, cells = np.diff(starts[first : stop + 1]), slice(starts[first], starts[stop])
        lengths, order = lengths[lengths > 0], np.argsort(values[cells])
        owners = np.arange(len(lengths), dtype=np.uint16).repeat(lengths)
        order = order[np.argsort(owners[order], kind="stable")]  # A radix sort.
        rows[cells], values[cells] = rows[cells][order], values[cells][order]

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
        cell_of=np.empty(len(values), np.uint32),
    )


@compiled
def _rank(columns: SortedColumns, missing_bin: int, widths: Integers, has_twins: Flags) -> None:
    """Count each feature's distinct values, and give each a bin, which holds if there are few."""
    values: Stored = columns.values  # type: ignore[assignment]
    for feature in range(len(widths)):
        start, stop = columns.starts[feature], columns.starts[feature + 1]
        n, last, twins, lacks_zero = 0, np.nan, False, stop - start < columns.n_rows
        for cell in range(start, stop + 1):
            value = stored_at(values, cell) if cell < stop else np.nan
            if lacks_zero and not value < 0:
                twins |= np.float32(last) == 0
                columns.zero_bins[feature], n, last, lacks_zero = n, n + 1, 0.0, False
            if value == value and value != last:
                twins |= np.float32(value) == np.float32(last)
                n, last = n + 1, value
            if cell < stop:
                columns.bins[cell] = n - 1 if value == value else missing_bin
        widths[feature], has_twins[feature] = n, twins
        is_alike = start < stop and stored_at(values, start) == stored_at(values, stop - 1)
        columns.is_indicator[feature] = is_alike


@compiled
def _link_cells(rows: Rows, following: Rows, cell_of: NDArray[np.uint32]) -> None:
    """A row's features ascend, so its cells come in their order in the matrix."""
    for cell in range(len(rows)):
        cell_of[following[rows[cell]]] = cell
        following[rows[cell]] += 1
