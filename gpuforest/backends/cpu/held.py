"""The split finder's rows on the CPU: each step shared among threads. Twin: cuda/held.py."""

import itertools
import math
import threading
from collections.abc import Callable

import numpy as np

from gpuforest.backends.cpu import held_moves, held_scales, held_search
from gpuforest.backends.cpu.candidates import new_candidates
from gpuforest.backends.cpu.cuts import Search
from gpuforest.backends.cpu.grouping import NO_FLOATS, NO_ROWS, group_rows
from gpuforest.backends.cpu.held_classes import cut_classes, weigh_classes
from gpuforest.backends.cpu.held_search import CHUNK, Chunk
from gpuforest.backends.cpu.held_sorted import cut_sorted
from gpuforest.backends.cpu.held_view import (
    EVERY_NODE,
    FRESH_NODES,
    HISTOGRAMS,
    HeldView,
    share_out,
)
from gpuforest.backends.cpu.histogram import STRIDE
from gpuforest.backends.cpu.matrix import view_table
from gpuforest.backends.cpu.partition import SPARE_ENTRIES
from gpuforest.backends.cpu.split import Scorer
from gpuforest.backends.cpu.statistics import PACKED, SUM_ALONE, WIDE, Stat, SumAlone, weights_of
from gpuforest.backends.cpu.workspace import new_workspace
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import PASSES, Grouping, Query, Rules, Table
from gpuforest.core.arrays import Array, Floats, Integers, Records, Rows, aligned_empty
from gpuforest.core.constants import (
    BOUNDS,
    CUT,
    ENTRY,
    FINAL_TOTALS,
    MISSING_BIN,
    MISSING_WIDE_BIN,
    ROUGH_TOTALS,
)
from gpuforest.core.threads import run_all, spans

_THREAD_ROWS = 2**14  # Rows worth a thread in a plain pass,
_THREAD_CELLS = 2**16  # and cells in a search.
_COUNTED_ROWS = 2**15  # From here on, the table keeps the counts of all its rows.
_NO_WORDS, _ALL_ALLOWED = np.empty(0, np.int64), np.empty((0, 0), np.uint8)
_NO_CLASS_WEIGHTS, _NO_PARTS = np.empty((0, 2, 0), np.int64), np.empty((0, 4), np.int64)
_NO_CUT = np.array([(-np.inf, *[0] * 8)], CUT)
_local = threading.local()


def _scratch() -> Integers:
    if not hasattr(_local, "words"):
        _local.words = held_search.new_scratch()
    return _local.words


def _as_floats(vector: Array | None, is_copied: bool) -> Floats:
    if vector is None:
        return NO_FLOATS
    assert isinstance(vector, np.ndarray)
    is_fit = not is_copied and vector.dtype == np.float64 and vector.flags.carray
    return vector if is_fit else np.array(vector, np.float64, order="C")


def _cut_down(table: Table, grouping: Grouping, rows: np.ndarray) -> tuple[Table, Grouping]:
    """To a few rows alone, so that their search costs nothing for the others."""
    criterion, y, weights, _, _, n_classes, l2, lasts = grouping
    assert isinstance(y, np.ndarray) and isinstance(weights, np.ndarray | None)
    own = table.bins.take(rows, axis=int(table.wide)), len(rows), table.wide
    vectors = y.take(rows), None if weights is None else weights.take(rows)
    ends = table.low, table.high, table.widths
    return Table(None, *own, *ends, {}), Grouping(
        criterion, *vectors, None, None, n_classes, l2, lasts
    )


