"""The middle step of a fit: quantize the table on a back end, then grow and prune trees."""

import sys
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends import fallback, sampling, select
from gpuforest.backends.protocol import Predictor
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.job import Grown, Job
from gpuforest.fit.units import units_of
from gpuforest.model.prune import Pruning, prune
from gpuforest.model.tree import Forest, Tree

Result = TypeVar("Result")


class Grower:
    """A job's table, quantized once on this process's back end.

    If it `loads`, the forest that it grows is to stay on that back end for prediction.
    """

    def __init__(self, job: Job, loads: bool = False) -> None:
        self.job, self.loads = job, loads
        try:
            self._quantize(job.device)
        except Exception:
            self._hand_over()

    def _quantize(self, device: str) -> None:
        job, bootstrap = self.job, self.job.targets.bootstrap
        self.backend = select.for_fit(
            device,
            job.n_jobs,
            job.matrix,
            n_trees=max(1, job.stop - job.start),
            n_sample_rows=bootstrap.n_draws if bootstrap else len(job.targets.y),
            max_features=job.rules.max_features,
            max_bins=job.max_bins,
        )
        self.table = self.backend.quantize(job.matrix, job.max_bins)

    def _hand_over(self) -> None:
        """After a GPU's failure, go on with the CPU, which gives the same trees. Else raise."""
        if not fallback.falls_back(self.job.device, sys.exception()):
            raise
        self._quantize("cpu")

    def grow(self, start: int, stop: int, on_tree: Callable[[], object] = lambda: None) -> Grown:
        """The pruned trees numbered `start` to `stop`. Each depends on its own number alone.

        Under `max_leaf_nodes`, trees are first grown to a modest depth, and only those whose
        best splits may lie deeper are grown again.
        """
        job, max_depth = self.job, self.job.rules.max_depth
        seeds = sampling.tree_seeds(job.seed, start, stop, job.targets.bootstrap)
        trees: dict[int, Tree] = {}
        units = units_of(job.targets)
        keep = self.loads and job.pruning == Pruning() and units.are_the_users
        depth = 2 * job.pruning.max_leaves.bit_length() if job.pruning.max_leaves else max_depth
        while pending := [index for index in range(len(seeds)) if index not in trees]:
            rules = units.rules(job.rules)._replace(max_depth=min(depth, max_depth))
            cap = depth if depth < max_depth else None
            try:
                growth = self.backend.grow(self.table, units.targets, rules, seeds[pending], keep)
                with closing(growth):
                    for index, grown in zip(pending, map(units.restored, growth), strict=True):
                        if (tree := prune(grown, rules.criterion, job.pruning, cap)) is not None:
                            trees[index] = tree
                            on_tree()
                depth *= 2
            except Exception:
                self._hand_over()
        in_order = [trees[index] for index in range(len(seeds))]
        return Grown(in_order, self.backend.name, self.table.merging)

    def load(self, forest: Forest) -> Predictor:
        return self._attempt(lambda: self.backend.load(forest))

    def out_of_bag(self, fitted: Fitted) -> NDArray[np.float64]:
        bootstrap, forest, seeds = self.job.targets.bootstrap, fitted.forest, fitted.seeds
        assert bootstrap is not None
        return self._attempt(
            lambda: self.backend.load(forest).out_of_bag(self.table.values, bootstrap, seeds)
        )

    def _attempt(self, step: Callable[[], Result]) -> Result:
        while True:
            try:
                return step()
            except Exception:
                self._hand_over()
