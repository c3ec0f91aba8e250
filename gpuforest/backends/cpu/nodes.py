"""The split finder's groups of rows, on the CPU. CUDA twin: kernels/nodes.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.arrays import plain
from gpuforest.backends.cpu.bootstrap import fill_entries
from gpuforest.backends.cpu.criteria import Judge
from gpuforest.backends.cpu.histogram import STRIDE, Bins, add_rows, clear, new_block, total_in
from gpuforest.backends.cpu.intrinsics import Pointer, Stat, at, load, plus, pointers, store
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
    WIDE,
    Frame,
    Weights,
    extremes,
    stat_of,
    stat_weight,
    total_of,
)
from gpuforest.backends.cpu.threads import run_all, spans
from gpuforest.backends.cpu.workspace import CHUNK
from gpuforest.backends.protocol import Rules, Table
from gpuforest.constants import CUT, MISSING_BIN, MISSING_WIDE_BIN, N_BINS, SQUARED_ERROR
from gpuforest.jit import compiled, inlined, inner

_TILE = 2**15  # Rows worth a thread.


@inlined
def _frame(record: Any) -> Frame:
    scales = record.weight_scale, record.sum_scale, record.square_scale
    return Frame(record.centre, record.unit, *scales)


@compiled
def _extremes(weights: Weights, entries: Any, starts: Any, out: Any) -> None:
    for i in range(len(out)):
        rows, n = at(pointers(entries), 2 * starts[i]), starts[i + 1] - starts[i]
        out[i, 0], out[i, 1], out[i, 2] = extremes(pointers(weights), rows, n)


@compiled
def _totals(weights: Weights, entries: Any, starts: Any, out: Any, frames: Any) -> None:
    for i in range(len(out)):
        rows, n = at(pointers(entries), 2 * starts[i]), starts[i + 1] - starts[i]
        store(pointers(out), i, total_of(WIDE, pointers(weights), _frame(frames[i]), rows, n))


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
    bins, weights, entries = pointers(source[0]), pointers(source[1]), pointers(source[2])
    features, block, words = pointers(source[3]), pointers(source[4]), pointers(hist)
    rows, n, count = at(entries, 2 * start), stop - start, len(source[3])
    clear(words, count * STRIDE * len(zero))
    add_rows(zero, bins, weights, _frame(frame), rows, n, features, count, words, block, False)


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
        self.weights = Weights(BY_COUNT, np.empty(0))
        if weights is not None:
            self.weights = Weights(BY_ROW, plain(weights))
        self.n_rows = int(offsets[-1])
        self.rows = np.arange(self.n_rows, dtype=np.uint32) if rows is None else rows
        self.entries = np.empty(2 * self.n_rows, np.int64)
        y, ones = plain(y), np.empty(0, np.uint32)
        self.tiles = spans(self.n_rows, n_threads, 4 * _TILE)
        tasks = [(self.rows[a:b], ones, y, self.entries[2 * a :]) for a, b in self.tiles]
        run_all(fill_entries, tasks, n_threads)
        # Pieces are nodes cut at the tiles' ends, so that threads can share a large node.
        self.pieces = np.union1d(offsets, self.tiles)
        self.first_pieces = np.searchsorted(self.pieces, offsets)

    def _by_piece(self, loop: Any, out: Any, *more: Any) -> Any:
        tasks = [
            (self.weights, self.entries, self.pieces[a:], out[a:b], *(x[a:b] for x in more))
            for a, b in np.searchsorted(self.pieces, self.tiles)
        ]
        run_all(loop, tasks, self.n_threads)
        return out

    def extremes(self) -> NDArray[np.float64]:
        parts = self._by_piece(_extremes, np.empty((len(self.pieces) - 1, 3)))
        result = np.maximum.reduceat(parts, self.first_pieces[:-1])
        result[:, 0] = np.minimum.reduceat(parts[:, 0], self.first_pieces[:-1])
        return result

    def totals(self, frames: NDArray[np.void]) -> NDArray[np.int64]:
        frames = np.repeat(frames, np.diff(self.first_pieces))
        parts = self._by_piece(_totals, np.empty((len(frames), 4), np.int64), frames)
        return np.add.reduceat(parts, self.first_pieces[:-1])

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
            scratch = np.empty(len(positions) * STRIDE * len(zero), np.int64), new_candidates()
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

    def _source(self, features: NDArray[np.int32]) -> Any:
        bins = Bins(self.table.bins, self.table.n_features)
        return bins, self.weights, self.entries, features, new_block()

    def _cut_large(
        self, zero: Stat, rules: Rules, frame: Any, node: Any, features: Any, at: Any, cuts: Any
    ) -> int:
        first, last = self.offsets[node : node + 2]

        def tile(start: int, stop: int) -> Any:
            hist = np.empty(len(at) * STRIDE * len(zero), np.int64)
            _add_tile(zero, self._source(features[at]), frame, first + start, first + stop, hist)
            return hist

        tiles = spans(int(last - first), self.n_threads, _TILE)
        hist = sum(run_all(tile, tiles, self.n_threads))
        return _cut_histograms(zero, rules, frame, hist, at, new_candidates(), cuts)

    def _cut_column(
        self, frames: Any, position: int, feature: int, rules: Rules, keep_all: bool
    ) -> Any:
        bins, sizes = self.table.bins[feature][self.rows], np.diff(self.offsets)
        order = np.argsort(np.repeat(np.arange(len(frames)) << 32, sizes) | bins)
        source = self.weights, self.entries.reshape(-1, 2).take(order, axis=0), bins[order]
        room = 2 * min(int(sizes.max()), len(self.table.low[feature])) + 2
        cuts, nodes = _no_cuts(room if keep_all else len(frames)), (self.offsets, frames)
        n = _cut_runs(rules, source, nodes, position, new_candidates(room), cuts, keep_all)
        return cuts[:n] if keep_all else cuts


def _chunks(n: int) -> list[Any]:
    return [np.arange(start, min(start + 2 * CHUNK, n)) for start in range(0, n, 2 * CHUNK)]
