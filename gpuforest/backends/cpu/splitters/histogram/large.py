"""The search of a large node, through histograms. CUDA twin: kernels/splitters/histogram/large.cu.

The node's rows are summed into a histogram for each drawn feature, and the split after each
occupied bin is scored. A categorical feature's bins are first sorted by their means.

A feature is *single-bin* in a node if all its present values there fall into one inexact bin, which
is a bin that holds several distinct values. The table's bins cannot separate those rows, so the
node *rebins* the feature: it spreads bins of its own between the feature's min and max in the node,
and searches again.
"""

from collections.abc import Callable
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
from gpuforest.backends.cpu.split.category_candidates import (
    Categorical,
    is_categorical,
    list_histogram,
)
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
from gpuforest.backends.cpu.split.subtraction import build_all, claim_histograms, is_still_cached
from gpuforest.backends.cpu.split.workspace import Growth, Node, Workspace
from gpuforest.backends.cpu.splitters.histogram.scratch import HistogramSplitter
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length
from gpuforest.core.jit import inlined, stage


class HistogramBatch(NamedTuple):
    """Features at consecutive positions of a node's draw, whose histograms are built together."""

    chosen: Selection  # The features, and the bins to read for them.
    first: int  # The position of the first feature in the node's draw.
    is_rebinned: bool  # Whether the bins are the node's own, and not the table's.


class _Found(NamedTuple):
    """The result of searching a batch of features."""

    best: Choice  # The best split so far, earlier batches included.
    # Bit k is set if the batch's k-th feature is single-bin, and so was not scored.
    single_bin: int


@inlined
def own_shift(least: int, most: int) -> np.uint64:
    """Return the smallest right shift that brings `most - least` below MISSING_BIN.

    The two are a feature's min and max in a node, as integers that sort as the floats do. The shift
    thus maps the node's values onto one-byte bins of its own.
    """
    key_range = np.uint64(most - least)
    shift = np.uint64(max(0, bit_length(as_int(key_range)) - 8))
    return shift + np.uint64(key_range >> shift == MISSING_BIN)


@inlined
def own_bin(value: float, least: int, shift: np.uint64) -> int:
    """Return a value's bin among bins that were made for one node.

    They divide the integers that `ordered` makes of floats, which sort alike: they start at
    `least`, and each is 2**shift wide.
    """
    return as_int(np.uint64(ordered(value) - least) >> shift)


@stage
def rebin(matrix: MatrixView, rows: RowSet, feature: int, own_bins: Pointer[int]) -> bool:
    """Bin a feature between its min and max in these rows, and write the bins into `own_bins`, by
    row number.

    Return False, with nothing written, if all rows have the same value and none is missing.
    """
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
def _binned(table: TableView, batch: HistogramBatch) -> BinnedFeatures:
    """Return a batch's features in the form that class histograms are built from."""
    return BinnedFeatures(batch.chosen, table.widths, table.has_missing, batch.is_rebinned)


@inlined
def _tag(batch: HistogramBatch, k: int) -> int:
    """Return the tag, or identifying integer, of the split after bin 0 of a batch's k-th feature.

    It encodes the feature's index in the node's random order, and whether the bins are the node's
    own.
    """
    return (batch.first + k) * TAG_POSITION + batch.is_rebinned * TAG_REBINNED


@inlined
def _is_single_bin(
    table: TableView, batch: HistogramBatch, k: int, tags: Pointer[int], n: int
) -> bool:
    """Return whether all present values of the batch's k-th feature lie in one bin of the table
    that holds several distinct values, so that finer bins might split them.

    It is read from the `tags` of the feature's n candidate splits, which encode their bins: one
    occupied bin gives one candidate, or two if some values are missing. A feature that has been
    rebinned already never counts.
    """
    if batch.is_rebinned or not 1 <= n <= 2:
        return False
    bin, last = tags[0] // TAG_BIN % N_BINS, tags[n - 1] // TAG_BIN % N_BINS
    return bin == last and table.is_inexact[batch.chosen.features[k] * N_BINS + bin] != 0


