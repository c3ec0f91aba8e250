"""The jobs that grow every kind of forest, and that make every use of one."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuforest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.core.criteria import ABSOLUTE_ERROR, GINI, SQUARED_ERROR, Criterion, tree_criteria
from gpuforest.estimators.base import fitted_of
from gpuforest.fit import hold_out_schedule
from gpuforest.model.explain.covers import covers_of
from gpuforest.model.explain.junctions import junctions_of
from gpuforest.model.explain.path_steps import DENSE_CLASSES
from gpuforest.model.thresholds import widened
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
from gpuforest.precompile.uses import explain, predict, save

_NO_AND_YES = False, True
# By whether they are for classes, and whether their splits are random.
_FORESTS = {
    (False, False): RandomForestRegressor,
    (True, False): RandomForestClassifier,
    (False, True): ExtraTreesRegressor,
    (True, True): ExtraTreesClassifier,
}


def growing_jobs() -> list[Job]:
    """Return a job for each criterion, kind of target, kind of split and kind of table.

    Neighbours differ in their criterion or table, so they seldom compile the same loop at once.
    """
    return [
        partial(_grow, criterion, shape, is_random, is_sparse)
        for is_random in _NO_AND_YES
        for criterion, shape in _tasks()
        for is_sparse in _NO_AND_YES
    ]


def using_jobs() -> list[Job]:
    """Return the jobs that need fitted forests, and so are best run after those that grow them."""
    uses = predict, explain, save, _score_out_of_bag, _inspect
    return [
        *(partial(_use_each_forest, use) for use in uses),
        _tune,
        _prune,
        _keep_targets,
        _draw_in_other_ways,
        _explain_in_other_ways,
        _serve_exports_and_old_files,
    ]


def _tasks() -> list[tuple[Criterion, Shape]]:
    """Return each criterion with each kind of target, the simplest targets first."""
    tasks = [(c, shape) for c in (*tree_criteria(), ABSOLUTE_ERROR) for shape in shapes_for(c)]
    return sorted(tasks, key=lambda task: shapes_for(task[0]).index(task[1]))


def _forest(criterion: Criterion, is_random: bool = False, **options: object) -> Any:
    """Return a small unfitted forest with this criterion, kind of split and further parameters."""
    model = _FORESTS[criterion.is_for_classes, is_random](3, max_depth=4, bootstrap=True)
    return model.set_params(criterion=criterion.name, random_state=0, **PLACE, **options)


def _is_accepted(model: Any, data: Data, is_weighted: bool = False) -> bool:
    """Fit a model, and return False if it refuses its combination of parameters and targets."""
    with contextlib.suppress(ValueError):
        model.fit(data.X, data.y, data.weights if is_weighted else None)
        return True
    return False


def _grow(criterion: Criterion, shape: Shape, is_random: bool, is_sparse: bool) -> None:
    """Grow forests of one kind, with and without weights, constraints and categories."""
    for n_rows, is_weighted, is_constrained, categorical in itertools.product(
        (FEW_ROWS, MANY_ROWS), _NO_AND_YES, _NO_AND_YES, (None, CATEGORICAL_FEATURES)
    ):
        data = data_of(shape, n_rows, is_sparse)
        model = _forest(criterion, is_random, n_estimators=1, categorical_features=categorical)
        model.set_params(max_features=None, monotonic_cst=data.signs if is_constrained else None)
        _is_accepted(model, data, is_weighted)


def _use_each_forest(use: Callable[[Any, Data], None]) -> None:
    """Make one use of a forest of each criterion and kind of target, with and without categories,
    on a dense table and on a sparse one."""
    for (criterion, shape), categorical, is_sparse in itertools.product(
        _tasks(), (None, CATEGORICAL_FEATURES), _NO_AND_YES
    ):
        data = data_of(shape, MANY_ROWS, is_sparse)
        model = _forest(criterion, is_random=True, categorical_features=categorical)
        if _is_accepted(model, data):
            use(model, data)


def _score_out_of_bag(model: Any, data: Data) -> None:
    """Work out a forest's permutation importances, and its similar rows."""
    model.oob_importances(data.X, data.y, random_state=0)
    model.similar_rows(data.X[:2], data.X[:FEW_ROWS])


def _inspect(model: Any, data: Data) -> None:
    """Follow rows through a forest, and read the statistics of one tree's nodes."""
    model.decision_path(data.X[:FEW_ROWS])
    structure = model.estimators_[0].tree_
    _ = structure.value, structure.impurity


def _tune() -> None:
    """Tune and score forests out of bag, under no weights, mild ones, and very uneven ones."""
    for criterion, shape in _tasks():
        X, y, mild = data_of(shape, FEW_ROWS)
        model = _forest(criterion, oob_score=True, min_samples_split="oob", max_features="oob")
        for weights in np.ones_like(mild), mild, mild**9:
            _is_accepted(model, Data(X, y, weights), is_weighted=True)


def _prune() -> None:
    """Prune forests of each kind in each way."""
    for criterion, shape in _tasks():
        data = data_of(shape, FEW_ROWS)
        model = _forest(criterion, max_leaf_nodes=9, min_impurity_decrease=1e-9, ccp_alpha=1e-9)
        if _is_accepted(model, data):
            model.estimators_[0].cost_complexity_pruning_path(data.X, data.y)


def _keep_targets() -> None:
    """Fit forests that keep their targets, and predict quantiles from them."""
    for n_rows, is_weighted, has_bootstrap in itertools.product(
        (FEW_ROWS, MANY_ROWS), _NO_AND_YES, _NO_AND_YES
    ):
        data = data_of(Shape(1, 0), n_rows)
        model = _forest(SQUARED_ERROR, keep_targets=True, bootstrap=has_bootstrap)
        model.fit(data.X, data.y, data.weights if is_weighted else None)
        model.predict_quantiles(data.X[:FEW_ROWS], [0.1, 0.9])
        save(model, data)


def _draw_in_other_ways() -> None:
    """Fit forests without a bootstrap, with very few draws, and with classes balanced by tree."""
    for criterion, shape in _tasks():
        ways: list[dict[str, Any]] = [{"bootstrap": False}, {"max_samples": 0.05}]
        if criterion.is_for_classes:
            ways.append({"class_weight": "balanced_subsample"})
        for options, is_weighted in itertools.product(ways, _NO_AND_YES):
            model = _forest(criterion, **options)
            if _is_accepted(model, data_of(shape, FEW_ROWS), is_weighted):
                _ = model.estimators_samples_


def _explain_in_other_ways() -> None:
    """Explain a forest of many classes, and list a tree's junctions, as the host does for a GPU."""
    data = data_of(Shape(1, DENSE_CLASSES + 1), FEW_ROWS)
    model = _forest(GINI).fit(data.X, data.y)
    explain(model, data)
    forest = fitted_of(model).forest
    junctions_of(forest.trees[0], covers_of(forest, 1).trees[0])


def _serve_exports_and_old_files() -> None:
    """Run the loops that only an export needs, or a model that release 0.2.0 has saved."""
    X, y, weights = data_of(Shape(1, 0), FEW_ROWS)
    widened(y)
    (batch,) = fitted_of(_forest(SQUARED_ERROR).fit(X, y, weights**9)).tree_batches
    assert batch.bootstrap is not None
    list(hold_out_schedule.samples(batch.bootstrap, np.ones(1, np.uint64)))
