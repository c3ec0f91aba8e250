"""Inputs that break other forests. The largest are scaled down for the emulator."""

import gc
import multiprocessing
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime import memory

X = np.random.default_rng(0).integers(0, 100, (1000, 3)).astype(float)
X.flags.writeable = False
s = (X[:, 1] >= 50).astype(float)


@pytest.fixture
def forest(device):
    def make(kind=RandomForestRegressor, **parameters):
        defaults = {"n_estimators": 2, "bootstrap": False, "random_state": 0, "device": device}
        return kind(**defaults | parameters)

    return make


@pytest.fixture
def emulated(request):
    return request.node.get_closest_marker("emulated") is not None


def assert_fits(model, X, y, sample_weight=None):
    assert model.fit(X, y, sample_weight).score(X, y) >= 1 - 1e-9
    return model


def column(values, dtype=float):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize("y", [s + 1e9, s + 1e12, s * 1e-9, s * 1e30], ids=range(4))
def test_targets_of_any_offset_and_scale_fit_with_one_split(forest, y):
    assert [tree.tree_.node_count for tree in assert_fits(forest(), X, y)] == [3, 3]


@pytest.mark.parametrize("outlier", [1e12, 1e18])
def test_outliers_do_not_blur_the_other_targets(forest, outlier):
    table, y = X.copy(), s.copy()
    table[:5, 0], y[:5] = 1000, outlier
    model = forest().fit(table, y)
    assert_array_equal(model.predict(table), y)
    assert [tree.get_n_leaves() for tree in model] == [3, 3]


@pytest.mark.parametrize("weight", [1e6, 1e18, 1e100])
def test_weights_far_apart_leave_heavy_and_light_rows_their_own_splits(forest, weight):
    is_heavy, table = np.arange(len(X)) < 5, X.copy()
    table[is_heavy, 0], weights = 100, np.where(is_heavy, weight, 1)
    for tree in forest().fit(table, np.where(is_heavy, 5, s), weights):
        assert tree.tree_.feature.tolist() == [0, 1, -2, -2, -2]
        assert_allclose(tree.tree_.threshold[:2], [99.5, 49.5], 1e-6)
        assert_allclose(tree.tree_.weighted_n_node_samples[[1, 4]], [995, 5 * weight])
    # The heavy rows are among the light ones, and contradict them.
    stumps = forest(max_depth=1).fit(X, np.where(is_heavy, 1 - s, s), weights)
    assert_allclose(stumps.predict(X[is_heavy]), 1 - s[is_heavy], atol=1e3 / weight + 1e-12)


def test_a_weight_beyond_the_range_is_refused(forest):
    with pytest.raises(ValueError, match=r"sample_weight.*1e\+101"):
        forest().fit(X, s, np.where(np.arange(len(X)) < 5, 1e101, 1))


def test_tiny_weights_fit(forest):
    assert_fits(forest(), X, s, np.full(len(X), 1e-20))


def test_tiny_features_fit(forest):
    assert_fits(forest(), X * 1e-10, s)


@pytest.mark.parametrize("start", [20240103, 1_700_000_000, 2**62])
def test_consecutive_large_integers_are_told_apart(forest, start):
    assert_fits(forest(), column(s, np.int64) + start, s)
    steps = np.arange(1000)
    assert_fits(forest(), column(steps + start, np.int64), steps > 616)


