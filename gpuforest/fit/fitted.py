"""All that a fit leaves behind, in one object."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Bootstrap
from gpuforest.core.criteria import Criterion, named
from gpuforest.explain.contributions import Explainer
from gpuforest.model.kept_targets import KeptTargets
from gpuforest.model.nodes import importances
from gpuforest.model.structure import TreeStructure
from gpuforest.model.tree import Forest
from gpuforest.tables import Schema


class Batch(NamedTuple):
    """The trees that one call of `fit` added, and how they drew their rows."""

    seeds: NDArray[np.uint64]
    n_rows: int  # 0 if each tree saw one shard of a Dask table.
    bootstrap: Bootstrap | None
    checksum: int  # Of some of the targets: tells a warm start that its rows are other ones.


class OutOfBag(NamedTuple):
    predictions: NDArray[np.float64]  # (n_rows, n_outputs); NaN for a row that every tree drew.
    score: float


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted model. What is worked out from it on request is cached here, and not pickled."""

    schema: Schema
    forest: Forest
    classes: NDArray[Any] | None  # None for regression.
    criterion: Criterion
    max_features: int
    device: str
    seed: int
    batches: tuple[Batch, ...]
    out_of_bag: OutOfBag | None = None
    targets: KeptTargets | None = None

    def __post_init__(self) -> None:
        if isinstance(self.criterion, int):  # In a pickle of format 1.
            name = ("squared_error", "std", "gini", "entropy")[self.criterion]
            object.__setattr__(self, "criterion", named(name))

    @property
    def seeds(self) -> NDArray[np.uint64]:
        return np.concatenate([batch.seeds for batch in self.batches])

    @cached_property
    def importances(self) -> NDArray[np.float64]:
        return importances(self.forest.trees, self.criterion, self.forest.n_features)

    @cached_property
    def structure(self) -> TreeStructure:
        """Of the only tree."""
        (tree,) = self.forest.trees
        return TreeStructure(tree, self.criterion, self.forest.n_features, self.forest.n_classes)

    @cached_property
    def views(self) -> dict[tuple[Any, ...], tuple[Any, ...]]:
        """Where a forest keeps its `estimators_`, by the settings that they predict with."""
        return {}

    def explainer(self, n_jobs: int | None) -> Explainer:
        if "_explainer" not in vars(self):
            vars(self)["_explainer"] = Explainer(self.forest, n_jobs)
        return vars(self)["_explainer"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, tuple(getattr(self, field.name) for field in fields(self))
