"""The estimators inside scikit-learn: its checks, its signatures and its tools."""

import inspect

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

ESTIMATORS = [
    DecisionTreeRegressor(),
    DecisionTreeClassifier(),
    RandomForestRegressor(n_estimators=5),
    RandomForestClassifier(n_estimators=5),
    ExtraTreeRegressor(),
    ExtraTreeClassifier(),
    ExtraTreesRegressor(n_estimators=5),
    ExtraTreesClassifier(n_estimators=5),
]
BOOSTERS = [HistGradientBoostingRegressor(max_iter=5), HistGradientBoostingClassifier(max_iter=5)]


def expected_failures(estimator):
    if not getattr(estimator, "bootstrap", False):
        return {}
    reason = "Weights are draw probabilities, as in scikit-learn's forests, which fail this too."
    return {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


# The oldest allowed scikit-learn cannot demand that an expected failure does fail.
STRICT = dict.fromkeys(
    {"xfail_strict"} & {*inspect.signature(parametrize_with_checks).parameters}, True
)


@parametrize_with_checks(ESTIMATORS + BOOSTERS, expected_failed_checks=expected_failures, **STRICT)
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_the_tags_ask_for_the_checks_of_several_labels_in_classifiers(estimator):
    names = {check.func.__name__ for _, check in estimator_checks_generator(estimator)}
    is_checked = "check_classifiers_multilabel_representation_invariance" in names
    assert is_checked == is_classifier(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_parameters_have_the_order_and_defaults_of_scikit_learn(estimator):
    def signature(cls):
        return [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]

    module = sklearn.ensemble if hasattr(estimator, "bootstrap") else sklearn.tree
    ours, theirs = signature(type(estimator)), signature(getattr(module, type(estimator).__name__))
    assert ours[: len(theirs)] == theirs
    added = {name for name, _, _ in ours[len(theirs) :]}
    assert added - {"categorical_features", "keep_targets"} == {"max_bins", "device"}


@pytest.mark.parametrize("booster", BOOSTERS, ids=lambda e: type(e).__name__)
def test_a_booster_has_the_parameters_and_defaults_of_scikit_learn(booster):
    theirs = getattr(sklearn.ensemble, type(booster).__name__)().get_params()
    ours = type(booster)().get_params()
    assert theirs.items() <= ours.items()
    assert ours.keys() - theirs.keys() - {"power"} == {"subsample", "tune", "n_jobs", "device"}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(400, 3))
    return X, 10 * X[:, 1] + rng.normal(0, 0.1, 400)


@pytest.mark.parametrize("n_jobs", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_a_grid_search_over_a_pipeline_finds_the_deeper_forest(data, n_jobs):
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(5, random_state=0))
    grid = {"randomforestregressor__max_depth": [1, 6]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=n_jobs, error_score="raise").fit(*data)
    assert search.best_params_ == {"randomforestregressor__max_depth": 6}
    assert search.best_score_ > 0.99


def test_inspection_tools_find_the_useful_feature(data):
    X, y = data
    forest = RandomForestRegressor(10, random_state=0).fit(X, y)
    assert permutation_importance(forest, X, y, random_state=0).importances_mean.argmax() == 1
    curve = partial_dependence(forest, X, [1], grid_resolution=5)
    assert_allclose(curve["average"][0], 10 * curve["grid_values"][0], atol=0.3)
    assert_array_equal(SelectFromModel(forest).fit(X, y).get_support(), [False, True, False])


def test_partial_dependence_of_a_classifier_follows_its_probabilities(data):
    X, y = data
    forest = RandomForestClassifier(10, random_state=0).fit(X, np.where(y > 5, "yes", "no"))
    curve = partial_dependence(forest, X, [1], grid_resolution=2)["average"][0]
    assert_allclose(curve, [0, 1], atol=0.1)


def test_trees_work_inside_the_ensembles_of_scikit_learn(data):
    X, y = data
    stump = DecisionTreeClassifier(max_depth=1)
    boosted = sklearn.ensemble.AdaBoostClassifier(stump, n_estimators=10, random_state=0)
    assert boosted.fit(X, abs(y - 5) < 2).score(X, abs(y - 5) < 2) > 0.95
    bagged = sklearn.ensemble.BaggingRegressor(DecisionTreeRegressor(), 3, random_state=0)
    assert bagged.fit(X, y).score(X, y) > 0.99