@pytest.mark.parametrize(
    "pair",
    [
        np.array([1, np.nextafter(1.0, 2)]),
        np.nextafter(np.array([1, np.nextafter(1.0, 2)]), 2),
        np.array([1, np.nextafter(np.float32(1), 2)], np.float32),
        np.array([3e38, 3.3e38], np.float32),
        np.array([1.5e308, 1.7e308]),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("n_rows", [10, 1000])
def test_adjacent_and_huge_floats_get_a_finite_threshold(forest, pair, n_rows):
    y = s[:n_rows]
    model = assert_fits(forest(), pair[y.astype(int), None], y)
    assert np.isfinite(model[0].tree_.threshold).all()


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("y", [[0, 0, 0, 1], [0, 0, 1, 0]], ids=str)
def test_infinities_are_ordinary_values(forest, repeats, y):
    assert_fits(forest(), column([0, 1, np.inf, np.nan] * repeats), y * repeats)


def test_one_value_against_missing_fits_beside_an_empty_column(forest):
    assert_fits(forest(), np.c_[np.full(len(s), np.nan), np.where(s, np.nan, 7)], s)


@pytest.mark.parametrize(("cut", "expected"), [(30, 1), (70, 0)])
def test_a_missing_value_first_seen_at_prediction_takes_the_larger_child(forest, cut, expected):
    model = forest().fit(X, X[:, 1] >= cut)
    assert model.predict(np.full((1, 3), np.nan)) == [expected]


def test_two_ones_in_a_column_of_zeros_are_learned(forest, emulated):
    table = np.zeros((30_000 if emulated else 600_000, 10), np.float32)
    rows = np.random.default_rng(0).choice(len(table), 20, replace=False)
    table[rows, np.arange(20) % 10] = 1
    assert_fits(forest(), table, table.any(axis=1))


def test_the_top_ten_of_a_long_tail_are_learned(forest):
    x = np.random.default_rng(0).lognormal(size=20_000)
    assert_fits(forest(), column(x), x >= np.sort(x)[-10])


def test_a_frequent_value_leaves_bins_for_the_rare_ones(forest):
    x = np.zeros(20_000)
    x[np.random.default_rng(0).choice(len(x), 100, replace=False)] = np.arange(1, 101)
    assert_fits(forest(), column(x), x // 10 % 2)


@pytest.mark.parametrize("n_each", [20, 300])
def test_a_threshold_lies_midway_between_the_nodes_own_values(forest, n_each):
    x = np.r_[np.repeat([0, 100], n_each), np.arange(1, 100)]
    others = (x > 0) & (x < 100)
    model = assert_fits(forest(), np.c_[others, x], np.where(others, 1000, x == 100))
    assert_array_equal(model.predict([[0, 49], [0, 51]]), [0, 1])


def test_a_decimal_on_a_midpoint_goes_left_in_both_widths_and_in_scikit_learn(forest):
    model = forest().fit(column([0.23, 0.25, 0.29, 0.31, 0.33]), [1, 2, 3, 4, 5])
    for dtype in (np.float32, np.float64):
        rows = column([0.24, 0.27, 0.30, 0.32], dtype)
        assert_array_equal(
            [model.predict(rows), model.to_sklearn().predict(rows)], [[1, 2, 3, 4]] * 2
        )


def test_importances_of_tiny_targets_are_those_of_ordinary_ones(forest):
    y = X[:, 0] + 30 * s
    expected = forest(max_depth=5).fit(X, y).feature_importances_
    assert_allclose(forest(max_depth=5).fit(X, y * 1e-200).feature_importances_, expected, 1e-9)


def overwrite_after_binning(monkeypatch, table, values):
    def grow(*arguments, original=CpuBackend.grow):
        table[:] = values
        return original(*arguments)

    monkeypatch.setattr(CpuBackend, "grow", grow)


@pytest.mark.parametrize("share", [0.3, 1])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 0])
@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_a_model_whose_table_was_overwritten_loads_as_saved(
    kind, value, share, monkeypatch, tmp_path
):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 3))
    table, spoilt = rows.copy(), np.where(rng.random(rows.shape) < share, value, rows)
    overwrite_after_binning(monkeypatch, table, spoilt)
    model = kind(3, max_bins=8, device="cpu").fit(table, rows.sum(axis=1).round())
    model.save(tmp_path / "model")
    loaded = gpuforest.load(tmp_path / "model")
    assert_array_equal(loaded.predict_trees(rows), model.predict_trees(rows))


def test_targets_are_not_kept_for_leaves_that_lost_their_rows(monkeypatch):
    table = X.copy()
    overwrite_after_binning(monkeypatch, table, 0)
    with pytest.raises(ValueError, match="X was changed during the fit"):
        RandomForestRegressor(2, keep_targets=True, device="cpu").fit(table, s)


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_each_row_ends_in_one_leaf_though_a_thread_keeps_rewriting_the_table(kind):
    rng = np.random.default_rng(0)
    table, y, done = rng.normal(size=(100_000, 2)), rng.integers(5, size=100_000), threading.Event()

    def rewrite():
        while not done.is_set():
            np.negative(table, out=table)

    model = kind(6, bootstrap=False, max_depth=9, max_bins=2, n_jobs=1, device="cpu")
    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        model.fit(table, y)
    finally:
        done.set()
        writer.join()
    root = np.bincount(y) / len(y) if kind is RandomForestClassifier else [y.mean()]
    assert_allclose([tree.tree_.value[0, 0] for tree in model], [root] * 6, 1e-10)


