"""`monotonic_cst`: predictions are monotonic exactly, wherever the model is taken."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

import gpuforest
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.estimators.base import fitted_of
from gpuforest.io import state
from gpuforest.model import monotonic
from gpuforest.model.nodes import NodeTable
from gpuforest.tables import sparse as sparse_tables

SIGNS, NAMES = [1, -1, 0], ["age", "bonus", "zone"]
LINE = [[1], [2], [3]]
MODELS = [
    DecisionTreeRegressor(),
    DecisionTreeClassifier(criterion="entropy"),
    RandomForestRegressor(5),
    RandomForestClassifier(5),
    ExtraTreesRegressor(5),
    ExtraTreesClassifier(5),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def table(model, n_rows=700):
    """The target follows the signs on the whole, but waves."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (n_rows, 3))
    y = X @ SIGNS + np.sin(4 * X).sum(axis=1) + X[:, 0] * X[:, 2] + rng.normal(0, 0.5, n_rows)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y > 0 if is_classifier(model) else y


def fitted(model, **options):
    model = clone(model).set_params(**{"monotonic_cst": SIGNS, "random_state": 0} | options)
    return model.fit(*table(model))


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("criterion", ["absolute_error", "squared_error", "poisson", "entropy"])
def test_constraints_hold_beside_sets_and_medians(criterion, splitter, device, tmp_path):
    kind = DecisionTreeClassifier if criterion == "entropy" else DecisionTreeRegressor
    model = kind(criterion=criterion, splitter=splitter, max_depth=6)
    X, y = table(model, 400)
    X[:, 2], y = X[:, 2].round(), np.exp(y / 2) if criterion == "poisson" else y
    sets = None if (criterion, splitter) == ("absolute_error", "best") else [2]  # That is refused.
    model.set_params(monotonic_cst=SIGNS, categorical_features=sets, random_state=0)
    expected = clone(model).set_params(device="cpu").fit(X, y)
    model.set_params(device=device).fit(X, y).save(tmp_path / "model")
    assert_array_equal(values(gpuforest.load(tmp_path / "model"))(X), values(expected)(X))
    assert is_monotonic(values(expected)) and expected.score(X, y) > 0.1
    if criterion != "absolute_error":  # The rows' own means are in order too, before clipping.
        nodes, (tree,) = expected.tree_, fitted_of(expected).forest.trees
        own = tree.observed.node_values(NodeTable(tree.internal_nodes), nodes.max_n_classes)[:, -1]
        steps = (own[nodes.children_right] - own[nodes.children_left])[nodes.feature >= 0]
        parts_values = (
            tree.internal_nodes["threshold"] < np.inf
        )  # The others split off missing ones.
        assert (steps * np.take(SIGNS, tree.features) >= -1e-12)[parts_values].all()


def values(model):
    return model.predict_proba if is_classifier(model) else model.predict


def is_monotonic(predict):
    """Along each constrained feature, from rows that also have missing values."""
    rows, line = table(MODELS[0], 60)[0], np.linspace(-2.1, 2.1, 200)
    for feature, sign in enumerate(SIGNS[:2]):
        grid = rows.repeat(len(line), axis=0)
        grid[:, feature] = np.tile(line, len(rows))
        steps = sign * np.diff(predict(grid).reshape(len(rows), len(line), -1), axis=1)
        steps[..., :-1] *= -1  # The share of the first class.
        if steps.min() < 0 or steps.max() == 0:
            return False
    return True


@each_model
@pytest.mark.parametrize(
    "options",
    [{}, {"max_leaf_nodes": 40}, {"ccp_alpha": 0.002}, {"min_impurity_decrease": 0.002}],
    ids=str,
)
def test_predictions_are_monotonic_also_after_pruning(model, options):
    assert is_monotonic(values(fitted(model, **options)))


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize(
    "options",
    [{}, {"criterion": "absolute_error"}, {"categorical_features": [2]}],
    ids=["histogram", "medians", "beside a set"],
)
@pytest.mark.parametrize(("n_rows", "max_features"), [(200, 1), (900, None)])
def test_missing_values_that_defy_the_order_give_one_monotonic_tree_on_every_device(
    n_rows, max_features, options, splitter, cuda
):
    model = DecisionTreeRegressor(
        splitter=splitter, max_features=max_features, max_depth=8, **options
    )
    X, y = table(model, n_rows)
    X[:, 2], X[::5, 0], X[::7, 1] = X[:, 2].round(), np.nan, np.nan
    y += np.isnan(X) @ [-1, 2, 0] * np.nan_to_num(X[:, 2] + 1)
    model.set_params(monotonic_cst=SIGNS, random_state=2)
    on_cpu, on_gpu = (clone(model).set_params(device=own).fit(X, y) for own in ("cpu", cuda))
    for name in "feature", "threshold", "missing_go_to_left", "value":
        assert_array_equal(getattr(on_gpu.tree_, name), getattr(on_cpu.tree_, name))
    assert (on_cpu.tree_.threshold[np.isin(on_cpu.tree_.feature, [0, 1])] == np.inf).any()
    assert is_monotonic(on_cpu.predict)


