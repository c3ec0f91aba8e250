"""The generic splitter's encoder for a sparse table.

It gives the splits that dense_encoder.py would give if the same table were dense. It encodes one
feature at a time, in slot 0, and reads only stored entries wherever the scorer does not need a
local bin for every row.
"""

from typing import NamedTuple

from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.simd import clear
from gpuforest.backends.cpu.split.partition import Route
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace
from gpuforest.backends.cpu.splitters.generic.encoding import (
    NONE_MISSING,
    NOT_SCORED,
    EncodedFeature,
    Located,
    move_by_best_bins,
    random_missing_bin,
)
from gpuforest.backends.cpu.splitters.generic.output_terms import (
    add_row,
    make_vectors,
    n_listed_in,
)
from gpuforest.backends.cpu.splitters.generic.scratch import (
    GenericSplitter,
    LocalBinSearch,
    MedianScorer,
    OutputScorer,
    SparseEncoder,
    width_of,
)
from gpuforest.backends.cpu.splitters.sparse.categorical import bin_for_random_set
from gpuforest.backends.cpu.splitters.sparse.local_bins import (
    NO_ZEROS,
    StoredBinning,
    bin_for_best_split,
    bin_for_random_split,
    boundary_after,
)
from gpuforest.backends.cpu.splitters.sparse.parent_sums import record_row_indexes
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseSplitter
from gpuforest.backends.cpu.splitters.sparse.stored_entries import (
    Window,
    count_stored_entries,
    gather,
    index_of,
    list_features,
    position_of,
    window_at,
)
from gpuforest.core.constants import SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import by_class_of, inlined, inner
from gpuforest.core.records import Entry

_Work = Workspace[GenericSplitter[SparseEncoder]]


class SparseBatch(NamedTuple):
    """The n features of a window that the node may store, which the scratch lists in no order.
    `stop` is the position after the window's last."""

    n: int
    window: Window
    stop: int


@inner
def _bin_stored(
    table: SparseTable,
    bin_search: LocalBinSearch,
    scratch: SparseSplitter,
    node: Node,
    feature: int,
    n: int,
) -> StoredBinning:
    """Write a one-byte bin to `scratch.local_bins` for each of the n values that a sparse feature
    stores in the node, which `gather` has put into the scratch.

    The bins are the sides of a random split, or else ordered as the values are. Return their
    summary, which has the zeros' bin and the number of values that are not missing.
    """
    if not bin_search.is_random:
        return bin_for_best_split(table, scratch, node, feature, n)
    if bin_search.is_categorical[feature]:
        binning = bin_for_random_set(table, scratch, node, feature, n)
    else:
        binning = bin_for_random_split(table, scratch, node, feature, n)
    for j in range(binning.n_present, n):
        scratch.local_bins[j] = random_missing_bin(
            as_int(bin_search.signs[feature]), binning.missing_left
        )
    return binning


@inner
def _spread(
    scratch: SparseSplitter, binning: StoredBinning, n_rows: int, local_bins: Pointer[int]
) -> None:
    """Write a bin for every row of the node to `local_bins`: that in `scratch.local_bins` if the
    row stores a value of the sparse feature just binned, and otherwise the zeros' bin."""
    for i in range(n_rows):
        local_bins[i] = binning.zero
    for j in range(binning.n_gathered):
        local_bins[index_of(scratch.packed_entries[j])] = scratch.local_bins[j]


@inlined
def _bin_all_rows(
    bin_search: LocalBinSearch,
    scratch: SparseSplitter,
    node: Node,
    binning: StoredBinning,
    min_rows: int,
) -> None:
    """Write a sparse feature's bin for every row of the node, zeros included, to the start of
    `bin_search.local_bins`."""
    _spread(scratch, binning, node.rows.n, bin_search.local_bins)


@inlined
def _prepare_sums(
    bin_search: LocalBinSearch[OutputScorer],
    scratch: SparseSplitter,
    node: Node,
    binning: StoredBinning,
    min_rows: int,
) -> None:
    """Give the scorer of output sums what it needs for the sparse feature that was just binned.

    A small node needs a bin for every row, in `bin_search.local_bins`, and a large one needs the
    scorer's first histogram. That is summed from the stored values alone, since the zeros are what
    is left of the node's total. Bins for all rows are also needed to enforce `min_rows`.
    """
    state, rows = bin_search.scorer, node.rows
    if rows.n <= SMALL_NODE or min_rows > 1:
        _bin_all_rows(bin_search, scratch, node, binning, min_rows)
    if rows.n <= SMALL_NODE:
        return
    width, n_listed = width_of(state), n_listed_in(state)
    if state.total[0] == 0:  # This is the node's first feature.
        for i in range(rows.n):
            make_vectors(state, rows, i, 1)
            add_row(state, width, n_listed, 0, state.total)
    clear(state.left, width)
    for j in range(binning.n_gathered):
        make_vectors(state, rows, index_of(scratch.packed_entries[j]), 1)
        add_row(state, width, n_listed, 0, state.left)
        add_row(state, width, n_listed, 0, at(state.hists, scratch.local_bins[j] * width))
    for c in range(width):  # Nothing is left if there are no zeros.
        state.hists[binning.zero * width + c] += state.total[c] - state.left[c]


