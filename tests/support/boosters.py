"""Additive forests that are made by hand, and a naive way to score rows with them."""

import numpy as np

from gpuforest import DecisionTreeRegressor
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
