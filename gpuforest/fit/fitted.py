"""All that a fit leaves behind, in one object."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Bootstrap, Rules
from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Floats, Integers, Seeds
from gpuforest.core.criteria import Criterion
from gpuforest.core.summation import pairwise_sum
from gpuforest.fit import hold_out_schedule
from gpuforest.fit.boosting.history import History
from gpuforest.fit.structure import RoutingStructure
from gpuforest.fit.task import Task
from gpuforest.model.explain.kept_targets import KeptTargets
from gpuforest.model.prune import Pruning
from gpuforest.model.structure import importances
from gpuforest.model.tree import Forest
from gpuforest.tables import Schema


class Settings(NamedTuple):
    """The settings under which some trees were grown, so that side trees can be grown like them."""

    rules: Rules  # Without their signs, which the forest has.
    min_weight_fraction: float
    pruning: Pruning
    max_bins: int
    balance: bool  # Whether each tree balances the classes of its own sample.


class TreeBatch(NamedTuple):
    """A run of trees that drew from the same rows in the same way."""

    seeds: Seeds
    n_rows: int  # 0 if each tree saw one shard of a Dask table.
    bootstrap: Bootstrap | None
    checksum: int  # Of the targets, to notice later if others are given; 0 without bootstrap.
    checks_all: bool = False  # Whether the checksum is of all rows. Up to 0.2.0, it was not.
    rotates: bool = False  # Whether it drew as in hold_out_schedule.py. Only release 0.2.0 did.
    settings: Settings | None = None  # Kept if the forest needs side trees.

    def samples(self) -> Iterator[NDArray[np.int32]]:
        """Return the rows that each tree drew, with repeats, one tree at a time."""
        if self.bootstrap is None:
            return (np.arange(self.n_rows, dtype=np.int32) for _ in self.seeds)
        if self.rotates:
            return hold_out_schedule.samples(self.bootstrap, self.seeds)
        return (random_choices.draw_rows(self.bootstrap, seed) for seed in self.seeds)

    def draws_like(self, other: "TreeBatch") -> bool:
        """Return whether this batch of trees and `other` have the same rows, weights and number of
        draws, as far as their records tell.

        The checksums of the targets are compared only if both are of all rows, or both of a sample.
        """
        are_comparable = self.checks_all == other.checks_all
        if self.n_rows != other.n_rows or (are_comparable and self.checksum != other.checksum):
            return False
        own, its = self.bootstrap, other.bootstrap
        if own is None or its is None:
            return own is its
        return own.n_draws == its.n_draws and np.array_equal(own.cumulative, its.cumulative)


class OutOfBag(NamedTuple):
    """Each training row's prediction by trees that did not draw it, and the score of those."""

    predictions: Floats  # (n_rows, n_outputs); NaN for a row that every tree drew.
    score: float


class Tuning(NamedTuple):
    """The two values that out-of-bag tuning chose, and each pair that it tried with its error."""

    max_features: int
    min_samples_split: int
    tried_features: Integers
    tried_sizes: Integers  # Values of min_samples_split.
    errors: Floats

    def attributes(self) -> dict[str, object]:
        """Return the estimator's attributes `min_samples_split_` and `tuning_`, by name."""
        tried = zip(("max_features", "min_samples_split", "error"), self[2:], strict=True)
        table = {name: np.array(column) for name, column in tried}
        return {"min_samples_split_": self.min_samples_split, "tuning_": table}


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """A fitted model. What is worked out from it on request is cached here, and not pickled."""

    schema: Schema
    task: Task
    forest: Forest
    criterion: Criterion
    max_features: int
    device: str
    seed: int
    tree_batches: tuple[TreeBatch, ...]  # Empty for one tree of a forest, taken alone.
    out_of_bag: OutOfBag | None = None
    targets: KeptTargets | None = None  # Under keep_targets=True.
    tuning: Tuning | None = None
    categorical_indices: tuple[int, ...] = ()
    # Of a tree from the split finder: for each node, its number in the partition.
    partition_nodes: Integers | None = None
    history: History | None = None  # Of a booster, which has no `tree_batches`.

    @property
    def seeds(self) -> Seeds:
        """The seed of each of the forest's trees, in their order."""
        return np.concatenate([tree_batch.seeds for tree_batch in self.tree_batches])

    @cached_property
    def importances(self) -> Floats:
        """Each feature's fraction of the decrease in impurity, averaged over the trees; or for a
        booster, of the total gain."""
        if self.history:
            return self.history.gains / (pairwise_sum(self.history.gains) or 1.0)
        return importances(self.forest, self.criterion)

    @cached_property
    def structure(self) -> RoutingStructure:
        """The first tree's nodes, as `tree_` shows them."""
        return RoutingStructure(self.forest, self.criterion)

    @cached_property
    def each_tree(self) -> tuple["Fitted", ...]:
        """Each tree as a model of its own, which shares this one's arrays."""
        kept, bare = self.targets, replace(self, tree_batches=(), out_of_bag=None, tuning=None)
        return tuple(
            replace(bare, forest=self.forest.part(i, i + 1), targets=kept and kept.part(i, i + 1))
            for i in range(len(self.forest.trees))
        )

    def forests(self) -> list[Forest]:
        """Return every Forest of this model that a GPU may hold: its own, and those of its single
        trees if they have been made."""
        return [each.forest for each in (self, *vars(self).get("each_tree", ()))]

    def settled(self, parameters: dict[str, object]) -> dict[str, object]:
        """Return the estimator's parameters, with each "oob" replaced by the value that the fit
        used."""
        least = self.tuning.min_samples_split if self.tuning else 2
        used = {"max_features": self.max_features, "min_samples_split": least}
        return parameters | {name: x for name, x in used.items() if parameters[name] == "oob"}

    def attributes(self) -> dict[str, object]:
        """Return the plain fitted attributes that scikit-learn's estimators also have, by name."""
        task = self.task
        found: dict[str, object] = {"n_features_in_": self.forest.n_features}
        found["n_outputs_"] = len(task.outputs)
        if task.is_for_classes:
            found["n_classes_"] = list(task.sizes) if len(task.sizes) > 1 else task.n_classes
        if self.partition_nodes is not None:
            found["partition_nodes_"] = self.partition_nodes.copy()
        if self.out_of_bag is not None:
            found["oob_score_"] = self.out_of_bag.score
            shaped = task.shaped(self.out_of_bag.predictions)
            is_even = isinstance(shaped, list) and len(set(task.sizes)) == 1
            found[task.out_of_bag_name] = (
                np.dstack(cast("list[Floats]", shaped)) if is_even else shaped
            )
        return found
