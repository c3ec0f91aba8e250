"""Additive forests that are made by hand, a naive way to score them, and small fitted boosters."""

import numpy as np
import pandas as pd
import pytest

from gpuforest import (
    DecisionTreeRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gpuforest.estimators.base import fitted_of
from gpuforest.model.tree import Forest


def rows(n, seed=0):
    """Five columns: two of numbers, one with missing values, one of categories and a constant."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 5))
    X[rng.random(n) < 0.2, 2] = np.nan
    X[:, 3], X[:, 4] = rng.integers(0, 9, n), 1
    return X


def additive_forest(n_scores, n_rounds, has_categories=False):
    """Trees of up to 2, 31 and 9 leaves in turn, and then one of a single leaf."""
    X, rng, trees = rows(300), np.random.default_rng(1), []
    for t in range(n_scores * n_rounds):
        n_leaves = (2, 31, 9, 1)[t % 4]
        y = (rng.standard_normal(300) + X[:, 3] % 2) * (n_leaves > 1) + 0.1
        model = DecisionTreeRegressor(max_leaf_nodes=max(2, n_leaves), device="cpu")
        model.set_params(categorical_features=[3] if has_categories else None)
        trees += fitted_of(model.fit(X, y)).forest.trees
    return Forest(trees, 5, base=rng.standard_normal(n_scores))


def leaf_of(tree, row):
    node, leaf, n = 0, 0, tree.n_leaves
    while n > 1:
        value, goes_left = row[tree.features[node]], bool(tree.missing_left[node])
        if tree.is_categorical[node]:
            start, count = (each[tree.is_categorical[:node].sum()] for each in tree.category_runs)
            goes_left ^= value in tree.members[start : start + count]
        elif value == value:
            goes_left = float(value) <= tree.internal_nodes["threshold"][node]
        on_left = int(tree.internal_nodes["left_leaves"][node])
        node, leaf, n = (
            (node + 1, leaf, on_left)
            if goes_left
            else (node + on_left, leaf + on_left, n - on_left)
        )
    return leaf


def naive_scores(forest, X):
    scores = np.tile(forest.base, (len(X), 1))
    for t, tree in enumerate(forest.trees):
        scores[:, t % len(forest.base)] += tree.leaves.mean[[leaf_of(tree, row) for row in X]]
    return scores


def frame(n=300, seed=0):
    """A raw frame whose `city` has more categories than a booster below has bins, and targets."""
    X = rows(n, seed)
    city = np.random.default_rng(seed).geometric(0.1, n)
    y = np.exp(X[:, 0] / 2 + np.isnan(X[:, 2])) + city % 2
    columns = {"size": X[:, 0], "noise": X[:, 1], "gap": X[:, 2]}
    return pd.DataFrame(columns | {"city": pd.Categorical([f"c{i}" for i in city])}), y


def labels(y, n_classes):
    return np.array(["a", "b", "c", "d"])[y.argsort().argsort() * n_classes // len(y)]


# By name: the number of classes, and the parameters.
BOOSTERS = {
    "squared error": (0, {}),
    "poisson": (0, {"loss": "poisson", "monotonic_cst": {"size": 1}}),
    "quantile": (0, {"loss": "quantile", "quantile": 0.8}),
    "rounds that see no row": (0, {"subsample": 0.002}),
    "no round": (0, {"early_stopping": True, "learning_rate": 50.0}),
    "one class": (1, {}),
    "two classes": (2, {"early_stopping": True}),
    "four classes": (4, {"subsample": 0.7}),
}
each_booster = pytest.mark.parametrize("kind", BOOSTERS)


def booster(kind, **parameters):
    """A newly fitted booster of a few rounds, and its X and y."""
    (n_classes, own), (X, y) = BOOSTERS[kind], frame()
    model = HistGradientBoostingClassifier() if n_classes else HistGradientBoostingRegressor()
    model.set_params(max_iter=5, max_bins=16, min_samples_leaf=5, random_state=0, device="cpu")
    y = labels(y, n_classes) if n_classes else y
    return model.set_params(**own | parameters).fit(X, y), X, y


def raw_scores(model, X):
    if hasattr(model, "classes_"):
        return model.decision_function(X)
    return np.log(model.predict(X)) if model.loss == "poisson" else model.predict(X)