SEARCHES = {
    "histogram": {},
    "medians": {"criterion": "absolute_error"},
    "beside a set": {"categorical_features": [1]},
}
each_search = pytest.mark.parametrize("search", SEARCHES)
each_size = pytest.mark.parametrize("repeats", [1, 300], ids=["small nodes", "large nodes"])


def line_and_gap(values, sign, repeats):
    """y follows the first column as `sign` says, and goes against it where that is missing."""
    x = np.tile([*values, np.nan], repeats)
    return np.column_stack([x, np.zeros(len(x))]), sign * np.nan_to_num(x, nan=-20)


@each_search
@each_size
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("splitter", "values"), [("best", range(10)), ("random", [3])])
def test_missing_values_are_in_no_order_with_present_ones(
    splitter, values, sign, repeats, search, device
):
    X, y = line_and_gap(values, sign, repeats)
    model = DecisionTreeRegressor(splitter=splitter, monotonic_cst=[sign, 0], **SEARCHES[search])
    assert_array_equal(model.set_params(device=device, random_state=0).fit(X, y).predict(X), y)


@pytest.mark.slow
@each_search
@each_size
@pytest.mark.parametrize(
    ("splitter", "values"), [("best", range(10)), ("random", range(-3, 7)), ("random", [0])]
)
def test_a_sparse_table_splits_off_missing_values_as_a_dense_one_does(
    splitter, values, repeats, search, monkeypatch
):
    monkeypatch.setattr(sparse_tables, "QUICKER_DENSE", 2)
    X, y = line_and_gap(values, 1, repeats)
    model = DecisionTreeRegressor(splitter=splitter, monotonic_cst=[1, 0], **SEARCHES[search])
    expected = model.set_params(device="cpu", random_state=0).fit(X, y).predict(X)
    assert_array_equal(model.fit(sparse.csr_array(X), y).predict(X), expected)
    assert expected[-1] == -20


@each_search
@each_size
@pytest.mark.parametrize("sign", [1, -1])
def test_a_random_split_tries_missing_values_alone(sign, repeats, search, device):
    X, y = line_and_gap(range(10), sign, repeats)
    model = ExtraTreesRegressor(4, monotonic_cst=[sign, 0], random_state=0, **SEARCHES[search])
    predicted = sign * model.set_params(device=device).fit(X, y).predict(X[:11])
    assert predicted[-1] == -20 and predicted[0] >= 0 and predicted[9] > predicted[0]
    assert (np.diff(predicted[:10]) >= 0).all()


@pytest.mark.parametrize("gap", [0, 9])
def test_a_random_split_tries_missing_values_on_both_sides(gap, device):
    X, y = [[0], [0], [1], [1], [np.nan]], [0, 0, 9, 9, gap]
    model = ExtraTreesRegressor(8, monotonic_cst=[1], max_depth=1, random_state=0, device=device)
    assert model.fit(X, y).predict(X).tolist() == y


def test_a_classifier_gives_missing_values_their_own_class(device):
    X, y = [[0], [1], [2], [np.nan], [np.nan], [np.nan]], [1, 1, 1, 0, 0, 0]
    model = DecisionTreeClassifier(monotonic_cst=[1], device=device).fit(X, y)
    assert model.predict_proba(X)[:, 1].tolist() == y


def bounded_gap():
    """The root bounds the side of missing values at 50 or so, though some of them have 90."""
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 10 + [[np.nan, 0]] * 5 + [[np.nan, 1]])
    return X, np.array([0, 0, 100, 100] * 10 + [10] * 5 + [90.0])


def test_missing_values_are_free_of_the_bounds_that_their_own_feature_set(device):
    X, y = bounded_gap()
    model = DecisionTreeRegressor(monotonic_cst=[1, 0], device=device).fit(X, y)
    assert model.tree_.feature[0] == 0 and model.tree_.threshold[0] < 1
    assert_array_equal(model.predict(X), y)


