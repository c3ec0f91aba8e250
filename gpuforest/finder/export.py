"""How a partition's tree becomes an estimator, although the finder lies below the estimators.

The finder describes the tree as a `PartitionTree`, and knows nothing of what is made of it. The
top module, which knows both layers, installs the function that makes an estimator. It does so on
every import of the package, so this module must stay quick to import.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

    from gpuforest.core.criteria import Criterion
    from gpuforest.model.tree import Tree
    from gpuforest.tables import Schema


class PartitionTree(NamedTuple):
    """A tree that a partition has grown, with all that an estimator needs to know of it."""

    tree: "Tree"
    schema: "Schema"
    classes: "np.ndarray"  # Empty for regression.
    criterion: "Criterion"
    device: str  # As the user asked for it, which may be "auto".
    device_used: str
    categorical_indices: tuple[int, ...]
    partition_nodes: "np.ndarray"  # For each node in preorder: its number in the partition.


_make_estimator: Callable[[PartitionTree], Any]


def install(make_estimator: Callable[[PartitionTree], Any]) -> None:
    """Set the function by which `as_estimator` turns a partition's tree into a fitted estimator.

    The finder may not import the estimators, so the package's top module supplies it.
    """
    global _make_estimator
    _make_estimator = make_estimator


def as_estimator(grown: PartitionTree) -> Any:
    """Return a fitted DecisionTreeRegressor or DecisionTreeClassifier that holds this tree."""
    return _make_estimator(grown)
