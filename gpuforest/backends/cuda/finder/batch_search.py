"""Launching one search of a batch of the split finder's nodes. CPU twin:
backends/cpu/finder/batch_search.py.

Each method queues kernels that leave the nodes' best splits in their records on the GPU.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.grow.class_chunks import ChunkedNodes, add_class_chunks
from gpuforest.backends.cuda.runtime import layout
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import (
    CHOICE,
    GROUP,
    ROW_WORDS,
    ScoringDefines,
    SearchVariant,
    blocks,
)
from gpuforest.backends.cuda.runtime.structs import (
    DevicePartitionRows,
    DeviceRules,
    NodeBatch,
    Slots,
    SortedBatch,
)
from gpuforest.core.arrays import Integers
from gpuforest.core.constants import N_BINS


class BatchSearch(NamedTuple):
    """A batch of nodes on a GPU, with their scales, and all that the kernels need to search it."""

    gpu: Gpu
    rows: DevicePartitionRows
    batch: NodeBatch
    rules: DeviceRules
    summing: ScoringDefines  # For the kernels that add up rows.
    variant: SearchVariant | None  # For those that score splits, if they need other defines.
    slots: Slots
    n_chunks: int  # Of the nodes whose rows are to be summed into their slots.

    def by_histograms(self, every: Buffer | None) -> None:
        """Search the thresholds of one-byte bins. If `every` is given, the batch has one node, and
        all its candidates are written there too."""
        gpu, n_nodes, n_features = self.gpu, self.batch.n_nodes, self.rules.max_features
        n_each, summing = blocks(n_features, GROUP[self.summing.KIND]), self.summing._asdict()
        choices, common = gpu.empty(n_nodes * n_each, CHOICE), (self.batch, self.rules, self.slots)
        if self.n_chunks and self.summing.KIND == layout.CLASSES:
            gpu.clear(self.slots.spare)  # Classes have no cache: all slots are spare.
            chunked = ChunkedNodes(self.rows, self.rules, self.batch)
            add_class_chunks(gpu, self.summing, chunked, self.n_chunks, self.slots)
        elif self.n_chunks:
            gpu.launch("clear_slots", n_nodes * n_features, *common, **summing)
            gpu.launch(
                "add_partition_chunks", self.n_chunks * n_each, self.rows, *common, **summing
            )
        defines = self._search_defines
        gpu.launch("search_partition", len(choices), self.rows, *common, every, choices, **defines)
        self._choose(choices, n_each)

    def by_sorting(
        self,
        features: dict[int, int],
        widths: Integers,
        n_rows: int,
        n_tiles: int,
        n_classes: int,
        every: Buffer | None,
    ) -> None:
        """Search the thresholds of four-byte bins, by sorting the batch's rows by each feature.

        `features` maps positions in the search to features, and `widths` has each feature's number
        of bins. The batch has `n_rows` rows in `n_tiles` tiles, and a block searches one tile. If
        `every` is given, all candidates are written there too.
        """
        if not features:
            return
        gpu, n_nodes, defines = self.gpu, self.batch.n_nodes, self._scoring_defines
        keys, choices = gpu.empty(n_rows, np.uint64), gpu.empty(n_tiles, CHOICE)
        line_words = 1 + 2 * n_classes if n_classes else 2 * ROW_WORDS[layout.WIDE]
        for n_done, (position, feature) in enumerate(features.items()):
            gpu.launch("key_rows", n_tiles, self.rows, self.batch, feature, keys, **defines)
            order = gpu.argsort(keys)
            sums = gpu.zeros((n_tiles + n_nodes) * line_words, np.int64)
            tiles = SortedBatch(self.rows, self.batch, keys, order, sums, line_words)
            gpu.launch("sum_tiles", n_tiles, tiles, **defines)
            gpu.launch("scan_tiles", blocks(32 * n_nodes * line_words), tiles, **defines)
            searched = tiles, self.rules, position, n_done == 0
            gpu.launch("search_sorted", n_tiles, *searched, every, choices, **defines)
            every = None if every is None else every[2 * widths[feature] :]
            del order, tiles, searched  # Free their memory before the next sort.
        self._choose(choices, 0)

    def by_categories(self, positions: Integers) -> None:
        """Search the categorical features at these positions, after the thresholds of the others.
        A node keeps the better of the two splits."""
        gpu, n, n_nodes, defines = (
            self.gpu,
            len(positions),
            self.batch.n_nodes,
            self._scoring_defines,
        )
        common = (
            self.rows,
            self.batch,
            self.rules,
            self.slots,
            gpu.send(positions.astype(np.int32)),
            n,
        )
        if self.n_chunks and not self.rows.bin_stride:  # A sort has left no histograms.
            gpu.clear(self.slots.spare)
            gpu.launch("add_category_chunks", self.n_chunks * n, *common, **defines)
        found = gpu.empty(n_nodes * n, CHOICE), gpu.empty(n_nodes * n * N_BINS // 32, np.uint32)
        gpu.launch("search_categories", n_nodes * n, *common, *found, **defines)
        grid = blocks(32 * n_nodes)
        gpu.launch("choose_categories", grid, self.batch, self.rules, *found, n, **defines)

    @property
    def _scoring_defines(self) -> dict[str, int]:
        """The defines of a source that scores splits, and has no variant for constraints."""
        return (self.variant.scoring if self.variant else self.summing)._asdict()

    @property
    def _search_defines(self) -> dict[str, int]:
        """The defines of kernels/finder/search.cu."""
        return self.variant.defines if self.variant else self.summing._asdict()

    def _choose(self, choices: Buffer, n_each: int) -> None:
        """Write the best of each node's choices to its record. A node has `n_each` of them, or if
        that is 0, one for each of its tiles."""
        chosen = self.batch, self.rules, choices, n_each
        grid = blocks(32 * self.batch.n_nodes)
        self.gpu.launch("choose_partition", grid, *chosen, **self._search_defines)
