"""Splitting a batch's nodes level by level. The host waits once for each level.

Kernels: grow/measure.cu, splitters/histogram/histogram.cu, splitters/histogram/large.cu,
grow/partition.cu and grow/small.cu.
"""

import numpy as np

from gpuforest.backends.cuda.grow.class_chunks import ChunkedNodes, add_class_chunks
from gpuforest.backends.cuda.grow.leaves import OpenBatch
from gpuforest.backends.cuda.runtime import layout
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import (
    CHOICE,
    CHUNK,
    NODE,
    TILE,
    Counts,
    SearchVariant,
    blocks,
    categorical_define,
)
from gpuforest.backends.cuda.runtime.structs import (
    DeviceRules,
    DeviceSample,
    DeviceTable,
    Level,
    Queue,
)
from gpuforest.core.constants import CATEGORY_WORDS, N_BINS, SMALL_NODE
from gpuforest.core.records import TOTALS

# Small nodes wait in a list whose capacity is one node for so many entries of the batch. A small
# node has about 160 entries on average.
_ENTRIES_PER_SMALL_NODE = 64


class Frontier:
    """The nodes of a batch of trees that are yet to be split, and the launches that split them.

    Large nodes are split level by level, by histograms. Small ones are put off, so that one launch
    that grows all their subtrees can fill the GPU.
    """

    def __init__(
        self,
        gpu: Gpu,
        search: SearchVariant,
        table: DeviceTable,
        rules: DeviceRules,
        batch: OpenBatch,
    ) -> None:
        """Prepare to grow a batch of trees, whose sampled rows, or entries, are on the device.

        This allocates the list in which small nodes wait to be grown, and under monotonic
        constraints the bounds on the nodes' values.
        """
        self.gpu, self.search, self.batch = gpu, search, batch
        if rules.signs is not None:
            rules = rules._replace(bounds=gpu.empty(len(batch.buffers[0]), layout.BOUNDS_PAIR))
        self.table, self.rules = table, rules
        self.categorical_define = categorical_define(rules.is_categorical is not None)
        self.defines_for_values = search.defines | {"IS_DOUBLE": table.matrix.is_double}
        self.n_entries, n_trees = len(batch.buffers[0]), len(batch.tree_starts) - 1
        self.small = gpu.empty(max(n_trees, self.n_entries // _ENTRIES_PER_SMALL_NODE), NODE)
        self.n_small = 0

    def grow(self, seeds: Buffer) -> None:
        """Grow a tree for each seed, and record all its nodes in the batch's `marks`.

        Large nodes are split level by level, and each level moves their entries (sampled rows) to
        the other of two buffers. Small nodes are put off, and then grown as whole subtrees.
        """
        queue, batch = self._open_roots(seeds), self.batch
        entries, moved = batch.buffers
        while (counts := self._count(queue)).n_nodes:
            level, sample = queue.level, DeviceSample(self.table, batch.weights, entries)
            self._scale(sample, level, counts)
            chosen, queue = self._split_nodes(sample, level, counts)
            self._partition(entries, level, chosen, counts.n_tiles, moved)
            entries, moved = moved, entries
        self._finish_small()

    def _open_roots(self, seeds: Buffer) -> Queue:
        """Return a queue that holds the root of each seed's tree."""
        queue, n = self._new_queue(len(seeds)), len(seeds)
        starts, marks = self.batch.tree_starts, self.batch.marks
        self.gpu.launch("open_roots", blocks(n), seeds, starts, n, self.rules, queue, marks)
        return queue

    def _new_queue(self, n_nodes: int) -> Queue:
        """Return an empty queue, to which kernels can append `n_nodes` nodes of the next level.

        Nodes of at most SMALL_NODE rows go to a list in which they wait across levels. If that
        could overflow, the subtrees of those in it are grown first.
        """
        if self.n_small + n_nodes > len(self.small):
            self._finish_small()
        gpu, n_large = self.gpu, min(n_nodes, self.n_entries // (SMALL_NODE + 1))
        level = Level(
            nodes=gpu.empty(n_large, NODE),
            tile_nodes=gpu.empty(self.n_entries // TILE + n_large, np.int32),
            chunk_nodes=gpu.empty(2 * (self.n_entries // CHUNK), np.int32),
        )
        small = self.small[self.n_small : self.n_small + n_nodes]
        return Queue(level, small, gpu.zeros(len(layout.COUNTERS), np.int32))

    def _count(self, queue: Queue) -> Counts:
        """Wait until kernels have queued a level's nodes, and return the level's `Counts`.

        Its small nodes are added to `n_small`, the number of those that wait to be grown.
        """
        counts = Counts(*self.gpu.download(queue.counts).tolist())
        self.n_small += counts.n_small
        return counts

    def _scale(self, sample: DeviceSample, level: Level, counts: Counts) -> None:
        """Measure each large node's targets and weights, and settle its fixed-point scale."""
        gpu, rules, entries, weights = self.gpu, self.rules, sample.entries, sample.weights
        inherited = 0 if rules.rescale else rules.sum_scale
        gpu.launch("measure_nodes", counts.n_tiles, entries, weights, level, inherited)
        gpu.launch("scale_nodes", blocks(counts.n_nodes), level.nodes, counts.n_nodes, rules)

    def _split_nodes(
        self, sample: DeviceSample, level: Level, counts: Counts
    ) -> tuple[Buffer, Queue]:
        """Split a level's large nodes. Return each one's chosen split, and the queue of children.

        The nodes' entries (sampled rows) are not moved to the children yet.
        """
        chosen, masks = self._choose_splits(sample, level, counts)
        queue, defines = self._new_queue(2 * len(chosen)), self.search.defines
        arguments = sample, self.rules, level.nodes, chosen, masks, queue, self.batch.marks
        self.gpu.launch("split_nodes", len(chosen), *arguments, **defines)
        return chosen, queue

    def _choose_splits(
        self, sample: DeviceSample, level: Level, counts: Counts
    ) -> tuple[Buffer, Buffer | None]:
        """Search the histograms of a level's large nodes, and return each one's best split.

        A node of over CHUNK rows is first summed by several blocks, a chunk of rows each, into its
        slot: its histograms in global memory. Then a block searches each group of features of each
        node, and a last launch compares the groups. The results are CHOICE records. In a fit with
        categorical features, their category masks are returned too, and otherwise None.
        """
        gpu, rules, scoring = self.gpu, self.rules, self.search.scoring
        n_groups = blocks(rules.max_features, layout.GROUP[scoring.KIND])
        slot_words = rules.max_features * layout.ROW_WORDS[scoring.KIND] * N_BINS
        slots = gpu.zeros(counts.n_slots * slot_words, np.uint64)
        if counts.n_chunks and scoring.KIND == layout.CLASSES:
            add_class_chunks(
                gpu, scoring, ChunkedNodes(sample, rules, level), counts.n_chunks, slots
            )
        elif n_blocks := counts.n_chunks * n_groups:
            gpu.launch("add_chunks", n_blocks, sample, rules, level, slots, **scoring._asdict())
        choices = gpu.empty(counts.n_nodes * n_groups, CHOICE)
        chosen = gpu.empty(counts.n_nodes, CHOICE)
        nodes, defines, masks = (sample, rules, level.nodes), self.search.defines, None
        if self.search.has_categorical:
            masks = gpu.empty(len(choices) * 2 * CATEGORY_WORDS, np.uint32)
        gpu.launch("search_groups", len(choices), *nodes, slots, choices, masks, **defines)
        gpu.launch("choose_splits", len(chosen), *nodes, choices, chosen, masks, **defines)
        return chosen, masks

    def _partition(
        self, entries: Buffer, level: Level, chosen: Buffer, n_tiles: int, moved: Buffer
    ) -> None:
        """Copy each split node's entries to `moved`: the left child's first, in stable order.

        An entry is a sampled row, and `chosen` has each node's split. A block moves one tile of up
        to TILE entries of a node.
        """
        gpu, marks = self.gpu, self.batch.marks
        sides = gpu.empty(n_tiles * TILE // 32, np.uint32)
        n_left = gpu.empty(n_tiles * layout.N_WARPS, np.int32)
        arguments = self.table, self.rules, entries, level, chosen, marks, sides, n_left
        gpu.launch("route_tiles", n_tiles, *arguments, **self.categorical_define)
        moves = entries, level, chosen, sides, gpu.cumsum(n_left), moved
        gpu.launch("move_tiles", n_tiles, *moves, **self.categorical_define)  # Compiled already.

    def _finish_small(self) -> None:
        """Grow the subtrees of all the small nodes that wait, and empty their list."""
        self._grow_small(self.small[: self.n_small])
        self.n_small = 0

    def _grow_small(self, roots: Buffer) -> None:
        """Grow the whole subtree of each of these small nodes, with a block for each."""
        batch = self.batch
        arguments = self.table, batch.weights, self.rules, roots, *batch.buffers, batch.marks
        self.gpu.launch("grow_small", len(roots), *arguments, **self.defines_for_values)


class RandomFrontier(Frontier):
    """A frontier that tries one random split of each drawn feature, as extra trees do.

    Kernels: splitters/random/large.cu.
    """

    def _split_nodes(
        self, sample: DeviceSample, level: Level, counts: Counts
    ) -> tuple[Buffer, Queue]:
        """Split a level's large nodes. Return each one's chosen split, and the queue of children.

        One pass finds the min and max of each drawn feature, and a second sums the rows left of the
        random threshold between those.
        """
        gpu, rules, defines = self.gpu, self.rules, self.defines_for_values
        totals = gpu.zeros(counts.n_nodes, TOTALS)
        trials = gpu.zeros(counts.n_nodes * rules.max_features, layout.RANDOM_SUMS)
        n_blocks = counts.n_tiles * blocks(rules.max_features, layout.RANDOM_GROUP)
        gpu.launch("find_min_max", n_blocks, sample, rules, level, totals, trials, **defines)
        gpu.launch("add_lefts", n_blocks, sample, rules, level, totals, trials, **defines)
        chosen, queue = gpu.empty(counts.n_nodes, CHOICE), self._new_queue(2 * counts.n_nodes)
        arguments = sample, rules, level.nodes, totals, trials, chosen, queue, self.batch.marks
        gpu.launch("split_at_random", len(chosen), *arguments, **defines)
        return chosen, queue