class CpuRows:
    least_kept = 1024

    def __init__(self, table: Table, grouping: Grouping, n_threads: int) -> None:
        listed, is_passing = grouping.rows, grouping.nodes is None and not grouping.lasts
        if is_passing and isinstance(listed, np.ndarray) and 0 < len(listed) <= table.n_rows // 16:
            table, grouping = _cut_down(table, grouping, listed)
        self.table, self.n_threads, self.pool = table, n_threads, _NO_WORDS
        self.criterion, self.l2, self.n_classes = (
            grouping.criterion,
            grouping.l2,
            grouping.n_classes,
        )
        self.kind: Stat = PACKED if grouping.is_packed else WIDE
        y = self.y = _as_floats(grouping.y, grouping.lasts and not grouping.n_classes)
        weights = self.weights = _as_floats(grouping.weights, grouping.lasts)
        rows, self.sizes = group_rows(grouping, y, weights)
        self.is_partial = rows is not None  # Whether a row of the table may be in no node.
        if grouping.lasts:
            rows = _with_spare_places(rows, table.n_rows)
        self.rows, self.is_listed = NO_ROWS if rows is None else rows, rows is not None
        row_stride, feature_stride = (1, table.n_rows) if table.wide else (table.n_features, 1)
        missing = MISSING_WIDE_BIN if table.wide else MISSING_BIN
        vectors = y, weights, grouping.weights is not None, self.rows, self.is_listed
        self.view = HeldView(table.bins, row_stride, feature_stride, missing, *vectors)

    def measure(self, nodes: Records) -> Integers:
        self._fit_scales(nodes)
        return self._weigh_classes(nodes)

    def search(self, nodes: Records, query: Query) -> Integers:
        self._fit_scales(nodes)
        nodes["cut"] = cuts = self._cut(nodes, query, False)
        nodes["feature"] = query.features[cuts["position"]]
        return self._weigh_classes(nodes)

    def all_cuts(self, nodes: Records, query: Query) -> tuple[Integers, Records]:
        self.kind = WIDE  # Each cut reports its squares.
        return self.measure(nodes), self._cut(nodes, query, True)

    def make_pool(self, n_slots: int, n_features: int) -> None:
        self.pool = aligned_empty(n_slots * n_features * STRIDE * len(WIDE), np.int64)

    def move(self, nodes: Records) -> None:
        pieces, firsts = share_out(nodes, EVERY_NODE, self.n_threads, _THREAD_ROWS)
        room, n_left = np.empty_like(self.rows), np.empty(len(pieces), np.int64)

        def stage(first: int, stop: int) -> None:
            held_moves.stage_pieces(self.view, nodes, pieces[first:stop], room, n_left[first:])

        self._run(stage, firsts)
        if len(pieces) > len(nodes):  # A copy: one thread is quicker than waking the others.
            held_moves.return_parts(self.rows, nodes, pieces, room, n_left)

    def spread(self, nodes: Records, values: np.ndarray, to_host: bool) -> Array:
        pieces, firsts = share_out(nodes, EVERY_NODE, self.n_threads, 4 * _THREAD_ROWS)
        words = values.view(np.int64).reshape(len(nodes), -1)
        out = np.empty((self.table.n_rows, words.shape[1]), np.int64)
        if self.is_partial:
            out.fill(-1)
        self._run(lambda a, b: held_moves.spread_words(self.rows, pieces[a:b], words, out), firsts)
        return out.view(values.dtype).reshape(-1, *values.shape[1:])

    def _run(self, task: Callable[[int, int], None], firsts: Integers) -> None:
        bounds = firsts.tolist()
        if len(bounds) == 2:
            task(*bounds)
        else:
            run_all(task, itertools.pairwise(bounds), self.n_threads)

    def _fit_scales(self, nodes: Records) -> None:
        pieces, firsts = share_out(nodes, FRESH_NODES, self.n_threads, 2 * _THREAD_ROWS)
        common = self.criterion.token, self.view, self.l2, nodes
        if len(firsts) == 2:
            return held_scales.measure_pieces(BOUNDS, *common, pieces, _NO_PARTS)
        parts = np.empty((2 * self.n_threads, 4), np.int64)
        for step in BOUNDS, ROUGH_TOTALS, FINAL_TOTALS:

            def read(first: int, stop: int, step: int = step) -> None:
                held_scales.measure_pieces(step, *common, pieces[first:stop], parts)

            if step & PASSES[self.criterion.statistic]:
                self._run(read, firsts)
                held_scales.join_parts(step, *common, pieces, parts)

    def _weigh_classes(self, nodes: Records) -> Integers:
        if not self.n_classes:
            return _NO_CLASS_WEIGHTS
        weights = np.zeros((len(nodes), 2, self.n_classes), np.int64)
        weigh_classes(self.view, nodes, weights)
        return weights

    def _cut(self, nodes: Records, query: Query, keeps_all: bool) -> Records:
        """The best cut of each node, or every cut of the only one."""
        scorer = Scorer(self.criterion.token, query.min_rows, query.min_weight, self.l2)
        mask = (
            (_ALL_ALLOWED, False) if query.allowed is None else (query.allowed.view(np.uint8), True)
        )
        search = Search(scorer, query.features, len(query.features), *mask, keeps_all, _NO_WORDS)
        if self.table.wide:
            return self._cut_wide(nodes, search)
        if self.n_classes:
            return self._cut_classes(nodes, search)
        search, cuts = self._with_room(nodes, search, 0, search.n_features)
        for first in range(0, search.n_features, CHUNK):
            chunk = Chunk(
                first, min(first + CHUNK, search.n_features), self.table.widths, self.pool
            )
            self._cut_chunk(nodes, search, chunk, cuts)
        return cuts[: search.n_kept[0]] if keeps_all else cuts

    def _with_room(
        self, nodes: Records, search: Search, first: int, stop: int
    ) -> tuple[Search, Records]:
        """For one thread's search of a span of positions."""
        if not search.keeps_all:
            return search, _NO_CUT.repeat(len(nodes))
        widths = self.table.widths[np.asarray(search.features)[first:stop]]
        n_cuts = 2 * int(np.minimum(widths, nodes["stop"][0]).sum()) + 1
        return search._replace(n_kept=np.zeros(1, np.int64)), np.empty(n_cuts, CUT)

    def _cut_chunk(self, nodes: Records, search: Search, chunk: Chunk, cuts: Records) -> None:
        n_features, kind = chunk.stop - chunk.first, self.kind
        pieces, firsts = share_out(nodes, HISTOGRAMS, self.n_threads, _THREAD_CELLS // n_features)
        common = self.view, search, chunk, nodes
        if kind is PACKED and not self.is_listed and self.table.n_rows >= _COUNTED_ROWS:
            parts = self._sum_table(common, pieces, firsts)
        elif len(firsts) == 2:
            return held_search.cut_wholes(kind, *common, pieces, _scratch(), cuts)
        else:
            parts = self._sum_pieces(kind, common, pieces, firsts, cuts)
        if len(parts):
            held_search.cut_parts(kind, *common, pieces, _scratch(), parts, cuts)

    def _sum_pieces(
        self,
        kind: Stat | SumAlone,
        common: tuple[HeldView, Search, Chunk, Records],
        pieces: Records,
        firsts: Integers,
        cuts: Records | None,
    ) -> Integers:
        """The histograms of pieces that are parts. Whole nodes are searched, into `cuts`."""
        chunk = common[2]
        shape = int(pieces["part"].max()) + 1, chunk.stop - chunk.first, STRIDE, len(kind)
        parts = aligned_empty(math.prod(shape), np.int64).reshape(shape)

        def work(first: int, stop: int) -> None:
            if len(parts):
                held_search.add_parts(kind, *common, pieces[first:stop], _scratch(), parts)
            if cuts is not None and len(parts) < len(pieces):
                held_search.cut_wholes(self.kind, *common, pieces[first:stop], _scratch(), cuts)

        self._run(work, firsts)
        return parts

    def _sum_table(
        self, common: tuple[HeldView, Search, Chunk, Records], pieces: Records, firsts: Integers
    ) -> Integers:
        """The table keeps the counts of all its rows, which saves a sixth of later searches."""
        _, search, chunk, _ = common
        listed = np.asarray(search.features)[chunk.first : chunk.stop].tolist()
        known, pieces["part"] = self.table.counts, range(len(pieces))
        if not all(feature in known for feature in listed):
            parts = self._sum_pieces(PACKED, common, pieces, firsts, None)
            known.update(zip(listed, parts[..., 0].sum(axis=0), strict=True))
            return parts
        sums = self._sum_pieces(SUM_ALONE, common, pieces, firsts, None)
        parts = np.concatenate([np.zeros_like(sums), sums], axis=3)
        parts[0, ..., 0] = [known[feature] for feature in listed]
        return parts

    def _rows_of(self, nodes: Records) -> Rows:
        """End to end."""
        if not self.is_listed:
            return np.arange(self.table.n_rows, dtype=np.uint32)
        return np.concatenate([self.rows[a:b] for a, b in nodes[["start", "stop"]].tolist()])

    def _by_features(
        self,
        nodes: Records,
        search: Search,
        spans: list[tuple[int, int]],
        cut: Callable[[Search, int, int, Records], None],
    ) -> Records:
        """Each thread searches all nodes, at a span of positions."""

        def run(first: int, stop: int) -> Records:
            own, cuts = self._with_room(nodes, search, first, stop)
            cut(own, first, stop, cuts)
            return cuts[: own.n_kept[0]] if search.keeps_all else cuts

        if search.keeps_all:
            return np.concatenate(run_all(run, spans, self.n_threads))
        best = _NO_CUT.repeat(len(nodes))
        for start in range(0, len(spans), self.n_threads):
            for found in run_all(run, spans[start : start + self.n_threads], self.n_threads):
                best = np.where(found["gain"] > best["gain"], found, best)
        return best

    def _cut_wide(self, nodes: Records, search: Search) -> Records:
        rows, sizes = self._rows_of(nodes), nodes["stop"] - nodes["start"]

        def cut(own: Search, position: int, _: int, cuts: Records) -> None:
            feature = search.features[position]
            bins = self.table.bins[feature].take(rows)
            order = np.argsort(np.repeat(np.arange(len(sizes)) << 32, sizes) | bins)
            out = new_candidates(2 * min(int(sizes.max()), int(self.table.widths[feature])) + 2)
            by_class = np.zeros((2, self.n_classes), np.int64)
            cut_sorted(
                self.view, own, nodes, position, rows[order], bins[order], by_class, out, cuts
            )

        each = [(position, position + 1) for position in range(search.n_features)]
        return self._by_features(nodes, search, each, cut)

    def _cut_classes(self, nodes: Records, search: Search) -> Records:
        rows, table = self._rows_of(nodes), self.table._replace(values=np.empty((0, 0)))
        entries, n_rows = np.zeros(len(rows) + SPARE_ENTRIES, ENTRY), len(rows)
        entries["row"][:n_rows], entries["count"] = rows, 1
        del rows
        for start in range(0, n_rows, 2**16):
            entries["y"][start : start + 2**16] = self.y.take(entries["row"][start : start + 2**16])
        view, weights = view_table(table), weights_of(self.weights if len(self.weights) else None)
        rules = Rules(self.criterion, search.n_features, 1, 2, 1, 0.0)
        plan = Plan(rules, self.n_classes, None, np.empty(0, np.int32), n_rows, True, 1.0)

        def cut(own: Search, first: int, stop: int, cuts: Records) -> None:
            work = new_workspace(table._replace(n_rows=0), plan)
            cut_classes(view, own, nodes, entries, weights, (first, stop), work, cuts)

        least = -(-_THREAD_CELLS // n_rows)
        return self._by_features(
            nodes, search, spans(search.n_features, self.n_threads, least), cut
        )


def _with_spare_places(rows: Rows | None, n_rows: int) -> Rows:
    """A move reads ahead into them."""
    if rows is None:
        return np.arange(n_rows + held_moves.AHEAD, dtype=np.uint32)
    return np.concatenate([rows, np.zeros(held_moves.AHEAD, np.uint32)])
