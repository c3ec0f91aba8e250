"""A forest's trees grow again, and `tree_` routes encoded rows as its estimator does."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import gpuforest
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(900, 5))
y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=900)


@pytest.mark.parametrize(
    ("forest", "target"),
    [
        (RandomForestRegressor(3, max_features=2), y),
        (RandomForestClassifier(3, max_samples=0.5), y > 0),
        (ExtraTreesRegressor(3), y),
    ],
)
def test_a_member_grows_again_from_its_seed_and_its_sample(forest, target):
    forest = clone(forest).set_params(random_state=0).fit(X, target)
    for member, rows in zip(forest, forest.estimators_samples_, strict=True):
        again = clone(member).fit(X, target, np.bincount(rows, minlength=len(X)))
        assert_array_equal(again.tree_.threshold, member.tree_.threshold)
        assert_allclose(again.tree_.value, member.tree_.value)
    assert len({member.tree_.threshold.tobytes() for member in forest}) == 3


def test_a_member_grows_again_from_the_rows_that_had_weight_in_its_forest():
    frame, is_kept = pd.DataFrame(X).assign(rare=pd.Categorical(np.arange(len(X)) % 400)), y > -1
    forest = RandomForestRegressor(1, max_depth=4, random_state=0).fit(frame, y, is_kept)
    draws = np.bincount(forest.estimators_samples_[0], minlength=len(X))
    again = clone(forest[0]).fit(frame[is_kept], y[is_kept], draws[is_kept])
    assert_array_equal(again.tree_.threshold, forest[0].tree_.threshold)
    assert_array_equal(again.encode(frame), forest.encode(frame))


def test_a_member_that_grew_again_saves_and_exports(tmp_path):
    member = clone(RandomForestRegressor(2, random_state=0).fit(X, y)[1]).fit(X, y)
    member.save(tmp_path / "model")
    assert gpuforest.load(tmp_path / "model").random_state == member.random_state
    assert clone(member.to_sklearn()).fit(X, y).score(X, y) == 1
    with pytest.raises(ValueError, match="random_state"):
        RandomForestRegressor(random_state=member.random_state).fit(X, y)


@pytest.mark.parametrize(
    ("model", "target"), [(DecisionTreeRegressor(), y), (DecisionTreeClassifier(), y > 0)]
)
def test_the_methods_of_tree_are_those_of_scikit_learns(model, target):
    table = {"a": X[:, 0], "b": np.where(X[:, 1] > 0, "up", "down"), "c": X[:, 2]}
    model = clone(model).set_params(max_depth=5).fit(table, target)
    ours, theirs = pickle.loads(pickle.dumps(model.tree_)), model.to_sklearn().tree_
    matrix = np.array(model.encode(table), np.float32)
    assert_array_equal(ours.apply(matrix), theirs.apply(matrix))
    assert_array_equal(ours.apply(sparse.csr_matrix(matrix)), model.apply(table))
    assert_array_equal(ours.predict(matrix), theirs.predict(matrix))
    assert_array_equal(ours.decision_path(matrix).toarray(), theirs.decision_path(matrix).toarray())
    for normalize in False, True:
        assert_allclose(*(each.compute_feature_importances(normalize) for each in (ours, theirs)))
    with pytest.raises(ValueError, match="2 features"):
        ours.apply(matrix[:, :2])
