"""The split finder's rows on a GPU. The kernels are in kernels/finder/.

Each method uploads its batch of nodes without waiting, and waits once, for its results. A *tile* is
TILE consecutive rows of one node, which one block works on. A *chunk* is CHUNK such rows, which one
block sums into histograms.
"""

from functools import cached_property

import numpy as np

from gpuforest.backends.cuda.data.bins import download_bins
from gpuforest.backends.cuda.data.matrix import MAX_KEY
from gpuforest.backends.cuda.finder.batch_search import BatchSearch
from gpuforest.backends.cuda.finder.grouping import group_rows
from gpuforest.backends.cuda.runtime import layout
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import (
    CHUNK,
    N_WARPS,
    ROW_WORDS,
    TILE,
    blocks,
)
from gpuforest.backends.cuda.runtime.structs import DeviceRules, NodeBatch, Slots
from gpuforest.backends.protocol import PASSES, FeatureRules, Fetched, Grouping, SplitQuery, Table
from gpuforest.core.arrays import Array, Floats, Integers, Records
from gpuforest.core.constants import BOUNDS, FINAL_TOTALS, FROM_ROWS, N_BINS, NO_SLOT, ROUGH_TOTALS
from gpuforest.core.records import SCORED_SPLIT

# The min and max of no rows, as ordered keys. Kernels widen them.
_NO_BOUNDS = {"low": MAX_KEY, "high": ~MAX_KEY, "lightest": MAX_KEY, "heaviest": 0}


def _number(nodes: Records, field: str, counts: Integers) -> int:
    """Give each node `counts` consecutive numbers, write its first to `field`, and return the
    total.
    """
    stops = counts.cumsum()
    nodes[field] = stops - counts
    return int(stops[-1])


def _sizes(nodes: Records) -> Integers:
    """Return the number of rows in each node."""
    return (nodes["stop"] - nodes["start"]).astype(np.int64)


