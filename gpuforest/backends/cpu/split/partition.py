"""Applying a split: moving a node's rows to its children, and writing the tree's internal node.
CUDA twins: kernels/grow/partition.cu and split/thresholds.cuh."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from gpuforest.backends.cpu.split.candidates import (
    TAG_BIN,
    TAG_MISSING_LEFT,
    TAG_POSITION,
    TAG_REBINNED,
)
from gpuforest.backends.cpu.split.scoring import Choice
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import Pointer, T, as_int, pick
from gpuforest.core.jit import inlined
from gpuforest.core.records import InternalNode

SPARE_ENTRIES = 32  # After a buffer's last, so that loops can read ahead to prefetch.

Reader = TypeVar("Reader")


class Route(NamedTuple):
    """Which rows go left: those up to a bin or code, and perhaps the missing."""

    feature: int
    bin: int
    missing_left: int
    is_rebinned: bool
    n_left: int


class Boundary(NamedTuple):
    """A split's threshold, and whether any of the node's rows lacks the feature."""

    threshold: float
    has_missing: bool


class Cursor(NamedTuple):
    """Where the next row of each side is to be written."""

    left: int
    right: int
    right_step: int  # 1, or -1 to fill the right side from the back while its size is unknown.


@inlined
def route_of(choice: Choice, order: Pointer[int]) -> Route:
    """Return the route of a chosen candidate. `order` lists the node's features as drawn."""
    feature, bin = as_int(order[choice.tag // TAG_POSITION]), choice.tag // TAG_BIN % N_BINS
    missing_left = as_int(choice.tag & TAG_MISSING_LEFT != 0)
    return Route(feature, bin, missing_left, choice.tag & TAG_REBINNED != 0, choice.n_left)


@inlined
def write_internal_node(
    internal_node: InternalNode, route: Route, boundary: Boundary, n_rows: int
) -> None:
    """Write a split into the tree. If training saw no missing value there, any that comes later
    follows most rows."""
    missing_left = route.missing_left if boundary.has_missing else as_int(2 * route.n_left > n_rows)
    internal_node.threshold, internal_node.test = (
        boundary.threshold,
        2 * route.feature + missing_left,
    )


@inlined
def goes_left(route: Route, bin: int) -> bool:
    """Return whether a bin goes left. If missing values do, their bin wraps round to zero, which
    spares a jump."""
    return (bin + route.missing_left) & 0xFF <= route.bin + route.missing_left


@inlined
def move_rows(
    read_side: Callable[[Reader, int], tuple[bool, Reader]],
    reader: Reader,
    n_rows: int,
    rows: Pointer[T],
    to: Pointer[T],
    cursor: Cursor,
    ids: Pointer[int] | None,
    to_ids: Pointer[int] | None,
) -> tuple[Cursor, Reader]:
    """Copy rows to their sides, in order. If there are `ids`, each moves with its row. Return the
    cursor for any rows that follow, and the reader as the last row has left it.

    `read_side(reader, i)` returns whether row i goes left, and the reader for the next row, which
    may thus gather facts on the way. From a cursor of (0, 3, 1):

        rows        a    b    c    d    e           to    b  c  e | a  d
        goes left   no   yes  yes  no   yes
    """
    left, right, right_step = cursor
    for i in range(n_rows):
        is_left, reader = read_side(reader, i)
        index = pick(is_left, left, right)
        to[index] = rows[i]
        if ids is not None:
            to_ids[index] = ids[i]  # type: ignore[index]
        left, right = left + is_left, right + right_step * (not is_left)
    return Cursor(left, right, right_step), reader
