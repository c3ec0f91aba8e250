"""Searching the split finder's nodes through histograms. CUDA twin: kernels/held_search.cu.

Features are taken a *chunk* at a time. A node whose histograms come FROM_PARENT is searched right
after its sibling, whose histograms are then still in the cache.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import histogram
from gpuforest.backends.cpu.candidates import (
    MAX_CANDIDATES,
    PADDING,
    Candidates,
    list_bins,
    list_marked,
)
from gpuforest.backends.cpu.cuts import Search, forget_cut, is_allowed, keep_cuts
from gpuforest.backends.cpu.held_scales import measure_whole
from gpuforest.backends.cpu.held_view import (
    WHOLE,
    HeldView,
    Span,
    moments_at,
    row_at,
    scale_of,
    span_at,
)
from gpuforest.backends.cpu.histogram import BLOCK, STRIDE, Block, Selection, histogram_at
from gpuforest.backends.cpu.matrix import Bins
from gpuforest.backends.cpu.simd import add_to, load_words, store_words
from gpuforest.backends.cpu.split import Scorer
from gpuforest.backends.cpu.statistics import (
    SUM_ALONE,
    WIDE,
    Moments,
    Packed,
    Scale,
    Stat,
    SumAlone,
)
from gpuforest.core.arrays import Features, Integers, Records, aligned_zeros
from gpuforest.core.constants import FROM_PARENT, FROM_ROWS, N_BINS, NO_SLOT
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, at, pointer_to, pointers, prefetch
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import Held

CHUNK = 64
_FEW_ROWS = 160  # Up to here, it is quicker to visit only the bins that rows are in.
_AHEAD = 32


class Chunk(NamedTuple):
    """Positions `first` to `stop` of a search's features."""

    first: int
    stop: int
    widths: Pointer[int]  # By feature.
    pool: Pointer[int]  # By slot, position, bin and word.


class _Scratch(NamedTuple):
    block: Block
    candidates: Candidates
    lone: Pointer[int]  # One histogram, zero between uses,
    marks: Pointer[int]  # and a bit for each of its bins that has rows.
    positions: Pointer[int]  # Of the features that are being summed.
    features: Pointer[int]
    hists: Pointer[int]


_LISTED = MAX_CANDIDATES + PADDING
_SIZES = 4 * BLOCK, BLOCK + 32, 4 * _LISTED, _LISTED, _LISTED, 4 * STRIDE, 8, CHUNK, CHUNK
_STARTS = tuple(np.cumsum([0, *_SIZES]).tolist())


def new_scratch() -> Integers:
    return aligned_zeros(_STARTS[-1] + CHUNK * STRIDE * len(WIDE))


@inlined
def _lay_out(words: Integers) -> _Scratch:
    """In one array, since more would slow the search of a small node."""
    a = pointers(words)
    block = Block(a, at(a, _STARTS[1]))
    out = Candidates(at(a, _STARTS[2]), at(a, _STARTS[3]), at(a, _STARTS[4]))
    lone, marks, positions = at(a, _STARTS[5]), at(a, _STARTS[6]), at(a, _STARTS[7])
    features = pointer_to(words.ctypes.data + 8 * _STARTS[8], np.int32)
    return _Scratch(block, out, lone, marks, positions, features, at(a, _STARTS[9]))


@inlined
def _stat_at(
    kind: Stat | SumAlone, criterion: Token, held: HeldView, row: int, scale: Scale
) -> Stat | SumAlone:
    moments = moments_at(criterion, held, row, scale)
    if len(kind) == 4:
        return moments
    if len(kind) == 1:
        return SumAlone(moments.sum)
    return Packed(1 + (1 << 32), moments.sum)


@inner
def _fill_block(
    kind: Stat | SumAlone,
    criterion: Token,
    held: HeldView,
    scale: Scale,
    start: int,
    n: int,
    block: Block,
) -> None:
    for i in range(n):
        row, ahead = row_at(held, start + i), row_at(held, start + min(i + _AHEAD, n - 1))
        prefetch(held.y, ahead)
        prefetch(held.weights, ahead * held.is_weighted)
        store_words(block.stats, i, _stat_at(kind, criterion, held, row, scale))
        block.offsets[i] = row * held.row_stride


@inner
def _build(
    kind: Stat | SumAlone,
    criterion: Token,
    held: HeldView,
    node: Held,
    piece: Span,
    chosen: Selection,
    block: Block,
    hists: Pointer[int],
) -> None:
    histogram.clear(hists, chosen.n * STRIDE * len(kind))
    for start in range(piece.start, piece.stop, BLOCK):
        n = min(BLOCK, piece.stop - start)
        _fill_block(kind, criterion, held, scale_of(node.scale), start, n, block)
        histogram.add_block(kind, chosen, block, n, hists)


@inlined
def _total_of(kind: Stat, node: Held) -> Stat:
    if len(kind) == 2:
        return Packed(node.total.count + (node.total.weight << 32), node.total.sum)
    return Moments(node.total.count, node.total.sum, node.total.weight, node.total.square)


@inlined
def _choose_features(
    held: HeldView, search: Search, chunk: Chunk, index: int, needs_all: bool, scratch: _Scratch
) -> Selection:
    n = 0
    for position in range(chunk.first, chunk.stop):
        scratch.positions[n], scratch.features[n] = position, search.features[position]
        n += needs_all or is_allowed(search, index, position)
    return Selection(Bins(held.bins, held.row_stride, 1), scratch.features, n)


@inlined
def _slot_at(kind: Stat, search: Search, chunk: Chunk, slot: int) -> Pointer[int]:
    return histogram_at(kind, chunk.pool, slot * search.n_features + chunk.first)


