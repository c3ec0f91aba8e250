"""Splitting a batch's nodes level by level. The host waits once for each level."""

import numpy as np

from gpuforest.backends.cuda import structs
from gpuforest.backends.cuda.layout import COUNTERS, N_WARPS, NODE, SLAB, TILE, Scoring, blocks
from gpuforest.backends.cuda.leaves import Batch
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.split import Counts, choose_cuts
from gpuforest.core.constants import SMALL_NODE

# Small nodes wait in a list with room for one to every so many entries. They average about 160.
_ENTRIES_PER_SMALL_NODE = 64


class Frontier:
    """The open nodes of a batch. Small ones are put off, so that one launch can fill the GPU."""

    def __init__(
        self,
        gpu: Gpu,
        scoring: Scoring,
        columns: structs.Columns,
        rules: structs.Rules,
        batch: Batch,
    ) -> None:
        self.gpu, self.scoring, self.batch = gpu, scoring, batch
        self.columns, self.rules = columns, rules
        self.n_entries, n_trees = len(batch.buffers[0]), len(batch.tree_starts) - 1
        self.small = gpu.empty(max(n_trees, self.n_entries // _ENTRIES_PER_SMALL_NODE), NODE)
        self.n_small = 0

    def grow(self, seeds: Buffer) -> None:
        """Mark every branch and leaf of the trees."""
        queue = self._new_queue(len(seeds))
        roots = seeds, self.batch.tree_starts, len(seeds), self.rules
        self.gpu.launch("open_roots", blocks(len(seeds)), *roots, queue, self.batch.marks)
        entries, moved = self.batch.buffers
        while (counts := self._count(queue)).n_nodes:
            level, source = queue.level, structs.Source(self.columns, self.batch.weights, entries)
            self._frame(source, level, counts)
            chosen = choose_cuts(self.gpu, self.scoring, source, self.rules, level, counts, True)
            queue = self._branch(source, level, chosen)
            self._partition(entries, level, chosen, counts.n_tiles, moved)
            entries, moved = moved, entries
        self._finish_small()

    def _new_queue(self, n_nodes: int) -> structs.Queue:
        """Room for so many new nodes."""
        if self.n_small + n_nodes > len(self.small):
            self._finish_small()
        gpu, n_large = self.gpu, min(n_nodes, self.n_entries // (SMALL_NODE + 1))
        level = structs.Level(
            nodes=gpu.empty(n_large, NODE),
            tile_nodes=gpu.empty(self.n_entries // TILE + n_large, np.int32),
            slab_nodes=gpu.empty(2 * (self.n_entries // SLAB), np.int32),
        )
        small = self.small[self.n_small : self.n_small + n_nodes]
        return structs.Queue(level, small, gpu.zeros(len(COUNTERS), np.int32))

    def _count(self, queue: structs.Queue) -> Counts:
        counts = Counts(*self.gpu.download(queue.counts).tolist())
        self.n_small += counts.n_small
        return counts

    def _frame(self, source: structs.Source, level: structs.Level, counts: Counts) -> None:
        gpu, rules = self.gpu, self.rules
        rows, sum_scale = (source.entries, source.weights), 0 if rules.rescale else rules.sum_scale
        gpu.launch("measure_nodes", counts.n_tiles, *rows, level, sum_scale)
        gpu.launch("frame_nodes", blocks(counts.n_nodes), level.nodes, counts.n_nodes, rules)

    def _branch(
        self, source: structs.Source, level: structs.Level, chosen: Buffer
    ) -> structs.Queue:
        queue, decided = self._new_queue(2 * len(chosen)), (source, self.rules, level.nodes, chosen)
        marks = self.batch.marks
        self.gpu.launch(
            "branch_nodes", len(chosen), *decided, queue, marks, **self.scoring._asdict()
        )
        return queue

    def _partition(
        self, entries: Buffer, level: structs.Level, chosen: Buffer, n_tiles: int, moved: Buffer
    ) -> None:
        gpu, nodes = self.gpu, (entries, level, chosen)
        sides = gpu.empty(n_tiles * TILE // 32, np.uint32)
        n_left = gpu.empty(n_tiles * N_WARPS, np.int32)
        gpu.launch("route_tiles", n_tiles, self.columns, *nodes, self.batch.marks, sides, n_left)
        gpu.launch("move_tiles", n_tiles, *nodes, sides, gpu.cumsum(n_left), moved)

    def _finish_small(self) -> None:
        batch, variant = (
            self.batch,
            self.scoring._asdict() | {"IS_DOUBLE": self.columns.values.is_double},
        )
        source, nodes = (self.columns, batch.weights, self.rules), self.small[: self.n_small]
        outputs = *batch.buffers, batch.marks
        self.gpu.launch("grow_small", len(nodes), *source, nodes, *outputs, **variant)
        self.n_small = 0
