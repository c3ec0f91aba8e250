"""A y of several columns: scikit-learn's shapes and meanings, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree

import gpuforest
from gpuforest import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

rng = np.random.default_rng(0)
X = rng.integers(0, 50, (200, 4)).astype(np.float32)
VALUES = X[:, :3] * [1, 2, -1] + rng.normal(0, 9, (200, 3))
TAGS = (VALUES.mean(axis=0) < VALUES).astype(int)
CLASSES = np.column_stack([TAGS[:, 0], TAGS[:, 1] + 2 * TAGS[:, 2]])


def shape(value):
    return [each.shape for each in value] if isinstance(value, list) else value.shape


@pytest.mark.parametrize(
    ("name", "y", "options"),
    [
        ("DecisionTreeRegressor", VALUES, {}),
        ("DecisionTreeClassifier", CLASSES, {}),
        ("DecisionTreeClassifier", CLASSES, {"criterion": "entropy", "class_weight": "balanced"}),
        (
            "DecisionTreeClassifier",
            TAGS,
            {"class_weight": [{0: 1, 1: 3}, {0: 2, 1: 1}, {0: 1, 1: 1}]},
        ),
    ],
)
def test_a_tree_is_scikit_learns(name, y, options):
    weights = np.random.default_rng(1).uniform(1, 2, len(y))
    ours, theirs = (
        getattr(package, name)(max_depth=2, **options).fit(X, y, weights)
        for package in (gpuforest, tree)
    )
    for field in "feature", "value", "impurity", "weighted_n_node_samples", "n_classes":
        assert_allclose(getattr(ours.tree_, field), getattr(theirs.tree_, field), atol=1e-12)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    assert ours.score(X, y if y is not CLASSES else ours.predict(X)) == pytest.approx(
        1 if y is CLASSES else theirs.score(X, y)
    )


def test_a_forest_has_scikit_learns_shapes():
    ours, theirs = (
        package.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, TAGS)
        for package in (gpuforest, ensemble)
    )
    for method in "predict", "predict_proba", "predict_log_proba":
        with np.errstate(divide="ignore"):
            assert shape(getattr(ours, method)(X)) == shape(getattr(theirs, method)(X))
    for name in "classes_", "oob_decision_function_":
        assert shape(getattr(ours, name)) == shape(getattr(theirs, name))
    assert (ours.n_outputs_, ours.n_classes_) == (theirs.n_outputs_, theirs.n_classes_)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.1)


def test_each_column_of_a_frame_keeps_its_own_labels():
    y = pd.DataFrame({"word": np.array(["no", "yes"])[TAGS[:, 0]], "number": 10 * CLASSES[:, 1]})
    model = DecisionTreeClassifier().fit(X, y)
    assert model.predict(X).tolist() == y.to_numpy().tolist()
    assert model.score(X, y) == 1


def test_an_output_far_from_zero_or_constant_changes_no_split():
    shifted = np.column_stack([VALUES + np.array([0, 2.0**30, 0]), np.full(len(X), 7e20)])
    plain, other = (
        DecisionTreeRegressor(max_depth=4, random_state=0).fit(X, y) for y in (VALUES, shifted)
    )
    assert_array_equal(other.apply(X), plain.apply(X))
    assert (other.predict(X)[:, 3] == 7e20).all()


def test_each_tree_of_a_balanced_forest_weighs_rows_by_all_outputs():
    model = RandomForestClassifier(2, class_weight="balanced_subsample", random_state=0)
    for member, rows in zip(model.fit(X, CLASSES), model.estimators_samples_, strict=True):
        counts = [np.bincount(own)[own] * len(np.unique(own)) for own in CLASSES[rows].T]
        expected = np.prod(len(rows) / np.array(counts), axis=0).sum()
        assert member.tree_.weighted_n_node_samples[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (DecisionTreeRegressor(criterion="std"), VALUES, "'std' with a y of several outputs"),
        (DecisionTreeRegressor(keep_targets=True), VALUES, "keep_targets=True with a y of several"),
        (DecisionTreeRegressor(categorical_features=[0]), VALUES, "categorical_features with a y"),
        (DecisionTreeRegressor(), np.where(TAGS, VALUES, [0, np.nan, 0]), "column 1 of y"),
        (DecisionTreeClassifier(class_weight={0: 1}), TAGS, "class_weight"),
        (DecisionTreeClassifier(class_weight=[{0: 1}]), TAGS, "class_weight"),
    ],
)
def test_what_cannot_work_is_refused_by_name(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_other_outputs_than_those_of_the_fit_are_refused():
    model = RandomForestClassifier(2, warm_start=True).fit(X, TAGS)
    for call in model.score, model.set_params(n_estimators=3).fit:
        with pytest.raises(ValueError, match="y has 2 output"):
            call(X, TAGS[:, :2])


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, RandomForestClassifier])
@pytest.mark.parametrize("first", [[False, True], ["a", "b"], np.array([1, 2], "M8[ns]")])
def test_labels_of_different_types_survive_scores_and_exports(kind, first):
    columns = np.take(first, TAGS[:, 0]), np.take(["no", "certainly"], TAGS[:, 1])
    y = pd.concat([pd.Series(own, name="same") for own in columns], axis=1)
    model = kind(random_state=0).fit(X, y)
    assert model.score(X, y) == 1
    assert_array_equal(model.to_sklearn().predict(X), model.predict(X))


def test_counts_that_are_tiny_beside_another_output_stop_no_split(device):
    x = np.arange(1.0, 41)
    model = DecisionTreeRegressor(criterion="poisson", device=device)
    assert model.fit(x[:, None], np.column_stack([x, x * 1e18])).get_n_leaves() == 40
