"""Growing trees on threads: a tree for each thread, or with few trees, all threads on each."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError, Future
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.bins_by_column import by_column
from gpuforest.backends.cpu.grow.depth_first import (
    NO_PARENT,
    PENDING,
    PROGRESS,
    Agenda,
    grow,
    settle_rows,
)
from gpuforest.backends.cpu.grow.samples import Sample, SampleMaker
from gpuforest.backends.cpu.split.histogram import Block
from gpuforest.backends.cpu.split.monotonic import constraints_of
from gpuforest.backends.cpu.split.statistics import RowSet, Scale
from gpuforest.backends.cpu.split.subtraction import build_all, count_slots
from gpuforest.backends.cpu.split.workspace import Growth, Workspace, new_growth
from gpuforest.backends.cpu.splitters.choice import workspace_for
from gpuforest.backends.cpu.splitters.generic.class_terms import class_bits
from gpuforest.backends.cpu.splitters.random.scratch import by_rows
from gpuforest.backends.growth import divide_into_trees, plan_growth, with_listed_categories
from gpuforest.backends.protocol import Finish, Rules, Table, Targets
from gpuforest.core.arrays import Integers, Records, Seeds
from gpuforest.core.constants import CATEGORY_WORDS
from gpuforest.core.intrinsics import at, pointers
from gpuforest.core.jit import compiled
from gpuforest.core.threads import Pool, spans
from gpuforest.model.tree import TREE_DTYPES, Tree, TreeArrays

_SHARED_ROWS = 4096  # Under this many rows, handing a node to another thread gains nothing.
_SHARED_DEPTH = 64
_BATCH_ROWS = 2**15  # Small trees are grown this many rows to a call, to spare the interpreter.


class _Roots(NamedTuple):
    """Nodes of a sample to grow trees from. A single one may bring its histograms."""

    sample: Sample
    nodes: Records
    hists: Integers | None = None


class _Fork(NamedTuple):
    """A branch whose subtrees are grown as tasks of their own."""

    internal_node: Records
    children: "list[Future[_Fork | Tree]]"


class CpuGrower:
    def __init__(
        self, table: Table, targets: Targets, rules: Rules, n_trees: int, n_threads: int
    ) -> None:
        if rules.is_random and not table.is_sparse:
            table = table._replace(values=by_rows(table.values))
        self.table, self.n_threads = table, n_threads
        plan = plan_growth(table, targets, rules)
        self.plan = plan._replace(class_bits=class_bits(plan))
        self.growth = new_growth(table, self.plan, by_column(table, self.plan, n_trees, n_threads))
        # The generic splitter heeds constraints by itself.
        self.constraints = None if self.plan.is_generic else constraints_of(self.plan)
        self.samples = SampleMaker(targets, self.plan)
        # Even one thread is a pool: the caller's then only waits, and so hears Ctrl-C.
        self.pool = Pool(n_threads, "gpuforest")
        self.local = threading.local()

    def trees(self, seeds: Seeds, finish: Finish | None = None) -> Generator[Tree, None, None]:
        """Call it once. Trees that would leave threads idle at the end are shared, if large."""
        self.finish = finish
        shares = len(seeds) < 8 * self.n_threads and self.plan.n_draws > 2 * _SHARED_ROWS
        shares = (
            shares and not self.plan.rules.categorical_indices
        )  # Sets are kept by place in a tree.
        n_whole = len(seeds) - (len(seeds) % self.n_threads if shares else 0)
        try:
            yield from self._whole_trees(seeds[:n_whole])
            for index in range(n_whole, len(seeds)):
                yield self._shared_tree(seeds[index : index + 1])
        finally:
            self.growth.is_cancelled[0] = 1
            self.pool.close()

    def _whole_trees(self, seeds: Seeds) -> Iterator[Tree]:
        most = max(1, _BATCH_ROWS // self.plan.n_draws) if self.samples.takes_many else 1
        ahead: deque[Future[list[Tree]]] = deque()  # Bounded: unpruned trees must not pile up.
        for start, stop in spans(len(seeds), self.n_threads, 1, most) if len(seeds) else ():
            ahead.append(self.pool.submit(self._draw_and_grow, seeds[start:stop]))
            if len(ahead) > 2 * self.n_threads:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()

    def _draw_and_grow(self, seeds: Seeds) -> list[Tree]:
        roots = self._draw(seeds)
        trees = self._split_apart(*self._grow(roots))
        return [self._finished(tree, seeds[k], roots, k) for k, tree in enumerate(trees)]

    def _finished(self, tree: Tree, seed: np.uint64, roots: _Roots, index: int) -> Tree:
        if self.finish is None:
            return tree
        start, stop = roots.sample.starts[index : index + 2]
        entries = roots.sample.even[start:stop]
        leaves = np.zeros(self.table.n_rows, np.int32)
        leaves[entries["row"]] = np.arange(tree.n_leaves, dtype=np.int32).repeat(tree.leaves.n_rows)
        return self.finish(tree, seed, leaves)

    def _shared_tree(self, seeds: Seeds) -> Tree:
        root = self.pool.submit(self._draw, seeds).result()  # In buffers that a thread has anyway.
        if count_slots(self.plan, self.table):
            root = self._with_histograms(root)
        tree = _collect(self.pool.submit(self._grow_or_fork, root))
        return self._finished(tree, seeds[0], root, 0)

    def _draw(self, seeds: Seeds) -> _Roots:
        sample, nodes = self.samples.make(seeds), np.zeros(len(seeds), PENDING)
        if self.table.is_sparse and not self.plan.is_generic:  # Its entries move in place.
            sample = sample._replace(odd=sample.even)
        nodes["start"], nodes["stop"], nodes["key"] = sample.starts[:-1], sample.starts[1:], ~seeds
        nodes["lower"], nodes["upper"] = -np.inf, np.inf
        return _Roots(sample, nodes)

    def _with_histograms(self, root: _Roots) -> _Roots:
        """Each thread adds up a tile of the rows."""
        scale = _root_scale(self.growth, root.sample, root.nodes)
        root.nodes["centre"], root.nodes["unit"] = scale.centre, scale.unit

        def add_tile(start: int, stop: int) -> Integers:
            work = self._workspace()
            hists = np.empty(work.splitter.kept.n_words, np.int64)
            _add_tile(self.growth, root.sample, scale, start, stop, work.block, hists)
            return hists

        tiles = spans(int(root.sample.starts[1]), self.n_threads, _SHARED_ROWS)
        parts = [self.pool.submit(add_tile, start, stop) for start, stop in tiles]
        hists = parts.pop().result()
        while parts:
            hists += parts.pop().result()
        return root._replace(hists=hists)

    def _grow_or_fork(self, root: _Roots) -> _Fork | Tree:
        """Of a large subtree, grow only the first branch, and leave its children to the pool."""
        node = root.nodes[0]
        least = max(_SHARED_ROWS, root.sample.starts[1] // (6 * self.n_threads))
        forks = node["stop"] - node["start"] > least and node["depth"] < _SHARED_DEPTH
        arrays, agenda = self._grow(root, n_steps=1 if forks else -1)
        if not agenda.progress[0]["n_pending"]:
            return self._split_apart(arrays, agenda)[0]
        splitter, children = self._workspace().splitter, []
        for place in (1, 0):  # The left child is on top.
            child = agenda.stack[place : place + 1]
            hists = None
            if child["is_kept"]:
                hists = splitter.kept.hists[splitter.kept.slots[place]].copy()
            children.append(_Roots(root.sample, child, hists))
        tasks = [self.pool.submit(self._grow_or_fork, child) for child in children]
        return _Fork(arrays.internal_nodes[:1].copy(), tasks)

    def _workspace(self) -> Workspace:
        if not hasattr(self.local, "workspace"):
            self.local.workspace = workspace_for(self.table, self.plan, self.growth.table)
        return self.local.workspace

    def _grow(self, roots: _Roots, n_steps: int = -1) -> tuple[TreeArrays, Agenda]:
        work, arrays = self._workspace(), self._new_arrays(roots.nodes)
        roots.nodes["parent"], roots.nodes["is_kept"] = NO_PARENT, roots.hists is not None
        if roots.hists is not None:
            kept = work.splitter.kept
            kept.hists[kept.slots[0]], kept.owners[0] = roots.hists, 0
        sets = np.empty(
            (
                len(arrays.internal_nodes) * bool(self.plan.rules.categorical_indices),
                CATEGORY_WORDS,
            ),
            np.int64,
        )
        agenda = Agenda(roots.nodes, np.empty(64, PENDING), np.zeros(1, PROGRESS), sets)
        while True:
            grow(self.growth, self.constraints, work, roots.sample, arrays, agenda, n_steps)
            if self.growth.is_cancelled[0]:
                raise CancelledError
            if agenda.progress[0]["n_pending"] < len(agenda.stack):
                return arrays, agenda
            longer = np.empty(64 * len(agenda.stack), PENDING)  # Unused pages cost nothing.
            longer[: len(agenda.stack)] = agenda.stack
            agenda = agenda._replace(stack=longer)

    def _lengths(self, n_leaves: int, n_shares: int) -> dict[str, int]:
        """Of the arrays of trees that lie end to end."""
        by_leaf = dict.fromkeys(("internal_nodes", "n_rows", "weight"), n_leaves) | {"members": 0}
        if self.plan.n_classes:
            return by_leaf | dict(value=n_shares, variance=0, first=n_leaves + 1, label=n_shares)
        return by_leaf | dict(value=n_leaves, variance=n_leaves, first=0, label=0)

    def _new_arrays(self, roots: Records) -> TreeArrays:
        """Room for the largest trees that could grow. Pages that stay unused cost nothing."""
        rules, n_rows = self.plan.rules, int(roots["stop"][-1] - roots["start"][0])
        n_leaves = len(roots) << min(rules.max_depth - int(roots["depth"][0]), 32)
        n_leaves = min(n_leaves, n_rows // rules.min_samples_leaf + len(roots))
        lengths = self._lengths(n_leaves, min(n_rows, n_leaves * self.plan.n_classes))
        arrays = TreeArrays(**{name: np.empty(n, TREE_DTYPES[name]) for name, n in lengths.items()})
        arrays.first[:1] = 0
        return arrays

    def _split_apart(self, arrays: TreeArrays, agenda: Agenda) -> list[Tree]:
        n_leaves = int(agenda.progress[0]["n_leaves"])
        n_shares = int(arrays.first[n_leaves]) if self.plan.n_classes else 0
        for name, length in self._lengths(n_leaves, n_shares).items():
            getattr(arrays, name).resize(length, refcheck=False)
        trees = divide_into_trees(arrays, firsts := agenda.roots["first_leaf"].tolist())
        if not len(agenda.sets):
            return trees
        own = (
            agenda.sets[first:][: len(tree.internal_nodes)]
            for tree, first in zip(trees, firsts, strict=True)
        )
        return [
            with_listed_categories(tree, words[tree.is_categorical], self.table)
            for tree, words in zip(trees, own, strict=True)
        ]


def _collect(task: Future[_Fork | Tree]) -> Tree:
    grown = task.result()
    if not isinstance(grown, _Fork):
        return grown
    left, right = (_collect(child).arrays for child in grown.children)
    grown.internal_node["left_leaves"] = len(left.n_rows)
    left = left._replace(internal_nodes=np.concatenate([grown.internal_node, left.internal_nodes]))
    if len(left.first):
        right = right._replace(first=right.first[1:] + left.first[-1])
    return TreeArrays._make(map(np.append, left, right)).as_tree()


@compiled
def _root_scale(growth: Growth, sample: Sample, root: Records) -> Scale:
    rows, _ = settle_rows(pointers(growth), pointers(sample), root[0])
    return rows.scale


@compiled
def _add_tile(
    growth: Growth, sample: Sample, scale: Scale, start: int, stop: int, block: Block, out: Integers
) -> None:
    rows = RowSet(at(pointers(sample.even), start), stop - start, pointers(sample.weights), scale)
    build_all(growth.kind, pointers(growth.table), rows, pointers(block), pointers(out))
