"""`to_sklearn`: the copy itself, and the real tools that it is for."""

import pickle
import pickletools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

MODELS = {
    "tree": (DecisionTreeRegressor(), 0),
    "std tree": (DecisionTreeRegressor(criterion="std", min_samples_leaf=3), 0),
    "class tree": (DecisionTreeClassifier(criterion="entropy"), 3),
    "binary tree": (DecisionTreeClassifier(max_depth=5), 2),
    "forest": (RandomForestRegressor(7, n_jobs=2), 0),
    "std forest": (RandomForestRegressor(5, criterion="std", min_samples_leaf=3), 0),
    "class forest": (RandomForestClassifier(7, min_samples_leaf=3, class_weight="balanced"), 3),
    "binary forest": (RandomForestClassifier(7, min_samples_leaf=3), 2),
}


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n).astype(np.float32),
            "gap": rng.normal(size=n).astype(np.float32),
            "city": rng.choice(["Lyon", "Nice", "Paris", f"only in {seed}", None], n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, n), "D"),
            "id": 2**60 + rng.integers(0, 50, n),
        }
    )
    y = X["size"] + (X["city"] == "Nice") + (X["day"] > "2020-02-10") + rng.normal(0, 0.3, n)
    X.loc[rng.random(n) < 0.15, "size"] = np.nan
    X.loc[rng.random(n) < 0.3, "gap"] = np.nan
    return X, (y + 4 * X["gap"].isna()).to_numpy()


def fit(name):
    model, n_classes = MODELS[name]
    X, y = table(400, 0)
    if n_classes:
        y = np.array(["low", "high", "huge"])[np.digitize(y, [1, 4][: n_classes - 1])]
    return clone(model).set_params(random_state=0).fit(X, y)


