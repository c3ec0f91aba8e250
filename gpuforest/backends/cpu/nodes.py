"""The split finder's groups of rows, on the CPU. CUDA twin: cuda/nodes.py."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.arrays import plain
from gpuforest.backends.cpu.criteria import Judge
from gpuforest.backends.cpu.histogram import (
    BLOCK,
    STRIDE,
    Bins,
    Block,
    add_rows,
    clear,
    new_block,
    total_in,
)
from gpuforest.backends.cpu.intrinsics import (
    Pointer,
    Stat,
    at,
    float_bits,
    load,
    plus,
    pointers,
    store,
)
from gpuforest.backends.cpu.matrix import unordered
from gpuforest.backends.cpu.split import (
    NO_GAIN,
    TAG_BIN,
    TAG_MISSING_LEFT,
    Candidates,
    list_bins,
    new_candidates,
    score,
)
from gpuforest.backends.cpu.statistics import (
    BY_COUNT,
    BY_ROW,
    LOW_WORD,
    PACKED,
    SUM_ALONE,
    WIDE,
    Frame,
    Weights,
    stat_of,
    stat_weight,
    wide_stat,
)
from gpuforest.backends.cpu.threads import run_all, spans
from gpuforest.backends.cpu.workspace import CHUNK
from gpuforest.backends.protocol import Rules, Table
from gpuforest.constants import CUT, ENTRY, MISSING_BIN, MISSING_WIDE_BIN, N_BINS, SQUARED_ERROR
from gpuforest.jit import compiled, inlined, inner

_TILE = 2**15  # Rows worth a thread.
_ENDS = np.minimum, np.maximum


class _Source(NamedTuple):
    """What a thread needs to build histograms. `y` goes by place in `rows`, empty for all rows."""

    bins: Bins
    weights: Weights
    rows: Any
    y: Any
    features: Any
    block: Block
    entries: Any


@inlined
def _frame(record: Any) -> Frame:
    scales = record.weight_scale, record.sum_scale, record.square_scale
    return Frame(record.centre, record.unit, *scales)


@compiled
def _totals(y: Any, weights: Any, starts: Any, frames: Any, out: Any) -> None:
    """`weights` is empty if all are 1."""
    for piece in range(len(out)):
        frame, total = _frame(frames[piece]), WIDE
        for i in range(np.uint64(starts[piece]), np.uint64(starts[piece + 1])):
            stat = wide_stat(frame, weights[i] if len(weights) else 1.0, y[i])
            total = 1 + total[0], total[1] + stat[1], total[2] + stat[2], total[3] + stat[3]
        store(pointers(out), piece, total)


@inner
def _keep_cuts(
    rules: Rules, frame: Frame, total: Stat, out: Candidates, n: int, position: int, cuts: Any
) -> int:
    """Score one feature's candidates. Write all to `cuts` and return how many; or, if it has a
    single place, put the best there if it is better."""
    judge = Judge(rules.criterion, rules.min_samples_leaf, 0.0, frame.sum_scale**2 / frame[4])
    top, start, stop = score(judge, total, out, n), 0, n
    if len(cuts) == 1:
        if top == NO_GAIN or unordered(top) <= cuts[0].gain:
            return 0
        start = -1
        for i in range(n):
            if out.gains[i] == top and (start < 0 or out.tags[i] < out.tags[start]):
                start, stop = i, i + 1
    n_written = 0
    for i in range(start, stop):
        left, tag, cut = load(total, out.stats, i), out.tags[i], cuts[n_written]
        cut.gain = -np.inf if out.gains[i] == NO_GAIN else unordered(out.gains[i])
        cut.count, cut.sum, cut.weight = left[0] & LOW_WORD, left[1], stat_weight(left)
        cut.square = left[-1] if len(total) == 4 else 0
        cut.position, cut.bin = position, tag // TAG_BIN
        is_last = i + 1 == n or (out.tags[i + 1] ^ tag) & TAG_MISSING_LEFT != 0
        cut.next_bin = MISSING_WIDE_BIN if is_last else out.tags[i + 1] // TAG_BIN
        has_missing = out.tags[n - 1] & TAG_MISSING_LEFT != 0
        cut.missing_left = np.int64(tag & TAG_MISSING_LEFT != 0) if has_missing else -1
        n_written += cut.count < total[0] & LOW_WORD
    return n_written


@compiled
def _add_tile(zero: Stat, source: Any, frame: Any, start: int, stop: int, hist: Any) -> None:
    """Entries are made a block at a time, so that they never leave the cache."""
    (bins, weights, rows, y, features, block, entries), own = pointers(source), _frame(frame)
    words, count = pointers(hist), len(source.features)
    clear(words, count * STRIDE * len(zero))
    for first in range(start, stop, BLOCK):
        n = min(BLOCK, stop - first)
        for i in range(n):
            entries[2 * i] = (rows[first + i] if len(source.rows) else first + i) | 1 << 32
            entries[2 * i + 1] = float_bits(y[first + i])
        add_rows(zero, bins, weights, own, entries, n, features, count, words, block, False)


@compiled
def _cut_histograms(
    zero: Stat, rules: Rules, frame: Any, hist: Any, positions: Any, scratch: Any, cuts: Any
) -> int:
    out, total, n_written = pointers(scratch), total_in(zero, pointers(hist)), 0
    for k in range(len(positions)):
        n = list_bins(zero, at(pointers(hist), k * STRIDE * len(zero)), MISSING_BIN, 0, out, 0)
        rest = cuts if len(cuts) == 1 else cuts[n_written:]
        n_written += _keep_cuts(rules, _frame(frame), total, out, n, positions[k], rest)
    return n_written


@compiled
def _cut_nodes(
    zero: Stat, rules: Rules, source: Any, nodes: Any, positions: Any, scratch: Any, cuts: Any
) -> None:
    (listed, offsets, frames), (hist, candidates) = nodes, scratch
    for node in listed:
        _add_tile(zero, source, frames[node], offsets[node], offsets[node + 1], hist)
        own = cuts[node : node + 1]
        _cut_histograms(zero, rules, frames[node], hist, positions, candidates, own)


@inner
def _list_runs(weights: Weights, frame: Frame, run: Any, n: int, out: Candidates) -> Any:
    """As `list_bins`, from entries sorted by bin. Returns the candidates' number and the total."""
    entries, bins = run
    missing, n_listed = WIDE, 0
    while n and bins[n - 1] == MISSING_WIDE_BIN:
        missing, n = plus(missing, stat_of(WIDE, weights, frame, entries, n - 1)), n - 1
    left = missing
    for side in range(1 + (missing[0] > 0)):
        left = missing if side else WIDE
        for i in range(n):
            left = plus(left, stat_of(WIDE, weights, frame, entries, i))
            store(out.stats, n_listed, left)
            out.tags[n_listed] = bins[i] * TAG_BIN + side * TAG_MISSING_LEFT
            n_listed += i + 1 == n or bins[i + 1] != bins[i]
    return n_listed, left


