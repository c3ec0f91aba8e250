"""The launches that grow one batch of a booster's trees. Kernels: boost/.

The host does not follow the growth. It queues, with no wait between them:

    once         begin_trees, measure_gradients, list_seen_rows, plant_roots
    each step    move_seen_rows, allow_features, sum_histograms, search_features, plan_step
    once         sum_leaves, finish_nodes, the kernels of quantiles.cu, add_leaf_values, sum_losses

A step does nothing for a tree that is complete, and the last group nothing until all are. So the
host guesses the number of steps from the trees before, and if that was too few, queues more.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.boosting.constants import LOSS_ROWS
from gpuforest.backends.cuda.boost.report import Report
from gpuforest.backends.cuda.boost.sizes import MASK_WORDS, Arrays, Digits, TreeShape
from gpuforest.backends.cuda.runtime.boost_layout import (
    HISTOGRAM_FEATURES,
    HISTOGRAM_ROWS,
    N_PLANES,
    PASS_ROWS,
    SEARCH_FEATURES,
)
from gpuforest.backends.cuda.runtime.boost_structs import (
    Boosting,
    Capacities,
    DeviceBoostingRules,
    DeviceLoss,
    QuantileMemory,
    ScoredRows,
    TreeMemory,
)
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import blocks
from gpuforest.core.arrays import Floats, Integers, Records

Launches = list[Callable[[], None]]

_MOST_STEPS = 64  # Between two waits, so that an interrupt is noticed soon.
_REMEMBERED_BATCHES = 4
_MOST_REPORTED_NODES = 4096  # A tree with room for more is fetched apart, once its size is known.


class DeviceJob(NamedTuple):
    """A boosting job on the device."""

    loss: DeviceLoss
    rules: DeviceBoostingRules
    training: ScoredRows
    validation: ScoredRows | None
    normalizers: Buffer | None  # Of the training rows' softmax, if each class has a score.
    tracks_loss: bool

    @property
    def row_sets(self) -> dict[str, ScoredRows]:
        """The training rows and any validation rows, by those names."""
        rows = {"training": self.training, "validation": self.validation}
        return {name: each for name, each in rows.items() if each is not None}


class GrownBatch(NamedTuple):
    """A batch of trees on the host, as `trees_of` takes them."""

    nodes: list[Records]
    masks: list[Integers]  # Empty if no feature is categorical.
    loss_sums: dict[str, Floats]  # By the name of the rows, if losses are tracked: see `mean_loss`.


class BatchGrower:
    """The memory in which up to `n_trees` trees of a round grow together, and their launches."""

    def __init__(
        self, gpu: Gpu, job: DeviceJob, shape: TreeShape, capacities: Capacities, n_trees: int
    ) -> None:
        """Allocate all that growing needs, so that no round can run out of memory."""
        self._gpu, self._job, self._shape = gpu, job, shape
        arrays = _times(shape.arrays(capacities), n_trees)
        are_small = capacities.n_nodes <= _MOST_REPORTED_NODES
        reported: Arrays = {"n_complete": (1, np.int32), "states": arrays.pop("states")}
        reported |= {name: arrays.pop(name) for name in ("finished", "masks") if are_small}
        for name, rows in job.row_sets.items():
            reported[name] = blocks(rows.n_rows, LOSS_ROWS) * job.tracks_loss, np.float64
        self._report = Report(gpu, reported)

        buffers = self._report.buffers | _allocated(gpu, arrays)
        memory = TreeMemory._make(buffers[name] or None for name in TreeMemory._fields)
        gpu.clear(memory.planes)
        self._boosting = Boosting(
            job.loss, job.rules, job.training, capacities, memory, buffers["n_complete"]
        )
        self._quantiles = None
        if job.rules.refits:
            digits = Digits.of(capacities.n_nodes)
            own = _allocated(gpu, _times(digits.arrays(capacities.n_nodes), n_trees))
            self._quantiles = QuantileMemory(own["selections"], gpu.clear(own["weights"]), *digits)
        self._bound: dict[tuple[object, ...], Launches] = {}
        self._recent_steps: deque[int] = deque(maxlen=_REMEMBERED_BATCHES)

    def grow(self, number: int, scores: range) -> GrownBatch:
        """Grow the trees of round `number` for these scores, and add them to the scores."""
        n_trees, counters = len(scores), (self._boosting.memory.states, self._boosting.n_complete)
        self._gpu.launch("begin_trees", (1, n_trees), *counters, number, scores.start)
        self._queue(self._opening, n_trees)
        steps = range(self._expected_steps())
        while True:
            for step in steps:  # A step expands at most twice as many nodes as the one before.
                width = min(1 << min(step, 31) >> 1, self._boosting.capacities.n_expansions)
                self._queue(self._step, n_trees, width)
            self._queue(self._leaf_values, n_trees)
            if self._quantiles and self._job.rules.signs:
                self._bound_refitted_leaves(n_trees, steps.stop)
            self._queue(self._closing, n_trees, scores.stop == self._job.loss.n_scores)
            found = self._report.download()
            if found["n_complete"][0] == n_trees:
                return self._grown(found, n_trees)
            steps = range(steps.stop, steps.stop + min(2 + steps.stop // 2, _MOST_STEPS))

    def _bound_refitted_leaves(self, n_trees: int, n_steps: int) -> None:
        """Queue the launches that make refitted leaves monotonic. A step adds at most one level."""
        depths = range(min(n_steps, self._shape.rules.max_depth))
        for depth in reversed(depths):
            self._queue(self._level, n_trees, "average_level", depth)
        for depth in depths:
            self._queue(self._level, n_trees, "bound_level", depth)

    def _expected_steps(self) -> int:
        """Return how many steps to queue before the first wait. One too many costs little."""
        shape, max_depth = self._shape, self._shape.rules.max_depth
        n_leaves = shape.max_splits or shape.most_leaves
        usual = max(self._recent_steps, default=2 * n_leaves.bit_length()) + 1
        if max(self._recent_steps, default=0) <= max_depth:  # Each level has taken one step.
            usual = min(usual, max_depth)
        return min(usual, n_leaves, _MOST_STEPS)

    def _grown(self, found: dict[str, np.ndarray], n_trees: int) -> GrownBatch:
        """Return the complete trees of a downloaded report, and note how many steps they took."""
        progress, memory = found["states"]["progress"][:n_trees], self._boosting.memory
        self._recent_steps.append(int(progress["n_steps"].max()))
        sizes, capacity = progress["n_nodes"].tolist(), self._boosting.capacities.n_nodes

        def by_tree(name: str, buffer: Buffer, width: int) -> list[np.ndarray]:
            """Return each tree's used part of a buffer that has `width` items for each node."""
            parts = [
                slice(i * capacity * width, (i * capacity + n) * width) for i, n in enumerate(sizes)
            ]
            if name in found:
                return [found[name][part] for part in parts]
            return [self._gpu.download(buffer[part]) for part in parts]

        masks = by_tree("masks", memory.masks, MASK_WORDS) if memory.masks else []
        return GrownBatch(
            by_tree("finished", memory.finished, 1),
            [words.view(np.int64).reshape(-1, MASK_WORDS // 2) for words in masks],
            {name: found[name] for name in self._job.row_sets if self._job.tracks_loss},
        )

    def _queue(self, bind: Callable[..., Launches], *arguments: object) -> None:
        """Queue the launches that bind(*arguments) returns. It is called only the first time."""
        key = bind.__name__, *arguments
        if key not in self._bound:
            self._bound[key] = bind(*arguments)
        for launch in self._bound[key]:
            launch()

    def _bind(self, name: str, grid: tuple[int, int], *arguments: object) -> Callable[[], None]:
        """Return the launch of a kernel that takes the batch, and then these arguments."""
        return self._gpu.bind(name, grid, self._boosting, *arguments)

    def _opening(self, n_trees: int) -> Launches:
        """Return the launches that find the gradients, and make the roots."""
        grid = blocks(self._shape.n_rows, PASS_ROWS), n_trees
        return [
            self._bind("measure_gradients", grid, self._job.normalizers),
            self._bind("list_seen_rows", grid),
            self._bind("plant_roots", (1, n_trees)),
        ]

    def _step(self, n_trees: int, width: int) -> Launches:
        """Return the launches of a step that expands at most `width` nodes. The first has 0."""
        n_rows, n_features = self._shape.n_rows, self._shape.n_features
        launches, n_summed, n_sums = [], n_rows, max(1, 2 * width)
        if width:
            launches.append(self._bind("move_seen_rows", (n_rows // PASS_ROWS + width, n_trees)))
            if self._boosting.capacities.n_kept_slots > self._shape.most_expansions:
                n_summed, n_sums = n_rows // 2, width  # Only the smaller children are summed.
        if self._shape.limits_features:
            launches.append(self._bind("allow_features", (max(1, 2 * width), n_trees)))
        n_groups = blocks(n_features, HISTOGRAM_FEATURES)
        n_planes = N_PLANES - self._job.rules.has_unit_hessians
        n_blocks = (n_summed // HISTOGRAM_ROWS + n_sums) * n_groups * n_planes
        n_searched = blocks(n_features, SEARCH_FEATURES)
        return [
            *launches,
            self._bind("sum_histograms", (n_blocks, n_trees), n_groups, n_planes),
            self._bind("search_features", (max(1, width) * n_searched, n_trees), n_searched),
            self._bind("plan_step", (1, n_trees)),
        ]

    def _leaf_values(self, n_trees: int) -> Launches:
        """Return the launches that find the leaves' values."""
        n_rows, n_nodes = self._shape.n_rows, self._boosting.capacities.n_nodes
        launches = [
            self._bind("sum_leaves", (blocks(n_rows, PASS_ROWS), n_trees)),
            self._bind("finish_nodes", (blocks(n_nodes), n_trees)),
        ]
        if memory := self._quantiles:
            for shift in reversed(range(0, 64, memory.digit_bits)):
                launches += [
                    self._bind("weigh_digits", (blocks(n_rows), n_trees), memory, shift),
                    self._bind("pick_digits", (n_nodes, n_trees), memory, shift),
                ]
        return launches

    def _level(self, n_trees: int, name: str, depth: int) -> Launches:
        """Return the launch of a kernel that takes the nodes at one depth."""
        return [self._bind(name, (blocks(self._boosting.capacities.n_nodes), n_trees), depth)]

    def _closing(self, n_trees: int, ends_round: bool) -> Launches:
        """Return the launches that add the leaves' values to the scores, and sum the losses."""
        job, launches = self._job, []
        for name, rows in job.row_sets.items():
            grid = blocks(rows.n_rows, PASS_ROWS), n_trees
            launches.append(self._bind("add_leaf_values", grid, rows, rows is job.training))
            if ends_round and job.tracks_loss:
                sums = self._report.buffers[name]
                launches.append(self._gpu.bind("sum_losses", len(sums), job.loss, rows, sums))
        return launches


def _times(arrays: Arrays, n_trees: int) -> Arrays:
    """Return the buffers of `n_trees` trees, given those of one."""
    return {name: (n_trees * size, dtype) for name, (size, dtype) in arrays.items()}


def _allocated(gpu: Gpu, arrays: Arrays) -> dict[str, Buffer]:
    """Return uninitialized device buffers with these sizes and dtypes, by name."""
    return {name: gpu.empty(size, dtype) for name, (size, dtype) in arrays.items()}