_prepare = by_class_of({OutputScorer: _prepare_sums, MedianScorer: _bin_all_rows})


@inlined
def open_tree(growth: Growth, work: _Work, entries: Pointer[Entry], root: Pending) -> None:
    """Prepare for a new tree: record the index of each of its root's rows in the buffer
    `entries`."""
    record_row_indexes(growth.table.n_rows, work.splitter.encoder.scratch, entries, root)


@inlined
def open_node(growth: Growth, work: _Work, node: Node) -> None:
    """Count the values that a node's rows store in the sparse table, and note that in the scratch.

    The count later decides whether they are found along the rows or down the columns.
    """
    work.splitter.encoder.scratch.cached_node[0].n_stored_in_node = count_stored_entries(
        growth.table, node.rows
    )


@inlined
def open_batch(growth: Growth, work: _Work, node: Node, start: int, n_drawn: int) -> SparseBatch:
    """List in the scratch the next features to search, and return them as a batch.

    They come from the first `n_drawn` of the node's random order of features, or if `start` is past
    those, from a range that begins there. Features that are zero in all of the node's rows may be
    left out.
    """
    scratch = work.splitter.encoder.scratch
    window = window_at(growth, node, start, n_drawn, scratch.cached_node[0].n_stored_in_node)
    return SparseBatch(
        list_features(growth.table, scratch, node, window, False), window, window.stop
    )


@inlined
def encode(
    growth: Growth, work: _Work, node: Node, batch: SparseBatch, k: int, stop: int
) -> EncodedFeature:
    """Bin the node's values of the k-th feature of a batch, prepare the scorer for it, and return
    it.

    The result has its number, its position in the node's random order of features, and its slot in
    the scorer's scratch. That is 0, or NOT_SCORED if the position is not before `stop`, or if the
    feature is zero in all rows.
    """
    bin_search, scratch = work.splitter.bin_search, work.splitter.encoder.scratch
    feature = as_int(scratch.listing.features[k])
    position = position_of(batch.window, feature)
    n_stored = gather(growth.table, scratch, node, feature) if position < stop else 0
    if n_stored == 0:
        return EncodedFeature(feature, position, NOT_SCORED, False)
    binning = _bin_stored(growth.table, bin_search, scratch, node, feature, n_stored)
    highest = 1 if binning.zero == NO_ZEROS else max(1, binning.zero)
    if binning.n_present:
        highest = max(highest, as_int(scratch.local_bins[binning.n_present - 1]))
    bin_search.n_local_bins[0] = highest + 1
    _prepare(bin_search.scorer)(bin_search, scratch, node, binning, growth.scorer.min_rows)
    return EncodedFeature(feature, position, 0, False)


@inlined
def note_constant(encoder: SparseEncoder, node: Node, feature: int) -> None:
    """Do nothing: a constant feature is nearly always zero, and then it costs nothing anyway."""


@inlined
def locate(growth: Growth, work: _Work, node: Node, feature: int, last_left: int) -> Located:
    """Translate the winning split from local bins back into the sparse feature's values.

    Local bins are the one-byte numbers that stood for the rows' values in the search, and
    `last_left` is the last on the left. Return the threshold, and the local bin of missing values
    or NONE_MISSING.

    It also saves the local bins of all rows, for the partition.
    """
    table, rows = growth.table, node.rows
    bin_search, scratch = work.splitter.bin_search, work.splitter.encoder.scratch
    binning = _bin_stored(
        table, bin_search, scratch, node, feature, gather(table, scratch, node, feature)
    )
    threshold = binning.threshold
    _spread(scratch, binning, rows.n, bin_search.best_bins)
    if not bin_search.is_random or last_left > 0:  # After local bin 1 lie only missing values.
        threshold = boundary_after(table, scratch, binning, feature, last_left, False).threshold
    missing_bin = NONE_MISSING
    if binning.n_present < binning.n_gathered:
        missing_bin = as_int(
            bin_search.best_bins[index_of(scratch.packed_entries[binning.n_present])]
        )
    return Located(threshold, missing_bin)


@inlined
def move_node(work: _Work, node: Node, route: Route, to: Pointer[Entry]) -> None:
    """Move all of a node's rows to their sides in `to`, and record where they now lie. Unlike the
    sparse splitter's partition, this keeps their order, which medians need."""
    move_by_best_bins(work.splitter.bin_search, node.rows, route, to, None, None)
    for i in range(node.rows.n):
        work.splitter.encoder.scratch.index_by_row[to[i].row] = node.start + i