class CudaRows:
    """A GPU's `PartitionRows`: a table's rows, grouped by node, with targets and weights."""

    least_cached = 4096  # Not tuned on a GPU.

    def __init__(self, gpu: Gpu, table: Table, grouping: Grouping) -> None:
        """Check the targets and weights, and sort the chosen rows by node and class on the GPU.

        The histogram cache, `pool`, starts empty.
        """
        self.gpu, self.table, self.criterion = gpu, table, grouping.summed_criterion
        self.n_classes, self.scoring = grouping.n_classes, layout.scoring_of(self.criterion)
        self.rules = grouping.rules
        self.device_rows, self.sizes = group_rows(gpu, table, grouping)
        self.is_packed, self.pool, self.n_pooled = grouping.is_packed, gpu.empty(0, np.uint64), 0

    def measure(self, nodes: Records) -> Integers:
        """Write a fixed-point scale and totals to each node's record that is marked `needs_scale`.

        Return the class weights: integer sums of shape (n_nodes, 2, n_classes), over each node and
        over the left side of its split.
        """
        return self._bring_back(nodes, *self._send(nodes, None))

    def search(self, nodes: Records, query: SplitQuery) -> Integers:
        """Write each node's best split to its record, and return the class weights.

        Those are integer sums of shape (n_nodes, 2, n_classes), over each node and over the left
        side of its split.
        """
        return self._search(nodes, query, self.rules, None)

    def all_splits(self, nodes: Records, query: SplitQuery) -> tuple[Integers, Records]:
        """Score every candidate split of the only node in `nodes`.

        Return the integer weight of each class in the node and left of its best split, and a
        SCORED_SPLIT for each candidate that leaves a row on both sides.
        """
        table, features = self.table, query.features
        n_bins = table.widths[features].sum() if table.wide else N_BINS * len(features)
        every = self.gpu.zeros(2 * n_bins, SCORED_SPLIT)
        class_weights, splits = self._search(nodes, query, None, every), self.gpu.download(every)
        return class_weights, splits[(splits["count"] > 0) & (splits["count"] < _sizes(nodes)[0])]

    def fetch(self, start: int, stop: int) -> Fetched:
        """Return on the host the row numbers from offset `start` to `stop` of the partition.

        With them come the targets, the weights and a function that returns a feature's bins. Those
        cover all rows of the table.
        """
        listed = self.device_rows.rows
        rows = np.arange(start, stop) if listed is None else self.gpu.download(listed[start:stop])
        y, weights = self._vectors_on_host
        return Fetched(rows, y, weights, lambda feature: self._bins_on_host[feature])

    @cached_property
    def _vectors_on_host(self) -> tuple[Floats, Floats | None]:
        """Host copies of y and of the weights, or None for no weights. They are downloaded once."""
        download, weights = self.gpu.download, self.device_rows.weights
        return download(self.device_rows.y), None if weights is None else download(weights)

    @cached_property
    def _bins_on_host(self) -> np.ndarray:
        """A host copy of the bins, indexed by feature and then by row."""
        bins = download_bins(self.table)
        return bins if self.table.wide else bins.T

    def make_pool(self, n_slots: int, n_features: int) -> None:
        """Replace the histogram cache with one of `n_slots` slots, each for `n_features`
        histograms.
        """
        self.pool, self.n_pooled = self.gpu.empty(0, np.uint64), 0  # Free the old one first.
        n_words = n_slots * n_features * ROW_WORDS[layout.WIDE] * N_BINS
        self.pool, self.n_pooled = self.gpu.empty(n_words, np.uint64), n_slots

    def move(self, nodes: Records) -> None:
        """Reorder each node's rows stably, so that those left of its split come first."""
        gpu, rows, (batch, n_tiles) = self.gpu, self.device_rows.rows, self._in_tiles(nodes)
        assert rows is not None
        staged, sides = gpu.empty(len(rows), np.uint32), gpu.empty(n_tiles * TILE // 32, np.uint32)
        n_left = gpu.empty(n_tiles * N_WARPS, np.int32)
        gpu.launch("route_partition", n_tiles, self.device_rows, batch, staged, sides, n_left)
        gpu.launch("move_partition", n_tiles, batch, staged, sides, gpu.cumsum(n_left), rows)
        gpu.wait()  # The next call may come on another stream.

    def spread(self, nodes: Records, values: np.ndarray, to_host: bool) -> Array:
        """Return for each row of the table its node's item of `values`, or -1 or NaN if it has
        none.
        """
        gpu, (batch, n_tiles), width = self.gpu, self._in_tiles(nodes), values.size // len(nodes)
        shape, given = (self.table.n_rows, *values.shape[1:]), gpu.send(values.view(np.int64))
        words = gpu.clear(gpu.empty(self.table.n_rows * width, np.int64), 0xFF)
        gpu.launch("spread_words", n_tiles, self.device_rows, batch, given, width, words)
        out = Buffer(words.pointer, words.size, values.dtype)
        return gpu.download(out).reshape(shape) if to_host else gpu.export(out, shape)

    def _in_tiles(self, nodes: Records) -> tuple[NodeBatch, int]:
        """Upload a copy of the nodes' records, and return that batch and its number of tiles.

        A tile is up to TILE consecutive rows of one node, which one block works on. Each uploaded
        record has the number of its node's first tile.
        """
        nodes = nodes.copy()
        n_tiles = _number(nodes, "first_tile", blocks(_sizes(nodes), TILE))
        return NodeBatch(self.gpu.send(nodes), len(nodes)), n_tiles

    def _send(self, nodes: Records, query: SplitQuery | None) -> tuple[NodeBatch, int]:
        """Upload the nodes, and queue the kernels that find missing fixed-point scales and totals.

        Return the batch on the GPU and its number of tiles. A tile is up to TILE consecutive rows
        of one node, which one block works on. Only nodes whose rows a kernel will read tile by tile
        have any.
        """
        gpu, needs_scale, defines = self.gpu, nodes["needs_scale"] != 0, self.scoring._asdict()
        for field, value in _NO_BOUNDS.items():
            nodes[field][needs_scale] = value
        needs_all = self.table.wide or self.n_classes > 0
        n_tiles = _number(
            nodes, "first_tile", blocks(_sizes(nodes), TILE) * (needs_scale | needs_all)
        )
        allowed = None if query is None or query.allowed is None else query.allowed.view(np.uint8)
        batch = NodeBatch(
            gpu.send(nodes), len(nodes), None if allowed is None else gpu.send(allowed)
        )
        passes = PASSES[self.criterion.statistic] if needs_scale.any() else 0
        for step in BOUNDS, ROUGH_TOTALS, FINAL_TOTALS:
            if step & passes:
                kernel = "bound_tiles" if step == BOUNDS else "total_tiles"
                gpu.launch(kernel, n_tiles, self.device_rows, batch, **defines)
            if step & passes and step != FINAL_TOTALS:
                gpu.launch(
                    "settle_scales", blocks(len(nodes)), self.device_rows, batch, step, **defines
                )
        return batch, n_tiles

    def _bring_back(self, nodes: Records, batch: NodeBatch, n_tiles: int) -> Integers:
        """Download the batch's records into `nodes`, and return the nodes' class weights.

        Those are integer sums of shape (n_nodes, 2, n_classes), over each node and over the left
        side of its split. `n_tiles` is the number of blocks that cover the batch's rows.
        """
        weights = self.gpu.zeros(2 * len(nodes) * self.n_classes, np.int64)
        if self.n_classes:
            self.gpu.launch(
                "weigh_classes", n_tiles, self.device_rows, batch, self.n_classes, weights
            )
        nodes[:] = self.gpu.download(batch.nodes)
        found = self.gpu.download_aside(weights)  # The wait above covers these too.
        return found.reshape(len(nodes), 2, self.n_classes)

    def _search(
        self, nodes: Records, query: SplitQuery, rules: FeatureRules | None, every: Buffer | None
    ) -> Integers:
        """Write each node's best split under `rules` to its record, and return the class weights.

        Those are integer sums of shape (n_nodes, 2, n_classes), over each node and over the left
        side of its split. One-byte bins are searched by histograms, and four-byte bins by sorting.
        If `every` is given, the batch has one node, and all its candidates are written there too.
        """
        is_packed = self.is_packed and every is None and not self.table.wide
        summing, pooled = layout.scoring_of(self.criterion, is_packed), nodes["slot"].copy()
        is_categorical = np.zeros(len(query.features), np.bool_)
        if rules is not None:
            is_categorical, nodes["categories"] = rules.is_categorical[query.features], 0
            nodes["split"]["gain"], nodes["feature"] = -np.inf, 0
        has_categorical = bool(is_categorical.any())
        n_words = len(query.features) * ROW_WORDS[summing.KIND]
        slots, n_chunks = self._give_slots(
            nodes, n_words * (has_categorical or not self.table.wide)
        )
        _number(nodes, "first_key", _sizes(nodes))
        batch, n_tiles = self._send(nodes, query)
        search = BatchSearch(
            self.gpu,
            self.device_rows,
            batch,
            self._device_rules(query, rules),
            summing,
            layout.finder_search_of(rules.criterion, bool(rules.signs.any())) if rules else None,
            slots,
            n_chunks,
        )
        if self.table.wide:
            n_rows, (positions,) = int(_sizes(nodes).sum()), (~is_categorical).nonzero()
            searched = zip(positions.tolist(), query.features[positions].tolist(), strict=True)
            n_classes = self.n_classes if summing.KIND == layout.CLASSES else 0
            search.by_sorting(dict(searched), self.table.widths, n_rows, n_tiles, n_classes, every)
        elif has_categorical:
            allowed = np.tile(~is_categorical, (len(nodes), 1))
            allowed &= True if query.allowed is None else query.allowed
            others = batch._replace(allowed=self.gpu.send(allowed.view(np.uint8)))
            search._replace(batch=others).by_histograms(every)
        else:
            search.by_histograms(every)
        if has_categorical:
            search.by_categories(np.flatnonzero(is_categorical))
        class_weights = self._bring_back(nodes, batch, n_tiles)
        nodes["slot"] = pooled
        return class_weights

    def _device_rules(self, query: SplitQuery, rules: FeatureRules | None) -> DeviceRules:
        """Return the query and any constraints as the rules that a forest's search kernels read."""
        listed = self.gpu.send(query.features)  # Ascending, so a list of all is its own inverse.
        is_constrained = rules is not None and rules.signs.any()
        return DeviceRules(
            max_features=len(listed),
            max_depth=1,
            min_samples_split=2,
            min_samples_leaf=query.min_rows,
            min_weight_leaf=query.min_weight,
            orders=listed,
            positions=listed if len(listed) == self.table.n_features else None,
            rescale=int(self.device_rows.weights is not None),
            l2=self.device_rows.l2,
            signs=self.gpu.send(rules.signs.astype(np.int32)) if rules and is_constrained else None,
        )

    def _give_slots(self, nodes: Records, n_words: int) -> tuple[Slots, int]:
        """Lend a spare slot to each node without one that spans blocks or that its sibling needs.

        A slot holds one node's histograms in global memory, with `n_words` words for each bin, or 0
        if the search needs none. Also number the chunks (up to CHUNK rows, for one block) of the
        nodes whose rows are to be summed into a slot. Return all slots, cached and spare, and the
        number of chunks.
        """
        sizes = _sizes(nodes)
        needs_one = (nodes["slot"] == NO_SLOT) & ((sizes > CHUNK) | (nodes["sibling"] >= 0))
        n_spare = int(needs_one.sum()) if n_words else 0
        if n_spare:
            nodes["slot"][needs_one] = self.n_pooled + np.arange(n_spare)
        has_chunks = (nodes["source"] == FROM_ROWS) & (nodes["slot"] != NO_SLOT)
        n_chunks = _number(nodes, "first_chunk", blocks(sizes, CHUNK) * has_chunks)
        spare = self.gpu.empty(n_spare * n_words * N_BINS, np.uint64)
        return Slots(self.pool, self.n_pooled, spare), n_chunks