@compiled
def _cut_runs(
    rules: Rules, source: Any, nodes: Any, position: int, scratch: Any, cuts: Any, keep_all: bool
) -> int:
    weights, entries, bins = pointers(source[0]), pointers(source[1]), pointers(source[2])
    offsets, frames = nodes
    n_written = 0
    for node in range(len(frames)):
        start, frame, out = offsets[node], _frame(frames[node]), pointers(scratch)
        run: tuple[Pointer, Pointer] = at(entries, 2 * start), at(bins, start)
        n, total = _list_runs(weights, frame, run, offsets[node + 1] - start, out)
        own = cuts if keep_all else cuts[node : node + 1]
        n_written = _keep_cuts(rules, frame, total, out, n, position, own)
    return n_written


def _no_cuts(n: int) -> NDArray[np.void]:
    cuts = np.zeros(n, CUT)
    cuts["gain"] = -np.inf
    return cuts


class CpuNodes:
    def __init__(
        self, table: Table, y: Any, weights: Any, rows: Any, offsets: Any, n_threads: int
    ) -> None:
        self.table, self.offsets, self.n_threads = table, offsets, n_threads
        self.n_rows, self.rows = int(offsets[-1]), rows
        self.y = self._gather(y)
        self.weights, self.row_weights = Weights(BY_COUNT, np.empty(0)), np.empty(0)
        if weights is not None:
            self.weights, self.row_weights = Weights(BY_ROW, plain(weights)), self._gather(weights)

    def _gather(self, vector: NDArray[Any]) -> NDArray[Any]:
        return plain(vector) if self.rows is None else vector.take(self.rows)

    def extremes(self) -> NDArray[np.float64]:
        starts, result = self.offsets[:-1], np.ones((len(self.offsets) - 1, 3))
        result[:, 0], result[:, 1] = (end.reduceat(self.y, starts) for end in _ENDS)
        if len(self.row_weights):
            result[:, 2] = np.maximum.reduceat(self.row_weights, starts)
        return result

    def totals(self, frames: NDArray[np.void]) -> NDArray[np.int64]:
        if self.n_rows < 8 * _TILE:
            totals = np.empty((len(frames), 4), np.int64)
            _totals(self.y, self.row_weights, self.offsets, frames, totals)
            return totals
        # Pieces are nodes cut at the tiles' ends, so that threads can share a large node.
        tiles = spans(self.n_rows, self.n_threads, 4 * _TILE)
        pieces = np.union1d(self.offsets, tiles)
        firsts = np.searchsorted(pieces, self.offsets)
        frames, parts = np.repeat(frames, np.diff(firsts)), np.empty((len(pieces) - 1, 4), np.int64)
        tasks = [(pieces[a:], frames[a:], parts[a:b]) for a, b in np.searchsorted(pieces, tiles)]
        run_all(functools.partial(_totals, self.y, self.row_weights), tasks, self.n_threads)
        return np.add.reduceat(parts, firsts[:-1])

    def best_cuts(self, frames: Any, features: NDArray[np.int32], rules: Rules) -> Any:
        cuts = _no_cuts(len(frames))
        if self.table.wide:
            for start in range(0, len(features), self.n_threads):
                batch = list(enumerate(features[start : start + self.n_threads], start))
                tasks = [(frames, *feature, rules, False) for feature in batch]
                for found in run_all(self._cut_column, tasks, self.n_threads):
                    cuts = np.where(found["gain"] > cuts["gain"], found, cuts)
            return cuts
        is_packed = self.weights.kind == BY_COUNT and rules.criterion == SQUARED_ERROR
        zero = PACKED if is_packed else WIDE
        is_large = np.diff(self.offsets) > max(2 * _TILE, self.n_rows // (4 * self.n_threads))
        small = np.flatnonzero(~is_large)

        def whole_nodes(listed: Any, positions: Any) -> None:
            scratch = np.empty((len(positions), STRIDE, len(zero)), np.int64), new_candidates()
            source, nodes = self._source(features[positions]), (listed, self.offsets, frames)
            _cut_nodes(zero, rules, source, nodes, positions, scratch, cuts)

        for positions in _chunks(len(features)):
            for node in np.flatnonzero(is_large):
                own = cuts[node : node + 1]
                self._cut_large(zero, rules, frames[node], node, features, positions, own)
            if len(small):
                n_parts = min(self.n_threads, len(small), 1 + self.n_rows // _TILE)
                parts = [(small[part::n_parts].copy(), positions) for part in range(n_parts)]
                run_all(whole_nodes, parts, self.n_threads)
        return cuts

    def all_cuts(self, frames: Any, features: NDArray[np.int32], rules: Rules) -> Any:
        if self.table.wide:
            tasks = [(frames, *feature, rules, True) for feature in enumerate(features)]
            return np.concatenate(run_all(self._cut_column, tasks, self.n_threads))
        parts = []
        for positions in _chunks(len(features)):
            cuts = _no_cuts(len(positions) * 2 * N_BINS)
            n = self._cut_large(WIDE, rules, frames[0], 0, features, positions, cuts)
            parts.append(cuts[:n])
        return np.concatenate(parts)

    def _source(self, features: NDArray[np.int32]) -> _Source:
        bins = Bins(self.table.bins, self.table.n_features)
        rows = np.empty(0, np.uint32) if self.rows is None else plain(self.rows)
        entries = np.empty(BLOCK, ENTRY)
        return _Source(bins, self.weights, rows, self.y, features, new_block(), entries)

    def _cut_large(
        self, zero: Stat, rules: Rules, frame: Any, node: Any, features: Any, at: Any, cuts: Any
    ) -> int:
        listed, known = features[at].tolist(), self.table.counts
        is_whole = zero == PACKED and self.rows is None and len(self.offsets) == 2
        if is_whole and all(feature in known for feature in listed):
            sums = self._histograms(SUM_ALONE, frame, node, features[at])
            hist = np.dstack([[known[feature] for feature in listed], sums])
        else:
            hist = self._histograms(zero, frame, node, features[at])
            if is_whole:
                known.update(zip(listed, hist[..., 0].copy(), strict=True))
        return _cut_histograms(zero, rules, frame, hist, at, new_candidates(), cuts)

    def _histograms(self, zero: Stat, frame: Any, node: Any, features: Any) -> NDArray[np.int64]:
        first, last = self.offsets[node : node + 2]

        def tile(start: int, stop: int) -> Any:
            hist = np.empty((len(features), STRIDE, len(zero)), np.int64)
            _add_tile(zero, self._source(features), frame, first + start, first + stop, hist)
            return hist

        tiles = spans(int(last - first), self.n_threads, _TILE)
        return functools.reduce(np.add, run_all(tile, tiles, self.n_threads))

    def _cut_column(
        self, frames: Any, position: int, feature: int, rules: Rules, keep_all: bool
    ) -> Any:
        bins, sizes = self._gather(self.table.bins[feature]), np.diff(self.offsets)
        order = np.argsort(np.repeat(np.arange(len(frames)) << 32, sizes) | bins)
        entries = np.empty(self.n_rows, ENTRY)
        entries["row"] = order if self.rows is None else self.rows[order]
        entries["count"], entries["y"] = 1, self.y[order]
        source = self.weights, entries, bins[order]
        room = 2 * min(int(sizes.max()), len(self.table.low[feature])) + 2
        cuts, nodes = _no_cuts(room if keep_all else len(frames)), (self.offsets, frames)
        n = _cut_runs(rules, source, nodes, position, new_candidates(room), cuts, keep_all)
        return cuts[:n] if keep_all else cuts


def _chunks(n: int) -> list[Any]:
    return [np.arange(start, min(start + 2 * CHUNK, n)) for start in range(0, n, 2 * CHUNK)]
