"""How a booster reads the bins of a dense or a sparse table.

Only features that could ever split are searched, and each has a *position* among those. A node's
histograms lie end to end in the order of positions, in *cells* of two or four words. A dense
feature has STRIDE cells. A sparse one has a cell for each of its bins and one for missing values,
and sums only its stored entries there: its zeros are what remains of the node's total.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.boosting.job import BoostingJob
from gpuforest.backends.cpu.data.bins_by_column import transposed
from gpuforest.backends.cpu.data.matrix import Bins, Stored, stored_at, view_stored
from gpuforest.backends.cpu.simd import add_to, load, minus, plus, store
from gpuforest.backends.cpu.split.histogram import STRIDE, RowBlock, Selection, add_block
from gpuforest.backends.cpu.split.statistics import ByType, Stat
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Features, Integers
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at, prefetch
from gpuforest.core.jit import by_class_of, by_reference, inlined

_AHEAD = 8  # Rows between a prefetch of their stored entries and the use of those.
# It takes two pointers to words, and the index and number of the words to work on in both.
WordOperation = Callable[[Pointer[int], Pointer[int], int, int], None]


@by_reference
class SearchedFeatures(NamedTuple):
    """The features that nodes search. Each array is by position."""

    n: int
    numbers: Pointer[int]
    widths: Pointer[int]
    first_cells: Pointer[int]  # One more item has the number of cells of a node.
    signs: Pointer[int]
    is_categorical: Pointer[int]


@by_reference
class DenseBins(NamedTuple):
    """A dense table's bins. A feature's position is its number."""

    by_row: Bins  # Of all the table's rows.
    row_numbers: Pointer[int]  # Each training row's number in the table, if `is_listed`.
    is_listed: bool
    by_column: Pointer[int]  # By feature and training row.
    n_rows: int
    low: Pointer[float]  # By feature * N_BINS + bin, as is the next: the bin's min value.
    high: Pointer[float]


@by_reference
class SparseEntries(NamedTuple):
    """The stored entries of a sparse table's searched features."""

    row_starts: Pointer[int]  # By training row: where its items of `cells` begin.
    cells: Pointer[int]  # The cell of each entry, row by row.
    starts: Pointer[int]  # This and the next four are as in `SortedColumns`.
    rows: Pointer[int]  # A row that is not trained on has the number of training rows here.
    values: Stored
    bins: Pointer[int]
    zero_bins: Pointer[int]
    n_weighted_rows: int
    column: Pointer[int]  # Scratch by training row, which is all zero between uses.


BoostedTable = DenseBins | SparseEntries


def view_for_boosting(
    table: Table, job: BoostingJob, n_threads: int
) -> tuple[BoostedTable, SearchedFeatures]:
    """Return a table's bins for compiled code, and its features. The caller keeps `table` alive."""
    if not table.is_sparse:
        numbers = np.arange(table.n_features, dtype=np.int32)
        features = _searched(table, job, numbers, np.full(len(numbers), STRIDE))
        return _dense_bins(table, job.rows, n_threads), features
    # One side of any split has only stored entries, so a feature with too few never splits.
    can_split = np.diff(table.bins.starts) >= job.rules.min_samples_leaf
    numbers = np.flatnonzero(can_split).astype(np.int32)
    features = _searched(table, job, numbers, table.widths[numbers] + 1)
    return _sparse_entries(table, job.rows, features), features


def _searched(
    table: Table, job: BoostingJob, numbers: Features, n_cells: Integers
) -> SearchedFeatures:
    """Return the features that have these numbers, and these numbers of cells."""
    signs = np.zeros(len(numbers)) if job.rules.signs is None else job.rules.signs[numbers]
    return SearchedFeatures(
        len(numbers),
        numbers,
        table.widths[numbers],
        np.append(0, n_cells.cumsum()),
        signs.astype(np.int8),
        np.isin(numbers, job.rules.categorical_indices).view(np.uint8),
    )


def _dense_bins(table: Table, rows: Integers | None, n_threads: int) -> DenseBins:
    """Return a dense table's bins, with a copy by column of these rows, or of all."""
    by_column = transposed(table.bins, n_threads, rows)
    return DenseBins(
        Bins(table.bins, table.n_features, 1),
        np.empty(0, np.uint32) if rows is None else rows.astype(np.uint32),
        rows is not None,
        by_column,
        by_column.shape[1],
        table.low,
        table.high,
    )


