"""One search of a batch of the split finder's nodes, by the method that suits the table."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.finder import sparse_search
from gpuforest.backends.cpu.finder.class_search import classes_of_nodes, search_by_counting
from gpuforest.backends.cpu.finder.histogram_search import FeatureChunk, search_ranges
from gpuforest.backends.cpu.finder.scored_splits import Search
from gpuforest.backends.cpu.finder.scratch import (
    MAX_CHOSEN,
    thread_category_scratch,
    thread_scratch,
)
from gpuforest.backends.cpu.finder.sorted_search import new_sort_scratch, search_by_sorting
from gpuforest.backends.cpu.finder.split_rules import SplitRules
from gpuforest.backends.cpu.finder.view import HISTOGRAMS, PartitionView
from gpuforest.backends.cpu.finder.work_sharing import NO_WORDS, thread_tasks
from gpuforest.backends.cpu.split.classes import new_classes
from gpuforest.backends.cpu.split.histogram import STRIDE
from gpuforest.backends.cpu.split.scoring import Scorer
from gpuforest.backends.cpu.split.statistics import Stat
from gpuforest.backends.protocol import FeatureRules, SplitQuery, Table
from gpuforest.core.arrays import Integers, Records, aligned_empty
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN
from gpuforest.core.criteria import Criterion
from gpuforest.core.records import SCORED_SPLIT
from gpuforest.core.threads import even_ranges, run_all

_THREAD_WORK = 2**17  # The least work, in rows times features, that is worth a thread.
# For a single node of up to so many rows, sorting is quicker than allocating class histograms.
_SORTED_ROWS = 128
_ALL_ALLOWED, _NO_SPLITS = np.empty(0, np.uint8), np.empty(0, SCORED_SPLIT)
# A function that searches some nodes for the features from a first position up to a stop.
_RangeSearch = Callable[[Search, Records, int, int], None]


class BatchSearch(NamedTuple):
    """One search of a batch of nodes. It picks the method, and divides the work among threads."""

    table: Table
    view: PartitionView
    criterion: Criterion  # It tells what is summed.
    n_classes: int  # 0 if the labels are summed as numbers.
    n_threads: int
    nodes: Records
    query: SplitQuery
    kind: Stat  # The type of statistic that a bin of a histogram holds.
    pool: Integers  # The histogram cache.
    rules: FeatureRules | None

    def find_best(self) -> None:
        """Write each node's best split to its record. The gain is -inf if it has none."""
        search_range, position_ranges = self._by_features()
        best = self.nodes["split"]
        best["gain"], best["position"], self.nodes["feature"] = -np.inf, 0, 0
        if len(position_ranges) == 1:
            return search_range(self._search(_NO_SPLITS), self.nodes, *position_ranges[0])

        def run(first: int, stop: int) -> Records:
            """Return a copy of the nodes, with their best splits on query.features[first:stop]."""
            search_range(self._search(_NO_SPLITS), nodes := self.nodes.copy(), first, stop)
            return nodes

        for start in range(0, len(position_ranges), self.n_threads):
            for found in run_all(
                run, position_ranges[start : start + self.n_threads], self.n_threads
            ):
                is_better = found["split"]["gain"] > self.nodes["split"]["gain"]
                self.nodes[is_better] = found[is_better]

    def find_all(self) -> Records:
        """Return a SCORED_SPLIT for every candidate split of the batch's only node."""
        search_range, position_ranges = self._by_features()

        def run(first: int, stop: int) -> Records:
            """Return a record for each candidate split on query.features[first:stop]."""
            widths = self.table.widths[self.query.features[first:stop]]
            every = np.empty(
                2 * int(np.minimum(widths, self.nodes["stop"][0]).sum()) + 1, SCORED_SPLIT
            )
            search_range(search := self._search(every), self.nodes, first, stop)
            return every[: search.n_kept[0]]

        return np.concatenate(run_all(run, position_ranges, self.n_threads))

    def _search(self, every: Records) -> Search:
        """Return `self.query` and the scoring rules as a `Search`, which compiled code can read.

        If `every` is _NO_SPLITS, the search keeps only each node's best split. Otherwise it writes
        all candidate splits to `every`.
        """
        (features, allowed, min_rows, min_weight), keeps_all = self.query, every is not _NO_SPLITS
        scorer = Scorer(self.criterion.token, min_rows, min_weight, self.view.l2)
        mask = _ALL_ALLOWED if allowed is None else allowed.view(np.uint8).ravel()
        n_kept = np.zeros(1, np.int64) if keeps_all else NO_WORDS
        chosen = features, len(features), mask, allowed is not None
        return Search(scorer, *chosen, keeps_all, n_kept, every, self._thread_rules(scorer))

    def _thread_rules(self, scorer: Scorer) -> SplitRules | None:
        """Return `self.rules` as compiled code reads them, with the calling thread's scratch."""
        if self.rules is None:
            return None
        scorer, signs = scorer._replace(criterion=self.rules.criterion.token), self.rules.signs
        is_categorical = self.rules.is_categorical.view(np.uint8)
        return SplitRules(scorer, signs, is_categorical, thread_category_scratch())

    def _search_ranges(
        self, search: Search, chunk: FeatureChunk, partials: Integers, ranges: Records, joins: bool
    ) -> None:
        """Search a chunk of features through histograms, with the calling thread's scratch.

        `ranges` are the thread's ranges of the nodes' rows. One that covers only some of its node
        is summed into `partials`, and a last call with `joins` set adds those up and searches them.
        """
        kind, scratch = self.kind, thread_scratch()
        if self.rules is not None:  # The search may have been made by another thread.
            search = search._replace(rules=self._thread_rules(search.scorer))
        search_ranges(kind, self.view, search, chunk, self.nodes, scratch, partials, ranges, joins)

    def _search_histograms(self, search: Search, nodes: Records, first: int, stop: int) -> None:
        """Search the nodes for splits on query.features[first:stop], through histograms.

        Features are taken MAX_CHOSEN at a time, and the rows are divided among threads. The splits
        go to the nodes' records, or to `search.every` if all are kept.
        """
        n_rows = len(np.asarray(self.view.rows)) or self.table.n_rows
        for start in range(first, stop, MAX_CHOSEN):
            n = min(MAX_CHOSEN, stop - start)
            chunk = FeatureChunk(start, start + n, self.table.widths, self.pool)
            tasks = thread_tasks(nodes, HISTOGRAMS, n_rows, self.n_threads, _THREAD_WORK // n)
            n_words = tasks.n_partials * n * STRIDE * len(self.kind)
            partials = aligned_empty(n_words, np.int64) if n_words else NO_WORDS
            tasks.run(partial(self._search_ranges, search, chunk, partials))

    def _by_features(self) -> tuple[_RangeSearch, list[tuple[int, int]]]:
        """Return the search function that suits the table, and ranges of features to call it on.

        It is called as `(search, nodes, first, stop)`, and searches query.features[first:stop].
        Each range is a pair (first, stop), and is one task for a thread.
        """
        n = len(self.query.features)
        if not (self.table.wide or self.n_classes):
            return self._search_histograms, [(0, n)]  # It divides the rows among threads itself.
        sizes = self.nodes["stop"] - self.nodes["start"]
        n_rows, largest = (int(sizes[0]),) * 2 if len(sizes) == 1 else (sizes.sum(), sizes.max())
        least = -(-_THREAD_WORK // int(n_rows))
        if self.table.is_sparse:
            least = _THREAD_WORK * self.table.n_features // (len(self.table.bins.rows) + 1)
            return self._sparse(), even_ranges(n, self.n_threads, least, 64 * max(least, 1))
        if self.table.wide or (len(sizes) == 1 and n_rows <= _SORTED_ROWS):
            return self._sorting(int(largest)), even_ranges(n, self.n_threads, least, 16 * least)
        return self._counting(), even_ranges(n, self.n_threads, least)

    def _sparse(self) -> _RangeSearch:
        """Return a function that searches the nodes of a sparse table for splits.

        It is called as `(search, nodes, first, stop)`, and searches query.features[first:stop].
        What all its calls share, such as the node of each row, is worked out here.
        """
        bins, n_nodes = self.table.bins, len(self.nodes)
        classes = classes_of_nodes(self.criterion, self.view, self.nodes, self.n_classes)
        node_of, repeats = np.zeros((2, self.table.n_rows), np.int32)
        row_nodes = sparse_search.NodesOfRows(node_of, repeats)
        sparse_search.mark_nodes(self.view, self.nodes, row_nodes)
        most_repeats, n_listed = int(repeats.max()), int(repeats.sum())

        def search_range(search: Search, nodes: Records, first: int, stop: int) -> None:
            """Allocate scratch, and search the nodes for splits on query.features[first:stop]."""
            features = self.query.features[first:stop]
            longest = int((bins.starts[features + 1] - bins.starts[features]).max())
            scratch = sparse_search.new_sparse_finder_scratch(
                longest, min(longest * most_repeats, n_listed), n_nodes, self.n_classes
            )
            sparse_search.search_sparse_nodes(
                self.view, bins, search, nodes, row_nodes, (first, stop), classes, scratch
            )

        return search_range

    def _sorting(self, largest: int) -> _RangeSearch:
        """Return a function that searches nodes of at most `largest` rows by sorting them by bin.

        It is called as `(search, nodes, first, stop)`, and searches query.features[first:stop].
        """
        classes = classes_of_nodes(self.criterion, self.view, self.nodes, self.n_classes)

        def search_range(search: Search, nodes: Records, first: int, stop: int) -> None:
            """Allocate scratch, and search the nodes for splits on query.features[first:stop]."""
            n_candidates = 2 * largest
            if largest > _SORTED_ROWS:
                features = self.query.features[first:stop]
                n_candidates = max(self._most_candidates(each, largest) for each in features)
            scratch = new_sort_scratch(largest, n_candidates, self.n_classes)
            search_by_sorting(
                self.view, self.table.widths, search, nodes, (first, stop), classes, scratch
            )

        return search_range

    def _most_candidates(self, feature: int, n_rows: int) -> int:
        """Return a bound on the number of a feature's candidates in a node of `n_rows` rows.

        Missing values double the number. Where that would take much memory, it is worth checking
        for any.
        """
        n = min(n_rows, int(self.table.widths[feature]))
        lacks_missing = (
            16 * n > self.table.n_rows and self.table.bins[feature].max() != MISSING_WIDE_BIN
        )
        return n if lacks_missing else 2 * n

    def _counting(self) -> _RangeSearch:
        """Return a function that searches one-byte bins for splits by counting their classes.

        It is called as `(search, nodes, first, stop)`, and searches query.features[first:stop].
        """
        view, widths = self.view, self.table.widths
        has_missing = (self.table.low[:, MISSING_BIN] == 0).view(np.uint8)

        def search_range(search: Search, nodes: Records, first: int, stop: int) -> None:
            """Search the nodes for splits on query.features[first:stop], by counting classes."""
            classes, scratch = new_classes(self.criterion, self.n_classes), thread_scratch()
            search_by_counting(
                view, widths, has_missing, search, nodes, (first, stop), classes, scratch
            )

        return search_range
