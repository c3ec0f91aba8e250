"""Applying a split: moving a node's rows to its children, and writing the tree's internal node.
CUDA twins: kernels/grow/partition.cu and kernels/split/thresholds.cuh.

A node's rows are a range of one buffer, and partitioning copies them to the same range of another,
the left child's first. The search has already counted the left child's rows, so each side can be
written from its own start in one pass. For a split after bin 2, with 3 rows on the left:

    row          a  b  c  d  e
    bin          4  0  2  3  1
    goes left    .  x  x  .  x
    new index    3  0  1  4  2        result    b  c  e | a  d

Each side keeps its order, so rows that were sorted by class stay sorted.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from gpuforest.backends.cpu.simd import SIMD_LANES, partition_lanes
from gpuforest.backends.cpu.split.candidates import (
    TAG_BIN,
    TAG_MISSING_LEFT,
    TAG_POSITION,
    TAG_REBINNED,
)
from gpuforest.backends.cpu.split.scoring import Choice
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import Pointer, T, as_int, at, count_bits, pick
from gpuforest.core.jit import inlined
from gpuforest.core.records import InternalNode

SPARE_ENTRIES = 32  # After a buffer's last, so that loops can read ahead to prefetch.

Reader = TypeVar("Reader")


class Route(NamedTuple):
    """What is needed to send each row of a node to its side of a split."""

    feature: int
    bin: int  # The last bin, or local bin, that goes left.
    missing_left: int  # 1 if missing values go left, and else 0.
    is_rebinned: bool  # Whether the bins were made for this node, and are not the table's.
    n_left: int  # The number of distinct rows that go left.


class Boundary(NamedTuple):
    """A split's threshold, and whether any of the node's rows lacks the feature."""

    threshold: float
    has_missing: bool


class Cursor(NamedTuple):
    """Where the next row of each side is to be written."""

    left: int
    right: int


@inlined
def route_of(choice: Choice, order: Pointer[int]) -> Route:
    """Return the `Route` of a chosen split: its feature, its last bin on the left, the side of
    missing values, whether the bins are the node's own, and the number of rows on the left.

    All but the last are decoded from the integer `choice.tag`. That gives the feature as an index
    into `order`, the node's random order of features.
    """
    feature, bin = as_int(order[choice.tag // TAG_POSITION]), choice.tag // TAG_BIN % N_BINS
    missing_left = as_int(choice.tag & TAG_MISSING_LEFT != 0)
    return Route(feature, bin, missing_left, choice.tag & TAG_REBINNED != 0, choice.n_left)


@inlined
def write_internal_node(
    internal_node: InternalNode, route: Route, boundary: Boundary, n_rows: int
) -> None:
    """Write a split's threshold, feature and side for missing values into a tree's internal node.

    If none of the node's `n_rows` rows lacked the feature, missing values are sent to the child
    with more rows, or to the right on a tie.
    """
    missing_left = route.missing_left if boundary.has_missing else as_int(2 * route.n_left > n_rows)
    internal_node.threshold, internal_node.test = (
        boundary.threshold,
        2 * route.feature + missing_left,
    )


@inlined
def goes_left(route: Route, bin: int) -> bool:
    """Return whether a row in this bin goes left.

    If missing values go left, 1 is added to both bins. The missing bin then wraps round to zero,
    which spares a jump.
    """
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
    """Copy rows to their sides of a split in `to`, in order. If there are `ids`, each moves with
    its row, to `to_ids`. Return the cursor for any rows that follow, and the reader as the last row
    has left it.

    A cursor is the next index on the left, and the next on the right.

    `read_side(reader, i)` returns whether row i goes left, and the reader for the next row, which
    may thus gather facts on the way. From a cursor of (0, 3):

        rows        a    b    c    d    e           to    b  c  e | a  d
        goes left   no   yes  yes  no   yes
    """
    left, right = cursor
    for i in range(n_rows):
        is_left, reader = read_side(reader, i)
        index = pick(is_left, left, right)
        to[index] = rows[i]
        if ids is not None:
            to_ids[index] = ids[i]  # type: ignore[index]
        left, right = left + is_left, right + (not is_left)
    return Cursor(left, right), reader


@inlined
def stage_rows(
    side_of: Callable[[Reader, int], int],
    reader: Reader,
    n_rows: int,
    rows: Pointer[int],
    staged: Pointer[int],
) -> int:
    """Partition row numbers into a staging buffer, and return how many go left.

    `side_of(reader, i)` is 1 if the i-th row goes left, and else 0. How many do is not known
    beforehand, so the right side is filled from the back, and `put_back` restores its order:

        rows       a b c d e f      a, d and e go left
        staged     a d e f c b
        put back   a d e b c f
    """
    left, right, first = 0, n_rows, 0  # The gap between the sides is staged[left:right].
    # A whole vector is written at each end of the gap. Later ones overwrite what does not belong.
    while right - left >= 2 * SIMD_LANES:
        mask = 0
        for lane in range(SIMD_LANES - 1, -1, -1):
            mask = 2 * mask + side_of(reader, first + lane)
        partition_lanes(at(rows, first), mask, at(staged, left), at(staged, right - SIMD_LANES))
        n_left = count_bits(mask)
        left, right, first = left + n_left, right + n_left - SIMD_LANES, first + SIMD_LANES
    for i in range(first, n_rows):
        is_left = side_of(reader, i)
        staged[left] = staged[right - 1] = rows[i]
        left, right = left + is_left, right + is_left - 1
    return left


@inlined
def put_back(
    staged: Pointer[int], n_rows: int, n_left: int, left: Pointer[int], right: Pointer[int]
) -> None:
    """Copy the two sides that `stage_rows` has made to `left` and `right`, in their first order."""
    for i in range(n_left):
        left[i] = staged[i]
    for i in range(n_rows - n_left):
        right[i] = staged[n_rows - 1 - i]