def _sparse_entries(
    table: Table, rows: Integers | None, features: SearchedFeatures
) -> SparseEntries:
    """Return the stored entries that the searched features have in these rows, or in all."""
    columns, n_rows = table.bins, table.n_rows if rows is None else len(rows)
    positions = np.full(table.n_features, -1, np.int32)
    positions[np.asarray(features.numbers)] = np.arange(features.n)
    is_kept, row_indices = (positions >= 0)[columns.features], columns.rows
    if rows is not None:
        indices = np.full(table.n_rows, n_rows, np.uint32)
        indices[rows] = np.arange(n_rows)
        is_kept &= (indices < n_rows).repeat(np.diff(columns.row_starts))
        row_indices = indices[columns.rows]
    kept = np.flatnonzero(is_kept)
    own = positions[columns.features[kept]]
    bins = np.minimum(columns.bins[columns.entry_number_of[kept]], features.widths[own])
    row_starts = columns.row_starts[:-1] if rows is None else columns.row_starts[rows]
    return SparseEntries(
        np.append(np.searchsorted(kept, row_starts), len(kept)),
        (features.first_cells[own] + bins).astype(np.uint32),
        columns.starts,
        row_indices,
        view_stored(columns.values),
        columns.bins,
        columns.zero_bins,
        columns.n_rows,
        np.zeros(n_rows + 1, np.uint8),
    )


# Where a row's bins begin, as `RowBlock.offsets` has it.


@inlined
def _dense_offset(table: DenseBins, row: int) -> int:
    """Return the index of a training row's first bin."""
    return (as_int(table.row_numbers[row]) if table.is_listed else row) * table.by_row.stride


offset_of: ByType = by_class_of(
    {DenseBins: _dense_offset, SparseEntries: inlined(lambda table, row: row)}
)


# Adding a block of rows to a node's histograms.


@inlined
def _add_dense(
    kind: Stat,
    table: DenseBins,
    features: SearchedFeatures,
    positions: tuple[int, int],
    block: RowBlock,
    n: int,
    hists: Pointer[int],
) -> None:
    """Add the block's first n rows to the histograms at a range of positions."""
    first, stop = positions
    chosen = Selection(table.by_row, at(features.numbers, first), stop - first)
    add_block(kind[:], chosen, block, n, at(hists, first * STRIDE * len(kind)))


@inlined
def _add_sparse(
    kind: Stat,
    table: SparseEntries,
    features: SearchedFeatures,
    positions: tuple[int, int],
    block: RowBlock,
    n: int,
    hists: Pointer[int],
) -> None:
    """Add the block's first n rows to all the histograms. `positions` must cover them all."""
    for i in range(n):
        prefetch(table.cells, table.row_starts[block.offsets[i + _AHEAD]])
        row, stat = block.offsets[i], load(kind, block.stats, i)
        for entry in range(table.row_starts[row], table.row_starts[row + 1]):
            add_to(hists, table.cells[entry], stat)


add_to_histograms: ByType = by_class_of({DenseBins: _add_dense, SparseEntries: _add_sparse})


# Working on the cells that are in use.


@inlined
def _over_dense_cells(
    operation: WordOperation,
    kind: Stat,
    features: SearchedFeatures,
    positions: tuple[int, int],
    to: Pointer[int],
    other: Pointer[int],
) -> None:
    """Apply an operation to two nodes' histograms at a range of positions, but for unused bins."""
    for position in range(positions[0], positions[1]):
        first = position * STRIDE
        operation(to, other, first * len(kind), features.widths[position] * len(kind))
        operation(to, other, (first + MISSING_BIN) * len(kind), len(kind))


@inlined
def _over_sparse_cells(
    operation: WordOperation,
    kind: Stat,
    features: SearchedFeatures,
    positions: tuple[int, int],
    to: Pointer[int],
    other: Pointer[int],
) -> None:
    """Apply an operation to two nodes' histograms at a range of positions."""
    first, stop = features.first_cells[positions[0]], features.first_cells[positions[1]]
    operation(to, other, first * len(kind), (stop - first) * len(kind))


