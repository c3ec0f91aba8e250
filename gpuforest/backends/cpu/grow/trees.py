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
from gpuforest.backends.cpu.split.histogram import RowBlock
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
from gpuforest.core.constants import CATEGORY_WORDS, IS_CATEGORICAL
from gpuforest.core.intrinsics import at, pointers
from gpuforest.core.jit import compiled
from gpuforest.core.threads import Pool, even_ranges
from gpuforest.model.tree import TREE_DTYPES, Tree, TreeArrays

_SHARED_ROWS = 4096  # Under this many rows, handing a node to another thread gains nothing.
# Nodes this deep are no longer handed on, which bounds the recursion of `_collect`.
_SHARED_DEPTH = 64
_BATCH_ROWS = 2**15  # Small trees are grown this many rows to a call, to spare the interpreter.


class _Roots(NamedTuple):
    """Nodes of a sample from which to grow trees or subtrees."""

    sample: Sample
    nodes: Records  # A PENDING for each.
    hists: Integers | None = None  # The histograms of a single node, if they are known already.


class _Grown(NamedTuple):
    """A tree or subtree whose categories are not listed yet."""

    tree: Tree
    masks: Integers  # The category mask of each categorical split, in preorder.


class _Fork(NamedTuple):
    """An internal node whose two subtrees are grown as tasks of their own."""

    internal_node: Records
    masks: Integers  # Its category mask, if it has one.
    children: "list[Future[_Fork | _Grown]]"


