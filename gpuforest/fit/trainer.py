"""The middle step of a fit: quantize the table on a back end, then grow and prune trees."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from gpuforest.backends import fallback, select
from gpuforest.backends.binning.quantize import float32_collisions_among, is_short
from gpuforest.backends.gathering import take_rows
from gpuforest.backends.protocol import Bootstrap, RankedRows, Scoring
from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Floats, Integers, Matrix, Seeds
from gpuforest.fit.job import FitJob
from gpuforest.fit.leaves.completing import grow_complete_trees
from gpuforest.fit.units import total_weight, units_of
from gpuforest.model.explain.kept_targets import TreeTargets
from gpuforest.model.prune import NO_PRUNING, prune
from gpuforest.model.tree import Forest, Tree
from gpuforest.tables.categorical_features import check_categories


class GrownTrees(NamedTuple):
    """Some of a job's trees, and what growing them has shown."""

    trees: list[Tree]
    device: str
    float32_collisions: frozenset[int]  # Features with values that float32 does not tell apart.


def _first_depth(job: FitJob) -> int:
    """Return the depth to which trees are grown at first. Under `max_leaf_nodes` it is a modest
    guess, and otherwise it is the depth limit."""
    max_leaves = job.pruning.max_leaves
    return 2 * max_leaves.bit_length() if max_leaves else job.rules.max_depth


class Trainer:
    """A job's table, binned once on a back end of this process, and the work that is done on it.

    `loads` says that the grown forest will be loaded on that back end for prediction, so a GPU may
    keep the trees. If a GPU fails and the job allows it, every method carries on with the CPU.
    """

    def __init__(self, job: FitJob, loads: bool = False) -> None:
        """Bin the job's matrix on a back end, or on the CPU if a GPU fails and the job allows it.

        `loads` says that the grown forest will predict on that back end, so a GPU may keep the
        trees.
        """
        self.job, self.loads = job, loads
        with self._falling_back_to_cpu():
            self._quantize(job.device)

    def _quantize(self, device: str) -> None:
        """Choose a back end for this `device`, bin the job's matrix on it, and check its
        categories."""
        job = self.job
        self.backend = select.for_fit(
            device,
            job.n_jobs,
            job.matrix,
            job.targets,
            job.rules._replace(max_depth=min(_first_depth(job), job.rules.max_depth)),
            n_trees=max(1, len(job.trees)),
            keeps_targets=job.keep_targets,
            max_bins=job.max_bins,
        )
        self.table = self.backend.quantize(job.matrix, job.max_bins, job.rules, job.binned_rows)
        check_categories(self.table, job.rules.categorical_indices, job.schema)

    @contextmanager
    def _falling_back_to_cpu(self) -> Iterator[None]:
        """Run a block, and if a GPU fails in it, end the block and move the table to the CPU.

        The caller then repeats its work on the CPU, which gives the same results. An error that
        allows no fallback is raised.
        """
        try:
            yield
        except Exception as error:
            if not fallback.falls_back(self.job.device, error):
                raise
            self._quantize("cpu")

    def grow(
        self,
        numbers: range,
        on_tree: Callable[[], object] = lambda: None,
        job: FitJob | None = None,
    ) -> GrownTrees:
        """Grow, prune and return the trees with these numbers. Each depends on its own number
        alone.

        They are the trainer's own job's, or else those of another `job` with the same bins.
        Under `max_leaf_nodes`, trees are first grown to a modest depth, and only those whose
        best splits may lie deeper are grown again.
        """
        job = job or self.job
        max_depth = job.rules.max_depth
        seeds = random_choices.tree_seeds(job.seed, numbers.start, numbers.stop)
        trees: dict[int, Tree] = {}
        units = units_of(job.targets, job.rules.criterion)
        lightest = job.min_weight_fraction * total_weight(units.targets)
        stay_as_grown = job.pruning == NO_PRUNING and job.rules.signs is None
        keep = self.loads and stay_as_grown and units.is_unscaled
        depth = _first_depth(job)
        while pending := [index for index in range(len(seeds)) if index not in trees]:
            rules = job.rules._replace(max_depth=min(depth, max_depth), min_weight_leaf=lightest)
            cap = depth if depth < max_depth else None
            with self._falling_back_to_cpu():
                growth = grow_complete_trees(
                    self.backend, self.table, units.targets, rules, seeds[pending], keep
                )
                restored = growth if units.is_unscaled else map(units.restored, growth)
                with closing(growth):
                    for index, grown in zip(pending, restored, strict=True):
                        if (tree := prune(grown, rules.criterion, job.pruning, cap)) is not None:
                            trees[index] = tree
                            on_tree()
                depth *= 2
        in_order = [trees[index] for index in range(len(seeds))]
        return GrownTrees(in_order, self.backend.name, self._float32_collisions(in_order))

    def _float32_collisions(self, trees: list[Tree]) -> frozenset[int]:
        """Return the features with distinct values that round to the same float32.

        A table of few rows and many columns is not binned, so there only the features that the
        trees test are examined.
        """
        if not is_short(self.job.matrix.shape):
            return self.table.float32_collisions
        tested = np.unique(np.concatenate([[], *(tree.features for tree in trees)]))
        return float32_collisions_among(self.table, tested.astype(np.int32), self.job.binned_rows)

    def load(self, forest: Forest) -> None:
        """Load the forest on the back end, ready for prediction."""
        with self._falling_back_to_cpu():
            self.backend.load(forest)

    def apply(self, forest: Forest, trees: range, rows: Integers | None = None) -> np.ndarray:
        """Return the leaves that the job's rows, or the listed ones, reach: by tree and then by
        row."""
        while True:
            with self._falling_back_to_cpu():
                values = self.table.values if rows is None else take_rows(self._matrix(), rows)
                return self.backend.load(forest).apply(values, trees)

    def out_of_bag(
        self, forest: Forest, bootstrap: Bootstrap, seeds: Seeds, rows: slice | None = None
    ) -> Floats:
        """Return each row's prediction by the trees that did not draw it, or NaN if all did.

        The rows are all of the job's, or the range `rows` of them.
        """
        while True:
            with self._falling_back_to_cpu():
                values, first = (
                    (self._matrix()[rows], rows.start) if rows else (self.table.values, 0)
                )
                return self.backend.load(forest).out_of_bag(values, bootstrap, seeds, first)

    def leaf_targets(
        self, forest: Forest, rows: RankedRows, seeds: Seeds, trees: range, n_threads: int
    ) -> list[TreeTargets]:
        """Return, for each of these trees, the targets of the job's rows that are in each leaf.

        `rows` lists the training rows in the order of their targets, and `seeds` tell which of them
        each tree drew. See `Predictor.leaf_targets`.
        """
        while True:
            with self._falling_back_to_cpu():
                predictor = self.backend.load(forest)
                return predictor.leaf_targets(self.table.values, rows, seeds, trees, n_threads)

    def loss_increases(
        self, forest: Forest, bootstrap: Bootstrap, seeds: Seeds, keys: Seeds, scoring: Scoring
    ) -> Integers:
        """Return how much each tree's out-of-bag loss on the job's rows grows when features are
        permuted. See `Predictor.loss_increases` for the arguments and the layout."""
        while True:
            with self._falling_back_to_cpu():
                predictor = self.backend.load(forest)
                return predictor.loss_increases(self.table.values, bootstrap, seeds, keys, scoring)

    def _matrix(self) -> Matrix:
        """Return the job's matrix. The CPU reads its own copy, since a GPU may have failed."""
        return self.table.values if self.backend.name == "cpu" else self.job.matrix
