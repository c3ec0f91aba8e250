"""Device memory: the estimates hold, work shrinks to fit, and running out does no harm."""

import contextlib
import gc
import itertools
import re
import threading
from pathlib import Path

import numpy as np
import pytest

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.data import matrix
from gpuforest.backends.cuda.runtime import memory
from tests.backends.cuda.test_work import each_task, make_forest, make_table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def model_bytes(forest):
    return [array.tobytes() for tree in forest._fitted.forest.trees for array in tree.arrays]


@pytest.fixture
def no_collector():
    """Device memory must come back by reference counting alone."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def no_reserve(monkeypatch):
    """The fixed reserve would hide the rest of the estimate at these sizes."""
    monkeypatch.setattr(memory, "_RESERVE", 0)


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(0, {}), (0, {"criterion": "std"}), (5, {"class_weight": "balanced"})],
)
def test_the_estimate_is_just_above_the_peak_of_the_largest_trees(
    emulator, no_reserve, n_classes, options
):
    X, y = make_table(20_000, n_classes, n_features=2)
    y = np.random.default_rng(1).permutation(y) if n_classes else y
    make_forest(n_classes, n_estimators=1, bootstrap=False, max_features=2, **options).fit(X, y)
    estimate = memory.table_bytes(X) + memory.tree_bytes(len(X), 2)
    assert 0.7 * estimate < emulator.peak_bytes <= estimate


def test_the_estimate_is_just_above_the_peak_of_a_wide_table(emulator, no_reserve):
    X, y = make_table(20_000, n_features=200)
    make_forest(n_estimators=1, max_depth=1).fit(X, y)
    estimate = memory.table_bytes(X) + memory.tree_bytes(len(X), 200)
    assert 0.8 * estimate < emulator.peak_bytes <= estimate


def test_the_manual_gives_the_largest_tables_that_the_estimate_admits():
    page = (Path(__file__).parents[4] / "docs" / "gpu.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| (\d+) \| ([\d.]+) million \| ([\d.]+) million \|$", page)
    assert rows
    for n_features, *millions in rows:
        for gibibytes, listed in zip((14, 78), millions, strict=True):
            table = np.broadcast_to(np.float32(0), (round(float(listed) * 1e6), int(n_features)))
            needed = memory.table_bytes(table) + memory.tree_bytes(*table.shape)
            assert 0.95 < needed / 2**30 / gibibytes <= 1


@each_task
def test_batches_of_trees_shrink_to_fit(emulator, no_reserve, n_classes):
    X, y = make_table(6000, n_classes)
    forest = make_forest(n_classes, n_estimators=9, max_depth=3)
    expected = model_bytes(forest.fit(X, y))
    assert emulator.launches["open_roots"] == 1
    emulator.reset()
    emulator.memory_bytes = memory.table_bytes(X) + 3 * memory.tree_bytes(*X.shape)
    assert model_bytes(forest.fit(X, y)) == expected
    assert emulator.launches["open_roots"] == emulator.launches["draw_keys"] == 3


@each_task
@pytest.mark.parametrize("method", ["predict", "apply"])
def test_prediction_goes_in_chunks_of_rows_and_batches_of_trees(emulator, n_classes, method):
    X, y = make_table(8000, n_classes)
    forest = make_forest(n_classes, n_estimators=40, device="cpu").fit(X[:500], y[:500])
    expected = getattr(forest, method)(X)
    emulator.memory_bytes = 60_000
    assert min(X.nbytes, sum(map(len, model_bytes(forest)))) > emulator.memory_bytes
    assert np.array_equal(getattr(forest.set_params(device="cuda"), method)(X), expected)
    assert emulator.launches.total() > 1


def test_out_of_bag_predictions_go_in_chunks(emulator, no_reserve):
    X, y = make_table(20_000)
    forest = make_forest(n_estimators=30, max_samples=300, oob_score=True, device="cpu")
    expected = forest.fit(X, y).oob_prediction_
    emulator.memory_bytes = memory.table_bytes(X) + 2**20
    assert np.array_equal(forest.set_params(device="cuda").fit(X, y).oob_prediction_, expected)
    assert emulator.launches["divide_sums"] > 1


def test_a_strided_table_is_uploaded_in_chunks(emulator, monkeypatch):
    X, y = make_table(3000, n_features=8)
    X, sizes, copy_in = X[:, ::2], [], driver.copy_in
    monkeypatch.setattr(matrix, "_UPLOAD_BYTES", 16_000)
    monkeypatch.setattr(driver, "copy_in", lambda *a: sizes.append(a[1].size) or copy_in(*a))
    found, expected = (make_forest(max_depth=3, device=at).fit(X, y) for at in ("cuda", "cpu"))
    assert model_bytes(found) == model_bytes(expected)
    assert sizes[:3] == [16_000] * 3


def fail_allocations(emulator, monkeypatch, start, stop):
    """Refuse the allocations with these numbers, CuPy's own included. Returns their counter."""
    numbers, allocate = itertools.count(), type(emulator).allocate

    def refusing(index, n_bytes):
        if start <= next(numbers) < stop:
            raise MemoryError(f"Out of memory allocating {n_bytes} bytes.")
        return allocate(emulator, index, n_bytes)

    monkeypatch.setattr(emulator, "allocate", refusing)
    monkeypatch.setattr(driver, "allocate", refusing)
    return numbers