def test_missing_values_keep_the_bounds_that_other_features_set():
    """Where the first column is missing, y falls with the second, which it may not."""
    X = np.array([[0, 0], [0, 1]] * 20 + [[np.nan, 0], [np.nan, 1]])
    y = np.array([0, 100] * 20 + [80, 20.0])
    predicted = DecisionTreeRegressor(monotonic_cst=[1, 1]).fit(X, y).predict(X[-4:])
    assert_allclose(predicted, [0, 100, 50, 50])


def test_a_tree_whose_missing_values_were_bounded_keeps_the_values_of_its_nodes(monkeypatch):
    """So were the trees in the files of release 0.2.0."""
    clip = monotonic._clipped_values
    with monkeypatch.context() as patch:
        patch.setattr(monotonic, "_clipped_values", lambda *given: clip(*given[:3], False))
        old = fitted(MODELS[0])
        expected = old.tree_.value.copy()
    is_internal_node = old.tree_.feature >= 0
    assert (fitted(MODELS[0]).tree_.value != expected)[is_internal_node].any()
    assert_array_equal(pickle.loads(pickle.dumps(old)).tree_.value, expected)


def test_an_unconstrained_forest_is_not_monotonic_and_zeros_constrain_nothing():
    free, zeros = (fitted(MODELS[2], monotonic_cst=cst) for cst in (None, np.zeros(3)))
    assert not is_monotonic(free.predict)
    assert_array_equal(free.predict(table(free)[0]), zeros.predict(table(free)[0]))


@pytest.mark.parametrize("factor", [1e-300, 1e90])
def test_predictions_are_monotonic_under_weights_at_any_scale_of_y(factor):
    X, y = table(MODELS[0])
    weights = np.random.default_rng(1).lognormal(0, 3, len(y))
    model = DecisionTreeRegressor(monotonic_cst=SIGNS).fit(X, (y + 1e6) * factor, weights)
    assert is_monotonic(model.predict)


def test_a_gpu_predicts_from_the_clipped_leaves_straight_after_its_fit(cuda):
    on_gpu, on_cpu = (
        fitted(MODELS[3], device=device, n_estimators=2, max_depth=7) for device in (cuda, "cpu")
    )
    X = table(on_cpu)[0]
    assert on_cpu[0].tree_.value.tobytes() == on_gpu[0].tree_.value.tobytes()
    assert_array_equal(on_gpu.predict_proba(X), on_cpu.predict_proba(X))


@each_model
def test_files_pickles_and_exports_are_monotonic_and_whole(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = fitted(model, monotonic_cst=np.array(SIGNS, float))
    model.save(tmp_path / "model")
    loaded, X = gpuforest.load(tmp_path / "model"), table(model)[0]
    assert loaded.monotonic_cst == SIGNS
    for copy in loaded, pickle.loads(pickle.dumps(model)), model.to_sklearn():
        assert_array_equal(values(copy)(X), values(model)(X))
        assert_allclose(copy.feature_importances_, model.feature_importances_)
        ours, its = (getattr(each, "estimators_", [each])[0].tree_ for each in (model, copy))
        assert_array_equal(its.value, ours.value)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert is_monotonic(lambda grid: session.run(None, {"X": grid})[-1])
    bias, contributions = model.predict_contributions(X)
    assert_allclose(bias + contributions.sum(axis=1), values(model)(X), atol=1e-12)


@pytest.mark.parametrize(
    ("signs", "problem"), [([1, 2, 0], "sign is unknown"), ([1, -1], "monotonic signs")]
)
def test_a_file_with_bad_signs_is_damaged(signs, problem, tmp_path, monkeypatch):
    model = fitted(MODELS[2])
    monkeypatch.setattr(type(model._fitted.forest), "signs", np.array(signs, np.int8))
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"is damaged.*{problem}"):
        gpuforest.load(tmp_path / "model")


def test_only_a_constrained_model_needs_a_reader_of_constraints():
    assert state.describe(fitted(MODELS[2])._fitted)["monotonic"]
    assert "monotonic" not in state.describe(fitted(MODELS[2], monotonic_cst=None)._fitted)


@pytest.mark.parametrize("ccp_alpha", [0, 0.02])
def test_a_tree_has_the_nodes_of_scikit_learns(ccp_alpha):
    X, y = table(MODELS[0], 250)  # So that every node is searched exactly.
    X = np.nan_to_num(X).astype(np.float32)
    options = {"monotonic_cst": SIGNS, "min_samples_leaf": 6, "ccp_alpha": ccp_alpha}
    ours = DecisionTreeRegressor(**options).fit(X, y)
    theirs = sklearn.tree.DecisionTreeRegressor(**options).fit(X, y)
    for name in "feature", "n_node_samples", "value", "impurity":
        assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), atol=1e-9)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    paths = (each.cost_complexity_pruning_path(X, y).ccp_alphas for each in (ours, theirs))
    assert_allclose(*paths)
    means = pd.Series(y).groupby(ours.apply(X)).transform("mean")
    assert not np.allclose(ours.predict(X), means)  # Some leaves were clipped.


