"""`to_sklearn`: the copy itself, and the real tools that it is for."""

import pickle
import pickletools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import gpuforest
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.backends.cpu.predict import leaf_sums
from gpuforest.estimators.base import adopt
from gpuforest.model import paths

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
def test_every_value_next_to_a_threshold_stays_on_its_side(dtype):
    tiny, huge = 2.0**-149, float(np.finfo(np.float32).max)
    values = [tiny, 2 * tiny, 3 * tiny, 2.0**-126, 1, 1 + 2**-23, 1 + 2**-22, 0.1, 3e38, huge]
    if dtype is np.float64:
        values = [*np.multiply(values, 1 + 1e-12), 1e300]
    x = np.array([0, *values, *np.negative(values)], dtype)
    model = DecisionTreeRegressor().fit(x[:, None], np.arange(len(x)))
    copy = model.to_sklearn()
    with np.errstate(over="ignore", under="ignore"):
        near = np.append(x, model.tree_.threshold).astype(np.float32)
        around = np.concatenate([near, np.nextafter(near, -np.inf), np.nextafter(near, np.inf)])
        around = np.concatenate([around, model.tree_.threshold])
        around = around[np.isfinite(around.astype(np.float32))]
    assert_array_equal(copy.tree_.threshold, model.tree_.threshold)
    for value in around:  # One by one: scikit-learn's check adds them up.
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


def decimals(n, seed):
    """Float64 columns on decimal grids, so that new rows often lie on a midpoint."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({f"x{d}": rng.normal(0, 10.0 ** (2 - d), n).round(d) for d in range(4)})
    y = (X / X.std()).sum(axis=1) + rng.normal(size=n)
    return X.mask(rng.random(X.shape) < 0.05), y.to_numpy()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_no_new_row_of_float64_decimals_differs_in_any_export(kind):
    treelite, runtime = pytest.importorskip("treelite"), pytest.importorskip("onnxruntime")
    (X, y), rows = decimals(3000, 0), decimals(3000, 1)[0]
    model = kind(10, random_state=0).fit(X, y.round())
    copy, matrix, expected = model.to_sklearn(), model.encode(rows), outputs(model, rows)
    assert matrix.dtype == np.float64
    assert_array_equal(outputs(copy, matrix), expected)
    imported = treelite.sklearn.import_model(copy)
    for given in (matrix, matrix.astype(np.float32)):
        assert_allclose(treelite.gtil.predict(imported, given).squeeze(), expected, atol=1e-12)
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    assert_array_equal(session.run(None, {"X": matrix})[-1], expected)


def judged_by_its_trees(model):
    """As if the fit had noted nothing about the columns."""
    schema = model._fitted.schema
    columns = tuple(column._replace(float32_merges=False) for column in schema.columns)
    return adopt(model, replace(model._fitted, schema=replace(schema, columns=columns)))


def float32_collisions(name, n, rng):
    """A column whose values merge in float32, and a target that follows it."""
    u = rng.uniform(size=n)
    if name == "latitudes":
        return (48.85 + u / 100).round(7), u
    if name == "seconds":
        return np.where(u == u.min(), np.nan, 1.7e9 + u.argsort().argsort()), u
    if name == "one step in seconds":
        return 1.7e9 + u.argsort().argsort(), 9.0 * (u > 0.6)
    if name == "sums":
        level = (u * 20).astype(int)
        return np.where(level == 4, 0.1 + 0.2, level / 10), level * 1.0
    if name == "a cluster":
        return np.where(u < 0.5, np.pi + u * 1e-9, u * 9), u
    return u * {"tiny": 1e-60, "huge": 1e60}[name], u


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    "name", ["latitudes", "seconds", "one step in seconds", "sums", "a cluster", "tiny", "huge"]
)
@pytest.mark.parametrize("model", [DecisionTreeRegressor(), RandomForestRegressor(5)], ids=str)
def test_a_float_column_that_float32_would_merge_is_refused(model, name, as_frame):
    rng = np.random.default_rng(0)
    x, y = float32_collisions(name, 4000, rng)
    X = np.column_stack([rng.normal(size=len(x)).round(2), x])
    X = pd.DataFrame(X, columns=["noise", "place"]) if as_frame else X
    model = pickle.loads(pickle.dumps(clone(model).set_params(random_state=0).fit(X, y)))
    with pytest.raises(ValueError, match=r"Column ('place'|1) has .* float32.*to_onnx"):
        judged_by_its_trees(model).to_sklearn()


def test_many_clean_small_splits_do_not_hide_a_float32_collisions_column():
    rng = np.random.default_rng(0)
    X = np.c_[(48.8 + rng.uniform(0, 0.1, 20_000)).round(7), rng.normal(size=(20_000, 5))]
    model = RandomForestRegressor(3, random_state=0).fit(X, 20 * X[:, 0] + X[:, 1:].sum(axis=1))
    with pytest.raises(ValueError, match="Column 0 has distinct values near 48"):
        judged_by_its_trees(model).to_sklearn()


def test_one_chance_pair_of_close_continuous_values_is_no_reason_to_refuse():
    x = np.sort(np.random.default_rng(0).uniform(1, 2, 240))
    x[120] = x[119] + 1e-12
    model = DecisionTreeRegressor().fit(x[:, None], np.arange(240) // 10)
    assert np.sum(model.to_sklearn().predict(x[:, None]) != model.predict(x[:, None])) == 1


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_a_model_of_format_1_exports_rightly_on_float32_and_says_so(name, tmp_path):
    model = gpuforest.load(Path(__file__).parents[1] / "data" / f"format1_{name}.gpuforest")
    model.save(tmp_path / "again")
    splits = [each.tree_.threshold[each.tree_.feature == 0] for each in model]
    near = np.concatenate(splits).astype(np.float32)
    near = np.concatenate([near, np.nextafter(near, -99), np.nextafter(near, 99)])
    matrix = np.random.default_rng(0).integers(0, 60, (len(near), 4)).astype(np.float32)
    matrix[:, 0] = np.where(np.isfinite(near), near, np.nan)
    matrix[:, 1] %= 3
    for each in (model, gpuforest.load(tmp_path / "again"), pickle.loads(pickle.dumps(model[1]))):
        with pytest.warns(UserWarning, match="format 1.*exact on float32"):
            copy = each.to_sklearn()
        leaves = leaf_sums.apply(each._fitted.forest, matrix, 1)
        expected = paths.leaf_nodes(each._fitted.forest, leaves)
        assert_array_equal(copy.apply(matrix).reshape(expected.shape), expected)
