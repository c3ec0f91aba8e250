"""The tasks that move a range of rows to the two sides of a split, keeping the order of each.

Each task first partitions its own part into a staging buffer, whose right side it fills from the
back. When all have counted their left rows, each copies its two sides to where they belong:

    rows      a b c | d e f      a, d and e go left
    staged    a c b | d e f
    rows      a d e b c f
"""

from typing import NamedTuple

from gpuforest.backends.cpu.boost.tables import column_bytes
from gpuforest.backends.cpu.boost.workspace import Workspace, part_of
from gpuforest.backends.cpu.split.partition import put_back, stage_rows
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import inlined, stage


class _SideReader(NamedTuple):
    """What tells the sides of some rows."""

    rows: Pointer[int]
    column: Pointer[int]  # A byte for each training row.
    sides: Pointer[int]  # By that byte: 1 for left, and else 0.


@inlined
def _side_of(reader: _SideReader, i: int) -> int:
    """Return 1 if the i-th row goes left, and else 0."""
    return as_int(reader.sides[reader.column[reader.rows[i]]])


@stage
def stage_task(work: Workspace, task: int, n_tasks: int) -> None:
    """Partition a part of the moved rows into the staging buffer, and count those that go left."""
    state, order = work.state[0], work.order
    start, stop = part_of(state.moved.start, state.moved.stop, task, n_tasks)
    rows, column = at(order.rows, start), at(column_bytes(work.table)(work.table), state.column)
    reader = _SideReader(rows, work.leaves.few if state.column < 0 else column, order.sides)
    order.n_left[task] = stage_rows(_side_of, reader, stop - start, rows, at(order.staged, start))


@inlined
def count_left(work: Workspace, n_tasks: int) -> int:
    """Return how many rows the first `n_tasks` have sent left."""
    n_left = 0
    for task in range(n_tasks):
        n_left += work.order.n_left[task]
    return n_left


@stage
def put_back_task(work: Workspace, task: int, n_tasks: int) -> None:
    """Copy a part of the moved rows from the staging buffer to their sides."""
    moved, (rows, staged, _, n_left) = work.state[0].moved, work.order
    start, stop = part_of(moved.start, moved.stop, task, n_tasks)
    before = count_left(work, task)
    left, right = (
        at(rows, moved.start + before),
        at(rows, start + count_left(work, n_tasks) - before),
    )
    put_back(at(staged, start), stop - start, n_left[task], left, right)
