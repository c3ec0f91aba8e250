"""Moving the split finder's rows, and telling each its node. Twin: kernels/finder/moves.cu."""

from gpuforest.backends.cpu.finder.view import WHOLE, PartitionView, Span, span_at
from gpuforest.backends.cpu.split.partition import Cursor, move_rows
from gpuforest.core.arrays import Integers, Records, Rows
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers, prefetch
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import PartitionNode

AHEAD = 64  # Places between a prefetch and its use. The held rows have so many to spare.


@inlined
def goes_left(held: PartitionView, last_left: int, missing_left: int, bin: int) -> int:
    """With no jump: if missing values go left, their bin wraps round to zero."""
    shift = as_int(missing_left == 1)
    return as_int((as_int(bin) + shift) & held.missing_bin <= as_int(last_left) + shift)


@inner
def _put_back(
    rows: Pointer[int], staged: Pointer[int], span: Span, n_left: int, left: int, right: int
) -> None:
    for i in range(n_left):
        rows[left + i] = staged[span.start + i]
    for i in range(span.stop - span.start - n_left):
        rows[right + i] = staged[span.stop - 1 - i]


@inlined
def _read_bit(sides: int, _: int) -> tuple[bool, int]:
    return sides & 1 != 0, sides >> 1


@inner
def _stage(held: PartitionView, node: PartitionNode, span: Span, staged: Pointer[int]) -> int:
    """Write the rows to their places in `staged`: those going left from the front, and the others
    from the back. Return how many go left.

    The sides of 64 rows are found first, so that no store waits for a bin to come from memory.
    """
    column, stride = at(held.bins, node.feature * held.feature_stride), held.row_stride
    last_left, missing_left = node.split.bin, node.split.missing_left
    cursor = Cursor(span.start, span.stop - 1, -1)
    for first in range(span.start, span.stop, 64):
        rows, n, sides = at(held.rows, first), min(64, span.stop - first), 0
        for i in range(n):
            prefetch(column, rows[i + AHEAD] * stride)
            sides |= goes_left(held, last_left, missing_left, column[rows[i] * stride]) << i
        cursor, _ = move_rows(_read_bit, sides, n, rows, staged, cursor, None, None)
    return cursor.left - span.start


@compiled
def move_pieces(
    held: PartitionView, nodes: Records, room: Rows, n_left: Integers, pieces: Records, joins: bool
) -> None:
    """Whole nodes are moved. Pieces that are parts are staged, with their count in `n_left`, and
    once all are, come back in a call that `joins`."""
    held, staged, before = pointers(held), pointers(room), 0
    for i in range(len(pieces) if len(pieces) else len(nodes)):
        span = span_at(nodes, pieces, i)
        node, is_whole = nodes[span.node], span.part == WHOLE
        if is_whole and joins:
            continue
        own = n_left[span.part] if joins else _stage(held, node, span, staged)
        if is_whole or joins:
            before *= span.start != node.start  # The node's earlier rows that go left.
            left, right = node.start + before, span.start + node.split.count - before
            _put_back(held.rows, staged, span, own, left, right)
            before += own
        else:
            n_left[span.part] = own


@compiled
def spread_words(
    rows: Rows, nodes: Records, pieces: Records, values: Integers, out: Integers
) -> None:
    width = values.shape[1]
    for i in range(len(pieces) if len(pieces) else len(nodes)):
        span = span_at(nodes, pieces, i)
        for k in range(width):
            value, column = values[span.node, k], at(pointers(out), k)
            for place in range(span.start, span.stop):
                column[as_int(pointers(rows)[place]) * width] = value
