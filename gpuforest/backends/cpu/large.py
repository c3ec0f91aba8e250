"""Searching a large node through histograms. CUDA twin: kernels/split.cu.

A feature is *lone* if the node's rows share one of its bins, and that is mixed. The node then bins
it afresh.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import classes, histogram, tally
from gpuforest.backends.cpu.candidates import TAG_BIN, TAG_POSITION, TAG_REBINNED, list_bins
from gpuforest.backends.cpu.criteria import by_target
from gpuforest.backends.cpu.histogram import CHUNK, STRIDE, Selection, histogram_at
from gpuforest.backends.cpu.matrix import Bins, MatrixView, TableView, bins_for, ordered, value_at
from gpuforest.backends.cpu.monotonic import improve_within
from gpuforest.backends.cpu.siblings import build_all, kept_at, still_holds
from gpuforest.backends.cpu.split import NO_CHOICE, NO_GAIN, Choice, improve
from gpuforest.backends.cpu.statistics import Moments, RowSet, part_of
from gpuforest.backends.cpu.workspace import Growth, Node, Workspace
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, if_present, prefetch
from gpuforest.core.jit import inlined, inner


class Batch(NamedTuple):
    """Features that are searched together."""

    chosen: Selection
    first: int  # The position of the first.
    is_rebinned: bool


class _Found(NamedTuple):
    best: Choice
    lone: int  # A mask of the batch's features.


@inlined
def own_shift(least: int, most: int) -> np.uint64:
    """How far ordered keys between these are shifted to give a node's own bins."""
    span = np.uint64(most - least)
    shift = np.uint64(max(0, bit_length(as_int(span)) - 8))
    return shift + np.uint64(span >> shift == MISSING_BIN)


@inlined
def own_bin(value: float, least: int, shift: np.uint64) -> int:
    return as_int(np.uint64(ordered(value) - least) >> shift)


@inner
def rebin(matrix: MatrixView, rows: RowSet, feature: int, own_bins: Pointer[int]) -> bool:
    """Bin a feature between the node's own extremes. False if there is nothing to cut."""
    least, most, has_missing = 2**63 - 1, -(2**63), False
    for i in range(rows.n):
        value = value_at(matrix, rows.entries[i].row, feature)
        if value == value:
            least, most = min(least, ordered(value)), max(most, ordered(value))
        else:
            has_missing = True
    if least == most and not has_missing:
        return False
    shift = own_shift(least, most)
    for i in range(rows.n):
        row = rows.entries[i].row
        value = value_at(matrix, row, feature)
        own_bins[row] = own_bin(value, least, shift) if value == value else MISSING_BIN
    return True


@inlined
def _width(table: TableView, batch: Batch, k: int) -> int:
    return MISSING_BIN if batch.is_rebinned else table.widths[batch.chosen.features[k]]


@inlined
def _tag(batch: Batch, k: int) -> int:
    return (batch.first + k) * TAG_POSITION + batch.is_rebinned * TAG_REBINNED


@inlined
def _is_lone(table: TableView, batch: Batch, k: int, tags: Pointer[int], n: int) -> bool:
    """From the feature's n candidates: one bin gives one, or two if values are missing."""
    if batch.is_rebinned or not 1 <= n <= 2:
        return False
    bin, last = tags[0] // TAG_BIN % N_BINS, tags[n - 1] // TAG_BIN % N_BINS
    return bin == last and table.is_mixed[batch.chosen.features[k] * N_BINS + bin] != 0


@inner
def _search_sums(growth: Growth, work: Workspace, node: Node, batch: Batch, best: Choice) -> _Found:
    kind, table, out, lone = growth.kind, growth.table, work.candidates, 0
    is_kept = work.kept.n_slots > 0 and not batch.is_rebinned
    hists = kept_at(work.kept, node.place) if is_kept else work.hists
    if not is_kept:
        histogram.clear(hists, batch.chosen.n * STRIDE * len(kind))
        histogram.add_rows(kind, node.rows, batch.chosen, work.block, hists)
    total = histogram.total_in(kind, hists)
    better = if_present(node.bounded, improve_within, improve)
    scorer = if_present(node.bounded, node.bounded, growth.scorer)
    for k in range(batch.chosen.n):
        hist = histogram_at(kind, hists, batch.chosen.features[k] if is_kept else k)
        n = list_bins(kind, hist, _width(table, batch, k), _tag(batch, k), out, 0)
        if _is_lone(table, batch, k, out.tags, n):
            lone |= 1 << k
        else:
            best = better(best, scorer, node.rows.scale, total, out, n)
    return _Found(best, lone)


