"""Per-tree predictions, quantiles and contributions, against plain NumPy."""

import numpy as np
import pytest

from gpuforest import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.model.explain.path_steps import path_steps_of

LEVELS = [0.5, 0, 0.05, 0.25, 0.9, 1]


def data(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 4))
    return X, 4 * X[:, 0] + (0.2 + 2 * X[:, 1]) * rng.normal(size=n)


def naive_quantiles(model, tables, rows, levels):
    """`tables` holds each tree's X, y and row weights."""
    found = []
    reached = [tree.apply(X) for tree, (X, _, _) in zip(model, tables, strict=True)]
    y = np.concatenate([y for _, y, _ in tables])
    for ends in model.apply(rows):
        parts = [
            w * (nodes == end) for (_, _, w), nodes, end in zip(tables, reached, ends, strict=True)
        ]
        weights = np.concatenate([part / part.sum() for part in parts])
        held = weights > 0
        order = np.argsort(y[held])
        reach = np.cumsum(weights[held][order]) / len(model)
        found.append(y[held][order][np.searchsorted(reach, np.array(levels) - 1e-11)])
    return np.array(found)


def draws(model, n):
    return [np.bincount(rows, minlength=n) for rows in model.estimators_samples_]


def pinball(y, predicted, levels):
    errors = y[:, None] - predicted
    return np.maximum(errors * levels, errors * (np.array(levels) - 1)).mean()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"min_samples_leaf": 10},
        {"max_depth": 1},  # Leaves this large are bisected, not put into buckets.
        {"ccp_alpha": 0.01, "max_samples": 0.5},
        {"max_leaf_nodes": 30, "bootstrap": False, "max_features": 2},
        {"max_depth": 1, "bootstrap": False, "max_features": 1},
    ],
)
def test_quantiles_are_those_of_the_weighted_leaves(parameters, decimals, weighted):
    X, y = data(3000)
    y, rows = y.round(decimals), data(15, 1)[0]
    X[::9, 0] = rows[::4, 0] = np.nan
    weights = np.arange(len(y)) % 5 / 3 if weighted else np.ones(len(y))
    model = RandomForestRegressor(4, keep_targets=True, random_state=0, **parameters)
    model.fit(X, y, weights)
    tables = [(X, y, w) for w in (draws(model, len(y)) if model.bootstrap else [weights] * 4)]
    expected = naive_quantiles(model, tables, rows, LEVELS)
    assert np.array_equal(model.predict_quantiles(rows, LEVELS), expected)
    assert np.array_equal(model.predict_quantiles(rows, LEVELS[0]), expected[:, :1])


@pytest.mark.parametrize(("n_rows", "least"), [(600, 5), (600, 40), (60_000, 20_000)])
@pytest.mark.parametrize("n_trees", [1, 6])
def test_quantiles_do_not_depend_on_the_scale_of_the_weights(n_rows, least, n_trees):
    (X, y), levels = data(n_rows), np.linspace(0, 1, 201)
    weights = np.random.default_rng(1).integers(0, 6, n_rows)
    model = RandomForestRegressor(
        n_trees, bootstrap=False, max_features=2, min_samples_leaf=least, random_state=0
    ).set_params(keep_targets=True)
    expected = model.fit(X, y, weights).predict_quantiles(X[:100], levels)
    for scaled in (weights / 7, weights / weights.sum(), weights * 1e-200, weights * 3e40):
        assert np.array_equal(model.fit(X, y, scaled).predict_quantiles(X[:100], levels), expected)


def test_the_lightest_targets_are_still_the_min_and_max():
    tree = DecisionTreeRegressor(keep_targets=True)
    tree.fit(np.zeros((6, 1)), range(6), [1e-30, 0.1, 0.1, 0.2, 1e-30, 1e-30])
    assert tree.predict_quantiles([[0]], [0, 0.25, 0.5, 0.99, 1]).tolist() == [[0, 1, 2, 3, 5]]


def test_a_warm_start_on_other_rows_keeps_each_trees_own_targets():
    first, second, rows = data(300), data(300, 1), data(20, 2)[0]
    model = RandomForestRegressor(2, min_samples_leaf=5, keep_targets=True, warm_start=True)
    model.fit(*first).set_params(n_estimators=5).fit(*second)
    tables = [(*t, w) for t, w in zip([first] * 2 + [second] * 3, draws(model, 300), strict=True)]
    expected = naive_quantiles(model, tables, rows, LEVELS)
    assert np.array_equal(model.predict_quantiles(rows, LEVELS), expected)


