"""skops, which is MLflow's default format, stores a model whole and needs trust in one class."""

import copy
import datetime as dt
import decimal
import enum
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuforest
from gpuforest.estimators.base import fitted_of
from tests.io.test_saving import fitted, outputs, table

skops = pytest.importorskip("skops.io")
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

# Boosters are in test_boosters.py.
ESTIMATORS = [name for name in gpuforest.__all__ if "Tree" in name or "Forest" in name]


def by_skops(model):
    data, trusted = skops.dumps(model), [f"{type(model).__module__}.{type(model).__name__}"]
    assert skops.get_untrusted_types(data=data) == trusted
    return skops.loads(data, trusted=trusted)


def assert_is_whole(other, model, tmp_path):
    assert type(other) is type(model)
    public = {name: value for name, value in vars(model).items() if name != "_state"}
    np.testing.assert_equal({name: vars(other)[name] for name in public}, public)
    model.save(tmp_path / "model")
    other.save(tmp_path / "other")
    assert (tmp_path / "other").read_bytes() == (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_of_categories_and_dates_comes_back_whole(name, tmp_path):
    model = fitted(name)
    assert model.feature_importances_.any()  # What a model has cached is not stored.
    assert_is_whole(other := by_skops(model), model, tmp_path)
    np.testing.assert_equal(outputs(other), outputs(model))


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_features": "oob", "min_samples_split": "oob"},
        {"class_weight": {"low": 2.0, "mid": 1.0, "high": 1.0}},
        {"categorical_features": ["città"], "monotonic_cst": {"size": 1}},
    ],
    ids=["tuned", "class weights", "sets and constraints"],
)
def test_parameters_and_what_they_add_come_back(parameters, tmp_path):
    kind = "Classifier" if "class_weight" in parameters else "Regressor"
    X, y, labels, _ = table()
    model = getattr(gpuforest, "RandomForest" + kind)(8, random_state=0, **parameters)
    model.fit(X, labels if kind == "Classifier" else y)
    assert_is_whole(by_skops(model), model, tmp_path)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([dt.date(2024, 1, 1), dt.date(2024, 2, 29)]),
        np.array([decimal.Decimal(1), decimal.Decimal(2)]),
        pd.Series(pd.to_datetime(["2024-01-01", "2024-02-29"]).tz_localize("Asia/Tokyo")),
        np.array(["2024-01-01", "2024-02-29"], "M8[D]"),
        np.array([["a", "b"], ["c", "a"]], object),
    ],
    ids=["dates", "decimals", "zoned", "NumPy dates", "two outputs"],
)
def test_labels_need_no_further_trust(labels):
    X = [[0], [1]]
    model = gpuforest.DecisionTreeClassifier().fit(X, labels)
    assert repr(by_skops(model).predict(X)) == repr(model.predict(X))


def test_an_unfitted_model_and_a_tree_of_a_forest_come_back():
    assert by_skops(gpuforest.RandomForestRegressor(7)).n_estimators == 7
    tree = fitted("RandomForestClassifier")[3]
    np.testing.assert_equal(outputs(by_skops(tree)), outputs(tree))


def test_a_pipeline_needs_trust_only_in_the_model():
    X = np.arange(9.0)[:, None]
    pipeline = make_pipeline(StandardScaler(), gpuforest.DecisionTreeRegressor()).fit(X, X[:, 0])
    trusted = ["gpuforest.estimators.tree.DecisionTreeRegressor"]
    assert skops.loads(skops.dumps(pipeline), trusted).predict(X).tolist() == list(range(9))


def test_a_state_whose_trees_are_damaged_is_refused():
    state = fitted("DecisionTreeRegressor").__getstate__()
    state["_state"]["arrays"] = state["_state"]["arrays"][:-8]
    with pytest.raises(ValueError, match=r"badly packed|no room"):
        gpuforest.DecisionTreeRegressor().__setstate__(state)


class Size(enum.StrEnum):
    LARGE, SMALL = "large", "small"


def test_a_pickle_keeps_labels_of_a_class_that_a_file_would_lose():
    model = gpuforest.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    model.classes_ = np.array(list(Size), object)
    assert pickle.loads(pickle.dumps(model)).predict([[1]])[0] is Size.SMALL


def test_a_shallow_copy_shares_the_trees_but_not_the_parameters():
    model = fitted("DecisionTreeRegressor")
    other = copy.copy(model).set_params(max_depth=1)
    assert fitted_of(other) is fitted_of(model)
    assert model.max_depth is None
