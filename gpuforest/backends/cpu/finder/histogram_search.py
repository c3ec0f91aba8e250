"""Searching the split finder's nodes through histograms. CUDA twin: kernels/finder/search.cu.

The stages are those of a forest. This module decides where each node's histograms come from: its
rows, the histogram cache, or its parent's less its sibling's. In that last case the node is
searched right after its sibling, whose histograms are then still in the processor's cache.
"""

from typing import NamedTuple

from gpuforest.backends.cpu.finder.category_search import is_categorical, search_categories
from gpuforest.backends.cpu.finder.scored_splits import (
    Search,
    is_allowed,
    keep_splits,
    total_of_node,
)
from gpuforest.backends.cpu.finder.scratch import MAX_CHOSEN, FinderScratch, choose_features
from gpuforest.backends.cpu.finder.view import (
    WHOLE,
    PartitionRange,
    PartitionView,
    range_at,
    rows_of,
)
from gpuforest.backends.cpu.simd import add_to, load_words
from gpuforest.backends.cpu.split.candidates import list_bins, list_marked
from gpuforest.backends.cpu.split.histogram import (
    STRIDE,
    Selection,
    build_histograms,
    fill_block,
    histogram_at,
    subtract_histograms,
)
from gpuforest.backends.cpu.split.statistics import IndexedRows, Stat
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.constants import FROM_PARENT, FROM_ROWS, MISSING_BIN, NO_SLOT
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import PartitionNode

_FEW_ROWS = 160  # Up to here, it is quicker to visit only the bins that rows are in.


class FeatureChunk(NamedTuple):
    """The features at the positions `first` to `stop` of a search: at most MAX_CHOSEN of them."""

    first: int
    stop: int
    widths: Pointer[int]  # By feature.
    pool: Pointer[int]  # The histogram cache, by slot, position, bin and word.


@inlined
def _slot_at(kind: Stat, search: Search, chunk: FeatureChunk, slot: int) -> Pointer[int]:
    """Return a pointer to one node's cached histograms, from the chunk's first feature on.

    The cache is `chunk.pool`. It is divided into slots, each with one node's histograms of all the
    searched features.
    """
    return histogram_at(kind, chunk.pool, slot * search.n_features + chunk.first)


@inner
def _scan_with_sibling(
    kind: Stat,
    search: Search,
    chunk: FeatureChunk,
    nodes: Pointer[PartitionNode],
    index: int,
    chosen: Selection,
    hists: Pointer[int],
    scratch: FinderScratch,
) -> None:
    """Search `hists`, the histograms of nodes[index] for the chosen features, and keep its splits.

    If the node has a sibling that gets histograms by subtraction, subtract these in place from the
    parent's, which are cached under the sibling's `slot`, and search the sibling too.
    """
    sibling, out = as_int(nodes[index].sibling), scratch.candidates
    for k in range(chosen.n):
        hist, position, searched = histogram_at(kind, hists, k), scratch.positions[k], index
        for is_sibling in range(1 + (sibling >= 0)):
            if is_sibling:
                parent = histogram_at(kind, _slot_at(kind, search, chunk, nodes[sibling].slot), k)
                subtract_histograms(kind, parent, hist, 1)
                hist, searched = parent, sibling
            if not is_allowed(search, searched, position):
                continue
            node, width = nodes[searched], chunk.widths[chosen.features[k]]
            if is_categorical(search.rules, chosen.features[k]):
                search_categories(search.rules, search, node, hist, width, out, position)
            else:
                n = list_bins(kind, hist, width, 0, out, 0)
                keep_splits(search, node, total_of_node(kind, node), out, n, position)


