"""A model is loaded on a GPU once, stays there, and leaves when asked or when room is needed."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.data import tree_groups
from gpuforest.backends.cuda.grow import trees
from gpuforest.backends.cuda.runtime import memory
from gpuforest.backends.cuda.runtime.gpu import Gpu
from tests.backends.cuda.runtime.test_memory import no_collector  # noqa: F401
from tests.backends.cuda.test_work import each_task, make_forest, make_table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def model_size(forest):
    return sum(map(tree_groups.device_bytes, forest._fitted.forest.trees))


@each_task
@pytest.mark.parametrize("method", ["predict", "predict_trees"])
def test_a_second_prediction_of_device_rows_moves_nothing(emulator, n_classes, method):
    X, y = make_table(500, n_classes)
    forest = make_forest(n_classes, device="cpu").fit(X, y)
    expected, rows = getattr(forest, method)(X), emulator.to_device(X)
    getattr(forest.set_params(device="auto"), method)(rows)
    assert emulator.bytes_up > 0.8 * model_size(forest)
    emulator.reset()
    found = getattr(forest, method)(rows)
    assert (emulator.bytes_up, emulator.bytes_down) == (0, 0)
    assert np.array_equal(driver.to_host(found), expected)


@each_task
@pytest.mark.parametrize("options", [{}, {"ccp_alpha": 1e-3}, {"oob_score": True}])
def test_a_fit_leaves_its_model_loaded(emulator, n_classes, options):
    X, y = make_table(500, n_classes)
    forest = make_forest(n_classes, **options).fit(X, y)
    emulator.reset()
    for method in (forest.predict, forest.apply, forest.predict_trees):
        method(X)
    assert emulator.bytes_up == 3 * X.nbytes


@each_task
def test_grown_batches_are_not_uploaded_again(emulator, monkeypatch, n_classes):
    X, y = make_table(400, n_classes)
    expected = make_forest(n_classes, n_estimators=7, oob_score=True, device="cpu").fit(X, y)
    monkeypatch.setattr(trees, "MAX_BATCH_ROWS", 3 * len(X))
    monkeypatch.setattr(
        "gpuforest.backends.cuda.predict.predictor.upload", lambda *_: pytest.fail("Upload")
    )
    forest = make_forest(n_classes, n_estimators=7, oob_score=True).fit(X, y)
    assert emulator.launches["open_roots"] == 3
    assert forest.oob_score_ == expected.oob_score_
    assert np.array_equal(forest.predict_trees(X), expected.predict_trees(X))


def test_a_warm_start_predicts_with_the_old_trees_and_the_new(cuda):
    X, y = make_table(400)
    forest = make_forest(warm_start=True).fit(X, y)
    forest.predict(X)
    forest.set_params(n_estimators=5).fit(X, y)
    expected = make_forest(n_estimators=5, device="cpu").fit(X, y).predict(X)
    assert np.array_equal(forest.predict(X), expected)


@pytest.mark.parametrize("n_rows", [1, 4095, 4096])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_a_warp_or_a_thread_for_each_row_gives_the_same_bits(cuda, n_rows, n_classes):
    X, y = make_table(4096, n_classes)
    forest = make_forest(n_classes, n_estimators=35, max_depth=3, device="cpu").fit(X, y)
    predict = forest.predict_proba if n_classes else forest.predict
    expected = predict(X[:n_rows])
    forest.set_params(device=cuda)
    assert np.array_equal(predict(X[:n_rows]), expected)


def test_renamed_classes_reach_the_device(cuda):
    X, y = make_table(300, 2)
    forest, gpu = make_forest(2).fit(X, y), Gpu(0)
    rows = gpu.export(gpu.upload(X), X.shape)
    before = driver.to_host(forest.predict(rows))
    forest.classes_ = [10, 11]
    assert np.array_equal(driver.to_host(forest.predict(rows)), before + 10)


@pytest.mark.usefixtures("no_collector")
def test_a_model_leaves_when_released_refitted_or_deleted(emulator):
    X, y = make_table(500)
    forest = make_forest().fit(X, y)
    expected, held = forest.predict(X), emulator.live_bytes
    assert forest.fit(X, y) and emulator.live_bytes == held > 0
    forest[0].predict(X), forest.set_params(device="cuda:1").predict(X)
    assert emulator.live_bytes > 2 * held
    forest.release_gpu()
    assert emulator.live_bytes == 0
    assert np.array_equal(forest.predict(X), expected)
    for twin in (pickle.loads(pickle.dumps(forest)), copy.deepcopy(forest)):
        assert np.array_equal(twin.predict(X), expected)
    del forest, twin
    assert emulator.live_bytes == 0


def test_loaded_models_take_at_most_half_of_the_card_and_the_least_used_leaves(emulator):
    X, y = make_table(500)
    first, second, third = (
        make_forest(random_state=seed, device="cpu").fit(X, y).set_params(device="cuda")
        for seed in range(3)
    )
    emulator.memory_bytes = 5 * model_size(first)

    def is_uploaded(forest):
        emulator.reset()
        forest.predict(X[:1])
        assert emulator.live_bytes <= emulator.memory_bytes / 2
        return emulator.bytes_up > X[:1].nbytes

    order = first, second, first, third, first, second
    assert list(map(is_uploaded, order)) == [True, True, False, True, False, True]


def test_a_loaded_model_makes_way_for_a_fit(emulator, monkeypatch):
    monkeypatch.setattr(memory, "_RESERVE", 0)
    X, y = make_table(20_000, n_features=1)
    earlier = make_forest(device="cpu").fit(X, y).set_params(device="cuda")
    emulator.memory_bytes = memory.table_bytes(X) + memory.tree_bytes(*X.shape) + 100
    expected = earlier.predict(X[:9])
    assert emulator.live_bytes > emulator.memory_bytes / 5
    assert make_forest(n_estimators=1, bootstrap=False).fit(X, y).device_ == "cuda:0"
    emulator.reset()
    assert np.array_equal(earlier.predict(X[:9]), expected)
    assert emulator.bytes_up > 0.8 * model_size(earlier)


def test_threads_predict_while_another_releases(cuda):
    X, y = make_table(200)
    forest = make_forest().fit(X, y)
    expected = forest.predict(X)

    def use(turn):
        if turn % 3 == 0:
            forest.release_gpu()
        return np.array_equal(forest.predict(X), expected)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(40)))


@pytest.mark.parametrize("trees_in_a_part", [2, 128])
def test_targets_are_kept_from_the_loaded_model_and_rows(emulator, monkeypatch, trees_in_a_part):
    X, y = make_table(500)
    options = dict(n_estimators=7, n_jobs=1, ccp_alpha=1e-9)
    expected = make_forest(keep_targets=True, device="cpu", **options).fit(X, y)
    monkeypatch.setattr(tree_groups, "_MAX_GROUP_TREES", trees_in_a_part)
    monkeypatch.setattr("gpuforest.backends.cuda.explain.kept_targets._MOST_KEYS", 3 * len(X))
    make_forest(**options).fit(X, y)
    without = emulator.bytes_up
    emulator.reset()
    forest = make_forest(keep_targets=True, **options).fit(X, y)
    ranks, seeds, first_leaves = 4 * len(X), 8 * 7, 4 * (4 + 4 + 2)  # For 3, 3 and 1 trees.
    assert emulator.bytes_up == without + ranks + seeds + first_leaves
    assert np.array_equal(forest.predict_quantiles(X, 0.3), expected.predict_quantiles(X, 0.3))
