"""Node tables, pruning and paths against scikit-learn's trees, on data where both are exact."""

import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest.core.criteria import GINI, SQUARED_ERROR
from gpuforest.core.records import INTERNAL_NODE
from gpuforest.fit import trainer
from gpuforest.model.leaves.means import Means
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.nodes import NodeTable
from gpuforest.model.prune import Pruning, prune, pruning_path
from gpuforest.model.tree import Tree

CRITERIA = ["squared_error", "gini", "entropy"]


def table(criterion, seed=0, n_rows=250, n_features=3):
    """Random weights and whole-number features leave no ties in nodes that are not tiny."""
    rng = np.random.default_rng(seed)
    X = rng.permuted(np.tile(np.arange(n_rows, dtype=float), (n_features, 1)), axis=1).T
    y = np.sin(X[:, 0] / 30) + X[:, -1] / n_rows + rng.normal(0, 0.5, n_rows)
    if criterion != "squared_error":
        y = np.digitize(y, [-0.2, 0.5, 1.2])
    return X, y, rng.uniform(0.5, 2, n_rows)


def both(criterion, **parameters):
    name = "DecisionTreeRegressor" if criterion == "squared_error" else "DecisionTreeClassifier"
    parameters |= {"criterion": criterion, "random_state": 0}
    return getattr(gpuforest, name)(**parameters), getattr(sklearn.tree, name)(**parameters)


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    "parameters",
    [{}, {"ccp_alpha": 0.008}, {"min_impurity_decrease": 0.008}, {"min_weight_fraction_leaf": 0.1}],
    ids=str,
)
def test_nodes_paths_and_importances_are_those_of_scikit_learn(criterion, parameters):
    X, y, w = table(criterion)
    ours, theirs = (m.fit(X, y, w) for m in both(criterion, min_samples_leaf=12, **parameters))
    assert theirs.tree_.node_count > 6
    for name in (
        *("children_left", "children_right", "feature", "missing_go_to_left"),
        *("n_node_samples", "node_count", "max_depth", "n_leaves", "n_features", "n_classes"),
    ):
        assert_array_equal(getattr(ours.tree_, name), getattr(theirs.tree_, name), name)
    assert_array_equal(ours.tree_.threshold.astype(np.float32), theirs.tree_.threshold)
    for name in ("weighted_n_node_samples", "impurity", "value"):
        assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), 1e-7, 1e-7)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-7)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    assert_array_equal(ours.apply(X), theirs.apply(X))
    assert_array_equal(ours.decision_path(X).toarray(), theirs.decision_path(X).toarray())
    assert type(ours.decision_path(X)) is type(theirs.decision_path(X))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("max_leaf_nodes", [2, 3, 7, 20])
@pytest.mark.parametrize("others", [{}, {"max_depth": 4, "ccp_alpha": 0.01}], ids=str)
def test_max_leaf_nodes_takes_the_best_splits_first(criterion, max_leaf_nodes, others):
    X, y, w = table(criterion, seed=1)
    models = both(criterion, max_leaf_nodes=max_leaf_nodes, **others)
    ours, theirs = (model.fit(X, y, w) for model in models)
    assert ours.get_n_leaves() == theirs.get_n_leaves()
    assert_allclose(outputs(ours, X), outputs(theirs, X), atol=1e-7)


def test_max_leaf_nodes_grows_deeper_only_when_the_best_splits_are_deep(monkeypatch, device):
    caps = []
    monkeypatch.setattr(trainer, "prune", lambda *args: caps.append(args[-1]) or prune(*args))
    X = np.arange(60.0)[:, None]
    model = gpuforest.DecisionTreeRegressor(max_leaf_nodes=30, device=device)
    assert model.fit(X, X[:, 0]).get_n_leaves() == 30
    assert caps == [10]
    chain = 5 ** X[:, 0]  # The best split always cuts off the largest value.
    assert model.fit(X, chain).get_depth() == 29
    assert caps == [10, 10, 20, None]
    assert_allclose(model.predict(X[-29:]), chain[-29:])


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_pruning_path_is_that_of_scikit_learn_and_each_alpha_prunes(criterion):
    X, y, w = table(criterion, seed=2)
    ours, theirs = both(criterion, min_samples_leaf=8)
    path, expected = (model.cost_complexity_pruning_path(X, y, w) for model in (ours, theirs))
    # Rounding makes scikit-learn split a pure node now and then.
    real = (expected.ccp_alphas == 0) | (expected.ccp_alphas > 1e-15)
    assert_allclose(path.ccp_alphas, expected.ccp_alphas[real], atol=1e-7)
    assert_allclose(path.impurities, expected.impurities[real], atol=1e-7)
    sizes = [ours.set_params(ccp_alpha=a).fit(X, y, w).get_n_leaves() for a in path.ccp_alphas]
    assert (np.diff(sizes) < 0).all()
    assert sizes[-1] == 1


