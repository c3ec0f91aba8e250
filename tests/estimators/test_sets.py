"""`categorical_features`: which columns it names, where levels go, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuforest import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreesClassifier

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
        ({"categorical_features": ["sort"]}, Y, "holds 'sort'"),
        ({"categorical_features": [3]}, Y, "holds 3"),
        ({"categorical_features": [True]}, Y, "mask of 1 entries"),
        ({"categorical_features": ["noise"]}, Y, "'noise' has over 255 levels"),
        ({"categorical_features": ["kind"], "max_bins": 9}, Y, "'kind'.*Raise max_bins"),
        ({"categorical_features": ["kind"]}, CODES % 3, "more than two classes"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, y, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier(**options).fit(FRAME, y)


def test_fractions_are_no_levels():
    with pytest.raises(ValueError, match=r"0\.5.*must be whole"):
        DecisionTreeRegressor(categorical_features=[0]).fit([[0.5], [1]], [1, 2])


def test_under_random_cuts_a_level_that_a_node_lacks_takes_either_side(device):
    X, weights = np.arange(200.0)[:, None], np.arange(200) < 2
    model = DecisionTreeRegressor(splitter="random", categorical_features=[0], random_state=0)
    predicted = model.set_params(device=device).fit(X, X[:, 0], weights).predict(X)
    assert predicted[:2].tolist() == [0, 1] and 0.35 < predicted[2:].mean() < 0.65
    assert np.isin(model.tree_.levels[0], X).all()


@pytest.mark.parametrize("scale", [1, -3, 2**18])
def test_onnx_takes_no_fraction_for_a_level(scale):
    from tests.io.test_onnx import assert_same

    X = np.arange(40.0)[:, None] * scale
    model = DecisionTreeRegressor(categorical_features=[0], max_depth=2).fit(
        X, Y[:40] + X[:, 0] % 7
    )
    assert_same(model, np.vstack([X, X + 0.5, X - 0.5, X + 2**32, [[np.inf], [np.nan]]]))
    with pytest.raises(ValueError, match="levels of categorical_features up to"):
        model.fit(X * 2**25, Y[:40] + X[:, 0] % 7).to_onnx()
