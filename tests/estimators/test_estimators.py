"""What the estimators add above the back ends."""

import _thread
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import max_error
from sklearn.utils.class_weight import compute_sample_weight

from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.estimators.averaging import request_of
from gpuforest.estimators.base import adopt
from gpuforest.fit import trainer
from gpuforest.fit.job import prepare
from gpuforest.fit.pipeline import assemble

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 4))
y = X[:, 0] + X[:, 1] ** 2 + rng.normal(0, 0.3, len(X))
codes = np.digitize(y, [0, 2.5])
labels = np.array(["low", "mid", "top"])[codes]
weights = rng.uniform(0.5, 2, len(X))

forests = pytest.mark.parametrize(
    ("kind", "target"), [(RandomForestRegressor, y), (RandomForestClassifier, labels)], ids="rc"
)


def outputs(model, table=X):
    return getattr(model, "predict_proba", model.predict)(table)


def out_of_bag(model):
    return vars(model).get("oob_prediction_", vars(model).get("oob_decision_function_"))


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_estimators": 0},
        {"n_estimators": 2.0},
        {"criterion": "newton"},
        {"criterion": "gini"},
        {"max_depth": 0},
        {"max_depth": True},
        {"min_samples_split": 1},
        {"min_samples_leaf": 1.0},
        {"min_weight_fraction_leaf": 0.6},
        {"max_features": "auto"},
        {"max_features": 1.5},
        {"max_leaf_nodes": 1},
        {"min_impurity_decrease": np.nan},
        {"ccp_alpha": -1},
        {"bootstrap": "no"},
        {"max_samples": 0},
        {"max_samples": 2**31},
        {"max_samples": 0.5, "bootstrap": False},
        {"oob_score": True, "bootstrap": False},
        {"n_jobs": 0},
        {"random_state": -1},
        {"max_bins": 256},
        {"max_bins": None},
        {"device": "tpu"},
        {"monotonic_cst": np.full(4, 2)},
        {"categorical_features": 0},
    ],
    ids=str,
)
def test_a_bad_parameter_is_refused_by_name_before_the_data_is_read(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        RandomForestRegressor(**parameters).fit(object(), object())


@pytest.mark.parametrize(
    "parameters",
    [
        {"splitter": "worst"},
        {"criterion": "std"},
        {"class_weight": "balanced_subsample"},
        {"class_weight": [{"low": 2}, {"low": 2}]},
        {"class_weight": {"low": -1}},
        {"class_weight": {"lwo": 2}},
        {"class_weight": {"low": 0, "mid": 0, "top": 0}},
    ],
    ids=str,
)
def test_a_bad_parameter_of_a_classification_tree_is_refused_by_name(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        DecisionTreeClassifier(**parameters).fit(X, labels)


def test_a_y_of_three_dimensions_is_refused():
    with pytest.raises(ValueError, match=r"y should be a 1d array.*shape"):
        RandomForestRegressor().fit(X, np.ones((len(X), 2, 2)))


def test_limits_beyond_any_table_are_accepted():
    huge = {"max_depth": 10**30, "max_leaf_nodes": 10**30, "max_features": 10**30}
    assert DecisionTreeRegressor(**huge).fit(X, y).get_n_leaves() == len(X)
    assert DecisionTreeRegressor(min_samples_leaf=10**30).fit(X, y).get_n_leaves() == 1


@pytest.mark.parametrize(
    "parameters",
    [
        {"min_samples_leaf": 0.033},
        {"min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.05},
        {"max_depth": np.int8(3)},
    ],
    ids=str,
)
def test_sizes_mean_what_they_do_in_scikit_learn(parameters):
    table, w = X[:250].astype(np.float32), weights[:250] * (np.arange(250) % 9 > 0)
    ours = DecisionTreeRegressor(**parameters).fit(table, y[:250], w)
    theirs = sklearn.tree.DecisionTreeRegressor(**parameters).fit(table, y[:250], w)
    assert_allclose(ours.predict(table[w > 0]), theirs.predict(table[w > 0]), atol=1e-7)


@pytest.mark.parametrize("max_features", ["sqrt", "log2", None, 0.01, 0.5, 1.0, 7])
def test_max_features_resolves_as_in_scikit_learn(max_features):
    table = np.tile(X[:10], 9)[:, :35]
    ours, theirs = (
        kind(max_features=max_features).fit(table, y[:10]).max_features_
        for kind in (DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert ours == theirs


@pytest.mark.parametrize("class_weight", ["balanced", {"low": 3, "top": 0.5}], ids=str)
@pytest.mark.parametrize("is_forest", [False, True])
def test_class_weights_combine_with_sample_weights_as_in_scikit_learn(class_weight, is_forest):
    parameters = {"class_weight": class_weight, "max_depth": 3, "max_features": None}
    kinds = DecisionTreeClassifier, sklearn.tree.DecisionTreeClassifier
    if is_forest:
        parameters |= {"n_estimators": 1, "bootstrap": False}
        kinds = RandomForestClassifier, sklearn.ensemble.RandomForestClassifier
    table = X[:250].astype(np.float32)
    ours, theirs = (kind(**parameters).fit(table, labels[:250], weights[:250]) for kind in kinds)
    assert_allclose(ours.predict_proba(table), theirs.predict_proba(table), atol=1e-7)


def test_balanced_class_weights_become_draw_probabilities():
    forest = RandomForestClassifier(20, class_weight="balanced", random_state=0).fit(X, codes)
    drawn = codes[np.concatenate(forest.estimators_samples_)]
    assert_allclose(np.bincount(drawn) / len(drawn), 1 / 3, atol=0.02)


def test_balanced_subsample_weighs_the_classes_of_each_sample_equally(device):
    forest = RandomForestClassifier(2, class_weight="balanced_subsample", max_depth=2)
    forest.set_params(device=device, random_state=0).fit(X, codes)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        row_weights = compute_sample_weight("balanced", codes[rows])
        expected = tree.decision_path(X[rows]).T @ row_weights
        assert_allclose(tree.tree_.weighted_n_node_samples, expected, rtol=1e-6)
        assert_allclose(tree.tree_.value[0, 0], 1 / 3, rtol=1e-6)


@forests
def test_out_of_bag_predictions_average_the_trees_that_did_not_draw_the_row(kind, target, device):
    forest = kind(8, max_depth=3, max_samples=60, oob_score=True, device=device, random_state=0)
    forest.fit(X, target, weights)
    left_out = np.array([~np.isin(range(len(X)), rows) for rows in forest.estimators_samples_])
    total = sum(outputs(tree).T * out for tree, out in zip(forest, left_out, strict=True))
    assert_array_equal(out_of_bag(forest), (total / left_out.sum(axis=0)).T)
    if kind is RandomForestClassifier:
        assert forest.oob_score_ == np.mean(out_of_bag(forest).argmax(axis=1) == codes)


def test_oob_score_may_be_a_function_and_its_attributes_go_when_it_is_off():
    forest = RandomForestRegressor(30, oob_score=max_error, random_state=0).fit(X, y)
    assert forest.oob_score_ == max_error(y, forest.oob_prediction_)
    assert not hasattr(forest, "oob_decision_function_")
    forest.set_params(oob_score=False).fit(X, y)
    assert not hasattr(forest, "oob_score_")
    assert not hasattr(forest, "oob_prediction_")


def test_the_oob_score_is_nan_when_no_row_is_out_of_bag():
    with pytest.warns(UserWarning, match="OOB"):
        assert np.isnan(RandomForestRegressor(3, oob_score=True).fit(X[:1], y[:1]).oob_score_)


@forests
@pytest.mark.parametrize("state", [lambda: 3, lambda: np.random.RandomState(3)], ids=["int", "rng"])
def test_a_warm_start_equals_one_longer_fit(kind, target, state):
    parameters = {"max_leaf_nodes": 12, "max_samples": 0.3, "oob_score": True}
    whole = kind(20, random_state=state(), **parameters).fit(X, target, weights)
    warm = kind(12, random_state=state(), warm_start=True, **parameters).fit(X, target, weights)
    warm = pickle.loads(pickle.dumps(warm)).set_params(n_estimators=20).fit(X, target, weights)
    assert_array_equal(outputs(warm), outputs(whole))
    assert_array_equal(out_of_bag(warm), out_of_bag(whole))
    assert_array_equal(warm.estimators_samples_, whole.estimators_samples_)


def test_a_warm_start_on_other_rows_keeps_the_codes_of_labels_and_categories():
    frame = pd.DataFrame({"name": labels})
    forest = RandomForestClassifier(2, warm_start=True, random_state=0).fit(frame, labels)
    forest.set_params(n_estimators=4).fit(frame[codes > 0], labels[codes > 0])
    assert_array_equal(forest.predict_proba(frame[codes > 0]), np.eye(3)[codes[codes > 0]])
    assert [len(rows) for rows in forest.estimators_samples_] == [400] * 2 + [sum(codes > 0)] * 2


def test_a_warm_start_refuses_what_it_cannot_honour():
    forest = RandomForestClassifier(3, warm_start=True).fit(X, codes)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        assert len(forest.fit(X, codes)) == 3
    with pytest.raises(ValueError, match="n_estimators=2"):
        forest.set_params(n_estimators=2).fit(X, codes)
    with pytest.raises(ValueError, match=r"did not see: \[3\]"):
        forest.set_params(n_estimators=5).fit(X, codes + 1)
    with pytest.raises(ValueError, match="same rows"):
        forest.set_params(oob_score=True).fit(X[::-1], codes[::-1])
    assert len(forest) == 3


@forests
def test_ranges_of_trees_grown_from_a_pickled_job_make_the_same_forest(kind, target):
    forest = kind(5, random_state=0, ccp_alpha=0.002)
    job = pickle.loads(pickle.dumps(prepare(request_of(forest, X, target, weights))))
    first, rest = (trainer.Trainer(job).grow(trees) for trees in (range(2), range(2, 5)))
    pieced = adopt(clone(forest), assemble(job, first._replace(trees=first.trees + rest.trees)))
    assert_array_equal(outputs(pieced), outputs(forest.fit(X, target, weights)))


@forests
def test_the_seed_alone_decides_the_forest(kind, target):
    one, two, other = (
        outputs(kind(4, random_state=seed, n_jobs=n_jobs).fit(X, target))
        for seed, n_jobs in [(1, 1), (1, 2), (2, 1)]
    )
    assert_array_equal(one, two)
    assert not np.array_equal(one, other)


@forests
def test_a_gpu_fits_the_same_pruned_forest(kind, target, cuda):
    forest = kind(2, random_state=0, max_leaf_nodes=20, ccp_alpha=0.003)
    on_cpu, on_gpu = (clone(forest).set_params(device=d).fit(X, target) for d in ("cpu", cuda))
    assert (on_cpu.device_, on_gpu.device_) == ("cpu", "cuda:0")
    assert_array_equal(outputs(on_gpu), outputs(on_cpu))
    assert_array_equal(on_gpu.apply(X), on_cpu.apply(X))
    assert_array_equal(on_gpu.feature_importances_, on_cpu.feature_importances_)


def test_predictions_for_a_device_array_stay_on_the_device(emulator):
    from gpuforest.backends.cuda import driver

    table = emulator.to_device(X)
    regressor = RandomForestRegressor(2, max_depth=3).fit(table, emulator.to_device(y))
    classifier = RandomForestClassifier(2, max_depth=3).fit(table, emulator.to_device(codes))
    for method in (
        *(regressor.predict, classifier.predict),
        *(classifier.predict_proba, classifier.predict_log_proba),
    ):
        assert driver.is_device_array(method(table))
        assert_array_equal(driver.to_host(method(table)), method(X))
    assert regressor.score(table, emulator.to_device(y)) == regressor.score(X, y)
    assert classifier.score(table, emulator.to_device(codes)) == classifier.score(X, codes)
    assert isinstance(classifier.fit(table, labels).predict(table), np.ndarray)


@forests
def test_each_tree_predicts_and_pickles_alone(kind, target):
    frame = pd.DataFrame(X, columns=list("abcd"))
    forest = kind(20, random_state=0).fit(frame, target)
    alone = pickle.dumps(forest.estimators_[3])
    assert len(alone) < len(pickle.dumps(kind(2, random_state=0).fit(frame, target)))
    rows = forest.estimators_samples_[3]
    assert pickle.loads(alone).score(frame.iloc[rows], target[rows]) == pytest.approx(1)


@forests
def test_a_forest_joins_the_paths_and_importances_of_its_trees(kind, target):
    forest = kind(3, random_state=0).fit(X, target)
    marks, starts = forest.decision_path(X)
    for index, tree in enumerate(forest):
        block = marks[:, starts[index] : starts[index + 1]]
        assert_array_equal(block.toarray(), tree.decision_path(X).toarray())
        assert_array_equal(forest.apply(X)[:, index], tree.apply(X))
    mean = np.mean([tree.feature_importances_ for tree in forest], axis=0)
    assert_allclose(forest.feature_importances_, mean)


def test_what_is_worked_out_on_request_is_not_pickled_and_cannot_be_spoiled():
    forest = RandomForestRegressor(3).fit(X, y)
    size = len(pickle.dumps(forest))
    forest.feature_importances_[:] = 0
    assert forest.feature_importances_.sum() == pytest.approx(1)
    assert forest[0].tree_.value.shape[1:] == (1, 1)
    assert len(pickle.dumps(forest)) == size


def test_a_constant_target_has_no_importances():
    assert not RandomForestRegressor(2).fit(X, np.ones(len(X))).feature_importances_.any()


def test_fitted_attributes_are_absent_before_a_fit():
    for name in ("estimators_", "estimator_", "estimators_samples_", "feature_importances_"):
        with pytest.raises(NotFittedError):
            getattr(RandomForestRegressor(), name)
    assert not hasattr(DecisionTreeRegressor(), "tree_")


def test_feature_names_follow_the_latest_fit():
    tree = DecisionTreeRegressor().fit(pd.DataFrame(X, columns=list("abcd")), y)
    assert tree.feature_names_in_.tolist() == list("abcd")
    assert not hasattr(tree.fit(X, y), "feature_names_in_")


def test_a_fit_that_fails_at_its_last_step_leaves_the_old_model():
    forest = RandomForestClassifier(30).fit(X, labels)
    before = dict(vars(forest.set_params(oob_score=lambda *_: 1 / 0)))
    with pytest.raises(ZeroDivisionError):
        forest.fit(X[:, :2], codes)
    assert vars(forest).keys() == before.keys()
    assert all(vars(forest)[name] is value for name, value in before.items())


def test_ctrl_c_stops_a_fit_and_leaves_no_model(monkeypatch):
    grown = []

    def interrupt_after_the_first(tree, *_):
        grown.append(tree.n_leaves)
        if len(grown) == 1:
            threading.Thread(target=_thread.interrupt_main).start()
        return tree

    monkeypatch.setattr(trainer, "prune", interrupt_after_the_first)
    forest = RandomForestRegressor(20_000, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        forest.fit(X, y)
    assert 0 < len(grown) < 10_000
    assert not [name for name in vars(forest) if name.endswith("_")]
    assert forest.set_params(n_estimators=2).fit(X, y).score(X, y) > 0.5


def test_only_a_verbose_fit_shows_a_progress_bar(capsys):
    RandomForestRegressor(7).fit(X, y)
    assert capsys.readouterr() == ("", "")
    RandomForestRegressor(7, verbose=1).fit(X, y)
    assert "7/7" in capsys.readouterr().err


@forests
def test_one_model_predicts_from_many_threads(kind, target):
    forest = kind(10, random_state=0).fit(X, target)
    tables = [np.tile(X[start:], (1 + start % 2 * 20, 1)) for start in range(32)]
    expected = [forest.predict(table) for table in tables]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(pickle.loads(pickle.dumps(forest)).predict, tables))
    assert all(map(np.array_equal, found, expected))


def test_importing_an_estimator_loads_nothing_that_it_may_not_need():
    script = (
        "import sys; from gpuforest import RandomForestRegressor; "
        "assert not {'cupy', 'tqdm', 'sklearn.ensemble', 'sklearn.tree'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_labels_of_many_classes_need_no_table_of_all_shares(device):
    n_rows = 4000 if device == "cpu" else 100
    X = np.random.default_rng(0).random((n_rows, 2))
    model = RandomForestClassifier(3, random_state=0, device="cpu").fit(X, np.arange(n_rows) % 2000)
    expected = model.predict_proba(X).argmax(axis=1)
    model.set_params(device=device, n_jobs=2).predict(X)
    tracemalloc.start()
    found, peak = model.predict(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(found, expected)
    assert peak < 2**23
