"""Listing a sparse feature's candidates without a pass over its zeros.

Members are moved one by one to the *near* side. For those below zero that is the left side, and
for those above, which are swept downwards, the right. What stays on the far side holds the zeros.
"""

from collections.abc import Callable

from gpuforest.backends.cpu.candidates import TAG_BIN, TAG_MISSING_LEFT
from gpuforest.backends.cpu.classes import Purity, move_row
from gpuforest.backends.cpu.criteria import by_target
from gpuforest.backends.cpu.simd import minus, store_words
from gpuforest.backends.cpu.sparse_cells import index_of
from gpuforest.backends.cpu.sparse_codes import NO_ZEROS, Coding
from gpuforest.backends.cpu.statistics import RowSet, Stat, stat_of, steps_of, weight_of
from gpuforest.backends.cpu.workspace import Growth, Workspace
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import as_int
from gpuforest.core.jit import inlined

Step = Callable[[Token], Callable[..., tuple[int, ...]]]  # It gives a Stat, or a Purity.


@inlined
def _no_sums(growth: Growth, _: Workspace) -> Stat:
    return growth.kind


@inlined
def _no_classes(_: Growth, work: Workspace) -> Purity:
    return Purity(0, 0, 0, work.classes.totals[0].purity)


@inlined
def _move_sums(growth: Growth, work: Workspace, rows: RowSet, j: int, near: Stat) -> Stat:
    own: Stat = stat_of(growth.kind, rows, index_of(work.sparse.members[j]))  # type: ignore[assignment]
    return minus(near, minus(growth.kind, own))


@inlined
def _move_class(growth: Growth, work: Workspace, rows: RowSet, j: int, near: Purity) -> Purity:
    entry, classes = rows.entries[index_of(work.sparse.members[j])], work.classes
    run, own = classes.runs[as_int(entry.y)], steps_of(weight_of(rows.weights, entry), rows.scale)
    return move_row(growth.scorer.criterion, run, own, classes.totals[0].shift, near)


@inlined
def _far_sums(total: Stat, near: Stat) -> Stat:
    return minus(total, near)


@inlined
def _far_classes(total: Purity, near: Purity) -> Purity:
    return Purity(total.n_rows - near.n_rows, near.right, total.weight - near.weight, near.left)


@inlined
def _leave_sums(work: Workspace, rows: RowSet, start: int, stop: int) -> None:
    pass


@inlined
def _restore_classes(work: Workspace, rows: RowSet, start: int, stop: int) -> None:
    for j in range(start, stop):
        work.classes.runs[as_int(rows.entries[index_of(work.sparse.members[j])].y)].moved = 0


_nothing: Step = by_target(sums=_no_sums, classes=_no_classes)
_move: Step = by_target(sums=_move_sums, classes=_move_class)  # type: ignore[arg-type]
far_side: Step = by_target(sums=_far_sums, classes=_far_classes)  # type: ignore[arg-type]
_move_back = by_target(sums=_leave_sums, classes=_restore_classes)


@inlined
def _sweep_up(
    growth: Growth, work: Workspace, rows: RowSet, coding: Coding, tag: int, n: int
) -> int:
    by, codes, out = growth.scorer.criterion, work.sparse.codes, work.candidates
    near, j = _nothing(by)(growth, work), 0
    stop = coding.n_members if tag & TAG_MISSING_LEFT else coding.n_present
    for missing in range(coding.n_present, stop):
        near = _move(by)(growth, work, rows, missing, near)
    while codes[j] < coding.zero:
        near = _move(by)(growth, work, rows, j, near)
        store_words(out.stats, n, near)
        out.tags[n] = tag + codes[j] * TAG_BIN
        n, j = n + (codes[j] != codes[j + 1]), j + 1
    _move_back(by)(work, rows, 0, j)
    _move_back(by)(work, rows, coding.n_present, stop)
    return n


@inlined
def _sweep_down(
    growth: Growth, work: Workspace, rows: RowSet, total: Stat, coding: Coding, tag: int, n: int
) -> int:
    by, codes, out = growth.scorer.criterion, work.sparse.codes, work.candidates
    near, j, last = _nothing(by)(growth, work), coding.n_present, -1
    stop = coding.n_present if tag & TAG_MISSING_LEFT else coding.n_members
    for missing in range(coding.n_present, stop):
        near = _move(by)(growth, work, rows, missing, near)
    while True:  # The members from j on have been moved.
        code = max(as_int(codes[j - 1]), coding.zero) if j else coding.zero
        store_words(out.stats, n, far_side(by)(total, near))
        out.tags[n] = tag + code * TAG_BIN
        n, last = n + ((code != last) & (j < stop)), code
        if code == coding.zero:
            break
        j -= 1
        near = _move(by)(growth, work, rows, j, near)
    _move_back(by)(work, rows, j, stop)
    return n


@inlined
def sweep(
    growth: Growth, work: Workspace, rows: RowSet, total: Stat, coding: Coding, tag: int, n: int
) -> int:
    """Add a candidate after each code. The tag tells the side of missing values."""
    if work.sparse.codes[0] < coding.zero:
        n = _sweep_up(growth, work, rows, coding, tag, n)
    if coding.zero != NO_ZEROS:
        n = _sweep_down(growth, work, rows, total, coding, tag, n)
    return n
