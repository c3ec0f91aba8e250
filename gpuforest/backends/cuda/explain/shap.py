"""SHAP values of rows that are on the device. Kernels: explain/shap.cu and explain/shap_levels.cu.

Many rows *walk*: a few threads take each row through a whole tree, some leaves in each launch. A
few rows would leave the GPU idle that way, so they go *by levels*, with threads for every internal
node. Both ways give the same sums, and in neither does a block's work grow with the leaves of a
tree.

model/explain/covers.py describes walks, and model/explain/junctions.py the junctions, terms and
runs that are used by levels.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpuforest.backends.cuda.data.tree_groups import MAX_GROUP_BYTES
from gpuforest.backends.cuda.runtime.gpu import MAX_GRID, Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import FORK, PAUSE, blocks
from gpuforest.backends.cuda.runtime.structs import (
    Attributions,
    DeviceMatrix,
    DeviceTrees,
    JunctionTerms,
    Stacks,
    WalkSums,
)
from gpuforest.core.constants import QUAD
from gpuforest.model.explain.covers import TreeCovers
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.explain.junctions import JUNCTION, TreeJunctions, junctions_of
from gpuforest.model.tree import Tree

# None of these has been tuned on a GPU. Each of the first two is about a millisecond of a block:
# the listed leaves that a walk passes in one launch, and the terms of a run that one launch adds.
ENTRIES_PER_LAUNCH = 128
TERMS_PER_LAUNCH = 2**14
FEW_WALKERS = 2**12  # Rows times walks. So many take about a tenth of a large GPU's threads.
_LAUNCHES_PER_WAIT = 16


def _scratch_budget(gpu: Gpu) -> int:
    """Return the bytes that the scratch of one launch may take."""
    return min(gpu.free_bytes() // 3, MAX_GROUP_BYTES)


def _bytes_by_levels(n_terms: int, n_runs: int) -> int:
    """Return the bytes of scratch for the SHAP values of one row and tree, level by level.

    `n_terms` counts the amounts that the tree's internal nodes add to SHAP values, and `n_runs` the
    pairs of a feature and an output into which those are summed.
    """
    return QUAD * max(1, (8 + 8 + 1) * n_terms + 8 * n_runs)


def _ranges_per_launch(gpu: Gpu, n_items: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield (first item, size) for each launch that works through `n_items` items.

    Every few launches the host waits for the GPU, so that Ctrl-C is heard.
    """
    for count, n_done in enumerate(range(0, n_items, size), start=1):
        yield n_done, size
        if count % _LAUNCHES_PER_WAIT == 0:
            gpu.wait()


def _new_sums(gpu: Gpu, n_slots: int, walks: range, n_rows: int) -> WalkSums:
    """Return zeroed sums of SHAP values for some walks of `n_rows` rows.

    A walk covers one tree and one output. It has QUAD threads for each row, and each of those has a
    sum for each of the up to `n_slots` features that a tree tests.
    """
    n_threads = len(walks) * n_rows * QUAD
    return WalkSums(gpu.zeros(n_slots * n_threads, np.float64), walks.start, n_threads)


