"""Moving the split finder's rows to their children, and writing a node's value to its rows.

CUDA twin: kernels/finder/moves.cu. A move keeps the order of each side. It goes through a staging
buffer, which the right side fills from the back:

    rows      a b c d e f      a, d and e go left
    staged    a d e f c b
    rows      a d e b c f
"""

from typing import NamedTuple

from gpuforest.backends.cpu.finder.view import WHOLE, PartitionRange, PartitionView, range_at
from gpuforest.backends.cpu.split.categories import mask_sends_left
from gpuforest.backends.cpu.split.partition import Cursor, move_rows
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


@inner
def _put_back(
    rows: Pointer[int],
    staged: Pointer[int],
    row_range: PartitionRange,
    n_left: int,
    left: int,
    right: int,
) -> None:
    """Copy a range of row numbers from `staged` back to `rows`, in their first order on each side.

    In `staged`, the range has the `n_left` rows that go left at its front, and the others reversed
    at its back. The former are copied to the offset `left`, and the latter to the offset `right`.
    """
    for i in range(n_left):
        rows[left + i] = staged[row_range.start + i]
    for i in range(row_range.stop - row_range.start - n_left):
        rows[right + i] = staged[row_range.stop - 1 - i]


@inlined
def _read_bit(sides: int, _: int) -> tuple[bool, int]:
    """Return whether the next row goes left, from the lowest bit of `sides`, and the other bits."""
    return sides & 1 != 0, sides >> 1


@inner
def _stage(
    view: PartitionView, node: PartitionNode, row_range: PartitionRange, staged: Pointer[int]
) -> int:
    """Copy a range of a node's rows to the same range of `staged`, and return how many go left.

    Those that go left are written from the front, and the others from the back. The sides of 64
    rows are found first, so that no store waits for a bin to come from memory.
    """
    column, stride = at(view.bins, node.feature * view.feature_stride), view.row_stride
    route, cursor = route_of(view, node), Cursor(row_range.start, row_range.stop - 1, -1)
    for first in range(row_range.start, row_range.stop, 64):
        rows, n, sides = at(view.rows, first), min(64, row_range.stop - first), 0
        for i in range(n):
            prefetch(column, rows[i + AHEAD] * stride)
            sides |= goes_left(route, column[rows[i] * stride]) << i
        cursor, _ = move_rows(_read_bit, sides, n, rows, staged, cursor, None, None)
    return cursor.left - row_range.start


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
        own = n_left[row_range.partial_index] if joins else _stage(view, node, row_range, staged)
        if is_whole or joins:
            before *= row_range.start != node.start  # The node's earlier rows that go left.
            left, right = node.start + before, row_range.start + node.split.count - before
            _put_back(view.rows, staged, row_range, own, left, right)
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
