"""The split finder's groups of rows, on the CPU. CUDA twin: cuda/nodes.py."""

import functools

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu import cuts as loops
from gpuforest.backends.cpu.candidates import new_candidates
from gpuforest.backends.cpu.cuts import Search, Tiling
from gpuforest.backends.cpu.histogram import BLOCK, STRIDE, new_block
from gpuforest.backends.cpu.matrix import Bins
from gpuforest.backends.cpu.split import scorer_of
from gpuforest.backends.cpu.statistics import PACKED, SUM_ALONE, WIDE, Stat, SumAlone, weights_of
from gpuforest.backends.protocol import Rules, Table
from gpuforest.core.arrays import Element, Features, Floats, Integers, Records, Rows, plain
from gpuforest.core.constants import CUT, ENTRY, N_BINS
from gpuforest.core.criteria import Statistic
from gpuforest.core.threads import run_all, spans

_TILE = 2**15  # Rows worth a thread.
_CHUNK = 64  # Features whose histograms are built together.


def _no_cuts(n: int) -> Records:
    cuts = np.zeros(n, CUT)
    cuts["gain"] = -np.inf
    return cuts


class CpuNodes:
    def __init__(
        self,
        table: Table,
        y: Floats,
        weights: Floats | None,
        rows: Rows | None,
        offsets: Integers,
        n_threads: int,
    ) -> None:
        self.table, self.offsets, self.n_threads = table, offsets, n_threads
        self.n_rows, self.rows = int(offsets[-1]), rows
        self.y, self.weights = self._gather(y), weights_of(weights)
        self.row_weights = np.empty(0) if weights is None else self._gather(weights)

    def _gather(self, vector: NDArray[Element]) -> NDArray[Element]:
        return plain(vector) if self.rows is None else vector.take(self.rows)

    def extremes(self) -> Floats:
        starts, result = self.offsets[:-1], np.ones((len(self.offsets) - 1, 3))
        result[:, 0] = np.minimum.reduceat(self.y, starts)
        result[:, 1] = np.maximum.reduceat(self.y, starts)
        if len(self.row_weights):
            result[:, 2] = np.maximum.reduceat(self.row_weights, starts)
        return result

    def totals(self, scales: Records) -> Integers:
        add_totals = functools.partial(loops.add_totals, self.y, self.row_weights)
        if self.n_rows < 8 * _TILE:
            add_totals(self.offsets, scales, totals := np.empty((len(scales), 4), np.int64))
            return totals
        # Pieces are nodes cut at the tiles' ends, so that threads can share a large node.
        tiles = spans(self.n_rows, self.n_threads, 4 * _TILE)
        pieces = np.union1d(self.offsets, tiles)
        firsts = np.searchsorted(pieces, self.offsets)
        scales, parts = np.repeat(scales, np.diff(firsts)), np.empty((len(pieces) - 1, 4), np.int64)
        tasks = [(pieces[a:], scales[a:], parts[a:b]) for a, b in np.searchsorted(pieces, tiles)]
        run_all(add_totals, tasks, self.n_threads)
        return np.add.reduceat(parts, firsts[:-1])

    def best_cuts(self, scales: Records, features: Features, rules: Rules) -> Records:
        search, cuts = Search(scorer_of(rules), self.offsets, scales, False), _no_cuts(len(scales))
        if self.table.wide:
            for first in range(0, len(features), self.n_threads):
                for found in self._cut_wide(
                    search, features[first : first + self.n_threads], first
                ):
                    cuts = np.where(found["gain"] > cuts["gain"], found, cuts)
            return cuts
        is_packed = not len(self.row_weights) and rules.criterion.statistic is Statistic.SUM
        kind: Stat = PACKED if is_packed else WIDE
        is_large = np.diff(self.offsets) > max(2 * _TILE, self.n_rows // (4 * self.n_threads))
        for first in range(0, len(features), _CHUNK):
            chunk = features[first : first + _CHUNK]
            for node in np.flatnonzero(is_large).tolist():
                hists = self._histograms(kind, scales, node, chunk)
                loops.cut_histograms(kind, search, node, hists, first, new_candidates(), cuts)
            self._cut_whole(kind, search, np.flatnonzero(~is_large), chunk, first, cuts)
        return cuts

    def all_cuts(self, scales: Records, features: Features, rules: Rules) -> Records:
        search, parts = Search(scorer_of(rules), self.offsets, scales, True), []
        if self.table.wide:
            return np.concatenate(self._cut_wide(search, features, 0))
        for first in range(0, len(features), _CHUNK):
            hists = self._histograms(WIDE, scales, 0, features[first : first + _CHUNK])
            cuts = _no_cuts(len(hists) * 2 * N_BINS)
            n = loops.cut_histograms(WIDE, search, 0, hists, first, new_candidates(), cuts)
            parts.append(cuts[:n])
        return np.concatenate(parts)

    def _tiling(self, kind: Stat | SumAlone, features: Features) -> Tiling:
        bins = Bins(self.table.bins, self.table.n_features)
        rows = np.empty(0, np.uint32) if self.rows is None else plain(self.rows)
        entries, hists = (
            np.empty(BLOCK, ENTRY),
            np.empty((len(features), STRIDE, len(kind)), np.int64),
        )
        return Tiling(
            bins, self.weights, rows, self.y, features.copy(), new_block(), entries, hists
        )

    def _cut_whole(
        self,
        kind: Stat,
        search: Search,
        nodes: Integers,
        chunk: Features,
        first: int,
        cuts: Records,
    ) -> None:
        """Each thread takes some of the nodes."""

        def cut(own: Integers) -> None:
            loops.cut_nodes(
                kind, search, own, self._tiling(kind, chunk), first, new_candidates(), cuts
            )

        n_parts = min(self.n_threads, len(nodes), 1 + self.n_rows // _TILE)
        run_all(cut, [(nodes[part::n_parts].copy(),) for part in range(n_parts)], self.n_threads)

    def _histograms(self, kind: Stat, scales: Records, node: int, chunk: Features) -> Integers:
        """The table keeps the counts of all its rows, which saves a sixth of later searches."""
        listed, known = chunk.tolist(), self.table.counts
        is_whole = kind == PACKED and self.rows is None and len(scales) == 1
        if is_whole and all(feature in known for feature in listed):
            sums = self._add_tiles(SUM_ALONE, scales, node, chunk)
            return np.dstack([[known[feature] for feature in listed], sums])
        hists = self._add_tiles(kind, scales, node, chunk)
        if is_whole:
            known.update(zip(listed, hists[..., 0].copy(), strict=True))
        return hists

    def _add_tiles(
        self, kind: Stat | SumAlone, scales: Records, node: int, chunk: Features
    ) -> Integers:
        """The threads share one node."""
        first, last = self.offsets[node : node + 2]

        def add_tile(start: int, stop: int) -> Integers:
            tiling = self._tiling(kind, chunk)
            loops.add_tile(kind, tiling, scales[node], first + start, first + stop)
            return tiling.hists

        tiles = spans(int(last - first), self.n_threads, _TILE)
        return functools.reduce(np.add, run_all(add_tile, tiles, self.n_threads))

    def _cut_wide(self, search: Search, features: Features, first: int) -> list[Records]:
        """Each feature's cuts, by sorting the nodes' rows."""
        sizes = np.diff(self.offsets)

        def cut(position: int, feature: int) -> Records:
            bins = self._gather(self.table.bins[feature])
            order = np.argsort(np.repeat(np.arange(len(sizes)) << 32, sizes) | bins)
            entries = np.empty(self.n_rows, ENTRY)
            entries["row"] = order if self.rows is None else self.rows[order]
            entries["count"], entries["y"] = 1, self.y[order]
            room = 2 * min(int(sizes.max()), len(self.table.low[feature])) + 2
            cuts, out = _no_cuts(room if search.keeps_all else len(sizes)), new_candidates(room)
            n = loops.cut_sorted(search, self.weights, entries, bins[order], position, out, cuts)
            return cuts[:n] if search.keeps_all else cuts

        return run_all(cut, enumerate(features.tolist(), first), self.n_threads)
