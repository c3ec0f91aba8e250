"""The split finder's groups of rows, on the CPU. CUDA twin: cuda/nodes.py."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.codes import coded
from gpuforest.backends.cpu.cuts import (
    Source,
    add_tile,
    add_totals,
    cut_histograms,
    cut_nodes,
    cut_runs,
)
from gpuforest.backends.cpu.histogram import BLOCK, STRIDE, Bins, new_block
from gpuforest.backends.cpu.split import new_candidates
from gpuforest.backends.cpu.statistics import BY_COUNT, BY_ROW, PACKED, SUM_ALONE, WIDE, Weights
from gpuforest.backends.cpu.workspace import CHUNK
from gpuforest.backends.protocol import Rules, Table
from gpuforest.core.arrays import plain
from gpuforest.core.constants import CUT, ENTRY, N_BINS
from gpuforest.core.criteria import SQUARED_ERROR
from gpuforest.core.intrinsics import Stat
from gpuforest.core.threads import run_all, spans

_TILE = 2**15  # Rows worth a thread.
_ENDS = np.minimum, np.maximum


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
            add_totals(self.y, self.row_weights, self.offsets, frames, totals)
            return totals
        # Pieces are nodes cut at the tiles' ends, so that threads can share a large node.
        tiles = spans(self.n_rows, self.n_threads, 4 * _TILE)
        pieces = np.union1d(self.offsets, tiles)
        firsts = np.searchsorted(pieces, self.offsets)
        frames, parts = np.repeat(frames, np.diff(firsts)), np.empty((len(pieces) - 1, 4), np.int64)
        tasks = [(pieces[a:], frames[a:], parts[a:b]) for a, b in np.searchsorted(pieces, tiles)]
        run_all(functools.partial(add_totals, self.y, self.row_weights), tasks, self.n_threads)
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
            cut_nodes(zero, coded(rules), source, nodes, positions, scratch, cuts)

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

    def _source(self, features: NDArray[np.int32]) -> Source:
        bins = Bins(self.table.bins, self.table.n_features)
        rows = np.empty(0, np.uint32) if self.rows is None else plain(self.rows)
        entries = np.empty(BLOCK, ENTRY)
        return Source(bins, self.weights, rows, self.y, features, new_block(), entries)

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
        return cut_histograms(zero, coded(rules), frame, hist, at, new_candidates(), cuts)

    def _histograms(self, zero: Stat, frame: Any, node: Any, features: Any) -> NDArray[np.int64]:
        first, last = self.offsets[node : node + 2]

        def tile(start: int, stop: int) -> Any:
            hist = np.empty((len(features), STRIDE, len(zero)), np.int64)
            add_tile(zero, self._source(features), frame, first + start, first + stop, hist)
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
        n = cut_runs(coded(rules), source, nodes, position, new_candidates(room), cuts, keep_all)
        return cuts[:n] if keep_all else cuts


def _chunks(n: int) -> list[Any]:
    return [np.arange(start, min(start + 2 * CHUNK, n)) for start in range(0, n, 2 * CHUNK)]
