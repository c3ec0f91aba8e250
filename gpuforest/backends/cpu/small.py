"""Searching a small node exactly, on the codes of ranks.py. CUDA twin: kernels/exact.cuh."""

from gpuforest.backends.cpu import candidates, tally
from gpuforest.backends.cpu.classes import Codes
from gpuforest.backends.cpu.criteria import by_target
from gpuforest.backends.cpu.histogram import clear
from gpuforest.backends.cpu.monotonic import improve_within
from gpuforest.backends.cpu.ranks import TINY_NODE, recode
from gpuforest.backends.cpu.simd import accumulator, add_to, load, store
from gpuforest.backends.cpu.split import NO_CHOICE, NO_GAIN, Choice, improve
from gpuforest.backends.cpu.statistics import RowSet, Stat, stat_of
from gpuforest.backends.cpu.workspace import Growth, Node, Workspace
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at, if_present
from gpuforest.core.jit import inlined, inner

SCORE_AT = 512  # Features' candidates are scored together, but while they are in the cache.
assert SCORE_AT + 2 * N_BINS < candidates.MAX_CANDIDATES


@inlined
def note_stats(growth: Growth, _: Workspace, rows: RowSet, stats: Pointer[int]) -> Stat:
    """Note each row's statistic, and return their total."""
    total = accumulator(growth.kind)
    for i in range(rows.n):
        stat = stat_of(growth.kind, rows, i)
        store(stats, i, stat)
        add_to(total, 0, stat)
    return load(growth.kind, total, 0)


@inlined
def _open_classes(growth: Growth, work: Workspace, rows: RowSet, _: Pointer[int]) -> Stat:
    return tally.open_classes(growth.scorer.criterion, work.classes, rows)


@inlined
def _list_sums(
    growth: Growth, work: Workspace, by_id: Codes, ids: Pointer[int], tag: int, n: int
) -> int:
    kind, hist, occupied = growth.kind, work.subtree.hist, 0
    for i in range(by_id.n_rows):
        code = as_int(by_id.codes[ids[i]])
        add_to(hist, code, load(kind, work.subtree.stats, i))
        occupied |= 1 << (code & 63)
    if by_id.width <= TINY_NODE and occupied > 0:  # Without this, fits take 1.4 times as long.
        return candidates.drain_bins(kind, hist, occupied, tag, work.candidates, n)
    n = candidates.list_bins(kind, hist, by_id.width, tag, work.candidates, n)
    clear(hist, by_id.width * len(kind))
    store(hist, MISSING_BIN, kind)
    return n


@inlined
def _list_classes(
    growth: Growth, work: Workspace, by_id: Codes, ids: Pointer[int], tag: int, n: int
) -> int:
    by_row = Codes(work.subtree.keys, by_id.n_rows, by_id.width)
    for i in range(by_id.n_rows):
        by_row.codes[i] = by_id.codes[ids[i]]
    stop = tally.list_codes(growth.scorer.criterion, work.classes, by_row, tag, work.candidates, n)
    return n if stop == n + 1 else stop  # One code and no missing values make no cut.


_open = by_target(sums=note_stats, classes=_open_classes)
_list = by_target(sums=_list_sums, classes=_list_classes)


@inlined
def _list_feature(
    growth: Growth, work: Workspace, node: Node, ids: Pointer[int], position: int, n: int
) -> int:
    feature, start, n_rows = node.order[position], node.start, node.rows.n
    coding = work.subtree.codings[feature]
    if start < coding.constant_until:
        return n
    if start >= coding.tiny_until and (n_rows <= TINY_NODE or start >= coding.coded_until):
        recode(growth.table, work.subtree, node.rows, ids, start, feature)
    width = TINY_NODE if start < coding.tiny_until else coding.width
    by_id = Codes(at(work.subtree.codes, coding.slot * work.subtree.stride), n_rows, width)
    tag = position * candidates.TAG_POSITION
    stop = _list(growth.scorer.criterion)(growth, work, by_id, ids, tag, n)
    if stop == n:
        coding.constant_until = start + n_rows
    return stop


@inner
def search_small(growth: Growth, work: Workspace, node: Node, ids: Pointer[int]) -> Choice:
    """The best cut on the drawn features; failing that, on the next feature that has one."""
    total = _open(growth.scorer.criterion)(growth, work, node.rows, work.subtree.stats)
    n_drawn = 1 if node.rows.n == 2 else growth.max_features  # All cuts of two rows tie.
    best, n, better = NO_CHOICE, 0, if_present(node.bounded, improve_within, improve)
    scorer = if_present(node.bounded, node.bounded, growth.scorer)
    for position in range(growth.table.n_features):
        n = _list_feature(growth, work, node, ids, position, n)
        may_end = position + 1 >= n_drawn
        if n >= SCORE_AT or (may_end and n):
            best, n = better(best, scorer, node.rows.scale, total, work.candidates, n), 0
        if may_end and best.gain != NO_GAIN:
            break
    return best
