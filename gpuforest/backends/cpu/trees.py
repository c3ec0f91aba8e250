"""Growing trees on threads: a tree for each thread, or with few trees, all threads on each."""

import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu import grow as loop
from gpuforest.backends.cpu.bootstrap import Sampler, fill_entries, fill_samples
from gpuforest.backends.cpu.histogram import STRIDE, new_block
from gpuforest.backends.cpu.statistics import BY_CLASS, BY_COUNT, BY_ROW, PACKED, WIDE, Weights
from gpuforest.backends.cpu.workspace import SPARE_ENTRIES, new_job, new_workspace
from gpuforest.backends.growth import cut_into_trees, plan_growth
from gpuforest.backends.protocol import Rules, Table, Targets
from gpuforest.backends.sampling import balancing_weights
from gpuforest.core.arrays import plain
from gpuforest.core.constants import ENTRY
from gpuforest.core.intrinsics import at, pointers
from gpuforest.core.jit import compiled
from gpuforest.core.threads import Pool, spans
from gpuforest.model.tree import TREE_DTYPES, Tree, TreeArrays

_NO_ROWS = np.empty(0, np.uint32)
_SHARED_ROWS = 4096  # Under this many rows, handing a node to another thread gains nothing.
_SHARED_DEPTH = 64
_BATCH_ROWS = 2**15  # Small trees are grown this many rows to a call, to spare the interpreter.


class _Sample(NamedTuple):
    """The rows of one tree, or of several end to end."""

    weights: Weights
    buffers: tuple[Any, Any]
    roots: Any


class _Fork(NamedTuple):
    """A branch whose subtrees are grown as tasks of their own."""

    branch: Any
    children: list[Future[Any]]


@compiled
def _root_frame(job: Any, weights: Weights, entries: Any, n: int) -> Any:
    return loop.settle_frame(pointers(job), pointers(weights), pointers(entries), n, (0.0, 0.0))[0]


@compiled
def _root_histograms(arrays: Any, frame: Any, start: int, stop: int, hist: Any) -> None:
    job, block, weights = pointers(arrays[0]), pointers(arrays[1]), pointers(arrays[2])
    rows = at(pointers(arrays[3]), 2 * start), stop - start
    loop.keep_histograms(PACKED, job, block, weights, frame, rows, pointers(hist))


def _join(branch: Any, left_tree: Tree, right_tree: Tree) -> Tree:
    branch["left_leaves"] = left_tree.n_leaves
    left, right = left_tree.arrays, right_tree.arrays
    if len(left.first):
        right = right._replace(first=right.first[1:] + left.first[-1])
    left = left._replace(branches=np.concatenate([branch, left.branches]))
    pairs: Any = zip(left, right, strict=True)
    return TreeArrays._make(map(np.concatenate, pairs)).as_tree()