def outputs(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return fit(request.param)


@pytest.fixture(scope="module")
def new():
    return table(300, 1)[0]


@pytest.mark.filterwarnings("error")
def test_the_copy_is_scikit_learns_class_and_predicts_the_same_bits(model, new):
    copy, matrix, name = model.to_sklearn(), model.encode(new), type(model).__name__
    assert type(copy) is getattr(ensemble if "Forest" in name else tree, name)
    assert outputs(copy, matrix).tobytes() == outputs(model, new).tobytes()
    assert_array_equal(copy.predict(matrix), model.predict(new))
    assert_array_equal(copy.apply(matrix), model.apply(new))
    if model.criterion != "std":
        assert_allclose(copy.feature_importances_, model.feature_importances_, atol=1e-9)


def test_the_copy_pickles_without_gpuforest_and_can_be_fitted_again(model, new):
    data, matrix = pickle.dumps(model.to_sklearn()), model.encode(new)
    assert not any("gpuforest" in str(argument) for _, argument, _ in pickletools.genops(data))
    copy = pickle.loads(data)
    assert_array_equal(outputs(copy, matrix), outputs(model, new))
    assert copy.fit(matrix, model.predict(new)).score(matrix, model.predict(new)) > 0.5


def test_missing_against_the_rest_keeps_its_infinite_threshold():
    X = np.array([[1], [2], [np.nan], [np.nan]], np.float32)
    copy = DecisionTreeRegressor().fit(X, [0, 0, 5, 5]).to_sklearn()
    assert copy.tree_.threshold[0] == np.inf
    assert copy.predict([[np.nan], [3e38], [-3e38]]).tolist() == [5, 0, 0]


@pytest.mark.filterwarnings("error:.*in (cast|nextafter)")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_float32_next_to_a_threshold_stays_on_its_side(dtype):
    tiny, huge = 2.0**-149, float(np.finfo(np.float32).max)
    values = [tiny, 2 * tiny, 3 * tiny, 2.0**-126, 1, 1 + 2**-23, 1 + 2**-22, 0.1, 3e38, huge]
    if dtype is np.float64:
        values += [5e-324, 1e-50, 1 + 1e-12, 1e39, 1e300, np.inf]
    x = np.array([0, *values, *np.negative(values)], dtype)
    model = DecisionTreeRegressor().fit(x[:, None], np.arange(len(x)))
    copy = model.to_sklearn()
    with np.errstate(over="ignore", under="ignore"):
        near = np.append(x, model.tree_.threshold).astype(np.float32)
        around = np.concatenate([near, np.nextafter(near, -np.inf), np.nextafter(near, np.inf)])
    assert_array_equal(copy.tree_.threshold, copy.tree_.threshold.astype(np.float32))
    for value in around[np.isfinite(around)]:  # One by one: scikit-learn's check adds them up.
        assert copy.predict([[value]]) == model.predict(np.array([[value]]))


@pytest.mark.parametrize("dtype", ["int64", "datetime64[ns]"])
def test_a_column_that_float32_would_merge_is_refused_by_name(dtype):
    merged = np.array([0, 1, 2**40, 2**40 + 1]).astype(dtype)
    model = DecisionTreeRegressor().fit(pd.DataFrame({"stamp": merged}), range(4))
    with pytest.raises(ValueError, match=r"'stamp' has distinct values .* float32"):
        model.to_sklearn()
    apart = pd.DataFrame({"stamp": np.array([0, 1, 2**40 + 1, 2**41 + 1]).astype(dtype)})
    model = DecisionTreeRegressor().fit(apart, range(4))
    assert model.to_sklearn().predict(model.encode(apart)).tolist() == [0, 1, 2, 3]


def test_std_becomes_squared_error_with_variances():
    X, y = table(400, 0)
    copy = DecisionTreeRegressor(criterion="std", max_depth=2).fit(X, y).to_sklearn()
    assert copy.criterion == "squared_error"
    assert copy.tree_.impurity[0] == pytest.approx(y.var())


def test_out_of_bag_results_are_copied_and_a_scorer_is_not():
    X, y = table(100, 0)
    model = RandomForestRegressor(30, oob_score=lambda a, b: 0.25, random_state=0).fit(X, y)
    copy = pickle.loads(pickle.dumps(model.set_params(n_estimators=99).to_sklearn()))
    assert (copy.oob_score_, copy.n_estimators, len(copy)) == (0.25, 30, 30)
    assert_array_equal(copy.oob_prediction_, model.oob_prediction_)


def test_a_tree_of_one_leaf_and_a_tree_of_a_forest_convert(new):
    stump = DecisionTreeClassifier().fit([[0], [1]], ["same", "same"]).to_sklearn()
    assert stump.predict([[7]]).tolist() == ["same"]
    view = fit("class forest").estimators_[2]
    assert_array_equal(view.to_sklearn().predict(view.encode(new)), view.predict(new))


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        RandomForestRegressor().to_sklearn()


@pytest.mark.parametrize("name", ["forest", "class tree"])
def test_scikit_learn_prints_and_draws_the_copy(name):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    pytest.importorskip("matplotlib.backends.backend_agg").FigureCanvasAgg(figure)
    model = fit(name)
    copy, names = model.to_sklearn(), list(model.feature_names_in_)
    first = getattr(copy, "estimators_", [copy])[0]
    assert tree.export_text(first, feature_names=names).startswith("|--- gap <= inf")
    boxes = tree.plot_tree(first, feature_names=names, max_depth=1, ax=figure.subplots())
    assert boxes[0].get_text().startswith("gap <= inf")


def test_shap_values_add_up_to_our_predictions(model, new):
    explainer = pytest.importorskip("shap").TreeExplainer(model.to_sklearn())
    values = explainer.shap_values(model.encode(new))
    assert_allclose(explainer.expected_value + values.sum(axis=1), outputs(model, new), atol=1e-9)


@pytest.mark.parametrize("name", [name for name in MODELS if "forest" in name])
def test_treelite_predicts_as_we_do(name, new):
    treelite, model = pytest.importorskip("treelite"), fit(name)
    imported = treelite.sklearn.import_model(model.to_sklearn())
    predicted = treelite.gtil.predict(imported, model.encode(new))
    assert_allclose(predicted.squeeze(), outputs(model, new), atol=1e-12)


@pytest.fixture
def skl2onnx():
    return pytest.importorskip("skl2onnx", exc_type=ImportError)  # 1.20 needs scikit-learn 1.9.


def run_onnx(converted, matrix):
    session = pytest.importorskip("onnxruntime").InferenceSession(converted.SerializeToString())
    return session.run(None, {"X": matrix.astype(np.float32)})


def test_the_documented_route_to_onnx_predicts_as_we_do(model, new, skl2onnx):
    page = (Path(__file__).parents[1] / "docs" / "export.md").read_text(encoding="utf-8")
    (block,) = (
        code
        for code in re.findall(r"```python notest\n(.*?)```", page, re.S)
        if "def to_onnx" in code
    )
    exec(block, names := {"np": np})
    results = run_onnx(names["to_onnx"](model.to_sklearn()), model.encode(new))
    assert_allclose(results[-1].squeeze(), outputs(model, new), atol=1e-5)
    if is_classifier(model):
        is_clear = np.diff(np.sort(outputs(model, new)))[:, -1] > 1e-5
        assert_array_equal(results[0][is_clear], model.predict(new)[is_clear])


def test_skl2onnx_alone_is_right_for_complete_rows(new, skl2onnx):
    model = fit("forest")
    matrix = model.encode(new).astype(np.float32)
    complete = matrix[~np.isnan(matrix).any(axis=1)]
    converted = skl2onnx.to_onnx(model.to_sklearn(), complete[:1])
    assert len(complete) > 50
    assert_allclose(run_onnx(converted, complete)[0].ravel(), model.predict(complete), atol=1e-5)