def test_drawing_features_goes_on_past_constant_ones(forest):
    assert_fits(forest(max_features=1), np.c_[np.ones((len(X), 50)), X[:, 1]], s)


def test_stumps_on_noise_draw_each_feature_equally_often(forest):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1000, 5))
    model = forest(n_estimators=200, max_depth=1, max_features=1).fit(noise[:, :4], noise[:, 4])
    counts = np.bincount([tree.tree_.feature[0] for tree in model], minlength=4)
    assert_allclose(counts, 50, atol=20)


def test_copies_of_a_column_share_its_importance(forest):
    model = forest(n_estimators=100).fit(X[:, [1, 1]], s)
    assert_allclose(model.feature_importances_, 0.5, atol=0.15)


@pytest.mark.parametrize("repeats", [1, 250])
@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_balanced_xor_fits(forest, repeats, kind):
    assert_fits(forest(kind), [[0, 0], [0, 1], [1, 0], [1, 1]] * repeats, [0, 1, 1, 0] * repeats)


def test_rows_never_out_of_bag_are_nan_and_not_scored(forest):
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        model = forest(n_estimators=5, bootstrap=True, oob_score=True).fit(X, s + 100)
    always_drawn = np.all([np.isin(range(len(X)), rows) for rows in model.estimators_samples_], 0)
    assert always_drawn.any()
    assert_array_equal(np.isnan(model.oob_prediction_), always_drawn)
    assert model.oob_score_ == r2_score(
        s[~always_drawn] + 100, model.oob_prediction_[~always_drawn]
    )
    assert model.oob_score_ > 0.99


def test_a_fraction_of_samples_counts_rows_not_weight(forest):
    model = forest(bootstrap=True, max_samples=0.5).fit(X, s, np.full(len(X), 1 / len(X)))
    assert [len(rows) for rows in model.estimators_samples_] == [500, 500]
    assert [tree.tree_.weighted_n_node_samples[0] for tree in model] == [500, 500]


def test_the_mean_of_the_trees_is_the_prediction(forest):
    table = 1 + np.random.default_rng(0).uniform(size=(300, 3)) * 1e-9
    model = forest(n_estimators=3, bootstrap=True).fit(table, (table[:, 0] - 1) * 1e9)
    assert_array_equal(sum(tree.predict(table) for tree in model) / 3, model.predict(table))


def test_strings_predict_alike_alone_and_in_a_batch_and_unseen_ones_as_missing(forest):
    frame = pd.DataFrame({"city": ["Oslo", "Lima", None, "Pune"] * 5})
    model = assert_fits(forest(), frame, [1, 2, 3, 4] * 5)
    assert [model.predict(frame[row : row + 1])[0] for row in range(4)] == [1, 2, 3, 4]
    assert model.predict(pd.DataFrame({"city": ["Baku"]})) == [3]


def test_dates_are_ordered_values(forest):
    days = pd.date_range("2024-01-01", periods=250)
    model = assert_fits(forest(), pd.DataFrame({"day": days}), days >= "2024-07-01")
    assert model[0].get_n_leaves() == 2
    outside = pd.DataFrame({"day": pd.to_datetime(["1999-01-01", "2030-01-01"])})
    assert_array_equal(model.predict(outside), [0, 1])


def test_columns_are_matched_by_name(forest):
    frame = pd.DataFrame(X, columns=["age", "height", "mass"])
    model = forest().fit(frame, s)
    assert_array_equal(model.predict(frame[["mass", "age", "height"]]), s)
    with pytest.raises(ValueError, match="height"):
        model.predict(frame[["age", "mass"]])


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_five_hundred_classes_fit(forest, criterion):
    labels = np.arange(1500) % 500
    model = forest(RandomForestClassifier, criterion=criterion)
    assert assert_fits(model, column(labels), labels).n_classes_ == 500


