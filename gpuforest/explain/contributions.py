"""Each feature's effect on a prediction: along the row's own paths, or as its SHAP value."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from gpuforest.backends import select
from gpuforest.backends.placing import placed_like
from gpuforest.core.arrays import Array
from gpuforest.explain.query import ExplainedRows
from gpuforest.model.explain.covers import covers_of
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.explain.path_steps import path_steps_of
from gpuforest.model.tree import Forest

# The explainers made so far: by forest, and then by the function that made them.
_explainers: WeakKeyDictionary[Forest, dict[Callable, Explainer]] = WeakKeyDictionary()


def contributions_of(query: ExplainedRows) -> tuple[Array, ...]:
    """Return the rows' bias and each feature's contribution along their decision paths.

    The shapes are (n_rows, n_outputs) and (n_rows, n_features, n_outputs).

    The bias is the mean value of the trees' roots. A feature's contribution is the change in value
    at the splits on it along a row's path. Both are combined over the trees as their leaves are.
    """
    if not query.forest.trees:
        return _of_base_alone(query)
    steps = _explainer(query, path_steps_of)
    return query.ask(lambda predictor: predictor.contributions(query.matrix, steps))


def shap_values_of(query: ExplainedRows) -> tuple[Array, ...]:
    """Return the rows' bias and SHAP values.

    The shapes are (n_rows, n_outputs) and (n_rows, n_features, n_outputs).

    The bias is the forest's expected prediction when no feature is known.
    """
    if not query.forest.trees:
        return _of_base_alone(query)
    covers = _explainer(query, covers_of)
    return query.ask(lambda predictor: predictor.shap_values(query.matrix, covers))


def _of_base_alone(query: ExplainedRows) -> tuple[Array, ...]:
    """Return the bias and the effects for a booster without trees: its base, and zeros."""
    base, shape = query.forest.base, query.matrix.shape
    assert base is not None
    results = np.tile(base, (shape[0], 1)), np.zeros((*shape, len(base)))
    return tuple(placed_like(query.matrix, result) for result in results)


def _explainer(query: ExplainedRows, make: Callable[[Forest, int], Explainer]) -> Explainer:
    """Return the tables that `make(forest, n_threads)` builds to explain the query's forest.

    They are built on the first call, and cached for as long as the forest lives.
    """
    known = _explainers.setdefault(query.forest, {})
    if make not in known:
        known[make] = make(query.forest, select.count_threads(query.n_jobs))
    return known[make]
