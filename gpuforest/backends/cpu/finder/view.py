"""The split finder's rows as compiled code reads them, and their division among threads."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.split.statistics import BY_COUNT, BY_ROW, IndexedRows, Scale, Weights
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.constants import FROM_PARENT, FROM_ROWS
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.records import PartitionNode, ScaleRecord, dtype_of

WHOLE = -1  # The `partial_index` of a range that covers its whole node.
EVERY_NODE, UNSCALED_NODES, HISTOGRAMS = range(
    3
)  # The kinds of work that `divide_into_tasks` divides.
_SEARCH_ROWS = 600  # Searching a node's histograms costs as much as adding so many rows to them.


class PartitionView(NamedTuple):
    """A table's bins, the targets and weights by row number, and the rows in the order of nodes.

    A row's bin of a feature is `bins[row * row_stride + feature * feature_stride]`.
    """

    bins: Pointer[int]
    row_stride: int
    feature_stride: int
    missing_bin: int
    y: Pointer[float]
    weights: Pointer[float]
    is_weighted: bool
    rows: Pointer[int]  # The row numbers, node after node. A node's start and stop index this.
    is_listed: bool  # If not, `rows` is unused, and stands for 0, 1, 2 and so on.
    l2: float


class PartitionRange(NamedTuple):
    """A range of one node's rows, which one thread works on."""

    node: int  # The node's index in the batch.
    start: int
    stop: int
    partial_index: int  # Its index among the ranges that cover only some of a node, or else WHOLE.


PARTITION_RANGE = dtype_of(PartitionRange)
ALL_WHOLE = np.empty(0, PARTITION_RANGE)  # Stands for one whole range for each node of the batch.


@inlined
def range_at(nodes: Records, ranges: Records, i: int) -> PartitionRange:
    """Return range i of `ranges`, or if there are none, the range of all the rows of node i."""
    if len(ranges):
        return PartitionRange(
            ranges[i].node, ranges[i].start, ranges[i].stop, ranges[i].partial_index
        )
    return PartitionRange(i, as_int(nodes[i].start), as_int(nodes[i].stop), WHOLE)


@inlined
def scale_of(of: ScaleRecord) -> Scale:
    """Return a scale record as a tuple, so that loops need not read it from memory repeatedly."""
    return Scale(of.centre, of.unit, of.weight_scale, of.sum_scale, of.square_scale)


@inlined
def _weights_of(view: PartitionView) -> Weights:
    """Return the rows' sample weights, marked as unused if the view has none."""
    return Weights(BY_ROW if view.is_weighted else BY_COUNT, view.weights)


@inlined
def rows_of(
    criterion: Token, view: PartitionView, node: PartitionNode, start: int, stop: int
) -> IndexedRows:
    """Return a view of a node's rows, those in `view.rows` from offset `start` up to `stop`.

    It has their targets and weights, and the node's fixed-point scale in which to sum them.
    """
    weights, scale, n = _weights_of(view), scale_of(node.scale), as_int(stop - start)
    return IndexedRows(
        view.rows, view.is_listed, as_int(start), n, view.y, weights, scale, criterion
    )


@inlined
def rows_by_number(criterion: Token, view: PartitionView, node: PartitionNode) -> IndexedRows:
    """Return a view of all rows' targets and weights, under the node's fixed-point scale.

    It is indexed by a row's number in the table, and not by its offset in the node.
    """
    weights, scale = _weights_of(view), scale_of(node.scale)
    return IndexedRows(view.rows, False, 0, 0, view.y, weights, scale, criterion)


@inlined
def row_at(view: PartitionView, offset: int) -> int:
    """Return the table's row number at an offset in `view.rows`, which lists rows node by node."""
    return as_int(view.rows[offset]) if view.is_listed else offset


@inlined
def _cost_of(node: PartitionNode, work: int) -> tuple[int, int]:
    """Return how many of a node's rows some work reads, and its other cost, also counted in rows.

    Both are 0 for a node that the work skips. `work` is a pass over EVERY_NODE, one over the
    UNSCALED_NODES, or a search of HISTOGRAMS.
    """
    size = as_int(node.stop - node.start)
    if work == HISTOGRAMS and node.source != FROM_PARENT:  # Else it counts with its sibling.
        overhead = min(_SEARCH_ROWS, 4 * size) + _SEARCH_ROWS * (node.sibling >= 0)
        return size * (node.source == FROM_ROWS), overhead
    return size * (work == EVERY_NODE or (work == UNSCALED_NODES and node.needs_scale != 0)), 0


@compiled
def divide_into_tasks(
    nodes: Records, work: int, least: int, ranges: Records, firsts: Integers
) -> int:
    """Divide the work on a batch into tasks of about equal cost, and return the number of tasks.

    Task t is the ranges `ranges[firsts[t] : firsts[t + 1]]`, which this writes in the order of the
    nodes. There are at most `len(firsts) - 1` tasks, and few enough that each costs about `least`
    rows or more. Only a node at the border of two tasks is divided. With two threads:

        nodes    |--- 0 ---|------------ 1 ------------|-- 2 --|
        ranges   |  WHOLE  |  partial 0  |  partial 1  | WHOLE |
        tasks    |---------- 0 ----------|--------- 1 ---------|
    """
    total = 0
    for index in range(len(nodes)):
        n_rows, overhead = _cost_of(nodes[index], work)
        total += n_rows + overhead
    n_tasks = max(1, min(len(firsts) - 1, total // least))
    n = n_partials = task = spent = firsts[0] = 0
    for index in range(len(nodes)):
        n_rows, overhead = _cost_of(nodes[index], work)
        done = 0
        while done < n_rows + overhead:
            budget = total * (task + 1) // n_tasks - spent
            is_divided = task + 1 < n_tasks and budget + least // 8 < n_rows - done
            if task + 1 < n_tasks and n > firsts[task] and budget <= least // 8 * is_divided:
                task += 1
                firsts[task] = n
                continue
            row_range, size = ranges[n], max(budget, 1) if is_divided else n_rows - done
            row_range.node, row_range.start = index, nodes[index].start + done
            row_range.stop, row_range.partial_index = (
                row_range.start + size,
                WHOLE if size == n_rows else n_partials,
            )
            n, n_partials = n + 1, n_partials + (size < n_rows)
            spent, done = (
                spent + size + overhead * (not is_divided),
                done + size + overhead * (not is_divided),
            )
    firsts[task + 1] = n
    return task + 1
