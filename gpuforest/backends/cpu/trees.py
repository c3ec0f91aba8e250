"""Growing trees on threads: a tree for each thread, or with few trees, all threads on each."""

import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu import grow as loop
from gpuforest.backends.cpu.bootstrap import Sampler, count_rows, fill_entries
from gpuforest.backends.cpu.histogram import STRIDE, new_block
from gpuforest.backends.cpu.intrinsics import at, pointers
from gpuforest.backends.cpu.statistics import BY_CLASS, BY_COUNT, BY_ROW, PACKED, WIDE, Weights
from gpuforest.backends.cpu.threads import spans
from gpuforest.backends.cpu.workspace import new_job, new_workspace
from gpuforest.backends.growth import plan_growth
from gpuforest.backends.protocol import Rules, Table, Targets
from gpuforest.backends.sampling import balancing_weights
from gpuforest.constants import ENTRY
from gpuforest.jit import compiled
from gpuforest.model.tree import TREE_DTYPES, Tree

_NO_ROWS = np.empty(0, np.uint32)
_SHARED_ROWS = 4096  # Under this many rows, handing a node to another thread gains nothing.
_SHARED_DEPTH = 64


class _Sample(NamedTuple):
    """One tree's rows."""

    weights: Weights
    buffers: tuple[Any, Any]
    root: Any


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


def _join(branch: Any, left: Tree, right: Tree) -> Tree:
    branch["left_leaves"] = left.n_leaves
    if len(left.first):
        right = right._replace(first=right.first[1:] + left.first[-1])
    left = left._replace(branches=np.concatenate([branch, left.branches]))
    return Tree._make(map(np.concatenate, zip(left, right, strict=True)))


