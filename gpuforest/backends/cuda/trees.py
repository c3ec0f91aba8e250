"""Growing a batch of trees together, level by level. The host waits once for each level."""

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda import layout, memory, structs
from gpuforest.backends.cuda.layout import COUNTERS, NODE, SLAB, TILE, blocks
from gpuforest.backends.cuda.leaves import Batch, collect_trees
from gpuforest.backends.cuda.runs import run_starts
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.split import Counts, choose_cuts
from gpuforest.backends.growth import plan_growth
from gpuforest.backends.protocol import Rules, Table, Targets
from gpuforest.backends.sampling import balancing_weights
from gpuforest.constants import BRANCH, ENTRY, SMALL_NODE
from gpuforest.model.tree import Tree

MAX_BATCH_ROWS = 2**27  # Enough to fill any GPU; more would only delay progress and Ctrl-C.
_MAX_BATCH_TREES = 2**12


def upload_cumulative(gpu: Gpu, cumulative: NDArray[np.int64]) -> Buffer | None:
    return gpu.upload(cumulative) if len(cumulative) else None


class Grower:
    def __init__(self, gpu: Gpu, table: Table, targets: Targets, rules: Rules) -> None:
        self.gpu, self.targets = gpu, targets
        plan = self.plan = plan_growth(table, targets, rules)
        self.kind = (
            layout.PACKED if plan.packed else layout.CLASSES if plan.by_class else layout.WIDE
        )
        ends = gpu.upload(table.low), gpu.upload(table.high)
        self.columns = structs.Columns(table.values, table.bins, *ends)
        orders = gpu.upload(plan.orders), len(plan.orders)
        self.rules = structs.Rules(*plan.rules, *orders, int(plan.rescale), plan.sum_scale)
        self.y = gpu.upload(targets.y)
        self.weights = None if targets.weights is None else gpu.upload(targets.weights)
        self.rows = self.cumulative = None
        if targets.bootstrap is not None:
            self.cumulative = upload_cumulative(gpu, targets.bootstrap.cumulative)
        elif plan.order is not None:
            self.rows = gpu.upload(plan.order)

    def trees(self, seeds: NDArray[np.uint64]) -> Generator[Tree, None, None]:
        gpu, n_draws = self.gpu, self.plan.n_draws
        each = memory.tree_bytes(n_draws, self.rules.max_features)
        most = max(1, min(gpu.free_bytes() // each, MAX_BATCH_ROWS // n_draws, _MAX_BATCH_TREES))
        while len(seeds):
            size = blocks(len(seeds), blocks(len(seeds), most))
            try:
                trees = self._grow(seeds[:size])
            except MemoryError:  # Another process may have taken what was free.
                if size == 1:
                    raise
                most = size // 2
                continue
            yield from trees
            seeds = seeds[size:]

    def _sample(self, seeds: Buffer) -> tuple[Buffer, Buffer, structs.Weights]:
        """The trees' entries, where each tree starts among them, and their weights."""
        gpu, n_trees, n_draws, n_classes = (
            self.gpu,
            len(seeds),
            self.plan.n_draws,
            self.plan.n_classes,
        )
        n = n_trees * n_draws
        if self.targets.bootstrap is None:
            entries = gpu.empty(n, ENTRY)
            gpu.launch("enter_rows", blocks(n), self.rows, n_draws, self.y, entries, n)
            starts = gpu.upload(np.arange(n_trees + 1, dtype=np.int32) * n_draws)
            return entries, starts, structs.Weights(self.weights)
        draws = structs.Draws(len(self.y), n_draws, self.cumulative, seeds, n_trees)
        keys = gpu.empty(n, np.uint64)
        gpu.launch("draw_keys", blocks(n), draws, self.y if n_classes else None, keys)
        keys = gpu.sort(keys)
        runs = run_starts(gpu, keys)
        entries, starts = gpu.empty(len(runs) - 1, ENTRY), gpu.empty(n_trees + 1, np.int32)
        by_class = gpu.zeros(n_trees * n_classes, np.int64) if self.targets.balance else None
        outputs = entries, starts, by_class, n_classes
        gpu.launch("enter_draws", blocks(len(entries)), keys, runs, len(entries), self.y, *outputs)
        if by_class is not None:
            by_class = gpu.upload(balancing_weights(gpu.download(by_class).reshape(n_trees, -1)))
        return entries, starts, structs.Weights(None, by_class, n_classes)

    def _new_queue(self, n_entries: int, n_nodes: int) -> structs.Queue:
        gpu, n_large = self.gpu, min(n_nodes, n_entries // (SMALL_NODE + 1))
        level = structs.Level(
            gpu.empty(n_large, NODE),
            gpu.empty(n_entries // TILE + n_large, np.int32),
            gpu.empty(2 * (n_entries // SLAB), np.int32),
        )
        return structs.Queue(level, gpu.empty(n_nodes, NODE), gpu.zeros(len(COUNTERS), np.int32))

    def _grow(self, host_seeds: NDArray[np.uint64]) -> list[Tree]:
        gpu, columns, rules, kind = self.gpu, self.columns, self.rules, self.kind
        seeds = gpu.upload(host_seeds)
        entries, tree_starts, weights = self._sample(seeds)
        n, n_trees = len(entries), len(seeds)
        moved = gpu.empty(n, ENTRY)
        flags = gpu.zeros(n, np.uint8), gpu.empty(n, np.uint8)
        marks = structs.Marks(*flags, gpu.empty(n, BRANCH), gpu.empty(n, np.int32))
        batch = Batch((entries, moved), tree_starts, weights, marks)
        queue = self._new_queue(n, n_trees)
        roots = seeds, tree_starts, n_trees, rules, columns.values.n_features
        gpu.launch("open_roots", blocks(n_trees), *roots, queue, marks)
        while True:
            counts, level = Counts(*gpu.download(queue.counts).tolist()), queue.level
            small = columns, weights, rules, queue.small, entries, marks
            gpu.launch("grow_small", counts.n_small, *small, KIND=kind)
            if counts.n_nodes == 0:
                return collect_trees(gpu, batch, self.plan.n_classes)
            gpu.launch("measure_nodes", counts.n_tiles, entries, weights, level)
            gpu.launch("frame_nodes", blocks(counts.n_nodes), level.nodes, counts.n_nodes, rules)
            source = structs.Source(columns, weights, entries)
            chosen = choose_cuts(gpu, kind, source, rules, level, counts, for_trees=True)
            queue = self._new_queue(n, 2 * counts.n_nodes)
            decided = source, rules, level.nodes, chosen
            gpu.launch("branch_nodes", counts.n_nodes, *decided, queue, marks, KIND=kind)
            self._partition((entries, level, chosen), counts.n_tiles, marks, moved)
            entries, moved = moved, entries

    def _partition(self, nodes: Any, n_tiles: int, marks: structs.Marks, moved: Buffer) -> None:
        gpu = self.gpu
        sides, n_left = gpu.empty(n_tiles * TILE // 32, np.uint32), gpu.empty(n_tiles, np.int32)
        gpu.launch("route_tiles", n_tiles, self.columns, *nodes, marks, sides, n_left)
        gpu.launch("move_tiles", n_tiles, *nodes, sides, gpu.cumsum(n_left), moved)
