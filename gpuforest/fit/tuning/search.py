"""Choosing `max_features` and `min_samples_split` by out-of-bag error, on a trainer's bins."""

from collections.abc import Callable

import numpy as np

from gpuforest.backends import select
from gpuforest.backends.protocol import Bootstrap
from gpuforest.backends.sampling import bagging, random_choices
from gpuforest.core.arrays import Flags, Floats, Integers
from gpuforest.core.summation import pairwise_sum
from gpuforest.fit import side_trees
from gpuforest.fit.fitted import Tuning
from gpuforest.fit.job import FitJob
from gpuforest.fit.parameters import tuning_choices
from gpuforest.fit.parameters.monotonic import constrained
from gpuforest.fit.trainer import Trainer
from gpuforest.fit.tuning import trials
from gpuforest.fit.tuning.validation_subset import choose_validation_subset
from gpuforest.model.tree import Tree

_MOST_TRIALS = 4
_DOUBT = 1.0  # The standard errors by which a choice must beat the default.


def _trees_in_trial(job: FitJob) -> int:
    """Return how many trees to grow for each `max_features` that tuning tries: an eighth of the
    forest's, from 8 to 40.

    Fewer than eight would leave too many rows without two trees to score them. The number is
    doubled if `max_features` is not tuned, since there is then only one trial.
    """
    n_trees = min(max(8, job.trees.stop // 8), 40)
    return n_trees * 2 if not job.to_tune.max_features else n_trees


def tune(trainer: Trainer, on_tree: Callable[[], object]) -> Tuning:
    """Return the `max_features` and `min_samples_split` that out-of-bag error favours.

    The first trial forest has the default `max_features`. Further trials raise it for as long as
    the error falls, and lower it if no higher value has won. Each trial scores every
    `min_samples_split` at once. `on_tree` is called for each tree that is grown.
    """
    job, search = trainer.job, _Search(trainer, on_tree)
    search.run(usual := job.rules.max_features)
    ladders = tuning_choices.feature_ladders(usual, job.schema.n_features)
    for ladder in ladders if job.to_tune.max_features else ():
        for max_features in ladder:
            if len(search.errors) == _MOST_TRIALS or not search.run(max_features):
                break
        if search.best[0] != usual:
            break
    return search.result()


def _column_sums(table: Floats) -> Floats:
    """Return the sum of each column, with the same bits under every version of NumPy.

    NumPy adds up a single column as a vector, in an order that varies by version.
    """
    return table.sum(axis=0) if table.shape[1] > 1 else np.array([pairwise_sum(table[:, 0])])


class _OwnTrees:
    """Trial forests that are the forest's own first trees. Each scores the rows it did not draw."""

    def __init__(self, trainer: Trainer, bootstrap: Bootstrap) -> None:
        """Choose the numbers of the forest's first trees, which tuning grows again for
        each trial."""
        self.trainer, self.bootstrap = trainer, bootstrap
        self.numbers = range(_trees_in_trial(trainer.job))

    def scored(self, rows: Integers) -> Flags:
        """Return a mask by trial tree and listed row, which is true where the tree did not draw the
        row, and so can score it."""
        seeds = random_choices.tree_seeds(self.trainer.job.seed, 0, len(self.numbers))
        is_scored = np.empty((len(seeds), len(rows)), bool)
        for own, seed in zip(is_scored, seeds, strict=True):
            is_out = np.ones(self.bootstrap.n_rows, bool)
            is_out[random_choices.draw_rows(self.bootstrap, seed)] = False
            own[:] = is_out[rows]
        return is_scored

    def corrections(self, rows: Integers) -> Floats:
        """Return a factor for each listed row's weight: one over the chance that at least two trial
        trees leave it out of bag, or 1 if the rows have no weights.

        A row needs two such trees to be scored. Heavier rows more often lack them, so those that
        have them must count for more.
        """
        if not len(self.bootstrap.cumulative):
            return np.ones(len(rows))
        once = bagging.chances_out_of_bag(self.bootstrap)[rows]
        twice = bagging.chances_of_twice(once, len(self.numbers))
        return np.divide(1, twice, out=np.zeros(len(rows)), where=twice > 0)

    def grow(self, job: FitJob, on_tree: Callable[[], object]) -> list[Tree]:
        """Grow the forest's first few trees under this job's rules, as a trial for tuning, and
        return them clipped to any monotonic constraints."""
        grown = self.trainer.grow(self.numbers, on_tree, job)
        return constrained(grown.trees, job.rules.signs, job.n_jobs)


class _SideTrees:
    """Trial forests of side trees, for when some rows are too heavy to be left out of bag.

    The trees come fold after fold, and each scores the rows of its fold: see fit/side_trees.py.
    """

    def __init__(self, trainer: Trainer) -> None:
        """Divide the job's rows into folds, each of which tuning scores by temporary trees that are
        grown on the others."""
        self.trainer, self.folds = trainer, side_trees.Folds(trainer.job)
        self.numbers = range(_trees_in_trial(trainer.job))  # Of the trees that they stand for.

    def scored(self, rows: Integers) -> Flags:
        """Return a mask by trial tree and listed row, which is true where the row is in the fold
        that the tree was grown without, and so can score."""
        n_each = side_trees.count_in_fold(len(self.numbers), side_trees.TO_PREDICT)
        return np.arange(self.folds.count).repeat(n_each)[:, None] == self.folds.of_rows[rows]

    def corrections(self, rows: Integers) -> Floats:
        """Return a factor of 1 for each row's weight, since all rows are scored by equally many
        trees."""
        return np.ones(len(rows))

    def grow(self, job: FitJob, on_tree: Callable[[], object]) -> list[Tree]:
        """Grow, for each fold in turn, temporary trees on the other folds under this job's
        settings, and return them all in one list."""
        stretches, rate = [side_trees.Stretch(self.numbers, job.settings)], side_trees.TO_PREDICT
        trees: list[Tree] = []
        for fold in range(self.folds.count):
            side = side_trees.grow(self.trainer, stretches, self.folds, fold, rate, on_tree)
            trees += side.forest.trees
        return trees


class _Search:
    """The trials so far, and the best choice that they have found.

    A *size* is a value of `min_samples_split`. The best choice is the one whose change in error
    from the default, plus _DOUBT standard errors, is lowest. The default stays unless that is
    negative.
    """

    def __init__(self, trainer: Trainer, on_tree: Callable[[], object]) -> None:
        """Prepare to tune: choose the values of `min_samples_split` to score (`sizes`), the kind of
        trial trees, and the validation rows with their weights.

        The best choice starts as the default. `on_tree` is called for each tree that is grown.
        """
        job, bootstrap = trainer.job, trainer.job.targets.bootstrap
        assert bootstrap is not None
        self.job, self.trainer, self.on_tree = job, trainer, on_tree
        least = job.rules.min_samples_split
        larger = tuning_choices.larger_sizes(least, bootstrap.n_rows)
        self.sizes = [least, *larger * job.to_tune.min_samples_split]
        is_heavy = bagging.has_heavy_rows(bootstrap)
        self.trees = _SideTrees(trainer) if is_heavy else _OwnTrees(trainer, bootstrap)
        most_rows = trials.most_rows(job, len(self.sizes))
        self.rows, weights = choose_validation_subset(job.targets, job.task.n_classes, most_rows)
        self.scorer = trials.TrialScorer(job, self.rows, self.trees.scored(self.rows), self.sizes)
        self.weights = weights * self.trees.corrections(self.rows) * (self.scorer.n_trees > 1)
        self.errors: dict[int, Floats] = {}  # By max_features, for each size.
        self.default: Floats | None = None  # Each row's error under the first trial's first size.
        self.best, self.best_bound = (job.rules.max_features, least), 0.0

    def run(self, max_features: int) -> bool:
        """Grow a small trial forest with this `max_features`, score it under every candidate
        `min_samples_split`, and update the best pair of the two.

        Return whether this trial gave the least error so far, and False if no row can be scored.
        """
        if not self.weights.any():
            return False
        by_row = self._errors_by_row(self.job.under(max_features, self.sizes[0]))
        fractions = (self.weights / pairwise_sum(self.weights))[:, None]
        self.default = by_row[:, :1].copy() if self.default is None else self.default
        changes = by_row - self.default
        change = _column_sums(fractions * changes)
        bounds = change + _DOUBT * np.sqrt(_column_sums(np.square(fractions * (changes - change))))
        if bounds.min() < self.best_bound:
            self.best, self.best_bound = (max_features, self.sizes[bounds.argmin()]), bounds.min()
        errors = self.errors[max_features] = _column_sums(fractions * by_row)
        return errors.min() == min(own.min() for own in self.errors.values())

    def _errors_by_row(self, job: FitJob) -> Floats:
        """Grow a small trial forest under this job's rules, and return the full forest's estimated
        error by validation row and by candidate `min_samples_split`."""
        trial = job.forest_of(self.trees.grow(job, self.on_tree))
        rows = None if len(self.rows) == len(job.targets.y) else self.rows
        leaves = self.trainer.apply(trial, range(len(trial.trees)), rows)
        return self.scorer.errors(trial, leaves, job.trees.stop, select.count_threads(job.n_jobs))

    def result(self) -> Tuning:
        """Return the best `max_features` and `min_samples_split` as a `Tuning`, with the error of
        every pair that was tried."""
        errors = np.ravel(list(self.errors.values())) / len(self.job.task.outputs)
        return Tuning(
            *self.best,
            tried_features=np.repeat(list(self.errors), len(self.sizes)).astype(np.int64),
            tried_sizes=np.tile(self.sizes, len(self.errors)).astype(np.int64),
            errors=self.scorer.in_users_units(errors),
        )
