"""The split finder's rows on the CPU. CUDA twin: backends/cuda/finder/partition_rows.py."""

from functools import partial

import numpy as np

from gpuforest.backends.cpu.finder import moves
from gpuforest.backends.cpu.finder.batch_search import BatchSearch
from gpuforest.backends.cpu.finder.class_search import weigh_classes
from gpuforest.backends.cpu.finder.column_copy import ColumnCopy
from gpuforest.backends.cpu.finder.grouping import NO_FLOATS, NO_ROWS, group_rows
from gpuforest.backends.cpu.finder.scales import measure_ranges
from gpuforest.backends.cpu.finder.sparse_search import fill_column
from gpuforest.backends.cpu.finder.view import EVERY_NODE, UNSCALED_NODES, PartitionView
from gpuforest.backends.cpu.finder.work_sharing import ALONE, NO_WORDS, ThreadTasks, thread_tasks
from gpuforest.backends.cpu.split.histogram import STRIDE
from gpuforest.backends.cpu.split.statistics import PACKED, WIDE, Stat
from gpuforest.backends.protocol import PASSES, FeatureRules, Fetched, Grouping, SplitQuery, Table
from gpuforest.core.arrays import Array, Floats, Integers, Records, Rows, aligned_empty
from gpuforest.core.constants import (
    BOUNDS,
    FINAL_TOTALS,
    MISSING_BIN,
    MISSING_WIDE_BIN,
    ROUGH_TOTALS,
)
from gpuforest.core.records import PARTITION_NODE

_THREAD_ROWS = 2**15  # Rows worth a thread, in a pass that reads one bin or target of each.
_NO_PARTIALS = np.empty(0, PARTITION_NODE)
_NO_CLASS_WEIGHTS = np.empty((0, 2, 0), np.int64)


def _is_ready(vector: Array | None) -> bool:
    """Return whether a vector needs no conversion: it is None, or contiguous writable float64."""
    return not isinstance(vector, np.ndarray) or (
        vector.dtype == NO_FLOATS.dtype and vector.flags.carray
    )


def _as_floats(vector: Array | None, is_copied: bool) -> Floats:
    """Return a vector as contiguous float64, or empty for None. `is_copied` forces a copy."""
    if vector is None:
        return NO_FLOATS
    assert isinstance(vector, np.ndarray)
    return (
        vector if not is_copied and _is_ready(vector) else np.array(vector, np.float64, order="C")
    )


def _reduce_to_rows(table: Table, grouping: Grouping) -> tuple[Table, Grouping]:
    """Return the table and vectors reduced to the chosen rows, so that no others need converting.

    That is done only for a single search of a few rows of a dense table. Otherwise both are
    returned as they are.
    """
    criterion, y, weights, rows, nodes, n_classes, l2, is_persistent, rules = grouping
    assert isinstance(rows, np.ndarray)
    if (
        is_persistent
        or table.is_sparse
        or nodes is not None
        or not 0 < len(rows) <= table.n_rows // 16
    ):
        return table, grouping
    assert isinstance(y, np.ndarray) and (weights is None or isinstance(weights, np.ndarray))
    # finder/float64_scoring.py adds weighted rows in the order of their numbers, so keep that.
    rows = rows if weights is None else np.sort(rows)
    bins, own = table.bins.take(rows, int(table.wide)), None if weights is None else weights[rows]
    small = Table(None, bins, len(rows), table.wide, table.low, table.high, table.widths)
    return small, Grouping(criterion, y[rows], own, None, None, n_classes, l2, is_persistent, rules)


def _padded(rows: Rows | None, n_rows: int) -> Rows:
    """Return the row numbers, or all for None, with padding for a move's prefetches to read."""
    if rows is None:
        return np.arange(n_rows + moves.AHEAD, dtype=np.uint32)
    return np.concatenate([rows, np.zeros(moves.AHEAD, np.uint32)])


