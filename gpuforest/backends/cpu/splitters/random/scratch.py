"""What random cuts read and write: the table row by row, and one thread's scratch."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import DenseMatrix, TableView
from gpuforest.backends.cpu.simd import LANES
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE, ONE_CLASS
from gpuforest.backends.cpu.split.statistics import WIDE
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_empty, aligned_zeros
from gpuforest.core.intrinsics import Pointer, at, pointer_to
from gpuforest.core.jit import inlined

N_GROUPS = FEATURES_AT_ONCE // LANES  # In a batch of features.
TILE_CELLS = 2**21  # A node with more values of a batch gathers them twice.
RUN_SHIFT = 32  # The first word of a row's statistic has the number of its class run above this.


class Trials(NamedTuple):
    """The splitter for random thresholds on a dense table, with one output."""

    stats: Pointer[int]  # Of each row of the node at hand.
    features: Pointer[int]  # By lane.
    sums: Pointer[int]  # Of the left sides, while rows are added.
    on_left: Pointer[int]  # By lane: the rows and weight of all classes.
    by_run: Pointer[
        int
    ]  # By class run * FEATURES_AT_ONCE + lane: the weight on the left, up to its end.
    positions: Pointer[int]  # By feature, if all are drawn.
    sides: Pointer[int]  # Of the best batch so far, and of the one at hand: see `Batch`.
    n_rows: int
    is_far: bool  # Whether the table is too large for the second-level cache.
    cells: Pointer[int]  # The arrays of `Cells`, end to end.
    address: int  # Of those, since they are read in the table's width.


class Cells(NamedTuple):
    """The table, and scratch in its float width. The first five go by lane."""

    low: Pointer[float]
    high: Pointer[float]
    missing: Pointer[float]  # NaN if a value is missing, else 0.
    thresholds: Pointer[float]
    stand_ins: Pointer[float]  # For missing values: -inf goes left, and NaN right.
    tile: Pointer[float]  # Gathered values, row by row.
    data: Pointer[float]
    stride: int


class Batch(NamedTuple):
    """The first n of `Trials.features`, which are padded to whole groups."""

    n: int
    n_groups: int
    is_adjacent: bool  # Whether they lie side by side. Then the last group may overlap another.
    sides: Pointer[int]  # By group and row of the node: a bit for each lane in which it goes left.


def new_trials(table: Table, n_classes: int) -> Trials:
    """Pages that stay unused cost nothing."""
    n_rows, n_features = table.n_rows, table.n_features
    cells = aligned_empty(
        5 * FEATURES_AT_ONCE + min(n_rows * FEATURES_AT_ONCE, TILE_CELLS), table.values.dtype
    )
    return Trials(
        stats=aligned_empty(n_rows * len(WIDE), np.int64),
        features=np.zeros(FEATURES_AT_ONCE, np.int64),
        sums=aligned_zeros(FEATURES_AT_ONCE * len(WIDE)),
        on_left=aligned_zeros(FEATURES_AT_ONCE * len(ONE_CLASS)),
        by_run=aligned_empty(n_classes * FEATURES_AT_ONCE, np.int64),
        positions=np.zeros(n_features + LANES, np.int64),
        sides=np.empty(2 * N_GROUPS * n_rows, np.uint8),
        n_rows=n_rows,
        is_far=table.values.nbytes > 2**20,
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
        high=at(own, FEATURES_AT_ONCE),
        missing=at(own, 2 * FEATURES_AT_ONCE),
        thresholds=at(own, 3 * FEATURES_AT_ONCE),
        stand_ins=at(own, 4 * FEATURES_AT_ONCE),
        tile=at(own, 5 * FEATURES_AT_ONCE),
        data=pointer_to(table.matrix.address, width),
        stride=table.n_features,
    )
