"""The exact search of a small node. CUDA twin: kernels/splitters/histogram/small.cuh.

A small node has at most 255 distinct rows, so each distinct value of a feature can have a one-byte
*local bin* to itself. cpu/split/ranks.py supplies those: a value's rank, which is the number of
smaller values, or the table's bin where that is exact. A histogram over local bins then gives every
possible split, without a sort. Take six rows of weight 1, under squared error:

    value        3.5  0.2  9.0  0.2  7.1  3.5
    local bin    2    0    5    0    4    2
    target       2    1    9    1    8    3

    local bin                  0     1     2      3     4      5
    rows, sum of targets       2, 2  -     2, 5   -     1, 8   1, 9
    the same, up to this bin   2, 2        4, 7         5, 15  6, 24
    decrease of the error      27          60.75        30

Each occupied bin but the last gives a candidate. The one after bin 2 wins, and its threshold is
5.3, halfway between 3.5 and 7.1. The children go on using these local bins, which are still in
order, so values are not ranked again in every node.
"""

from typing import NamedTuple

from gpuforest.backends.cpu.simd import accumulator, add_to, load, store
from gpuforest.backends.cpu.split import candidates, class_counts
from gpuforest.backends.cpu.split.category_candidates import Categorical, is_categorical
from gpuforest.backends.cpu.split.classes import RowBins
from gpuforest.backends.cpu.split.criteria import by_target
from gpuforest.backends.cpu.split.histogram import clear
from gpuforest.backends.cpu.split.node_search import better_small_split
from gpuforest.backends.cpu.split.ranks import TINY_NODE, assign_local_bins, enter
from gpuforest.backends.cpu.split.scoring import NO_GAIN, Choice
from gpuforest.backends.cpu.split.statistics import RowSet, Stat, stat_of
from gpuforest.backends.cpu.split.workspace import Growth, Node, Workspace
from gpuforest.backends.cpu.splitters.histogram.categorical import list_small_node
from gpuforest.backends.cpu.splitters.histogram.scratch import HistogramSplitter
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import inlined

# The candidates of several features are scored together, once there are this many. That is few
# enough for them to be still in the processor's cache.
SCORE_AT = 512
assert SCORE_AT + 2 * N_BINS < candidates.MAX_CANDIDATES


class SmallNode(NamedTuple):
    """What is worked out once for a small node, and serves the search of all its features."""

    ids: Pointer[int]  # The id of each row, by which the node's subtree stores its local bins.
    total: Stat  # The statistic of all the rows.


@inlined
def note_stats(growth: Growth, _: Workspace, rows: RowSet, stats: Pointer[int]) -> Stat:
    """Write each row's fixed-point sums, a tuple like `growth.kind`, into `stats`, and return their
    total."""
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
    """Find the classes of a node's rows and their weights, and return the rows' total statistic."""
    return class_counts.open_classes(growth.scorer.criterion, work.classes, rows)


@inlined
def _list_sums(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    by_id: RowBins,
    ids: Pointer[int],
    tag: int,
    n: int,
) -> int:
    """Append one feature's candidate splits to the n listed so far, under a criterion that sums
    targets. Return the new number of candidates.

    Row i of the node has the bin `by_id.local_bins[ids[i]]`, and `tag` is the integer that
    identifies the split after bin 0. The rows' sums are added into a histogram, which is left
    cleared. If the bins fit a 64-bit mask and no value is missing (which would set the mask's sign
    bit), only the occupied bins are visited.
    """
    kind, hist, occupied = growth.kind, work.splitter.subtree.hist, 0
    for i in range(by_id.n_rows):
        bin = as_int(by_id.local_bins[ids[i]])
        add_to(hist, bin, load(kind, work.splitter.subtree.stats, i))
        occupied |= 1 << (bin & 63)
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
    by_id: RowBins,
    ids: Pointer[int],
    tag: int,
    n: int,
) -> int:
    """Append one feature's candidate splits to the n listed so far, under a class criterion. Return
    the new number of candidates.

    Row i of the node has the bin `by_id.local_bins[ids[i]]`, and `tag` is the integer that
    identifies the split after bin 0.
    """
    by_row = RowBins(work.splitter.subtree.keys, by_id.n_rows, by_id.width)
    for i in range(by_id.n_rows):
        by_row.local_bins[i] = by_id.local_bins[ids[i]]
    stop = class_counts.list_row_bins(
        growth.scorer.criterion, work.classes, by_row, tag, work.candidates, n
    )
    return n if stop == n + 1 else stop  # One bin with no missing values cannot be split.


_open = by_target(sums=note_stats, classes=_open_classes)
_list = by_target(sums=_list_sums, classes=_list_classes)


@inlined
def _list_feature(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    categorical: Categorical | None,
    node: Node,
    ids: Pointer[int],
    position: int,
    n: int,
) -> int:
    """Append the candidate splits of the feature at this position of a small node's random order of
    features to the n listed so far, and return the new number of candidates.

    A numeric feature is read as local bins, one-byte numbers that order the values exactly, stored
    by the rows' `ids`. They are made first if no ancestor has made them, or made narrower if the
    node has at most TINY_NODE rows. A feature with no candidate is marked as constant, so that the
    nodes below skip it.
    """
    feature, start, n_rows = node.order[position], node.start, node.rows.n
    subtree, tag = work.splitter.subtree, position * candidates.TAG_POSITION
    known = subtree.feature_states[feature]
    if start < known.constant_until:
        return n
    if categorical is not None and is_categorical(categorical, feature):
        kind, table, out = growth.kind, growth.table, work.candidates
        stop = list_small_node(
            kind, table, categorical, node.rows, subtree.stats, as_int(feature), tag, out, n
        )
    else:
        if start >= known.tiny_until and (n_rows <= TINY_NODE or start >= known.binned_until):
            assign_local_bins(growth.table, subtree, node.rows, ids, start, feature)
        width = TINY_NODE if start < known.tiny_until else known.width
        by_id = RowBins(at(subtree.local_bins, known.slot * subtree.stride), n_rows, width)
        stop = _list(growth.scorer.criterion)(growth, work, by_id, ids, tag, n)
    if stop == n:
        known.constant_until = start + n_rows
    return stop


@inlined
def open_node(growth: Growth, work: Workspace[HistogramSplitter], node: Node) -> SmallNode:
    """Prepare the search of a small node: note each row's sums, or its class and weight.

    Return the rows' ids, which are their indexes in the root of the small subtree being grown, and
    their total sums.
    """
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
    """Search a small node's next features, from position `start` of its random order of features.

    It takes features among the first `n_drawn` until they have SCORE_AT candidate splits, or a
    single one if `start` is past them.

    Return the best split so far, whether there is any, and the position to go on from.
    """
    position, stop, n = start, max(n_drawn, start + 1), 0
    while position < stop and n < SCORE_AT:
        n = _list_feature(growth, work, work.categorical, node, opened.ids, position, n)
        position += 1
    if n:
        best = better_small_split(best, growth, work, node, opened.total, n)
    return best, best.gain != NO_GAIN, position