class CpuRows:
    """The CPU's `PartitionRows`: a table's rows, grouped by node, with targets and weights."""

    least_cached = 1024
    pool, _staged = NO_WORDS, NO_ROWS

    def __init__(
        self, table: Table, grouping: Grouping, n_threads: int, column_copy: ColumnCopy
    ) -> None:
        """Check the targets and weights, sort the chosen rows by node and class, and make `view`.

        `grouping` has those vectors, the rows and their nodes. `view` is what compiled code reads,
        and `sizes` gets each node's number of rows.
        """
        if grouping.rows is not None and not (
            _is_ready(grouping.y) and _is_ready(grouping.weights)
        ):
            table, grouping = _reduce_to_rows(table, grouping)
        y = _as_floats(grouping.y, grouping.is_persistent and not grouping.n_classes)
        weights = _as_floats(grouping.weights, grouping.is_persistent)
        rows, self.sizes = group_rows(grouping, y, weights)
        self.is_partial = rows is not None  # Whether a row of the table may be in no node.
        if grouping.is_persistent:
            rows = _padded(rows, table.n_rows)
        self.table, self.rows = table, NO_ROWS if rows is None else rows
        self.criterion, self.n_classes = grouping.summed_criterion, grouping.n_classes
        self.rules = grouping.rules
        self.is_packed, self.n_threads = grouping.is_packed, n_threads
        row_stride, feature_stride = (1, table.n_rows) if table.wide else (table.n_features, 1)
        missing = MISSING_WIDE_BIN if table.wide else MISSING_BIN
        vectors = y, weights, grouping.weights is not None, self.rows, rows is not None
        bins = table.bins
        if table.is_sparse:  # One column stands for all: see `_routing_view`.
            bins, feature_stride = np.zeros((1, table.n_rows), np.uint32), 0
        self.view = PartitionView(bins, row_stride, feature_stride, missing, *vectors, grouping.l2)
        self._by_column = None
        if grouping.is_persistent:
            self._by_column = column_copy.for_partition(table, int(self.sizes.sum()), n_threads)

    def measure(self, nodes: Records) -> Integers:
        """Give a fixed-point scale and totals to the nodes that need them, and return the weight of
        each class in each node."""
        self._fit_scales(nodes)
        return self._weigh_classes(nodes)

    def search(self, nodes: Records, query: SplitQuery) -> Integers:
        """Write each node's best split to its record, and return the fixed-point class weights.

        Those have the shape (n_nodes, 2, n_classes): in the whole node, and left of its split. For
        regression they are empty.
        """
        if self.n_classes:
            self._staged = NO_ROWS  # Free the staging buffer, since a class search needs memory.
        self._fit_scales(nodes)
        kind = PACKED if self.is_packed else WIDE
        self._batch_search(nodes, query, kind, self.pool, self.rules).find_best()
        return self._weigh_classes(nodes)

    def all_splits(self, nodes: Records, query: SplitQuery) -> tuple[Integers, Records]:
        """Return the class weights of a single node, and a SCORED_SPLIT for each candidate."""
        class_weights = self.measure(nodes)
        return class_weights, self._batch_search(nodes, query, WIDE, NO_WORDS, None).find_all()

    def fetch(self, start: int, stop: int) -> Fetched:
        """Return the rows from offset `start` up to `stop`, with the table's targets, weights and
        bins.
        """
        view, bins, y = self.view, self.table.bins, np.asarray(self.view.y)
        rows = self.rows[start:stop] if view.is_listed else np.arange(start, stop)
        weights = np.asarray(view.weights) if view.is_weighted else None
        if self.table.is_sparse:
            return Fetched(rows, y, weights, bins.column)
        return Fetched(rows, y, weights, (bins if self.table.wide else bins.T).__getitem__)

    def make_pool(self, n_slots: int, n_features: int) -> None:
        """Allocate a histogram cache, for `n_features` histograms of each of `n_slots` nodes."""
        self.pool = aligned_empty(n_slots * n_features * STRIDE * len(WIDE), np.int64)

    def move(self, nodes: Records) -> None:
        """Reorder each node's rows stably, so that those left of its split come first."""
        view = self._routing_view(nodes)
        if not len(self._staged):
            self._staged = np.empty_like(self.rows)
        tasks = self._tasks(nodes, EVERY_NODE)
        n_left = np.empty(tasks.n_partials, np.int64)
        tasks.run(partial(moves.move_ranges, view, nodes, self._staged, n_left))

    def spread(self, nodes: Records, values: np.ndarray, to_host: bool) -> Array:
        """Return for each row of the table its node's item of `values`, or -1 or NaN if it has
        none.
        """
        words = values.view(np.int64).reshape(len(nodes), -1)
        out = np.empty((self.table.n_rows, words.shape[1]), np.int64)
        if self.is_partial:
            out.fill(-1)
        tasks = self._tasks(nodes, EVERY_NODE, 4)._replace(
            n_partials=0
        )  # There is nothing to join.
        tasks.run(lambda own, _: moves.spread_words(self.rows, nodes, own, words, out))
        return out.view(values.dtype).reshape(-1, *values.shape[1:])

    def _tasks(self, nodes: Records, work: int, cheapness: int = 1) -> ThreadTasks:
        """Return the tasks into which some work on the nodes' rows is divided among threads.

        `work` says which nodes it reads: EVERY_NODE, or the UNSCALED_NODES that need a fixed-point
        scale. A thread is worth starting for `cheapness` times as many rows as usual.
        """
        n_rows = len(self.rows) or self.table.n_rows
        return thread_tasks(nodes, work, n_rows, self.n_threads, cheapness * _THREAD_ROWS)

    def _batch_search(
        self,
        nodes: Records,
        query: SplitQuery,
        kind: Stat,
        pool: Integers,
        rules: FeatureRules | None,
    ) -> BatchSearch:
        """Return a search of these nodes whose histograms hold statistics of the type of `kind`."""
        n_classes = self.n_classes if self.criterion.is_for_classes else 0
        rows = self.table, self.view, self.criterion, n_classes, self.n_threads
        return BatchSearch(*rows, nodes, query, kind, pool, rules)

    def _fit_scales(self, nodes: Records) -> None:
        """Write a fixed-point scale and totals to the record of each node that `needs_scale`."""
        tasks, common = (
            self._tasks(nodes, UNSCALED_NODES),
            (self.criterion.token, self.view, nodes),
        )
        if tasks is ALONE:
            return measure_ranges(*common, _NO_PARTIALS, BOUNDS, tasks.ranges, False)
        partials = np.empty(tasks.n_partials, PARTITION_NODE)
        for step in BOUNDS, ROUGH_TOTALS, FINAL_TOTALS:
            if step & PASSES[self.criterion.statistic] and (step == BOUNDS or tasks.n_partials):
                tasks.run(partial(measure_ranges, *common, partials, step))

    def _routing_view(self, nodes: Records) -> PartitionView:
        """Return a view in which each row's bin of its node's split feature is quick to read.

        For a sparse table, those bins are written to one column, which stands for every feature.
        """
        if self._by_column is not None:
            n_rows = self.table.n_rows
            return self.view._replace(bins=self._by_column, row_stride=1, feature_stride=n_rows)
        if self.table.is_sparse:
            fill_column(self.view, self.table.bins, nodes)
        return self.view

    def _weigh_classes(self, nodes: Records) -> Integers:
        """Return the fixed-point weight of each class in each node, and on the left of its split.

        The shape is (n_nodes, 2, n_classes). For regression the array is empty.
        """
        if not self.n_classes:
            return _NO_CLASS_WEIGHTS
        weights = np.zeros((len(nodes), 2, self.n_classes), np.int64)
        weigh_classes(self.criterion.token, self._routing_view(nodes), nodes, weights)
        return weights