def test_quantiles_need_kept_targets_and_valid_levels():
    X, y = data(50)
    model = RandomForestRegressor(2, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="Fit it with keep_targets=True"):
        model.predict_quantiles(X, 0.5)
    with pytest.raises(ValueError, match="earlier trees kept no targets"):
        model.set_params(keep_targets=True, n_estimators=3).fit(X, y)
    tree = DecisionTreeRegressor(keep_targets=True).fit(X, y)
    assert np.array_equal(tree.predict_quantiles(X, [0.5])[:, 0], y)
    for bad in (95, [-0.1], [np.nan], [], [[0.5]], "median", None):
        with pytest.raises(ValueError, match="from 0 to 1"):
            tree.predict_quantiles(X, bad)


def test_a_90_percent_interval_covers_about_90_percent():
    model = RandomForestRegressor(min_samples_leaf=10, keep_targets=True, random_state=0)
    X, y = data(5000, 1)
    low, high = model.fit(*data(5000)).predict_quantiles(X, [0.05, 0.95]).T
    assert 0.87 <= np.mean((low <= y) & (y <= high)) <= 0.93


def test_pinball_loss_is_within_2_percent_of_quantile_forests():
    package = pytest.importorskip("quantile_forest")
    (X, y), levels = data(4000, 1), [0.05, 0.5, 0.95]
    settings = {"n_estimators": 50, "min_samples_leaf": 10, "random_state": 0}
    ours = RandomForestRegressor(keep_targets=True, **settings).fit(*data(3000))
    theirs = package.RandomForestQuantileRegressor(max_samples_leaf=None, **settings)
    limit = 1.02 * pinball(y, theirs.fit(*data(3000)).predict(X, levels), levels)
    assert pinball(y, ours.predict_quantiles(X, levels), levels) <= limit


@pytest.mark.parametrize("parameters", [{}, {"max_depth": 3}, {"ccp_alpha": 100.0}])
@pytest.mark.parametrize("n_classes", [0, 1, 2, 5, 40])
def test_contributions_follow_the_paths_and_add_up(n_classes, parameters):
    X, y = data(600)
    X[::7, 1] = np.nan
    rows = X[:140]
    if n_classes:
        model = RandomForestClassifier(3, class_weight="balanced_subsample", **parameters)
        predicted = model.fit(X, (y * 6).astype(int) % n_classes).predict_proba(rows)
    else:
        model = RandomForestRegressor(3, **parameters)
        predicted = model.fit(X, y).predict(rows)
    expected = np.zeros((len(rows), 4, max(1, n_classes)))
    for tree in model:
        nodes, paths = tree.tree_, tree.decision_path(rows)
        for row, path in enumerate(np.split(paths.indices, paths.indptr[1:-1])):
            changes = np.diff(nodes.value[path, 0], axis=0) / len(model)
            np.add.at(expected[row], nodes.feature[path[:-1]], changes)
    bias, contributions = model.predict_contributions(rows)
    assert bias.shape == predicted.shape
    np.testing.assert_allclose(
        contributions, expected if n_classes else expected[..., 0], atol=1e-13
    )
    np.testing.assert_allclose(bias + contributions.sum(axis=1), predicted, atol=1e-13)
    each = [tree.predict_proba(rows) if n_classes else tree.predict(rows) for tree in model]
    assert np.array_equal(model.predict_trees(rows), each)


def test_a_thousand_classes_need_no_table_of_nodes_by_classes():
    X = data(10_000)[0]
    labels = (X[:, :3] * 10).astype(int) @ [1, 10, 100]
    model = RandomForestClassifier(1, criterion="entropy", random_state=0).fit(X, labels)
    bias, contributions = model.predict_contributions(X[:5])
    np.testing.assert_allclose(bias + contributions.sum(1), model.predict_proba(X[:5]), atol=1e-13)
    (steps,) = path_steps_of(model._fitted.forest, 1).trees
    n_bytes = steps.words.nbytes + steps.label.nbytes + steps.gap.nbytes
    assert n_bytes < model[0].tree_.value.nbytes / 20
