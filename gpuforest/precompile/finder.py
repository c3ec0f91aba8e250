"""The jobs that make every call of the split finder."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from gpuforest import Partition, SplitFinder
from gpuforest.core.criteria import Criterion, every_criterion
from gpuforest.finder.arguments import orders_categories
from gpuforest.precompile.inputs import (
    CATEGORICAL_FEATURES,
    FEW_ROWS,
    MANY_ROWS,
    PLACE,
    Data,
    Job,
    Shape,
    data_of,
    shapes_for,
)

# Whether the table is sparse, and its `max_bins`. Without a limit, a bin takes four bytes.
_TABLES = (False, 255), (False, None), (True, 255), (True, None)
_SHARED_ROWS = 100_000  # Enough for two threads to divide the work on a node.


def searching_jobs() -> list[Job]:
    """Return a job for each criterion and kind of table, and one that shares work among threads."""
    jobs = [partial(_search, each, *table) for table in _TABLES for each in every_criterion()]
    return [*jobs, _search_on_threads]


def _search(criterion: Criterion, is_sparse: bool, max_bins: int | None) -> None:
    """Search tables of one kind by a criterion, with and without categories and weights."""
    shapes = [shape for shape in shapes_for(criterion) if shape.n_outputs == 1]
    for shape, n_rows, categorical in itertools.product(
        shapes, (FEW_ROWS, MANY_ROWS), (None, CATEGORICAL_FEATURES)
    ):
        if categorical and not orders_categories(criterion, shape.n_classes):
            continue
        data = data_of(shape, n_rows, is_sparse)
        finder = SplitFinder(data.X, categorical_features=categorical, max_bins=max_bins, **PLACE)
        # The last are so uneven that some nodes must be scored in float64.
        for weights in None, data.weights, data.weights**60:
            options: dict[str, Any] = {"criterion": criterion.name, "sample_weight": weights}
            _ask(finder, data, options)
            for signs in (None, data.signs) if shape.n_classes <= 2 else (None,):
                _grow(finder.partition(data.y, monotonic_cst=signs, **options), data, categorical)


def _search_on_threads() -> None:
    """Grow a partition of so many rows that its threads divide them."""
    data = data_of(Shape(1, 0), _SHARED_ROWS)
    _grow(SplitFinder(data.X, **PLACE).partition(data.y), data, None)


def _ask(finder: SplitFinder, data: Data, options: dict[str, Any]) -> None:
    """Ask a finder each of its single questions."""
    finder.best_split(data.y, **options)
    finder.best_split(data.y, rows=np.arange(5), features=[0, 1], **options)
    finder.best_splits(data.y, np.arange(len(data.y)) % 3 - 1, **options)
    finder.score_thresholds(data.y, features=[2], **options)


def _grow(part: Partition, data: Data, categorical: list[int] | None) -> None:
    """Grow a partition by two chosen splits and two levels of best ones, and make trees of it."""
    _, right = part.split_at(0, 2, 0.5)
    part.split_at(right, 3, [1, 4] if categorical else 2)
    for _ in range(2):
        part.split(part.best_splits())
    part.leaves()
    part.to_tree(values=part.predict()[: part.n_nodes])
    tree = part.to_tree()
    tree.predict_contributions(data.X[:1])
    _ = tree.feature_importances_, tree.tree_.value
