"""Choosing `max_features` and `min_samples_split` by out-of-bag error, on a trainer's bins."""

import math
from collections.abc import Callable

import numpy as np

from gpuforest.backends import sampling, select
from gpuforest.core.arrays import Floats
from gpuforest.fit.fitted import Tuning
from gpuforest.fit.job import FitJob
from gpuforest.fit.monotonic import constrained
from gpuforest.fit.trainer import Trainer
from gpuforest.fit.trials import Panel
from gpuforest.model.tree import Forest

_SIZES = (2, 4, 6, 9, 13, 20, 30, 45, 70, 110, 180, 300, 500, 1000)
_MOST_TRIALS = 4
_OVERHEAD = 4  # A node costs about as much as searching so many more features.
_DOUBT = 1.0  # The standard errors by which a choice must beat the default.


def _trees_in_trial(job: FitJob) -> int:
    """Fewer than eight leave too many rows without two trees to score them."""
    n_trees = min(max(8, job.trees.stop // 8), 40)
    return n_trees * 2 if not job.to_tune.max_features else n_trees


def tune(trainer: Trainer, on_tree: Callable[[], object]) -> Tuning:
    """The trainer's rules are the defaults. Trials go on from them for as long as they gain."""
    job, trials = trainer.job, _Trials(trainer, on_tree)
    trials.run(job.rules.max_features)
    for ladder in _ladders(job) if job.to_tune.max_features else ():
        for max_features in ladder:
            if len(trials.errors) == _MOST_TRIALS or not trials.run(max_features):
                break
        if trials.best[0] != job.rules.max_features:
            break
    return trials.result()


def _ladders(job: FitJob) -> tuple[list[int], list[int]]:
    """More features than the default, up to twice its time; and fewer."""
    usual, n = job.rules.max_features, job.schema.n_features
    most = min(n, 2 * usual + _OVERHEAD)
    more = {min(most, math.ceil(math.sqrt(usual * most))), most} - {usual}
    shares = (0.55, 0.3, 0.12) if usual == n else (0.65, 0.4)
    fewer = {max(1, round(usual * share)) for share in shares} - {usual}
    return sorted(more), sorted(fewer, reverse=True)


class _Trials:
    def __init__(self, trainer: Trainer, on_tree: Callable[[], object]) -> None:
        job = self.job = trainer.job
        self.trainer, self.on_tree, self.numbers = trainer, on_tree, range(_trees_in_trial(job))
        least = job.rules.min_samples_split
        larger = [size for size in _SIZES if least < size <= len(job.targets.y) // 2]
        self.sizes = [least, *larger * job.to_tune.min_samples_split]
        seeds = sampling.tree_seeds(job.seed, 0, len(self.numbers), job.targets.bootstrap)
        self.panel = Panel(job.targets, job.task.n_classes, seeds, self.sizes)
        self.errors: dict[int, Floats] = {}  # By max_features, for each size.
        self.default: Floats | None = None  # Each row's error under the first trial's first size.
        self.best, self.best_bound = (job.rules.max_features, least), 0.0

    def run(self, max_features: int) -> bool:
        """Returns whether it gave the least error so far."""
        job, trainer, panel = self.job, self.trainer, self.panel
        if not panel.weights.any():
            return False
        trainer.job = job.under(max_features, self.sizes[0])
        grown = trainer.grow(self.numbers, self.on_tree).trees
        trees = constrained(grown, job.rules.signs, job.n_jobs)
        trial = Forest(trees, job.schema.n_features, job.task.n_classes, job.task.sizes)
        leaves = trainer.apply(trial, self.numbers, panel.rows)
        by_row = panel.errors(trial, leaves, job.trees.stop, select.count_threads(job.n_jobs))
        shares = (panel.weights / panel.weights.sum())[:, None]
        self.default = by_row[:, :1].copy() if self.default is None else self.default
        changes = by_row - self.default
        change = (shares * changes).sum(axis=0)
        bounds = change + _DOUBT * np.sqrt(np.square(shares * (changes - change)).sum(axis=0))
        if bounds.min() < self.best_bound:
            self.best, self.best_bound = (max_features, self.sizes[bounds.argmin()]), bounds.min()
        errors = self.errors[max_features] = (shares * by_row).sum(axis=0)
        return errors.min() == min(own.min() for own in self.errors.values())

    def result(self) -> Tuning:
        errors = np.ravel(list(self.errors.values())) / len(self.job.task.outputs)
        return Tuning(
            *self.best,
            tried_features=np.repeat(list(self.errors), len(self.sizes)).astype(np.int64),
            tried_sizes=np.tile(self.sizes, len(self.errors)).astype(np.int64),
            errors=errors / self.panel.unit / self.panel.unit,
        )
