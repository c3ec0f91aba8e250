"""Moving the split finder's rows, and telling each its node. Twin: kernels/held_moves.cu."""

import numpy as np

from gpuforest.backends.cpu.held_view import WHOLE, HeldView, Piece
from gpuforest.core.arrays import Integers, Records, Rows
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers, prefetch
from gpuforest.core.jit import compiled, inlined, inner

AHEAD = 48  # Places between a prefetch and its use. The held rows have so many to spare.


@inlined
def goes_left(held: HeldView, last_left: int, missing_left: int, bin: int) -> int:
    """With no jump: if missing values go left, their bin wraps round to zero."""
    shift = as_int(missing_left == 1)
    return as_int((as_int(bin) + shift) & held.missing_bin <= as_int(last_left) + shift)


@inner
def _put_back(
    rows: Pointer[int], staged: Pointer[int], piece: Piece, n_left: int, left: int, right: int
) -> None:
    start, stop = piece.start, piece.stop
    for i in range(n_left):
        rows[left + i] = staged[start + i]
    for i in range(stop - start - n_left):
        rows[right + i] = staged[stop - 1 - i]


@compiled
def stage_pieces(
    held: HeldView, nodes: Records, pieces: Records, room: Rows, n_left: Integers
) -> None:
    """Write each piece's rows to its places in `room`: those going left from the front, and the
    others from the back. A whole node's then return at once."""
    held, staged = pointers(held), pointers(room)
    for index in range(len(pieces)):
        piece, node = pieces[index], nodes[pieces[index].node]
        column, front = at(held.bins, node.feature * held.feature_stride), piece.start
        last_left, missing_left, back = node.cut.bin, node.cut.missing_left, piece.stop - 1
        for place in range(piece.start, piece.stop):
            prefetch(column, held.rows[place + AHEAD] * held.row_stride)
            row = staged[front] = staged[back] = held.rows[place]
            step = goes_left(held, last_left, missing_left, column[row * held.row_stride])
            front, back = front + step, back + step - 1
        n_left[index] = front - piece.start
        if piece.part == WHOLE:
            _put_back(held.rows, staged, piece, n_left[index], piece.start, front)


@compiled
def return_parts(rows: Rows, nodes: Records, pieces: Records, room: Rows, n_left: Integers) -> None:
    """Bring back the staged rows of the pieces that are parts."""
    before = 0  # The node's rows in earlier pieces that go left.
    for index in range(len(pieces)):
        piece, node = pieces[index], nodes[pieces[index].node]
        before = 0 if piece.start == node.start else before + n_left[index - 1]
        if piece.part != WHOLE:
            left, right = node.start + before, piece.start + node.cut.count - before
            _put_back(pointers(rows), pointers(room), piece, n_left[index], left, right)


@compiled
def spread_words(rows: Rows, pieces: Records, values: Integers, out: Integers) -> None:
    width = values.shape[1]
    for piece in pieces:
        for k in range(width):
            value, column = values[piece.node, k], at(pointers(out), k)
            for place in range(piece.start, piece.stop):
                column[np.int64(pointers(rows)[place]) * width] = value
