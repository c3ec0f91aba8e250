"""Making an estimator from a tree that was grown with the split finder."""

from typing import Any

from gpuforest.core.criteria import SQUARED_ERROR
from gpuforest.estimators.base import adopt
from gpuforest.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.finder.export import PartitionTree
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.task import task_of
from gpuforest.model.tree import Forest


def estimator_of(grown: PartitionTree) -> Any:
    """Return a fitted decision tree estimator for a tree that was grown with the split finder.

    A criterion that only the finder has becomes squared error.
    """
    n_features, n_classes = grown.schema.n_features, len(grown.classes)
    fitted = Fitted(
        schema=grown.schema,
        task=task_of([grown.classes if n_classes else None]),
        forest=Forest([grown.tree], n_features, n_classes),
        criterion=grown.criterion if grown.criterion.grows_trees else SQUARED_ERROR,
        max_features=n_features,
        device=grown.device_used,
        seed=0,
        tree_batches=(),
        categorical_indices=grown.categorical_indices,
        partition_nodes=grown.partition_nodes,
    )
    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    model = kind(
        criterion=fitted.criterion.name,
        monotonic_cst=None if (signs := fitted.forest.signs) is None else signs.tolist(),
        categorical_features=list(grown.categorical_indices) or None,
        device=grown.device,
    )
    return adopt(model, fitted)
