"""One search of a batch of the split finder's nodes, by the way that suits table and criterion."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import held_sparse, histogram
from gpuforest.backends.cpu.cuts import Search
from gpuforest.backends.cpu.held_classes import cut_classes, weigh_classes
from gpuforest.backends.cpu.held_search import CHUNK, Chunk, new_scratch, search_pieces, sum_alone
from gpuforest.backends.cpu.held_shares import NO_WORDS, shares_of
from gpuforest.backends.cpu.held_sorted import cut_sorted, new_room
from gpuforest.backends.cpu.held_view import ALL_WHOLE, HISTOGRAMS, PIECE, HeldView, Span
from gpuforest.backends.cpu.histogram import STRIDE
from gpuforest.backends.cpu.matrix import view_table
from gpuforest.backends.cpu.partition import SPARE_ENTRIES
from gpuforest.backends.cpu.split import Scorer
from gpuforest.backends.cpu.statistics import PACKED, Stat, weights_of
from gpuforest.backends.cpu.workspace import new_workspace
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Query, Rules, Table
from gpuforest.core.arrays import Integers, Records, aligned_empty
from gpuforest.core.constants import MISSING_WIDE_BIN
from gpuforest.core.criteria import Criterion
from gpuforest.core.records import CUT, ENTRY
from gpuforest.core.threads import run_all, spans

THREAD_CELLS = 2**17  # Cells worth a thread.
_COUNTED_ROWS = 2**15  # From here on, the table keeps the counts of all its rows.
_SORTED_ROWS = 128  # Up to here, sorting a lone node's classes is quicker than room to count them.
_ALL_ALLOWED, _NO_CUTS = np.empty(0, np.uint8), np.empty(0, CUT)
_local = threading.local()
_CutSpan = Callable[[Search, Records, int, int], None]  # Searches nodes at a span of positions.


def _scratch() -> Integers:
    if not hasattr(_local, "words"):
        _local.words = new_scratch()
    return _local.words


def _search_fields(query: Query, every: Records) -> tuple:
    """Those of a Search, after its scorer."""
    features, allowed, keeps_all = query.features, query.allowed, every is not _NO_CUTS
    mask = _ALL_ALLOWED if allowed is None else allowed.view(np.uint8).ravel()
    n_kept = np.zeros(1, np.int64) if keeps_all else NO_WORDS
    return features, len(features), mask, allowed is not None, keeps_all, n_kept, every


def search_at_once(
    kind: Stat,
    table: Table,
    view: HeldView,
    criterion: Criterion,
    nodes: Records,
    query: Query,
    pool: Integers,
) -> None:
    """Measure and search up to CHUNK features in one call, on this thread."""
    scorer = criterion.token, query.min_rows, query.min_weight, view.l2
    chunk = 0, len(query.features), table.widths, pool
    records = kind[:], view[:], scorer, _search_fields(query, _NO_CUTS), chunk
    search_pieces(*records, nodes, ALL_WHOLE, _scratch(), NO_WORDS, False, True)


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
        self.nodes["cut"]["gain"], self.nodes["feature"] = -np.inf, 0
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
        scorer = Scorer(
            self.criterion.token, self.query.min_rows, self.query.min_weight, self.view.l2
        )
        return Search(scorer, *_search_fields(self.query, every))

    def _search_pieces(
        self, search: Search, chunk: Chunk, parts: Integers, pieces: Records, joins: bool
    ) -> None:
        records = self.kind[:], self.view[:], search.scorer[:], search[1:], chunk[:]
        search_pieces(*records, self.nodes, pieces, _scratch(), parts.ravel(), joins, False)

    def _cut_histograms(self, search: Search, nodes: Records, first: int, stop: int) -> None:
        table, kind = self.table, self.kind
        n_rows = len(np.asarray(self.view.rows)) or table.n_rows
        for start in range(first, stop, CHUNK):
            n = min(CHUNK, stop - start)
            chunk = Chunk(start, start + n, table.widths, self.pool)
            if kind is PACKED and not self.view.is_listed and n_rows >= _COUNTED_ROWS:
                self._cut_table(search, chunk)
            else:
                shares = shares_of(nodes, HISTOGRAMS, n_rows, self.n_threads, THREAD_CELLS // n)
                parts = aligned_empty(shares.n_parts * n * STRIDE * len(kind), np.int64)
                shares.run(partial(self._search_pieces, search, chunk, parts))

    def _cut_table(self, search: Search, chunk: Chunk) -> None:
        """The table keeps the counts of all its rows, which saves a sixth of later searches."""
        listed, known = self.query.features[chunk.first : chunk.stop], self.table.counts
        tiles = spans(self.table.n_rows, self.n_threads, _COUNTED_ROWS)
        pieces = np.array([(0, *tile, part) for part, tile in enumerate(tiles)], PIECE)
        shape = len(tiles), len(listed), STRIDE, len(PACKED)
        parts = aligned_empty(math.prod(shape), np.int64).reshape(shape)
        is_known = all(feature in known for feature in listed.tolist())

        def add(part: int) -> None:
            if not is_known:
                return self._search_pieces(search, chunk, parts, pieces[part : part + 1], False)
            span, sums = Span(*pieces[part].item()), np.empty(shape[1:3], np.int64)
            sum_alone(self.criterion.token, self.view, self.nodes, span, listed, _scratch(), sums)
            parts[part, ..., 1] = sums
            parts[part, ..., 0] = 0 if part else [known[feature] for feature in listed.tolist()]

        run_all(add, [(part,) for part in range(len(tiles))], self.n_threads)
        if not is_known:
            known.update(zip(listed.tolist(), parts[..., 0].sum(axis=0), strict=True))
        self._search_pieces(search, chunk, parts, pieces, True)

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
        return self._counting(int(n_rows)), spans(n, self.n_threads, least)

    def _dealing(self) -> _CutSpan:
        bins, n_nodes = self.table.bins, len(self.nodes)
        weights = np.zeros((n_nodes, 2, self.n_classes), np.int64)
        node_of, repeats = np.zeros((2, self.table.n_rows), np.int32)
        dealing = held_sparse.Dealing(node_of, repeats, weights)
        held_sparse.mark_nodes(self.view, self.nodes, dealing)
        most_repeats, n_held = int(repeats.max()), int(repeats.sum())
        if self.n_classes:
            weigh_classes(self.view, self.nodes, weights)
            self.nodes["total"]["count"] = self.nodes["stop"] - self.nodes["start"]
            self.nodes["total"]["weight"] = weights[:, 0].sum(axis=1)

        def cut(search: Search, nodes: Records, first: int, stop: int) -> None:
            features = self.query.features[first:stop]
            longest = int((bins.starts[features + 1] - bins.starts[features]).max())
            room = held_sparse.new_room(
                longest, min(longest * most_repeats, n_held), n_nodes, self.n_classes
            )
            held_sparse.cut_sparse(self.view, bins, search, nodes, dealing, (first, stop), room)

        return cut

    def _sorting(self, largest: int) -> _CutSpan:
        def cut(search: Search, nodes: Records, first: int, stop: int) -> None:
            n_candidates = 2 * largest
            if largest > _SORTED_ROWS:
                features = self.query.features[first:stop]
                n_candidates = max(self._most_candidates(each, largest) for each in features)
            sizes = largest, n_candidates, self.n_classes
            records = self.view[:], search.scorer[:], search[1:]
            cut_sorted(*records, sizes, nodes, self.table.widths, (first, stop), new_room(*sizes))

        return cut

    def _most_candidates(self, feature: int, n_rows: int) -> int:
        """Missing values double them. Where that takes much room, it is worth looking for any."""
        n = min(n_rows, int(self.table.widths[feature]))
        is_whole = 16 * n > self.table.n_rows and self.table.bins[feature].max() != MISSING_WIDE_BIN
        return n if is_whole else 2 * n

    def _counting(self, n_rows: int) -> _CutSpan:
        entries, held = np.zeros(n_rows + SPARE_ENTRIES, ENTRY), self.view
        rows = np.asarray(held.rows)  # Those of classes are always listed.
        parts = [rows[start:stop] for start, stop in self.nodes[["start", "stop"]].tolist()]
        np.concatenate(parts, out=entries["row"][:n_rows])
        entries["count"] = 1
        for start in range(0, len(entries), 2**16):  # In parts, to need no further copy.
            part = entries[start : start + 2**16]
            part["y"] = np.asarray(held.y).take(part["row"])
        table = self.table._replace(values=np.empty((0, 0)), n_rows=0)
        view = view_table(table)
        weights = weights_of(np.asarray(held.weights) if held.is_weighted else None)
        rules = Rules(self.criterion, len(self.query.features), 1, 2, 1, 0.0)
        plan = Plan(rules, self.n_classes, None, self.query.features, n_rows, True, 1.0)

        def cut(search: Search, nodes: Records, first: int, stop: int) -> None:
            work, room = new_workspace(table, plan, view), np.empty(2 * histogram.CHUNK, np.int32)
            cut_classes(view, search, nodes, entries, weights, (first, stop), work, room)

        return cut