def test_labels_need_not_count_from_zero(forest):
    model = assert_fits(forest(RandomForestClassifier), X, np.where(s, 40, -3))
    assert_array_equal(model.classes_, [-3, 40])


def test_a_classifier_refuses_continuous_targets(forest):
    with pytest.raises(ValueError, match="continuous"):
        forest(RandomForestClassifier).fit(X, X[:, 0] / 7)


def test_the_smallest_tables_fit(forest):
    assert_fits(forest(), X[:6], np.arange(6))
    assert_array_equal(forest().fit(X[:1], [7.5]).predict(X[:2]), [7.5, 7.5])
    assert_fits(forest(max_features="log2"), X[:, [1]], s)


@pytest.mark.slow
def test_the_last_of_over_two_billion_cells_is_read(forest, emulated):
    if emulated:
        pytest.skip("Too large to emulate.")
    n_rows, n_features = 2**21 + 1000, 1024
    table = np.zeros((n_rows, n_features), np.float32)  # Pages never written take no memory.
    model = forest(n_estimators=1, max_depth=1)
    needed = memory.table_bytes(table) + memory.tree_bytes(n_rows, n_features)
    if model.device != "cpu" and driver.free_bytes(0) < needed:
        pytest.skip(f"It needs {needed / 2**30:.1f} GiB free on the GPU.")
    table[-500:, -1] = 1
    model.fit(table, table[:, -1])
    assert model[0].tree_.feature[0] == n_features - 1
    assert_array_equal(model.predict(table), table[:, -1])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_predicts_after_a_threaded_fit(forest, emulated):
    model = forest(n_estimators=4, n_jobs=2).fit(X, s)
    table = np.tile(X, (1 if emulated else 200, 1))
    expected = model.predict(table)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(model.predict(table), expected)
    )
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc.")
def test_memory_stays_flat_over_many_fits(forest, emulated, device, request):
    def after(n_rounds):
        for _ in range(n_rounds):
            forest().fit(table, y).predict(table)
        gc.collect()
        # Python's attribute cache keeps up to 4,096 names alive, and fills slowly.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
        return np.array([tracemalloc.get_traced_memory()[0], resident, device_bytes()])

    def device_bytes():
        if emulated:
            return request.getfixturevalue("emulator").live_bytes
        return sys.modules["cupy"].get_default_memory_pool().used_bytes() if device != "cpu" else 0

    table, y = (X[:300], s[:300]) if emulated else (X, X[:, 0] * X[:, 2])
    after(3)
    tracemalloc.start()
    try:
        before = after(2)
        traced, resident, on_device = after(50 if emulated else 200) - before
    finally:
        tracemalloc.stop()
    assert traced < 100_000
    assert resident < 8 * 2**20
    assert on_device == 0


def test_scores_of_tiny_targets_are_those_of_ordinary_ones(forest):
    y = s + np.random.default_rng(0).normal(size=len(s))
    plain, tiny = (
        forest(n_estimators=30, max_depth=2, bootstrap=True, oob_score=True).fit(X, y * scale)
        for scale in (1, 1e-200)
    )
    assert plain.oob_score_ < 0.3
    assert_allclose(
        [tiny.oob_score_, tiny.score(X, y * 1e-200)], [plain.oob_score_, plain.score(X, y)]
    )


def test_tiny_targets_keep_their_deviations_through_pruning_and_saving(forest, tmp_path):
    y = X[:, 0] + 30 * s
    expected = forest(criterion="std", max_leaf_nodes=9).fit(X, y)
    forest(criterion="std", max_leaf_nodes=9).fit(X, np.ldexp(y, -700)).save(tmp_path / "model")
    found = gpuforest.load(tmp_path / "model")
    assert_allclose(found.feature_importances_, expected.feature_importances_, 1e-12)
    assert_allclose(np.ldexp(found[0].tree_.impurity, 700), expected[0].tree_.impurity, 1e-12)


def test_the_best_splits_of_tiny_targets_are_found_however_deep(forest):
    x = np.arange(60.0)
    model = forest(max_leaf_nodes=30).fit(column(x), 5**x * 1e-240)
    assert model[0].get_depth() == 29
