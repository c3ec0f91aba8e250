"""Where weights put some rows in nearly every tree, side trees give the out-of-bag figures."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import balanced_accuracy_score, f1_score

import gpuforest
from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.backends.cuda.predict.predictor import CudaPredictor
from gpuforest.estimators.averaging import request_of
from gpuforest.fit.job import prepare
from gpuforest.fit.side_trees import Folds

pytestmark = pytest.mark.filterwarnings("error:Some inputs do not have OOB scores")
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2000, 4)), RNG.normal(size=2000)
IS_RARE = np.arange(2000) % 50 == 0
WEIGHTS = {
    "two levels": np.where(IS_RARE, 49.0, 1.0),
    "lognormal": RNG.lognormal(0, 3, 2000),
    "one giant": np.where(np.arange(2000) == 7, 1e9, 1.0),
    "two giants": np.where(np.arange(2000) < 2, 1e9, 1.0),
    "mostly zero": (np.arange(2000) < 2) * 1.0,
}

SMALL = np.column_stack([X[:120, :3], np.arange(120) % 6])
VALUES, UNEVEN = X[:120, 0] + NOISE[:120] / 3, np.exp(X[:120, 1]) * (np.arange(120) % 9 > 0)
LABELS = np.digitize(VALUES, [0, 1])
KINDS = {
    "values": (RandomForestRegressor(max_leaf_nodes=4, min_weight_fraction_leaf=0.05), VALUES),
    "classes": (RandomForestClassifier(class_weight="balanced", ccp_alpha=0.02), LABELS),
    "outputs": (RandomForestRegressor(), np.column_stack([VALUES, LABELS])),
    "labels": (
        RandomForestClassifier(class_weight="balanced_subsample"),
        np.column_stack([VALUES > 0, LABELS]),
    ),
    "medians": (RandomForestRegressor(criterion="absolute_error"), VALUES),
    "sets": (RandomForestRegressor(categorical_features=[3], max_bins=9), VALUES + SMALL[:, 3] % 2),
    "random splits": (ExtraTreesRegressor(bootstrap=True), VALUES),
    "constraints": (RandomForestRegressor(monotonic_cst=[1, 0, 0, 0]), VALUES),
}


def small_forest(name, **parameters):
    model, y = KINDS[name]
    settings = {"n_estimators": 3, "max_depth": 3, "oob_score": True, "device": "cpu"}
    return clone(model).set_params(random_state=0, **settings | parameters), y


def out_of_bag(model):
    found = model.oob_decision_function_ if is_classifier(model) else model.oob_prediction_
    return np.hstack(found) if isinstance(found, list) else found


def importances(model, y, rows=SMALL):
    return model.oob_importances(rows, y, random_state=0).importances


def folds_of(weights, seed=0):
    model = RandomForestRegressor(random_state=seed)
    return Folds(prepare(request_of(model, X, NOISE, weights))).of_rows


def test_balanced_noise_scores_as_chance():
    forest = RandomForestClassifier(
        class_weight="balanced", oob_score=balanced_accuracy_score, random_state=0
    ).fit(X, IS_RARE)
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.06)


def test_the_balanced_score_estimates_the_held_out_one():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40_000, 4))
    y = X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=len(X)) > 2.6
    forest = RandomForestClassifier(class_weight="balanced", oob_score=f1_score, random_state=0)
    held_out = f1_score(y[20_000:], forest.fit(X[:20_000], y[:20_000]).predict(X[20_000:]))
    assert forest.oob_score_ == pytest.approx(held_out, abs=0.05) and held_out > 0.5


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("max_samples", [None, 0.3, 5.0])
def test_every_row_is_scored_by_trees_that_did_not_see_its_fold(name, max_samples):
    forest = RandomForestRegressor(3, oob_score=True, max_samples=max_samples, random_state=0)
    expected = forest.fit(X, NOISE, WEIGHTS[name]).oob_prediction_
    folds = folds_of(WEIGHTS[name])
    is_changed = folds == folds[np.argmax(WEIGHTS[name])]
    found = forest.fit(X, NOISE + 5 * is_changed, WEIGHTS[name]).oob_prediction_
    assert np.isfinite(expected).all()
    assert_array_equal(found[is_changed], expected[is_changed])
    assert found[~is_changed].mean() > expected[~is_changed].mean() + 0.3


def test_many_draws_of_equal_rows_are_scored_as_new_rows_are():
    forest = RandomForestRegressor(20, oob_score=True, max_samples=8.0, random_state=0)
    y = X[:, 0] + NOISE
    held_out = forest.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    assert forest.oob_score_ == pytest.approx(held_out, abs=0.12)


@pytest.mark.parametrize("n_rows", [2, 3, 5])
def test_a_table_of_few_rows_is_scored_row_by_row(n_rows):
    x, weights = np.zeros((n_rows, 1)), np.r_[1e6, np.ones(n_rows - 1)]
    y = np.r_[0.0, np.full(n_rows - 1, 100)]
    forest = RandomForestRegressor(4, oob_score=True, random_state=0).fit(x, y, weights)
    assert_array_equal(forest.oob_prediction_, 100 - y)
    assert not importances(forest, y, x).any()


def test_folds_share_the_heavy_rows_and_follow_no_period():
    folds = folds_of(WEIGHTS["two levels"])
    assert np.bincount(folds[IS_RARE]).tolist() == [8] * 5
    assert np.bincount(folds).tolist() == [400] * 5
    for period in range(1, 11):
        assert np.mean(folds[period:] == folds[:-period]) == pytest.approx(0.2, abs=0.04)
    assert (folds != folds_of(WEIGHTS["two levels"], seed=1)).mean() > 0.7


def test_mild_weights_are_scored_by_the_forests_own_trees(monkeypatch):
    seeds, grow = [], CpuBackend.grow
    monkeypatch.setattr(CpuBackend, "grow", lambda *given: seeds.extend(given[4]) or grow(*given))
    forest = RandomForestRegressor(oob_score=True, random_state=0, device="cpu")
    forest.fit(X, NOISE, 1.0 + (X[:, 0] > 0)).oob_importances(X, NOISE)
    counts = np.array([np.bincount(rows, minlength=len(X)) for rows in forest.estimators_samples_])
    expected = np.average(forest.predict_trees(X), axis=0, weights=counts == 0)
    assert_allclose(forest.oob_prediction_, expected, atol=1e-12)
    assert len(seeds) == 100


@pytest.mark.parametrize("name", KINDS)
def test_a_gpu_gives_the_bits_of_the_cpu(cuda, name):
    (expected, y), (model, _) = small_forest(name), small_forest(name, device=cuda)
    expected.fit(SMALL, y, UNEVEN), model.fit(SMALL, y, UNEVEN)
    assert_array_equal(out_of_bag(model), out_of_bag(expected))
    assert_array_equal(importances(model, y), importances(expected, y))


def test_arrays_on_the_device_and_a_failing_gpu_give_those_bits_too(emulator, monkeypatch):
    (expected, y), (model, _) = (small_forest("values", device=own) for own in ("cpu", "auto"))
    wanted = importances(expected.fit(SMALL, y, UNEVEN), y)
    rows, targets, weights = map(emulator.to_device, (SMALL, y, UNEVEN))

    def fail(*_):
        raise GpuMemoryError("The card is full.")

    for _ in "working", "failing":
        assert_array_equal(out_of_bag(model.fit(rows, targets, weights)), out_of_bag(expected))
        assert_array_equal(importances(model, targets, rows), wanted)
        assert emulator.launches["add_loss_increases"] == 5
        for method in "out_of_bag", "loss_increases":
            monkeypatch.setattr(CudaPredictor, method, fail)


def test_a_sparse_table_gives_the_figures_of_the_dense_one():
    dense = np.where(SMALL > 0, SMALL, 0)
    (expected, y), (model, _) = small_forest("classes"), small_forest("classes")
    expected.fit(dense, y, UNEVEN), model.fit(sparse.csr_array(dense), y, UNEVEN)
    assert_array_equal(out_of_bag(model), out_of_bag(expected))
    found = importances(model, y, sparse.csr_array(dense))
    assert_array_equal(found, importances(expected, y, dense))


@pytest.mark.parametrize("name", KINDS)
def test_importances_follow_the_settings_of_the_fit_in_every_copy(name, tmp_path):
    model, y = small_forest(name)
    expected = importances(model.fit(SMALL, y, UNEVEN), y)
    assert expected.shape == (4, 5) and expected.mean(axis=1).argmax() == 0
    model.set_params(max_depth=1, max_bins=200, max_features=1, device="cuda:9")
    model.save(tmp_path / "model")
    for other in model, gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(importances(other, y), expected)


def test_a_warm_start_gives_the_figures_of_one_fit(device):
    expected, y = small_forest("values", n_estimators=7)
    model = clone(expected).set_params(n_estimators=2, warm_start=True, device=device)
    model.fit(SMALL, y, UNEVEN).set_params(n_estimators=7).fit(SMALL, y, UNEVEN)
    assert_array_equal(out_of_bag(model), out_of_bag(expected.fit(SMALL, y, UNEVEN)))
    assert_array_equal(importances(model, y), importances(expected, y))


@pytest.mark.parametrize("change", [{"max_depth": 1}, {"max_bins": 2}])
def test_side_trees_stand_for_each_fit_of_a_warm_start(change, tmp_path):
    y, weights = X[:, 0] + X[:, 1], np.exp(X[:, 2] / 2)
    model = RandomForestRegressor(5, max_depth=3, oob_score=True, warm_start=True, random_state=0)
    first = importances(clone(model).fit(X, y, weights), y, X)
    second = importances(
        clone(model).set_params(n_estimators=10, **change).fit(X, y, weights), y, X
    )
    model.fit(X, y, weights).set_params(n_estimators=10, **change).fit(X, y, weights)
    model.save(tmp_path / "model")
    found = importances(gpuforest.load(tmp_path / "model"), y, X)
    assert_array_equal(found[:, 1::2], second[:, 1::2])
    assert_array_equal(found[:, 0], first[:, 0])
    assert not np.array_equal(found[:, 0], second[:, 0])


def held_out_loss_increases(model, rows, y, weights):
    """The mean over the trees of what permuting each column adds to the error on new rows."""

    def error(table):
        if is_classifier(model):
            errors = 2 * (model.predict_trees(table)[..., 1] - y) ** 2
        else:
            errors = (model.predict_trees(table) - y) ** 2
        return np.average(errors.mean(axis=0), weights=weights)

    donors, columns = np.random.default_rng(0).permutation(rows), np.arange(rows.shape[1])
    return [error(np.where(columns == column, donors, rows)) - error(rows) for column in columns]


@pytest.mark.parametrize(
    ("fraction", "weight", "is_scored_by_weight"),
    [(0.1, 30, False), (0.1, 30, True), (0.5, 3, False), (0.5, 3, True)],
    ids=["heavy", "heavy, by weight", "mild", "mild, by weight"],
)
def test_a_column_that_matters_only_in_weighty_rows_has_its_held_out_importance(
    fraction, weight, is_scored_by_weight
):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.random(20_000) < fraction, rng.uniform(-2, 2, (20_000, 2))])
    y, weights = 10 * rows[:, 0] * rows[:, 1] + rows[:, 2], np.where(rows[:, 0], weight, 1.0)
    fitted, new = np.split(np.arange(20_000), 2)
    model = RandomForestRegressor(20, random_state=0).fit(rows[fitted], y[fitted], weights[fitted])
    weights = weights if is_scored_by_weight else np.ones(len(y))
    found = model.oob_importances(
        rows[fitted], y[fitted], sample_weight=weights[fitted], random_state=0
    )
    expected = held_out_loss_increases(model, rows[new], y[new], weights[new])
    assert_allclose(found.importances_mean, expected, rtol=0.15)


def test_balanced_importances_are_the_held_out_ones():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40_000, 3))
    y = rows[:, 0] + 0.5 * rows[:, 1] + 0.3 * rng.normal(size=len(rows)) > 1.9
    model = RandomForestClassifier(20, class_weight="balanced", random_state=0)
    found = model.fit(rows[:20_000], y[:20_000]).oob_importances(
        rows[:20_000], y[:20_000], random_state=0
    )
    expected = held_out_loss_increases(model, rows[20_000:], y[20_000:], None)
    assert_allclose(found.importances_mean, expected, rtol=0.1, atol=0.003)
