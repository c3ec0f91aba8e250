"""All that a fit leaves behind, in one object."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from gpuforest.backends.protocol import Bootstrap
from gpuforest.core.arrays import Floats, Integers, Seeds
from gpuforest.core.criteria import Criterion
from gpuforest.fit.structure import RoutingStructure
from gpuforest.fit.task import Task
from gpuforest.model.kept_targets import KeptTargets
from gpuforest.model.structure import importances
from gpuforest.model.tree import Forest
from gpuforest.tables import Schema


class Cohort(NamedTuple):
    """A run of trees that drew from the same rows in the same way."""

    seeds: Seeds
    n_rows: int  # 0 if each tree saw one shard of a Dask table.
    bootstrap: Bootstrap | None
    checksum: int  # Of some of the targets: tells a warm start that its rows are other ones.


class OutOfBag(NamedTuple):
    predictions: Floats  # (n_rows, n_outputs); NaN for a row that every tree drew.
    score: float


class Tuning(NamedTuple):
    """What was chosen out of bag, and each pair of values that was tried."""

    max_features: int
    min_samples_split: int
    tried_features: Integers
    tried_sizes: Integers
    errors: Floats

    def attributes(self) -> dict[str, object]:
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
    cohorts: tuple[Cohort, ...]  # Empty for one tree of a forest, taken alone.
    out_of_bag: OutOfBag | None = None
    targets: KeptTargets | None = None
    tuning: Tuning | None = None
    set_features: tuple[int, ...] = ()

    @property
    def seeds(self) -> Seeds:
        return np.concatenate([cohort.seeds for cohort in self.cohorts])

    @cached_property
    def importances(self) -> Floats:
        return importances(self.forest, self.criterion)

    @cached_property
    def structure(self) -> RoutingStructure:
        """Of the first tree."""
        return RoutingStructure(self.forest, self.criterion)

    @cached_property
    def each_tree(self) -> tuple["Fitted", ...]:
        """Each tree as a model of its own, which shares this one's arrays."""
        kept, bare = self.targets, replace(self, cohorts=(), out_of_bag=None, tuning=None)
        return tuple(
            replace(bare, forest=self.forest.part(i, i + 1), targets=kept and kept.part(i, i + 1))
            for i in range(len(self.forest.trees))
        )

    def forests(self) -> list[Forest]:
        """Those of this model that a GPU may hold."""
        return [each.forest for each in (self, *vars(self).get("each_tree", ()))]

    def settled(self, parameters: dict[str, object]) -> dict[str, object]:
        """With what the fit used in place of "oob"."""
        least = self.tuning.min_samples_split if self.tuning else 2
        used = {"max_features": self.max_features, "min_samples_split": least}
        return parameters | {name: x for name, x in used.items() if parameters[name] == "oob"}

    def attributes(self) -> dict[str, object]:
        """The plain attributes that scikit-learn's estimators have too, under their names."""
        task = self.task
        found: dict[str, object] = {"n_features_in_": self.forest.n_features}
        found["n_outputs_"] = len(task.outputs)
        if task.is_for_classes:
            found["n_classes_"] = list(task.sizes) if len(task.sizes) > 1 else task.n_classes
        if self.out_of_bag is not None:
            found["oob_score_"] = self.out_of_bag.score
            shaped = task.shaped(self.out_of_bag.predictions)
            is_even = isinstance(shaped, list) and len(set(task.sizes)) == 1
            found[task.out_of_bag_name] = (
                np.dstack(cast("list[Floats]", shaped)) if is_even else shaped
            )
        return found