@pytest.mark.parametrize("n_failures", [1, np.inf])
def test_running_out_at_any_point_gives_the_same_forest_or_a_clear_error_and_leaks_nothing(
    emulator, monkeypatch, no_collector, n_failures
):
    X, y = make_table(500, 3, n_features=2)
    forest = make_forest(3, max_depth=2, oob_score=True)
    counter = fail_allocations(emulator, monkeypatch, 0, 0)
    expected = model_bytes(forest.fit(X, y))
    n_allocations, n_recovered = next(counter), 0
    for start in range(n_allocations):
        fail_allocations(emulator, monkeypatch, start, start + n_failures)
        try:
            assert model_bytes(forest.fit(X, y)) == expected, start
            n_recovered += 1
        except MemoryError as error:
            assert re.match(r'GPU 0 ran out of memory\. Use device="cpu"', str(error)), start
        forest.release_gpu()
        assert emulator.live_bytes == 0, start
    assert n_recovered > n_allocations / 2 if n_failures == 1 else n_recovered == 0


def test_memory_that_is_taken_in_mid_fit_makes_batches_smaller(emulator, monkeypatch):
    X, y = make_table(6000)
    forest = make_forest(n_estimators=8, max_depth=3)
    expected = model_bytes(forest.fit(X, y))
    held = emulator.to_device(np.zeros(emulator.peak_bytes // 2, np.uint8))
    emulator.memory_bytes = emulator.peak_bytes
    monkeypatch.setattr(driver, "free_bytes", lambda index: 2**30)  # What was free at the start.
    emulator.reset()
    assert model_bytes(forest.fit(X, y)) == expected
    assert emulator.launches["number_nodes"] > 1
    forest.release_gpu()
    assert emulator.live_bytes == held.nbytes


@pytest.mark.parametrize("method", ["predict", "apply"])
def test_chunks_shrink_on_a_card_that_is_fuller_than_it_says(emulator, monkeypatch, method):
    X, y = make_table(20_000, 0)
    forest = make_forest(0, max_depth=3, device="cpu").fit(X, y)
    expected, emulator.memory_bytes = getattr(forest, method)(X), X.nbytes // 2
    monkeypatch.setattr(driver, "free_bytes", lambda index: 2**34)
    assert np.array_equal(getattr(forest.set_params(device="cuda"), method)(X), expected)


@pytest.mark.usefixtures("no_collector")
def test_a_failed_download_leaks_nothing(emulator, monkeypatch):
    def copy_out_aside(pointer, n_bytes):
        raise OSError("Lost")

    monkeypatch.setattr(driver, "copy_out_aside", copy_out_aside)
    with contextlib.suppress(OSError):
        make_forest(0).fit(*make_table(300, 0))
        pytest.fail("The error was lost.")
    assert emulator.live_bytes == 0


def test_a_fit_needs_no_new_thread(emulator, monkeypatch):
    def start(thread):
        raise RuntimeError("can't start new thread")

    X, y = make_table(300, 0)
    expected = make_forest(0).fit(X, y).predict(X)
    monkeypatch.setattr(threading.Thread, "start", start)
    assert np.array_equal(make_forest(0).fit(X, y).predict(X), expected)