class Grower:
    def __init__(self, table: Table, targets: Targets, rules: Rules, n_threads: int) -> None:
        self.table, self.n_threads = table, n_threads
        self.plan = plan_growth(table, targets, rules)
        self.job = new_job(table, self.plan)
        self.y = np.require(targets.y, requirements="CW")
        self.balance = targets.balance
        self.weights = Weights(BY_COUNT, np.empty(0))
        if targets.weights is not None:
            self.weights = Weights(BY_ROW, np.require(targets.weights, requirements="CW"))
        self.sampler = None if targets.bootstrap is None else Sampler(targets.bootstrap)
        self.local = threading.local()

    def trees(self, seeds: NDArray[np.uint64]) -> Generator[Tree, None, None]:
        # Trees that would leave threads idle at the end are shared out, if they are large.
        n_shared = len(seeds) % self.n_threads if len(seeds) < 8 * self.n_threads else 0
        n_whole = len(seeds) - (n_shared if self.plan.n_draws > 2 * _SHARED_ROWS else 0)
        # Even one thread is a pool: the caller's then only waits, and so hears Ctrl-C.
        pool = ThreadPoolExecutor(self.n_threads, "gpuforest")
        try:
            ahead: deque[Future[Tree]] = deque()  # Bounded, so that unpruned trees cannot pile up.
            for seed in seeds[:n_whole]:
                ahead.append(pool.submit(self._whole_tree, seed))
                if len(ahead) > 2 * self.n_threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
            for seed in seeds[n_whole:]:
                yield self._shared_tree(pool, seed)
        finally:
            self.job.cancelled[0] = 1
            pool.shutdown(cancel_futures=True)

    def _scratch(self, name: str, size: int, dtype: Any) -> Any:
        """This thread's array of that name, kept from tree to tree to spare page faults."""
        if len(getattr(self.local, name, ())) < size:
            setattr(self.local, name, np.empty(size + size // 64, dtype))
        return getattr(self.local, name)[:size]

    def _sample(self, seed: np.uint64) -> _Sample:
        order, n_rows, weights = self.plan.order, self.table.n_rows, self.weights
        rows, counts, n = _NO_ROWS if order is None else order, _NO_ROWS, self.plan.n_draws
        drawn_counts = None
        if self.sampler is not None:
            drawn = self.sampler.draw(seed)
            if 16 * len(drawn) < n_rows:  # The cost must follow the sample, not the table.
                rows, drawn_counts = np.unique(drawn, return_counts=True)
                if order is not None:
                    by_class = np.argsort(self.y[rows].astype(np.uint16), kind="stable")
                    rows, drawn_counts = rows[by_class], drawn_counts[by_class]
                n = len(rows)
            else:
                counts = np.zeros(n_rows, np.uint32)
                count_rows(drawn, 0, counts)
                n = int(np.count_nonzero(counts))
            del drawn
        buffers = self._scratch("even", 2 * n + 2, np.int64), self._scratch("odd", 2 * n, np.int64)
        fill_entries(rows, counts, self.y, buffers[0])
        entries = buffers[0][: 2 * n].view(ENTRY)
        if drawn_counts is not None:
            entries["count"] = drawn_counts
        if self.balance:
            draws = np.bincount(entries["y"].astype(np.intp), entries["count"])
            weights = Weights(BY_CLASS, balancing_weights(draws.astype(np.int64)))
        root = np.array((0, n, 0, -1, 0, ~seed, 0.0, 0.0), loop.PENDING)
        return _Sample(weights, buffers, root)

    def _new_tree(self, n_rows: int, depth: int) -> Tree:
        """Room for the largest subtree that could grow. Pages that stay unused cost nothing."""
        rules, n_classes = self.plan.rules, self.plan.n_classes
        n = max(1, min(n_rows // rules.min_samples_leaf, 2 ** min(rules.max_depth - depth, 32)))
        n_items = min(n_rows, n * n_classes)
        sizes = (n, n, n, n_items, 0, n + 1, n_items) if n_classes else (n, n, n, n, n, 0, 0)
        tree = Tree._make(map(np.empty, sizes, TREE_DTYPES.values()))
        tree.first[:1] = 0
        return tree

    def _subtree(self, sample: _Sample, root: Any, hist: Any = None, steps: int = -1) -> Any:
        """Grow from `root`. Returns the tree, or after one step its branch and its children."""
        if not hasattr(self.local, "workspace"):
            self.local.workspace = new_workspace(self.table, self.plan, self.job)
        work, classes = self.local.workspace
        work.ranks.state[:] = 0
        kept = work.kept.reshape(self.job.n_kept, -1) if self.job.n_kept else None
        stack = np.empty(64, loop.PENDING)
        stack[0] = root
        stack["parent"][0], stack["is_kept"][0] = -1, hist is not None
        if kept is not None and hist is not None:
            kept[work.slots[0]] = hist
        tree = self._new_tree(int(root["stop"] - root["start"]), int(root["depth"]))
        progress = np.array([1, 0, 0, 0, 0])
        arrays = self.job, work, sample.weights, *sample.buffers, tree
        zero = PACKED if self.plan.packed else WIDE
        loop.grow(zero, classes, arrays, stack, progress, steps)
        while progress[loop.N_PENDING] == len(stack):
            stack = np.concatenate([stack, stack])
            loop.grow(zero, classes, arrays, stack, progress, steps)
        if self.job.cancelled[0]:
            return None
        if progress[loop.N_PENDING]:
            return tree.branches[:1].copy(), [
                (stack[i], kept[work.slots[i]].copy() if kept is not None and is_kept else None)
                for i, is_kept in zip((1, 0), stack["is_kept"][1::-1], strict=True)
            ]
        n = int(progress[loop.N_LEAVES])
        n_items = int(tree.first[n]) if self.plan.n_classes else n
        for array, size in zip(tree, (n - 1, n, n, n_items, n, n + 1, n_items), strict=True):
            array.resize(min(size, len(array)), refcheck=False)
        return tree

    def _whole_tree(self, seed: np.uint64) -> Tree:
        sample = self._sample(seed)
        return self._subtree(sample, sample.root)

    def _shared_tree(self, pool: ThreadPoolExecutor, seed: np.uint64) -> Tree:
        sample = self._sample(seed)
        n, hist = int(sample.root["stop"]), None
        if self.job.n_kept:
            frame = _root_frame(self.job, sample.weights, sample.buffers[0], n)
            sample.root["centre"], sample.root["unit"] = frame.centre, frame.unit

            def tile(span: tuple[int, int]) -> Any:
                part = np.empty(self.table.n_features * STRIDE * 2, np.int64)
                arrays = self.job, new_block(), sample.weights, sample.buffers[0]
                _root_histograms(arrays, frame, *span, part)
                return part

            hist = sum(pool.map(tile, spans(n, self.n_threads, _SHARED_ROWS)))

        def task(node: Any, hist: Any) -> Any:
            is_large = node["stop"] - node["start"] > max(_SHARED_ROWS, n // (6 * self.n_threads))
            steps = 1 if is_large and node["depth"] < _SHARED_DEPTH else -1
            result = self._subtree(sample, node, hist, steps)
            if result is None or isinstance(result, Tree):
                return result
            return _Fork(result[0], [pool.submit(task, *child) for child in result[1]])

        def collect(future: Future[Any]) -> Tree:
            result = future.result()
            if isinstance(result, Tree):
                return result
            return _join(result.branch, *map(collect, result.children))

        return collect(pool.submit(task, sample.root, hist))