@inlined
def _is_swept(table: TableView, totals: classes.ClassTotals, n_rows: int, batch: Batch) -> bool:
    """Whether a tally or a sweep is cheaper than a pass over the bins for each class.

    Always to fold takes 1.2 times as long for 12 classes, and 3.8 times for 200. Always to sweep,
    where the rows fit, takes up to 1.35 times as long for few classes.
    """
    width = 0
    for k in range(batch.chosen.n):
        width += _width(table, batch, k)
    n_cells = totals.n_runs * (width // batch.chosen.n)
    if totals.is_tallied:
        return n_rows < 3 * n_cells
    return n_rows <= classes.MAX_SWEEP and 3 * n_rows < n_cells


@inlined
def _gather(rows: RowSet, chosen: Selection, gathered: Pointer[int]) -> None:
    for i in range(rows.n):
        ahead = at(chosen.bins.data, rows.entries[i + 16].row * chosen.bins.stride)
        row = at(chosen.bins.data, rows.entries[i].row * chosen.bins.stride)
        for k in range(chosen.n):
            place = chosen.features[k] * chosen.bins.feature_stride
            prefetch(ahead, place)
            gathered[k * classes.GATHERED + i] = row[place]


@inlined
def _fold(table: TableView, criterion: Token, work: Workspace, rows: RowSet, batch: Batch) -> None:
    start = 0
    for run in range(work.classes.totals[0].n_runs):
        stop = work.classes.runs[run].stop
        histogram.add_class(part_of(rows, start, stop), batch.chosen, work.block, work.hists)
        for k in range(batch.chosen.n):
            hist, width = histogram_at(histogram.ONE_CLASS, work.hists, k), _width(table, batch, k)
            n_sides = 1 + (batch.is_rebinned or table.has_missing[batch.chosen.features[k]] != 0)
            classes.fold_class(criterion, work.classes, run, hist, k, width, n_sides)
        start = stop


@inlined
def count_classes(
    table: TableView, criterion: Token, work: Workspace, rows: RowSet, batch: Batch
) -> bool:
    """Prepare `list_classes`, which must follow for each feature. Returns whether it sweeps."""
    is_swept = _is_swept(table, work.classes.totals[0], rows.n, batch)
    if is_swept:
        _gather(rows, batch.chosen, work.classes.gathered)
    else:
        _fold(table, criterion, work, rows, batch)
    return is_swept


@inlined
def list_classes(
    criterion: Token, work: Workspace, n_rows: int, k: int, width: int, tag: int, is_swept: bool
) -> int:
    """The candidates of a batch's k-th feature."""
    if is_swept:
        bins = classes.Codes(at(work.classes.gathered, k * classes.GATHERED), n_rows, width)
        return tally.list_codes(criterion, work.classes, bins, tag, work.candidates, 0)
    return classes.list_prefixes(work.classes, k, width, tag, work.candidates)


@inner
def _search_classes(
    growth: Growth, work: Workspace, node: Node, batch: Batch, best: Choice
) -> _Found:
    table, criterion, out, lone = growth.table, growth.scorer.criterion, work.candidates, 0
    total = Moments(node.rows.n, 0, work.classes.totals[0].weight, 0)
    is_swept = count_classes(table, criterion, work, node.rows, batch)
    for k in range(batch.chosen.n):
        width, tag = _width(table, batch, k), _tag(batch, k)
        n = list_classes(criterion, work, node.rows.n, k, width, tag, is_swept)
        if _is_lone(table, batch, k, out.tags, n):
            lone |= 1 << k
        else:
            best = improve(best, growth.scorer, node.rows.scale, total, out, n)
    return _Found(best, lone)


@inlined
def _open_sums(growth: Growth, work: Workspace, node: Node) -> None:
    if work.kept.n_slots and not (node.is_kept and still_holds(work.kept, node.place)):
        build_all(growth.kind, growth.table, node.rows, work.block, kept_at(work.kept, node.place))


@inlined
def _open_classes(growth: Growth, work: Workspace, node: Node) -> None:
    tally.open_classes(growth.scorer.criterion, work.classes, node.rows)


_open = by_target(sums=_open_sums, classes=_open_classes)
_search_batch = by_target(sums=_search_sums, classes=_search_classes)


@inlined
def search_large(growth: Growth, work: Workspace, node: Node) -> Choice:
    """The best cut on the drawn features; failing that, on the next feature that has one."""
    _open(growth.scorer.criterion)(growth, work, node)
    search, table = _search_batch(growth.scorer.criterion), growth.table
    own = Selection(Bins(work.own_bins, 1, 1), table.features, 1)
    best, first, bins = NO_CHOICE, 0, bins_for(table, node.rows.n)
    while first < (table.n_features if best.gain == NO_GAIN else growth.max_features):
        n = max(1, min(CHUNK, growth.max_features - first))
        batch = Batch(Selection(bins, at(node.order, first), n), first, False)
        best, lone = search(growth, work, node, batch, best)
        for k in range(n):
            if lone >> k & 1 and rebin(
                table.matrix, node.rows, node.order[first + k], work.own_bins
            ):
                best = search(growth, work, node, Batch(own, first + k, True), best).best
        first += n
    return best