@inner
def _search_few_rows(
    kind: Stat,
    search: Search,
    node: PartitionNode,
    rows: IndexedRows,
    chosen: Selection,
    scratch: FinderScratch,
) -> None:
    """Search a small node for splits on the chosen features, and keep them as `search` asks.

    For one feature at a time, the rows are summed into a histogram, of which only the bins that
    have rows are visited. `kind` gives the type of statistic that a bin holds.
    """
    block, total, out = scratch.block, total_of_node(kind, node), scratch.candidates
    fill_block(kind, rows, 0, rows.n, chosen.bins, block)
    for k in range(chosen.n):
        column, position = at(chosen.bins.data, chosen.features[k]), scratch.positions[k]
        for i in range(rows.n):
            bin = as_int(column[block.offsets[i]])
            add_to(scratch.small_hist, bin, load_words(kind, block.stats, i))
            scratch.marks[bin >> 6] |= 1 << (bin & 63)
        hist, has_categories = scratch.small_hist, is_categorical(search.rules, chosen.features[k])
        if has_categories:
            search_categories(search.rules, search, node, hist, MISSING_BIN, out, position)
        n = list_marked(kind, hist, scratch.marks, out)  # This also leaves the histogram zero.
        if not has_categories:
            keep_splits(search, node, total, out, n, position)


@inner
def _search_range(
    kind: Stat,
    view: PartitionView,
    search: Search,
    chunk: FeatureChunk,
    nodes: Pointer[PartitionNode],
    row_range: PartitionRange,
    scratch: FinderScratch,
    partials: Pointer[int],
    joins: bool,
) -> None:
    """Sum a range of a node's rows into histograms, and search them if they are then complete.

    They cover the features of `chunk`, and are not summed again if they are cached. A range that is
    only some of its node is summed into `partials`. With `joins`, those sums are instead added to
    the node's histograms, which are searched after its last range.
    """
    node, is_whole = nodes[row_range.node], row_range.partial_index == WHOLE
    rows = rows_of(search.scorer.criterion, view, node, row_range.start, row_range.stop)
    # Histograms that are cached or subtracted must cover even features that the node may not use.
    needs_all, positions = node.slot != NO_SLOT or node.sibling >= 0, (chunk.first, chunk.stop)
    chosen, _ = choose_features(
        view, search, row_range.node, positions, MAX_CHOSEN, needs_all, scratch
    )
    if not needs_all and node.stop - node.start <= _FEW_ROWS:
        _search_few_rows(kind, search, node, rows, chosen, scratch)
        return
    own_sums = histogram_at(kind, partials, row_range.partial_index * (chunk.stop - chunk.first))
    hists = scratch.hists if node.slot == NO_SLOT else _slot_at(kind, search, chunk, node.slot)
    if joins:
        for word in range(chosen.n * STRIDE * len(kind)):
            hists[word] = own_sums[word] + (0 if row_range.start == node.start else hists[word])
    elif node.source == FROM_ROWS:
        build_histograms(kind, rows, chosen, scratch.block, hists if is_whole else own_sums)
    if is_whole or (joins and row_range.stop == node.stop):
        _scan_with_sibling(kind, search, chunk, nodes, row_range.node, chosen, hists, scratch)


@compiled
def search_ranges(
    kind: Stat,
    view: PartitionView,
    search: Search,
    chunk: FeatureChunk,
    nodes: Records,
    scratch: FinderScratch,
    partials: Integers,
    ranges: Records,
    joins: bool,
) -> None:
    """Search nodes for splits on a chunk of features, through histograms, and keep the splits.

    The nodes must have their fixed-point scales and totals. `ranges` are the ranges of their rows
    to work on, or empty for all. A range that covers its whole node is searched at once. Any other
    is summed into `partials`, and a last call with `joins` set adds those up and searches them.
    """
    view, search, chunk = pointers(view), pointers(search), pointers(chunk)
    records, scratch, sums = pointers(nodes), pointers(scratch), pointers(partials)
    for i in range(len(ranges) if len(ranges) else len(nodes)):
        row_range = range_at(nodes, ranges, i)
        if nodes[row_range.node].source != FROM_PARENT and not (
            joins and row_range.partial_index == WHOLE
        ):
            _search_range(kind, view, search, chunk, records, row_range, scratch, sums, joins)
