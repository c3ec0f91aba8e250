"""Searching a small node exactly, on the codes of cpu/split/ranks.py. CUDA twin:
kernels/splitters/histogram/small.cuh."""

from typing import NamedTuple

from gpuforest.backends.cpu.simd import accumulator, add_to, load, store
from gpuforest.backends.cpu.split import candidates, class_counts
from gpuforest.backends.cpu.split.classes import Codes
from gpuforest.backends.cpu.split.criteria import by_target
from gpuforest.backends.cpu.split.histogram import clear
from gpuforest.backends.cpu.split.node_search import better_split
from gpuforest.backends.cpu.split.ranks import TINY_NODE, enter, recode
from gpuforest.backends.cpu.split.scoring import NO_GAIN, Choice
from gpuforest.backends.cpu.split.statistics import RowSet, Stat, stat_of
from gpuforest.backends.cpu.split.workspace import Growth, Node, Workspace
from gpuforest.backends.cpu.splitters.histogram.scratch import HistogramSplitter
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import inlined

SCORE_AT = 512  # Features' candidates are scored together, but while they are in the cache.
assert SCORE_AT + 2 * N_BINS < candidates.MAX_CANDIDATES


class SmallNode(NamedTuple):
    """What the search of all features needs of a node."""

    ids: Pointer[int]  # Of its rows, in their subtree.
    total: Stat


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
def _open_classes(
    growth: Growth, work: Workspace[HistogramSplitter], rows: RowSet, _: Pointer[int]
) -> Stat:
    return class_counts.open_classes(growth.scorer.criterion, work.classes, rows)


@inlined
def _list_sums(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    by_id: Codes,
    ids: Pointer[int],
    tag: int,
    n: int,
) -> int:
    kind, hist, occupied = growth.kind, work.splitter.subtree.hist, 0
    for i in range(by_id.n_rows):
        code = as_int(by_id.codes[ids[i]])
        add_to(hist, code, load(kind, work.splitter.subtree.stats, i))
        occupied |= 1 << (code & 63)
    if by_id.width <= TINY_NODE and occupied > 0:  # Without this, fits take 1.4 times as long.
        return candidates.drain_bins(kind, hist, occupied, tag, work.candidates, n)
    n = candidates.list_bins(kind, hist, by_id.width, tag, work.candidates, n)
    clear(hist, by_id.width * len(kind))
    store(hist, MISSING_BIN, kind)
    return n


@inlined
def _list_classes(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    by_id: Codes,
    ids: Pointer[int],
    tag: int,
    n: int,
) -> int:
    by_row = Codes(work.splitter.subtree.keys, by_id.n_rows, by_id.width)
    for i in range(by_id.n_rows):
        by_row.codes[i] = by_id.codes[ids[i]]
    stop = class_counts.list_codes(
        growth.scorer.criterion, work.classes, by_row, tag, work.candidates, n
    )
    return n if stop == n + 1 else stop  # One code and no missing values make no cut.


_open = by_target(sums=note_stats, classes=_open_classes)
_list = by_target(sums=_list_sums, classes=_list_classes)


@inlined
def _list_feature(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    node: Node,
    ids: Pointer[int],
    position: int,
    n: int,
) -> int:
    feature, start, n_rows = node.order[position], node.start, node.rows.n
    coding = work.splitter.subtree.codings[feature]
    if start < coding.constant_until:
        return n
    if start >= coding.tiny_until and (n_rows <= TINY_NODE or start >= coding.coded_until):
        recode(growth.table, work.splitter.subtree, node.rows, ids, start, feature)
    width = TINY_NODE if start < coding.tiny_until else coding.width
    by_id = Codes(
        at(work.splitter.subtree.codes, coding.slot * work.splitter.subtree.stride), n_rows, width
    )
    tag = position * candidates.TAG_POSITION
    stop = _list(growth.scorer.criterion)(growth, work, by_id, ids, tag, n)
    if stop == n:
        coding.constant_until = start + n_rows
    return stop


@inlined
def open_node(growth: Growth, work: Workspace[HistogramSplitter], node: Node) -> SmallNode:
    """Prepare the search of a small node, and return its rows' ids and their total."""
    subtree = work.splitter.subtree
    ids = enter(growth.table, subtree, node.rows, node.start, node.depth)
    return SmallNode(ids, _open(growth.scorer.criterion)(growth, work, node.rows, subtree.stats))


@inlined
def search_batch(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    node: Node,
    opened: SmallNode,
    best: Choice,
    start: int,
    n_drawn: int,
) -> tuple[Choice, bool, int]:
    """Search drawn features until they have SCORE_AT candidates, or one further feature, for
    `search_features`."""
    position, stop, n = start, max(n_drawn, start + 1), 0
    while position < stop and n < SCORE_AT:
        n = _list_feature(growth, work, node, opened.ids, position, n)
        position += 1
    if n:
        best = better_split(best, growth, work, node, opened.total, n)
    return best, best.gain != NO_GAIN, position