def test_a_pruned_leaf_whose_classes_tie_predicts_the_first():
    X = np.arange(98.0)[:, None]
    y = np.r_[np.zeros(48), 1, 0, np.ones(48)]
    tree = gpuforest.DecisionTreeClassifier(min_samples_leaf=49, ccp_alpha=1.0).fit(X, y)
    assert_array_equal(tree.predict_proba(X[:1]), [[0.5, 0.5]])


def test_impurity_is_the_deviation_under_the_std_criterion():
    X, y, _ = table("squared_error")
    tree = gpuforest.DecisionTreeRegressor(criterion="std", max_depth=3).fit(X, y)
    nodes = tree.decision_path(X).toarray().T.astype(bool)
    assert_allclose(tree.tree_.impurity, [y[rows].std() for rows in nodes], atol=1e-7)
    assert tree.feature_importances_.sum() == pytest.approx(1)


def test_node_statistics_do_not_depend_on_the_offset_of_the_targets():
    X, y, _ = table("squared_error")
    y = np.round(y * 64)
    near, far = (
        gpuforest.DecisionTreeRegressor(max_depth=3, random_state=0).fit(X, y + offset)
        for offset in (0, 1e10)
    )
    assert_allclose(far.tree_.impurity, near.tree_.impurity, rtol=1e-6)
    assert_allclose(far.feature_importances_, near.feature_importances_, atol=1e-6)


def test_a_few_rows_get_the_same_node_numbers_as_many():
    X, y, _ = table("squared_error")
    tree = gpuforest.DecisionTreeRegressor().fit(X, y)
    assert_array_equal(tree.apply(X[:3]), tree.apply(X)[:3])


def test_tree_arrays_are_read_only():
    X, y, _ = table("gini")
    structure = gpuforest.DecisionTreeClassifier().fit(X, y).tree_
    for array in (structure.value, structure.threshold, structure.impurity):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize("criterion", [SQUARED_ERROR, GINI])
def test_a_tree_as_deep_as_it_has_leaves_needs_no_recursion(criterion):
    n = 100_000
    internal_nodes = np.zeros(n - 1, INTERNAL_NODE)
    internal_nodes["left_leaves"] = 1
    parity, sizes = np.arange(n) % 2, (np.ones(n, "u4"), np.ones(n))
    if criterion == GINI:
        leaves = Probabilities(
            *sizes, np.arange(n + 1, dtype="u4"), parity.astype("u2"), np.ones(n)
        )
    else:
        leaves = Means(*sizes, parity.astype(float), np.zeros(n))
    tree, nodes = Tree(internal_nodes, leaves), NodeTable(internal_nodes)
    impurity = 0.5 if criterion == GINI else 0.25
    assert nodes.depth.max() == n - 1
    assert leaves.impurities(nodes, criterion).impurity[0] == pytest.approx(impurity)
    assert pruning_path(tree, criterion)[1][-1] == pytest.approx(impurity)
    assert prune(tree, criterion, Pruning(max_leaves=n // 2)).n_leaves == n // 2


@pytest.mark.parametrize("exponent", [-1000, -665, -530, 320])
@pytest.mark.parametrize("criterion", ["squared_error", "std"])
@pytest.mark.parametrize("parameters", [{}, {"max_leaf_nodes": 12}, {"max_depth": 3}], ids=str)
def test_importances_and_best_first_growth_do_not_depend_on_the_scale_of_y(
    exponent, criterion, parameters
):
    X, y, w = table("squared_error", n_rows=40)
    model = gpuforest.DecisionTreeRegressor(criterion=criterion, random_state=0, **parameters)
    expected = model.fit(X, y, w).feature_importances_, model.apply(X)
    model.fit(X, np.ldexp(y, exponent), w)
    assert_array_equal(model.apply(X), expected[1])
    assert_allclose(model.feature_importances_, expected[0], rtol=1e-12)


@pytest.mark.parametrize("name", ["ccp_alpha", "min_impurity_decrease"])
@pytest.mark.parametrize(
    ("criterion", "power", "exponent"), [("std", 1, -665), ("squared_error", 2, -520)]
)
def test_limits_on_impurity_scale_with_tiny_targets(name, criterion, power, exponent):
    X, y, _ = table("squared_error")
    model = gpuforest.DecisionTreeRegressor(criterion=criterion, random_state=0)
    expected = model.set_params(**{name: 2.0**-8}).fit(X, y).apply(X)
    assert 5 < model.get_n_leaves() < 100
    model.set_params(**{name: 2.0 ** (power * exponent - 8)}).fit(X, np.ldexp(y, exponent))
    assert_array_equal(model.apply(X), expected)
    assert model.set_params(**{name: 1.0}).fit(X, np.ldexp(y, exponent)).get_n_leaves() == 1