class Grower:
    def __init__(self, table: Table, targets: Targets, rules: Rules, n_threads: int) -> None:
        self.table, self.n_threads = table, n_threads
        self.plan = plan_growth(table, targets, rules)
        self.job = new_job(table, self.plan)
        self.y = plain(targets.y)
        self.balance = targets.balance
        self.weights = Weights(BY_COUNT, np.empty(0))
        if targets.weights is not None:
            self.weights = Weights(BY_ROW, plain(targets.weights))
        self.sampler = None if targets.bootstrap is None else Sampler(targets.bootstrap)
        # A small sample is sorted rather than counted, so that its cost does not follow the table.
        self.is_sparse = self.sampler is not None and 16 * self.plan.n_draws < table.n_rows
        self.local = threading.local()

    def trees(self, seeds: NDArray[np.uint64]) -> Generator[Tree, None, None]:
        # Trees that would leave threads idle at the end are shared out, if they are large.
        n_shared = len(seeds) % self.n_threads if len(seeds) < 8 * self.n_threads else 0
        n_whole = len(seeds) - (n_shared if self.plan.n_draws > 2 * _SHARED_ROWS else 0)
        most = 1 if self.balance or self.is_sparse else max(1, _BATCH_ROWS // self.plan.n_draws)
        # Even one thread is a pool: the caller's then only waits, and so hears Ctrl-C.
        pool = Pool(self.n_threads, "gpuforest")
        try:
            ahead: deque[Future[list[Tree]]] = deque()  # Bounded: unpruned trees must not pile up.
            for start, stop in spans(n_whole, self.n_threads, 1, most) if n_whole else ():
                ahead.append(pool.submit(self._whole_trees, seeds[start:stop]))
                if len(ahead) > 2 * self.n_threads:
                    yield from ahead.popleft().result()
            while ahead:
                yield from ahead.popleft().result()
            for index in range(n_whole, len(seeds)):
                yield self._shared_tree(pool, seeds[index : index + 1])
        finally:
            self.job.cancelled[0] = 1
            pool.close()

    def _scratch(self, name: str, size: int) -> Any:
        """This thread's array of that name, kept from tree to tree to spare page faults."""
        if len(getattr(self.local, name, ())) < size:
            setattr(self.local, name, np.empty(size, np.int64))
        return getattr(self.local, name)[:size]

    def _sample(self, seeds: NDArray[np.uint64]) -> _Sample:
        order, n_rows, n_draws = self.plan.order, self.table.n_rows, self.plan.n_draws
        size = 2 * (min(n_rows, n_draws) * len(seeds) + SPARE_ENTRIES)
        even, odd = self._scratch("even", size), self._scratch("odd", size)
        rows, starts = _NO_ROWS if order is None else order, np.zeros(len(seeds) + 1, np.int64)
        if self.sampler is None:
            starts[1:] = n_draws * np.arange(1, len(starts))
            for start in starts[:-1]:
                fill_entries(rows, _NO_ROWS, self.y, even[2 * start :])
        elif self.is_sparse:
            rows, counts = np.unique(self.sampler.draw(seeds[0]), return_counts=True)
            if order is not None:
                by_class = np.argsort(self.y[rows].astype(np.uint16), kind="stable")
                rows, counts = rows[by_class], counts[by_class]
            starts[1] = fill_entries(rows, _NO_ROWS, self.y, even)
            even.view(ENTRY)["count"][: len(rows)] = counts
        else:
            odd = self._scratch("odd", max(size, n_rows // 2 + 1))  # Free for now to count in.
            room = even, odd.view(np.uint32)[:n_rows], np.empty(4096, np.uint32)
            table, rota = self.sampler.table, self.sampler.rota
            fill_samples((table, n_draws), rota, seeds, rows, self.y, room, starts)
        weights = self.weights
        if self.balance:
            entries = even.view(ENTRY)[: starts[1]]
            draws = np.bincount(entries["y"].astype(np.intp), entries["count"])
            weights = Weights(BY_CLASS, balancing_weights(draws.astype(np.int64)))
        roots = np.zeros(len(seeds), loop.PENDING)
        roots["start"], roots["stop"], roots["key"] = starts[:-1], starts[1:], ~seeds
        return _Sample(weights, (even, odd), roots)

    def _new_arrays(self, roots: Any) -> TreeArrays:
        """Room for the largest trees that could grow. Pages that stay unused cost nothing."""
        rules, n_classes = self.plan.rules, self.plan.n_classes
        n_rows, depth = int(roots["stop"][-1] - roots["start"][0]), int(roots["depth"][0])
        n = len(roots) << min(rules.max_depth - depth, 32)
        n = min(n, n_rows // rules.min_samples_leaf + len(roots))
        n_items = min(n_rows, n * n_classes)
        sizes = (n, n, n, n_items, 0, n + 1, n_items) if n_classes else (n, n, n, n, n, 0, 0)
        arrays = TreeArrays._make(map(np.empty, sizes, TREE_DTYPES.values()))
        arrays.first[:1] = 0
        return arrays

    def _grow(self, sample: _Sample, roots: Any, hist: Any = None, steps: int = -1) -> Any:
        """The roots' trees; or if steps run out, the first branch and its children."""
        if not hasattr(self.local, "workspace"):
            self.local.workspace = new_workspace(self.table, self.plan, self.job)
        work, classes = self.local.workspace
        work.ranks.state[:] = 0
        kept = work.kept.reshape(self.job.n_kept, self.table.n_features * STRIDE * 2)
        roots["parent"], roots["is_kept"] = -1, hist is not None
        if hist is not None:
            kept[work.slots[0]] = hist
        out: Any = self._new_arrays(roots)
        arrays = self.job, work, sample.weights, *sample.buffers, out
        zero = PACKED if self.plan.packed else WIDE
        stack, progress = np.empty(64, loop.PENDING), np.zeros(6, np.int64)
        loop.grow(zero, classes, arrays, roots, stack, progress, steps)
        while progress[loop.N_PENDING] == len(stack):
            stack = np.concatenate([stack, stack])
            loop.grow(zero, classes, arrays, roots, stack, progress, steps)
        if self.job.cancelled[0]:
            return []
        if progress[loop.N_PENDING]:
            hists = [kept[work.slots[i]].copy() if stack[i]["is_kept"] else None for i in (1, 0)]
            return out.branches[:1].copy(), [(stack[1:2], hists[0]), (stack[:1], hists[1])]
        n = int(progress[loop.N_LEAVES])
        n_items = int(out.first[n]) if self.plan.n_classes else n
        for array, size in zip(out, (n, n, n, n_items, n, n + 1, n_items), strict=True):
            array.resize(min(size, len(array)), refcheck=False)
        return cut_into_trees(out, roots["first_leaf"].tolist())

    def _whole_trees(self, seeds: NDArray[np.uint64]) -> list[Tree]:
        sample = self._sample(seeds)
        return self._grow(sample, sample.roots)

    def _shared_tree(self, pool: Pool, seeds: NDArray[np.uint64]) -> Tree:
        sample = pool.submit(self._sample, seeds).result()  # In buffers that a thread has anyway.
        n, hist = int(sample.roots["stop"][0]), None
        if self.job.n_kept:
            frame = _root_frame(self.job, sample.weights, sample.buffers[0], n)
            sample.roots["centre"], sample.roots["unit"] = frame.centre, frame.unit

            def tile(span: tuple[int, int]) -> Any:
                part = np.empty(self.table.n_features * STRIDE * 2, np.int64)
                arrays = self.job, new_block(), sample.weights, sample.buffers[0]
                _root_histograms(arrays, frame, *span, part)
                return part

            tiles = [pool.submit(tile, span) for span in spans(n, self.n_threads, _SHARED_ROWS)]
            hist = sum(tiles.pop().result() for _ in range(len(tiles)))

        def task(node: Any, hist: Any) -> Any:
            size, depth = node["stop"][0] - node["start"][0], node["depth"][0]
            is_large = size > max(_SHARED_ROWS, n // (6 * self.n_threads))
            result = self._grow(sample, node, hist, 1 if is_large and depth < _SHARED_DEPTH else -1)
            if isinstance(result, list):
                return result
            return _Fork(result[0], [pool.submit(task, *child) for child in result[1]])

        def collect(future: Future[Any]) -> Tree:
            result = future.result()
            if isinstance(result, list):
                return result[0]
            return _join(result.branch, *map(collect, result.children))

        return collect(pool.submit(task, sample.roots, hist))