over_cells: ByType = by_class_of({DenseBins: _over_dense_cells, SparseEntries: _over_sparse_cells})


# One feature's histogram, as the stages of a search take it.


@inlined
def _dense_histogram(
    table: DenseBins,
    features: SearchedFeatures,
    position: int,
    total: Stat,
    hists: Pointer[int],
    spare: Pointer[int],
) -> tuple[Pointer[int], int]:
    """Return the histogram at a position, and a bound on the rows of any split's smaller side."""
    return at(hists, position * STRIDE * len(total)), table.n_rows


@inlined
def _sparse_histogram(
    table: SparseEntries,
    features: SearchedFeatures,
    position: int,
    total: Stat,
    hists: Pointer[int],
    spare: Pointer[int],
) -> tuple[Pointer[int], int]:
    """Write the histogram at a position to `spare` as if it were dense, and return that.

    The second result is the first word of the stored entries' sums, whose count of rows is a bound
    on that of any split's smaller side.
    """
    cells, width = at(hists, features.first_cells[position] * len(total)), features.widths[position]
    stored = load(total, cells, width)
    store(spare, MISSING_BIN, stored)
    for bin in range(width):
        stat = load(total, cells, bin)
        store(spare, bin, stat)
        stored = plus(stored, stat)
    add_to(spare, table.zero_bins[features.numbers[position]], minus(total, stored))
    return spare, stored[0]


histogram_of: ByType = by_class_of({DenseBins: _dense_histogram, SparseEntries: _sparse_histogram})


# One feature's bins by training row, for moving rows. Each byte is a bin XOR some `flip`.


@inlined
def _open_dense_column(table: DenseBins, feature: int) -> tuple[int, int]:
    """Return the offset of a feature's bytes in `column_bytes`, and what they are XORed with."""
    return feature * table.n_rows, 0


@inlined
def _open_sparse_column(table: SparseEntries, feature: int) -> tuple[int, int]:
    """Write a feature's bytes, and return their offset and what they are XORed with.

    That is the bin of zero, so only the stored entries have to be written.
    """
    flip = as_int(table.zero_bins[feature])
    for entry in range(table.starts[feature], table.starts[feature + 1]):
        table.column[table.rows[entry]] = table.bins[entry] ^ flip
    return 0, flip


@inlined
def _close_sparse_column(table: SparseEntries, feature: int) -> None:
    """Zero the bytes that `open_column` has written for this feature."""
    for entry in range(table.starts[feature], table.starts[feature + 1]):
        table.column[table.rows[entry]] = 0


column_bytes: ByType = by_class_of(
    {
        DenseBins: inlined(lambda table: table.by_column),
        SparseEntries: inlined(lambda table: table.column),
    }
)
open_column: ByType = by_class_of(
    {DenseBins: _open_dense_column, SparseEntries: _open_sparse_column}
)
close_column: ByType = by_class_of(
    {DenseBins: inlined(lambda table, feature: None), SparseEntries: _close_sparse_column}
)


# The values on both sides of the end of a bin. Neither depends on a node, so a threshold between
# them sends every row of the table the way that its bin goes.


@inlined
def _dense_gap(table: DenseBins, feature: int, bin: int) -> tuple[float, float]:
    """Return the max of a bin, and the min of the next one that has values."""
    index, following = feature * N_BINS + bin, 1
    while table.low[index + following] > table.high[index + following]:
        following += 1
    return table.high[index], table.low[index + following]


@inlined
def _sparse_gap(table: SparseEntries, feature: int, bin: int) -> tuple[float, float]:
    """Return the max of a bin, and the min of the next one that has values."""
    start, stop = table.starts[feature], table.starts[feature + 1]
    after, end = start, stop  # Bisect for the first entry of a later bin.
    while after < end:
        middle = (after + end) >> 1
        after, end = (middle + 1, end) if table.bins[middle] <= bin else (after, middle)
    below = stored_at(table.values, after - 1) if after > start else -np.inf
    above = stored_at(table.values, after) if after < stop else np.nan
    if stop - start == table.n_weighted_rows:
        return below, above
    if table.zero_bins[feature] <= bin:
        return max(below, 0.0), above
    return below, above if above < 0 else 0.0


gap_after: ByType = by_class_of({DenseBins: _dense_gap, SparseEntries: _sparse_gap})
