"""Moving the split finder's rows to their children, and writing a node's value to its rows.

CUDA twin: kernels/finder/moves.cu. A move keeps the order of each side, and goes through a staging
buffer: see `stage_rows`.
"""

from typing import NamedTuple

from gpuforest.backends.cpu.finder.view import WHOLE, PartitionView, range_at
from gpuforest.backends.cpu.split.categories import mask_sends_left
from gpuforest.backends.cpu.split.partition import put_back, stage_rows
from gpuforest.core.arrays import Integers, Records, Rows
from gpuforest.core.constants import CATEGORY_WORDS, MISSING_BIN
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers, prefetch
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import PartitionNode

AHEAD = 64  # How many rows ahead a bin is prefetched. The array of rows is padded by so many.


class Route(NamedTuple):
    """A node's split, in the form that sends bins to their sides."""

    is_categorical: bool
    mask: Pointer[int]  # Of a categorical split.
    missing_left: int  # 1 or 0.
    missing_bin: int  # All its bits are set.
    last_left: int  # Of a threshold: its last bin on the left, plus `missing_left`.


@inlined
def route_of(view: PartitionView, node: PartitionNode) -> Route:
    """Return what `goes_left` needs to know of a node's split."""
    mask, shift, bits = pointers(node.categories), as_int(node.split.missing_left == 1), 0
    for word in range(CATEGORY_WORDS):
        bits |= mask[word]
    last_left = (as_int(node.split.bin) + shift) & view.missing_bin
    return Route(bits != 0, mask, shift, view.missing_bin, last_left)


@inlined
def goes_left(route: Route, bin: int) -> int:
    """Return 1 if a bin goes left of a split, and else 0.

    No jump depends on the bin. If missing values go left of a threshold, all bins shift by one and
    theirs wraps round to zero. The low byte of a four-byte bin is enough to name a category.
    """
    if route.is_categorical:
        return as_int(mask_sends_left(route.mask, route.missing_left, as_int(bin) & MISSING_BIN))
    return as_int((as_int(bin) + route.missing_left) & route.missing_bin <= route.last_left)


class _SideReader(NamedTuple):
    """What tells the sides of some rows."""

    rows: Pointer[int]
    column: Pointer[int]  # The split feature's bin of row 0.
    stride: int  # From one row's bin to the next row's.
    route: Route


@inlined
def _side_of(reader: _SideReader, i: int) -> int:
    """Return 1 if the i-th row goes left, and else 0."""
    rows, column, stride, route = reader
    prefetch(column, rows[i + AHEAD] * stride)
    return goes_left(route, column[rows[i] * stride])


@inner
def _stage(
    view: PartitionView, node: PartitionNode, start: int, stop: int, staged: Pointer[int]
) -> int:
    """Partition a range of a node's rows into `staged`, and return how many go left."""
    column, rows = at(view.bins, node.feature * view.feature_stride), at(view.rows, start)
    reader = _SideReader(rows, column, view.row_stride, route_of(view, node))
    return stage_rows(_side_of, reader, stop - start, rows, at(staged, start))


@compiled
def move_ranges(
    view: PartitionView,
    nodes: Records,
    staging: Rows,
    n_left: Integers,
    ranges: Records,
    joins: bool,
) -> None:
    """Reorder each node's rows so that those left of its split come first.

    `ranges` are the ranges of the nodes' rows to work on, or empty for all. One that covers its
    whole node is moved at once. Any other is only partitioned into the buffer `staging`, with its
    count of left rows in `n_left`. A last call with `joins` set then copies those back.
    """
    view, staged, before = pointers(view), pointers(staging), 0
    for i in range(len(ranges) if len(ranges) else len(nodes)):
        row_range = range_at(nodes, ranges, i)
        node, is_whole = nodes[row_range.node], row_range.partial_index == WHOLE
        if is_whole and joins:
            continue
        start, stop = row_range.start, row_range.stop
        own = n_left[row_range.partial_index] if joins else _stage(view, node, start, stop, staged)
        if is_whole or joins:
            before *= start != node.start  # The node's earlier rows that go left.
            left, right = node.start + before, start + node.split.count - before
            put_back(
                at(staged, start), stop - start, own, at(view.rows, left), at(view.rows, right)
            )
            before += own
        else:
            n_left[row_range.partial_index] = own


@compiled
def spread_words(
    rows: Rows, nodes: Records, ranges: Records, values: Integers, out: Integers
) -> None:
    """Copy `values[node]` to `out[row]` for every row in these ranges of the nodes.

    Both arrays are two-dimensional, and hold any eight-byte values as int64 words.
    """
    width = values.shape[1]
    for i in range(len(ranges) if len(ranges) else len(nodes)):
        row_range = range_at(nodes, ranges, i)
        for k in range(width):
            value, column = values[row_range.node, k], at(pointers(out), k)
            for offset in range(row_range.start, row_range.stop):
                column[as_int(pointers(rows)[offset]) * width] = value