def test_out_of_bag_predictions_come_from_the_clipped_trees():
    model = fitted(MODELS[2], n_estimators=30, oob_score=True)
    each = model.predict_trees(table(model)[0])
    for own, rows in zip(each, model.estimators_samples_, strict=True):
        own[rows] = np.nan
    assert_allclose(model.oob_prediction_, np.nanmean(each, axis=0))


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_constraints_by_name_follow_the_columns(kind, tmp_path):
    X, y = table(MODELS[2])
    frame, by_name = pd.DataFrame(X, columns=NAMES), {"bonus": -1, "age": 1}
    model = RandomForestRegressor(5, monotonic_cst=kind(by_name), random_state=0).fit(frame, y)
    assert_array_equal(model.predict(frame), fitted(MODELS[2]).predict(X))
    assert model.to_sklearn().monotonic_cst == SIGNS
    model.save(tmp_path / "model")
    assert gpuforest.load(tmp_path / "model").monotonic_cst == by_name


def test_categories_are_constrained_only_in_a_declared_order():
    levels = ["low", "mid", "high"]
    model = DecisionTreeRegressor(monotonic_cst={"risk": 1})
    with pytest.raises(ValueError, match="'risk' holds categories in no declared order"):
        model.fit({"risk": levels}, [1, 4, 2])
    frame = pd.DataFrame({"risk": pd.Categorical(levels, levels, ordered=True)})
    assert model.fit(frame, [1, 4, 2]).predict(frame).tolist() == [1, 3, 3]


@pytest.mark.parametrize("bad", [[2, 0], [0.5], [None], ["1"], [[1]], 1, "up", {"a": 2}, {0: 1}])
def test_bad_signs_are_refused_before_the_data_is_read(bad):
    with pytest.raises(ValueError, match=r"monotonic_cst(\['a'\])? must be"):
        RandomForestRegressor(monotonic_cst=bad).fit(object(), object())


@pytest.mark.parametrize(
    ("model", "X", "problem"),
    [
        (DecisionTreeRegressor(monotonic_cst=[1, 0]), LINE, "shape 2 .* 1 features"),
        (DecisionTreeRegressor(monotonic_cst={"a": 1}), LINE, "no column names"),
        (DecisionTreeRegressor(monotonic_cst={"b": 1}), {"a": [1, 2, 3]}, r"names: \['b'\]"),
        (DecisionTreeClassifier(monotonic_cst=[1]), LINE, "3 classes"),
        (DecisionTreeRegressor(monotonic_cst=[1], keep_targets=True), None, "keep_targets"),
        (DecisionTreeRegressor(monotonic_cst=[1], categorical_features=[0]), LINE, "categorical"),
    ],
)
def test_what_cannot_be_constrained_is_refused_by_name(model, X, problem):
    with pytest.raises(ValueError, match=problem) as caught:
        model.fit(X, [0, 1, 2])
    assert "monotonic_cst" in str(caught.value)


def test_a_warm_start_keeps_its_constraints():
    model = fitted(MODELS[2], warm_start=True, n_estimators=2).set_params(n_estimators=5)
    X, y = table(model)
    for other in None, [1, 0, 0]:
        with pytest.raises(ValueError, match="monotonic_cst cannot change"):
            model.set_params(monotonic_cst=other).fit(X, y)
    model.set_params(monotonic_cst=SIGNS).fit(X, y)
    assert_array_equal(model.predict(X), fitted(MODELS[2]).predict(X))


def test_several_outputs_are_refused():
    with pytest.raises(ValueError, match=r"multiple outputs.*monotonic_cst"):
        DecisionTreeRegressor(monotonic_cst=[1]).fit(LINE, np.eye(3))


def test_a_poisson_tree_is_monotonic_and_has_the_nodes_of_scikit_learns():
    X, y = table(MODELS[0], 250)
    X, y = np.nan_to_num(X).astype(np.float32), np.exp(y / 3)
    options = {"monotonic_cst": SIGNS, "min_samples_leaf": 6, "criterion": "poisson"}
    ours = DecisionTreeRegressor(**options).fit(X, y)
    theirs = sklearn.tree.DecisionTreeRegressor(**options).fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert is_monotonic(ours.predict)
