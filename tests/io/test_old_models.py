"""Models that earlier code wrote open whole, and give the results that they gave then."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import gpuforest
from tests.io.test_saving import DATA, by_file, by_pickle, fitted, outputs, table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

KINDS = {
    "DecisionTreeRegressor": {"criterion": "std", "max_depth": 4},
    "DecisionTreeClassifier": {"criterion": "entropy", "class_weight": {"low": 2.0}},
    "RandomForestRegressor": {"n_estimators": 4, "max_depth": 4, "max_samples": 100},
    "RandomForestClassifier": {"n_estimators": 4, "max_depth": 4, "max_samples": 100},
}
ATTRIBUTES = (
    *("n_features_in_", "feature_names_in_", "n_outputs_", "max_features_", "device_"),
    *("classes_", "n_classes_", "estimators_samples_"),
    *("oob_score_", "oob_prediction_", "oob_decision_function_"),
)


def results(model):
    """As plain lists, so that they are stored without any class."""
    found = outputs(model) | {
        name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)
    }
    found["nodes"] = model.apply(table(30)[0])
    found["importances"] = model.feature_importances_.round(12)
    return model.get_params() | {name: np.asarray(x).tolist() for name, x in found.items()}


def from_format_1(name):
    """The commit eaf207a pickled `fitted(name, **KINDS[name])` together with its `results`."""
    return pickle.loads((DATA / f"format1_{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", KINDS)
def test_a_pickle_of_format_1_is_the_whole_model(name, tmp_path):
    model, expected = from_format_1(name)
    assert type(model) is getattr(gpuforest, name)
    assert vars(model).keys() == vars(fitted(name, **KINDS[name])).keys()
    for each in model, by_file(model, tmp_path / "model"), by_pickle(model, None):
        np.testing.assert_equal(results(each), expected)
        assert all(tree.has_midpoints for tree in each._fitted.forest.trees)


def test_a_warm_start_goes_on_from_a_pickle_of_format_1():
    model, expected = from_format_1("RandomForestRegressor")
    frame, y, _, weights = table()
    before = model.predict_trees(frame)
    model.set_params(warm_start=True, n_estimators=6).fit(frame, y, weights)
    assert np.array_equal(model.predict_trees(frame)[:4], before)
    assert np.array_equal(model.estimators_samples_[:4], expected["estimators_samples_"])
    assert model.predict_quantiles(frame, 0.5).shape == (len(frame), 1)


def test_a_pickle_of_format_2_keeps_its_categories_of_intervals_and_dates():
    """The commit 94697a3 pickled a forest together with its predictions for this frame."""
    model, expected = pickle.loads((DATA / "format2_categories.pickle").read_bytes())
    rows = np.arange(60)
    days = pd.to_datetime("2020-01-01") + pd.to_timedelta(rows % 4, "D")
    bands = pd.cut(rows % 9, [-1, 2, 5, 9])
    frame = pd.DataFrame({"band": bands, "day": pd.Categorical(days), "x": rows / 7})
    assert model.predict(frame).tolist() == expected


def test_a_pickle_of_format_1_opens_in_a_process_that_has_imported_nothing():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))[0].get_n_leaves())"
    command = [sys.executable, "-c", code, DATA / "format1_DecisionTreeRegressor.pickle"]
    n_leaves = from_format_1("DecisionTreeRegressor")[0].get_n_leaves()
    assert int(subprocess.check_output(command, cwd=DATA.parents[1])) == n_leaves


@pytest.mark.parametrize("name", KINDS)
def test_a_file_of_format_2_is_the_whole_model_and_is_written_alike(name, tmp_path):
    """The files are those of `fitted(name, **KINDS[name])`. They are never to be written anew."""
    source, expected = DATA / f"format2_{name}.gpuforest", (DATA / "format2.json").read_text()
    model = gpuforest.load(source)
    assert type(model) is getattr(gpuforest, name)
    np.testing.assert_equal(results(model), json.loads(expected)[name])
    model.save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("name", ["ExtraTreesRegressor", "RandomForestClassifier"])
def test_a_file_with_constraints_is_the_whole_model_and_is_written_alike(name, tmp_path):
    source = DATA / f"format2_monotonic_{name}.gpuforest"
    model, expected = gpuforest.load(source), (DATA / "format2_monotonic.json").read_text()
    found = {"values": model[1].tree_.value, "impurities": model[1].tree_.impurity}
    found["trees"] = model.predict_trees([[-1, 0, 1], [1, np.nan, 0]])
    for key, stored in json.loads(expected)[name].items():
        np.testing.assert_allclose(found[key], stored, rtol=0 if key == "trees" else 1e-12)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == source.read_bytes()
