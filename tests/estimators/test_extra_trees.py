"""Extra trees as estimators: they do all that the other trees and forests do."""

import pickle

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import gpuforest
from gpuforest import (
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
)

MODELS = [
    ExtraTreeRegressor(random_state=0),
    ExtraTreeClassifier(random_state=0),
    ExtraTreesRegressor(4, random_state=0),
    ExtraTreesClassifier(4, random_state=0),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def table(model, n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).round(2)
    y = 3 * X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(0, 0.3, n_rows)
    X[rng.random(n_rows) < 0.2, 1] = np.nan
    return X, np.digitize(y, [-1, 1]) if is_classifier(model) else y


def values(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def test_a_decision_tree_with_the_random_splitter_is_an_extra_tree():
    X, y = table(MODELS[0])
    extra = clone(MODELS[0]).fit(X, y).tree_.threshold
    random = DecisionTreeRegressor(splitter="random", random_state=0).fit(X, y)
    assert_array_equal(random.tree_.threshold, extra)
    best = ExtraTreeRegressor(splitter="best", random_state=0).fit(X, y)
    usual = DecisionTreeRegressor(random_state=0).fit(X, y)
    assert_array_equal(best.tree_.threshold, usual.tree_.threshold)
    assert best.tree_.threshold[0] != extra[0]


@each_model
def test_files_pickles_and_exports_predict_the_same_bits(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, (new, _) = clone(model).fit(*table(model)), table(model, seed=1)
    model.save(tmp_path / "model")
    loaded, exported = gpuforest.load(tmp_path / "model"), model.to_sklearn()
    module = sklearn.ensemble if hasattr(model, "bootstrap") else sklearn.tree
    assert (type(loaded), type(exported)) == (type(model), getattr(module, type(model).__name__))
    for copy in loaded, exported, pickle.loads(pickle.dumps(model)):
        assert_array_equal(values(copy, new), values(model, new))
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_array_equal(session.run(None, {"X": new})[-1], values(model, new))


@each_model
def test_the_float_width_and_the_layout_of_x_change_nothing(model):
    X, y = table(model)
    X = np.tile(X.astype(np.float32), 3)
    expected = values(clone(model).fit(X, y), X + 0.1)
    for form in X.astype(np.float64), np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2]:
        assert_array_equal(values(clone(model).fit(form, y), X + 0.1), expected)


@pytest.mark.parametrize("kind", [ExtraTreesRegressor, ExtraTreesClassifier])
@pytest.mark.parametrize("max_depth", [3, None])
def test_a_forest_scores_and_ranks_features_as_scikit_learns_does(kind, max_depth):
    ours = kind(200, max_depth=max_depth, bootstrap=True, oob_score=True, random_state=0)
    theirs = getattr(sklearn.ensemble, kind.__name__)
    theirs = theirs(200, max_depth=max_depth, bootstrap=True, oob_score=True, random_state=0)
    X, y = table(ours, 400)
    assert ours.fit(X, y).oob_score_ == pytest.approx(theirs.fit(X, y).oob_score_, abs=0.04)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.04)
    assert type(ours[0]).__name__ == type(theirs[0]).__name__


def test_pruning_keeps_the_top_of_the_full_tree():
    X, y = table(MODELS[0])
    full = clone(MODELS[0]).fit(X, y)
    for options in {"max_leaf_nodes": 9}, {"ccp_alpha": 0.05}, {"min_impurity_decrease": 0.05}:
        pruned = clone(full).set_params(**options).fit(X, y)
        assert 1 < pruned.get_n_leaves() < 40
        assert set(pruned.tree_.threshold) <= set(full.tree_.threshold)


def test_rows_of_no_weight_do_not_widen_the_range_of_thresholds():
    X, y = table(MODELS[0])
    far = np.vstack([X, np.full((1, 4), 1e6)]), np.append(y, 0), np.append(np.ones(len(y)), 0)
    with_far, without = clone(MODELS[0]).fit(*far), clone(MODELS[0]).fit(X, y)
    assert with_far.tree_.threshold[0] == without.tree_.threshold[0]
    assert with_far.tree_.threshold.max(where=with_far.tree_.threshold < np.inf, initial=0) < 9