@inner
def _cut_family(
    kind: Stat,
    search: Search,
    chunk: Chunk,
    nodes: Pointer[Held],
    index: int,
    chosen: Selection,
    hists: Pointer[int],
    scratch: _Scratch,
) -> None:
    """Search a node's histograms, and those of a sibling that are its parent's less these."""
    sibling, out = as_int(nodes[index].sibling), scratch.candidates
    for k in range(chosen.n):
        own, position, member = histogram_at(kind, hists, k), scratch.positions[k], index
        for is_sibling in range(1 + (sibling >= 0)):
            if is_sibling:
                rest = histogram_at(kind, _slot_at(kind, search, chunk, nodes[sibling].slot), k)
                for word in range(N_BINS * len(kind)):
                    rest[word] -= own[word]
                own, member = rest, sibling
            if is_allowed(search, member, position):
                n = list_bins(kind, own, chunk.widths[chosen.features[k]], 0, out, 0)
                keep_cuts(search, nodes[member], _total_of(kind, nodes[member]), out, n, position)


@inner
def _cut_few(
    kind: Stat,
    held: HeldView,
    search: Search,
    node: Held,
    chosen: Selection,
    scratch: _Scratch,
) -> None:
    n_rows, scale, block = as_int(node.stop - node.start), scale_of(node.scale), scratch.block
    _fill_block(kind, search.scorer.criterion, held, scale, as_int(node.start), n_rows, block)
    for k in range(chosen.n):
        column = at(held.bins, chosen.features[k])
        for i in range(n_rows):
            bin = as_int(column[block.offsets[i]])
            add_to(scratch.lone, bin, load_words(kind, block.stats, i))
            scratch.marks[bin >> 6] |= 1 << (bin & 63)
        n = list_marked(kind, scratch.lone, scratch.marks, scratch.candidates)
        total = _total_of(kind, node)
        keep_cuts(search, node, total, scratch.candidates, n, scratch.positions[k])


@inlined
def _named(kind: tuple[int, ...]) -> Stat:
    if len(kind) == 2:
        return Packed(0, 0)
    return Moments(0, 0, 0, 0)


@inlined
def _open(nodes: Pointer[Held], span: Span, chunk: Chunk) -> bool:
    """Whether the node needs its histograms of all features, even those that it may not use."""
    node = nodes[span.node]
    if chunk.first == 0 and span.start == node.start:
        forget_cut(node)
        if node.sibling >= 0:
            forget_cut(nodes[node.sibling])
    return node.slot != NO_SLOT or node.sibling >= 0


@inner
def _search_span(
    kind: Stat,
    held: HeldView,
    search: Search,
    chunk: Chunk,
    nodes: Pointer[Held],
    span: Span,
    scratch: _Scratch,
    parts: Pointer[int],
    joins: bool,
) -> None:
    node, is_whole, hists = nodes[span.node], span.part == WHOLE, scratch.hists
    if node.source == FROM_PARENT or (is_whole and joins):
        return
    needs_all = _open(nodes, span, chunk)
    chosen = _choose_features(held, search, chunk, span.node, needs_all, scratch)
    if not needs_all and node.stop - node.start <= _FEW_ROWS:
        _cut_few(kind, held, search, node, chosen, scratch)
        return
    part = histogram_at(kind, parts, span.part * (chunk.stop - chunk.first))
    if node.slot != NO_SLOT:
        hists = _slot_at(kind, search, chunk, node.slot)
    if joins:
        kept = -as_int(span.start != node.start)
        for word in range(chosen.n * STRIDE * len(kind)):
            hists[word] = (hists[word] & kept) + part[word]
    elif node.source == FROM_ROWS:
        target = hists if is_whole else part
        _build(kind, search.scorer.criterion, held, node, span, chosen, scratch.block, target)
    if is_whole or (joins and span.stop == node.stop):
        _cut_family(kind, search, chunk, nodes, span.node, chosen, hists, scratch)


@compiled
def search_pieces(
    kind: tuple[int, ...],
    held_fields: tuple,
    scorer_fields: tuple,
    search_fields: tuple,
    chunk_fields: tuple,
    nodes: Records,
    pieces: Records,
    words: Integers,
    parts: Integers,
    joins: bool,
    measures: bool,
) -> None:
    """Whole nodes are searched, after `measure_whole` in a call that `measures`. Pieces that are
    parts are summed into `parts`, and once all are there, are searched by a call that `joins`.

    Records come as plain tuples: names would take a fifth of the time of a search of 50 rows.
    """
    held, chunk = pointers(HeldView(*held_fields)), pointers(Chunk(*chunk_fields))
    search, scratch = pointers(Search(Scorer(*scorer_fields), *search_fields)), _lay_out(words)
    records, sums = pointers(nodes), pointers(parts)
    for i in range(len(pieces) if len(pieces) else len(nodes)):
        span = span_at(nodes, pieces, i)
        if measures:
            measure_whole(search.scorer.criterion, held, nodes[span.node], span)
        _search_span(_named(kind), held, search, chunk, records, span, scratch, sums, joins)


@compiled
def sum_alone(
    criterion: Token,
    held: HeldView,
    nodes: Records,
    span: Span,
    features: Features,
    words: Integers,
    out: Integers,
) -> None:
    """The histograms of a piece, without their counts."""
    held, block = pointers(held), _lay_out(words).block
    chosen = Selection(Bins(held.bins, held.row_stride, 1), pointers(features), len(features))
    _build(SUM_ALONE, criterion, held, nodes[0], span, chosen, block, pointers(out))
