"""Searching a large node through histograms. CUDA twin: kernels/splitters/histogram/large.cu.

A feature is *lone* if the node's rows share one of its bins, and that is mixed. The node then bins
it afresh.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import (
    Bins,
    MatrixView,
    TableView,
    bins_for,
    ordered,
    value_at,
)
from gpuforest.backends.cpu.split import class_counts, histogram
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_POSITION, TAG_REBINNED, list_bins
from gpuforest.backends.cpu.split.class_histograms import (
    BinnedFeatures,
    count_classes,
    list_classes,
    width_of,
)
from gpuforest.backends.cpu.split.criteria import by_target
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE, Selection, histogram_at
from gpuforest.backends.cpu.split.node_search import better_split
from gpuforest.backends.cpu.split.scoring import NO_GAIN, Choice, improve
from gpuforest.backends.cpu.split.statistics import Moments, RowSet
from gpuforest.backends.cpu.split.subtraction import build_all, kept_at, still_holds
from gpuforest.backends.cpu.split.workspace import Growth, Node, Workspace
from gpuforest.backends.cpu.splitters.histogram.scratch import HistogramSplitter
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length
from gpuforest.core.jit import inlined, inner


class Batch(NamedTuple):
    """Features that are searched together."""

    chosen: Selection
    first: int  # The position of the first.
    is_rebinned: bool


class _Found(NamedTuple):
    best: Choice
    single_bin: int  # A mask of the batch's features.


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
def _binned(table: TableView, batch: Batch) -> BinnedFeatures:
    return BinnedFeatures(batch.chosen, table.widths, table.has_missing, batch.is_rebinned)


@inlined
def _tag(batch: Batch, k: int) -> int:
    return (batch.first + k) * TAG_POSITION + batch.is_rebinned * TAG_REBINNED


@inlined
def _is_single_bin(table: TableView, batch: Batch, k: int, tags: Pointer[int], n: int) -> bool:
    """From the feature's n candidates: one bin gives one, or two if values are missing."""
    if batch.is_rebinned or not 1 <= n <= 2:
        return False
    bin, last = tags[0] // TAG_BIN % N_BINS, tags[n - 1] // TAG_BIN % N_BINS
    return bin == last and table.is_inexact[batch.chosen.features[k] * N_BINS + bin] != 0


@inner
def _search_sums(
    growth: Growth, work: Workspace[HistogramSplitter], node: Node, batch: Batch, best: Choice
) -> _Found:
    kind, table, out, single_bin = growth.kind, growth.table, work.candidates, 0
    is_kept = work.splitter.kept.n_slots > 0 and not batch.is_rebinned
    hists = kept_at(work.splitter.kept, node.place) if is_kept else work.hists
    if not is_kept:
        histogram.build_histograms(kind, node.rows, batch.chosen, work.block, hists)
    total = histogram.total_in(kind, hists)
    for k in range(batch.chosen.n):
        hist = histogram_at(kind, hists, batch.chosen.features[k] if is_kept else k)
        n = list_bins(kind, hist, width_of(_binned(table, batch), k), _tag(batch, k), out, 0)
        if _is_single_bin(table, batch, k, out.tags, n):
            single_bin |= 1 << k
        else:
            best = better_split(best, growth, work, node, total, n)
    return _Found(best, single_bin)


@inner
def _search_classes(
    growth: Growth, work: Workspace[HistogramSplitter], node: Node, batch: Batch, best: Choice
) -> _Found:
    table, criterion, out, single_bin = growth.table, growth.scorer.criterion, work.candidates, 0
    total = Moments(node.rows.n, 0, work.classes.totals[0].weight, 0)
    features, classes = _binned(table, batch), work.classes
    is_swept = count_classes(criterion, classes, node.rows, features, work.block, work.hists)
    for k in range(batch.chosen.n):
        width, tag = width_of(features, k), _tag(batch, k)
        n = list_classes(criterion, classes, node.rows.n, k, width, tag, is_swept, out)
        if _is_single_bin(table, batch, k, out.tags, n):
            single_bin |= 1 << k
        else:
            best = improve(best, growth.scorer, node.rows.scale, total, out, n)
    return _Found(best, single_bin)


@inlined
def _open_sums(growth: Growth, work: Workspace[HistogramSplitter], node: Node) -> None:
    kept = work.splitter.kept
    if kept.n_slots and not (node.is_kept and still_holds(kept, node.place)):
        build_all(growth.kind, growth.table, node.rows, work.block, kept_at(kept, node.place))


@inlined
def _open_classes(growth: Growth, work: Workspace[HistogramSplitter], node: Node) -> None:
    class_counts.open_classes(growth.scorer.criterion, work.classes, node.rows)


_open = by_target(sums=_open_sums, classes=_open_classes)
_search_batch = by_target(sums=_search_sums, classes=_search_classes)


@inlined
def open_node(growth: Growth, work: Workspace[HistogramSplitter], node: Node) -> Bins:
    """Prepare the search of a large node, and return the copy of the bins that it is to read."""
    _open(growth.scorer.criterion)(growth, work, node)
    return bins_for(growth.table, node.rows.n)


@inlined
def search_batch(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    node: Node,
    bins: Bins,
    best: Choice,
    start: int,
    n_drawn: int,
) -> tuple[Choice, bool, int]:
    """Search up to FEATURES_AT_ONCE drawn features, or one further feature, for
    `search_features`."""
    search, table = _search_batch(growth.scorer.criterion), growth.table
    n = max(1, min(FEATURES_AT_ONCE, n_drawn - start))
    batch = Batch(Selection(bins, at(node.order, start), n), start, False)
    best, single_bin = search(growth, work, node, batch, best)
    own = Selection(Bins(work.own_bins, 1, 1), table.features, 1)
    for k in range(n):
        if single_bin >> k & 1 and rebin(
            table.matrix, node.rows, node.order[start + k], work.own_bins
        ):
            best = search(growth, work, node, Batch(own, start + k, True), best).best
    return best, best.gain != NO_GAIN, start + n
