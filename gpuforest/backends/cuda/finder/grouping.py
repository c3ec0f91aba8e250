"""Checking the split finder's targets and weights, and sorting its rows by node and class.

The kernels are in kernels/finder/grouping.cu. They write to a *report*: the counters that REPORT
names, which say whether a value was bad and how many rows were kept.
"""

import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import REPORT, TILE, bin_stride, blocks
from gpuforest.backends.cuda.runtime.structs import (
    DeviceMatrix,
    DevicePartitionRows,
    GroupingVectors,
)
from gpuforest.backends.protocol import Grouping, Table, UnsoundValuesError
from gpuforest.core.arrays import Array, Integers
from gpuforest.core.constants import LEAST_WEIGHT, MAX_MAGNITUDE, MAX_NODES

_FEW_NODES = 1024  # The sizes of so many nodes come back with the report, which saves a wait.
_NO_COLUMN = DeviceMatrix(None, 0, 0, 0, 0, 1, is_double=0)


def group_rows(gpu: Gpu, table: Table, grouping: Grouping) -> tuple[DevicePartitionRows, Integers]:
    """Return the chosen rows on the GPU, sorted by node and class, and the size of each node.

    Where y or the weights are copied, only the chosen rows' values are. Raise UnsoundValuesError if
    a value is bad.
    """
    y, y_copy = _column(gpu, grouping.y, grouping.is_persistent)
    weights, weights_copy = _column(gpu, grouping.weights, grouping.is_persistent)
    listed = grouping.rows
    is_mask = listed is not None and listed.dtype == bool
    given = GroupingVectors(
        y,
        weights,
        indices=None if is_mask else _vector(gpu, listed, np.int64),
        mask=_vector(gpu, listed, np.uint8) if is_mask else None,
        nodes=_vector(gpu, grouping.nodes, np.int64),
        n_listed=y.n_rows if listed is None else len(listed),
        n_classes=grouping.n_classes,
        drops_weightless=int(grouping.drops_weightless),
        least_y=grouping.least_y,
        max_magnitude=MAX_MAGNITUDE,
        least_weight=LEAST_WEIGHT if grouping.drops_weightless else 0.0,
        y_copy=y_copy,
        weights_copy=weights_copy,
    )
    rows: Buffer | None
    if grouping.nodes is not None or grouping.n_classes:
        rows, sizes = _sort(gpu, given)
    else:
        is_listed = grouping.is_persistent or listed is not None or grouping.drops_weightless
        rows = gpu.empty(given.n_listed, np.uint32) if is_listed else None
        report = gpu.zeros(len(REPORT), np.int64)
        gpu.launch("list_rows", blocks(given.n_listed, TILE), given, report, None, rows)
        sizes = np.array([_read(gpu, report)[0]["N_KEPT"]])
    own_y = y.data if y_copy is None else y_copy
    assert own_y is not None
    own_weights = weights.data if weights_copy is None else weights_copy
    shape = table.n_rows, table.n_features, 0 if table.wide else bin_stride(table.n_features)
    return DevicePartitionRows(table.bins, *shape, own_y, own_weights, rows, grouping.l2), sizes


def _column(
    gpu: Gpu, vector: Array | None, is_persistent: bool
) -> tuple[DeviceMatrix, Buffer | None]:
    """Return a vector as a one-column matrix on the GPU, and a buffer for a float64 copy, or None.

    A copy is needed unless the vector is contiguous float64 that the searches can keep reading.
    With `is_persistent`, they outlive the call, and so cannot use the caller's memory.
    """
    if vector is None:
        return _NO_COLUMN, None
    if isinstance(vector, np.ndarray):
        data = gpu.upload(vector.astype(np.float64, copy=False))
        return DeviceMatrix(data, 0, 1, 0, len(vector), 1, is_double=1), None
    if vector.dtype not in (np.float32, np.float64):
        vector, is_persistent = driver.astype(vector, np.float64), False
    (data, offset, (stride,)), is_double = gpu.view(vector), vector.dtype == np.float64
    copy = (
        gpu.empty(len(vector), np.float64)
        if is_persistent or stride != 1 or not is_double
        else None
    )
    return DeviceMatrix(data, offset, stride, 0, len(vector), 1, int(is_double)), copy


def _vector(gpu: Gpu, vector: Array | None, dtype: type) -> Buffer | None:
    """Return a host or GPU vector as a GPU buffer of this dtype, or None for None."""
    if vector is None:
        return None
    if isinstance(vector, np.ndarray):
        return gpu.upload(vector.astype(dtype, copy=False))
    return gpu.view(driver.astype(vector, dtype))[0]


def _read(gpu: Gpu, report: Buffer) -> tuple[dict[str, int], Integers]:
    """Download a report, and return its counters by name and the words that follow them.

    A report is the buffer in which kernels note what they found in the targets, weights and node
    numbers. Raise UnsoundValuesError if it tells of a bad value, or of weights that are all too
    small.
    """
    words = gpu.download(report)
    found = dict(zip(REPORT, words.tolist(), strict=False))
    if found["IS_UNSOUND"] or (found["N_KEPT"] and not found["HAS_HEAVY"]):
        raise UnsoundValuesError
    return found, words[len(REPORT) :]


def _sort(gpu: Gpu, given: GroupingVectors) -> tuple[Buffer, Integers]:
    """Return the row numbers sorted by node and class, dropped rows last, and each node's size."""
    n, n_classes = given.n_listed, max(1, given.n_classes)
    n_first = 1 if given.nodes is None else _FEW_NODES
    keys, report = gpu.empty(n, np.uint64), gpu.zeros(len(REPORT) + n_first, np.int64)
    gpu.launch("list_rows", blocks(n, TILE), given, report, keys, None)
    if (nodes := given.nodes) is not None:
        gpu.launch("top_node", blocks(len(nodes), TILE), nodes, len(nodes), report)
    keys = gpu.sort(keys)
    rows = gpu.empty(n, np.uint32)

    def read_keys(stops: Buffer) -> None:
        """Write the sorted keys' rows to `rows`, and where each node's rows end to `stops`."""
        grid = blocks(max(n, len(stops)))
        gpu.launch("read_keys", grid, keys, n, n_classes, rows, stops, len(stops))

    read_keys(report[len(REPORT) :])
    found, stops = _read(gpu, report)
    n_nodes = 1 if nodes is None else found["N_GIVEN_NODES"]
    if n_nodes > MAX_NODES // n_classes:  # Such a node number is in a row that was not chosen.
        raise UnsoundValuesError
    if n_nodes > n_first:
        read_keys(more := gpu.empty(n_nodes, np.int64))
        stops = gpu.download(more)
    return rows, np.diff(stops[:n_nodes], prepend=0)
