"""One search of a batch of the split finder's nodes, by the way that suits table and criterion."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import held_sparse
from gpuforest.backends.cpu.classes import new_classes
from gpuforest.backends.cpu.cuts import Search
from gpuforest.backends.cpu.held_classes import classes_of_nodes, cut_classes
from gpuforest.backends.cpu.held_scratch import MAX_CHOSEN, thread_scratch
from gpuforest.backends.cpu.held_search import Chunk, search_pieces
from gpuforest.backends.cpu.held_shares import NO_WORDS, shares_of
from gpuforest.backends.cpu.held_sorted import cut_sorted, new_sort_scratch
from gpuforest.backends.cpu.held_view import HISTOGRAMS, HeldView
from gpuforest.backends.cpu.histogram import STRIDE
from gpuforest.backends.cpu.split import Scorer
from gpuforest.backends.cpu.statistics import Stat
from gpuforest.backends.protocol import Query, Table
from gpuforest.core.arrays import Integers, Records, aligned_empty
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN
from gpuforest.core.criteria import Criterion
from gpuforest.core.records import CUT
from gpuforest.core.threads import run_all, spans

THREAD_CELLS = 2**17  # Cells worth a thread.
_SORTED_ROWS = 128  # Up to here, sorting a lone node's classes is quicker than room to count them.
_ALL_ALLOWED, _NO_CUTS = np.empty(0, np.uint8), np.empty(0, CUT)
_CutSpan = Callable[[Search, Records, int, int], None]  # Searches nodes at a span of positions.


class Cutter(NamedTuple):
    table: Table
    view: HeldView
    criterion: Criterion
    n_classes: int
    n_threads: int
    nodes: Records
    query: Query
    kind: Stat  # Of histograms.
    pool: Integers

    def find_best(self) -> None:
        """Fill in each node's cut."""
        cut, parts = self._by_features()
        best = self.nodes["cut"]
        best["gain"], best["position"], self.nodes["feature"] = -np.inf, 0, 0
        if len(parts) == 1:
            return cut(self._search(_NO_CUTS), self.nodes, *parts[0])

        def run(first: int, stop: int) -> Records:
            cut(self._search(_NO_CUTS), nodes := self.nodes.copy(), first, stop)
            return nodes

        for start in range(0, len(parts), self.n_threads):
            for found in run_all(run, parts[start : start + self.n_threads], self.n_threads):
                is_better = found["cut"]["gain"] > self.nodes["cut"]["gain"]
                self.nodes[is_better] = found[is_better]

    def find_all(self) -> Records:
        """Every cut of the only node."""
        cut, parts = self._by_features()

        def run(first: int, stop: int) -> Records:
            widths = self.table.widths[self.query.features[first:stop]]
            every = np.empty(2 * int(np.minimum(widths, self.nodes["stop"][0]).sum()) + 1, CUT)
            cut(search := self._search(every), self.nodes, first, stop)
            return every[: search.n_kept[0]]

        return np.concatenate(run_all(run, parts, self.n_threads))

    def _search(self, every: Records) -> Search:
        """Return the query for compiled code. Unless `every` is _NO_CUTS, it gets all splits."""
        (features, allowed, min_rows, min_weight), keeps_all = self.query, every is not _NO_CUTS
        scorer = Scorer(self.criterion.token, min_rows, min_weight, self.view.l2)
        mask = _ALL_ALLOWED if allowed is None else allowed.view(np.uint8).ravel()
        n_kept = np.zeros(1, np.int64) if keeps_all else NO_WORDS
        is_masked = allowed is not None
        return Search(scorer, features, len(features), mask, is_masked, keeps_all, n_kept, every)

    def _search_pieces(
        self, search: Search, chunk: Chunk, parts: Integers, pieces: Records, joins: bool
    ) -> None:
        kind, scratch = self.kind, thread_scratch()
        search_pieces(kind, self.view, search, chunk, self.nodes, scratch, parts, pieces, joins)

    def _cut_histograms(self, search: Search, nodes: Records, first: int, stop: int) -> None:
        """Search a range of positions a chunk at a time, with the rows divided among threads."""
        n_rows = len(np.asarray(self.view.rows)) or self.table.n_rows
        for start in range(first, stop, MAX_CHOSEN):
            n = min(MAX_CHOSEN, stop - start)
            chunk = Chunk(start, start + n, self.table.widths, self.pool)
            shares = shares_of(nodes, HISTOGRAMS, n_rows, self.n_threads, THREAD_CELLS // n)
            n_words = shares.n_parts * n * STRIDE * len(self.kind)
            parts = aligned_empty(n_words, np.int64) if n_words else NO_WORDS
            shares.run(partial(self._search_pieces, search, chunk, parts))

    def _by_features(self) -> tuple[_CutSpan, list[tuple[int, int]]]:
        """The way to search, and the spans of positions that threads take."""
        n = len(self.query.features)
        if not (self.table.wide or self.n_classes):
            return self._cut_histograms, [(0, n)]  # Its threads share out the rows.
        sizes = self.nodes["stop"] - self.nodes["start"]
        n_rows, largest = (int(sizes[0]),) * 2 if len(sizes) == 1 else (sizes.sum(), sizes.max())
        least = -(-THREAD_CELLS // int(n_rows))
        if self.table.is_sparse:
            least = THREAD_CELLS * self.table.n_features // (len(self.table.bins.rows) + 1)
            return self._dealing(), spans(n, self.n_threads, least, 64 * max(least, 1))
        if self.table.wide or (len(sizes) == 1 and n_rows <= _SORTED_ROWS):
            return self._sorting(int(largest)), spans(n, self.n_threads, least, 16 * least)
        return self._counting(), spans(n, self.n_threads, least)

    def _dealing(self) -> _CutSpan:
        bins, n_nodes = self.table.bins, len(self.nodes)
        classes = classes_of_nodes(self.criterion, self.view, self.nodes, self.n_classes)
        node_of, repeats = np.zeros((2, self.table.n_rows), np.int32)
        dealing = held_sparse.Dealing(node_of, repeats)
        held_sparse.mark_nodes(self.view, self.nodes, dealing)
        most_repeats, n_held = int(repeats.max()), int(repeats.sum())

        def cut(search: Search, nodes: Records, first: int, stop: int) -> None:
            features = self.query.features[first:stop]
            longest = int((bins.starts[features + 1] - bins.starts[features]).max())
            room = held_sparse.new_room(
                longest, min(longest * most_repeats, n_held), n_nodes, self.n_classes
            )
            held_sparse.cut_sparse(
                self.view, bins, search, nodes, dealing, (first, stop), classes, room
            )

        return cut

    def _sorting(self, largest: int) -> _CutSpan:
        classes = classes_of_nodes(self.criterion, self.view, self.nodes, self.n_classes)

        def cut(search: Search, nodes: Records, first: int, stop: int) -> None:
            n_candidates = 2 * largest
            if largest > _SORTED_ROWS:
                features = self.query.features[first:stop]
                n_candidates = max(self._most_candidates(each, largest) for each in features)
            scratch = new_sort_scratch(largest, n_candidates, self.n_classes)
            cut_sorted(self.view, self.table.widths, search, nodes, (first, stop), classes, scratch)

        return cut

    def _most_candidates(self, feature: int, n_rows: int) -> int:
        """Missing values double them. Where that takes much room, it is worth looking for any."""
        n = min(n_rows, int(self.table.widths[feature]))
        is_whole = 16 * n > self.table.n_rows and self.table.bins[feature].max() != MISSING_WIDE_BIN
        return n if is_whole else 2 * n

    def _counting(self) -> _CutSpan:
        """Return the search of one-byte bins under a class criterion."""
        held, widths = self.view, self.table.widths
        has_missing = (self.table.low[:, MISSING_BIN] == 0).view(np.uint8)

        def cut(search: Search, nodes: Records, first: int, stop: int) -> None:
            classes, scratch = new_classes(self.criterion, self.n_classes), thread_scratch()
            cut_classes(held, widths, has_missing, search, nodes, (first, stop), classes, scratch)

        return cut
