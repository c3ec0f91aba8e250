"""The split finder's groups of rows, on the device. Kernels: measure.cu, split.cu, sorted.cu."""

import numpy as np

from gpuforest.backends.cuda import layout
from gpuforest.backends.cuda.layout import NODE, SLAB, TILE, blocks, scoring_of
from gpuforest.backends.cuda.matrix import MAX_KEY, flip_keys
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.split import Counts, choose_cuts, device_rules
from gpuforest.backends.cuda.structs import (
    DeviceMatrix,
    DeviceSample,
    DeviceTable,
    DeviceWeights,
    Level,
    Sorted,
)
from gpuforest.backends.protocol import Rules, Table
from gpuforest.core.arrays import Features, Floats, Integers, Records, Rows
from gpuforest.core.constants import CUT, ENTRY, N_BINS
from gpuforest.core.criteria import Statistic


def _new_nodes(offsets: Integers, n_tiles: Integers, n_slabs: Integers) -> Records:
    nodes = np.zeros(len(n_tiles), NODE)
    # The extremes start crossed, so no node counts as pure: a constant y has cuts here.
    nodes["low"], nodes["high"] = MAX_KEY, ~MAX_KEY
    nodes["start"], nodes["stop"] = offsets[:-1], offsets[1:]
    nodes["first_tile"] = n_tiles.cumsum() - n_tiles
    nodes["first_slab"] = n_slabs.cumsum() - n_slabs
    nodes["slot"] = np.where(n_slabs, (n_slabs > 0).cumsum() - 1, -1)
    return nodes


class CudaNodes:
    def __init__(
        self,
        gpu: Gpu,
        table: Table,
        y: Buffer,
        weights: Floats | None,
        rows: Rows | None,
        offsets: Integers,
    ) -> None:
        self.gpu, self.table, n = gpu, table, int(offsets[-1])
        self.weights = DeviceWeights(None if weights is None else gpu.upload(weights))
        self.entries = gpu.empty(n, ENTRY)
        listed = None if rows is None else gpu.upload(rows)
        gpu.launch("enter_rows", blocks(n), listed, n, y, self.entries, n)

        sizes = np.diff(offsets)
        tiles, slabs = -(-sizes // TILE), np.where(sizes > SLAB, -(-sizes // SLAB), 0)
        self.nodes = _new_nodes(offsets, tiles, slabs)
        indices = np.arange(len(sizes), dtype=np.int32)
        self.owners = [gpu.upload(indices.repeat(parts)) for parts in (tiles, slabs)]
        n_tiles, n_slabs = map(len, self.owners)
        self.counts = Counts(len(sizes), n_tiles, n_slabs, int(np.count_nonzero(slabs)))

    def _level(self, scales: Records | int = 0) -> Level:
        self.nodes["scale"] = scales
        return Level(self.gpu.upload(self.nodes), *self.owners)

    def extremes(self) -> Floats:
        gpu, level = self.gpu, self._level()
        gpu.launch("measure_nodes", self.counts.n_tiles, self.entries, self.weights, level, 0.0)
        nodes = gpu.download(level.nodes)
        keys = np.column_stack([nodes["low"], nodes["high"], nodes["heaviest"]])
        return flip_keys(keys).view(np.float64)

    def totals(self, scales: Records) -> Integers:
        gpu, level = self.gpu, self._level(scales)
        totals = gpu.zeros(4 * len(scales), np.int64)
        gpu.launch("total_nodes", self.counts.n_tiles, self.entries, self.weights, level, totals)
        return gpu.download(totals).reshape(-1, 4)

    def best_cuts(self, scales: Records, features: Features, rules: Rules) -> Records:
        if self.table.wide:
            return self._search_sorted(scales, features, rules, None)
        return self.gpu.download(self._search(scales, features, rules, None))["cut"]

    def all_cuts(self, scales: Records, features: Features, rules: Rules) -> Records:
        if self.table.wide:
            parts = [self.gpu.zeros(2 * len(self.table.low[feature]), CUT) for feature in features]
            self._search_sorted(scales, features, rules, parts)
        else:
            parts = [self.gpu.zeros(2 * N_BINS * len(features), CUT)]
            self._search(scales, features, rules, parts[0])
        cuts = np.concatenate([self.gpu.download(part) for part in parts])
        return cuts[(cuts["count"] > 0) & (cuts["count"] < len(self.entries))]

    def _search(
        self, scales: Records, features: Features, rules: Rules, all_cuts: Buffer | None
    ) -> Buffer:
        gpu, n_features, criterion = self.gpu, self.table.n_features, rules.criterion
        no_values = DeviceMatrix(None, 0, 0, 0, self.table.n_rows, n_features, is_double=0)
        table = DeviceTable(no_values, self.table.bins, layout.bin_stride(n_features))
        sample = DeviceSample(table, self.weights, self.entries)
        listed = gpu.upload(features)  # Ascending, so a list of all is its own inverse.
        on_device = device_rules(rules, listed, listed if len(listed) == n_features else None)
        is_plain = all_cuts is None and self.weights.by_row is None
        scoring = scoring_of(criterion, is_plain and criterion.statistic is Statistic.SUM)
        level = self._level(scales)
        return choose_cuts(gpu, scoring, sample, on_device, level, self.counts, False, all_cuts)

    def _search_sorted(
        self, scales: Records, features: Features, rules: Rules, all_cuts: list[Buffer] | None
    ) -> Records:
        gpu, level, entries = self.gpu, self._level(scales), self.entries
        n_tiles, on_device = self.counts.n_tiles, device_rules(rules, gpu.upload(features))
        keys, best = gpu.empty(len(entries), np.uint64), gpu.empty(n_tiles, CUT)
        sums = gpu.empty(n_tiles * 2 * layout.ROW_WORDS[layout.WIDE], np.int64)
        defines = scoring_of(rules.criterion)._asdict()
        for position, feature in enumerate(features):
            bins, out = self.table.bins[feature], all_cuts and all_cuts[position]
            gpu.launch("key_entries", n_tiles, entries, level, bins, keys, **defines)
            tiles = Sorted(entries, self.weights, level, keys, gpu.argsort(keys), sums)
            gpu.launch("sum_tiles", n_tiles, tiles, **defines)
            gpu.launch("scan_tiles", (len(scales), 2), tiles, **defines)
            gpu.launch("search_sorted", n_tiles, tiles, on_device, position, out, best, **defines)
        cuts, first = gpu.download(best), self.nodes["first_tile"]
        owners = first.searchsorted(np.arange(n_tiles), side="right")
        # The sort is stable, and a node's earlier tiles hold its lower thresholds.
        return cuts[np.lexsort((cuts["position"], -cuts["gain"], owners))[first]]
