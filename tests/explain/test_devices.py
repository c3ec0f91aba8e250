"""Explanations have the same bits on every device, and those of device rows stay there."""

import numpy as np
import pytest

from gpuforest.backends import select
from gpuforest.backends.cpu.predict import visits
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.data import tree_groups
from gpuforest.backends.cuda.explain import shap
from gpuforest.backends.cuda.predict import predictor
from tests.backends.cuda.runtime.test_memory import no_collector  # noqa: F401
from tests.explain.test_shap import chain, wide_tree
from tests.support.explained_models import WEIGHTS, Regressor, X, Y, each_kind, fitted

LEVELS = [0.5, 0, 0.05, 0.25, 0.9, 1]
METHODS = {
    "shap_values": lambda model, rows: model.shap_values(rows),
    "predict_contributions": lambda model, rows: model.predict_contributions(rows),
    "predict_quantiles": lambda model, rows: (model.predict_quantiles(rows, LEVELS),),
}
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def with_targets(n_trees=5, **options):
    model = Regressor(keep_targets=True, min_samples_leaf=4)
    return model.set_params(n_estimators=n_trees, **options).fit(X, Y)


def bits(results):
    """Return the bits of arrays on any device, or of lists of them, for exact comparison."""
    if isinstance(results, list | tuple):
        return [bits(result) for result in results]
    array = results if isinstance(results, np.ndarray) else driver.to_host(results)
    return array.shape, array.tobytes()


@each_kind
def test_a_gpu_gives_the_cpus_bits(cuda, kind):
    model, rows = fitted(kind, n_rows=5)
    expected = model.shap_values(rows), model.predict_contributions(rows)
    model.set_params(device=cuda)
    assert bits([model.shap_values(rows), model.predict_contributions(rows)]) == bits(expected)


@pytest.mark.parametrize("make", [wide_tree, lambda: chain(110)])
def test_a_gpu_gives_the_cpus_bits_with_many_points(cuda, make):
    tree, rows = make()
    assert bits(tree.shap_values(rows)) == bits(tree.set_params(device=cuda).shap_values(rows))


@pytest.mark.parametrize("weights", [None, WEIGHTS.repeat(3)])
@pytest.mark.parametrize("n_trees", [1, 35])
@pytest.mark.parametrize("depth", [1, None])
def test_a_gpu_gives_the_cpus_quantiles(cuda, weights, n_trees, depth):
    model = with_targets(n_trees, max_depth=depth, max_features=2, bootstrap=weights is None)
    # A single level is found by bisection, not through buckets.
    levels = np.linspace(0, 1, 9) if depth is None else [0.5]
    model.fit(X.repeat(3, 0), np.c_[Y, -Y, 2 * Y].ravel(), weights)
    expected = model.predict_quantiles(X[:8], levels)
    assert bits(model.set_params(device=cuda).predict_quantiles(X[:8], levels)) == bits(expected)


@each_method
def test_chunks_and_threads_do_not_change_a_bit(device, method, monkeypatch):
    model = with_targets(max_depth=3, n_jobs=1)
    expected = method(model, X)
    monkeypatch.setattr(visits, "MAX_VISITS", 400)
    monkeypatch.setattr(visits, "_THREAD_VISITS", 30)
    monkeypatch.setattr(select, "_THREAD_VISITS", 0)
    monkeypatch.setattr(tree_groups, "_MAX_GROUP_TREES", 2)
    monkeypatch.setattr(predictor, "_FEW_BYTES", 1)
    monkeypatch.setattr(predictor, "MAX_GROUP_BYTES", 6000)
    assert bits(method(model.set_params(device=device, n_jobs=3), X)) == bits(expected)


@pytest.mark.parametrize("n_at_once", [1, 3, 7])
def test_walks_may_be_launched_in_any_groups(emulator, monkeypatch, n_at_once):
    model, rows = fitted("5 classes", n_rows=3)
    expected = model.shap_values(rows)
    monkeypatch.setattr(shap.ShapByWalks, "bytes_per_row", 1)
    monkeypatch.setattr(shap, "MAX_GROUP_BYTES", 3 * n_at_once)
    assert bits(model.set_params(device="cuda").shap_values(rows)) == bits(expected)
    assert emulator.waits >= emulator.launches["walk_covers"] == -(-10 // n_at_once)


@each_method
@pytest.mark.parametrize("chunk_bytes", [600, 2**29])
def test_a_second_call_on_device_rows_moves_nothing(emulator, monkeypatch, method, chunk_bytes):
    model, rows = with_targets(max_depth=3), np.asfortranarray(X[:40], np.float32)
    expected, rows = method(model, rows), emulator.to_device(rows)
    method(model.set_params(device="auto"), rows)
    assert emulator.bytes_up > 1000 and emulator.bytes_down == 0
    emulator.reset()
    monkeypatch.setattr(predictor, "_FEW_BYTES", 1)
    monkeypatch.setattr(predictor, "MAX_GROUP_BYTES", chunk_bytes)
    found = method(model, rows)
    assert (emulator.bytes_up, emulator.bytes_down) == (8 * len(LEVELS) * (len(found) == 1), 0)
    assert all(map(driver.is_device_array, found)) and bits(found) == bits(expected)


def test_several_labels_of_device_rows_are_lists_of_device_arrays(emulator):
    model, rows = fitted("2 labels", n_rows=3)
    expected = model.shap_values(rows)
    bias, values = model.set_params(device="auto").shap_values(emulator.to_device(rows))
    assert all(map(driver.is_device_array, [*bias, *values]))
    assert bits([bias, values]) == bits(expected)


@each_method
@pytest.mark.usefixtures("no_collector")
def test_what_explains_a_model_leaves_the_gpu_with_it(emulator, method):
    model = with_targets().set_params(device="cuda")
    model.predict(X[:2])
    bare, counted = emulator.live_bytes, select.residents.total_bytes(0)
    method(model, X[:2])
    assert select.residents.total_bytes(0) - counted == emulator.live_bytes - bare > bare / 2
    model.release_gpu()
    assert emulator.live_bytes == 0
    method(model, X[:2])
    del model
    assert emulator.live_bytes == 0


@each_method
def test_any_amount_of_memory_gives_the_same_and_at_most_half_stays_taken(emulator, method):
    model = with_targets(12)
    expected, rows = method(model, X[:2]), emulator.to_device(X[:2])
    size = sum(map(tree_groups.device_bytes, model._fitted.forest.trees))
    ways = set()
    for times in 0.6, 1.5, 2.2, 3, 4, 6, 12:
        model.set_params(device="cuda").release_gpu()
        emulator.memory_bytes = int(times * size)
        emulator.reset()
        found = method(model, rows)
        assert all(map(driver.is_device_array, found))
        ways.add("on the CPU" if emulator.bytes_down else "on the GPU")
        assert bits(found) == bits(expected)
        assert select.residents.total_bytes(0) <= emulator.memory_bytes / 2
        del found
    assert len(ways) == 2
