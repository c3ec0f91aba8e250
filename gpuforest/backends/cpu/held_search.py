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
from gpuforest.backends.cpu.cuts import Search, is_allowed, keep_cuts
from gpuforest.backends.cpu.held_view import (
    WHOLE,
    HeldView,
    Piece,
    moments_at,
    row_at,
    scale_of,
)
from gpuforest.backends.cpu.histogram import BLOCK, STRIDE, Block, Selection, histogram_at
from gpuforest.backends.cpu.matrix import Bins
from gpuforest.backends.cpu.records import Cut, Held
from gpuforest.backends.cpu.statistics import WIDE, Moments, Packed, Scale, Stat, SumAlone
from gpuforest.backends.cpu.vectors import add_to, load_words, store_words
from gpuforest.core.arrays import Integers, Records, aligned_zeros
from gpuforest.core.constants import FROM_ROWS, N_BINS, NO_SLOT
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, at, pointer_to, pointers, prefetch
from gpuforest.core.jit import compiled, inlined, inner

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
    piece: Piece,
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
    return Selection(Bins(held.bins, held.row_stride), scratch.features, n)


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
    cuts: Pointer[Cut],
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
                scale, total = scale_of(nodes[member].scale), _total_of(kind, nodes[member])
                keep_cuts(search, scale, total, out, n, position, at(cuts, member))


@inner
def _cut_few(
    kind: Stat,
    held: HeldView,
    search: Search,
    node: Held,
    chosen: Selection,
    scratch: _Scratch,
    cuts: Pointer[Cut],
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
        keep_cuts(search, scale, total, scratch.candidates, n, scratch.positions[k], cuts)


@compiled
def cut_wholes(
    kind: Stat,
    held: HeldView,
    search: Search,
    chunk: Chunk,
    nodes: Records,
    pieces: Records,
    words: Integers,
    cuts: Records,
) -> None:
    """Search those pieces that are whole nodes."""
    held, search, chunk, scratch = (
        pointers(held),
        pointers(search),
        pointers(chunk),
        _lay_out(words),
    )
    for piece in pieces:
        if piece.part != WHOLE:
            continue
        index, node = piece.node, nodes[piece.node]
        needs_all, hists = node.slot != NO_SLOT or node.sibling >= 0, scratch.hists
        chosen = _choose_features(held, search, chunk, index, needs_all, scratch)
        if not needs_all and node.stop - node.start <= _FEW_ROWS:
            _cut_few(kind, held, search, node, chosen, scratch, at(pointers(cuts), index))
            continue
        if node.slot != NO_SLOT:
            hists = _slot_at(kind, search, chunk, node.slot)
        if node.source == FROM_ROWS:
            _build(kind, search.scorer.criterion, held, node, piece, chosen, scratch.block, hists)
        _cut_family(
            kind, search, chunk, pointers(nodes), index, chosen, hists, scratch, pointers(cuts)
        )


@compiled
def add_parts(
    kind: Stat | SumAlone,
    held: HeldView,
    search: Search,
    chunk: Chunk,
    nodes: Records,
    pieces: Records,
    words: Integers,
    parts: Integers,
) -> None:
    """The histograms of the other pieces, into parts[piece.part]."""
    held, search, chunk, scratch = (
        pointers(held),
        pointers(search),
        pointers(chunk),
        _lay_out(words),
    )
    for piece in pieces:
        if piece.part != WHOLE:
            node, hists = nodes[piece.node], pointers(parts[piece.part])
            needs_all = node.slot != NO_SLOT or node.sibling >= 0
            chosen = _choose_features(held, search, chunk, piece.node, needs_all, scratch)
            _build(kind, search.scorer.criterion, held, node, piece, chosen, scratch.block, hists)


@compiled
def cut_parts(
    kind: Stat,
    held: HeldView,
    search: Search,
    chunk: Chunk,
    nodes: Records,
    pieces: Records,
    words: Integers,
    parts: Integers,
    cuts: Records,
) -> None:
    """Search the nodes that `add_parts` has summed in parts."""
    held, search, chunk, scratch = (
        pointers(held),
        pointers(search),
        pointers(chunk),
        _lay_out(words),
    )
    for piece in pieces:
        if piece.part == WHOLE:
            continue
        index, node, part = piece.node, nodes[piece.node], pointers(parts[piece.part])
        needs_all, hists = node.slot != NO_SLOT or node.sibling >= 0, scratch.hists
        chosen = _choose_features(held, search, chunk, index, needs_all, scratch)
        if node.slot != NO_SLOT:
            hists = _slot_at(kind, search, chunk, node.slot)
        kept = -as_int(piece.start != node.start)
        for word in range(chosen.n * STRIDE * len(kind)):
            hists[word] = (hists[word] & kept) + part[word]
        if piece.stop == node.stop:
            _cut_family(
                kind, search, chunk, pointers(nodes), index, chosen, hists, scratch, pointers(cuts)
            )
