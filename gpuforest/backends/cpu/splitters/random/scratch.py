"""The memory of the random splitter: one thread's scratch, and the table laid out row by row.

A *lane* is one element of a SIMD vector, and works on one feature. A *group* is SIMD_LANES lanes,
and a *batch* is up to N_GROUPS groups that are searched together.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import DenseMatrix, TableView
from gpuforest.backends.cpu.simd import SIMD_LANES
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE, ONE_CLASS
from gpuforest.backends.cpu.split.statistics import WIDE
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_empty, aligned_zeros
from gpuforest.core.intrinsics import Pointer, at, pointer_to
from gpuforest.core.jit import inlined

N_GROUPS = FEATURES_AT_ONCE // SIMD_LANES  # The groups in a full batch of features.
# The most values that the tile holds. If a node has more for one batch, they are gathered twice,
# once for each pass.
TILE_VALUES = 2**21
# Under a class criterion, the first word of a row's statistic holds the number of its class run
# from this bit up. A class run is the node's rows of one class, which are consecutive.
RUN_SHIFT = 32


class RandomSplitter(NamedTuple):
    """The splitter for random thresholds on a dense table, with one output."""

    stats: Pointer[int]  # The statistic of each row of the current node.
    features: Pointer[int]  # By lane: its feature.
    sums: Pointer[int]  # The running sums of each lane's left side, while rows are added.
    on_left: Pointer[int]  # By lane, under a class criterion: the rows and weight on the left.
    # At run * FEATURES_AT_ONCE + lane: the weight on the left of the lane's split, in the class
    # runs up to and including that one.
    by_run: Pointer[int]
    positions: Pointer[int]  # By feature: its position in the draw. Used only if all are drawn.
    # Two buffers for `LaneBatch.sides`: of the best batch so far, and of the current one.
    sides: Pointer[int]
    # By lane of a categorical feature: the min of its shuffled values so far, and the max.
    shuffled_low: Pointer[float]
    shuffled_high: Pointer[float]
    n_rows: int  # Of the table.
    is_far: bool  # Whether the table is too large for the second-level cache.
    floats: Pointer[int]  # The memory of the scratch arrays of `LaneValues`, end to end.
    address: int  # The address of that memory, which is read as floats of the table's type.


class LaneValues(NamedTuple):
    """The table's values and the scratch that goes with them, all in the table's float type."""

    low: Pointer[float]  # By lane: the min of its feature in the node.
    high: Pointer[float]  # By lane: the max.
    missing: Pointer[float]  # By lane: NaN if a value is missing, and otherwise 0.
    thresholds: Pointer[float]  # By lane: its random threshold.
    stand_ins: Pointer[float]  # By lane: what replaces a missing value. -inf goes left, NaN right.
    tile: Pointer[float]  # Values of features that are not adjacent, gathered row by row.
    data: Pointer[float]  # The table's values, row by row.
    stride: int  # The number of values from one row of `data` to the next.


class LaneBatch(NamedTuple):
    """The features that are searched together: the first n of `RandomSplitter.features`, padded to
    whole groups."""

    n: int
    n_groups: int
    # Whether the features lie side by side in the table's rows, and so are read in place. The last
    # group may then overlap the one before it.
    is_adjacent: bool
    # A bit for each lane whose feature is categorical. Such a lane's group is never read in place.
    shuffled: int
    sides: Pointer[int]  # By group and row of the node: a bit for each lane in which it goes left.


def new_random_splitter(table: Table, n_classes: int) -> RandomSplitter:
    """Allocate and return one thread's random splitter. Its arrays are sized for the largest node,
    since pages that are never touched cost nothing."""
    n_rows, n_features = table.n_rows, table.n_features
    floats = aligned_empty(
        5 * FEATURES_AT_ONCE + min(n_rows * FEATURES_AT_ONCE, TILE_VALUES), table.values.dtype
    )
    return RandomSplitter(
        stats=aligned_empty(n_rows * len(WIDE), np.int64),
        features=np.zeros(FEATURES_AT_ONCE, np.int64),
        sums=aligned_zeros(FEATURES_AT_ONCE * len(WIDE)),
        on_left=aligned_zeros(FEATURES_AT_ONCE * len(ONE_CLASS)),
        by_run=aligned_empty(n_classes * FEATURES_AT_ONCE, np.int64),
        positions=np.zeros(n_features + SIMD_LANES, np.int64),
        sides=np.empty(2 * N_GROUPS * n_rows, np.uint8),
        shuffled_low=np.empty(FEATURES_AT_ONCE),
        shuffled_high=np.empty(FEATURES_AT_ONCE),
        n_rows=n_rows,
        is_far=table.values.nbytes > 2**20,
        floats=floats.view(np.uint8),
        address=floats.ctypes.data,
    )


def by_rows(matrix: DenseMatrix) -> DenseMatrix:
    """Return the matrix, or a copy of it, laid out row by row for the random splitter.

    A matrix of fewer than SIMD_LANES columns is padded at its end, so that a whole vector can be
    read from the start of any row.
    """
    if matrix.shape[1] >= SIMD_LANES:
        return np.ascontiguousarray(matrix)
    copy = np.zeros(matrix.size + SIMD_LANES, matrix.dtype)[: matrix.size].reshape(matrix.shape)
    copy[:] = matrix
    return copy


@inlined
def lane_values_of(
    table: TableView, random_splitter: RandomSplitter, float_type: type[np.floating]
) -> LaneValues:
    """Return pointers to the table's values and the splitter's scratch, as floats of `float_type`,
    which must be the table's own type."""
    scratch = pointer_to(random_splitter.address, float_type)
    return LaneValues(
        low=scratch,
        high=at(scratch, FEATURES_AT_ONCE),
        missing=at(scratch, 2 * FEATURES_AT_ONCE),
        thresholds=at(scratch, 3 * FEATURES_AT_ONCE),
        stand_ins=at(scratch, 4 * FEATURES_AT_ONCE),
        tile=at(scratch, 5 * FEATURES_AT_ONCE),
        data=pointer_to(table.matrix.address, float_type),
        stride=table.n_features,
    )