def _add_sums(gpu: Gpu, covered: Buffer, sums: WalkSums, out: Attributions) -> None:
    """Add partial SHAP values to the attributions `out`, and wait for the GPU.

    `sums` has those of some walks, each of which covers one tree and one output. `covered` has the
    trees' `TreeCovers` records.
    """
    gpu.launch("add_walks", blocks(len(sums.data) // QUAD), covered, sums, out)
    gpu.wait()  # Or all would be queued, and Ctrl-C could not stop it.


class ShapByWalks:
    """Computes a forest's SHAP values by walks, and knows the sizes of their scratch."""

    def __init__(self, covers: Explainer[TreeCovers]) -> None:
        """Note the sizes that bound the scratch and the launches of a forest's SHAP values.

        `depth`, `n_quads` (groups of four integration points) and `n_slots` (features tested) are
        the greatest of any tree. An entry is one leaf's value for one output, and a walk visits
        those of one tree and output, in two passes.
        """
        self.depth, self.n_quads, self.n_slots = (
            int(covers.records[name].max()) for name in ("depth", "n_quads", "n_slots")
        )
        entries = np.diff([tree.first for tree in covers.trees])  # By tree and pass.
        self.n_entries = int(entries.sum())
        self.most_entries = int((entries[:, ::2] + entries[:, 1::2]).max())  # Of one walk.
        n_internal_nodes = np.array([[len(tree.covers)] for tree in covers.trees])
        # No tree has more junctions, or more runs of terms, than these.
        self._n_junctions = np.minimum(entries * self.depth, n_internal_nodes).sum(axis=1)
        self._n_runs = self.n_slots * (entries.shape[1] // 2)

    @property
    def bytes_per_row(self) -> int:
        """The bytes of scratch that one row needs for one walk, which covers a tree and output."""
        stack = (self.depth + 1) * (FORK.itemsize + 16 * self.n_quads) + PAUSE.itemsize
        return QUAD * (stack + 8 * self.n_slots)

    def would_idle(self, n_rows: int) -> bool:
        """Tell whether the walks of so many rows are long, and too few to keep a GPU busy.

        A walk takes a row through one tree's leaf values, or entries, for one output. It is long if
        it needs more than one launch.
        """
        are_few = n_rows * self.n_entries <= FEW_WALKERS * self.most_entries
        return are_few and self.most_entries > ENTRIES_PER_LAUNCH

    def can_go_by_levels(self, n_free_bytes: int) -> bool:
        """Tell whether SHAP values can surely be computed a level of the trees at a time.

        The lists of internal nodes that `ShapByLevels` needs, and one row's scratch, must fit in a
        third of `n_free_bytes`, and its indices in 32 bits.
        """
        n_terms = int(self._n_junctions.max()) * self.n_quads
        of_lists = int((self._n_junctions * JUNCTION.itemsize + 8 * self._n_runs).sum())
        of_one_row = _bytes_by_levels(n_terms, self._n_runs)
        return of_lists + of_one_row <= n_free_bytes // 3 and QUAD * n_terms < 2**31

    def add_values(
        self, gpu: Gpu, trees: DeviceTrees, covered: Buffer, rows: DeviceMatrix, out: Attributions
    ) -> None:
        """Add the trees' SHAP values of these rows to `out`, running as many walks at once as fit.

        A walk takes the rows through one tree for one output. `covered` has the trees' `TreeCovers`
        records, which say how each split divided the training weight.
        """
        walks = range(trees.n_trees * out.n_outputs)
        step = max(1, _scratch_budget(gpu) // (self.bytes_per_row * out.n_rows))
        for first in walks[::step]:
            sums = _new_sums(gpu, self.n_slots, walks[first : first + step], out.n_rows)
            stacks, grid = self._new_stacks(gpu, sums.n_threads), blocks(sums.n_threads)
            for item_range in _ranges_per_launch(gpu, self.most_entries, ENTRIES_PER_LAUNCH):
                gpu.launch("walk_covers", grid, trees, covered, rows, stacks, sums, *item_range)
            _add_sums(gpu, covered, sums, out)
            del stacks, sums

    def _new_stacks(self, gpu: Gpu, n_threads: int) -> Stacks:
        """Return the scratch of `n_threads` threads that traverse trees for SHAP values.

        Each has a stack of the internal nodes above its current node, and a record of where it is
        to resume in the next launch.
        """
        n_forks = (self.depth + 1) * n_threads
        return Stacks(
            forks=gpu.empty(n_forks, FORK),
            pauses=gpu.empty(n_threads, PAUSE),
            reach=gpu.empty(n_forks * self.n_quads, np.float64),
            expected=gpu.empty(n_forks * self.n_quads, np.float64),
            n_quads=self.n_quads,
        )


class TreeLists(NamedTuple):
    """The TreeCovers and the TreeJunctions of some trees, on the device."""

    covered: Buffer
    listed: Buffer

    def of_trees(self, trees: slice) -> "TreeLists":
        """Return the TreeCovers and TreeJunctions records of a range of the trees, one of each for
        each tree, as views of the same device memory."""
        return TreeLists(self.covered[trees], self.listed[trees])


class ShapByLevels:
    """Computes a forest's SHAP values level by level, from the junctions of its trees.

    The sizes that it keeps are the greatest of any tree.
    """

    def __init__(self, trees: Sequence[TreeJunctions]) -> None:
        """Note the sizes that bound the scratch and the launches of a forest's SHAP values.

        A junction is an internal node as one walk visits it, a term is what it adds to a SHAP
        value, and a run is the terms of one feature and output. `widths` counts junctions.
        """
        self.trees = trees
        counts = (np.diff(tree.level_starts).tolist() for tree in trees)
        self.widths = [*map(max, itertools.zip_longest(*counts, fillvalue=0))]  # By level.
        self.n_runs = max(tree.n_runs for tree in trees)
        self.n_terms = max(int(tree.run_starts[-1]) for tree in trees)
        self.longest_run = max(int(np.diff(tree.run_starts).max(initial=0)) for tree in trees)

    @property
    def bytes_per_row(self) -> int:
        """The bytes of scratch that one row needs for one tree."""
        return _bytes_by_levels(self.n_terms, self.n_runs)

    def add_values(
        self, gpu: Gpu, trees: DeviceTrees, lists: TreeLists, rows: DeviceMatrix, out: Attributions
    ) -> None:
        """Add the trees' SHAP values of these rows to `out`, as many trees at a time as fit."""
        step = min(max(1, _scratch_budget(gpu) // (self.bytes_per_row * out.n_rows)), MAX_GRID[1])
        for first in range(0, trees.n_trees, step):
            stop = min(first + step, trees.n_trees)
            batch = trees._replace(starts=trees.starts[first : stop + 1], n_trees=stop - first)
            self._add_batch(gpu, batch, lists.of_trees(slice(first, stop)), rows, out)

    def _add_batch(
        self, gpu: Gpu, trees: DeviceTrees, lists: TreeLists, rows: DeviceMatrix, out: Attributions
    ) -> None:
        """Add the SHAP values of some trees whose scratch fits in memory to `out`.

        The probability of reaching each internal node is passed down the levels, expected leaf
        values are passed up, and then each feature's terms are added in order.
        """
        terms, n_outputs = self._new_terms(gpu, trees.n_trees, out.n_rows), out.n_outputs
        grids = [(blocks(width * terms.width), trees.n_trees) for width in self.widths]
        for level, grid in enumerate(grids):
            gpu.launch("descend_level", grid, trees, *lists, rows, terms, level)
        for level, grid in reversed([*enumerate(grids)]):
            gpu.launch("ascend_level", grid, *lists, terms, level)
        walks = range(trees.n_trees * n_outputs)
        sums = _new_sums(gpu, self.n_runs // n_outputs, walks, out.n_rows)
        grid = blocks(self.n_runs * terms.width), trees.n_trees
        for item_range in _ranges_per_launch(gpu, self.longest_run, TERMS_PER_LAUNCH):
            gpu.launch("add_terms", grid, lists.listed, terms, n_outputs, sums, *item_range)
        _add_sums(gpu, lists.covered, sums, out)

    def _new_terms(self, gpu: Gpu, n_trees: int, n_rows: int) -> JunctionTerms:
        """Return the scratch for each internal node's part of a SHAP value, by tree and row."""
        size = n_trees * self.n_terms * n_rows * QUAD
        return JunctionTerms(
            reach=gpu.empty(size, np.float64),
            expected=gpu.empty(size, np.float64),
            ways=gpu.empty(size, np.uint8),
            n_terms=self.n_terms,
            width=n_rows * QUAD,
        )


# Each is made on first use, and goes when its forest's covers do.
_walks: WeakKeyDictionary[Explainer, ShapByWalks] = WeakKeyDictionary()
_levels: WeakKeyDictionary[Explainer, ShapByLevels] = WeakKeyDictionary()


def walks_of(covers: Explainer[TreeCovers]) -> ShapByWalks:
    """Return the object that computes a forest's SHAP values by traversing each tree.

    `covers` is the forest's tables for SHAP values. The object is made on first use, and is kept
    for as long as they live.
    """
    if covers not in _walks:
        _walks[covers] = ShapByWalks(covers)
    return _walks[covers]


def levels_of(trees: Iterable[Tree], covers: Explainer[TreeCovers]) -> ShapByLevels:
    """Return the object that computes a forest's SHAP values a level of its trees at a time.

    `covers` is the forest's tables for SHAP values. The object is made on first use, and is kept
    for as long as they live.
    """
    if covers not in _levels:
        _levels[covers] = ShapByLevels([*map(junctions_of, trees, covers.trees)])
    return _levels[covers]