class CpuGrower:
    """Grows the trees of one fit on a pool of threads.

    A *whole* tree is grown by one thread. A *shared* tree is grown by all: its large nodes hand
    their children to the pool, and the subtrees are joined afterwards. Both give the same tree.
    """

    def __init__(
        self, table: Table, targets: Targets, rules: Rules, n_trees: int, n_threads: int
    ) -> None:
        """Plan the fit, prepare what all its trees share, and create the pool of threads."""
        if rules.is_random and not table.is_sparse:
            table = table._replace(values=by_rows(table.values))
        self.table, self.n_threads = table, n_threads
        plan = plan_growth(table, targets, rules)
        self.plan = plan._replace(class_bits=class_bits(plan))
        self.growth = new_growth(table, self.plan, by_column(table, self.plan, n_trees, n_threads))
        # The generic splitter heeds constraints by itself.
        self.constraints = None if self.plan.is_generic else constraints_of(self.plan)
        self.samples = SampleMaker(targets, self.plan)
        # Even a single thread runs in a pool. The calling thread then only waits, and so notices
        # Ctrl-C.
        self.pool = Pool(n_threads, "gpuforest")
        self.local = threading.local()

    def trees(self, seeds: Seeds, finish: Finish | None = None) -> Generator[Tree, None, None]:
        """Yield a tree for each seed, in order, after passing it through `finish` if that is given.

        Each thread grows whole trees. The last few, which would leave threads idle, are shared
        among all threads if they are large. This can be called only once, since it closes the pool.
        """
        self.finish = finish
        is_shared = len(seeds) < 8 * self.n_threads and self.plan.n_draws > 2 * _SHARED_ROWS
        n_whole = len(seeds) - (len(seeds) % self.n_threads if is_shared else 0)
        try:
            yield from self._whole_trees(seeds[:n_whole])
            for index in range(n_whole, len(seeds)):
                yield self._shared_tree(seeds[index : index + 1])
        finally:
            self.growth.is_cancelled[0] = 1
            self.pool.close()

    def _whole_trees(self, seeds: Seeds) -> Iterator[Tree]:
        """Yield a tree for each seed, in order, each grown by a single thread."""
        most = max(1, _BATCH_ROWS // self.plan.n_draws) if self.samples.takes_many else 1
        ahead: deque[Future[list[Tree]]] = deque()  # Bounded: unpruned trees must not pile up.
        for start, stop in even_ranges(len(seeds), self.n_threads, 1, most) if len(seeds) else ():
            ahead.append(self.pool.submit(self._draw_and_grow, seeds[start:stop]))
            if len(ahead) > 2 * self.n_threads:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()

    def _draw_and_grow(self, seeds: Seeds) -> list[Tree]:
        """Return a finished tree for each seed, drawn and grown on the current thread."""
        roots = self._draw(seeds)
        trees = self._split_apart(*self._grow(roots))
        return [self._finished(tree, seeds[k], roots, k) for k, tree in enumerate(trees)]

    def _finished(self, grown: _Grown, seed: np.uint64, roots: _Roots, index: int) -> Tree:
        """Return the tree grown from root number `index`, with its categories listed, and passed
        through `self.finish` if that is set.

        That callback is given the tree, its seed, and the leaf of each row that the tree drew. This
        relies on the splitter to leave those rows in the buffer `roots.sample.even`, sorted by
        leaf.
        """
        tree, masks = grown
        if self.plan.rules.categorical_indices:
            tree = with_listed_categories(tree, masks, self.table)
        if self.finish is None:
            return tree
        start, stop = roots.sample.starts[index : index + 2]
        entries = roots.sample.even[start:stop]
        leaves = np.zeros(self.table.n_rows, np.int32)
        leaves[entries["row"]] = np.arange(tree.n_leaves, dtype=np.int32).repeat(tree.leaves.n_rows)
        return self.finish(tree, seed, leaves)

    def _shared_tree(self, seeds: Seeds) -> Tree:
        """Return the finished tree of the only seed, grown by all threads together."""
        # The sample is drawn in the pool, to reuse a thread's buffers.
        root = self.pool.submit(self._draw, seeds).result()
        if count_slots(self.plan, self.table):
            root = self._with_histograms(root)
        tree = _collect(self.pool.submit(self._grow_or_fork, root))
        return self._finished(tree, seeds[0], root, 0)

    def _draw(self, seeds: Seeds) -> _Roots:
        """Draw the sample of each seed's tree, and return their root nodes."""
        sample, nodes = self.samples.make(seeds), np.zeros(len(seeds), PENDING)
        if self.table.is_sparse and not self.plan.is_generic:  # Its entries move in place.
            sample = sample._replace(odd=sample.even)
        nodes["start"], nodes["stop"], nodes["key"] = sample.starts[:-1], sample.starts[1:], ~seeds
        nodes["lower"], nodes["upper"] = -np.inf, np.inf
        return _Roots(sample, nodes)

    def _with_histograms(self, root: _Roots) -> _Roots:
        """Return the root with its histograms of all features, which all threads help to add up.

        The fixed-point scale under which they are summed is written to the root's record.
        """
        scale = _root_scale(self.growth, root.sample, root.nodes)
        root.nodes["centre"], root.nodes["unit"] = scale.centre, scale.unit

        def add_tile(start: int, stop: int) -> Integers:
            """Return all features' histograms over the sample's rows from `start` to `stop`."""
            work = self._workspace()
            hists = np.empty(work.splitter.kept.n_words, np.int64)
            _add_tile(self.growth, root.sample, scale, start, stop, work.block, hists)
            return hists

        tiles = even_ranges(int(root.sample.starts[1]), self.n_threads, _SHARED_ROWS)
        tasks = [self.pool.submit(add_tile, start, stop) for start, stop in tiles]
        hists = tasks.pop().result()
        while tasks:
            hists += tasks.pop().result()
        return root._replace(hists=hists)

    def _grow_or_fork(self, root: _Roots) -> _Fork | _Grown:
        """Return the subtree grown from one node, or a `_Fork` if the node is large.

        A large node is only split, and its two children are submitted to the pool.
        """
        node = root.nodes[0]
        least = max(_SHARED_ROWS, root.sample.starts[1] // (6 * self.n_threads))
        forks = node["stop"] - node["start"] > least and node["depth"] < _SHARED_DEPTH
        arrays, agenda = self._grow(root, n_steps=1 if forks else -1)
        if not agenda.progress[0]["n_pending"]:
            return self._split_apart(arrays, agenda)[0]
        splitter, children = self._workspace().splitter, []
        for stack_index in (1, 0):  # The left child is on top.
            child = agenda.stack[stack_index : stack_index + 1]
            hists = None
            if child["has_cached_histograms"]:
                hists = splitter.kept.hists[splitter.kept.slots[stack_index]].copy()
            children.append(_Roots(root.sample, child, hists))
        tasks = [self.pool.submit(self._grow_or_fork, child) for child in children]
        internal_node = arrays.internal_nodes[:1].copy()
        return _Fork(internal_node, _masks_of(internal_node, agenda.category_words), tasks)

    def _workspace(self) -> Workspace:
        """Return the current thread's workspace, which is made on first use."""
        if not hasattr(self.local, "workspace"):
            self.local.workspace = workspace_for(self.table, self.plan, self.growth.table)
        return self.local.workspace

    def _grow(self, roots: _Roots, n_steps: int = -1) -> tuple[TreeArrays, Agenda]:
        """Grow trees from the roots on this thread, and return their arrays and an `Agenda`.

        The agenda counts the leaves that were written, and has the stack of nodes that are still to
        be grown. If `n_steps` is positive, growth stops after so many nodes. A stack that fills up
        is enlarged.
        """
        work, arrays = self._workspace(), self._new_arrays(roots.nodes)
        roots.nodes["parent"], roots.nodes["has_cached_histograms"] = (
            NO_PARENT,
            roots.hists is not None,
        )
        if roots.hists is not None:
            kept = work.splitter.kept
            kept.hists[kept.slots[0]], kept.owners[0] = roots.hists, 0
        category_words = np.empty(
            (
                len(arrays.internal_nodes) * bool(self.plan.rules.categorical_indices),
                CATEGORY_WORDS,
            ),
            np.int64,
        )
        agenda = Agenda(roots.nodes, np.empty(64, PENDING), np.zeros(1, PROGRESS), category_words)
        while True:
            grow(self.growth, self.constraints, work, roots.sample, arrays, agenda, n_steps)
            if self.growth.is_cancelled[0]:
                raise CancelledError
            if agenda.progress[0]["n_pending"] < len(agenda.stack):
                return arrays, agenda
            longer = np.empty(64 * len(agenda.stack), PENDING)  # Unused pages cost nothing.
            longer[: len(agenda.stack)] = agenda.stack
            agenda = agenda._replace(stack=longer)

    def _lengths(self, n_leaves: int, n_probabilities: int) -> dict[str, int]:
        """Return the length of each field of `TreeArrays`, for trees that lie end to end.

        Together they have `n_leaves` leaves, which list `n_probabilities` class probabilities.
        """
        by_leaf = dict.fromkeys(("internal_nodes", "n_rows", "weight"), n_leaves) | {"members": 0}
        if self.plan.n_classes:
            return by_leaf | dict(
                value=n_probabilities, variance=0, first=n_leaves + 1, label=n_probabilities
            )
        return by_leaf | dict(value=n_leaves, variance=n_leaves, first=0, label=0)

    def _new_arrays(self, roots: Records) -> TreeArrays:
        """Return arrays with the capacity for the largest trees that could grow from these roots.

        Pages that stay unused cost no memory.
        """
        rules, n_rows = self.plan.rules, int(roots["stop"][-1] - roots["start"][0])
        n_leaves = len(roots) << min(rules.max_depth - int(roots["depth"][0]), 32)
        n_leaves = min(n_leaves, n_rows // rules.min_samples_leaf + len(roots))
        lengths = self._lengths(n_leaves, min(n_rows, n_leaves * self.plan.n_classes))
        arrays = TreeArrays(**{name: np.empty(n, TREE_DTYPES[name]) for name, n in lengths.items()})
        arrays.first[:1] = 0
        return arrays

    def _split_apart(self, arrays: TreeArrays, agenda: Agenda) -> list[_Grown]:
        """Shrink the arrays to what has been grown, and return the tree of each root."""
        n_leaves = int(agenda.progress[0]["n_leaves"])
        n_probabilities = int(arrays.first[n_leaves]) if self.plan.n_classes else 0
        for name, length in self._lengths(n_leaves, n_probabilities).items():
            getattr(arrays, name).resize(length, refcheck=False)
        trees = divide_into_trees(arrays, firsts := agenda.roots["first_leaf"].tolist())
        return [
            _Grown(tree, _masks_of(tree.internal_nodes, agenda.category_words[first:]))
            for tree, first in zip(trees, firsts, strict=True)
        ]


def _masks_of(internal_nodes: Records, category_words: Integers) -> Integers:
    """Return the masks of the categorical splits among some internal nodes. `category_words` starts
    with a row for each node, or is empty if the fit has no categorical feature."""
    if not len(category_words):
        return category_words
    return category_words[: len(internal_nodes)][internal_nodes["test"] >= IS_CATEGORICAL]


def _collect(task: Future[_Fork | _Grown]) -> _Grown:
    """Wait for a task and all that it forked, and return their subtrees joined into one tree."""
    grown = task.result()
    if not isinstance(grown, _Fork):
        return grown
    children = [_collect(child) for child in grown.children]
    left, right = (child.tree.arrays for child in children)
    grown.internal_node["left_leaves"] = len(left.n_rows)
    left = left._replace(internal_nodes=np.concatenate([grown.internal_node, left.internal_nodes]))
    if len(left.first):
        right = right._replace(first=right.first[1:] + left.first[-1])
    masks = np.concatenate([grown.masks, *(child.masks for child in children)])
    return _Grown(TreeArrays._make(map(np.append, left, right)).as_tree(), masks)


@compiled
def _root_scale(growth: Growth, sample: Sample, root: Records) -> Scale:
    """Return the fixed-point scale that `grow` would choose for the node root[0]."""
    rows, _ = settle_rows(pointers(growth), pointers(sample), root[0])
    return rows.scale


@compiled
def _add_tile(
    growth: Growth,
    sample: Sample,
    scale: Scale,
    start: int,
    stop: int,
    block: RowBlock,
    out: Integers,
) -> None:
    """Write to `out` the histograms of all features, over the sample's rows from start to stop.

    They are summed in fixed point under `scale`. `block` is scratch.
    """
    rows = RowSet(at(pointers(sample.even), start), stop - start, pointers(sample.weights), scale)
    build_all(growth.kind, pointers(growth.table), rows, pointers(block), pointers(out))
