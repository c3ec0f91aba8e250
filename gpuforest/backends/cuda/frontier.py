"""Splitting a batch's nodes level by level. The host waits once for each level."""

import numpy as np

from gpuforest.backends.cuda.layout import (
    BOUNDS_PAIR,
    CHOICE,
    COUNTERS,
    N_WARPS,
    NODE,
    RANDOM_GROUP,
    SLAB,
    TILE,
    TRIAL,
    Search,
    blocks,
)
from gpuforest.backends.cuda.leaves import OpenBatch
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.split import Counts, choose_cuts
from gpuforest.backends.cuda.structs import DeviceRules, DeviceSample, DeviceTable, Level, Queue
from gpuforest.core.constants import SMALL_NODE, TOTALS

# Small nodes wait in a list with room for one to every so many entries. They average about 160.
_ENTRIES_PER_SMALL_NODE = 64


class Frontier:
    """The open nodes of a batch. Small ones are put off, so that one launch can fill the GPU."""

    def __init__(
        self, gpu: Gpu, search: Search, table: DeviceTable, rules: DeviceRules, batch: OpenBatch
    ) -> None:
        self.gpu, self.search, self.batch = gpu, search, batch
        if rules.signs is not None:
            rules = rules._replace(bounds=gpu.empty(len(batch.buffers[0]), BOUNDS_PAIR))
        self.table, self.rules = table, rules
        self.defines_for_values = search.defines | {"IS_DOUBLE": table.matrix.is_double}
        self.n_entries, n_trees = len(batch.buffers[0]), len(batch.tree_starts) - 1
        self.small = gpu.empty(max(n_trees, self.n_entries // _ENTRIES_PER_SMALL_NODE), NODE)
        self.n_small = 0

    def grow(self, seeds: Buffer) -> None:
        """Mark every branch and leaf of the trees."""
        queue = self._new_queue(len(seeds))
        gpu, batch, n_trees = self.gpu, self.batch, len(seeds)
        starts, marks = batch.tree_starts, batch.marks
        gpu.launch("open_roots", blocks(n_trees), seeds, starts, n_trees, self.rules, queue, marks)
        entries, moved = batch.buffers
        while (counts := self._count(queue)).n_nodes:
            level, sample = queue.level, DeviceSample(self.table, batch.weights, entries)
            self._scale(sample, level, counts)
            chosen, queue = self._branch(sample, level, counts)
            self._partition(entries, level, chosen, counts.n_tiles, moved)
            entries, moved = moved, entries
        self._finish_small()

    def _new_queue(self, n_nodes: int) -> Queue:
        """Room for so many new nodes."""
        if self.n_small + n_nodes > len(self.small):
            self._finish_small()
        gpu, n_large = self.gpu, min(n_nodes, self.n_entries // (SMALL_NODE + 1))
        level = Level(
            nodes=gpu.empty(n_large, NODE),
            tile_nodes=gpu.empty(self.n_entries // TILE + n_large, np.int32),
            slab_nodes=gpu.empty(2 * (self.n_entries // SLAB), np.int32),
        )
        small = self.small[self.n_small : self.n_small + n_nodes]
        return Queue(level, small, gpu.zeros(len(COUNTERS), np.int32))

    def _count(self, queue: Queue) -> Counts:
        counts = Counts(*self.gpu.download(queue.counts).tolist())
        self.n_small += counts.n_small
        return counts

    def _scale(self, sample: DeviceSample, level: Level, counts: Counts) -> None:
        gpu, rules = self.gpu, self.rules
        inherited = 0 if rules.rescale else rules.sum_scale
        gpu.launch(
            "measure_nodes", counts.n_tiles, sample.entries, sample.weights, level, inherited
        )
        gpu.launch("scale_nodes", blocks(counts.n_nodes), level.nodes, counts.n_nodes, rules)

    def _branch(self, sample: DeviceSample, level: Level, counts: Counts) -> tuple[Buffer, Queue]:
        """Each node's CHOICE, and the next level."""
        chosen = choose_cuts(self.gpu, self.search, sample, self.rules, level, counts)
        queue, defines = self._new_queue(2 * len(chosen)), self.search.defines
        arguments = sample, self.rules, level.nodes, chosen, queue, self.batch.marks
        self.gpu.launch("branch_nodes", len(chosen), *arguments, **defines)
        return chosen, queue

    def _partition(
        self, entries: Buffer, level: Level, chosen: Buffer, n_tiles: int, moved: Buffer
    ) -> None:
        gpu, marks = self.gpu, self.batch.marks
        sides = gpu.empty(n_tiles * TILE // 32, np.uint32)
        n_left = gpu.empty(n_tiles * N_WARPS, np.int32)
        gpu.launch("route_tiles", n_tiles, self.table, entries, level, chosen, marks, sides, n_left)
        gpu.launch("move_tiles", n_tiles, entries, level, chosen, sides, gpu.cumsum(n_left), moved)

    def _finish_small(self) -> None:
        batch, nodes, defines = self.batch, self.small[: self.n_small], self.defines_for_values
        arguments = self.table, batch.weights, self.rules, nodes, *batch.buffers, batch.marks
        self.gpu.launch("grow_small", len(nodes), *arguments, **defines)
        self.n_small = 0


class RandomFrontier(Frontier):
    """The same, for random cuts. Kernels: random.cu."""

    def _branch(self, sample: DeviceSample, level: Level, counts: Counts) -> tuple[Buffer, Queue]:
        gpu, rules, defines = self.gpu, self.rules, self.defines_for_values
        totals = gpu.zeros(counts.n_nodes, TOTALS)
        trials = gpu.zeros(counts.n_nodes * rules.max_features, TRIAL)
        n_blocks = counts.n_tiles * blocks(rules.max_features, RANDOM_GROUP)
        gpu.launch("find_ends", n_blocks, sample, rules, level, totals, trials, **defines)
        gpu.launch("add_lefts", n_blocks, sample, rules, level, totals, trials, **defines)
        chosen, queue = gpu.empty(counts.n_nodes, CHOICE), self._new_queue(2 * counts.n_nodes)
        arguments = sample, rules, level.nodes, totals, trials, chosen, queue, self.batch.marks
        gpu.launch("branch_at_random", len(chosen), *arguments, **defines)
        return chosen, queue
