"""The split finder's groups of rows, on the device. Kernels: measure.cu, split.cu, sorted.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda import structs
from gpuforest.backends.cuda.layout import (
    NODE,
    ROW_WORDS,
    SLAB,
    TILE,
    WIDE,
    bin_stride,
    blocks,
    scoring_of,
)
from gpuforest.backends.cuda.matrix import MAX_KEY, flip_keys
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.split import Counts, choose_cuts
from gpuforest.backends.protocol import Rules, Table
from gpuforest.core.constants import CUT, ENTRY, N_BINS
from gpuforest.core.criteria import Statistic


class CudaNodes:
    def __init__(
        self, gpu: Gpu, table: Table, y: Buffer, weights: Any, rows: Any, offsets: Any
    ) -> None:
        self.gpu, self.table, n = gpu, table, int(offsets[-1])
        self.weights = structs.Weights(None if weights is None else gpu.upload(weights))
        self.entries = gpu.empty(n, ENTRY)
        listed = None if rows is None else gpu.upload(rows)
        gpu.launch("enter_rows", blocks(n), listed, n, y, self.entries, n)

        sizes = np.diff(offsets)
        tiles, slabs = -(-sizes // TILE), np.where(sizes > SLAB, -(-sizes // SLAB), 0)
        # The extremes start crossed, so no node counts as pure: a constant y has cuts here.
        nodes = self.nodes = np.zeros(len(sizes), NODE)
        nodes["low"], nodes["high"] = MAX_KEY, ~MAX_KEY
        nodes["start"], nodes["stop"] = offsets[:-1], offsets[1:]
        nodes["first_tile"], nodes["first_slab"] = tiles.cumsum() - tiles, slabs.cumsum() - slabs
        nodes["slot"] = np.where(slabs, (slabs > 0).cumsum() - 1, -1)
        indices = np.arange(len(sizes), dtype=np.int32)
        self.owners = [gpu.upload(indices.repeat(parts)) for parts in (tiles, slabs)]
        n_tiles, n_slabs = map(len, self.owners)
        self.counts = Counts(len(sizes), n_tiles, n_slabs, int(np.count_nonzero(slabs)))

    def _level(self, frames: Any = 0) -> structs.Level:
        self.nodes["frame"] = frames
        return structs.Level(self.gpu.upload(self.nodes), *self.owners)

    def extremes(self) -> NDArray[np.float64]:
        level = self._level()
        rows = self.entries, self.weights
        self.gpu.launch("measure_nodes", self.counts.n_tiles, *rows, level, 0.0)
        nodes = self.gpu.download(level.nodes)
        keys = np.column_stack([nodes["low"], nodes["high"], nodes["heaviest"]])
        return flip_keys(keys).view(np.float64)

    def totals(self, frames: NDArray[np.void]) -> NDArray[np.int64]:
        gpu, level = self.gpu, self._level(frames)
        totals = gpu.zeros(4 * len(frames), np.int64)
        gpu.launch("total_nodes", self.counts.n_tiles, self.entries, self.weights, level, totals)
        return gpu.download(totals).reshape(-1, 4)

    def best_cuts(self, frames: Any, features: NDArray[np.int32], rules: Rules) -> Any:
        if self.table.wide:
            return self._search_sorted(frames, features, rules, None)
        is_packed = self.weights.by_row is None and rules.criterion.statistic is Statistic.SUM
        chosen = self._search(is_packed, frames, features, rules, None)
        return self.gpu.download(chosen)["cut"]

    def all_cuts(self, frames: Any, features: NDArray[np.int32], rules: Rules) -> Any:
        if self.table.wide:
            sizes = [2 * len(self.table.low[feature]) for feature in features]
            parts = [self.gpu.zeros(size, CUT) for size in sizes]
            self._search_sorted(frames, features, rules, parts)
        else:
            parts = [self.gpu.zeros(2 * N_BINS * len(features), CUT)]
            self._search(False, frames, features, rules, parts[0])
        cuts = np.concatenate([self.gpu.download(part) for part in parts])
        return cuts[(cuts["count"] > 0) & (cuts["count"] < len(self.entries))]

    def _search(
        self, is_packed: bool, frames: Any, features: Any, rules: Rules, out: Any
    ) -> Buffer:
        shape = structs.Values(None, 0, 0, 0, self.table.n_rows, self.table.n_features, 0)
        columns = structs.Columns(shape, self.table.bins, bin_stride(shape.n_features), None, None)
        source = structs.Source(columns, self.weights, self.entries)
        listed = self.gpu.upload(features)  # Ascending, so a list of all is its own inverse.
        on_device = structs.Rules(
            *rules[1:], listed, listed if len(listed) == shape.n_features else None
        )
        level = self._level(frames)
        return choose_cuts(
            self.gpu,
            scoring_of(rules.criterion, is_packed),
            source,
            on_device,
            level,
            self.counts,
            False,
            out,
        )

    def _search_sorted(self, frames: Any, features: Any, rules: Rules, parts: Any) -> Any:
        gpu, level, entries = self.gpu, self._level(frames), self.entries
        n_tiles, on_device = (
            self.counts.n_tiles,
            structs.Rules(*rules[1:], gpu.upload(features), None),
        )
        keys, by_tile = gpu.empty(len(entries), np.uint64), gpu.empty(n_tiles, CUT)
        sums = gpu.empty(n_tiles * 2 * ROW_WORDS[WIDE], np.int64)
        defines = scoring_of(rules.criterion)._asdict()
        for position, feature in enumerate(features):
            bins, part = self.table.bins[feature], parts and parts[position]
            gpu.launch("key_entries", n_tiles, entries, level, bins, keys, **defines)
            tiles = structs.Sorted(entries, self.weights, level, keys, gpu.argsort(keys), sums)
            gpu.launch("sum_tiles", n_tiles, tiles, **defines)
            gpu.launch("scan_tiles", (len(frames), 2), tiles, **defines)
            search = tiles, on_device, position, part, by_tile
            gpu.launch("search_sorted", n_tiles, *search, **defines)
        cuts, first = gpu.download(by_tile), self.nodes["first_tile"]
        owners = first.searchsorted(np.arange(n_tiles), side="right")
        # The sort is stable, and a node's earlier tiles hold its lower thresholds.
        return cuts[np.lexsort((cuts["position"], -cuts["gain"], owners))[first]]