@stage
def _search_sums(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    categorical: Categorical | None,
    node: Node,
    batch: HistogramBatch,
    best: Choice,
) -> _Found:
    """Search a batch of features under a criterion that sums targets.

    Return the best split so far, and a mask of the features that were not scored and need finer
    bins, since their present values all share one bin that holds several distinct values.

    The histograms come from the cache if the fit has one, and are otherwise built here.
    """
    kind, table, out, single_bin = growth.kind, growth.table, work.candidates, 0
    is_cached = work.splitter.kept.n_slots > 0 and not batch.is_rebinned
    hists = claim_histograms(work.splitter.kept, node.stack_index) if is_cached else work.hists
    if not is_cached:
        histogram.build_histograms(kind, node.rows, batch.chosen, work.block, hists)
    total = histogram.total_in(kind, hists)
    for k in range(batch.chosen.n):
        feature, width = as_int(batch.chosen.features[k]), width_of(_binned(table, batch), k)
        hist, tag = histogram_at(kind, hists, feature if is_cached else k), _tag(batch, k)
        # A rebinned batch reads one column of its own, whose number is not that of a feature.
        if (
            categorical is not None
            and not batch.is_rebinned
            and is_categorical(categorical, feature)
        ):
            n = list_histogram(kind, categorical, feature, hist, width, tag, out)
        else:
            n = list_bins(kind, hist, width, tag, out, 0)
        if _is_single_bin(table, batch, k, out.tags, n):
            single_bin |= 1 << k
        else:
            best = better_split(best, growth, work, node, total, n)
    return _Found(best, single_bin)


@stage
def _search_classes(
    growth: Growth,
    work: Workspace[HistogramSplitter],
    categorical: None,
    node: Node,
    batch: HistogramBatch,
    best: Choice,
) -> _Found:
    """Search a batch of features under a class criterion.

    Return the best split so far, and a mask of the features that were not scored and need finer
    bins, since their present values all share one bin that holds several distinct values.
    """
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
    """If the fit has a histogram cache, see that it holds this node's histograms of all features.
    They are built from the rows unless the node's parent has left them there."""
    cache = work.splitter.kept
    if cache.n_slots and not (
        node.has_cached_histograms and is_still_cached(cache, node.stack_index)
    ):
        build_all(
            growth.kind,
            growth.table,
            node.rows,
            work.block,
            claim_histograms(cache, node.stack_index),
        )


@inlined
def _open_classes(growth: Growth, work: Workspace[HistogramSplitter], node: Node) -> None:
    """Find the classes of a node's rows and their weights, for the search that follows."""
    class_counts.open_classes(growth.scorer.criterion, work.classes, node.rows)


_open = by_target(sums=_open_sums, classes=_open_classes)
_search_batch: Callable[..., Callable[..., _Found]] = by_target(
    sums=_search_sums, classes=_search_classes
)


@inlined
def open_node(growth: Growth, work: Workspace[HistogramSplitter], node: Node) -> Bins:
    """Prepare the search of a large node: weigh its classes, or cache its histograms if the fit
    does so. Return the copy of the table's bins, by row or by column, that it reads faster."""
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
    """Search a large node's next features, from position `start` of its random order of features.

    It takes up to FEATURES_AT_ONCE of the first `n_drawn`, or a single one if `start` is past them.
    A feature whose present values all share a bin of several distinct values is binned again
    between the node's own min and max, and searched again.

    Return the best split so far, whether there is any, and the position to go on from.
    """
    search, table = _search_batch(growth.scorer.criterion), growth.table
    n = max(1, min(FEATURES_AT_ONCE, n_drawn - start))
    batch = HistogramBatch(Selection(bins, at(node.order, start), n), start, False)
    best, single_bin = search(growth, work, work.categorical, node, batch, best)
    rebinned = Selection(Bins(work.own_bins, 1, 1), table.features, 1)
    for k in range(n):
        feature = as_int(node.order[start + k])
        if single_bin >> k & 1 and rebin(table.matrix, node.rows, feature, work.own_bins):
            batch = HistogramBatch(rebinned, start + k, True)
            best = search(growth, work, work.categorical, node, batch, best).best
    return best, best.gain != NO_GAIN, start + n
