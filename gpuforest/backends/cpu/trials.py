"""What random cuts read and write: the table row by row, and one thread's scratch."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.histogram import CHUNK, ONE_CLASS
from gpuforest.backends.cpu.lanes import LANES
from gpuforest.backends.cpu.matrix import DenseMatrix, TableView
from gpuforest.backends.cpu.statistics import WIDE
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_empty, aligned_zeros
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, at, pointer_to
from gpuforest.core.jit import inlined

N_GROUPS = CHUNK // LANES  # In a batch of features.
TILE_CELLS = 2**21  # A node with more values of a batch gathers them twice.
_CACHED_BYTES = 2**18  # The rows of a node with fewer are likely to be in the cache.
_MOST_BY_BINS = 256  # Features. With more, their bins' values would crowd the cache in turn.


class Trials(NamedTuple):
    stats: Pointer[int]  # Of each row of the node at hand.
    features: Pointer[int]  # By lane.
    sums: Pointer[int]  # Of the left sides, while rows are added.
    of_class: Pointer[int]  # By lane: what one class has on the left.
    positions: Pointer[int]  # By feature, if all are drawn.
    sides: Pointer[int]  # Of the best batch so far, and of the one at hand: see `Batch`.
    n_rows: int
    least_by_bins: int  # The rows of a node that gathers through bins.
    n_by_bin: int
    cells: Pointer[int]  # The arrays of `Cells`, end to end.
    address: int  # Of those, since they are read in the table's width.


class Cells(NamedTuple):
    """The table, and scratch in its float width. The first five go by lane."""

    low: Pointer[float]
    high: Pointer[float]
    missing: Pointer[float]  # NaN if a value is missing, else 0.
    thresholds: Pointer[float]
    stand_ins: Pointer[float]  # For missing values: -inf goes left, and NaN right.
    by_bin: Pointer[float]  # By feature * N_BINS + bin: its lowest value.
    tile: Pointer[float]  # Gathered values, row by row.
    data: Pointer[float]
    stride: int


class Batch(NamedTuple):
    """The first n of `Trials.features`, which are padded to whole groups."""

    n: int
    n_groups: int
    is_adjacent: bool  # Whether they lie side by side. Then the last group may overlap another.
    sides: Pointer[int]  # By group and row of the node: a bit for each lane in which it goes left.


def new_trials(table: Table) -> Trials:
    """Pages that stay unused cost nothing."""
    n_rows, n_features, dtype = table.n_rows, table.n_features, table.values.dtype
    row_bytes, is_mixed = n_features * dtype.itemsize, (table.low < table.high).any(axis=1)
    least_by_bins = _CACHED_BYTES // row_bytes
    if row_bytes <= 64 or n_features > _MOST_BY_BINS or 4 * is_mixed.sum() > n_features:
        least_by_bins = n_rows + 1
    n_by_bin = table.low.size if least_by_bins <= n_rows else 0
    cells = aligned_empty(5 * CHUNK + n_by_bin + min(n_rows * CHUNK, TILE_CELLS), dtype)
    by_bin = cells[5 * CHUNK :][:n_by_bin].reshape(-1, N_BINS)
    by_bin[:], by_bin[:, MISSING_BIN] = table.low[: len(by_bin)], np.nan
    return Trials(
        stats=aligned_empty(n_rows * len(WIDE), np.int64),
        features=np.zeros(CHUNK, np.int64),
        sums=aligned_zeros(CHUNK * len(WIDE)),
        of_class=aligned_zeros(CHUNK * len(ONE_CLASS)),
        positions=np.zeros(n_features + LANES, np.int64),
        sides=np.empty(2 * N_GROUPS * n_rows, np.uint8),
        n_rows=n_rows,
        least_by_bins=least_by_bins,
        n_by_bin=n_by_bin,
        cells=cells.view(np.uint8),
        address=cells.ctypes.data,
    )


def by_rows(matrix: DenseMatrix) -> DenseMatrix:
    """The matrix, or a copy, in which rows lie end to end and each has LANES cells to read."""
    if matrix.shape[1] >= LANES:
        return np.ascontiguousarray(matrix)
    copy = np.zeros(matrix.size + LANES, matrix.dtype)[: matrix.size].reshape(matrix.shape)
    copy[:] = matrix
    return copy


@inlined
def cells_of(table: TableView, trials: Trials, width: type[np.floating]) -> Cells:
    own = pointer_to(trials.address, width)
    return Cells(
        low=own,
        high=at(own, CHUNK),
        missing=at(own, 2 * CHUNK),
        thresholds=at(own, 3 * CHUNK),
        stand_ins=at(own, 4 * CHUNK),
        by_bin=at(own, 5 * CHUNK),
        tile=at(own, 5 * CHUNK + trials.n_by_bin),
        data=pointer_to(table.matrix.address, width),
        stride=table.n_features,
    )
