"""`categorical_features`: which columns it names, where levels go, and what is refused."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuforest
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
)

rng = np.random.default_rng(0)
LEVELS = np.array([f"level {i}" for i in range(255)])
CODES = np.concatenate([np.arange(255), rng.integers(0, 255, 745)])
FRAME = pd.DataFrame({"noise": rng.random(1000), "kind": LEVELS[CODES], "code": CODES * 7 - 50})
Y = (rng.random(255) < 0.3)[CODES]


@pytest.mark.parametrize(
    ("given", "feature"),
    [(["kind"], 1), ([2], 2), (np.array([False, False, True]), 2), ("from_dtype", 1)],
)
def test_one_split_parts_any_two_sets_of_255_levels(given, feature, device):
    model = DecisionTreeClassifier(categorical_features=given, device=device).fit(FRAME, Y)
    assert (model.get_n_leaves(), model.tree_.feature[0]) == (2, feature)
    assert_array_equal(model.predict(FRAME), Y)
    assert_array_equal(model.predict(FRAME[:1]), Y[:1])


def test_a_level_that_a_node_has_not_met_goes_with_missing_values(device):
    X, y = np.array([1, 1, 1, 3, 5, 5, 5, 7.0])[:, None], np.array([0, 0, 0, 9, 0, 0, 0, 9])
    model = DecisionTreeRegressor(categorical_features=[0], device=device).fit(X, y)
    new = np.array([3, 7, 1, np.nan, 2, 3.5, -1, 1e300, np.inf])[:, None]
    assert model.predict(new).tolist() == [9, 9, 0, 0, 0, 0, 0, 0, 0]  # The larger side.
    model.fit(np.vstack([X, [[np.nan]]]), [*y, 9])
    assert model.predict(new).tolist() == [9, 9, 0, 9, 9, 9, 9, 9, 9]
    assert {node: own.tolist() for node, own in model.tree_.levels.items()} == {0: [1, 5]}


def test_random_sets_serve_many_classes():
    model = ExtraTreesClassifier(3, categorical_features=["kind"], random_state=0)
    assert model.fit(FRAME[["kind"]], CODES % 5).score(FRAME[["kind"]], CODES % 5) == 1
    assert len(model[0].tree_.levels) == model[0].get_n_leaves() - 1


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"categorical_features": ["sort"]}, Y, "value 'sort'"),
        ({"categorical_features": [3]}, Y, "holds 3"),
        ({"categorical_features": [True]}, Y, "mask .* has 1 entries"),
        ({"categorical_features": ["noise"]}, Y, "'noise' holds .* must be whole"),
        ({"categorical_features": ["kind"]}, CODES % 3, "more than two classes"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, y, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier(**options).fit(FRAME, y)


LOOKALIKES = {
    "numbers": (["10", "20", "30", "40"], "10A"),
    "seasons": (["2009-10", "2010-11", "2011-12", "2008-09"], "2012-13"),
    "versions": (["1.2", "1.3", "2.5", "3"], "1.2.1"),
    "a stray among numbers": (["1", "2", "3", "n/a"], "4"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("given", [["x"], [1], [False, True]], ids=["name", "index", "mask"])
@pytest.mark.parametrize("name", LOOKALIKES)
def test_text_in_a_listed_column_is_categories_whatever_it_looks_like(name, given):
    levels, unseen = LOOKALIKES[name]
    X, y = {"number": ["7"] * 5, "x": [*levels, None]}, [0, 9, 0, 9, 5]
    model = DecisionTreeRegressor(categorical_features=given).fit(X, y)
    assert model.predict(X).tolist() == y
    assert model.predict({"number": ["7"], "x": [unseen]}).tolist() == [5]
    assert model.encode(X)[0, 0] == 7  # Other text is judged as ever.


def test_a_listed_column_that_a_warm_start_first_fills_is_categories():
    model = ExtraTreesRegressor(1, categorical_features=["x"], warm_start=True, random_state=0)
    model.fit({"x": [None, None]}, [0, 9]).set_params(n_estimators=2).fit(
        {"x": ["1.2", "3"]}, [0, 9]
    )
    assert_array_equal(model.encode({"x": ["3", "3A"]}), [[1], [np.nan]])


def test_absolute_error_takes_only_random_sets():
    """The outlier puts the first category's mean last, so no split of that order is the best."""
    X, y = np.repeat([0, 1, 2, 3], 9)[:, None], np.repeat([0.0, 0, 10, 10], 9)
    y[0] = 1000
    model = DecisionTreeRegressor(criterion="absolute_error", categorical_features=[0])
    with pytest.raises(
        ValueError, match=r"absolute_error.* with categorical_features.*extra trees"
    ):
        model.fit(X, y)
    model.set_params(splitter="random", random_state=0).fit(X, y)
    assert model.predict(X[::9]).tolist() == [0, 0, 10, 10]


def test_a_saved_model_of_absolute_error_on_sets_still_opens():
    """The commit 94697a3 fitted it to the four rows below."""
    model = gpuforest.load(Path(__file__).parents[1] / "data" / "format2_sets_of_medians.gpuforest")
    assert (model.criterion, model.categorical_features) == ("absolute_error", [0])
    for each in model, pickle.loads(pickle.dumps(model)):
        assert each.predict([[0], [1], [2], [3]]).tolist() == [0, 7, 0, 10]


def test_fractions_are_no_levels():
    with pytest.raises(ValueError, match=r"0\.5.*must be whole"):
        DecisionTreeRegressor(categorical_features=[0]).fit([[0.5], [1]], [1, 2])


def test_under_random_splits_a_level_that_a_node_lacks_takes_either_side(device):
    X = np.arange(200.0)[:, None]
    model = ExtraTreesRegressor(
        60, bootstrap=True, max_samples=2, categorical_features=[0], random_state=0, device=device
    ).fit(X, X[:, 0])
    low, high = np.sort(model.estimators_samples_).T
    predicted, trees = model.predict_trees(X).T, np.flatnonzero(low < high)
    assert_array_equal(predicted[[low, high], np.arange(60)], [low, high])
    goes_high = (predicted == high)[:, trees]
    assert 0.4 < goes_high.mean() < 0.6
    # Each category goes either way, and most trees send many each way.
    assert np.abs(goes_high.mean(axis=1) - 0.5).max() < 0.3
    assert np.median(np.abs(goes_high.mean(axis=0) - 0.5)) < 0.3
    assert np.isin(model[0].tree_.levels[0], X).all()


@pytest.mark.parametrize("scale", [1, -3, 2**18])
def test_onnx_takes_no_fraction_for_a_category(scale):
    from tests.io.test_onnx import assert_same

    X = np.arange(40.0)[:, None] * scale
    model = DecisionTreeRegressor(categorical_features=[0], max_depth=2).fit(
        X, Y[:40] + X[:, 0] % 7
    )
    assert_same(model, np.vstack([X, X + 0.5, X - 0.5, X + 2**32, [[np.inf], [np.nan]]]))
    with pytest.raises(ValueError, match="values of categorical_features up to"):
        model.fit(X * 2**25, Y[:40] + X[:, 0] % 7).to_onnx()
