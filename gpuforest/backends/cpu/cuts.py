"""The split finder's loops: from groups of rows to CUT records.

CUDA twins: kernels/measure.cu, split.cu and sorted.cu.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import histogram
from gpuforest.backends.cpu.candidates import TAG_BIN, TAG_MISSING_LEFT, Candidates, list_bins
from gpuforest.backends.cpu.histogram import BLOCK, STRIDE, Block, Selection, histogram_at
from gpuforest.backends.cpu.matrix import Bins, unordered
from gpuforest.backends.cpu.records import Cut, Entry
from gpuforest.backends.cpu.split import NO_GAIN, Scorer, score
from gpuforest.backends.cpu.statistics import (
    WIDE,
    Moments,
    RowSet,
    Scale,
    Stat,
    SumAlone,
    Weights,
    moments_of,
    stat_of,
    unpacked,
)
from gpuforest.backends.cpu.vectors import accumulator, add_to, load, store
from gpuforest.core.arrays import Features, Floats, Integers, Records, Rows
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import compiled, inlined, inner


class Search(NamedTuple):
    """Node i has places offsets[i] to offsets[i + 1], and is searched under scales[i]."""

    scorer: Scorer
    offsets: Integers
    scales: Records
    keeps_all: bool  # Every cut of the only node; or else the best of each node, at its number.


class Tiling(NamedTuple):
    """What a thread needs to build histograms. `y` goes by place in `rows`, empty for all rows."""

    bins: Bins
    weights: Weights
    rows: Rows
    y: Floats
    features: Features
    block: Block
    entries: Pointer[Entry]  # Made a block at a time, so that they never leave the cache.
    hists: Integers


@inlined
def _copy(of: Scale) -> Scale:
    """A record, which would be read again and again, as a tuple."""
    return Scale(of.centre, of.unit, of.weight_scale, of.sum_scale, of.square_scale)


@compiled
def add_totals(
    y: Floats, weights: Floats, starts: Integers, scales: Records, out: Integers
) -> None:
    """`weights` is empty if all are 1."""
    for piece in range(len(out)):
        scale, sum, weight, square = _copy(scales[piece]), 0, 0, 0
        for i in range(starts[piece], starts[piece + 1]):
            own = moments_of(pointers(y)[i], pointers(weights)[i] if len(weights) else 1.0, scale)
            sum, weight, square = sum + own.sum, weight + own.weight, square + own.square
        store(pointers(out), piece, Moments(starts[piece + 1] - starts[piece], sum, weight, square))


@inlined
def _write_cut(cut: Cut, total: Stat, out: Candidates, n: int, i: int, position: int) -> None:
    """From candidate i of a feature's n."""
    left, tag = unpacked(load(total, out.stats, i)), out.tags[i]
    cut.gain = -np.inf if out.gains[i] == NO_GAIN else unordered(out.gains[i])
    cut.count, cut.sum, cut.weight, cut.square = left
    cut.position, cut.bin = position, tag // TAG_BIN
    is_last = i + 1 == n or (out.tags[i + 1] ^ tag) & TAG_MISSING_LEFT != 0
    cut.next_bin = MISSING_WIDE_BIN if is_last else out.tags[i + 1] // TAG_BIN
    has_missing = out.tags[n - 1] & TAG_MISSING_LEFT != 0
    cut.missing_left = as_int(tag & TAG_MISSING_LEFT != 0) if has_missing else -1


@inner
def _keep_cuts(
    search: Search,
    node: int,
    total: Stat,
    out: Candidates,
    n: int,
    position: int,
    cuts: Pointer[Cut],
) -> int:
    """Score one feature's candidates. If all are kept, returns how many were written."""
    top, n_written, best = score(search.scorer, _copy(search.scales[node]), total, out, n), 0, -1
    if search.keeps_all:
        for i in range(n):
            _write_cut(cuts[n_written], total, out, n, i, position)
            n_written += cuts[n_written].count < unpacked(total).n_rows
    elif top != NO_GAIN and not unordered(top) <= cuts[node].gain:
        for i in range(n):
            if out.gains[i] == top and (best < 0 or out.tags[i] < out.tags[best]):
                best = i
        _write_cut(cuts[node], total, out, n, best, position)
    return n_written


@compiled
def add_tile(kind: Stat | SumAlone, tiling: Tiling, scale: Scale, start: int, stop: int) -> None:
    own = pointers(tiling)
    chosen = Selection(own.bins, own.features, len(tiling.features))
    histogram.clear(own.hists, chosen.n * STRIDE * len(kind))
    for first in range(start, stop, BLOCK):
        rows = RowSet(own.entries, min(BLOCK, stop - first), own.weights, _copy(scale))
        for i in range(rows.n):
            entry, row = own.entries[i], own.rows[first + i] if len(tiling.rows) else first + i
            entry.row, entry.count, entry.y = row, 1, own.y[first + i]
        histogram.add_rows(kind, rows, chosen, own.block, own.hists)


@compiled
def cut_histograms(
    kind: Stat,
    search: Search,
    node: int,
    hists: Integers,
    first: int,
    out: Candidates,
    cuts: Records,
) -> int:
    """`hists` are of the features from position `first` on."""
    total, out, n_written = histogram.total_in(kind, pointers(hists)), pointers(out), 0
    for k in range(len(hists)):
        n = list_bins(kind, histogram_at(kind, pointers(hists), k), MISSING_BIN, 0, out, 0)
        rest = at(pointers(cuts), n_written)
        n_written += _keep_cuts(pointers(search), node, total, out, n, first + k, rest)
    return n_written


@compiled
def cut_nodes(
    kind: Stat,
    search: Search,
    nodes: Integers,
    tiling: Tiling,
    first: int,
    out: Candidates,
    cuts: Records,
) -> None:
    for node in nodes:
        add_tile(kind, tiling, search.scales[node], search.offsets[node], search.offsets[node + 1])
        cut_histograms(kind, search, node, tiling.hists, first, out, cuts)


@inner
def _list_sorted(rows: RowSet, bins: Pointer[int], out: Candidates) -> tuple[int, Moments]:
    """As `list_bins`, from entries sorted by bin. Returns the candidates' number and the total."""
    missing, n_present, n = accumulator(WIDE), rows.n, 0
    while n_present and bins[n_present - 1] == MISSING_WIDE_BIN:
        n_present -= 1
        add_to(missing, 0, stat_of(WIDE, rows, n_present))
    left = accumulator(WIDE)
    for side in range(1 + (n_present < rows.n)):
        store(left, 0, load(WIDE, missing, 0) if side else WIDE)
        for i in range(n_present):
            store(out.stats, n, add_to(left, 0, stat_of(WIDE, rows, i)))
            out.tags[n] = bins[i] * TAG_BIN + side * TAG_MISSING_LEFT
            n += i + 1 == n_present or bins[i + 1] != bins[i]
    return n, load(WIDE, left, 0)


@compiled
def cut_sorted(
    search: Search,
    weights: Weights,
    entries: Records,
    bins: Rows,
    position: int,
    out: Candidates,
    cuts: Records,
) -> int:
    """One feature of four-byte bins, by which each node's entries are sorted."""
    out, n_written = pointers(out), 0
    for node in range(len(search.scales)):
        start, size = search.offsets[node], search.offsets[node + 1] - search.offsets[node]
        scale = _copy(search.scales[node])
        rows = RowSet(at(pointers(entries), start), size, pointers(weights), scale)
        n, total = _list_sorted(rows, at(pointers(bins), start), out)
        n_written = _keep_cuts(pointers(search), node, total, out, n, position, pointers(cuts))
    return n_written
