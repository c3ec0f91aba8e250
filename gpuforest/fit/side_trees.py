"""Side trees, which stand in for a forest whose own trees rarely leave some rows out of bag.

A forest's trees draw rows by weight alone, so a heavy row is in nearly all of them, and none can
score it. The rows are then divided into five folds. For each fold, side trees are grown with the
forest's settings on draws from the other four, score the rows of that fold, and are thrown away.
They give the out-of-bag predictions, the errors of tuning and the permutation importances.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Bootstrap
from gpuforest.backends.sampling import bagging, random_choices
from gpuforest.core.arrays import Floats, Integers, Seeds
from gpuforest.fit.fitted import Settings, TreeBatch
from gpuforest.fit.job import FitJob
from gpuforest.fit.parameters.monotonic import constrained
from gpuforest.fit.trainer import Trainer
from gpuforest.model.tree import Forest, Tree

N_FOLDS = 5
# The side trees of a fold, for every five trees of the forest. With two, a row is predicted by
# about as many trees as it would be without weights, where 37% of them leave it out of bag.
TO_PREDICT = 2
TO_PERMUTE = 1  # All folds together then have as many trees as the forest.


class Stretch(NamedTuple):
    """Consecutive trees of a forest that were grown alike. Only a warm start makes several."""

    trees: range
    settings: Settings


class SideForest(NamedTuple):
    """The side trees of one fold, and what tells which rows each of them drew."""

    forest: Forest
    bootstrap: Bootstrap
    seeds: Seeds


def are_needed(tree_batches: Sequence[TreeBatch]) -> bool:
    """Return whether out-of-bag scores need side trees: temporary trees that are grown without one
    fold of the rows, to score that fold.

    They do if some rows are so heavy that nearly every tree draws them, or if the forest's trees
    took turns to leave out such rows, as in release 0.2.0. All its tree batches must have drawn
    from the same rows.
    """
    bootstrap = tree_batches[0].bootstrap
    assert bootstrap is not None
    return bagging.has_heavy_rows(bootstrap) or any(
        tree_batch.rotates for tree_batch in tree_batches
    )


def stretches_of(
    tree_batches: Sequence[TreeBatch], present: Callable[[], Settings]
) -> list[Stretch]:
    """Return a `Stretch` for each batch of a forest's trees: the range of their numbers in the
    forest, and the settings under which they were grown.

    A batch whose settings were not kept gets those that `present()` returns.
    """
    stretches, start = [], 0
    for tree_batch in tree_batches:
        trees = range(start, start := start + len(tree_batch.seeds))
        stretches.append(Stretch(trees, tree_batch.settings or present()))
    return stretches


def count_in_fold(n_trees: int, rate: int) -> int:
    """Return how many temporary trees score a fold, at `rate` for every five of the forest's."""
    return -(-n_trees * rate // N_FOLDS)


class Folds:
    """The rows of a job, divided into folds. A table of under five rows has a fold for each.

    `of_rows` has each row's fold, and `seeds` has the seed of each fold's side trees.
    """

    def __init__(self, job: FitJob) -> None:
        """Divide the job's rows into at most N_FOLDS folds, with the heavy rows spread evenly, and
        derive a seed for the temporary trees that will score each fold."""
        assert job.targets.bootstrap is not None
        self.bootstrap = job.targets.bootstrap
        self.count = min(N_FOLDS, self.bootstrap.n_rows)
        # Hash 0 of a fit's seed gives the forest's trees, and hash 1 the shards of a Dask table.
        key, *self.seeds = random_choices.hashes(job.seed % 2**64, 2, 3 + self.count).tolist()
        self.of_rows = _assign_folds(self.bootstrap.weights, key, self.count)

    def rows_of(self, fold: int) -> Integers:
        """Return the indices of the rows in this fold, in ascending order."""
        return np.flatnonzero(self.of_rows == fold)

    def bootstrap_without(self, fold: int) -> Bootstrap:
        """Return the bootstrap that draws only from the other folds. Its draws are fewer in
        proportion, so that a row is drawn about as often as the forest's own trees draw it."""
        weights = np.where(self.of_rows == fold, 0, self.bootstrap.weights)
        n_draws = -(-self.bootstrap.n_draws * (self.count - 1) // self.count)
        return Bootstrap(self.bootstrap.n_rows, n_draws, weights.cumsum())


def _assign_folds(weights: Integers, key: int, n_folds: int) -> NDArray[np.uint8]:
    """Return each row's fold.

    Rows are sorted by the power of two of their weight, shuffled by a hash within each power, and
    given to the folds in turn. So the heavy rows are spread evenly, and no fold has all the weight.
    """
    powers = np.frexp(weights)[1].astype(np.uint64)
    keys = powers << np.uint64(58) | random_choices.hashes(key, 0, len(weights)) >> np.uint64(6)
    keys = keys >> np.uint64(32) << np.uint64(32) | np.arange(len(weights), dtype=np.uint64)
    order = np.sort(keys).astype(np.uint32)  # The low half of a key is its row.
    folds = np.empty(len(weights), np.uint8)
    folds[order] = np.arange(len(weights)) % n_folds
    return folds


def grow(
    trainer: Trainer,
    stretches: Sequence[Stretch],
    folds: Folds,
    fold: int,
    rate: int,
    on_tree: Callable[[], object] = lambda: None,
) -> SideForest:
    """Grow and return the temporary trees that score a fold, `rate` for every five of the forest's.

    They draw only from the other folds, under the settings of the trees that they stand in for.

    Each of `stretches` is a range of the forest's trees with their settings. `on_tree` is called
    for each tree that is grown.
    """
    job, bootstrap, seed = trainer.job, folds.bootstrap_without(fold), folds.seeds[fold]
    trees: list[Tree] = []
    for stretch in stretches:
        if not (numbers := range(len(trees), count_in_fold(stretch.trees.stop, rate))):
            continue
        whole = job.with_settings(stretch.settings)
        side = whole._replace(targets=whole.targets._replace(bootstrap=bootstrap), seed=seed)
        has_same_bins = whole.max_bins == job.max_bins
        has_same_bins &= whole.rules.categorical_indices == job.rules.categorical_indices
        trees += (trainer if has_same_bins else Trainer(whole)).grow(numbers, on_tree, side).trees
    forest = job.forest_of(constrained(trees, job.rules.signs, job.n_jobs))
    return SideForest(forest, bootstrap, random_choices.tree_seeds(seed, 0, len(trees)))


def predict_fold(
    trainer: Trainer,
    stretches: Sequence[Stretch],
    folds: Folds,
    fold: int,
    on_tree: Callable[[], object],
) -> Floats:
    """Return predictions for a fold's rows, in their order, by trees grown on the other folds.

    Each of `stretches` is a range of the forest's trees with their settings, under which those
    temporary trees are grown. `on_tree` is called for each of them.
    """
    side = grow(trainer, stretches, folds, fold, TO_PREDICT, on_tree)
    return trainer.out_of_bag(side.forest, side.bootstrap, side.seeds)[folds.rows_of(fold)]
